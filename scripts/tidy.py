#!/usr/bin/env python3
"""Runs clang-tidy on every C++ file that the build compiles, in the groups of a unity build."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUILD = Path(sys.argv[1] if len(sys.argv) > 1 else "build").resolve()
GCC_ONLY = re.compile(r" -(fvect-cost-model=\S+|Wno-maybe-uninitialized|Wno-subobject-linkage|-param=\S+)")
NOT_OURS = re.compile(r"/generated/|/site-packages/|/nanobind-static")


def tidy(file: str) -> bool:
    command = ["clang-tidy", "--quiet", "--config-file=.clang-tidy", "-p", str(BUILD / "tidy"), file]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    entries = [
        entry
        for entry in entries
        if entry["file"].endswith((".cc", ".cxx")) and not NOT_OURS.search(entry["file"])
    ]
    for entry in entries:
        entry["command"] = GCC_ONLY.sub("", entry["command"])
    (BUILD / "tidy").mkdir(exist_ok=True)
    (BUILD / "tidy/compile_commands.json").write_text(json.dumps(entries))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return 0 if all(list(pool.map(tidy, sorted({entry["file"] for entry in entries})))) else 1


if __name__ == "__main__":
    sys.exit(main())
