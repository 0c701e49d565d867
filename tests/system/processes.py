"""Starts and ends the real processes that the system tests use."""

import contextlib
import json
import os
import select
import signal
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TROUPE_BUILD", ROOT / "build")).resolve()
PROGRAM = BUILD / "bin" / "troupe"

# Only a hang takes this long, even on a machine that is busy with other work.
PATIENCE = 120


def mpirun(ranks):
    """The words to put before a command to run it as MPI ranks."""
    return ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np", ranks]


def mpich_mpiexec(ranks):
    return ["mpiexec.mpich", "-launcher", "fork", "-np", ranks]


def wait_for(condition):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


def state(folder):
    """The letter for the state of a process or thread, given its folder in /proc."""
    try:
        return (folder / "stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def is_running(pid):
    return state(Path(f"/proc/{pid}")) != "Z"


def freeze(pid):
    """Returns when all its threads have stopped."""
    os.kill(pid, signal.SIGSTOP)
    wait_for(lambda: all(state(thread) in "TZ" for thread in Path(f"/proc/{pid}/task").iterdir()))


def read_line(process):
    """The next line that `process` prints."""
    assert select.select([process.stdout], [], [], PATIENCE)[0], f"{process.args} hangs"
    line = process.stdout.readline().decode()
    assert line, f"{process.args} ended"
    return line.rstrip("\n")


class Troupe:
    """Runs the built program in `folder`, and ends at `close` all that it started.

    `prefix` goes before the command, as `mpirun(2)` does. `env` adds variables.
    """

    def __init__(self, folder):
        self.folder = folder
        self.processes = []

    def spawn(self, command, env=None, **options):
        process = subprocess.Popen(
            [str(word) for word in command],
            env=os.environ | {name: str(value) for name, value in (env or {}).items()},
            **{"cwd": self.folder, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "bufsize": 0}
            | options,
        )
        self.processes.append(process)
        return process

    def start(self, *arguments, prefix=(), **options):
        return self.spawn([*prefix, PROGRAM, *arguments], **options)

    def run(self, *arguments, check=True, **options):
        process = self.start(*arguments, stderr=subprocess.PIPE, **options)
        stdout, stderr = (text.decode() for text in process.communicate(timeout=PATIENCE))
        assert not check or process.returncode == 0, stderr
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def error(self, *arguments, **options):
        """Runs a command that must fail, and returns its standard error."""
        result = self.run(*arguments, check=False, **options)
        assert result.returncode > 0, result
        return result.stderr

    def up(self, *arguments, workers=2, listen="127.0.0.1:0", **options):
        return Cluster(
            self, self.start("up", "--workers", workers, "--listen", listen, *arguments, **options)
        )

    def master(self, *arguments, listen="127.0.0.1:0", **options):
        return Cluster(self, self.start("master", "--listen", listen, *arguments, **options))

    def close(self):
        for process in reversed(self.processes):
            process.terminate()
            process.send_signal(signal.SIGCONT)
        for process in self.processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()
            with process:  # Closes its pipes, and reaps it.
                pass
        self.processes.clear()


class Cluster:
    """A `troupe up` or `troupe master` that has printed its address."""

    def __init__(self, troupe, process):
        self.troupe = troupe
        self.process = process
        self.address = read_line(process)
        self.port = int(self.address.rpartition(":")[2])

    def run(self, *arguments, **options):
        return self.troupe.run(*arguments, "--cluster", self.address, **options)

    def json(self, *arguments, **options):
        return self.troupe.json(*arguments, "--cluster", self.address, **options)

    def error(self, *arguments, **options):
        return self.troupe.error(*arguments, "--cluster", self.address, **options)

    def workers(self, key):
        """One of the keys of `troupe status`, for each worker."""
        return [worker[key] for worker in self.json("status")["workers"]]

    def start_worker(self, *arguments, **options):
        return self.troupe.start("worker", "--join", self.address, *arguments, **options)

    def await_states(self, *states):
        wait_for(lambda: self.workers("state") == list(states))
