import functools
import os
import time
from collections.abc import Mapping
from typing import NamedTuple, Self

from numpy.typing import ArrayLike

from troupe import _native
from troupe._arrays import Array
from troupe._callable import Callable, Signature, SignatureSpec, TensorSpec
from troupe._cluster import Cluster, Names, name_tuple
from troupe._error import Error
from troupe._native import CancellationToken

Feeds = Mapping[str, ArrayLike]
_CallableNames = tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]  # Feeds, fetches and targets.

_CACHED_CALLABLES = 64


class Gradients(NamedTuple):
    """The names of the tensors that `Session.add_gradients` made."""

    of: dict[str, str]
    """From each x to its gradient. An x that no gradient flows to is left out."""
    seeds: list[str]
    """For each y. A run may feed them, as with the gradient of a loss that the program works out itself."""


class PartialRun:
    """One run whose feeds are given, and whose fetches are taken, in stages. Nothing is computed twice."""

    def __init__(self, session: _native.Session, handle: int, parameters: list[TensorSpec]) -> None:
        self._session = session
        self._handle = handle
        self._dtypes = {spec.name.removesuffix(":0"): spec.dtype for spec in parameters}

    def run(
        self,
        fetch: Names = (),
        feed: Feeds | None = None,
        *,
        timeout: float | None = None,
        cancellation: CancellationToken | None = None,
    ) -> tuple[Array, ...]:
        """The next stage. Each tensor that was named at the start is fed or fetched once."""
        feeds = [(name, self._dtype_of(name), value) for name, value in (feed or {}).items()]
        return self._session.run_stage(self._handle, feeds, name_tuple(fetch), timeout, cancellation)

    def abandon(self) -> None:
        """Frees the run, if it has not ended."""
        self._session.abandon_partial_run(self._handle)

    def _dtype_of(self, name: str) -> str:
        if dtype := self._dtypes.get(name.removesuffix(":0")):
            return dtype
        raise Error("INVALID_ARGUMENT", f"'{name}' cannot be fed: it was not named when the run was set up")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.abandon()

    def __del__(self) -> None:
        self.abandon()


class Session:
    """A graph and its variables on a cluster. Thread-safe."""

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes = b"",
        cluster: str | Cluster = "",
        *,
        threads: int = 0,
        tags: Names = (),
        allow_soft_placement: bool = False,
        shared_containers: Names = (),
        optimize: bool = True,
        force_actors: bool = False,
        replicas: int = 1,
        split: int = 0,
        microbatches: int = 1,
        shard_optimizer: bool = False,
        device: str = "",
    ) -> None:
        """`model` is the path of a SavedModel or a GraphDef file, or the bytes of a GraphDef.

        `device` is "cpu", "gpu" or "pjrt:PLUGIN.so". Workers that are already there must have that kind.
        """
        settings = {
            "threads": int(threads),
            "tags": name_tuple(tags),
            "allow_soft_placement": bool(allow_soft_placement),
            "shared_containers": name_tuple(shared_containers),
            "optimize": bool(optimize),
            "force_actors": bool(force_actors),
            "replicas": int(replicas),
            "split": int(split),
            "microbatches": int(microbatches),
            "shard_optimizer": bool(shard_optimizer),
            "device": os.fsencode(device),
        }
        if not isinstance(cluster, str | Cluster):
            raise TypeError(f"cluster must be a string such as 'local://2' or a Cluster, not {cluster!r}")
        where = cluster._native if isinstance(cluster, Cluster) else cluster
        self._native = _native.Session.open(os.fsencode(model), not isinstance(model, bytes), where, settings)
        # Gives a list, which holds the callable of those names once it has been compiled.
        self._cache_slot = functools.lru_cache(_CACHED_CALLABLES)(lambda *names: list[_native.Callable]())
        self._compiled_signatures: dict[str, Signature] = {}

    @property
    def devices(self) -> list[str]:
        """Each worker's CPU, and then their accelerators, whose type is GPU."""
        return self._native.devices()

    @property
    def cluster(self) -> Cluster:
        return Cluster._wrap(self._native.cluster())

    @property
    def signatures(self) -> dict[str, SignatureSpec]:
        return {
            name: SignatureSpec(*([TensorSpec(*spec) for spec in specs] for specs in sides))
            for name, sides in self._native.signatures().items()
        }

    def extend(self, graph_def: bytes) -> None:
        """Adds nodes and functions, whose inputs may name nodes that it has. A failure changes nothing."""
        self._native.extend(graph_def)

    def tensor_names(self, signature: str = "serving_default") -> tuple[dict[str, str], dict[str, str]]:
        """The names in the graph of a signature's inputs and of its outputs, by their keys."""
        return self._native.tensor_names(signature)

    def add_gradients(self, y: Names, x: Names = (), *, seeds: Names = (), prefix: str = "") -> Gradients:
        """Adds the derivatives of the sum of all the elements of `y`, for any run to fetch.

        `x` names tensors or variables, and by default every variable that does not hold integers. `seeds` has
        a tensor of weights for each y, and by default they are ones. A failure changes nothing.
        """
        names = name_tuple(y), name_tuple(x), name_tuple(seeds)
        return Gradients(*self._native.add_gradients(*names, prefix))

    def save_checkpoint(self, prefix: str | os.PathLike[str]) -> None:
        """Writes the variables in TensorFlow's format. Workers need not see the files."""
        self._native.save_checkpoint(os.fsencode(prefix))

    def restore_checkpoint(self, prefix: str | os.PathLike[str]) -> None:
        """Reads the variables. A damaged checkpoint changes none of them."""
        self._native.restore_checkpoint(os.fsencode(prefix))

    def make_callable(
        self,
        feed: Names = (),
        fetch: Names = (),
        target: Names = (),
        *,
        timeout: float | None = None,
        cancellation: CancellationToken | None = None,
    ) -> Callable:
        """Tensors are named "node" or "node:1". Targets are nodes that run for their effects.

        `timeout` and `cancellation` end the wait for the compile.
        """
        names = name_tuple(feed), name_tuple(fetch), name_tuple(target)
        return Callable(self._native.compile(*names, timeout, cancellation), self._native)

    def signature(
        self,
        name: str = "serving_default",
        *,
        timeout: float | None = None,
        cancellation: CancellationToken | None = None,
    ) -> Signature:
        """Compiles a SavedModel's signature. Until that is released, later calls give the same object."""
        signature = self._compiled_signatures.get(name)
        if signature is None or signature.handle == 0:
            native = self._native.compile_signature(name, timeout, cancellation)
            signature = Signature(native, self._native, self.signatures[name])
            self._compiled_signatures[name] = signature
        return signature

    def restore(self, snapshot: bytes) -> Callable:
        """Adds the graph and the state of `Callable.snapshot` to this session, and makes its callable."""
        return Callable(self._native.compile_snapshot(snapshot), self._native)

    def run(
        self,
        fetch: Names = (),
        feed: Feeds | None = None,
        target: Names = (),
        *,
        timeout: float | None = None,
        cancellation: CancellationToken | None = None,
    ) -> tuple[Array, ...]:
        """Runs a callable from a cache of those used lately. A compile counts against `timeout`."""
        feed = feed or {}
        names = tuple(feed), name_tuple(fetch), name_tuple(target)
        cached, timeout = self._cached(names, timeout, cancellation)
        return cached.run(tuple(feed.values()), timeout, cancellation)

    def partial_run(
        self,
        feed: Names = (),
        fetch: Names = (),
        target: Names = (),
        *,
        timeout: float | None = None,
        cancellation: CancellationToken | None = None,
    ) -> PartialRun:
        """Starts a run in stages. Its targets run with the last. `timeout` is for the compile."""
        names = name_tuple(feed), name_tuple(fetch), name_tuple(target)
        cached, timeout = self._cached(names, timeout, cancellation)
        handle = self._native.start_partial_run(*names, timeout, cancellation)
        return PartialRun(self._native, handle, Callable(cached).parameters)

    def _cached(
        self, names: _CallableNames, timeout: float | None, cancellation: CancellationToken | None
    ) -> tuple[_native.Callable, float | None]:
        """The callable, and what its compile has left of `timeout`."""
        slot = self._cache_slot(*names)
        if not slot:
            began = time.monotonic()
            slot[:] = [self._native.compile(*names, timeout, cancellation)]
            timeout = timeout and max(float(timeout) - (time.monotonic() - began), 0)
        return slot[0], timeout

    def close(self) -> None:
        """Cancels runs in flight, and frees callables and variables on every worker."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
