"""What the program says of accelerators' work, and jobs on them. XLA's CPU plug-in stands in for a GPU."""

import os
import shutil
import signal
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
from plugins import CPU_PLUGIN, needs_cpu_plugin
from processes import PATIENCE, PROGRAM, ROOT, mpirun, wait_for
from text_graphs import dtype, node, placeholder, text_graph
from training import FLOAT, linear_model, regression_data, shape, write_job

pytestmark = needs_cpu_plugin

PLUGIN = f"pjrt:{CPU_PLUGIN}"
WITH_STRINGS = text_graph(
    node("x", "Placeholder", dtype=FLOAT, shape="shape " + shape(-1, 3)),
    node("square", "Square", "x", T=FLOAT),
    node("text", "AsString", "square", T=FLOAT),
    node("number", "StringToNumber", "text", out_type=FLOAT),
    node("y", "MatMul", "number", "x", T=FLOAT, transpose_a="b: true"),
)
REASON = "it works on string values"


@pytest.fixture
def with_strings(tmp_path):
    (tmp_path / "model.pbtxt").write_text(WITH_STRINGS)
    np.save(tmp_path / "x.npy", np.ones((2, 3), np.float32))
    return "model.pbtxt"


def test_a_profile_says_what_ran_on_the_host_and_what_crossed(troupe, with_strings):
    command = ["run", with_strings, "--feed", "x=x.npy", "--fetch", "y", "--device", PLUGIN, "--profile"]
    result = troupe.json(*command)
    rows = {row["op"]: (row["calls"], row.get("why_on_host")) for row in result["profile"]}
    assert rows == {"_DeviceGroup": (2, None), "AsString": (1, REASON), "StringToNumber": (1, REASON)}
    assert (result["bytes_to_device"], result["bytes_from_device"]) == (3 * 24, 24 + 36)
    assert f"AsString ran on the host: {REASON}." in troupe.run(*command).stdout


def test_a_profile_on_cpus_says_nothing_of_accelerators(troupe, with_strings):
    result = troupe.json("run", with_strings, "--feed", "x=x.npy", "--fetch", "y", "--profile")
    assert "bytes_to_device" not in result
    assert not any("why_on_host" in row or row["op"] == "_DeviceGroup" for row in result["profile"])


def test_a_plan_lists_groups_and_the_hosts_ops_and_writes_modules(troupe, tmp_path, with_strings):
    command = ["plan", with_strings, "--feed", "x", "--fetch", "y", "--batch-size", 5]
    assert "groups" not in troupe.json(*command)["partitions"][0]
    assert REASON in troupe.run(*command, "--device", PLUGIN).stdout
    (partition,) = troupe.json(*command, "--stablehlo", "modules")["partitions"]
    assert [(row["node"], row["reason"]) for row in partition["on_host"]] == [
        ("text", REASON),
        ("number", REASON),
    ]
    first, second = ((tmp_path / group["file"]).read_text() for group in partition["groups"])
    assert "stablehlo.multiply" in first and "tensor<5x3xf32>" in first
    assert "stablehlo.dot_general" in second


def test_a_plan_does_not_guess_what_only_a_run_knows(troupe, tmp_path):
    (tmp_path / "model.pbtxt").write_text(
        text_graph(
            node("x", "Placeholder", dtype=FLOAT, shape="shape " + shape(6)),
            node("sizes", "Placeholder", dtype=dtype("INT32"), shape="shape " + shape(2)),
            node("y", "Reshape", "x", "sizes", T=FLOAT),
        )
    )
    plan = troupe.json(
        "plan", "model.pbtxt", "--feed", "x", "--feed", "sizes", "--fetch", "y", "--stablehlo", "modules"
    )
    assert [group["translated"] for group in plan["partitions"][0]["groups"]] == [False]
    assert plan["partitions"][0]["on_host"] == []


@pytest.fixture(scope="module")
def keras_models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keras")
    with tarfile.open(ROOT / "tests/fixtures/keras/keras-3.16.tar.xz") as archive:
        archive.extractall(folder)
    return folder


@pytest.mark.parametrize("name", ["attention", "masked_lstm", "masked_gru", "loss_scaling", "many_figures"])
def test_a_keras_training_step_is_one_group(troupe, keras_models, name):
    plan = troupe.json(
        "plan", keras_models / name / "model", "--signature", "train", "--stablehlo", "modules"
    )
    (partition,) = plan["partitions"]
    assert ([group["translated"] for group in partition["groups"]], partition["on_host"]) == ([True], [])


def test_shapes_are_followed_through_the_stages_of_a_split(troupe, keras_models):
    model = keras_models / "attention/model"
    plan = troupe.json("plan", model, "--signature", "train", "--split", 2, "--stablehlo", "modules")
    for partition in plan["partitions"]:
        assert partition["groups"] and all(group["translated"] for group in partition["groups"])
        assert partition["on_host"] == []


def test_a_jobs_step_moves_only_its_batch_and_its_figures(troupe, tmp_path):
    width, rows = 64, 10
    cluster = troupe.up("--device", PLUGIN, "--allow-path", tmp_path, workers=1)
    data = regression_data(width=width)

    def crossed(steps):
        job = write_job(tmp_path, f"batch_size: {rows} steps: {steps}", model=linear_model(width), data=data)
        before = np.array([cluster.workers("bytes_to_device"), cluster.workers("bytes_from_device")])
        cluster.json("wait", cluster.json("submit", job)["id"])
        return np.array([cluster.workers("bytes_to_device"), cluster.workers("bytes_from_device")]) - before

    up, down = (crossed(250) - crossed(50)).ravel() / 200
    assert up == rows * (width + 1) * 4
    assert down <= 8


def test_replicas_on_two_ranks_resume_after_a_kill_to_the_weights_of_cpus(troupe, tmp_path):
    def job(steps, saved="saved"):
        settings = f'batch_size: 10 steps: {steps} replicas: 2 checkpoint {{ dir: "{saved}" every_steps: 5 }}'
        return write_job(tmp_path, settings, model=linear_model(), data=regression_data())

    def saved_steps():
        return sorted(int(path.stem[len("step-") :]) for path in tmp_path.glob("saved/step-*.index"))

    on_ranks = ["--cluster", "mpi://", "--device", PLUGIN, "--threads", 1]
    process = troupe.start("train", job(10**9), *on_ranks, prefix=mpirun(2), stderr=subprocess.DEVNULL)
    wait_for(saved_steps)
    ranks = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    os.kill(int(ranks[-1]), signal.SIGKILL)
    process.wait(PATIENCE)
    last = saved_steps()[-1]
    resumed = troupe.json("train", job(last + 7), *on_ranks, prefix=mpirun(2))
    assert resumed["resumed_from_step"] == last
    expected = troupe.json("train", job(last + 7, "on_cpus"))
    assert resumed["evaluate"]["loss"] == pytest.approx(expected["evaluate"]["loss"], rel=1e-3, abs=1e-9)


def test_a_saved_module_on_a_cpu_says_what_to_install(troupe, tmp_path):
    types = f"list {{ {FLOAT} }}"
    call = node(
        "y",
        "XlaCallModule",
        "x",
        version="i: 9",
        module='s: "broken"',
        Tin=types,
        Tout=types,
        Sout="list { shape { unknown_rank: true } }",
    )
    (tmp_path / "model.pbtxt").write_text(text_graph(placeholder("x"), call))
    np.save(tmp_path / "x.npy", np.ones(2, np.float32))
    command = ["run", "model.pbtxt", "--feed", "x=x.npy", "--fetch", "y"]
    # Away from its build tree and from any Python, the program has nowhere to find the plug-in.
    alone = troupe.spawn([shutil.copy(PROGRAM, tmp_path), *command], env={"PATH": ""}, stderr=subprocess.PIPE)
    assert b"pip install xla-cpu-pjrt" in alone.communicate(timeout=PATIENCE)[1]
    assert "node 'y' (XlaCallModule)" in troupe.error(*command)
