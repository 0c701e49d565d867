"""On a disk that is really full, jobs fail with the reason, lose nothing, and go on when there is room."""

import subprocess
from pathlib import Path

import pytest
from processes import PATIENCE, read_line, wait_for
from submitted import ENDLESS, Job, job_file
from training import linear_model, regression_data, weights_of, write_job

PAGE = 4096
WIDTH = 4000  # The variables take eight pages.
NO_SPACE = "No space left on device"


class Disk:
    """A small file system at "disk" for commands that run after `prefix`, and at `path` for the test."""

    def __init__(self, troupe):
        (troupe.folder / "disk").mkdir()
        mount = ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs -o size=2m none disk; eval "$0"']
        if subprocess.run([*mount, "true"], cwd=troupe.folder, capture_output=True, check=False).returncode:
            pytest.skip("mounting a file system needs root and unshare")
        holder = troupe.spawn([*mount, "echo; exec sleep infinity"])
        read_line(holder)
        self.prefix = ["nsenter", "--mount", "--wd", "--target", str(holder.pid)]
        self.path = Path(f"/proc/{holder.pid}/cwd/disk")

    def fill(self, but_pages=0):
        with (self.path / "filler").open("ab", buffering=0) as file:
            with pytest.raises(OSError, match=NO_SPACE):
                while True:
                    file.write(bytes(PAGE))
            file.truncate(file.tell() - but_pages * PAGE)

    def make_room(self):
        (self.path / "filler").unlink()

    def files(self, folder):
        return sorted(path.name for path in (self.path / folder).rglob("*") if path.is_file())


@pytest.fixture
def disk(troupe):
    return Disk(troupe)


def wide_job(folder, steps, checkpoints="saved", output="out", events="events"):
    return write_job(
        folder,
        f'batch_size: 16 steps: {steps} checkpoint {{ dir: "{checkpoints}" every_steps: 10 keep: 1 }} '
        f'output: "{output}" tensorboard: "{events}"',
        model=linear_model(WIDTH, noisy=True),
        data=regression_data(width=WIDTH),
    )


@pytest.mark.parametrize("pages", [0, 4, 8])  # The last leaves room for the data, but not the index.
def test_a_checkpoint_that_does_not_fit_leaves_the_one_before(troupe, disk, tmp_path, pages):
    troupe.run("train", wide_job(tmp_path, 10, "disk/saved"), prefix=disk.prefix)
    before = disk.files("saved")
    disk.fill(pages)
    job = wide_job(tmp_path, 30, "disk/saved")
    error = troupe.error("train", job, prefix=disk.prefix)
    assert all(part in error for part in ("RESOURCE_EXHAUSTED", "step 20", NO_SPACE, "step-000000010")), error
    assert disk.files("saved") == before

    (disk.path / "filler").rename(disk.path / "saved/step-000000020.index.partial-1")  # As a kill leaves.
    assert troupe.json("train", job, prefix=disk.prefix)["resumed_from_step"] == 10
    troupe.run("train", wide_job(tmp_path, 30, output="again"))
    assert weights_of(tmp_path / "out") == weights_of(tmp_path / "again")


@pytest.mark.parametrize("pages", [0, 9])  # The last leaves room for the variables, but not the graph.
def test_an_output_that_does_not_fit_is_no_model_and_costs_no_training(troupe, disk, tmp_path, pages):
    job = wide_job(tmp_path, 10, output="disk/out")
    disk.fill(pages)
    error = troupe.error("train", job, prefix=disk.prefix)
    assert all(part in error for part in ("output:", NO_SPACE, "step-000000010")), error
    assert not any(name.startswith("saved_model") or "partial" in name for name in disk.files("out"))
    disk.make_room()
    assert troupe.json("train", job, prefix=disk.prefix)["resumed_from_step"] == 10
    troupe.run("run", "disk/out", "--feed", "x=x.npy", "--feed", "y=y.npy", prefix=disk.prefix)


def test_events_that_do_not_fit_stop_the_job_at_its_start_or_later(troupe, disk, tmp_path):
    troupe.run("train", wide_job(tmp_path, 10))
    job = wide_job(tmp_path, ENDLESS, events="disk/events")
    for pages in (0, 1):
        disk.fill(pages)
        error = troupe.error("train", job, prefix=disk.prefix)
        assert all(part in error for part in ("tfevents", NO_SPACE, "last good checkpoint")), error


def test_a_master_with_a_full_state_folder_refuses_new_jobs_and_keeps_the_old(troupe, disk, tmp_path):
    start = {"workers": 1, "prefix": disk.prefix}
    cluster = troupe.up("--state", "disk/state", **start)
    running, queued = (Job(cluster, tmp_path / name) for name in ("running", "queued"))
    last = Job(cluster, tmp_path / "last", steps=5)
    running.await_steps()
    disk.fill()
    assert NO_SPACE in cluster.error("submit", job_file(tmp_path / "refused"))
    disk.fill(but_pages=2)  # The model fits, and the record does not.
    error = cluster.error("submit", job_file(tmp_path / "refused", name="long" * 5000))
    assert "RESOURCE_EXHAUSTED" in error and "jobs.sqlite" in error
    disk.fill()
    assert cluster.json("cancel", queued.id)["state"] == "CANCELLED"
    cluster.process.kill()
    cluster.process.wait(PATIENCE)

    cluster = running.cluster = troupe.up("--state", "disk/state", **start)
    running.await_state("RUNNING")
    disk.make_room()
    cluster.run("cancel", running.id)
    assert cluster.json("wait", last.id)["steps"] == 5
    assert [job["state"] for job in cluster.json("jobs")["jobs"]] == ["CANCELLED", "CANCELLED", "SUCCEEDED"]
    wait_for(lambda: not disk.files("state/job-models"))
