"""Training on the GPU gives what training on the CPU does."""

import json

import numpy as np
from device_case import DEVICE, DeviceCase, Workload, gpu_names

STEPS = 6


class Jobs(DeviceCase):
    def prepare(self, model):
        self.workload = Workload(model, training=True)
        self.workload.write(self.folder, "small", batches=2)

    def train(self, device, steps, name, more=""):
        """Goes on from the checkpoint in the folder `name`, if there is one."""
        stem = self.workload.name
        inputs = " ".join(f'input {{ name: "{feed}" file: "{stem}.npz" }}' for feed in "xy")
        (self.folder / "job.textproto").write_text(
            f'model: "{stem}.pbtxt" init: "init" train {{ fetch: "loss" target: "train" {inputs} }} '
            f'batch_size: 8 steps: {steps} checkpoint {{ dir: "{name}" every_steps: {STEPS // 2} }} {more}'
        )
        return self.troupe.json("train", "job.textproto", f"--device={device}", f"--trace={name}.json")

    def assert_as_on_the_cpu(self, result):
        first, last = (self.train("cpu", steps, f"cpu{steps}")["train"]["loss"] for steps in (1, STEPS))
        self.assertEqual(result["steps"], STEPS)
        # The bound is a share of what training has changed, so a job that learned nothing cannot meet it.
        np.testing.assert_allclose(result["train"]["loss"], last, rtol=0, atol=0.01 * abs(first - last))

    def assert_ran_on_the_device(self, name):
        events = json.loads((self.folder / f"{name}.json").read_text())["traceEvents"]
        ops = {event["name"] for event in events if event.get("cat") != "transfer"}
        self.assertIn("_DeviceGroup", ops)
        self.assertEqual(ops & {"Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter", "Einsum"}, set())

    def check_job(self, model, more=""):
        self.prepare(model)
        self.assert_as_on_the_cpu(self.train(DEVICE, STEPS, "job", more))
        self.assert_ran_on_the_device("job")

    def check_resuming(self, before, after):
        self.prepare("resnet")
        self.train(before, STEPS // 2, "job")
        resumed = self.train(after, STEPS, "job")
        self.assertEqual(resumed["resumed_from_step"], STEPS // 2)
        self.assert_as_on_the_cpu(resumed)

    def test_a_resnets_loss_is_the_cpus(self):
        self.check_job("resnet")

    def test_an_encoders_loss_is_the_cpus(self):
        self.check_job("encoder")

    def test_a_job_from_the_device_resumes_on_the_cpu(self):
        self.check_resuming(DEVICE, "cpu")

    def test_a_job_from_the_cpu_resumes_on_the_device(self):
        self.check_resuming("cpu", DEVICE)

    def test_two_replicas_on_two_devices_give_the_cpus_loss(self):
        if DEVICE == "gpu" and len(gpu_names()) < 2:
            self.skipTest("there are not two GPUs")
        self.check_job("encoder", "replicas: 2")
