"""The kit for GPU nodes packs, and runs with the CPU plug-in standing in."""

import json
import shutil
import subprocess
import sys

import pytest
from plugins import needs_cpu_plugin
from processes import BUILD, PATIENCE, ROOT


@needs_cpu_plugin
@pytest.mark.skipif(not shutil.which("patchelf"), reason="patchelf is not installed")
def test_the_kit_is_small_and_runs_from_anywhere(troupe, tmp_path):
    packing = troupe.spawn([ROOT / "scripts/pack_gpu_kit", "packed"], env={"TROUPE_BUILD": BUILD})
    assert packing.wait(PATIENCE) == 0
    kit = (tmp_path / "packed").rename(tmp_path / "carried elsewhere")
    assert sum(file.stat().st_size for file in kit.iterdir()) < 50e6

    # The second starts a worker process, which must find the kit's libraries too.
    command = [sys.executable, kit / "run.py", "--stand-in", "status_*", "running_out_of_memory_*"]
    process = troupe.spawn(
        command, env={"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": tmp_path / "loaded"}, stderr=subprocess.STDOUT
    )
    output = process.communicate(timeout=PATIENCE)[0].decode()
    assert process.returncode == 0 and "tests: 2 passed" in output, output
    report = json.loads((tmp_path / "gpu-report.json").read_text())
    assert report["stand_in"] and report["packed_runtimes"] == []
    lines = [line for log in tmp_path.glob("loaded.*") for line in log.read_text().splitlines()]
    loaded = [line for line in lines if "calling init" in line and "libprotobuf" in line]
    assert loaded and all("troupe-kit-" in line for line in loaded)
