"""Replicas for users of the API."""

import sys

import numpy as np
import pytest
from drawn_graphs import DrawnGraph
from processes import BUILD
from training import FLOAT, INT, RATE, constant, descend, linear_model, node, regression_data, shape

sys.path.insert(0, str(BUILD / "python"))
api = pytest.importorskip("troupe", reason="the Python package is not built")


def open_session(folder, model, replicas=3):
    (folder / "model.pbtxt").write_text(model)
    session = api.Session(folder / "model.pbtxt", cluster=f"local://{replicas}", replicas=replicas)
    session.make_callable(target=["init"])()
    return session


def test_a_step_splits_its_feeds_and_merges_its_fetches(tmp_path):
    x, y = regression_data(rows=16)
    with open_session(tmp_path, linear_model()) as session:
        step = session.make_callable(feed=["x", "y"], fetch=["loss", "error"], target=["train"])
        np.testing.assert_array_equal(step(x, y)[1], -y)
        assert step(x, y)[0] == pytest.approx(descend(x, y, 16, 2)[0], rel=1e-5)
        with pytest.raises(api.Error, match="too small for 3 replicas"):
            step(x[:2], y[:2])


def test_every_replica_starts_from_the_random_values_of_the_first(tmp_path):
    model = linear_model(noisy=True) + node("plain", "MatMul", "x", "w/read", T=FLOAT)
    x, y = regression_data(rows=6)
    with open_session(tmp_path, model) as session:
        (start,) = session.make_callable(fetch=["w/read"])()
        step = session.make_callable(feed=["x", "y"], fetch=["plain", "input"], target=["train"])
        plain, inputs = step(x, y)
        np.testing.assert_allclose(plain, x @ start, atol=1e-5)
        expected = start - RATE * inputs.T @ (inputs @ start - y) / 6
        np.testing.assert_allclose(step(x, y)[0], x @ expected, atol=1e-5)


@pytest.mark.parametrize("stateless", [False, True])
def test_each_replica_has_its_own_dropout_stream(tmp_path, stateless):
    common = {"T": INT, "dtype": FLOAT}
    noise = node("noise", "RandomUniform", "x_shape", **common)
    seeded = node("noise", "RandomUniform", "x_shape", seed="i: 1", **common)
    if stateless:
        seeded = constant("seed", [1, 2]) + node(
            "noise", "StatelessRandomUniform", "x_shape", "seed", Tseed=INT, **common
        )
    with open_session(tmp_path, linear_model(noisy=True).replace(noise, seeded)) as session:
        step = session.make_callable(feed=["x", "y"], fetch=["noise"], target=["train"])
        assert len(np.unique(step(*regression_data(rows=3))[0])) == 12


def test_a_summed_loss_is_summed_over_the_replicas(tmp_path):
    x, y = regression_data(rows=7)
    with open_session(tmp_path, linear_model().replace("'input', 'slope'", "'input', 'error'")) as session:
        (total,) = session.run(fetch=["total"], feed={"x": x, "y": y}, target=["train"])
        assert total == pytest.approx(np.sum(y**2) / 2, rel=1e-5)
        np.testing.assert_allclose(session.run(fetch=["w/read"])[0], RATE * x.T @ y, rtol=1e-5)


def test_feeds_of_different_lengths_are_divided_alike_or_refused(tmp_path):
    model = linear_model() + node("other", "Placeholder", dtype=FLOAT, shape="shape " + shape(-1))
    model += node("other_total", "Sum", "other", "axis", T=FLOAT)
    x, y = regression_data(rows=4)
    with open_session(tmp_path, model) as session:
        step = session.make_callable(feed=["x", "y", "other"], fetch=["other_total"], target=["train"])
        assert step(x, y, np.arange(8))[0] == 28
        with pytest.raises(api.Error, match="cannot be divided alike among 3 replicas"):
            step(x, y, np.arange(7))


def test_a_draw_that_does_not_depend_on_the_batch_is_the_same_for_all_replicas(tmp_path):
    model = (
        linear_model() + constant("width", [4]) + node("jitter", "RandomUniform", "width", T=INT, dtype=FLOAT)
    )
    model += node("jittered", "AddV2", "x", "jitter", T=FLOAT)
    with open_session(tmp_path, model) as session:
        feed = {"x": np.zeros((6, 4)), "y": np.zeros((6, 1))}
        jitter, jittered = session.run(fetch=["jitter", "jittered"], feed=feed, target=["train"])
        np.testing.assert_array_equal(jittered, [jitter] * 6)


@pytest.mark.parametrize("replicas", [1, 2, 3, 5])
def test_drawn_graphs_give_the_answer_of_one_machine(tmp_path, replicas):
    cluster = api.Cluster(f"local://{replicas}", threads=1)
    for seed in range(1000 * replicas, 1000 * replicas + 40):
        drawn = DrawnGraph(seed, size=20)
        (tmp_path / "model.pbtxt").write_text(drawn.text)
        with api.Session(tmp_path / "model.pbtxt", cluster, replicas=replicas) as session:
            results = session.run(fetch=[value.name for value in drawn.values], feed=drawn.feeds)
        for (name, wanted), got in zip(drawn.values, results, strict=True):
            assert got.shape == wanted.shape, (seed, name)
            np.testing.assert_allclose(got, wanted, 1e-3, 1e-3, err_msg=f"{name} of seed {seed}")


@pytest.mark.parametrize(("end", "operands"), [(None, ["x", "first"]), (20, ["first", "x"])])
def test_a_flattened_matrix_of_the_batch_by_itself_keeps_its_order(tmp_path, end, operands):
    """The number of its rows depends on the batch's, although `x[:20]` seems to fix it."""
    model = linear_model() + constant("start", [0]) + constant("end", [end or 0]) + constant("stride", [1])
    attrs = {"T": FLOAT, "Index": INT, "end_mask": f"i: {int(end is None)}"}
    model += node("first", "StridedSlice", "x", "start", "end", "stride", **attrs)
    model += node("scores", "MatMul", *operands, T=FLOAT, transpose_b="b: true")
    model += constant("all", [-1]) + node("flat", "Reshape", "scores", "all", T=FLOAT)
    x, y = regression_data(rows=10)
    with open_session(tmp_path, model, replicas=5) as session:
        (flat,) = session.run(fetch=["flat"], feed={"x": x, "y": y}, target=["train"])
    np.testing.assert_allclose(flat, (x @ x.T).ravel(), atol=1e-5)
