"""Follows a submitted job, on a standing cluster or under Slurm."""

from processes import wait_for
from training import linear_model, regression_data, weights_of, write_job

ENDLESS = 10**9


def job_file(folder, steps=ENDLESS, replicas=1, every=500, name="line", model=None, data=None, more=""):
    folder.mkdir(parents=True, exist_ok=True)
    checkpoint = f'checkpoint {{ dir: "saved" every_steps: {every} }}' if every else ""
    settings = f'name: "{name}" batch_size: 16 steps: {steps} output: "out"\n{checkpoint}\n'
    settings += f"replicas: {replicas} {more}"
    return folder / write_job(
        folder, settings, model=model or linear_model(noisy=True), data=data or regression_data()
    )


def saved_step(folder):
    return max((int(path.stem.removeprefix("step-")) for path in folder.glob("saved/*.index")), default=0)


class Job:
    """`cluster` has the `run`, `json` and `error` of processes.Cluster."""

    def __init__(self, cluster, folder, *flags, **settings):
        self.cluster = cluster
        self.folder = folder
        self.submitted = cluster.json("submit", job_file(folder, **settings), *flags)
        self.id = self.submitted["id"]

    def __getitem__(self, key):
        return self.cluster.json("jobs", self.id)[key]

    def log(self):
        return self.cluster.run("logs", self.id).stdout

    def await_state(self, state):
        wait_for(lambda: self["state"] == state)

    def await_steps(self):
        """Until the run that is starting has trained."""
        before = self["step"]
        wait_for(lambda: self["state"] == "RUNNING" and self["step"] > before)

    def await_checkpoint(self):
        before = saved_step(self.folder)
        wait_for(lambda: saved_step(self.folder) > before)

    def assert_trained_as_if_undisturbed(self, troupe, **settings):
        troupe.run("train", job_file(self.folder / "again", every=ENDLESS, **settings))
        assert weights_of(self.folder / "out") == weights_of(self.folder / "again/out")
