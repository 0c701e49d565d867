"""What the tests on a GPU share. They use unittest, since a GPU node need not have pytest.

TROUPE_TEST_DEVICE names their device, such as pjrt:PLUGIN.so for a stand-in. Without it they take the GPU,
and are skipped if there is none.
"""

import os
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

sys.path += [str(Path(__file__).resolve().parents[1] / folder) for folder in ("system", "benchmarks")]

from cards import NO_GPU, gpu_names  # noqa: E402
from gpu_workloads import Workload  # noqa: E402
from processes import BUILD, ROOT, Troupe  # noqa: E402

__all__ = ["BUILD", "DEVICE", "ROOT", "DeviceCase", "Workload", "gpu_names"]

DEVICE = os.environ.get("TROUPE_TEST_DEVICE", "gpu")


class DeviceCase(unittest.TestCase):
    """`self.troupe` runs in `self.folder`, apart from the user's settings and credentials."""

    def setUp(self):
        if "TROUPE_TEST_DEVICE" not in os.environ and not gpu_names():
            self.skipTest(NO_GPU)
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(mock.patch.dict(os.environ, TROUPE_CREDENTIALS=str(self.folder / "credentials")))
        for name in ("TROUPE_CLUSTER", "TROUPE_INSECURE", "TROUPE_LOG_LEVEL"):
            os.environ.pop(name, None)
        self.troupe = Troupe(self.folder)
        self.addCleanup(self.troupe.close)
