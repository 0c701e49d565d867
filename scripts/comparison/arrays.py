"""Inputs for the models, and the files that hold them."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

random = np.random.default_rng(0)


def floats(*shape: int, low: float = -1, high: float = 1) -> NDArray[Any]:
    return random.uniform(low, high, shape).astype(np.float32)


def ints(*shape: int, high: int = 5) -> NDArray[Any]:
    return random.integers(0, high, shape, dtype=np.int32)


def write_example(model: Path, inputs: dict[str, Any], expected: dict[str, Any]) -> None:
    for file, values in ("inputs.npz", inputs), ("expected.npz", expected):
        arrays = {name: np.asarray(value) for name, value in values.items()}
        np.savez(
            model / file, **{name: a.astype("S") if a.dtype == object else a for name, a in arrays.items()}
        )
