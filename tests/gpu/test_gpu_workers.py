"""What a worker says of its GPU, and what it does when that is full."""

import math

import numpy as np
from device_case import DEVICE, DeviceCase, gpu_names

# The variable makes the device hold the whole table of products, however XLA fuses the rest.
OUTER_PRODUCT = """
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "table" op: "MatMul" input: ["x", "x"] attr { key: "T" value { type: DT_FLOAT } }
       attr { key: "transpose_b" value { b: true } } }
node { name: "kept" op: "VarHandleOp" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "shape" value { shape { unknown_rank: true } } } }
node { name: "keep" op: "AssignVariableOp" input: ["kept", "table"]
       attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "y" op: "L2Loss" input: "table" attr { key: "T" value { type: DT_FLOAT } } }
"""


class Workers(DeviceCase):
    def test_status_shows_a_worker_for_each_device(self):
        workers = self.troupe.json("status", f"--device={DEVICE}")["workers"]
        if DEVICE == "gpu":
            self.assertEqual(
                [worker["kind"] for worker in workers], [f"{name} (PJRT)" for name in gpu_names()]
            )
        self.assertTrue(workers)
        for worker in workers:
            self.assertEqual((worker["state"], worker["is_accelerator"]), ("READY", True))
            self.assertGreater(worker["memory_bytes"], 2**30)

    def test_running_out_of_memory_gives_the_remedy_and_spares_the_worker(self):
        # A GPU's own allocator is to refuse. A stand-in has the machine's memory, which is overcommitted.
        limit = [] if DEVICE == "gpu" else ["--memory-limit=64MiB"]
        cluster = self.troupe.up(f"--device={DEVICE}", *limit, workers=1)
        (memory,) = cluster.workers("memory_bytes")
        (self.folder / "outer.pbtxt").write_text(OUTER_PRODUCT)
        for name, rows in [
            ("large", math.isqrt(memory // 2)),
            ("small", 4),
        ]:  # Twice the memory, and a trifle.
            np.save(self.folder / f"{name}.npy", np.ones((rows, 1), np.float32))
        step = ("run", "outer.pbtxt", "--fetch=y", "--target=keep")

        error = cluster.error(*step, "--feed=x=large.npy")
        for words in ("RESOURCE_EXHAUSTED", "is out of memory", "use a smaller batch"):
            self.assertIn(words, error)
        cluster.run(*step, "--feed=x=small.npy", "--out=y.npy")
        self.assertEqual(np.load(self.folder / "y.npy"), 8)
        self.assertGreater(cluster.workers("bytes_to_device")[0], 0)
