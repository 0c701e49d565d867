"""Runs the kit's tests and benchmark rows, each in a process of its own, until a deadline."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

LEFT_OUT = "left out"
SECONDS_TO_END = 12  # A benchmark gives its own children ten.


@dataclass
class Task:
    name: str
    outcome: str = LEFT_OUT  # Or "passed", "failed" or "skipped".
    detail: str = "there was no time to start it"
    seconds: float = 0
    figures: dict[str, Any] = field(default_factory=dict)


class Runner:
    """Deadlines are times of `time.monotonic`."""

    def __init__(self, tree: Path, environment: dict[str, str]) -> None:
        self.tree, self.environment = tree, environment
        self.is_interrupted = False

    def names(self, *arguments: str) -> list[str]:
        """What a Python program of the tree lists."""
        listed = subprocess.check_output([sys.executable, *arguments], cwd=self.tree, env=self.environment)
        return list(json.loads(listed))

    def has_time(self, deadline: float) -> bool:
        return time.monotonic() < deadline and not self.is_interrupted

    def answer(self, task: Task, arguments: list[str], deadline: float) -> Any:
        """The JSON that a Python program of the tree prints. If there is none, `task` says why."""
        if not self.has_time(deadline):
            return None
        start = time.monotonic()
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            command = [sys.executable, *arguments]
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                cwd=self.tree,
                env=self.environment,
                start_new_session=True,
            )
            while process.poll() is None and self.has_time(deadline):
                time.sleep(0.05)
            task.seconds = round(time.monotonic() - start, 1)
            if process.poll() is None:
                for number in (signal.SIGINT, signal.SIGKILL):
                    with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                        os.killpg(process.pid, number)
                        process.wait(SECONDS_TO_END)
                task.detail = f"it was stopped after {task.seconds:.0f} s"
                return None
            output.seek(0)
            errors.seek(0)
            try:
                return json.load(output)
            except ValueError:
                said = errors.read().decode(errors="replace").strip()
                task.outcome, task.detail = "failed", said or f"it ended with status {process.returncode}"
                return None

    def run_tests(self, tests: list[Task], jobs: int, deadline: float) -> None:
        """Runs those that have no outcome yet."""

        def run(test: Task) -> None:
            if answer := self.answer(test, ["tests/gpu/kit/one_test.py", test.name], deadline):
                test.outcome, test.detail = answer
                print(f"{test.name}: {test.outcome} ({test.seconds:.0f} s)", file=sys.stderr)

        with ThreadPoolExecutor(jobs) as pool:
            list(pool.map(run, [test for test in tests if test.outcome == LEFT_OUT]))

    def run_rows(self, rows: list[Task], flags: list[str], deadline: float) -> None:
        """One at a time, so that each has the card to itself."""
        for row in rows:
            if answer := self.answer(
                row, ["tests/benchmarks/bench.py", row.name, "--json", *flags], deadline
            ):
                row.figures = answer["rows"][row.name]
                error, skipped = row.figures["error"], row.figures["skipped"]
                row.outcome = "failed" if error else "skipped" if skipped else "passed"
                row.detail = error or skipped
                print(f"{row.name}: {row.outcome} ({row.seconds:.0f} s)", file=sys.stderr)
