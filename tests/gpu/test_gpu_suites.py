"""The C++ suites that take a PJRT device, with the GPU as that device."""

import re
import subprocess
from functools import partialmethod

from device_case import BUILD, DEVICE, ROOT, DeviceCase

# Each of a family's cases is compiled, so only a hang takes this long.
PATIENCE = 1800


class Suites(DeviceCase):
    def run_suite(self, pattern, **env):
        command = [
            BUILD / "bin/client_test",
            f"--gtest_filter={pattern}",
            "--gtest_color=no",
            "--gtest_brief=1",
        ]
        env["TROUPE_TEST_DEVICE"] = DEVICE
        process = self.troupe.spawn(command, env, cwd=ROOT, stderr=subprocess.STDOUT)
        output = process.communicate(timeout=PATIENCE)[0].decode(errors="replace")
        # A pattern that matches nothing also ends with status 0.
        if process.returncode != 0 or not re.search(r"\[  PASSED  \] [1-9]", output):
            self.fail(f"{pattern} ended with status {process.returncode}\n{output}")

    def test_device_groups(self):
        self.run_suite("DeviceGroups.*")

    def test_control_flow_across_two_workers(self):
        self.run_suite("Ops/Recorded*.MatchScatteredOverPjrtDevices/*")

    def test_sessions(self):
        self.run_suite("Clusters/SessionTest.*", TROUPE_TEST_CLUSTER=f"local://2?device={DEVICE}")


# A test for each family of recorded cases, so that they can run side by side.
for folder in ("ops", "jax"):
    for file in (ROOT / "tests/fixtures" / folder).glob("*.pb"):
        pattern = f"{folder.title()}/Recorded*.MatchOnAPjrtDevice/{file.stem}"
        setattr(Suites, f"test_recorded_{folder}_{file.stem}", partialmethod(Suites.run_suite, pattern))
