"""Jobs give the answers of one replica on any number, and say what is wrong with bad ones."""

import gzip
import json
import re

import numpy as np
import pytest
from network import Network
from processes import ROOT, mpirun
from text_graphs import function
from training import (
    FLOAT,
    INT,
    constant,
    descend,
    embedding_model,
    linear_model,
    node,
    regression_data,
    weights_of,
    with_results_in,
    write_job,
)

IN_ORDER = "batch_size: 16 steps: 15 shuffle: false"


def assert_descends(result, x, y):
    last_loss, final_loss = descend(x, y, 16, 15)
    assert result["steps"] == 15
    assert result["train"]["loss"] == pytest.approx(last_loss, rel=1e-4)
    assert result["evaluate"]["loss"] == pytest.approx(final_loss, rel=1e-4)


def test_two_replicas_match_numpy_on_every_transport(troupe, tmp_path, two_workers):
    cluster, prefix = two_workers
    data = regression_data()
    job = write_job(tmp_path, IN_ORDER + " replicas: 2", model=linear_model(), data=data)
    assert_descends(troupe.json("train", job, "--cluster", cluster, prefix=prefix), *data)


@pytest.mark.parametrize(
    ("replicas", "width", "update"),
    [(1, 4, "hidden"), (3, 4, "hidden"), (3, 4, "marked"), (3, 20_001, "apply"), (9, 4, "apply")],
)
def test_unequal_shares_and_rings_match_numpy(troupe, tmp_path, replicas, width, update):
    data = regression_data(width=width)
    job = write_job(
        tmp_path, f"{IN_ORDER} replicas: {replicas}", model=linear_model(width, update=update), data=data
    )
    assert_descends(troupe.json("train", job), *data)


@pytest.mark.parametrize("marked", [False, True])
def test_sparse_gradients_match_numpy(troupe, tmp_path, marked):
    indices, y = np.arange(100) * 7 % 11, regression_data()[1]
    job = write_job(tmp_path, IN_ORDER + " replicas: 3", model=embedding_model(11, marked), data=(indices, y))
    assert_descends(troupe.json("train", job), np.eye(11)[indices], y)


@pytest.mark.parametrize("update", ["apply", "marked"])
def test_replicas_that_each_get_a_graphs_fixed_rows_are_averaged_with_a_warning(troupe, tmp_path, update):
    model, (x, y) = linear_model(update=update).replace("size: -1", "size: 8"), regression_data(rows=96)
    job = write_job(tmp_path, IN_ORDER + " replicas: 2", model=model, data=(x, y))
    done = troupe.run("train", job, "--json")
    assert_descends(json.loads(done.stdout), x, y)
    assert "warning: 'x' takes exactly 8 rows, so each replica runs a step of its own" in done.stderr


def test_a_graphs_fixed_rows_may_also_be_the_whole_batch(troupe, tmp_path):
    model, (x, y) = linear_model(update="hidden").replace("size: -1", "size: 16"), regression_data(rows=96)
    done = troupe.run(
        "train", write_job(tmp_path, IN_ORDER + " replicas: 3", model=model, data=(x, y)), "--json"
    )
    assert_descends(json.loads(done.stdout), x, y)
    assert "warning" not in done.stderr


@pytest.mark.parametrize(
    ("update", "replicas", "message"),
    [("hidden", 2, "no gradients that replicas can average"), ("apply", 3, "batch_size must be that")],
)
def test_fixed_rows_that_cannot_be_averaged_are_refused(troupe, tmp_path, update, replicas, message):
    model, data = linear_model(update=update).replace("size: -1", "size: 8"), regression_data(rows=96)
    job = write_job(tmp_path, f"{IN_ORDER} replicas: {replicas}", model=model, data=data)
    assert message in troupe.error("train", job)


def test_a_shuffled_epoch_with_its_last_batch_has_each_row_once(troupe, tmp_path):
    x, y = regression_data(rows=18)
    model = linear_model().replace('op: "Mean"', 'op: "Sum"')
    settings = "batch_size: 8 epochs: 2 keep_last_batch: true replicas: 3"
    result = troupe.json("train", write_job(tmp_path, settings, model=model, data=(x, y), fetch="seen_total"))
    assert (result["steps"], result["evaluate"]["seen_total"]) == (6, pytest.approx(2 * x.sum(), abs=1e-4))


def test_a_shuffled_epoch_has_each_row_once_and_statistics_cover_all_replicas(troupe, tmp_path):
    x, y = regression_data(rows=96)
    losses = []
    for settings in ("replicas: 1", "replicas: 3", "seed: 5"):
        job = write_job(
            tmp_path,
            f"batch_size: 16 epochs: 2 {settings}",
            model=linear_model(),
            data=(x, y),
            fetch="seen_total",
        )
        result = troupe.json("train", job)
        assert result["evaluate"]["seen_total"] == pytest.approx(2 * x.sum() / 16, abs=1e-4)
        losses.append(result["train"]["loss"])
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)
    assert losses[2] != pytest.approx(losses[0], rel=1e-4)


def test_arrays_are_taken_as_numpy_users_save_them(troupe, tmp_path):
    x, y = regression_data()
    np.save(tmp_path / "x-0.npy", np.asfortranarray(x[:33], ">f8"))
    with gzip.open(tmp_path / "x-1.npy.gz", "wb") as file:
        np.save(file, x[33:])
    np.savez_compressed(tmp_path / "labels.npz", y=y.ravel(), other=x)
    job = write_job(tmp_path, IN_ORDER + " replicas: 2", model=linear_model(), files=("x-*", "labels.npz"))
    assert_descends(troupe.json("train", job), x, y)


def test_the_output_is_a_model_that_runs(troupe, tmp_path):
    job = write_job(tmp_path, IN_ORDER + ' output: "out"', model=linear_model(), data=regression_data())
    loss = troupe.json("train", job)["evaluate"]["loss"]
    outputs = troupe.json("run", "out", "--feed", "x=x.npy", "--feed", "y=y.npy")["outputs"]
    assert outputs["loss"]["values"] == pytest.approx([loss], rel=1e-4)
    (events,) = (tmp_path / "out" / "logs").iterdir()
    assert all(
        tag in events.read_bytes() for tag in (b"train/loss", b"train/samples_per_second", b"evaluate/loss")
    )


def test_a_model_may_have_functional_control_flow(troupe, tmp_path):
    same, floats = 'func { name: "same" }', "list { type: DT_FLOAT }"
    model = (
        linear_model().replace(node("input", "Identity", "x", T=FLOAT), "")
        + node(
            "input",
            "If",
            "count",
            "x",
            Tcond=INT,
            Tin=floats,
            Tout=floats,
            then_branch=same,
            else_branch=same,
        )
        + function("same", "FLOAT", "FLOAT", "x")
    )
    data = regression_data()
    job = write_job(tmp_path, IN_ORDER + " replicas: 2", model=model, data=data)
    assert_descends(troupe.json("train", job), *data)


@pytest.mark.parametrize("model", ["out", "out/saved_model.pb"])
def test_the_output_cannot_be_the_model(troupe, tmp_path, model):
    job = tmp_path / write_job(
        tmp_path, IN_ORDER + ' output: "out"', model=linear_model(), data=regression_data()
    )
    troupe.run("train", job)
    job.write_text(job.read_text().replace("model.pbtxt", model))
    assert "cannot be the model itself" in troupe.error("train", job)


def test_the_keras_example_learns_and_repeats_exactly(troupe, tmp_path):
    text = (
        (ROOT / "examples/fashion/job.textproto")
        .read_text()
        .replace('"model"', f'"{ROOT}/examples/fashion/model"')
    )
    text = text.replace("epochs: 4", "steps: 40").replace("/train-", "/t10k-")
    for run in ("first", "second"):
        (tmp_path / "job.textproto").write_text(with_results_in(run, text))
        assert troupe.json("train", "job.textproto")["evaluate"]["accuracy"] > 0.6
    assert weights_of(tmp_path / "first/trained") == weights_of(tmp_path / "second/trained")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("batch_size", "batchsize", "job.textproto:10:"),
        ("steps: 15", "", "either epochs or steps"),
        ("batch_size: 16", "batch_size: 101", "too few for a batch"),
        ('"y.npy"', '"short.npy"', "short.npy has 99 rows, but"),
        ('"y.npy"', '"absent.npy"', "job.textproto:4: train.input[1].file"),
        ('"x.npy"', '"y.npy"', "y.npy has shape [100,1]"),
        ('"y.npy"', '"huge.npy"', "huge.npy"),
        ('name: "x"', 'name: "z"', "job.textproto:3: train.input[0].name"),
        ('init: "init"', "", 'init: "init"'),
    ],
)
def test_a_mistake_is_named(troupe, tmp_path, old, new, message):
    x, y = regression_data()
    job = tmp_path / write_job(tmp_path, IN_ORDER, model=linear_model(update="hidden"), data=(x, y))
    np.save(tmp_path / "short.npy", y[1:])
    np.save(tmp_path / "huge.npy", y.astype(np.float64) * 1e300)
    job.write_text(job.read_text().replace(old, new, 1))
    assert message in troupe.error("train", job)


@pytest.mark.parametrize("size", [2, 20_000])
def test_tensorflows_collectives(troupe, tmp_path, size):
    values = np.arange(3 * size, dtype=np.float32).reshape(3, size)
    text = constant("members", 3) + constant("group", 1) + constant("size", [size])
    text += "".join(constant(f"key_{key}", key) for key in range(4))
    for task, value in enumerate(values):
        device, source = f"/job:worker/task:{task}", f"value_{task}"
        common = {"device": device, "T": FLOAT}
        text += constant(source, value, device)
        text += node(
            f"mean_{task}",
            "CollectiveReduceV2",
            source,
            "members",
            "group",
            "key_0",
            merge_op='s: "Add"',
            final_op='s: "Div"',
            **common,
        )
        text += node(f"all_{task}", "CollectiveGatherV2", source, "members", "group", "key_1", **common)
        if task == 1:
            text += node("sent_1", "CollectiveBcastSendV2", source, "members", "group", "key_2", **common)
            text += node("alone", "CollectiveGatherV2", source, "members", "group", "key_3", **common)
        else:
            text += node(
                f"sent_{task}", "CollectiveBcastRecvV2", "members", "group", "key_2", "size", **common
            )
    (tmp_path / "graph.pbtxt").write_text(text)
    run = ["run", "graph.pbtxt", "--cluster", "local://3"]
    troupe.run(*run, "--fetch", "mean_0", "--fetch", "all_1", "--fetch", "sent_2", "--out", "out.npz")
    out = np.load(tmp_path / "out.npz")
    np.testing.assert_array_equal(out["mean_0"], values.mean(axis=0))
    np.testing.assert_array_equal(out["all_1"], values.ravel())
    np.testing.assert_array_equal(out["sent_2"], values[1])
    assert "needs 3 members" in troupe.error(*run, "--fetch", "alone")


def test_ranks_on_two_hosts(troupe, tmp_path):
    network = Network(troupe)
    agent = tmp_path / "agent"
    agent.write_text(
        "#!/bin/sh\nshift\n"
        f'exec {" ".join(network.island.prefix)} unshare --uts sh -c "hostname island; $*"\n'
    )
    agent.chmod(0o755)
    data = regression_data(width=20_001)
    job = write_job(tmp_path, IN_ORDER + " replicas: 2", model=linear_model(20_001), data=data)
    launch = [
        *network.mainland.prefix,
        *mpirun(2),
        "--host",
        f"{network.mainland.address},{network.island.address}",
    ]
    launch += ["--mca", "plm_rsh_agent", agent, "--mca", "pml", "ob1", "--mca", "btl", "self,tcp"]
    assert_descends(troupe.json("train", job, "--cluster", "mpi://", prefix=launch), *data)
    with open(f"/proc/{network.island.holder.pid}/net/dev") as devices:
        (received,) = (int(line.split()[1]) for line in devices if "wire:" in line)
    assert received > 15 * 20_001 * 4


def test_a_large_file_is_converted_a_batch_at_a_time(troupe, tmp_path):
    x, y = regression_data(rows=240)
    for name, array in (("x.npy", x), ("y.npy", y)):
        # Only the first rows are written, so the file takes no room on disk.
        large = np.lib.format.open_memmap(tmp_path / name, "w+", np.float64, (10**9, array.shape[1]))
        large[: len(array)] = array
        large.flush()
    job = tmp_path / write_job(tmp_path, IN_ORDER + " replicas: 2", model=linear_model())
    job.write_text(re.sub(r"evaluate.*?\n}", "", job.read_text(), flags=re.DOTALL))
    assert troupe.json("train", job)["train"]["loss"] == pytest.approx(descend(x, y, 16, 15)[0], rel=1e-4)
