"""Training jobs on a standing cluster or under Slurm. docs/jobs.md is the guide."""

import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from troupe import _native
from troupe._error import Error
from troupe._job_result import JobResult, decode, draw_bar, job_result

_Path = str | os.PathLike[str]
# By sbatch's long names. True is an option without a value, and False leaves it out.
_Sbatch = Mapping[str, str | int | bool]

_LONGEST_TIMEOUT = 1e9


class _JobItems(NamedTuple):
    id: int
    name: str
    state: str  # "QUEUED", "RUNNING", "SUCCEEDED", "FAILED" or "CANCELLED".
    note: str  # Why it waits, or why it failed.
    step: int
    total_steps: int
    resumed_from_step: int
    samples_per_second: float
    train: dict[str, Any]  # Each figure of the last step: a float, or a list for a metric that has several.
    evaluate: dict[str, Any]
    workers: int
    devices: list[str]  # While it runs on a standing cluster.
    restarts: int
    submitted: int  # Seconds since 1970.


class JobInfo(_JobItems):
    """A tuple of fourteen, which programs may unpack. What else it knows is only an attribute."""

    result: JobResult  # So far, with the history and a sweep's trials.


def _info(fields: dict[str, Any]) -> JobInfo:
    result = job_result(fields.pop("result"))
    shared = ("total_steps", "resumed_from_step", "samples_per_second", "train", "evaluate")
    fields |= {name: getattr(result, name) for name in shared}
    fields.update(step=result.steps, note=decode(fields["note"]))
    job = JobInfo(**fields)
    job.result = result
    return job


def _id(job: JobInfo | int) -> int:
    return job.id if isinstance(job, JobInfo) else job


def _options(sbatch: _Sbatch | None) -> list[str]:
    given = (sbatch or {}).items()
    return [name if value is True else f"{name}={value}" for name, value in given if value is not False]


class Jobs:
    """The jobs of a "troupe://HOST:PORT" or "slurm://PARTITION" cluster, by default $TROUPE_CLUSTER."""

    def __init__(self, cluster: str = "", *, threads: int = 0, device: str = "") -> None:
        """Under Slurm, `threads` is the cores to ask for, for each worker.

        `device` is "cpu", "gpu" or "pjrt:PLUGIN.so", and takes the place of each submitted job's.
        """
        self._native = _native.Jobs.connect(cluster, threads, os.fsencode(device))

    def submit(
        self,
        path: _Path,
        *,
        max_restarts: int = 3,
        sbatch: _Sbatch | None = None,
        program: _Path | None = None,
    ) -> JobInfo:
        """Checks the job in a protobuf text file, copies its model to the cluster and queues it.

        `sbatch`, as in {"time": "2:00:00", "nodes": 2}, and `program`, the path of `troupe` on the nodes,
        are for Slurm.
        """
        return _info(
            self._native.submit(os.fsencode(path), max_restarts, _options(sbatch), os.fsencode(program or ""))
        )

    def batch_script(
        self, path: _Path, *, sbatch: _Sbatch | None = None, program: _Path | None = None
    ) -> str:
        """Checks the job, and gives the script that `submit` would hand to Slurm."""
        return os.fsdecode(
            self._native.batch_script(os.fsencode(path), _options(sbatch), os.fsencode(program or ""))
        )

    def list(self) -> list[JobInfo]:
        """Oldest first."""
        return [_info(fields) for fields in self._native.all()]

    def get(self, job: JobInfo | int) -> JobInfo:
        return _info(self._native.get(_id(job)))

    def logs(self, job: JobInfo | int) -> str:
        """The log so far. To follow it, give `wait` an `on_log`."""
        return decode(self._native.log(_id(job)))

    def wait(
        self,
        job: JobInfo | int,
        *,
        timeout: float | None = None,
        progress: bool | None = None,
        on_log: Callable[[str], object] | None = None,
    ) -> JobInfo:
        """Returns the job once it has succeeded, and raises its error if it fails or is cancelled.

        `progress` draws a bar on standard error, by default if that is a terminal. `on_log` gets each line
        of the log. A timeout or Ctrl-C ends the wait and not the job.
        """
        if timeout is not None and not timeout > 0:
            raise Error("INVALID_ARGUMENT", "the timeout must be more than 0 seconds")
        with_bar = sys.stderr.isatty() if progress is None else progress

        def update(fields: dict[str, Any], text: str) -> None:
            if with_bar:
                job = _info(fields)
                draw_bar(job.step, job.total_steps, f"QUEUED {job.note}" if job.state == "QUEUED" else text)

        def log(text: bytes) -> None:
            for line in decode(text).splitlines():
                if on_log:
                    on_log(line)

        seconds = min(timeout or 0, _LONGEST_TIMEOUT)
        try:
            return _info(self._native.wait(_id(job), seconds, update, log if on_log else None))
        finally:
            if with_bar:
                print(file=sys.stderr)

    def cancel(self, job: JobInfo | int) -> JobInfo:
        """Returns when the job has stopped, which if it is running it does at a checkpoint."""
        return _info(self._native.cancel(_id(job)))
