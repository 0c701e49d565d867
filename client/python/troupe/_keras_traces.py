"""Traces functions as signatures, reads from the traces what they do, and saves them."""

import contextlib
import gc
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.autograph.core.ag_ctx import ControlStatusCtx, Status
from tensorflow.python.framework.auto_control_deps_utils import get_read_only_resource_input_indices_graph

# A concrete function of TensorFlow's. Its `source` is the tf.function, which keeps its variables alive.
Trace = Any


def trace(function: Callable[..., Any], *specs: Any) -> Trace:
    """Gives `function` one argument for each tensor, as a signature must have.

    Tracing makes the variables that are still missing, and changes none. AutoGraph sees only what
    `function` calls through `converted`.
    """
    leaves = tf.nest.flatten(specs)

    def flat(*tensors: tf.Tensor) -> Any:
        given = iter(tensors)
        return function(
            *tf.nest.pack_sequence_as(specs, [None if leaf is None else next(given) for leaf in leaves])
        )

    source = tf.function(flat, input_signature=[leaf for leaf in leaves if leaf is not None], autograph=False)
    step = source.get_concrete_function()
    step.source = source
    return step


def converted(function: Callable[..., Any]) -> Any:
    """A user's function, whose `if` and `for` may then depend on tensors."""
    return tf.__internal__.autograph.tf_convert(function, ControlStatusCtx(Status.ENABLED))


def trace_effect(function: Callable[[], None]) -> Trace:
    """A signature must give something."""

    def run() -> dict[str, tf.Tensor]:
        function()
        return {"done": tf.constant(True)}

    return trace(run)


def variables_in(step: Trace) -> list[tf.Variable]:
    return [owner for owner in _owners([step]) if isinstance(owner, tf.Variable)]


def written_variables(step: Trace) -> list[tf.Variable]:
    read_only = {id(step.graph.inputs[i]) for i in get_read_only_resource_input_indices_graph(step.graph)}
    written = {id(outer) for outer, inner in step.graph.captures if id(inner) not in read_only}
    return [variable for variable in variables_in(step) if id(variable.handle) in written]


def users_of(step: Trace, variables: Iterable[tf.Variable]) -> set[tf.Operation]:
    handles = {id(variable.handle) for variable in variables}
    return {op for outer, inner in step.graph.captures if id(outer) in handles for op in inner.consumers()}


def downstream(ops: Iterable[tf.Operation]) -> set[tf.Operation]:
    """Those ops, and all that use their values."""
    reached = set(ops)
    pending = list(reached)
    while pending:
        users = {user for output in pending.pop().outputs for user in output.consumers()} - reached
        reached |= users
        pending += users
    return reached


def save(path: str, signatures: dict[str, Trace], lists: dict[str, list[tf.Variable]]) -> None:
    """`lists` become attributes of the SavedModel.

    It holds only TensorFlow's own variables, since Keras before 3.16 saves a copy of each of its own.
    """
    root = tf.__internal__.tracking.AutoTrackable()
    for name, value in (lists | {name: step.source for name, step in signatures.items()}).items():
        setattr(root, name, value)
    owners = _owners(signatures.values())
    root.captured_variables = [owner for owner in owners if isinstance(owner, tf.Variable)]
    root.tables = [owner for owner in owners if not isinstance(owner, tf.Variable)]
    # The step holds its gradients already. Custom ones are saved only for those who would differentiate the
    # model in TensorFlow, and TensorFlow cannot save those of `keras.remat` or `tf.recompute_grad`.
    try:
        tf.saved_model.save(root, path, signatures=signatures)
    except ValueError as error:
        if "experimental_custom_gradients" not in str(error):
            raise
        warnings.warn("saving the model again without its custom gradients; it trains the same", stacklevel=3)
        tf.saved_model.save(
            root, path, signatures, tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        )


@contextlib.contextmanager
def saved_as(names: dict[str, tf.Variable]) -> Iterator[None]:
    """Meanwhile, a SavedModel gives the variables' nodes these names."""
    before = [(variable, variable._handle_name) for variable in names.values()]
    for name, variable in names.items():
        variable._handle_name = f"{name}:0"
    try:
        yield
    finally:
        for variable, name in before:
            variable._handle_name = name


def _owners(steps: Iterable[Trace]) -> list[Any]:
    """The variables and tables whose handles the traces use.

    A trace lists only the variables that it reads as tensors, and users may hold the others anywhere.
    """
    steps = list(steps)
    handles = [id(each) for step in steps for each in step.captured_inputs if each.dtype == tf.resource]
    owners = {id(variable.handle): variable for step in steps for variable in step.variables}
    if not owners.keys() >= set(handles):
        for each in gc.get_objects():
            kinds = type(each).__mro__
            # The result of an assignment passes for its variable.
            if tf.Variable in kinds and "_handle" in vars(each) and "_parent_op" not in vars(each):
                owners.setdefault(id(each.handle), each)
            elif tf.saved_model.experimental.TrackableResource in kinds:
                owners.setdefault(id(getattr(each, "_resource_handle_value", None)), each)
    return [owners[handle] for handle in dict.fromkeys(handles) if handle in owners]
