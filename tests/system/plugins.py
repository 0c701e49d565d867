"""The PJRT plug-ins that tests use."""

import sysconfig
from pathlib import Path

import pytest
from processes import BUILD

# XLA's plug-in for the CPU, which stands in for a GPU. scripts/build puts it into the tests' venv.
CPU_PLUGIN = Path(sysconfig.get_path("platlib")) / "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"
FAKE_PLUGIN = BUILD / "lib/libsystem_fake_plugin.so"

needs_cpu_plugin = pytest.mark.skipif(not CPU_PLUGIN.is_file(), reason="xla-cpu-pjrt is not installed")


def fake_gpus(count, memory=2**30):
    """The environment in which device=gpu finds so many GPUs, as fake_plugin.c describes."""
    return {
        "TROUPE_GPU_PLUGIN": str(FAKE_PLUGIN),
        "FAKE_PLUGIN": str(count),
        "FAKE_PLUGIN_BASE": str(CPU_PLUGIN),
        "FAKE_GPU_BYTES": str(memory),
    }
