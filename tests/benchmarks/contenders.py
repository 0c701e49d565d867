"""The sides of a comparison: each gives an answer, and times any number of steps."""

import json
import math
import time
from abc import ABC, abstractmethod
from collections import Counter
from contextlib import ExitStack

import numpy as np
from programs import BIN, CACHE, DRIVER, PATIENCE_SECONDS, Command, Program, first_line, mpirun
from sources import SOURCES
from training import CHECKED_STEP


class Contender(ABC):
    def __init__(self, name: str) -> None:
        self.name = name
        self.answer: list[float] = []
        self.samples: list[float] = []  # Microseconds a step.
        self.first_steps = 1  # How many to try while the pace is unknown.

    @abstractmethod
    def time(self, steps: int) -> float:
        """Microseconds a step."""

    def sample(self, seconds: float) -> None:
        """Adds the figure of a run that lasted about `seconds`, or of one step if that takes longer."""
        steps = math.ceil(seconds * 1e6 / self.samples[-1]) if self.samples else self.first_steps
        while (microseconds := self.time(steps)) * steps < seconds * 1e6 / 2:
            steps = math.ceil(seconds * 1e6 / microseconds)
        self.samples.append(microseconds)


class Peer(Contender):
    """Programs that speak the protocol of tensorflow_driver.cc, in step. The first speaks for all."""

    def __init__(
        self,
        name: str,
        stack: ExitStack,
        commands: list[Command],
        patience: float = PATIENCE_SECONDS,
        /,
        **environment: str,
    ) -> None:
        super().__init__(name)
        self.programs = [
            stack.enter_context(Program(command, patience, **environment)) for command in commands
        ]
        greeting = json.loads(self.hear())
        self.name = greeting.get("name", name)
        self.answer = greeting["answer"]
        self.ops = Counter(greeting.get("ops", []))

    def hear(self) -> str:
        return [program.hear() for program in self.programs][0]

    def time(self, steps: int) -> float:
        for program in self.programs:
            program.tell(steps)
        return float(self.hear())


def troupe(ranks: int, *arguments: object) -> list[object]:
    """The command line of `troupe`, under mpirun if there are several ranks."""
    command = [BIN / "troupe", *arguments, "--json"]
    return [*mpirun(ranks), *command, "--cluster", "mpi://"] if ranks > 1 else command


def troupe_run(graph: str, feed: str, ranks: int = 1) -> list[object]:
    return troupe(ranks, "run", f"{graph}.pb", "--feed", f"x={feed}.npy", "--fetch", "y")


def tensorflow_run(graph: str, feed: str, config: str, target: str = "", verb: str = "run") -> list[object]:
    return [DRIVER, verb, f"{graph}.pb", f"{feed}.tensor", target, config]


def job_fields(model: str, x: str, y: str) -> str:
    inputs = f'input {{ name: "x" file: "{x}" }} input {{ name: "y" file: "{y}" }}'
    return f'model: "{model}" train {{ signature: "train" {inputs} }}'


class TroupeSteps(Contender):
    def __init__(self, command: Command) -> None:
        super().__init__("Troupe")
        self.command = command

    def time(self, steps: int) -> float:
        result = json.loads(first_line([*self.command, "--repeat", steps, "--out", "answer.npz"]))
        self.answer = np.load(CACHE / "answer.npz")["y"].ravel().tolist()
        return float(result["us_per_step"])


class TroupeTraining(Contender):
    """A job with one thread on each of its ranks. `fields` are all of its file but the steps."""

    def __init__(
        self, name: str, fields: str, batch_size: int, ranks: int, checked_step: int = CHECKED_STEP
    ) -> None:
        super().__init__(name)
        self.fields, self.batch_size, self.ranks = fields, batch_size, ranks
        self.answer = [self.train(checked_step)[0]]

    def train(self, steps: int) -> tuple[float, float]:
        """The last loss, and the microseconds a step."""
        (CACHE / "job.textproto").write_text(
            f"{self.fields} batch_size: {self.batch_size} steps: {steps} shuffle: false"
        )
        result = json.loads(first_line(troupe(self.ranks, "train", "job.textproto", "--threads", 1)))
        return result["train"]["loss"], self.batch_size * 1e6 / result["samples_per_second"]

    def time(self, steps: int) -> float:
        return self.train(steps + 1)[1]  # The first step is not in the rate that a job reports.


class TroupeReading(Contender):
    """A step is a whole job of one epoch, from the program's start, so nothing is read twice or for free."""

    def __init__(self, name: str) -> None:
        super().__init__("Troupe")
        source = SOURCES[name]
        inputs = " ".join(f'input {{ name: "{key}" {fields} }}' for key, fields in source.inputs.items())
        self.job = CACHE / "sources" / "job.textproto"
        self.job.write_text(
            f'model: "{name}_model" train {{ signature: "train" {inputs} }} '
            f"batch_size: {source.batch_size} epochs: 1"
        )

    def time(self, steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            sums = json.loads(first_line(troupe(1, "train", self.job)))["train"]
            self.answer = [sums["values"], sums["labelled"]]
        return (time.perf_counter() - start) * 1e6 / steps
