"""However a scoring job is interrupted, its next run finishes it, and writes the same bytes."""

import contextlib
import os
import random
import resource
import signal
import subprocess
import time

import numpy as np
import pytest
from processes import PATIENCE, freeze, mpirun, wait_for
from scoring import HEADER_BYTES, LongJob, names_in, network, rows
from text_graphs import node
from training import FLOAT, INT


@pytest.fixture(autouse=True)
def two_cores():
    """With many, a job would end before it could be interrupted."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    yield
    os.sched_setaffinity(0, cores)


def noisy_network():
    text = network(512, 4).replace('name: "y"', 'name: "clean"')
    text += node("size", "Shape", "clean", T=FLOAT) + node(
        "noise", "RandomUniform", "size", T=INT, dtype=FLOAT
    )
    return text + node("y", "Add", "clean", "noise", T=FLOAT)


@pytest.mark.parametrize("suffix", ["npy", "npz", "csv", "parquet"])
def test_a_command_that_is_killed_at_random_gives_the_same_bytes(troupe, suffix):
    if suffix == "parquet":
        pytest.importorskip("pyarrow")
    job = LongJob(troupe, suffix, model=noisy_network() if suffix == "npz" else None)
    choices = random.Random(suffix)
    job.interrupt(signal.SIGKILL)
    assert not job.out.exists()
    patience, resumed = 0.2, False
    while not job.out.exists():
        process = troupe.start(*job.command("--replicas", choices.randint(1, 3)), stderr=subprocess.PIPE)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(choices.uniform(0, patience))
        process.kill()
        log = process.communicate()[1].decode()
        assert process.returncode in (0, -signal.SIGKILL), log
        resumed |= "resumed with" in log
        patience *= 1.2
    assert resumed
    written = job.out.read_bytes()
    if process.returncode != 0:  # It may not have cleared up.
        troupe.run(*job.command())
    assert job.out.read_bytes() == written
    job.assert_as_if_undisturbed()


def test_a_kill_while_the_output_is_written_costs_no_scoring(troupe):
    job = LongJob(troupe, model=network(8), count=2_000_000)
    process = troupe.start(*job.command())
    wait_for(lambda: list(job.out.parent.glob("scores.csv.partial-*")))
    process.kill()
    process.wait()
    assert not job.out.exists()
    assert troupe.json(*job.command())["resumed_from_step"] == job.batches
    job.assert_as_if_undisturbed()


def test_ctrl_c_keeps_every_batch_that_is_done_and_damage_costs_only_time(troupe):
    job = LongJob(troupe)
    text, kept = job.interrupt(signal.SIGINT, "--replicas", 2)
    assert 0 < kept < job.count and f"stopped after {kept} rows" in text
    text, _ = job.interrupt(signal.SIGTERM)
    assert f"resumed with {kept} of {job.count} rows" in text

    stored = bytearray(job.partial.read_bytes())
    job.partial.write_bytes(stored[:16] + b"\2" + stored[17:])
    assert "from a later release" in troupe.error(*job.command())
    stored[HEADER_BYTES + 100] ^= 1
    job.partial.write_bytes(stored)
    assert troupe.json(*job.command())["resumed_from_step"] == 0
    job.assert_as_if_undisturbed()


@pytest.mark.parametrize("change", ["the model", "the input", "the batch size"])
def test_partial_results_of_another_job_are_never_mixed_in(troupe, tmp_path, change):
    job = LongJob(troupe)
    job.interrupt(signal.SIGINT)
    if change == "the model":
        (tmp_path / "model.pbtxt").write_text(network(16))
    elif change == "the input":
        np.save(tmp_path / "x.npy", -rows(job.count))
    else:
        job.BATCH = 65
    done = troupe.run(*job.command())
    assert f"warning: {change}" in done.stderr and "resumed" not in done.stderr
    job.assert_as_if_undisturbed()


def test_a_second_run_is_kept_out_and_a_changed_input_is_noticed(troupe, tmp_path):
    job = LongJob(troupe)
    first = troupe.start(*job.command(), stderr=subprocess.PIPE)
    job.await_more_stored()
    freeze(first.pid)
    assert "another run is scoring into" in troupe.error(*job.command())
    os.utime(tmp_path / "x.npy", (0, 0))
    first.send_signal(signal.SIGCONT)
    assert "an input file changed while the job read it" in first.communicate(timeout=PATIENCE)[1].decode()
    assert names_in(job.out.parent) == []


def test_a_job_goes_on_when_there_is_room_again(troupe):
    job = LongJob(troupe, model=network(8), count=200_000)

    def fail_at(size):
        error = troupe.error(
            *job.command(), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        )
        assert "File too large" in error and "the next run resumes there" in error
        assert names_in(job.out.parent) == [job.partial.name]

    fail_at(3_000_000)  # Within the partial results,
    fail_at(5_000_000)  # and then within the output.
    assert troupe.json(*job.command())["resumed_from_step"] == job.batches
    job.assert_as_if_undisturbed()


def test_a_job_under_mpirun_resumes_after_a_rank_is_killed(troupe):
    job = LongJob(troupe)
    command = ("train", job.file("replicas: 2"), "--cluster", "mpi://", "--threads", 1)
    launcher = troupe.start(*command, prefix=mpirun(2), stderr=subprocess.DEVNULL)
    job.await_more_stored()
    ranks = subprocess.check_output(["pgrep", "-P", str(launcher.pid)]).split()
    os.kill(int(ranks[-1]), signal.SIGKILL)
    assert launcher.wait(PATIENCE) != 0
    assert troupe.json(*command, prefix=mpirun(2))["resumed_from_step"] > 0
    job.assert_as_if_undisturbed()


def test_a_submitted_job_outlives_workers_that_are_killed_at_random(troupe, tmp_path):
    cluster = troupe.up("--threads", 1, "--allow-path", tmp_path)
    job = LongJob(troupe, count=100_001)
    number = cluster.json("submit", job.file("replicas: 2"))["id"]
    choices = random.Random(1)
    for restart in (1, 2):
        job.await_more_stored()
        pid = choices.choice(cluster.workers("pid"))
        time.sleep(choices.uniform(0, 0.05))
        os.kill(pid, signal.SIGKILL)
        wait_for(lambda n=restart: cluster.json("jobs", number)["restarts"] == n)
        assert "want of a checkpoint" not in cluster.run("logs", number).stdout
    result = cluster.json("wait", number)
    assert (result["state"], result["rows"], result["steps"]) == ("SUCCEEDED", job.count, job.batches)
    assert result["resumed_from_step"] > 0
    assert cluster.workers("plans") == [0, 0]
    job.assert_as_if_undisturbed()


def test_a_frozen_replica_holds_up_only_its_own_batch(troupe, tmp_path):
    cluster = troupe.up("--threads", 1, "--allow-path", tmp_path, "--failure-timeout", PATIENCE)
    job = LongJob(troupe)
    number = cluster.json("submit", job.file("replicas: 2"))["id"]
    wait_for(lambda: min(cluster.workers("plans")) > 0 and job.stored_bytes() > HEADER_BYTES)
    freeze(pid := cluster.workers("pid")[1])
    wait_for(lambda: cluster.json("jobs", number)["step"] >= job.batches - 1)
    os.kill(pid, signal.SIGCONT)
    assert cluster.json("wait", number)["restarts"] == 0
    job.assert_as_if_undisturbed()


def test_jobs_of_one_output_take_turns_and_a_cancelled_one_is_resumed(troupe, tmp_path):
    cluster = troupe.up("--threads", 1, "--allow-path", tmp_path)
    job = LongJob(troupe)
    first, second = (cluster.json("submit", job.file()) for _ in range(2))
    assert f"waiting for job {first['id']}" in second["note"]
    job.await_more_stored()
    cancelled = cluster.json("cancel", first["id"])
    assert cancelled["state"] == "CANCELLED"
    assert cluster.json("wait", second["id"])["resumed_from_step"] == cancelled["step"] > 0
    job.assert_as_if_undisturbed()


def test_a_submitted_job_touches_only_the_allowed_folders(troupe, tmp_path):
    (tmp_path / "results").mkdir()
    job = LongJob(troupe, model=network(), count=10)
    cluster = troupe.up("--allow-path", "results")
    assert "predict.input[0].file" in cluster.error("submit", job.file())
    text = (tmp_path / "job.textproto").read_text().replace("x.npy", "results/x.npy")
    np.save(tmp_path / "results/x.npy", rows(10))
    for field, changed in {
        "predict.out": text.replace("results/scores", "scores"),
        "predict.keep[0]": text.replace("out:", 'keep { name: "id" file: "x.npy" } out:'),
        "checkpoint.dir": text + 'checkpoint { dir: "saved" }',
    }.items():
        (tmp_path / "job.textproto").write_text(changed)
        error = cluster.error("submit", "job.textproto")
        assert field in error and "--allow-path" in error
    (tmp_path / "job.textproto").write_text(text)
    job.partial.symlink_to(tmp_path / "x.npy")
    assert "--allow-path" in cluster.error("submit", "job.textproto")


def test_a_job_with_min_replicas_ends_without_the_worker_that_it_lost(troupe):
    cluster = troupe.master()
    workers = [cluster.start_worker("--threads", 1, "--allow-path", troupe.folder) for _ in range(2)]
    cluster.await_states("READY", "READY")
    job = LongJob(troupe)
    flags = ("--replicas", 2, "--min-replicas", 1, "--cluster", cluster.address)
    process = troupe.start(*job.command(*flags), stderr=subprocess.PIPE)
    wait_for(lambda: min(cluster.workers("plans")) > 0)
    workers[0].kill()
    log = process.communicate(timeout=PATIENCE)[1].decode()
    assert process.returncode == 0 and "going on with 1 of its 2 replicas" in log, log
    job.assert_as_if_undisturbed()
