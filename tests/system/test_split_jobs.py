"""Jobs and commands with a split, on each kind of cluster."""

import json
import os
import re
import signal

import numpy as np
import pytest
from drawn_networks import Network
from processes import mpirun, wait_for
from submitted import ENDLESS, Job, job_file
from training import node, weights_of

SPREAD = "split: 2 microbatches: 4"


def pipelined(network, settings=SPREAD):
    """The keywords of `job_file` for a job that trains the network."""
    return {"model": network.text, "data": network.data(64), "more": settings}


def trained(troupe, folder, *flags, prefix=(), **job):
    """The job's result, and all of its output's variables in one array."""
    result = troupe.json("train", job_file(folder, **job), *flags, prefix=prefix)
    return result, np.frombuffer(weights_of(folder / "out"), "float32")


def assert_alike(got, wanted):
    assert got[0]["evaluate"]["loss"] == pytest.approx(wanted[0]["evaluate"]["loss"], rel=1e-4)
    np.testing.assert_allclose(got[1], wanted[1], 1e-3, 1e-5)


def test_a_pipelined_job_ends_as_on_one_machine(troupe, two_workers, tmp_path):
    cluster, prefix = two_workers
    network = Network(widths=(16, 32, 32, 4), optimizer="adam", loss="masked")
    assert_alike(
        trained(
            troupe, tmp_path / "spread", "--cluster", cluster, prefix=prefix, steps=9, **pipelined(network)
        ),
        trained(troupe, tmp_path / "whole", steps=9, **pipelined(network, "")),
    )


def test_everything_together_resumes_on_fewer_workers(troupe, tmp_path):
    network = Network(table_rows=16384, widths=(32, 64, 64, 4), optimizer="momentum", clipped=True)
    everything = pipelined(network, f"{SPREAD} shard_optimizer: true")
    trained(
        troupe, tmp_path / "spread", "--cluster=mpi://", prefix=mpirun(4), steps=3, replicas=2, **everything
    )
    trained(troupe, tmp_path / "spread", "--split=8", "--memory-limit=1920KiB", steps=6, **everything)
    resumed = trained(
        troupe, tmp_path / "spread", "--cluster=local://?split=2", steps=9, **pipelined(network, "")
    )
    assert resumed[0]["resumed_from_step"] == 6
    assert_alike(resumed, trained(troupe, tmp_path / "whole", steps=9, **pipelined(network, "")))


def test_random_streams_go_on_under_another_split(troupe, tmp_path):
    network = Network(widths=(8,) * 6, noisy=True)
    # The noise of the last stage is added to the loss alone.
    network.text = network.text.replace("['output', 'y']", "['shaken', 'y']")
    network.text += node("late_shape", "Shape", "output", T="type: DT_FLOAT")
    network.text += node("late", "RandomUniform", "late_shape", T="type: DT_INT32", dtype="type: DT_FLOAT")
    network.text += node("shaken", "AddV2", "output", "late", T="type: DT_FLOAT")
    for steps, split in enumerate((3, 2, 1, 4, 1), start=1):
        resumed = trained(
            troupe, tmp_path / "spread", steps=2 * steps, **pipelined(network, f"split: {split}")
        )
    assert_alike(resumed, trained(troupe, tmp_path / "whole", steps=10, **pipelined(network, "")))


def test_a_job_resumes_after_a_worker_is_killed_in_mid_pipeline(troupe, cluster, tmp_path):
    settings = pipelined(Network(widths=(16, 32, 32, 4)))
    job = Job(cluster, tmp_path, every=10, **settings)
    job.await_checkpoint()
    os.kill(cluster.workers("pid")[1], signal.SIGKILL)
    wait_for(lambda: job["resumed_from_step"] > 0)
    settings["steps"] = cluster.json("cancel", job.id)["step"] + 5
    cluster.run("wait", Job(cluster, tmp_path, **settings).id)
    job.assert_trained_as_if_undisturbed(troupe, **settings)


def last_step(troupe, folder, network, settings):
    """The traced events of microbatches in order, each as its stage, microbatch, op and node."""
    job = job_file(folder, steps=3, **pipelined(network, settings))
    assert "note:" not in troupe.run("train", job, "--trace=trace.json").stderr
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    return [
        (event["pid"], int(found[1]), event["name"], found[2])
        for event in sorted(events, key=lambda event: event.get("ts", 0))
        if (found := re.match(r"troupe_microbatch_(\d+)/(.*)", event.get("args", {}).get("node", "")))
    ]


def test_a_stage_sends_its_gradient_back_before_it_works_out_those_of_its_weights(troupe, tmp_path):
    events = last_step(troupe, tmp_path, Network(widths=(64,) * 7), SPREAD)
    last_stage = max(stage for stage, *_ in events)
    for index in range(4):
        work = [(op, name) for *turn, op, name in events if turn == [last_stage, index]]
        sent = [i for i, (op, name) in enumerate(work) if op == "_Send" and name.startswith("gradients/")]
        is_after = [i > max(sent) for i, (op, _) in enumerate(work) if "MatMul" in op]
        assert sum(is_after) == len(is_after) / 3 > 0  # Each layer has three products.


@pytest.mark.parametrize("kind", [{}, {"loss": "masked"}, {"checked": True}], ids=str)
def test_each_stage_takes_one_forward_and_one_backward(troupe, tmp_path, kind):
    network = Network(widths=(64,) * 7, joined=True, **kind)
    spans = {}
    for now, (stage, index, op, _) in enumerate(
        last_step(troupe, tmp_path, network, "split: 3 microbatches: 8")
    ):
        if "MatMul" in op:
            spans.setdefault(stage, {}).setdefault(index, []).append(now)
    assert len(spans) == 3
    for stage, (_, times) in enumerate(sorted(spans.items())):
        starts, ends = ([edge(times[index]) for index in range(8)] for edge in (min, max))
        assert starts == sorted(starts)
        held = [sum(start <= now <= end for start, end in zip(starts, ends, strict=True)) for now in starts]
        assert max(held) <= 3 - stage


def test_requests_that_make_no_sense_name_the_remedy(troupe, tmp_path):
    def error(settings, *flags):
        return troupe.error(
            "train", job_file(tmp_path, steps=ENDLESS, **pipelined(Network(), settings)), *flags
        )

    assert "split=3 needs 3 workers, but the cluster has 2; start more" in error(
        "split: 3", "--cluster=local://2"
    )
    assert "microbatches: a replica has only 16 rows" in error("microbatches: 17")
    assert "split: it must be from 1" in error("split: 0")
    assert "the only ones are split and device" in error("", "--cluster=local://2?spilt=2")
    assert "split must be from 1" in error("", "--cluster=local://2?split=two")
    assert "--split" in error("", "--split=0")
    large = pipelined(Network(table_rows=32768, widths=(32, 4)), "")
    assert "split=3" in troupe.error("train", job_file(tmp_path, **large), "--memory-limit=1536KiB")


def test_plan_shows_the_stages(troupe, tmp_path):
    (tmp_path / "model.pbtxt").write_text(Network(table_rows=2, widths=(128,) * 7).text)
    command = "plan", "model.pbtxt", "--feed=x", "--fetch=output", "--split=3", "--batch-size=10"
    plan = troupe.json(*command)
    for stage, partition in enumerate(plan["partitions"]):
        assert partition["layers"][-2:] == [f"dense_{2 * stage}", f"dense_{2 * stage + 1}"]
        assert partition["flops"] == pytest.approx(2 * 2 * 10 * 128 * 128, rel=0.01)
        assert partition["bytes"] == pytest.approx(2 * 4 * 128 * 129, rel=0.01)
    devices = [partition["device"] for partition in plan["partitions"]]
    assert [(cut["from"], cut["to"], cut["bytes"]) for cut in plan["cuts"]] == [
        (devices[0], devices[1], 10 * 128 * 4),
        (devices[1], devices[2], 10 * 128 * 4),
    ]
    dot = troupe.run(*command, "--dot").stdout
    assert dot.count("->") == 2 and "dense_2\\ndense_3" in dot and "MatMul" not in dot


def test_device_requests_still_bind_and_a_small_graph_uses_fewer_stages(troupe, tmp_path):
    text = Network(widths=(8,) * 5).text
    asking = text.replace(
        """['dense_0/Tanh', 'dense_1/kernel/read'] device: \"""",
        """['dense_0/Tanh', 'dense_1/kernel/read'] device: "/task:2""",
    )
    (tmp_path / "model.pbtxt").write_text(asking)
    plan = troupe.json("plan", "model.pbtxt", "--feed=x", "--fetch=output", "--split=3", "--no-optimize")
    assert {"dense_1/MatMul", "dense_1/kernel"} <= plan["partitions"][2]["nodes"].keys()
    assert "dense_0/MatMul" in plan["partitions"][0]["nodes"]
    (tmp_path / "model.pbtxt").write_text(
        node("x", "Placeholder", dtype="type: DT_FLOAT") + node("y", "Neg", "x", T="type: DT_FLOAT")
    )
    assert len(troupe.json("plan", "model.pbtxt", "--feed=x", "--fetch=y", "--split=3")["partitions"]) == 1
