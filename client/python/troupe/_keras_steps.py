"""The signatures that do the work of `fit` and `evaluate`, made of the model's own steps."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from . import _keras_models as models
from . import _keras_traces as traces
from ._keras_batches import Batch, packed_for_step

Figures = dict[str, tf.Tensor]


class Feed(NamedTuple):
    """What a signature takes, and the function from that to a batch."""

    specs: Any
    batch: Callable[[Any], Batch]


def training_signatures(model: Any, feed: Feed) -> dict[str, traces.Trace]:
    def step(fed: Any) -> Figures:
        return _flat_figures(traces.converted(model.train_step)(packed_for_step(model, feed.batch(fed))))

    def train(fed: Any) -> Figures:
        model.reset_metrics()
        with _marked_gradients(model):
            figures = step(fed)
        model.reset_metrics()
        return figures or {"done": tf.constant(True)}

    def end() -> None:
        if hasattr(model.optimizer, "finalize_variable_values"):
            model.optimizer.finalize_variable_values(model.trainable_weights)

    with models.trainable_as_in_fit(model):
        # A metric is reset only once a first step has built it.
        if models.has_own(model, "train_step"):
            _check_learns_without_metrics(model, traces.trace(step, feed.specs))
        else:
            if models.is_keras_3(model) and not model.optimizer.built:
                model.optimizer.build(model.trainable_weights)
            traces.trace(step if models.has_own(model, "test_step") else _test_step(model, feed), feed.specs)
        return {"train": traces.trace(train, feed.specs), "troupe_train_end": traces.trace_effect(end)}


def evaluation_signatures(model: Any, feed: Feed) -> dict[str, traces.Trace]:
    step = _test_step(model, feed)
    plain = traces.trace(step, feed.specs)
    if models.has_own(model, "test_step"):
        _warn_of_figures_without_metrics(plain)
    last_batch = _LastBatchWeight(model)

    def begin() -> None:
        model.reset_metrics()
        last_batch.reset()

    def accumulate(fed: Any) -> Figures:
        with last_batch.applied(tf.shape(tf.nest.flatten(fed)[0])[0]):
            figures = step(fed)
        if not models.has_own(model, "test_step"):
            return figures
        results = _flat_figures(traces.converted(model.get_metrics_result)())
        return results if results.keys() == figures.keys() else figures  # As `evaluate` chooses.

    def evaluate(fed: Any) -> Figures:
        if models.is_keras_3(model) and not models.has_own(model, "test_step"):
            return _stateless_figures(model, feed.batch(fed))
        written = traces.written_variables(plain)
        before = [variable.read_value() for variable in written]
        model.reset_metrics()
        figures = step(fed)
        for variable, value in zip(written, before, strict=True):
            variable.assign(value)
        return figures

    return {
        "evaluate": traces.trace(evaluate, feed.specs),
        "troupe_evaluate_begin": traces.trace_effect(begin),
        "troupe_evaluate_accumulate": traces.trace(accumulate, feed.specs),
    }


def _test_step(model: Any, feed: Feed) -> Callable[[Any], Figures]:
    return lambda fed: _flat_figures(
        traces.converted(model.test_step)(packed_for_step(model, feed.batch(fed)))
    )


def _flat_figures(figures: dict[str, Any]) -> Figures:
    """Dicts within dicts are merged, as in Keras's own logs."""
    if not isinstance(figures, dict):
        raise TypeError(f"train_step and test_step must return a dict of figures, not {figures!r:.80}")
    flat: Figures = {}
    for name, value in figures.items():
        flat |= _flat_figures(value) if isinstance(value, dict) else {name: tf.convert_to_tensor(value)}
    return flat


def _check_learns_without_metrics(model: Any, step: traces.Trace) -> None:
    """A job resets the metrics at each step, and `fit` at each epoch."""
    of_metrics = models.metric_variables(model)
    keys = {id(variable) for variable in of_metrics}
    learned = [variable for variable in traces.written_variables(step) if id(variable) not in keys]
    reads = [op for op in traces.users_of(step, of_metrics) if op.type == "ReadVariableOp"]
    if traces.downstream(reads) & traces.users_of(step, learned):
        raise ValueError(
            "train_step changes a variable by a metric's result, which in `fit` covers the epoch so far "
            "and in a job only the batch; keep that running value in a variable of the model's own"
        )


def _warn_of_figures_without_metrics(step: traces.Trace) -> None:
    running = traces.downstream(traces.users_of(step, traces.written_variables(step)))
    if names := [name for name, figure in step.structured_outputs.items() if figure.op not in running]:
        warnings.warn(
            f"test_step gives {', '.join(names)} from no metric, so evaluation will not cover all "
            "batches, here or in Keras; update a keras.metrics.Mean and return its result",
            stacklevel=4,
        )


@contextlib.contextmanager
def _intercepted(owner: Any, method: str, interceptor: Callable[..., Any]) -> Iterator[None]:
    """Meanwhile, calls of the method go to `interceptor`, with the method itself as their first argument."""
    vars(owner)[method] = functools.partial(interceptor, getattr(owner, method))
    try:
        yield
    finally:
        del vars(owner)[method]


@contextlib.contextmanager
def _marked_gradients(model: Any) -> Iterator[None]:
    """The marks tell a session with replicas that the step trains, and where its gradients are complete."""

    def marked(gradients: Any) -> list[Any]:
        with tf.name_scope("troupe_all_reduce"):
            return [None if gradient is None else tf.identity(gradient) for gradient in gradients]

    def apply(method: Callable[..., Any], grads: Any, trainable_variables: Any = None) -> Any:
        return method(marked(grads), trainable_variables)

    def apply_gradients(method: Callable[..., Any], grads_and_vars: Any, *others: Any, **options: Any) -> Any:
        pairs = list(grads_and_vars)
        gradients = marked([gradient for gradient, _ in pairs])
        return method([(gradients[i], pair[1]) for i, pair in enumerate(pairs)], *others, **options)

    interceptor: Callable[..., Any] = apply if models.is_keras_3(model) else apply_gradients
    with contextlib.ExitStack() as stack:
        for optimizer in models.optimizers_of(model).values():
            stack.enter_context(_intercepted(optimizer, interceptor.__name__, interceptor))
        yield


class _LastBatchWeight:
    """Keras 3 weighs each output's loss by a batch's rows if it knows them while it traces, and else by 1.

    An export never knows them. Keras always does when it runs eagerly, and from 3.16 on it does for all
    but a short last batch. This gives the same weights, and so the figures of `evaluate`.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self._full_rows = tf.Variable(0, trainable=False, name="full_batch_rows")

    def reset(self) -> None:
        self._full_rows.assign(0)

    @contextlib.contextmanager
    def applied(self, rows: tf.Tensor) -> Iterator[None]:
        model = self._model
        version = tuple(map(int, models.keras_of(model).__version__.split(".")[:2]))
        knows_rows = model.run_eagerly or (version >= (3, 16) and model.steps_per_execution == 1)
        trackers = (
            model._compile_loss.metrics if version >= (3,) and knows_rows and model._compile_loss else []
        )
        if trackers and not model.run_eagerly:
            rows = tf.where(self._full_rows.assign(tf.maximum(self._full_rows, rows)) == rows, rows, 1)

        def weigh(update: Callable[..., None], loss: Any, sample_weight: Any = None) -> None:
            update(loss, sample_weight=rows if sample_weight is None else sample_weight)

        with contextlib.ExitStack() as stack:
            for tracker in trackers:
                stack.enter_context(_intercepted(tracker, "update_state", weigh))
            yield


def _stateless_figures(model: Any, batch: Batch) -> Figures:
    """One batch's loss and metrics. The metrics' variables are left alone, so that calls may overlap."""
    keras = models.keras_of(model)
    x, y, weights = keras.utils.unpack_x_y_sample_weight(packed_for_step(model, batch))
    predictions = traces.converted(model)(x, training=False)
    loss = traces.converted(model._compute_loss)(x, y, predictions, weights, training=False)
    with keras.StatelessScope() as scope:
        model.reset_metrics()
        fresh = {id(variable): scope.get_current_value(variable) for variable in model.metrics_variables}
        figures = traces.converted(model.compute_metrics)(x, y, predictions, weights)
    # The others, such as the running means of the losses, are fed elsewhere.
    for metric in model.metrics:
        if all(scope.get_current_value(variable) is fresh[id(variable)] for variable in metric.variables):
            figures.pop(metric.name, None)
    return _flat_figures(figures) | {"loss": loss}
