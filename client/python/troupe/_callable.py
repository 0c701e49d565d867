from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from numpy.typing import ArrayLike

from troupe import _native
from troupe._arrays import Array
from troupe._error import Error
from troupe._native import CancellationToken


class TensorSpec(NamedTuple):
    """What is known of a tensor before a run. None stands for an unknown rank or dimension."""

    name: str
    dtype: str
    shape: tuple[int | None, ...] | None


class SignatureSpec(NamedTuple):
    """A way to call a SavedModel. Both lists are sorted by name."""

    inputs: list[TensorSpec]
    outputs: list[TensorSpec]


class _Held:
    """A hold on a plan that workers keep ready. Many threads may run it at once."""

    def __init__(self, native: _native.Callable, session: object = None) -> None:
        self._native = native
        self._session = session  # Keeps it from being collected, which would close it.

    @property
    def handle(self) -> int:
        """Its number on the cluster, or 0 once it is released."""
        return self._native.handle()

    def publish(self, name: str) -> None:
        """Lets other clients of the cluster attach to it, also after this process has gone."""
        self._native.publish(name)

    def snapshot(self, variables: bool = False) -> bytes:
        """Bytes from which `Session.restore` makes the same callable on any cluster.

        With `variables` they hold its variables, tables and random streams as they are now.
        """
        return self._native.snapshot(bool(variables))

    def release(self) -> None:
        """Frees the plan on every worker. Runs in flight finish, and new ones are refused."""
        self._native.release()
        self._session = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


class Callable(_Held):
    """Takes its feeds in order, and gives a tuple of its fetches. It is released when it is collected."""

    @property
    def parameters(self) -> list[TensorSpec]:
        return [TensorSpec(*spec) for spec in self._native.parameters()]

    @property
    def results(self) -> list[TensorSpec]:
        return [TensorSpec(*spec) for spec in self._native.results()]

    def __call__(
        self, *feeds: ArrayLike, timeout: float | None = None, cancellation: CancellationToken | None = None
    ) -> tuple[Array, ...]:
        return self._native.run(feeds, timeout, cancellation)


class Signature(_Held):
    """A SavedModel's signature, which takes its inputs by name and gives a dict of its outputs."""

    def __init__(self, native: _native.Callable, session: object, spec: SignatureSpec) -> None:
        super().__init__(native, session)
        self.inputs, self.outputs = spec
        self._input_names = [tensor.name for tensor in spec.inputs]
        self._output_names = [tensor.name for tensor in spec.outputs]

    def __call__(self, /, **inputs: Any) -> dict[str, Array]:
        """Also takes the options of `run`, unless the signature has inputs of their names."""
        if len(inputs) == len(self._input_names):
            return self.run(inputs)
        options = ({"timeout", "cancellation"} - set(self._input_names)) & inputs.keys()
        chosen = {option: inputs.pop(option) for option in options}
        return self.run(inputs, **chosen)

    def run(
        self,
        inputs: Mapping[str, ArrayLike],
        *,
        timeout: float | None = None,
        cancellation: CancellationToken | None = None,
    ) -> dict[str, Array]:
        feeds = tuple([inputs[name] for name in self._input_names if name in inputs])
        if not len(feeds) == len(inputs) == len(self._input_names):
            raise Error(
                "INVALID_ARGUMENT", f"the signature takes {self._input_names}, but was given {sorted(inputs)}"
            )
        return dict(zip(self._output_names, self._native.run(feeds, timeout, cancellation), strict=True))
