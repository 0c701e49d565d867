"""A job across the nodes of a real Slurm outlasts its time limit, pre-emption and the loss of a node."""

import os

from processes import freeze, wait_for
from submitted import ENDLESS, Job, job_file, saved_step

SLURM_NODES = 3
ACROSS = ("--nodes", 2, "--threads", 1)


def nodes_of(slurm, job):
    return slurm.command("scontrol", "show", "hostnames", slurm.field(job, "N")).split()


def test_a_job_on_two_nodes_goes_on_through_its_time_limit(troupe, slurm, tmp_path):
    # No warning comes, as when it was too late.
    limited = ("--time", 10, "--sbatch", "signal=URG@1")
    job = Job(slurm, tmp_path, *ACROSS, *limited, replicas=2, every=ENDLESS)
    unsaved = Job(slurm, tmp_path / "unsaved", *limited, every=None)
    job.await_steps()
    unsaved.await_state("RUNNING")
    assert len({os.readlink(f"/proc/{pid}/ns/net") for pid in slurm.ranks(job)}) == 2
    # Slurm looks at limits twice a minute, and wakes the ranks when it ends them.
    for pid in slurm.ranks(job) + slurm.ranks(unsaved):
        freeze(pid)
    for number in job.id, unsaved.id:
        slurm.command("scontrol", "update", f"job={number}", "EndTime=now+1")
    wait_for(lambda: slurm.field(job, "T") == "PENDING")
    assert "has no checkpoint dir" in slurm.error("wait", unsaved.id)

    step = saved_step(tmp_path)
    assert f"stopped at step {step} and saved" in job.log() and "time limit" in job.log()
    slurm.command("scontrol", "update", f"job={job.id}", "TimeLimit=10")
    slurm.start_soon(job)
    wait_for(lambda: job["resumed_from_step"] == step and job["step"] > step)
    cancelled = slurm.json("cancel", job.id)
    assert cancelled["restarts"] == 0
    assert_saved_as_if_undisturbed(troupe, job)


def assert_saved_as_if_undisturbed(troupe, job):
    """Both this job and one on a single machine go on for one more step, and write their weights."""
    settings = {"steps": saved_step(job.folder) + 1, "replicas": 2}
    result = troupe.json("train", job_file(job.folder, **settings))
    assert result["resumed_from_step"] == settings["steps"] - 1
    job.assert_trained_as_if_undisturbed(troupe, **settings)


def test_ranks_on_two_nodes_meet_by_mpich(troupe, slurm, tmp_path):
    slurm.user_env = {"TROUPE_MPI_LIBRARY": "libmpich.so.12"}
    job = Job(slurm, tmp_path, *ACROSS, steps=50, replicas=2)
    assert slurm.json("wait", job.id)["restarts"] == 0
    job.assert_trained_as_if_undisturbed(troupe, steps=50, replicas=2)


def test_srun_without_pmi_is_refused(slurm, tmp_path):
    slurm.user_env = {"SLURM_MPI_TYPE": "none"}
    job = Job(slurm, tmp_path, *ACROSS, steps=50, replicas=2)
    error = slurm.error("wait", job.id)
    assert "srun without PMI started 2 processes" in error and "srun --mpi=pmix" in error
    assert not (tmp_path / "out").exists()


def test_a_job_outlasts_preemption_and_then_a_node(troupe, slurm, tmp_path):
    job = Job(slurm, tmp_path, *ACROSS, replicas=2, every=2000)
    job.await_checkpoint()
    slurm.command("sbatch", "--partition=urgent", "--nodes=3", "--exclusive", "--wrap=true")
    slurm.start_soon(job)
    assert f"stopped at step {saved_step(tmp_path)} and saved" in job.log()

    job.await_checkpoint()
    lost = nodes_of(slurm, job)[1]
    slurm.pull_plug(lost)
    # As the controller concludes by itself after some minutes.
    slurm.command("scontrol", "update", f"node={lost}", "state=DOWN", "reason=silent")
    slurm.start_soon(job)
    job.await_checkpoint()
    assert lost not in nodes_of(slurm, job)
    assert slurm.json("cancel", job.id)["state"] == "CANCELLED"
    assert_saved_as_if_undisturbed(troupe, job)
