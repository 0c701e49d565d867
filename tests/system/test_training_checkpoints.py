"""A job that is stopped, killed or starved loses nothing that it saved."""

import json
import os
import random
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from processes import PATIENCE, mpirun, wait_for
from training import linear_model, regression_data, weights_of, write_job

ENDLESS = 10**9


def saving_job(folder, steps, more="replicas: 2", every=10, **parts):
    parts = {"model": linear_model(noisy=True), "data": regression_data()} | parts
    return write_job(
        folder,
        f'batch_size: 16 steps: {steps} output: "out" '
        f'checkpoint {{ dir: "saved" every_steps: {every} keep: 2 }} {more}',
        **parts,
    )


def saved_steps(folder):
    return sorted(int(path.stem.removeprefix("step-")) for path in folder.glob("saved/*.index"))


def uninterrupted_weights(troupe, folder, steps):
    shutil.rmtree(folder / "saved")
    troupe.run("train", saving_job(folder, steps, every=steps))
    return weights_of(folder / "out")


def test_sigkill_at_any_moment_changes_no_bit(troupe, tmp_path):
    # A checkpoint after every step means that most kills land in one.
    job = saving_job(tmp_path, ENDLESS, every=1)
    for _ in range(8):
        before = saved_steps(tmp_path)[-1:]
        process = troupe.start("train", job)
        wait_for(lambda before=before: saved_steps(tmp_path)[-1:] > before)
        time.sleep(random.uniform(0, 0.02))
        process.kill()
        process.wait()
    last = saved_steps(tmp_path)[-1]
    assert troupe.json("train", saving_job(tmp_path, last + 25))["resumed_from_step"] == last
    assert len(list((tmp_path / "saved").iterdir())) == 4
    assert weights_of(tmp_path / "out") == uninterrupted_weights(troupe, tmp_path, last + 25)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_exits(troupe, tmp_path, number):
    process = troupe.start(
        "train", saving_job(tmp_path, ENDLESS, every=ENDLESS), "--json", stderr=subprocess.PIPE
    )
    assert process.stderr.readline().startswith(b"step ")
    process.send_signal(number)
    result = json.loads(process.communicate(timeout=PATIENCE)[0])
    assert (process.returncode, result["stopped"], saved_steps(tmp_path)) == (0, True, [result["steps"]])


def test_a_running_job_outlasts_the_rewriting_of_its_data(troupe, tmp_path):
    process = troupe.start("train", saving_job(tmp_path, ENDLESS))
    wait_for(lambda: saved_steps(tmp_path))
    (tmp_path / "x.npy").write_bytes(b"")
    last = saved_steps(tmp_path)[-1]
    wait_for(lambda: process.poll() is not None or saved_steps(tmp_path)[-1] > last + 100)
    process.terminate()
    assert process.wait(PATIENCE) == 0


def test_resuming_with_other_replicas_keeps_the_place_in_the_data(troupe, tmp_path):
    losses = []
    for stages in ([(20, 1)], [(7, 2), (15, 3), (20, 1)]):
        shutil.rmtree(tmp_path / "saved", ignore_errors=True)
        for steps, replicas in stages:
            result = troupe.json(
                "train", saving_job(tmp_path, steps, f"replicas: {replicas}", model=linear_model())
            )
        losses.append(result["evaluate"]["loss"])
    assert result["resumed_from_step"] == 15
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)


@pytest.mark.parametrize("suffix", ["index", "data-00000-of-00001"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(troupe, tmp_path, suffix):
    job = saving_job(tmp_path, 30)
    troupe.run("train", job)
    weights = weights_of(tmp_path / "out")
    assert saved_steps(tmp_path) == [20, 30]
    newest = tmp_path / f"saved/step-000000030.{suffix}"
    newest.write_bytes(bytes(byte ^ (index == 20) for index, byte in enumerate(newest.read_bytes())))
    result = troupe.run("train", job, "--json")
    assert "warning: skipping the damaged checkpoint of step 30" in result.stderr
    assert json.loads(result.stdout)["resumed_from_step"] == 20
    assert weights_of(tmp_path / "out") == weights


def test_a_checkpoint_of_another_job_is_refused(troupe, tmp_path):
    troupe.run("train", saving_job(tmp_path, 10))
    assert "another model" in troupe.error("train", saving_job(tmp_path, 20, model=linear_model()))
    assert "seed: 0" in troupe.error("train", saving_job(tmp_path, 20, "seed: 1"))
    assert saved_steps(tmp_path) == [10]


def test_a_checkpoint_past_the_jobs_end_gets_a_warning(troupe, tmp_path):
    troupe.run("train", saving_job(tmp_path, 20))
    assert "warning: the job asks for only 10 steps" in troupe.run("train", saving_job(tmp_path, 10)).stderr


def test_a_nan_loss_stops_the_job_and_keeps_the_last_checkpoint(troupe, tmp_path):
    x, y = regression_data()
    y[4 * 16 + 9] = np.nan
    error = troupe.error(
        "train", saving_job(tmp_path, 30, "replicas: 2 shuffle: false", every=2, data=(x, y))
    )
    assert "the loss became NaN at step 5" in error
    assert "step-000000004" in error
    assert saved_steps(tmp_path) == [2, 4]


def test_a_failed_write_stops_the_job_and_keeps_the_last_checkpoint(troupe, tmp_path):
    parts = {"model": linear_model(20_000), "data": regression_data(width=20_000)}
    troupe.run("train", saving_job(tmp_path, 10, **parts))
    job = saving_job(tmp_path, 40, **parts)
    error = troupe.error("train", job, prefix=["prlimit", "--fsize=100000"])
    assert "cannot save step 20" in error
    assert troupe.json("train", job)["resumed_from_step"] == 10


def test_a_stalled_step_names_the_worker_and_the_collective(troupe, tmp_path):
    cluster = troupe.up()
    frozen = cluster.workers("pid")[1]
    process = troupe.start(
        "train",
        saving_job(tmp_path, ENDLESS, every=ENDLESS),
        "--cluster",
        cluster.address,
        stderr=subprocess.PIPE,
    )
    assert process.stderr.readline().startswith(b"step ")
    os.kill(frozen, signal.SIGSTOP)
    try:
        error = process.communicate(timeout=PATIENCE)[1].decode()
    finally:
        os.kill(frozen, signal.SIGCONT)
    assert process.returncode == 1
    assert f"(pid {frozen}): does not answer" in error
    assert "of_replica_1" in error or "replica_1/loss" in error


def test_a_signal_to_mpirun_saves(troupe, tmp_path):
    launch = [*mpirun(2), "--mca", "odls_base_sigkill_timeout", 3]
    job = saving_job(tmp_path, ENDLESS, every=ENDLESS)
    process = troupe.start("train", job, "--cluster", "mpi://", prefix=launch, stderr=subprocess.PIPE)
    assert any(line.startswith(b"step ") for line in process.stderr)
    process.terminate()
    process.communicate(timeout=PATIENCE)
    assert len(saved_steps(tmp_path)) == 1
