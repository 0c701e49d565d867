"""Has a release write one of each thing that users store. open_stored.py opens them again."""

import os
import signal
import time

import numpy as np
from open_stored import HERE, in_slurm, new_slurm
from processes import PATIENCE, freeze, wait_for
from training import FLOAT, INT, constant, linear_model, node

# Between them these two have every field. Some fields exclude each other, so no one job can.
GRAPH_JOB = """name: "graph"
model: "model.pbtxt"
init: "init"
train {
  fetch: "loss"
  target: "train"
  target: "insert"
  input { name: "x" file: "x-*.npy" }
  input { name: "y" file: "y.npy" }
}
evaluate {
  fetch: "seen_total"
  fetch: "tally"
  input { name: "x" file: "x-*.npy" }
  input { name: "y" file: "y.npy" }
}
batch_size: 16
steps: 14
shuffle: true
seed: 5
replicas: 2
checkpoint { dir: "saved" every_steps: 4 keep: 2 }
output: "out"
tensorboard: "curves"
"""
KERAS_JOB = """name: "keras"
model: "model"
tags: "serve"
train {
  signature: "train"
  input { name: "x" file: "rows.npz" array: "features" }
  input { name: "y" file: "rows.npz" array: "labels" }
}
evaluate {
  signature: "evaluate"
  input { name: "x" file: "rows.npz" array: "features" }
  input { name: "y" file: "rows.npz" array: "labels" }
}
batch_size: 8
epochs: 3
replicas: 2
checkpoint { dir: "saved" }
output: "out"
"""

EXPORT = """
import keras, troupe.keras
keras.utils.set_random_seed(3)
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, "tanh"), keras.layers.Dense(1)])
model.compile(keras.optimizers.Adam(0.05), "mse", metrics=["mae"])
troupe.keras.export_training(model, "keras_job/model")
"""

SNAPSHOT = """
import numpy as np, troupe
session = troupe.Session("graph_job/model.pbtxt")
session.run(target="init")
step = session.make_callable(["x", "y"], ["loss", "tally"], ["train", "insert"])
for _ in range(3):
    step(np.load("graph_job/x-0.npy"), np.load("graph_job/y.npy")[:25])
open("step.snapshot", "wb").write(step.snapshot(variables=True))
print("null")
"""

# Long enough to be caught running, and short enough for the tests to run to its end.
LONG = 3000


def graph_model():
    """Regression with a stateful random op, and a table in which `insert` counts the steps."""
    types = {"Tin": INT, "Tout": FLOAT}
    return (
        linear_model(noisy=True)
        + node("table", "MutableHashTableV2", key_dtype=INT, value_dtype=FLOAT)
        + constant("key", 7)
        + constant("nothing", 0.0)
        + constant("one", 1.0)
        + node("tally", "LookupTableFindV2", "table", "key", "nothing", **types)
        + node("sum", "AddV2", "tally", "one", T=FLOAT)
        + node("insert", "LookupTableInsertV2", "table", "key", "sum", **types)
    )


def half_trained(troupe, name, job, whole, part):
    """Leaves the checkpoints of `job` as they are when `part` has replaced `whole`."""
    path = troupe.folder / name / "job.textproto"
    path.write_text(job.replace(whole, part).replace('output: "out"', ""))
    troupe.run("train", path)
    path.write_text(job)


def make_jobs(troupe, keras_python):
    random = np.random.default_rng(1)
    x = random.random((50, 4), np.float32)
    y = (x @ random.normal(size=(4, 1))).astype(np.float32)
    graph, keras = troupe.folder / "graph_job", troupe.folder / "keras_job"
    graph.mkdir()
    (graph / "model.pbtxt").write_text(graph_model())
    for file, array in {"x-0": x[:25], "x-1": x[25:], "y": y, "infinite": y * np.inf}.items():
        np.save(graph / file, array)
    half_trained(troupe, "graph_job", GRAPH_JOB, "steps: 14", "steps: 5")

    troupe.output_of(keras_python, "-c", EXPORT)
    np.savez(keras / "rows.npz", features=x[:32], labels=y[:32])
    half_trained(troupe, "keras_job", KERAS_JOB, "epochs: 3", "epochs: 1")


def make_sessions(troupe):
    np.save(troupe.folder / "labels.npy", np.load(troupe.folder / "graph_job/y.npy")[:25])
    feeds = ["--feed=x=graph_job/x-0.npy", "--feed=y=labels.npy", "--repeat=2"]
    steps = ["--init=init", "--target=train", "--target=insert"]
    troupe.run("run", "graph_job/model.pbtxt", *steps, *feeds, "--save=sessions/graph")
    troupe.run("run", "keras_job/model", "--signature=train", *feeds, "--save=sessions/keras")
    (troupe.folder / "labels.npy").unlink()
    troupe.python(SNAPSHOT)


def write_submission(troupe, name, steps=6, replicas=1, labels="y"):
    """A job that keeps its results in submitted/NAME."""
    inputs = f"""input {{ name: "x" file: "{HERE}/graph_job/x-*.npy" }}
        input {{ name: "y" file: "{HERE}/graph_job/{labels}.npy" }}"""
    path = troupe.folder / "home/job.textproto"
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        f"""name: "{name}" model: "{HERE}/graph_job/model.pbtxt" init: "init"
        train {{ fetch: "loss" target: ["train", "insert"] {inputs} }}
        evaluate {{ fetch: "tally" {inputs} }}
        batch_size: 16 steps: {steps} replicas: {replicas} output: "{HERE}/submitted/{name}/out"
        checkpoint {{ dir: "{HERE}/submitted/{name}/saved" every_steps: 200 keep: 1 }}"""
    )
    return path


def await_checkpoint(troupe, name):
    """Looks far more often than wait_for does, since the job is soon over."""
    deadline = time.monotonic() + PATIENCE
    while not any(troupe.folder.glob(f"submitted/{name}/saved/*.index")):
        assert time.monotonic() < deadline, f"the job {name} saved nothing"
        time.sleep(0.001)


def make_job_store(troupe):
    def submit(name, **settings):
        return cluster.json("submit", write_submission(troupe, name, **settings))["id"]

    cluster = troupe.up("--state=state")
    cluster.run("wait", submit("succeeded"))
    cluster.error("wait", submit("failed", labels="infinite"))
    endless = submit("cancelled", steps=10**9)
    await_checkpoint(troupe, "cancelled")
    cluster.run("cancel", endless)
    submit("stopped", steps=LONG, replicas=2)
    await_checkpoint(troupe, "stopped")
    cluster.process.terminate()
    cluster.process.wait(PATIENCE)

    # With one worker, "stopped" stays queued, and "queued" waits behind "killed".
    cluster = troupe.master("--state=state")
    submit("killed", steps=LONG)
    submit("queued")
    worker = cluster.start_worker()
    await_checkpoint(troupe, "killed")
    freeze(worker.pid)
    states = [job["state"] for job in cluster.json("jobs")["jobs"]]
    assert states == ["SUCCEEDED", "FAILED", "CANCELLED", "QUEUED", "RUNNING", "QUEUED"], states
    os.kill(cluster.process.pid, signal.SIGKILL)
    worker.kill()


def make_slurm_jobs(troupe):
    def submit(name, *flags, **settings):
        job = write_submission(troupe, name, **settings)
        return troupe.json("submit", job, "--program=troupe", *flags, **options)["id"]

    with new_slurm(troupe) as slurm:
        options = in_slurm(slurm)
        # This one is first, so that a new Slurm gives its script the same id.
        submit("slurm_held", "--sbatch=hold", replicas=2)
        troupe.run("wait", submit("slurm_succeeded"), **options)
        troupe.error("wait", submit("slurm_failed", labels="infinite"), **options)
        troupe.run("cancel", submit("slurm_cancelled", "--sbatch=hold"), **options)
        wait_for(lambda: slurm.command("squeue", "--noheader", "--format=%i") == "1")


def make_stored(troupe, keras_python):
    """Fills the folder in which `troupe` runs. Its "home" is scratch."""
    troupe.env["TROUPE_CREDENTIALS"] = troupe.folder / "credentials"
    make_jobs(troupe, keras_python)
    make_sessions(troupe)
    make_job_store(troupe)
    make_slurm_jobs(troupe)
