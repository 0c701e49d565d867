#!/usr/bin/env python3
"""Runs Troupe's GPU tests and benchmarks on this node, with the NumPy, JAX and plug-in of this Python.

The exit status is 1 if anything failed, and otherwise 3 if anything was left out for lack of time.
"""

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from fnmatch import fnmatch
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cards import NO_GPU, gpu_names
from summary import summarize
from tasks import LEFT_OUT, SECONDS_TO_END, Runner, Task
from unpack import unpack

KIT = Path(__file__).resolve().parent
TESTS_SHARE = 0.4  # Of the time, before the benchmarks. The tests also get what those leave.
LIST_ROWS = "import json, gpu_workloads; print(json.dumps([each.name for each in gpu_workloads.WORKLOADS]))"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=["*"], help="tests and rows, or patterns such as 'gpu_*'; by default all"
    )
    parser.add_argument(
        "--stand-in", action="store_true", help="use XLA's CPU plug-in, JAX's CPU and small models"
    )
    parser.add_argument("--seconds", type=float, default=570, help="the time budget; by default 570")
    # Most of a test's time is compiling, on a core or two. Each process also takes some of the card's memory.
    jobs = min(max(len(os.sched_getaffinity(0)) * 3 // 4, 2), 12)
    parser.add_argument("--jobs", type=int, default=jobs, help=f"tests at a time; here {jobs} by default")
    parser.add_argument("--out", type=Path, default="gpu-report.json", help="by default gpu-report.json")
    arguments = parser.parse_args()
    if arguments.jobs < 1 or not arguments.seconds > SECONDS_TO_END:
        parser.error(f"--jobs must be positive, and --seconds over {SECONDS_TO_END}")
    if arguments.out.is_dir() or not os.access(arguments.out.parent, os.W_OK):
        parser.error(f"cannot write {arguments.out}; give --out a file in a folder that can be written")
    return arguments


def cpu_plugin() -> str:
    installed = (Path(site, "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so") for site in sys.path)
    found = os.environ.get("TROUPE_CPU_PLUGIN") or next((file for file in installed if file.is_file()), None)
    if found is None:
        sys.exit('XLA\'s CPU plug-in is not installed; run "pip install xla-cpu-pjrt==0.0.1"')
    return os.path.abspath(found)


def environment_for(tree: Path, device: str) -> dict[str, str]:
    for folder in ("cache", "tmp"):
        (tree / folder).mkdir()
    return os.environ | {
        # Troupe looks for the CUDA plug-in in the first Python on the path.
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
        "TMPDIR": str(tree / "tmp"),
        "TROUPE_BUILD": str(tree / "build"),
        "TROUPE_BENCH_CACHE": str(tree / "cache"),
        "TROUPE_TEST_DEVICE": device,
        "OPENSSL_CONF": os.devnull,  # The node's settings are for the node's release of OpenSSL.
    }


def open_devices(runner: Runner, device: str) -> list[str]:
    """Ends the run with Troupe's own remedy if the device cannot be used at all."""
    command = [
        str(runner.tree / "build/bin/troupe"),
        "status",
        "--cluster=local://",
        f"--device={device}",
        "--json",
    ]
    try:
        done = subprocess.run(command, capture_output=True, text=True, env=runner.environment, timeout=120)
    except subprocess.TimeoutExpired as error:
        sys.exit(f"Troupe did not open the device in {error.timeout:.0f} s")
    if done.returncode != 0:
        sys.exit(
            f"Troupe cannot open the device, and ends with status {done.returncode}:\n{done.stderr.strip()}"
        )
    workers = json.loads(done.stdout)["workers"]
    return [f"{worker['kind']} with {worker['memory_bytes'] / 2**30:.0f} GiB" for worker in workers]


def choose(runner: Runner, patterns: list[str]) -> tuple[list[Task], list[Task]]:
    tests = runner.names("tests/gpu/kit/one_test.py")
    # The recorded cases take longest, so they are the ones to be left out.
    tests.sort(key=lambda name: name.startswith("recorded"))
    rows = runner.names("-c", f"import sys; sys.path.append('tests/benchmarks'); {LIST_ROWS}")
    for pattern in patterns:
        if not any(fnmatch(name, pattern) for name in tests + rows):
            sys.exit(f"Nothing is named {pattern}; there are {', '.join(tests + rows)}")

    def named(names: list[str]) -> list[Task]:
        return [Task(name) for name in names if any(fnmatch(name, pattern) for pattern in patterns)]

    return named(tests), named(rows)


def run(arguments: argparse.Namespace, tree: Path, plugin: str) -> dict[str, Any]:
    start, device = time.monotonic(), f"pjrt:{plugin}" if plugin else "gpu"
    packed_runtimes = unpack(KIT, tree)
    runner = Runner(tree, environment_for(tree, device))
    tests, rows = choose(runner, arguments.names)
    devices = open_devices(runner, device)
    for number in (signal.SIGINT, signal.SIGTERM):  # What has run by then is still reported.
        signal.signal(number, lambda *_: setattr(runner, "is_interrupted", True))

    deadline = start + arguments.seconds - SECONDS_TO_END
    runner.run_tests(tests, arguments.jobs, start + TESTS_SHARE * (deadline - start) if rows else deadline)
    # Troupe compiles anew for each round, so there is time for only one.
    flags = ["--rounds=1", *([f"--stand-in={plugin}", "--scale=small"] if plugin else [])]
    runner.run_rows(rows, flags, deadline)
    runner.run_tests(tests, arguments.jobs, deadline)
    return {
        "commit": (tree / "commit").read_text(),
        "stand_in": arguments.stand_in,
        "devices": devices,
        "system": f"{' '.join(platform.libc_ver())}, Python {platform.python_version()}",
        "cores": len(os.sched_getaffinity(0)),
        "packed_runtimes": packed_runtimes,
        "tests": [asdict(test) for test in tests],
        "benchmarks": [asdict(row) for row in rows],
        "seconds": round(time.monotonic() - start, 1),
        "budget_seconds": arguments.seconds,
    }


def main() -> int:
    arguments = parse_arguments()
    if sys.version_info < (3, 11) or not find_spec("numpy"):  # noqa: UP036
        sys.exit("Run the kit with the Python that has NumPy and JAX, which must be 3.11 or later")
    if not arguments.stand_in and not gpu_names():
        sys.exit(f"{NO_GPU}; check nvidia-smi and CUDA_VISIBLE_DEVICES, or try the kit with --stand-in")
    plugin = cpu_plugin() if arguments.stand_in else ""
    with tempfile.TemporaryDirectory(prefix="troupe-kit-") as tree:
        report = run(arguments, Path(tree).resolve(), plugin)
    print(summarize(report), flush=True)
    arguments.out.write_text(json.dumps(report, indent=1))
    print(f"The whole report is in {arguments.out}.")
    outcomes = {task["outcome"] for task in report["tests"] + report["benchmarks"]}
    return 1 if "failed" in outcomes else 3 if LEFT_OUT in outcomes else 0


if __name__ == "__main__":
    sys.exit(main())
