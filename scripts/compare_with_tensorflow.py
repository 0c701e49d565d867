#!/usr/bin/env python3
"""Exports models from TensorFlow, runs them with Troupe, and compares the results.

Exporting needs `pip install tensorflow==2.19.* tf_keras`. A suite that is already in --models is
not exported again, and comparing it needs only NumPy.
"""

import argparse
import importlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Each suite is the function `export_SUITE(folder)` of a module in comparison/.
SUITES = {
    "applications": "applications",
    "keras3": "stock_keras",
    "keras2": "stock_keras",
    "tensorflow1": "tensorflow1",
}
TOLERANCE = 2e-4  # Of the largest element of a result.
HALF_TOLERANCE = 2e-2


def run_troupe(command: list[str], model: Path, *flags: str | Path) -> dict[str, NDArray[Any]]:
    inputs = model / "inputs.npz"
    feeds = [f"--feed={name}={inputs}" for name in np.load(inputs)]
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out.npz")
        subprocess.run([*command, model, *feeds, "--out", out, *flags], check=True, capture_output=True)
        return dict(np.load(out))


def differences(actual: dict[str, NDArray[Any]], expected: dict[str, NDArray[Any]]) -> Iterator[str]:
    for name, want in expected.items():
        got = actual.get(name)
        if got is None or got.shape != want.shape:
            yield f"{name} has shape {getattr(got, 'shape', None)}, not {want.shape}"
        elif want.dtype.kind not in "fc":
            if not np.array_equal(got, want):
                yield f"{name} is {got.ravel()[:8]}, not {want.ravel()[:8]}"
        else:
            scale = np.abs(want[np.isfinite(want)]).max(initial=0)
            bound = (HALF_TOLERANCE if "float16" in name else TOLERANCE) * scale + 1e-6
            if not np.allclose(got, want, rtol=0, atol=bound, equal_nan=True):
                yield f"{name} is off by {np.abs(got - want).max():.3g} in {scale:.3g}"


def check_results(command: list[str], model: Path, *flags: str) -> Iterator[str]:
    yield from differences(run_troupe(command, model, *flags), dict(np.load(model / "expected.npz")))


def check_checkpoint(command: list[str], model: Path) -> Iterator[str]:
    """TensorFlow must find in a checkpoint of Troupe's what it finds in its own."""
    load = importlib.import_module("tensorflow").train.load_checkpoint

    def read(prefix: Path) -> dict[str, NDArray[Any]]:
        reader = load(str(prefix))
        return {name: np.asarray(reader.get_tensor(name)) for name in reader.get_variable_to_dtype_map()}

    with tempfile.TemporaryDirectory() as scratch:
        run_troupe(command, model, "--save", Path(scratch, "saved"))
        actual = read(Path(scratch, "saved"))
    for name, want in read(model / "variables" / "variables").items():
        if name not in actual or not np.array_equal(actual[name], want):
            yield f"{name} differs"


def report(label: str, check: Iterator[str]) -> bool:
    try:
        problems = list(check)
    except subprocess.CalledProcessError as error:
        problems = [error.stderr.decode(errors="replace").strip() or f"exit status {error.returncode}"]
    print("FAIL" if problems else "ok  ", label, *(f"\n       {text}" for text in problems), flush=True)
    return not problems


def main() -> int:
    build = Path(__file__).resolve().parents[1] / "build"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}; by default all")
    parser.add_argument("--models", type=Path, default=build / "models", help="where the exports are kept")
    parser.add_argument("--troupe", type=Path, default=build / "bin" / "troupe")
    parser.add_argument("--cluster", default="local://")
    parser.add_argument("--export-only", action="store_true")
    parser.add_argument(
        "--checkpoints", action="store_true", help="have TensorFlow read Troupe's checkpoints"
    )
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"there is no suite {', '.join(unknown)}")
    command = [str(options.troupe), "run", "--cluster", options.cluster]
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # Or TensorFlow lacks channels-first kernels.
    passed = []
    for suite in options.suites or SUITES:
        folder = options.models / suite
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)  # What an interrupted export left.
            getattr(importlib.import_module(f"comparison.{SUITES[suite]}"), f"export_{suite}")(folder)
            (folder / "complete").touch()
        for model in [] if options.export_only else sorted(folder.glob("*/")):
            if not model.is_dir():
                continue
            label = f"{suite}/{model.name}"
            passed.append(report(label, check_results(command, model)))
            passed.append(report(f"{label} unoptimised", check_results(command, model, "--no-optimize")))
            # The other suites' models change their variables when they run.
            if options.checkpoints and suite == "applications":
                passed.append(report(f"{label} checkpoint", check_checkpoint(command, model)))
    print(f"{sum(passed)} of {len(passed)} passed")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
