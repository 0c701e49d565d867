#!/usr/bin/env python3
"""Compiles models' StableHLO modules for an H100 with the CUDA plug-in, on a machine that needs no GPU.

It fails if a plan has no group, if a group is not translated, or if a module does not compile. Nothing is
run, and cuDNN's and cuBLAS's kernels are chosen only on a real card.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from h100_compiler import CompileError, H100Compiler, find_plugin

ROOT = Path(__file__).resolve().parents[1]
TROUPE = Path(os.environ.get("TROUPE_BUILD", ROOT / "build")) / "bin/troupe"

# A title, and a folder of modules or else the arguments of `troupe plan`.
Subject = tuple[str, Path | list[str]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models",
        nargs="*",
        type=Path,
        metavar="MODEL",
        help="a model, or a folder of .mlir files; by default the models of the GPU benchmarks",
    )
    parser.add_argument("--signature", help="a SavedModel's signature; by default serving_default")
    parser.add_argument("--batch-size", type=int, default=1, help="the rows of a batch; by default 1")
    for flag in ("feed", "fetch", "target"):
        parser.add_argument(f"--{flag}", action="append", default=[], help="as for troupe plan")
    return parser.parse_args()


def named_subjects(arguments: argparse.Namespace) -> Iterator[Subject]:
    flags = [f"--batch-size={arguments.batch_size}"]
    flags += [f"--signature={arguments.signature}"] if arguments.signature else []
    flags += [f"--{flag}={name}" for flag in ("feed", "fetch", "target") for name in vars(arguments)[flag]]
    for model in arguments.models:
        yield str(model), model if any(model.glob("*.mlir")) else [str(model), *flags]


def benchmark_subjects(folder: Path) -> Iterator[Subject]:
    sys.path.append(str(ROOT / "tests/benchmarks"))
    from gpu_workloads import WORKLOADS

    for workload in WORKLOADS:
        graph = folder / f"{workload.name}.pbtxt"
        graph.write_text(workload.network("full").text())
        yield workload.name, [str(graph), *workload.plan_flags("full")]


def write_modules(plan_arguments: list[str], folder: Path) -> list[Path]:
    command = [str(TROUPE), "plan", *plan_arguments, f"--stablehlo={folder}", "--cluster=local://", "--json"]
    planned = subprocess.run(command, capture_output=True, text=True)
    if planned.returncode != 0:
        raise CompileError(planned.stderr.strip())
    groups = [
        group for partition in json.loads(planned.stdout)["partitions"] for group in partition["groups"]
    ]
    if untranslated := [group["name"] for group in groups if not group["translated"]]:
        raise CompileError(f"not translated, since only a run knows their shapes: {', '.join(untranslated)}")
    if modules := [Path(group["file"]) for group in groups if "file" in group]:
        return modules
    raise CompileError("the plan has no module")


def compile_apart(plugin: Path, module: str, log: Path) -> None:
    """Compiles in a child process, since XLA aborts on some faults. Raises with the end of what it said."""

    def child() -> None:
        with log.open("w") as file:
            os.dup2(file.fileno(), sys.stderr.fileno())
        try:
            H100Compiler(plugin).compile(module)
        except CompileError as error:
            log.write_text(str(error))
            sys.exit(1)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    if process.exitcode != 0:
        raise CompileError(log.read_text().strip()[-2000:] or f"XLA ended with status {process.exitcode}")


def check_toolchain(plugin: Path, log: Path) -> None:
    """A tangent needs both libdevice and ptxas, so what fails here is no fault of a model's."""
    vector = "tensor<8xf32>"
    body = f"%y = stablehlo.tan %x : {vector} return %y : {vector}"
    try:
        compile_apart(plugin, f"func.func @main(%x: {vector}) -> {vector} {{ {body} }}", log)
    except CompileError as error:
        if not any(tool in str(error).lower() for tool in ("ptx", "libdevice", "nvlink")):
            said = " ".join(str(error).split())[:300]
            sys.exit(f'{plugin} cannot compile for an H100; run "pip install -U jax-cuda13-pjrt" ({said})')
        sys.exit(
            'ptxas or libdevice is missing; run "pip install nvidia-cuda-nvcc nvidia-nvvm" beside the '
            "plug-in, or set XLA_FLAGS=--xla_gpu_cuda_data_dir=CUDA_FOLDER"
        )


def check(plugin: Path, title: str, source: Path | list[str], scratch: Path) -> bool:
    start = time.monotonic()
    try:
        modules = (
            sorted(source.glob("*.mlir")) if isinstance(source, Path) else write_modules(source, scratch)
        )
    except CompileError as error:
        print(f"FAILED {title}: {error}", flush=True)
        return False
    failures = 0
    for module in modules:
        try:
            compile_apart(plugin, module.read_text(), scratch / "log")
        except CompileError as error:
            print(f"FAILED {title}: {module.name}: {error}", flush=True)
            failures += 1
    if not failures:
        count = f"{len(modules)} module{'s' * (len(modules) > 1)}"
        print(f"ok     {title}: {count} in {time.monotonic() - start:.0f} s", flush=True)
    return not failures


def main() -> int:
    arguments = parse_arguments()
    plugin = find_plugin()
    if plugin is None:
        sys.exit(
            'The CUDA plug-in is not installed; run "pip install jax-cuda13-pjrt", '
            "or set TROUPE_GPU_PLUGIN to the path of xla_cuda_plugin.so"
        )
    if not TROUPE.is_file():
        sys.exit(f"There is no {TROUPE}; run scripts/build")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        check_toolchain(plugin, scratch / "log")
        subjects = named_subjects(arguments) if arguments.models else benchmark_subjects(scratch)
        return 0 if all([check(plugin, title, source, scratch) for title, source in subjects]) else 1


if __name__ == "__main__":
    sys.exit(main())
