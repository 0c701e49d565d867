"""The PJRT plug-ins that tests use."""

import sysconfig
from pathlib import Path

import pytest

# XLA's plug-in for the CPU, which scripts/build puts into the venv that runs the tests. It stands in for a GPU.
CPU_PLUGIN = Path(sysconfig.get_path("platlib")) / "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"

needs_cpu_plugin = pytest.mark.skipif(not CPU_PLUGIN.is_file(), reason="xla-cpu-pjrt is not installed")
