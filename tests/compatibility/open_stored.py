"""Opens what a release stored, and resumes it.

Each opener runs in a copy of the release's stored/, and returns as JSON all that must stay the same. What
the release itself returned is in its expected/, so an opener may gain results but never lose one.
"""

import contextlib
import tempfile
from pathlib import Path

from slurm import Slurm

# Submitted jobs are stored with absolute paths. Those that start here hold in whichever folder the cluster
# runs, so the records are opened byte for byte as the release wrote them.
HERE = "/proc/self/cwd"

GRAPH_STATE = ["w/read", "seen/read", "tally"]
TRAINING_KEYS = ["steps", "resumed_from_step", "stopped", "train", "evaluate"]
JOB_KEYS = ["id", "name", "state", "step", "total_steps", "workers", "restarts", "submitted", *TRAINING_KEYS]
SLURM = {"TROUPE_CLUSTER": "slurm://batch", "TROUPE_SLURM_STATE": f"{HERE}/slurm"}

RUN_SNAPSHOT = """
import json, numpy as np, troupe
step = troupe.Session(cluster="local://2").restore(open("step.snapshot", "rb").read())
feeds = np.load("graph_job/x-0.npy"), np.load("graph_job/y.npy")[:25]
print(json.dumps([[result.item() for result in step(*feeds)] for _ in range(3)]))
"""


def picked(result, keys):
    return {key: result[key] for key in keys}


def fetched(troupe, model, names, *flags):
    outputs = troupe.json("run", model, *flags, *(f"--fetch={name}" for name in names))["outputs"]
    return {name: output["values"] for name, output in outputs.items()}


def keras_state(troupe, model, *flags):
    """Every variable, the optimizer's included."""
    variables = troupe.json("inspect", model)["variables"]
    return fetched(troupe, model, [f"{each['name']}/Read/ReadVariableOp" for each in variables], *flags)


def resumed(troupe, name):
    folder = troupe.folder / name
    result = picked(troupe.json("train", folder / "job.textproto"), TRAINING_KEYS)
    return result | {
        "checkpoints": sorted(path.stem for path in folder.glob("saved/step-*.index")),
        "events": [str(path.parent.relative_to(folder)) for path in folder.rglob("events.out.*")],
    }


def graph_job(troupe):
    return resumed(troupe, "graph_job") | {"state": fetched(troupe, "graph_job/out", GRAPH_STATE)}


def keras_job(troupe):
    return resumed(troupe, "keras_job") | {"state": keras_state(troupe, "keras_job/out")}


def session_checkpoints(troupe):
    return {
        "graph": fetched(troupe, "graph_job/model.pbtxt", GRAPH_STATE, "--restore=sessions/graph"),
        "keras": keras_state(troupe, "keras_job/model", "--restore=sessions/keras"),
    }


def snapshot(troupe):
    return troupe.python(RUN_SNAPSHOT)


def ended(troupe, job, **options):
    """A job of the queue or of Slurm, once it has ended."""
    has_ended = job["state"] not in ("QUEUED", "RUNNING")
    troupe.run("wait", job["id"], check=False, **options)
    job = troupe.json("jobs", job["id"], **options)
    log = troupe.json("logs", job["id"], **options)["log"]
    result = picked(job, JOB_KEYS)
    result |= {"note": job["note"], "log": log} if has_ended else {"log": log.splitlines()[0]}
    if job["state"] == "SUCCEEDED":
        result["weights"] = fetched(troupe, f"submitted/{job['name']}/out", GRAPH_STATE)
    return result


def job_store(troupe):
    # No job can start before the workers come, so the first list is of the records as they were stored.
    cluster = troupe.master("--state=state")
    jobs = cluster.json("jobs")["jobs"]
    for _ in range(2):
        cluster.start_worker("--threads=1")
    return [ended(troupe, job, env={"TROUPE_CLUSTER": cluster.address}) for job in jobs]


def ended_slurm_jobs(troupe):
    """These need no Slurm."""
    return [ended(troupe, troupe.json("jobs", number, env=SLURM), env=SLURM) for number in (2, 3, 4)]


@contextlib.contextmanager
def new_slurm(troupe):
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Slurm(Path(folder))) as slurm:
        # Slurm opens a job's log while it is still in its own folder.
        Path(folder, "slurm").symlink_to(troupe.folder / "slurm")
        slurm.await_ready()
        yield slurm


def in_slurm(slurm):
    return {"prefix": slurm.prefix, "env": slurm.env | SLURM}


def waiting_slurm_job(troupe):
    """Slurm keeps the script of a job that waits, and runs it with whichever program is installed by then."""
    with new_slurm(troupe) as slurm:
        options = in_slurm(slurm)
        script = (troupe.folder / "slurm/1/job.sbatch").resolve()
        troupe.output_of(*slurm.prefix, "sbatch", script, env=options["env"])
        job = troupe.json("jobs", 1, **options)
        slurm.command("scontrol", "release", 1)
        return ended(troupe, job, **options)


def credentials(troupe):
    path = troupe.folder / "credentials/credentials.pem"
    stored = path.read_bytes()
    member = {"TROUPE_CREDENTIALS": path.parent}
    cluster = troupe.master(env=member)
    troupe.master()  # Makes other credentials, in the home folder.
    return {
        "a member is let in": cluster.run("status", env=member, check=False).returncode == 0,
        "a stranger is refused": "UNAUTHENTICATED" in cluster.error("status"),
        "the file is unchanged": path.read_bytes() == stored,
    }


OPENERS = {
    opener.__name__: opener
    for opener in [
        graph_job,
        keras_job,
        session_checkpoints,
        snapshot,
        job_store,
        ended_slurm_jobs,
        waiting_slurm_job,
        credentials,
    ]
}
