"""Jobs whose `set` has several values."""

import signal
import subprocess

import pytest
from processes import PATIENCE, mpirun, wait_for
from submitted import ENDLESS, Job, saved_step
from training import regression_data, tunable_model, weights_of, write_job


def rates(*values):
    return f'set {{ variable: "learning_rate" value: {list(values)} }} '


def sweep(folder, settings):
    return write_job(folder, "batch_size: 20 " + settings, model=tunable_model(), data=regression_data())


def trial_step(folder, rate):
    return max((int(path.stem[5:]) for path in folder.glob(f"saved/learning_rate={rate}/*.index")), default=0)


@pytest.mark.parametrize(("cluster", "prefix"), [("local://1", []), ("local://3", []), ("mpi://", mpirun(2))])
def test_trials_give_what_single_jobs_do_and_the_output_is_the_best(troupe, tmp_path, cluster, prefix):
    common = "steps: 30 validation { every_steps: 10 } "
    job = sweep(tmp_path, common + rates(0.001, 0.1, 1e6, 0.01) + 'output: "out"')
    result = troupe.json("train", job, "--cluster", cluster, prefix=prefix)
    trials = result["trials"]
    assert [trial["set"] for trial in trials] == [{"learning_rate": rate} for rate in (0.001, 0.1, 1e6, 0.01)]
    assert [trial["best"] for trial in trials] == [False, True, False, False]
    assert ["error" in trial for trial in trials] == [False, False, True, False]
    for key in ("steps", "history", "best_step", "evaluate"):
        assert result[key] == trials[1][key]
    for trial in trials[0], trials[1]:
        single = sweep(tmp_path, common + rates(trial["set"]["learning_rate"]) + 'output: "single"')
        assert troupe.json("train", single)["history"] == trial["history"]
    assert weights_of(tmp_path / "out") == weights_of(tmp_path / "single")
    assert (tmp_path / "out/logs/learning_rate=0.01").is_dir()


def test_the_table_marks_the_best(troupe, tmp_path):
    table = troupe.run("train", sweep(tmp_path, "steps: 30 " + rates(0.001, 0.1, 1e6))).stdout.splitlines()
    assert table[0].split() == ["learning_rate", "steps", "loss"]
    assert [row.split()[0] for row in table[1:]] == ["0.001", "0.1", "1e+06"]
    assert ["best" in row for row in table[1:]] == [False, True, False]
    assert "diverged" in table[3]


def test_a_sweep_fails_if_every_trial_does(troupe, tmp_path):
    assert "the first failed" in troupe.error("train", sweep(tmp_path, "steps: 30 " + rates(1e6, 1e7)))


def test_trials_run_side_by_side_and_resume_from_their_own_checkpoints(troupe, tmp_path):
    saving = 'checkpoint { dir: "saved" every_steps: 100 } '
    job = sweep(tmp_path, f"steps: {ENDLESS} " + saving + rates(0.01, 0.02))
    process = troupe.start("train", job, "--cluster", "local://2", stderr=subprocess.DEVNULL)
    wait_for(lambda: trial_step(tmp_path, 0.01) and trial_step(tmp_path, 0.02))
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == 0
    reached = [trial_step(tmp_path, rate) for rate in (0.01, 0.02)]
    job = sweep(tmp_path, f"steps: {max(reached) + 1} " + saving + rates(0.03, 0.01, 0.02))
    assert [trial["resumed_from_step"] for trial in troupe.json("train", job)["trials"]] == [0, *reached]
    assert saved_step(tmp_path) == 0


def test_a_submitted_sweep_takes_the_free_workers(troupe, tmp_path):
    cluster = troupe.up("--allow-path", tmp_path, workers=3)
    other = Job(cluster, tmp_path / "other")
    job = Job(cluster, tmp_path, model=tunable_model(), more=rates(0.01, 0.02, 0.03))
    wait_for(lambda: trial_step(tmp_path, 0.01) and trial_step(tmp_path, 0.02))
    assert len(job["devices"]) == 2
    assert not set(job["devices"]) & set(other["devices"])
    assert trial_step(tmp_path, 0.03) == 0
    cluster.run("cancel", other.id)
    wait_for(lambda: trial_step(tmp_path, 0.03))
    cancelled = cluster.json("cancel", job.id)
    assert [trial["stopped"] for trial in cancelled["trials"]] == [True] * 3


def test_a_submitted_sweep_reports_its_trials(troupe, tmp_path):
    cluster = troupe.up("--allow-path", tmp_path)
    job = Job(cluster, tmp_path, steps=20, model=tunable_model(), more=rates(0.01, 0.05, 0.02))
    trials = cluster.json("wait", job.id)["trials"]
    assert [trial["best"] for trial in trials] == [False, True, False]
    assert trials[1]["checkpoint_dir"] == str(tmp_path / "saved/learning_rate=0.05")
    assert trials[1]["evaluate"]["loss"] == pytest.approx(job["evaluate"]["loss"])
