"""What can be checked of scripts/compile_for_gpu.py without the CUDA plug-in."""

import re
import subprocess
import sys

from processes import PATIENCE, ROOT


def test_it_sets_the_flags_that_the_runtime_sets():
    script, runtime = (
        set(re.findall(r'"(xla_[cg]pu_\w+)"', (ROOT / path).read_text()))
        for path in ("scripts/h100_compiler.py", "runtime/pjrt/compile_options.cc")
    )
    assert runtime and script == runtime


def test_a_missing_plugin_is_one_line_with_the_remedy(troupe):
    command = [sys.executable, ROOT / "scripts/compile_for_gpu.py"]
    process = troupe.spawn(command, env={"TROUPE_GPU_PLUGIN": "none.so"}, stderr=subprocess.STDOUT)
    (line,) = process.communicate(timeout=PATIENCE)[0].decode().splitlines()
    assert process.returncode == 1 and "pip install jax-cuda13-pjrt" in line
