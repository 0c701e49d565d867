"""A standing cluster's queue keeps every job that it has acknowledged, and tells the truth about it."""

import contextlib
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import time

import pytest
from built_package import fails, package
from network import Network
from processes import PATIENCE, ROOT, freeze, read_line, wait_for
from submitted import ENDLESS, Job, job_file, saved_step
from training import linear_model, with_results_in


def assert_resumes_exactly(troupe, job):
    """Gives an endless job of two replicas an end, once it has resumed."""
    wait_for(lambda: job["resumed_from_step"] > 0)
    settings = {"steps": job.cluster.json("cancel", job.id)["step"] + 5, "replicas": 2}
    job.cluster.run("wait", Job(job.cluster, job.folder, **settings).id)
    job.assert_trained_as_if_undisturbed(troupe, **settings)


def test_a_job_runs_without_its_submitter_or_the_original_model(troupe, cluster, tmp_path):
    blocker = Job(cluster, tmp_path / "blocker")
    job = Job(cluster, tmp_path / "job", steps=50, replicas=2)
    assert (job.submitted["state"], job.submitted["step"]) == ("QUEUED", 0)
    (job.folder / "model.pbtxt").unlink()
    follower = troupe.start("logs", job.id, "-f", "--cluster", cluster.address)
    assert "QUEUED" in read_line(follower)
    cluster.run("cancel", blocker.id)

    waited = cluster.run("wait", job.id, "--json")
    result = json.loads(waited.stdout)
    assert (result["state"], result["steps"], result["resumed_from_step"]) == ("SUCCEEDED", 50, 0)
    assert result["samples_per_second"] > 0 and "loss" in result["train"] and "loss" in result["evaluate"]
    assert "step 50/50" in waited.stderr
    assert job.log().endswith(follower.communicate(timeout=PATIENCE)[0].decode())
    assert "SUCCEEDED" in job.log().splitlines()[-1]
    assert "already ended" in cluster.error("cancel", job.id)
    assert cluster.workers("plans") == [0, 0]
    job.assert_trained_as_if_undisturbed(troupe, steps=50, replicas=2)


def test_a_saved_model_is_uploaded_in_parts_from_outside_the_allowed_folders(troupe, tmp_path):
    model = shutil.copytree(ROOT / "examples/fashion/model", tmp_path / "model")
    (model / "assets.extra").mkdir()
    (model / "assets.extra/large").write_bytes(large := os.urandom(9 << 20))
    (tmp_path / "shared").mkdir()
    text = (ROOT / "examples/fashion/job.textproto").read_text().replace("/train-", "/t10k-")
    (tmp_path / "job").write_text(with_results_in("shared", text.replace("epochs: 4", "steps: 40")))
    cluster = troupe.up("--state", "state", "--allow-path", "shared", "--allow-path", "/usr/share/datasets")
    assert cluster.json("wait", cluster.run("submit", "job").stdout.strip())["evaluate"]["accuracy"] > 0.6
    assert (tmp_path / "shared/trained/assets.extra/large").read_bytes() == large
    wait_for(lambda: not any((tmp_path / "state/job-models").iterdir()))


def test_jobs_start_in_order_on_all_of_their_workers_or_none(troupe, tmp_path):
    cluster = troupe.up()
    first = Job(cluster, tmp_path / "first")
    large = Job(cluster, tmp_path / "large", replicas=2)
    doomed, last = (Job(cluster, tmp_path / name, steps=5) for name in ("doomed", "last"))
    first.await_steps()
    listed = cluster.json("status")["jobs"]
    assert [job["state"] for job in listed] == ["RUNNING", "QUEUED", "QUEUED", "QUEUED"]
    assert "1 free" in listed[1]["note"] and f"behind job {large.id}" in listed[2]["note"]
    assert cluster.workers("plans")[1] == 0
    assert "waiting behind" in cluster.run("status").stdout
    assert "DEADLINE_EXCEEDED" in cluster.error("wait", last.id, "--timeout", 0.1)

    assert cluster.json("cancel", doomed.id)["state"] == "CANCELLED"
    assert cluster.json("cancel", first.id)["step"] == saved_step(first.folder)
    large.await_steps()
    assert large["devices"] == cluster.workers("device")
    cluster.run("cancel", large.id)
    cluster.run("wait", last.id)
    assert "CANCELLED" in cluster.error("wait", doomed.id)
    assert not (doomed.folder / "saved").exists()
    assert [job["id"] for job in cluster.json("jobs")["jobs"]] == [1, 2, 3, 4]


def test_jobs_that_write_to_one_folder_take_turns(troupe, tmp_path):
    cluster = troupe.up()
    first, second = (Job(cluster, tmp_path) for _ in range(2))
    assert f"job {first.id}, which writes to the same folder" in second["note"]
    first.await_steps()
    step = cluster.json("cancel", first.id)["step"]
    second.await_steps()
    assert second["resumed_from_step"] == step


def test_a_job_that_cannot_fit_says_so_and_holds_up_nobody(troupe, tmp_path):
    assert "job.textproto:12: replicas: the job can never fit" in troupe.up().error(
        "submit", job_file(tmp_path, replicas=3)
    )
    cluster = troupe.master()
    cluster.start_worker()
    large = Job(cluster, tmp_path / "large", steps=5, replicas=2)
    cluster.run("wait", Job(cluster, tmp_path / "small", steps=5).id)
    assert "needs 2 workers and the cluster has 1" in large["note"]
    cluster.start_worker()
    assert cluster.json("wait", large.id)["steps"] == 5


def test_mistakes_and_paths_that_lead_outside_are_refused_at_once(troupe, tmp_path):
    inside = tmp_path / "inside"
    path = job_file(inside, steps=5)
    text = path.read_text()
    shutil.copy(inside / "x.npy", tmp_path)
    (inside / "link-0.npy").symlink_to(tmp_path / "x.npy")
    (inside / "trap").mkdir()
    (inside / "trap/variables").symlink_to(tmp_path)
    cluster = troupe.up("--allow-path", inside, "--state", "state")
    for old, new, *mentions in [
        ("batch_size", "batchsize", "job.textproto:10:"),
        ("model.pbtxt", "absent", "job.textproto:1:", str(inside / "absent")),
        ("y.npy", "absent.npy", "job.textproto:4:", "absent.npy"),
        ('fetch: "loss"', 'fetch: "lost"', "job.textproto:2:", "lost"),
        ("x.npy", "../x.npy", "job.textproto:3:", "PERMISSION_DENIED"),
        ("x.npy", "link-*.npy", "job.textproto:3:", "PERMISSION_DENIED"),
        ('"saved"', '"../saved"', "job.textproto:11:", "PERMISSION_DENIED"),
        ('"out"', '"trap"', "job.textproto:10:", "PERMISSION_DENIED"),
        ("replicas", 'tensorboard: ".." replicas', "job.textproto:12:", "PERMISSION_DENIED"),
    ]:
        path.write_text(text.replace(old, new, 1))
        error = cluster.error("submit", path)
        assert all(mention in error for mention in mentions), error
    assert cluster.json("jobs") == {"jobs": []}
    assert not any((tmp_path / "state/job-models").iterdir())
    assert all("no job 7" in cluster.error(command, 7) for command in ("jobs", "logs", "wait", "cancel"))
    assert "slurm://" in troupe.error("submit", path)


def test_a_job_that_goes_wrong_fails_with_the_reason_and_is_not_restarted(troupe, tmp_path):
    cluster = troupe.up(workers=1)
    job = Job(cluster, tmp_path, model=linear_model().replace("[0.05]", "[1e6]"))
    error = cluster.error("wait", job.id)
    assert (job["state"], job["restarts"]) == ("FAILED", 0)
    assert "the loss became" in job["note"] and job["note"] in error and job["note"] in job.log()


def test_a_job_resumes_after_a_worker_is_killed(troupe, cluster, tmp_path):
    job = Job(cluster, tmp_path, every=10, replicas=2)
    job.await_checkpoint()
    os.kill(cluster.workers("pid")[1], signal.SIGKILL)
    assert_resumes_exactly(troupe, job)
    assert job["restarts"] >= 1


def test_restarts_are_limited(troupe, tmp_path):
    cluster = troupe.up(workers=1)
    job = Job(cluster, tmp_path, "--max-restarts", 1)
    for restarts in range(2):
        wait_for(lambda restarts=restarts: job["restarts"] == restarts)
        job.await_steps()
        os.kill(cluster.workers("pid")[0], signal.SIGKILL)
    error = cluster.error("wait", job.id)
    assert "UNAVAILABLE" in error and "no restarts left" in error and "task:0" in error


def master_on_the_mainland(troupe):
    """Returns the network, the cluster, and the options that start a process on each side."""
    network = Network(troupe)
    here, there = ({"prefix": host.prefix} for host in (network.mainland, network.island))
    cluster = troupe.master("--failure-timeout", 2, listen=f"{network.mainland.address}:0", **here)
    cluster.json = lambda *words: troupe.json(*words, "--cluster", cluster.address, **here)
    return network, cluster, here, there


def start_waiting(troupe, job, **options):
    waiter = troupe.start("wait", job.id, "--cluster", job.cluster.address, stderr=subprocess.PIPE, **options)
    assert waiter.stderr.readline()
    return waiter


@pytest.mark.parametrize("fault", ["freeze", "partition"])
def test_a_job_resumes_when_a_silent_master_comes_back(troupe, tmp_path, fault):
    network, cluster, _, there = master_on_the_mainland(troupe)
    cluster.start_worker(**there)
    job = Job(cluster, tmp_path)
    job.await_checkpoint()
    waiter = start_waiting(troupe, job, **there)
    network.cut() if fault == "partition" else cluster.process.send_signal(signal.SIGSTOP)
    assert any(b"does not answer" in line for line in waiter.stderr)
    time.sleep(2)  # The worker has the same timeout, and may have heard from the master later.
    network.mend() if fault == "partition" else cluster.process.send_signal(signal.SIGCONT)
    wait_for(lambda: job["resumed_from_step"] > 0)
    job.await_checkpoint()
    cluster.json("cancel", job.id)
    assert b"job 1 was cancelled" in waiter.communicate(timeout=PATIENCE)[1]


@pytest.mark.parametrize("fault", ["kill", "freeze", "partition"])
def test_a_job_outlives_a_client_that_follows_it(troupe, tmp_path, fault):
    network, cluster, here, there = master_on_the_mainland(troupe)
    cluster.start_worker(**here)
    job = Job(cluster, tmp_path)
    waiter = start_waiting(troupe, job, **there)
    if fault == "partition":
        network.cut()
    else:
        waiter.send_signal(signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
    time.sleep(0 if fault == "kill" else 2.5)  # Until the master has given the client up.
    job.await_checkpoint()
    assert job["state"] == "RUNNING"


@pytest.mark.parametrize("fault", ["freeze", "partition"])
def test_a_job_moves_from_a_silent_worker_to_a_spare_one(troupe, tmp_path, fault):
    network, cluster, here, there = master_on_the_mainland(troupe)
    worker = cluster.start_worker(**there)
    job = Job(cluster, tmp_path)
    job.await_checkpoint()
    cluster.start_worker(**here)
    cluster.await_states("READY", "READY")
    network.cut() if fault == "partition" else worker.send_signal(signal.SIGSTOP)
    wait_for(lambda: job["resumed_from_step"] > 0)
    assert (job["restarts"], job["devices"]) == (1, cluster.workers("device")[1:])


def test_jobs_carry_on_after_the_master_is_killed(troupe, tmp_path):
    cluster = troupe.up("--state", "state")
    done = Job(cluster, tmp_path / "done", steps=5)
    result = cluster.json("wait", done.id)
    running = Job(cluster, tmp_path / "running", every=10, replicas=2)
    cancelled, queued = (Job(cluster, tmp_path / name, steps=5) for name in ("cancelled", "queued"))
    cluster.run("cancel", cancelled.id)
    waiter = troupe.start("wait", queued.id, "--json", "--cluster", cluster.address, stderr=subprocess.PIPE)
    assert b"QUEUED" in waiter.stderr.readline()
    follower = troupe.start("logs", running.id, "-f", "--cluster", cluster.address)
    first_line = read_line(follower)
    running.await_checkpoint()
    cluster.process.kill()
    assert any(b"does not answer" in line for line in waiter.stderr)

    cluster = troupe.up("--state", "state", listen=f"127.0.0.1:{cluster.port}")
    assert_resumes_exactly(troupe, running)
    assert json.loads(waiter.communicate(timeout=PATIENCE)[0])["steps"] == 5
    assert f"{first_line}\n{follower.communicate(timeout=PATIENCE)[0].decode()}" == running.log()
    assert cluster.json("wait", done.id) == result
    assert not (cancelled.folder / "saved").exists()
    with contextlib.closing(sqlite3.connect(tmp_path / "state/jobs.sqlite")) as store:
        states = [state for (state,) in store.execute("SELECT state FROM jobs ORDER BY id")]
    assert states == ["SUCCEEDED", "CANCELLED", "CANCELLED", "SUCCEEDED", "SUCCEEDED"]


def test_a_wait_does_not_take_another_masters_job_for_its_own(troupe, tmp_path):
    cluster = troupe.master()
    waiter = start_waiting(troupe, Job(cluster, tmp_path))
    freeze(waiter.pid)
    cluster.run("down")
    assert Job(troupe.master(listen=f"127.0.0.1:{cluster.port}"), tmp_path, name="other").id == 1
    waiter.send_signal(signal.SIGCONT)
    assert b"ended with its master" in waiter.communicate(timeout=PATIENCE)[1]


def test_a_store_that_is_locked_refuses_a_job_whole(troupe, tmp_path):
    cluster = troupe.master("--state", "state")
    with contextlib.closing(sqlite3.connect(tmp_path / "state/jobs.sqlite")) as store:
        store.execute("BEGIN EXCLUSIVE")
        assert "close the other program" in cluster.error("submit", job_file(tmp_path))
    assert Job(cluster, tmp_path).id == 1


@pytest.mark.parametrize("ending", ["down", "signal"])
def test_stopping_the_cluster_saves_its_jobs(troupe, tmp_path, ending):
    cluster = troupe.up("--state", "state")
    job = Job(cluster, tmp_path, replicas=2, every=ENDLESS)
    job.await_steps()
    cluster.run("down") if ending == "down" else cluster.process.terminate()
    assert cluster.process.wait(PATIENCE) == 0
    job.cluster = troupe.up("--state", "state")
    job.await_steps()
    assert (job["resumed_from_step"], job["restarts"]) == (saved_step(tmp_path), 0)
    assert saved_step(tmp_path) > 0


def test_a_state_folder_that_cannot_be_used_is_refused(troupe, tmp_path):
    start = ("master", "--listen", "127.0.0.1:0", "--state", "state")
    cluster = troupe.master("--state", "state")
    assert "another master" in troupe.error(*start)
    cluster.run("down")
    with contextlib.closing(sqlite3.connect(tmp_path / "state/jobs.sqlite")) as store:
        store.execute("PRAGMA user_version = 99")
    assert "schema version 99" in troupe.error(*start)
    (tmp_path / "state/jobs.sqlite").write_text("not a database" * 100)
    assert "DATA_LOSS" in troupe.error(*start)


def test_python(troupe, tmp_path, capsys):
    cluster = troupe.up(workers=1)
    jobs = package.Jobs(cluster.address)
    endless = jobs.submit(job_file(tmp_path / "endless"))
    short = jobs.submit(job_file(tmp_path / "short", steps=5, name="short"))
    assert [(job.name, job.state) for job in jobs.list()] == [("line", "RUNNING"), ("short", "QUEUED")]
    fails("DEADLINE_EXCEEDED", "still QUEUED", jobs.wait, short, timeout=0.1)
    with pytest.raises(KeyboardInterrupt):
        jobs.wait(endless, timeout=PATIENCE, on_log=lambda _: signal.raise_signal(signal.SIGINT))
    assert jobs.cancel(endless.id).state == "CANCELLED"
    fails("CANCELLED", "job 1", jobs.wait, endless)

    lines = []
    result = jobs.wait(short, progress=True, on_log=lines.append)
    assert (result.step, result) == (5, jobs.get(short)) and "loss" in result.evaluate
    assert lines == jobs.logs(short).splitlines()
    assert "####] step 5/5" in capsys.readouterr().err
    fails("NOT_FOUND", "no job 9", jobs.get, 9)
    fails("INVALID_ARGUMENT", "slurm://", jobs.submit, tmp_path / "short/job.textproto", sbatch={"time": 5})

    cluster.run("down")
    fails("UNAVAILABLE", "", jobs.list)
    troupe.master(listen=f"127.0.0.1:{cluster.port}")
    assert jobs.list() == []
