#!/usr/bin/env python3
"""Clients make, run, cancel and release callables while workers are killed and frozen at random.

Others load a model that is split over the workers, and send requests to a server of it on the same cluster.
Fails on a wrong value, an unexpected error, a hang or a leak. Run scripts/build first, and then this with
build/venv/bin/python.
"""

import argparse
import contextlib
import http.client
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
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("TROUPE_BUILD", ROOT / "build"))
sys.path.insert(0, str(BUILD / "python"))
import troupe  # noqa: E402

NETWORK = ROOT / "examples/fashion/model"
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


def keep_at(who: str, until: float, turn: Callable[[Counter[str]], None]) -> Counter[str]:
    counts, footprints = Counter[str](), []
    while time.time() < until:
        footprints.append(footprint(os.getpid()))
        try:
            turn(counts)
        except troupe.Error as error:
            assert error.code in ("CANCELLED", "UNAVAILABLE", "ABORTED"), str(error)
            counts[error.code] += 1
            time.sleep(0.02)
    check_growth(who, footprints)
    return counts


def client(address: str, model: str, seed: int, until: float) -> Counter[str]:
    draw = random.Random(seed)

    def turn(counts: Counter[str]) -> None:
        with troupe.Session(model, cluster=address) as session:
            for _ in range(10):
                use_session(session, draw, counts)

    return keep_at(f"client {seed}", until, turn)


class Pictures:
    """Inputs for the network, and the scores that one worker gives them."""

    def __init__(self, seed: int) -> None:
        self.draw = np.random.default_rng(seed)
        self.pixels = self.draw.integers(0, 256, (32, 28, 28, 1), np.uint8)
        with troupe.Session(NETWORK, cluster="local://") as session:
            self.scores = session.signature("serving_default")(x=self.pixels)["output_0"]

    def check_some(self, score: Callable[[Any], Any]) -> bool:
        """False if `score` gives None."""
        rows = self.draw.integers(0, len(self.pixels), self.draw.integers(1, 5))
        scores = score(self.pixels[rows])
        assert scores is None or np.allclose(scores, self.scores[rows], rtol=1e-4, atol=1e-5), "a wrong value"
        return scores is not None


def split_client(address: str, seed: int, until: float) -> Counter[str]:
    pictures = Pictures(seed)

    def turn(counts: Counter[str]) -> None:
        with troupe.Session(NETWORK, cluster=address, split=WORKERS) as session:
            signature = session.signature("serving_default")
            for _ in range(20):
                counts["split runs"] += pictures.check_some(lambda x: signature(x=x)["output_0"])

    return keep_at(f"split client {seed}", until, turn)


def rest_client(server: str, seed: int, until: float) -> Counter[str]:
    pictures = Pictures(seed)
    connection = http.client.HTTPConnection(server.removeprefix("http://"), timeout=PATIENCE)

    def score(x: Any) -> Any:
        connection.request("POST", "/v1/models/soak:predict", json.dumps({"instances": x.tolist()}))
        reply = connection.getresponse()
        body = json.load(reply)
        assert reply.status in (200, 503), body
        return body.get("predictions")

    def turn(counts: Counter[str]) -> None:
        for _ in range(20):
            counts["requests answered" if pictures.check_some(score) else "requests refused"] += 1

    return keep_at(f"REST client {seed}", until, turn)


@contextlib.contextmanager
def started(folder: str, *arguments: object) -> Iterator[tuple[str, int]]:
    """The address that a command prints, and its pid. It must last until it is told to stop."""
    command = [str(word) for word in (BUILD / "bin/troupe", *arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=folder) as process:
        try:
            assert process.stdout is not None
            yield process.stdout.readline().strip(), process.pid
        finally:
            process.terminate()
            ending = process.wait(PATIENCE)
    assert ending == 0, f"troupe {arguments[0]} ended with {ending}"


def status(address: str) -> Any:
    command = [str(BUILD / "bin/troupe"), "status", "--json", "--cluster", address]
    return json.loads(subprocess.check_output(command, timeout=PATIENCE))


def disturb(address: str, watched: dict[str, int], until: float, counts: Counter[str]) -> None:
    draw, footprints = random.Random(0), []
    while time.time() < until:
        time.sleep(draw.uniform(0.5, 4))
        footprints.append([footprint(pid) for pid in watched.values()])
        ready = [worker["pid"] for worker in status(address)["workers"] if worker["state"] == "READY"]
        with contextlib.suppress(ProcessLookupError, IndexError):
            pid, kill = draw.choice(ready), draw.random() < 0.5
            os.kill(pid, signal.SIGKILL if kill else signal.SIGSTOP)
            counts["kills" if kill else "freezes"] += 1
            if not kill:
                time.sleep(draw.uniform(0, 2 * FAILURE_TIMEOUT))
                os.kill(pid, signal.SIGCONT)
    for i, who in enumerate(watched):
        check_growth(who, [each[i] for each in footprints])


def await_serving(url: str) -> None:
    deadline = time.time() + PATIENCE
    while True:
        with contextlib.closing(
            http.client.HTTPConnection(url.removeprefix("http://"), timeout=PATIENCE)
        ) as connection:
            connection.request("GET", "/readyz")
            if connection.getresponse().status == 200:
                return
        assert time.time() < deadline, "the server did not come back"
        time.sleep(0.2)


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
        with started(folder, "up", *flags) as (address, master):
            serve = ["serve", NETWORK, "--name=soak", "--http=127.0.0.1:0", f"--cluster={address}?split=2"]
            with (
                started(folder, *serve) as (url, server),
                multiprocessing.get_context("spawn").Pool(arguments.clients + 4) as pool,
            ):
                until = time.time() + arguments.seconds
                work = [
                    *(
                        pool.apply_async(client, (address, str(model), i, until))
                        for i in range(arguments.clients)
                    ),
                    pool.apply_async(split_client, (address, 0, until)),
                    *(pool.apply_async(rest_client, (url, i, until)) for i in range(3)),
                ]
                disturb(address, {"the master": master, "the server": server}, until, counts)
                counts += sum((each.get(PATIENCE) for each in work), Counter[str]())
                await_serving(url)
            await_nothing_held(address)
    assert counts["split runs"] and counts["requests answered"], f"some work never succeeded: {counts}"
    print(
        "No hang, wrong value or leak:",
        ", ".join(f"{count} {what}" for what, count in sorted(counts.items())),
    )


if __name__ == "__main__":
    main()
