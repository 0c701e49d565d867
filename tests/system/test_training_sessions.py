"""Replicas for users of the API."""

import sys

import numpy as np
import pytest
from processes import BUILD
from training import FLOAT, INT, RATE, constant, descend, linear_model, node, regression_data

sys.path.insert(0, str(BUILD / "python"))
api = pytest.importorskip("troupe", reason="the Python package is not built")


def open_session(folder, model):
    (folder / "model.pbtxt").write_text(model)
    session = api.Session(folder / "model.pbtxt", cluster="local://3", replicas=3)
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
