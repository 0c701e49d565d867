"""What the processes of a cluster log, and at which level."""

import os
import re
import signal
import subprocess

from built_package import LINE, fails
from built_package import package as api
from processes import PATIENCE, wait_for
from submitted import Job

LOGGED = re.compile(
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}[+-]\d\d:\d\d (debug|info|warning|error) "
    r"((?:master|worker|client|queue) [0-9a-f]{8}\.\d+|process \d+): (.*)"
)


def parse(text):
    """The level, the kind of speaker and the message of each line, all of which must be the log's."""
    matches = [LOGGED.fullmatch(line) for line in text.splitlines()]
    assert all(matches), text
    return [(match[1], match[2].split()[0], match[3]) for match in matches]


def up_with_log(troupe, *arguments, **options):
    path = troupe.folder / f"log-{len(troupe.processes)}"
    with path.open("w") as file:
        return troupe.up(*arguments, stderr=file, **options), path


def test_a_masters_log_says_why_each_job_stopped(troupe, tmp_path):
    cluster, path = up_with_log(troupe, workers=1)
    cluster.run("wait", Job(cluster, tmp_path / "1", steps=5, name=r"two\nlines\342\200\250").id)

    cancelled = Job(cluster, tmp_path / "2")
    cancelled.await_steps()
    broken = Job(cluster, tmp_path / "3", steps=5)
    (broken.folder / "y.npy").unlink()
    cluster.run("cancel", cancelled.id)
    broken.await_state("FAILED")

    interrupted = Job(cluster, tmp_path / "4")
    interrupted.await_steps()
    os.kill(cluster.workers("pid")[0], signal.SIGKILL)
    wait_for(lambda: interrupted["restarts"] == 1)
    interrupted.await_steps()
    cluster.run("down")
    assert cluster.process.wait(PATIENCE) == 0

    lines = iter(parse(path.read_text()))
    for expected in [
        ("info", "master", "worker /job:worker/replica:0/task:0/device:CPU:0 has joined"),
        ("info", "queue", r"job 1 'two\\nlines\\xe2\\x80\\xa8' is SUCCEEDED at step 5 of 5"),
        ("info", "queue", "job 2 'line' is RUNNING .* on /job:worker"),
        ("info", "queue", "job 2 'line' is stopping: client .* cancelled it"),
        ("info", "queue", "job 2 'line' is CANCELLED"),
        ("error", "queue", "job 3 'line' is FAILED.*y.npy"),
        ("warning", "queue", "job 4 'line' is QUEUED .*restart 1 of 3: .*task:0"),
        ("info", "master", "shutting down, as client"),
        ("warning", "queue", "job 4 'line' is QUEUED .*the cluster was shut down"),
        ("info", "worker", "leaves"),
    ]:
        found = any(line[:2] == expected[:2] and re.match(expected[2], line[2]) for line in lines)
        assert found, (expected, path.read_text())
    assert re.search(r"warning master .*task:0.* is lost", path.read_text())
    assert " debug " not in path.read_text()


def test_up_passes_its_level_on_to_its_workers(troupe):
    cluster, path = up_with_log(troupe, "--log-level", "debug", env={"TROUPE_LOG_LEVEL": "off"})
    cluster.run("run", LINE, "--fetch", "rate")
    assert ("debug", "worker") in {line[:2] for line in parse(path.read_text())}
    cluster, path = up_with_log(troupe, "--log-level", "warning")
    cluster.run("run", LINE, "--fetch", "rate")
    cluster.run("down")
    assert path.read_text() == ""


def test_clients_are_silent_unless_they_are_given_a_level(troupe, capfd):
    run = ["run", LINE, "--fetch", "rate"]
    assert troupe.run(*run).stderr == ""
    logged = parse(troupe.run(*run, env={"TROUPE_LOG_LEVEL": "info"}).stderr)
    assert {line[:2] for line in logged} == {("info", "master"), ("info", "worker"), ("info", "client")}
    assert "no log level 'loud'" in troupe.error(*run, "--log-level", "loud")
    assert "TROUPE_LOG_LEVEL: there is no log level" in troupe.error(*run, env={"TROUPE_LOG_LEVEL": "loud"})

    api.Session(LINE).close()
    assert capfd.readouterr().err == ""
    with api.Session(LINE, api.Cluster(log_level="info")) as session:
        session.make_callable(fetch="rate").publish("x" * 10_000)
    [line] = (line[2] for line in parse(capfd.readouterr().err) if "published" in line[2])
    assert len(line) < 4000 and line.endswith("...")
    fails("INVALID_ARGUMENT", "debug, info", api.Cluster, log_level="loud")


def test_a_log_that_nobody_reads_holds_up_nothing(troupe):
    cluster = troupe.up(workers=1, stderr=subprocess.PIPE)
    with api.Session(LINE, cluster.address) as session:
        rate = session.make_callable(fetch="rate")
        for index in range(100):
            rate.publish(f"{index:03000}")
        cluster.process.stderr.read(1 << 20)
    assert b"lines were dropped" in cluster.process.stderr.readline()
