from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from troupe import _native
from troupe._callable import Callable

Names = str | Iterable[str]


def name_tuple(names: Names) -> tuple[str, ...]:
    """A lone string is one name, and not a list of letters."""
    return (names,) if isinstance(names, str) else tuple(names)


class WorkerStatus(NamedTuple):
    device: str
    pid: int
    state: str  # "READY", "SILENT" or "LOST".
    plans: int
    bytes_in_use: int
    in_process_bytes_sent: int
    actor_bytes_sent: int
    mpi_bytes_sent: int
    waiting: list[str]  # What its parked steps wait for.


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
        self, cluster: str = "", *, threads: int = 0, memory_limit: int = 0, log_level: str = ""
    ) -> None:
        """`threads` and `memory_limit` (in bytes) are for each device in this process; 0 is its share.

        `log_level` is "debug", "info", "warning", "error" or "off". Empty: TROUPE_LOG_LEVEL, or else off.
        """
        self._native = _native.Cluster.connect(cluster, threads, memory_limit, log_level)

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
        status = ClusterStatus([WorkerStatus(*worker) for worker in workers], sessions, plans, published)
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
