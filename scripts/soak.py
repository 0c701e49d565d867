#!/usr/bin/env python3
"""Clients make, run, cancel and release callables while workers are killed and frozen at random.

Fails on a wrong value, an unexpected error, a hang or a leak. Run scripts/build first, and then this with
build/venv/bin/python.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

BUILD = Path(os.environ.get("TROUPE_BUILD", Path(__file__).resolve().parents[1] / "build"))
sys.path.insert(0, str(BUILD / "python"))
import troupe  # noqa: E402

WORKERS = 3
FAILURE_TIMEOUT = 2
ALLOWED_GROWTH = (4, 8)  # Descriptors and megabytes, which come and go with connections and caches.
PATIENCE = 60  # Seconds after which a wait is a hang.


def graph_text() -> str:
    """Adds "x" to itself once on each worker. "loop" spans two workers, and never ends."""

    def node(name: str, op: str, task: int, *inputs: str, attr: str = "T", more: str = "") -> str:
        typed = f'attr {{ key: "{attr}" value {{ type: DT_FLOAT }} }}' if attr else ""
        head = f'name: "{name}" op: "{op}" input: {list(inputs)} device: "/task:{task}"'
        return f"node {{ {head} {typed} {more} }}\n"

    return "".join(
        [
            node("x", "Placeholder", 0, attr="dtype"),
            node("sum0", "AddV2", 0, "x", "x"),
            *(node(f"sum{task}", "AddV2", task, f"sum{task - 1}", "x") for task in range(1, WORKERS)),
            node("enter", "Enter", 0, "x", more='attr { key: "frame_name" value { s: "loop" } }'),
            node("merge", "Merge", 0, "enter", "next", more='attr { key: "N" value { i: 2 } }'),
            node("equal", "Equal", 0, "merge", "merge"),
            node("again", "LoopCond", 0, "equal", attr=""),
            node("switch", "Switch", 0, "merge", "again"),
            node("body", "Neg", 1, "switch:1"),
            node("next", "NextIteration", 0, "body"),
            node("loop", "Exit", 0, "switch"),
        ]
    )


def use_session(session: troupe.Session, draw: random.Random, counts: Counter[str]) -> None:
    task = draw.randrange(WORKERS)
    with session.make_callable(feed=["x"], fetch=[f"sum{task}"]) as step:
        counts["callables"] += 1
        for _ in range(draw.randrange(20)):
            x = np.arange(draw.choice([1, 100, 100_000]), dtype=np.float32) + draw.randrange(100)
            assert np.array_equal(step(x, timeout=PATIENCE)[0], x * (task + 2)), "a wrong value"
            counts["runs"] += 1
    if draw.random() < 0.2:
        token = troupe.CancellationToken()
        threading.Timer(draw.random() / 20, token.cancel).start()
        session.run("loop", feed={"x": 1.0}, cancellation=token, timeout=PATIENCE)
        raise AssertionError("an endless loop ended")


def footprint(pid: int) -> tuple[int, float]:
    """A process's open descriptors, and its resident megabytes."""
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return len(os.listdir(f"/proc/{pid}/fd")), pages * os.sysconf("SC_PAGESIZE") / 1e6


def check_growth(who: str, samples: list[tuple[int, float]]) -> None:
    """Compares the last quarter of a process's footprints with the second, when it has warmed up."""
    quarters = np.array_split(np.array(samples), 4)
    before, after = np.median(quarters[1], axis=0), np.median(quarters[3], axis=0)
    report = f"{who}: descriptors {before[0]:.0f} to {after[0]:.0f}, {before[1]:.1f} MB to {after[1]:.1f} MB"
    print(report, file=sys.stderr)
    assert np.all(after - before <= ALLOWED_GROWTH), f"a leak in {report}"


def client(address: str, model: str, seed: int, until: float) -> Counter[str]:
    draw, counts = random.Random(seed), Counter[str]()
    footprints = []
    while time.time() < until:
        footprints.append(footprint(os.getpid()))
        try:
            with troupe.Session(model, cluster=address) as session:
                for _ in range(10):
                    use_session(session, draw, counts)
        except troupe.Error as error:
            assert error.code in ("CANCELLED", "UNAVAILABLE", "ABORTED"), str(error)
            counts[error.code] += 1
            time.sleep(0.02)
    check_growth(f"client {seed}", footprints)
    return counts


def status(address: str) -> Any:
    command = [str(BUILD / "bin/troupe"), "status", "--json", "--cluster", address]
    return json.loads(subprocess.check_output(command, timeout=PATIENCE))


def disturb(address: str, master: int, until: float, counts: Counter[str]) -> None:
    draw, footprints = random.Random(0), []
    while time.time() < until:
        time.sleep(draw.uniform(0.5, 4))
        footprints.append(footprint(master))
        ready = [worker["pid"] for worker in status(address)["workers"] if worker["state"] == "READY"]
        with contextlib.suppress(ProcessLookupError, IndexError):
            pid, kill = draw.choice(ready), draw.random() < 0.5
            os.kill(pid, signal.SIGKILL if kill else signal.SIGSTOP)
            counts["kills" if kill else "freezes"] += 1
            if not kill:
                time.sleep(draw.uniform(0, 2 * FAILURE_TIMEOUT))
                os.kill(pid, signal.SIGCONT)
    check_growth("the master", footprints)


def await_nothing_held(address: str) -> None:
    deadline = time.time() + PATIENCE
    while True:
        report = status(address)
        held = [(worker["state"], worker["plans"], worker["bytes_in_use"]) for worker in report["workers"]]
        if held == [("READY", 0, 0)] * WORKERS and report["sessions"] == report["plans"] == 0:
            return
        assert time.time() < deadline, f"a leak, or a worker that did not come back: {report}"
        time.sleep(0.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--clients", type=int, default=8)
    arguments = parser.parse_args()
    if arguments.seconds < 30:
        parser.error("--seconds must be at least 30, to tell growth from warming up")
    counts = Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TROUPE_CREDENTIALS"] = f"{folder}/credentials"
        model = Path(folder, "graph.pbtxt")
        model.write_text(graph_text())
        flags = f"--workers {WORKERS} --listen 127.0.0.1:0 --failure-timeout {FAILURE_TIMEOUT}".split()
        cluster = subprocess.Popen(
            [BUILD / "bin/troupe", "up", *flags], stdout=subprocess.PIPE, text=True, cwd=folder
        )
        try:
            assert cluster.stdout is not None
            address, until = cluster.stdout.readline().strip(), time.time() + arguments.seconds
            with multiprocessing.get_context("spawn").Pool(arguments.clients) as pool:
                work = pool.starmap_async(
                    client, [(address, str(model), seed, until) for seed in range(arguments.clients)]
                )
                disturb(address, cluster.pid, until, counts)
                counts += sum(work.get(PATIENCE), Counter[str]())
            await_nothing_held(address)
        finally:
            cluster.terminate()
            cluster.wait(PATIENCE)
    print(
        "No hang, wrong value or leak:",
        ", ".join(f"{count} {what}" for what, count in sorted(counts.items())),
    )


if __name__ == "__main__":
    main()
