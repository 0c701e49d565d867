#!/usr/bin/env python3
"""Draws Keras models, losses, optimizers, metrics and ways to spread them, and compares jobs with `fit`.

It needs `pip install tensorflow==2.19.*` and any Keras 3, or `tf-keras==2.19.*` for `--draw tf-keras`.
A case depends only on its number.
"""

import argparse
import importlib
import json
import logging
import os
import random
import re
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np


def differences(name: str, got: Any, want: Any, tolerance: float) -> Iterator[str]:
    got, want = np.asarray(got, float), np.asarray(want, float)  # JSON's null becomes NaN.
    if got.shape != want.shape or not np.allclose(got, want, tolerance, tolerance / 5, equal_nan=True):
        yield f"{name} is {got.ravel()[:6]}, not {want.ravel()[:6]}"


def weights_of(model: Any) -> Any:
    return importlib.import_module("troupe._keras_models").weights_of(model)


def draw_case(kind: str, number: int) -> Any:
    if kind == "layers":
        return importlib.import_module("comparison.drawn_models").draw_case(number)
    keras = importlib.import_module("tf_keras" if kind == "tf-keras" else "keras")
    return importlib.import_module("comparison.drawn_features").FeatureDrawing(keras, number).case()


def draw_spread(case: Any, number: int) -> str:
    """Job fields that spread the case in other ways than by its replicas."""
    draw = random.Random(number)
    replicas = draw.choice([count for count in range(1, case.replicas + 1) if case.replicas % count == 0])
    microbatches = draw.randint(1, case.batch_size // replicas)
    # These must see the same shares as in Keras, also of a short batch.
    if "batch_norm" in case.label or "random" in case.label:
        replicas = case.replicas if case.keep_last_batch else replicas
        microbatches = case.replicas // replicas
    return (
        f"replicas: {replicas} split: {draw.randint(2, 4)} microbatches: {microbatches} shard_optimizer: true"
    )


def check(case: Any, number: int, build: Path, folder: Path) -> Iterator[str]:
    try:
        case.export(folder)
        expected, weights = case.run_in_keras()
    except Exception:
        yield traceback.format_exc()
        return
    for name, fields in (("replicated", f"replicas: {case.replicas}"), ("spread", draw_spread(case, number))):
        job = folder / f"{name}.textproto"
        job.write_text(f"{(folder / 'job.textproto').read_text()}{fields}\n")
        yield from (f"with {fields}: {text}" for text in check_job(case, build, job, expected, weights))


def check_job(case: Any, build: Path, job: Path, expected: Any, weights: Any) -> Iterator[str]:
    command = [build / "bin" / "troupe", "train", job, "--json", "--threads", "1"]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300)
    # Where Keras trains on with weights that are not finite, a job must stop and say so.
    if not all(np.isfinite(weight).all() for weight in weights):
        case.label += "\n       Keras's own weights are not finite"
        if not done.returncode or not re.search("became (NaN|infinite)", done.stderr):
            yield f"the job does not stop for that: {done.stderr.strip()}"
        return
    if done.returncode:
        yield done.stderr.strip() or f"exit status {done.returncode}"
        return
    case.label += "".join(f"\n       {line}" for line in done.stderr.splitlines() if line.startswith("note:"))
    result = json.loads(done.stdout)
    for phase, figures in expected.items():
        if figures.keys() != result[phase].keys():
            yield f"{phase} gives {sorted(result[phase])}, not {sorted(figures)}"
        for name in figures.keys() & result[phase].keys():
            yield from differences(f"{phase} {name}", result[phase][name], figures[name], case.tolerance)
    for variable in weights_of(case.model):
        variable.assign(np.zeros_like(variable.numpy()))
    importlib.import_module("troupe.keras").load_weights(case.model, job.parent / "trained")
    for variable, want in zip(weights_of(case.model), weights, strict=True):
        yield from differences(variable.name, variable.numpy(), want, case.tolerance)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument(
        "--draw",
        choices=["layers", "features", "tf-keras"],
        default="layers",
        help="layers and losses; or weights, records, strings and own steps, in Keras 3 or in tf-keras",
    )
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[1] / "build")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave each case's files")
    options = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    sys.path.insert(0, str(options.build / "python"))
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    failed = 0
    for number in range(options.first, options.first + options.cases):
        case = draw_case(options.draw, number)
        with tempfile.TemporaryDirectory() as scratch:
            problems = list(check(case, number, options.build, Path(options.keep or scratch, str(number))))
        failed += bool(problems)
        print(
            "FAIL" if problems else "ok  ",
            f"{number}: {case.batch_size} rows on {case.replicas}, {case.label}",
            *(f"\n       {text}" for text in problems),
            flush=True,
        )
    print(f"{options.cases - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
