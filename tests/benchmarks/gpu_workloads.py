"""The GPU rows' workloads. Their files are made where they run, from a seed."""

import math
from dataclasses import dataclass
from pathlib import Path

from gpu_graphs import Network
from gpu_sizes import SIZES, ResNet


@dataclass(frozen=True)
class Workload:
    model: str
    training: bool

    @property
    def name(self) -> str:
        return f"gpu_{self.model}_{'train' if self.training else 'serve'}"

    @property
    def feeds(self) -> list[str]:
        return ["x", "y"] if self.training else ["x"]

    def step_flags(self) -> list[str]:
        return ["--fetch=loss", "--target=train"] if self.training else ["--fetch=logits"]

    def plan_flags(self, scale: str) -> list[str]:
        rows = SIZES[scale][self.model].rows
        return [*(f"--feed={feed}" for feed in self.feeds), *self.step_flags(), f"--batch-size={rows}"]

    def network(self, scale: str) -> Network:
        """Its target "init" reads NAME.weights in the working folder."""
        return Network(SIZES[scale][self.model], self.training, f"{self.name}.weights")

    def write(self, folder: Path, scale: str, batches: int = 1) -> None:
        """Writes NAME.pbtxt, the feeds in NAME.npz, and the weights in NAME.weights and NAME.weights.npz."""
        import numpy as np  # Those who want only the graph need not have it.

        network, size, random = self.network(scale), SIZES[scale][self.model], np.random.default_rng(1)
        (folder / f"{self.name}.pbtxt").write_text(network.text())
        weights = {}
        with (folder / f"{self.name}.weights").open("wb") as file:
            for name, weight in network.weights.items():
                elements = random.normal(weight.mean, weight.deviation, math.prod(weight.shape)).astype("<f4")
                file.write(elements.tobytes())
                weights[name] = elements.reshape(weight.shape)
        np.savez(folder / f"{self.name}.weights.npz", **weights)
        rows = size.rows * batches
        x = (
            random.standard_normal((rows, size.pixels, size.pixels, 3), np.float32)
            if isinstance(size, ResNet)
            else random.integers(0, size.words, (rows, size.tokens), np.int32)
        )
        np.savez(folder / f"{self.name}.npz", x=x, y=random.integers(0, size.classes, rows, np.int32))


# The quickest to compile come first, for a run that is short of time.
WORKLOADS = [Workload(model, training) for training in (False, True) for model in ("encoder", "resnet")]
