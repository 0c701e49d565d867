"""Jobs under a real Slurm are saved when it stops them, and resumed when it starts them again."""

import json
import os
import signal

from built_package import package
from drawn_networks import Network
from processes import PROGRAM, wait_for
from scoring import LongJob
from submitted import ENDLESS, Job, job_file, saved_step

NAME = 'it\'s "$(touch expanded)" \\ # x'


def test_a_dry_run_prints_the_script_and_needs_no_slurm(troupe, tmp_path, monkeypatch):
    monkeypatch.setenv("TROUPE_SLURM_STATE", str(tmp_path / "jobs"))
    path = job_file(tmp_path, replicas=2, name="two\\n#SBATCH lines")
    submit = ("submit", path, "--cluster", "slurm://big", "--dry-run")
    options = ("--nodes=2", "--time=1:00:00", "--account=a b", "--threads=4", "--sbatch=mem=4G")
    script = troupe.run(*submit, *options, "--sbatch=--exclusive", env={"PATH": ""}).stdout
    assert {
        '--job-name="two #SBATCH lines"',
        "--partition=big",
        "--ntasks=2",
        "--nodes=2",
        "--time=1:00:00",
        '--account="a b"',
        "--cpus-per-task=4",
        "--mem=4G",
        "--exclusive",
    } <= {line.removeprefix("#SBATCH ") for line in script.splitlines()}
    assert not (tmp_path / "jobs").exists()
    assert "line break" in troupe.error(*submit, "--account", "a\nb")
    for option in ("output=x", "out=x", "quiet"):
        assert "cannot be passed through" in troupe.error(*submit, "--sbatch", option)
    assert "PATH" in troupe.error(*submit[:-1], env={"PATH": ""})

    script = package.Jobs("slurm://").batch_script(path, sbatch={"time": 5, "exclusive": True, "hold": False})
    assert "--time=5\n#SBATCH --exclusive\n\n" in script and "--partition" not in script
    assert PROGRAM.name in script and str(PROGRAM.parent) in script


def test_a_job_is_submitted_requeued_resumed_and_finished(troupe, slurm, tmp_path):
    # Some seconds of work on this machine, so that the job is caught in the middle.
    trial = troupe.json("train", job_file(tmp_path / "trial", steps=50_000, every=ENDLESS))
    steps = int(trial["samples_per_second"] / 16 * 4)
    escaped = NAME.replace("\\", "\\\\").replace('"', '\\"')
    job = Job(
        slurm,
        tmp_path / "a 'b' \"c\"",
        "--sbatch",
        f"comment={NAME}",
        name=escaped,
        steps=steps,
        every=steps // 20,
    )
    (job.folder / "model.pbtxt").unlink()
    assert slurm.field(job, "j") == slurm.field(job, "k") == job["name"] == NAME
    job.await_checkpoint()
    slurm.command("scontrol", "requeue", job.id)
    slurm.start_soon(job)
    step = saved_step(job.folder)
    assert f"stopped at step {step} and saved" in job.log()

    log = slurm.run("logs", job.id, "-f").stdout
    assert f"resumed from step {step}" in log and "SUCCEEDED" in log
    result = slurm.json("wait", job.id)
    assert (result["steps"], result["resumed_from_step"], result["restarts"]) == (steps, step, 0)
    wait_for(lambda: slurm.field(job, "T") == "COMPLETED")
    assert not list(slurm.troupe.folder.rglob("expanded"))
    job.assert_trained_as_if_undisturbed(troupe, steps=steps)


def test_two_ranks_give_the_weights_of_two_local_workers(troupe, slurm, tmp_path):
    job = Job(slurm, tmp_path, "--nodes", 1, "--time", 10, "--threads", 1, steps=50, replicas=2)
    assert slurm.json("wait", job.id)["steps"] == 50
    assert (slurm.field(job, "l"), slurm.field(job, "C")) == ("10:00", "2")
    job.assert_trained_as_if_undisturbed(troupe, steps=50, replicas=2)


def test_the_output_may_be_a_next_version(slurm, tmp_path):
    (tmp_path / "out/6").mkdir(parents=True)
    job = Job(slurm, tmp_path, "--threads", 1, steps=50, replicas=2, more="output_as_version: true")
    assert slurm.json("wait", job.id)["output_version"] == 7
    assert "as version 7" in job.log() and (tmp_path / "out/7/saved_model.pb").exists()


def test_a_scoring_job_runs_on_two_ranks_and_is_warned_of_the_time_limit(troupe, slurm, tmp_path):
    job = LongJob(troupe, count=1001)
    submit = ("submit", tmp_path / job.file("replicas: 2"), "--threads", 1)
    assert "--signal=USR1@" in slurm.run(*submit, "--dry-run").stdout
    assert slurm.json("wait", slurm.json(*submit)["id"])["rows"] == 1001
    job.assert_as_if_undisturbed()


def test_the_stages_of_a_split_are_ranks(troupe, slurm, tmp_path):
    network = Network()
    settings = {"steps": 20, "model": network.text, "data": network.data(64)}
    job = Job(slurm, tmp_path, "--split", 2, "--threads", 1, more="microbatches: 4", **settings)
    assert slurm.json("wait", job.id)["steps"] == 20
    assert slurm.field(job, "C") == "2"
    job.assert_trained_as_if_undisturbed(troupe, more="split: 2 microbatches: 4", **settings)


def test_a_job_saves_for_each_kind_of_stop_and_resumes_there(slurm, tmp_path):
    job = Job(slurm, tmp_path, replicas=2, every=ENDLESS)
    job.await_steps()
    for stop in (
        ["scancel", "--signal=USR1", job.id],
        ["sbatch", "--partition=urgent", "--ntasks=2", "--wrap=true"],
    ):
        before = saved_step(tmp_path)
        slurm.command(*stop)
        slurm.start_soon(job)
        step = saved_step(tmp_path)
        assert step > before
        wait_for(lambda step=step: job["resumed_from_step"] == step)

    queued = Job(slurm, tmp_path / "queued")
    assert slurm.json("cancel", queued.id)["state"] == "CANCELLED"
    cancelled = slurm.json("cancel", job.id)
    assert (cancelled["step"], cancelled["restarts"]) == (saved_step(tmp_path), 0)
    wait_for(lambda: slurm.field(job, "T") == slurm.field(queued, "T") == "CANCELLED")
    assert not (queued.folder / "saved").exists()
    assert [listed["state"] for listed in slurm.json("jobs")["jobs"][-2:]] == ["CANCELLED"] * 2


def test_a_job_whose_rank_dies_is_requeued_a_limited_number_of_times(slurm, tmp_path):
    job = Job(slurm, tmp_path, "--max-restarts", 1)
    job.await_checkpoint()
    os.kill(slurm.ranks(job)[0], signal.SIGKILL)
    slurm.start_soon(job)
    job.await_checkpoint()
    os.kill(slurm.ranks(job)[0], signal.SIGKILL)
    assert "no restarts left" in slurm.error("wait", job.id)
    assert "resumed from step" in job.log()
    wait_for(lambda: slurm.field(job, "T") == "FAILED")


def test_what_slurm_refuses_or_does_by_itself_is_reported(slurm, tmp_path):
    before = slurm.json("jobs")
    assert "Invalid --time" in slurm.error("submit", job_file(tmp_path), "--time", "soon")
    assert slurm.json("jobs") == before
    job = Job(slurm, tmp_path, "--sbatch", "begin=tomorrow")
    wait_for(lambda: "BeginTime" in job["note"])
    slurm.command("scancel", job.id)
    assert "CANCELLED" in slurm.error("wait", job.id)
    assert "no job 999" in slurm.error("jobs", 999)


def test_the_users_slurm_variables_do_not_overrule_the_command(slurm, tmp_path):
    slurm.user_env = {
        "SBATCH_PARTITION": "urgent",
        "SBATCH_TIMELIMIT": 99,
        "SBATCH_OUTPUT": tmp_path / "elsewhere",
        "SBATCH_WAIT": 1,
        "SBATCH_ARRAY_INX": "1-2",
        "SLURM_CPUS_PER_TASK": 64,
        "SQUEUE_PARTITION": "urgent",
        "SCANCEL_PARTITION": "urgent",
    }
    job = Job(slurm, tmp_path, "--time", 10)
    assert (slurm.field(job, "P"), slurm.field(job, "l")) == ("batch", "10:00")
    job.await_checkpoint()
    assert slurm.json("cancel", job.id)["state"] == "CANCELLED"
    assert not (tmp_path / "elsewhere").exists()


def test_a_job_from_inside_an_allocation_takes_nothing_for_a_request(slurm, tmp_path):
    path = job_file(tmp_path, steps=50, replicas=2)
    enclosing = ["srun", "--mpi=pmix", "--ntasks=1", "--distribution=cyclic", "--hint=nomultithread"]
    more = ["env", "SLURM_GPUS=4", "SLURM_THREADS_PER_CORE=2", "SLURM_EXPORT_ENV=NONE"]
    submitted = slurm.command(*enclosing, *more, PROGRAM, "submit", path, "--cluster=slurm://", "--json")
    result = slurm.json("wait", json.loads(submitted)["id"])
    assert (result["steps"], result["restarts"]) == (50, 0)


def answer_with(folder, **answers):
    """Variables under which some of Slurm's commands print what a test's Slurm cannot be brought to say."""
    for command, text in answers.items():
        (folder / f"{command}.txt").write_text(text)
        (folder / command).write_text(f"#!/bin/sh\nexec cat {folder}/{command}.txt\n")
        (folder / command).chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


def test_each_state_in_slurms_manual_has_a_meaning(slurm, tmp_path):
    job = Job(slurm, tmp_path, "--sbatch", "hold")
    folder = (slurm.jobs / str(job.id)).resolve()
    record = (folder / "record.pb").read_bytes()
    meanings = {
        "QUEUED": "COMPLETING CONFIGURING EXPEDITING LAUNCH_FAILED PENDING POWER_UP_NODE RECONFIG_FAIL "
        "REQUEUED REQUEUE_FED REQUEUE_HOLD RESV_DEL_HOLD REVOKED SPECIAL_EXIT STAGE_OUT "
        "UPDATE_DB NOT_YET_KNOWN",
        "RUNNING": "RESIZING RUNNING SIGNALING STOPPED SUSPENDED",
        "CANCELLED": "CANCELLED",
        "FAILED": "BOOT_FAIL COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT",
    }
    for meaning, states in meanings.items():
        for state in states.split():
            slurm.user_env = answer_with(tmp_path, squeue=f"{job.id}\t{state}\tNone\t{folder}/job.sbatch\n")
            assert job["state"] == meaning, state
            (folder / "record.pb").write_bytes(record)


def test_the_accounts_of_another_job_with_its_id_do_not_count(slurm, tmp_path):
    job = Job(slurm, tmp_path, "--sbatch", "hold")
    folder = (slurm.jobs / str(job.id)).resolve()
    slurm.user_env = answer_with(tmp_path, squeue="", sacct="COMPLETED|sbatch /old/job-1/job.sbatch\n")
    assert "no longer knows it" in job["note"] and (folder / "model/model.pbtxt").exists()
    answer_with(tmp_path, sacct=f"CANCELLED by 7|sbatch --comment=a|b/c --parsable {folder}/job.sbatch\n")
    assert job["state"] == "CANCELLED" and not (folder / "model").exists()


def test_the_doctor_sees_it(slurm):
    # Open MPI 4 passes over a loopback that has two addresses.
    slurm.user_env = {"OMPI_MCA_oob_tcp_if_include": "lo"}
    findings = {finding["topic"]: finding["seen"] for finding in slurm.json("doctor")["findings"]}
    assert "batch* urgent" in findings["Slurm"] and "--mpi=pmix" in findings["Slurm's MPI"]
    slurm.user_env["SLURM_MPI_TYPE"] = "missing"
    assert "found 1 problem" in slurm.error("doctor")


def test_a_job_is_not_taken_for_another_with_its_id(slurm, tmp_path):
    job = Job(slurm, tmp_path, "--sbatch", "hold")
    stranger = slurm.command("sbatch", "--parsable", "--hold", "--wrap=true")
    link = slurm.jobs / str(job.id)
    for other in (stranger, "9999"):  # As if another cluster had given it these.
        link.rename(slurm.jobs / other)
        assert "no longer knows it" in slurm.json("jobs", other)["note"]
        assert "already ended" in slurm.error("cancel", other)
        (slurm.jobs / other).rename(link)
    assert slurm.command("squeue", "--noheader", f"--jobs={stranger}", "--format=%T") == "PENDING"
    assert job["state"] == "QUEUED" and (link / "model/model.pbtxt").exists()
