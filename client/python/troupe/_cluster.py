import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from troupe import _native
from troupe._callable import Callable

Names = str | Iterable[str]


def name_tuple(names: Names) -> tuple[str, ...]:
    """A lone string is one name, and not a list of letters."""
    return (names,) if isinstance(names, str) else tuple(names)


class _WorkerItems(NamedTuple):
    device: str
    pid: int
    state: str  # "READY", "SILENT" or "LOST".
    plans: int
    bytes_in_use: int
    in_process_bytes_sent: int
    actor_bytes_sent: int
    mpi_bytes_sent: int
    waiting: list[str]  # What its parked steps wait for.


class WorkerStatus(_WorkerItems):
    """A tuple of nine, which programs may unpack. What it knows of its device are only attributes."""

    kind: str = "CPU"  # Or what an accelerator's maker calls it.
    is_accelerator: bool = False
    memory_bytes: int = 0
    # All that has crossed from the worker's CPU to its accelerator, and back.
    bytes_to_device: int = 0
    bytes_from_device: int = 0


def _worker_status(fields: "_native._Worker") -> WorkerStatus:
    worker = WorkerStatus(*fields[:9])
    worker.kind, worker.is_accelerator, worker.memory_bytes = fields[9:12]
    worker.bytes_to_device, worker.bytes_from_device = fields[12:]
    return worker


class _StatusItems(NamedTuple):
    workers: list[WorkerStatus]
    sessions: int
    plans: int
    published: list[str]


class ClusterStatus(_StatusItems):
    """A tuple of four, which programs may unpack. What else it knows is only an attribute."""

    # Those of `published` that have lost a worker, and must be published again.
    published_lost: Sequence[str] = ()


class Cluster:
    """A connection to a cluster, which for "local://" and "mpi://" is also the cluster itself.

    It lasts until it, and the sessions and callables on it, have been collected.
    """

    def __init__(
        self,
        cluster: str = "",
        *,
        threads: int = 0,
        memory_limit: int = 0,
        log_level: str = "",
        device: str = "",
    ) -> None:
        """`threads` and `memory_limit` (in bytes) are for each device in this process; 0 is its share.

        `log_level` is "debug", "info", "warning", "error" or "off". Empty: TROUPE_LOG_LEVEL, or else off.
        `device` is "cpu", "gpu" or "pjrt:PLUGIN.so". Empty: as `cluster` says.
        """
        self._native = _native.Cluster.connect(cluster, threads, memory_limit, log_level, os.fsencode(device))

    @classmethod
    def _wrap(cls, native: _native.Cluster) -> Self:
        cluster = cls.__new__(cls)
        cluster._native = native
        return cluster

    @property
    def is_client(self) -> bool:
        """False on MPI ranks other than 0, which call `serve`."""
        return self._native.is_client()

    def serve(self) -> None:
        """Works for rank 0, until that has let go of the cluster."""
        self._native.serve()

    def status(self) -> ClusterStatus:
        workers, sessions, plans, published, lost = self._native.status()
        status = ClusterStatus([_worker_status(worker) for worker in workers], sessions, plans, published)
        status.published_lost = lost
        return status

    def attach(self, name: str) -> Callable:
        """A hold on a callable that some client has published. It shares its plan and variables."""
        return Callable(self._native.attach(name))

    def unpublish(self, name: str) -> None:
        """Frees the name. The callable lives on until its last holder lets go."""
        self._native.unpublish(name)

    def reset(self, containers: Names) -> None:
        """Clears the variables and tables of shared containers on every worker."""
        self._native.reset(name_tuple(containers))

    def shut_down(self) -> None:
        """Stops a standing cluster."""
        self._native.shut_down()
