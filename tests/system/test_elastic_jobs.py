"""Jobs with `min_replicas`, whose workers are killed and come back."""

import json
import subprocess

import pytest
from processes import PATIENCE, wait_for
from submitted import Job, job_file, saved_step
from training import linear_model, regression_data, write_job

ELASTIC = {"replicas": 3, "more": "min_replicas: 2", "every": 50}


def start_cluster(troupe, tmp_path, count):
    cluster = troupe.master("--allow-path", tmp_path)
    workers = [cluster.start_worker("--allow-path", tmp_path) for _ in range(count)]
    cluster.await_states(*["READY"] * count)
    return cluster, workers


@pytest.mark.parametrize("checkpoint", ['checkpoint { dir: "saved" every_steps: 50 }', ""])
def test_a_job_that_loses_a_worker_ends_with_the_same_loss(troupe, tmp_path, checkpoint):
    cluster, workers = start_cluster(troupe, tmp_path, 3)
    x, y = regression_data(rows=2000)
    # So small a rate that the loss still tells how many steps were made.
    model = linear_model().replace("float_val: [0.05]", "float_val: [0.0001]")
    settings = "batch_size: 16 steps: 10000 replicas: 3 validation { every_steps: 500 } "
    undisturbed = troupe.json("train", write_job(tmp_path, settings, model=model, data=(x, y)))
    job = write_job(tmp_path, settings + "min_replicas: 2 " + checkpoint)
    process = troupe.start("train", job, "--json", "--cluster", cluster.address, stderr=subprocess.PIPE)
    while b"validation at step 500:" not in (line := process.stderr.readline()):
        assert line
    workers[0].kill()
    output, log = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, log
    result = json.loads(output)
    assert b"going on with 2 of its 3 replicas" in log
    assert (result["steps"], result["replicas"]) == (10000, 2)
    assert result["resumed_from_step"] > 0
    assert result["history"] == [pytest.approx(entry, rel=1e-3) for entry in undisturbed["history"]]


def test_a_submitted_job_shrinks_and_grows_without_a_restart(troupe, tmp_path):
    cluster, workers = start_cluster(troupe, tmp_path, 3)
    job = Job(cluster, tmp_path / "elastic", **ELASTIC)
    job.await_checkpoint()
    assert job["replicas"] == 3
    workers[1].kill()
    wait_for(lambda: job["replicas"] == 2)
    job.await_checkpoint()
    assert len(job["devices"]) == 2
    # The returning worker goes to the job that lacks one, and not to the one behind it.
    later = Job(cluster, tmp_path / "later")
    cluster.start_worker("--allow-path", tmp_path)
    wait_for(lambda: job["replicas"] == 3)
    job.await_checkpoint()
    assert (job["state"], job["restarts"], len(job["devices"]), later["state"]) == ("RUNNING", 0, 3, "QUEUED")
    cluster.run("cancel", job.id)
    later.await_state("RUNNING")


def test_below_its_minimum_a_submitted_job_waits_in_the_queue(troupe, tmp_path):
    cluster, workers = start_cluster(troupe, tmp_path, 2)
    job = Job(cluster, tmp_path, **ELASTIC)
    job.await_checkpoint()
    assert job["replicas"] == 2
    workers[0].kill()
    job.await_state("QUEUED")
    step = saved_step(tmp_path)
    cluster.start_worker("--allow-path", tmp_path)
    job.await_checkpoint()
    assert (job["restarts"], job["resumed_from_step"]) == (1, step)


def test_a_cluster_that_is_too_small_is_refused(troupe, tmp_path):
    error = troupe.error("train", job_file(tmp_path, **ELASTIC), "--cluster", "local://1")
    assert "needs at least 2 workers, but the cluster has 1" in error
