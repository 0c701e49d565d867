"""The comparisons with JAX on one GPU."""

import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from cards import NO_GPU, gpu_names
from contenders import Contender, Peer, troupe
from gpu_sizes import CHECKED_STEPS, SIZES
from gpu_workloads import WORKLOADS, Workload
from programs import CACHE, HERE, Failure, first_line
from rows import Result, Row

GPU_ROWS = {workload.name: workload for workload in WORKLOADS}
JAX_PYTHON = Path(os.environ.get("TROUPE_BENCH_JAX_PYTHON", sys.executable))
COMPILE_SECONDS = 600
# Each of Troupe's runs compiles anew, so the first is made long enough to count.
FIRST_STEPS = 100


class TroupeOnDevice(Contender):
    def __init__(self, workload: Workload, device: str) -> None:
        super().__init__("Troupe")
        self.workload, self.device = workload, device

    def run(self, *flags: str) -> Any:
        graph = f"{self.workload.name}.pbtxt"
        command = troupe(1, "run", graph, "--init=init", "--cluster=local://1", "--out=answer.npy", *flags)
        # Troupe looks for the CUDA plug-in in the first Python on the path, so both sides get the same one.
        path = f"{JAX_PYTHON.parent}{os.pathsep}{os.environ['PATH']}"
        return json.loads(first_line(command, COMPILE_SECONDS, PATH=path))

    def time(self, steps: int) -> float:
        workload = self.workload
        flags = [f"--feed={feed}={workload.name}.npz" for feed in workload.feeds] + workload.step_flags()
        flags += [f"--device={self.device}", f"--repeat={max(steps, CHECKED_STEPS)}", "--profile"]
        result = self.run(*flags, *["--save=trained"] * workload.training)
        self.check_crossings(result["bytes_to_device"], result["bytes_from_device"])
        if workload.training:
            self.run("--restore=trained", "--fetch=first_losses/read")
        self.answer = np.load(CACHE / "answer.npy").ravel().tolist()
        return float(result["us_per_step"])

    def check_crossings(self, sent: int, received: int) -> None:
        """A step must move its feeds and its result, as JAX's does, and hardly anything else."""
        feeds = np.load(CACHE / f"{self.workload.name}.npz")
        fed = sum(feeds[feed].nbytes for feed in self.workload.feeds)
        fetched = np.load(CACHE / "answer.npy").nbytes
        slack = 64  # For the flags that say whether the step's indices were in range.
        if not (fed <= sent <= fed + slack and fetched <= received <= fetched + slack):
            raise Failure(
                f"a step sent {sent} bytes to the device and took {received}, "
                f"but its feeds have {fed} and its result {fetched}"
            )


def measure_on_device(name: str, device: str, scale: str, rounds: int, seconds: float) -> Result:
    """With any device but "gpu", JAX runs on the CPU."""
    workload = GPU_ROWS[name]
    rows = SIZES[scale][workload.model].rows
    setting = f"{'device=gpu' if device == 'gpu' else 'stand-in'}, {scale} size, {rows} rows"
    if device == "gpu" and not gpu_names():
        return Result(name, setting, skipped=NO_GPU)
    workload.write(CACHE, scale)
    first_steps = FIRST_STEPS if device == "gpu" else CHECKED_STEPS

    def enter_troupe(_: ExitStack) -> Contender:
        side = TroupeOnDevice(workload, device)
        side.first_steps = first_steps
        return side

    def enter_jax(stack: ExitStack) -> Contender:
        verb = "train" if workload.training else "serve"
        command = [JAX_PYTHON, HERE / "jax_peer.py", name, workload.model, scale, verb]
        # JAX is to fail rather than fall back on the CPU, and to leave room on the card for Troupe's turns.
        platform = "cuda" if device == "gpu" else "cpu"
        side = Peer(
            "JAX",
            stack,
            [command],
            COMPILE_SECONDS,
            JAX_PLATFORMS=platform,
            XLA_PYTHON_CLIENT_PREALLOCATE="false",
        )
        side.first_steps = first_steps
        return side

    # A loss is a mean, which rounding hardly moves, and a wrong gradient moves it only a little at first.
    tolerance = 1e-4 if workload.training else 1e-3
    return Row(name, setting, enter_troupe, [enter_jax], rows, tolerance).measure(rounds, seconds)
