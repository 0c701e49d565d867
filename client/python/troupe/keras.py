"""From a compiled Keras 3 model to a SavedModel that Troupe trains, and back.

This is the only part of the package that imports TensorFlow.
"""

import contextlib
import functools
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

__all__ = ["export_training", "load_weights"]

# docs/formats.md describes each version.
_FORMAT_VERSION = 2

# The attribute of the SavedModel that lists the model's weights in Keras's order.
_WEIGHTS = "keras_weights"

_Figures = dict[str, tf.Tensor]


def export_training(
    model: keras.Model, path: str | os.PathLike[str], *, x: Any = None, y: Any = None
) -> None:
    """Writes a SavedModel with the signatures `train`, `evaluate` and `serving_default`.

    `train` and `evaluate` take the inputs "x" and "y", and give that batch's "loss" and metrics.
    Several inputs are "x_0", "x_1" and so on, or "x_KEY" if they are a dict; so are several labels.
    Further signatures, whose names start with "troupe_", let a job do the rest of `fit` and `evaluate`.

    Args:
        model: A built, compiled model. Its weights and its optimizer's state are where training starts.
        path: The folder to write.
        x: A batch of example inputs, or their tf.TensorSpec. By default the model's own inputs.
        y: The same for labels. By default like the model's outputs, or class numbers for a sparse loss.
    """
    _check_exportable(model)
    example = _model_inputs(model) if x is None else x
    # A stateful layer keeps a state for each row of the batch.
    is_stateful = any(getattr(layer, "stateful", False) for layer in model._flatten_layers())
    rows = tf.nest.flatten(example)[0].shape[0] if is_stateful else None
    inputs = _specs("x", example, rows)
    # Tracing makes the variables that are still missing, and changes none.
    serve = _flat_function(lambda x: model(x, training=False), inputs)
    predictions = serve.get_concrete_function().structured_outputs
    labels = _specs("y", _default_labels(model, predictions) if y is None else y, rows)
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_weights)
    last_batch = _LastBatchWeight(model)

    def begin_evaluation() -> None:
        model.reset_metrics()
        last_batch.reset()

    def evaluate_more(x: Any, y: Any) -> _Figures:
        with last_batch.applied(tf.shape(tf.nest.flatten(x)[0])[0]):
            return _flat_figures(model.test_step((x, y)))

    _flat_function(lambda x, y: model.test_step((x, y)), inputs, labels).get_concrete_function()
    model.reset_metrics()

    def train(x: Any, y: Any) -> _Figures:
        model.reset_metrics()
        with _intercepted(model.optimizer, "apply", _mark_gradients):
            figures = _flat_figures(model.train_step((x, y)))
        model.reset_metrics()
        return figures

    def evaluate(x: Any, y: Any) -> _Figures:
        predictions = model(x, training=False)
        loss = model.compute_loss(x, y, predictions, training=False)
        return {**_batch_metrics(model, x, y, predictions), "loss": loss}

    _save(
        model,
        os.fspath(path),
        {
            "serving_default": serve,
            "train": _flat_function(train, inputs, labels),
            "evaluate": _flat_function(evaluate, inputs, labels),
            "troupe_format": _flat_function(lambda: {"version": tf.constant(_FORMAT_VERSION)}),
            "troupe_train_end": _effect(
                lambda: model.optimizer.finalize_variable_values(model.trainable_weights)
            ),
            "troupe_evaluate_begin": _effect(begin_evaluation),
            "troupe_evaluate_accumulate": _flat_function(evaluate_more, inputs, labels),
        },
    )


def load_weights(model: keras.Model, path: str | os.PathLike[str]) -> None:
    """Gives `model` the weights in a job's output, whose model `export_training` made from one like it."""
    saved = tf.saved_model.load(os.fspath(path))
    if not hasattr(saved, _WEIGHTS):
        raise ValueError(f"{path} does not come from troupe.keras.export_training")
    model.set_weights([weight.numpy() for weight in getattr(saved, _WEIGHTS)])


def _check_exportable(model: keras.Model) -> None:
    if not isinstance(model, keras.Model):
        raise TypeError(
            f"expected a Keras 3 model, but got a {type(model).__module__}.{type(model).__name__}"
        )
    if keras.backend.backend() != "tensorflow":
        raise ValueError("exporting needs Keras's TensorFlow backend; set KERAS_BACKEND=tensorflow")
    if not model.compiled or model.optimizer is None:
        raise ValueError("the model is not compiled; call model.compile(optimizer=..., loss=...) first")
    if type(model).train_step is not keras.Model.train_step:
        raise ValueError(
            "the model has its own train_step, which is not supported; export that step yourself"
        )


def _model_inputs(model: keras.Model) -> Any:
    try:
        inputs = model.inputs if isinstance(model, keras.Sequential) else model.input
    except (AttributeError, ValueError) as error:
        raise ValueError(
            "the model does not declare its inputs; start it with keras.Input, or pass an example batch as x"
        ) from error
    return inputs[0] if isinstance(inputs, list | tuple) and len(inputs) == 1 else inputs


def _default_labels(model: keras.Model, predictions: Any) -> Any:
    outputs = tf.nest.flatten(predictions)
    losses = tf.nest.flatten(model.loss)
    if len(losses) == 1:
        losses *= len(outputs)
    if len(losses) != len(outputs) or (
        isinstance(model.loss, dict) and len(outputs) > 1 and not isinstance(predictions, dict)
    ):
        raise ValueError("cannot tell what the model's labels look like; pass an example batch as y")

    def label(loss: Any, output: tf.Tensor) -> tf.TensorSpec:
        name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
        if name.lower().startswith("sparse"):
            return tf.TensorSpec(output.shape[:-1], tf.int32)
        return tf.TensorSpec(output.shape, keras.config.floatx())

    return tf.nest.pack_sequence_as(predictions, list(map(label, losses, outputs)))


def _specs(name: str, batch: Any, rows: int | None) -> Any:
    """A named tf.TensorSpec for each tensor in `batch`."""
    tensors = tf.nest.flatten(batch)
    keys = sorted(batch) if isinstance(batch, dict) and len(batch) == len(tensors) else range(len(tensors))
    specs = []
    for key, tensor in zip(keys, tensors, strict=True):
        dtype = tf.as_dtype(tensor.dtype)
        if dtype == tf.float64:  # NumPy's default, which Keras narrows.
            dtype = tf.as_dtype(keras.config.floatx())
        specs.append(
            tf.TensorSpec((rows, *tensor.shape[1:]), dtype, name if len(tensors) == 1 else f"{name}_{key}")
        )
    return tf.nest.pack_sequence_as(batch, specs)


def _flat_function(function: Callable[..., Any], *specs: Any) -> Any:
    """`function` with one argument for each tensor, as a signature must have."""
    return tf.function(
        lambda *tensors: function(*tf.nest.pack_sequence_as(specs, tensors)),
        input_signature=tf.nest.flatten(specs),
    )


def _effect(function: Callable[[], None]) -> Any:
    """A signature must give something."""

    def run() -> _Figures:
        function()
        return {"done": tf.constant(True)}

    return _flat_function(run)


def _flat_figures(figures: dict[str, Any]) -> _Figures:
    """Dicts within dicts are merged, as in Keras's own logs."""
    flat: _Figures = {}
    for name, value in figures.items():
        flat |= _flat_figures(value) if isinstance(value, dict) else {name: tf.convert_to_tensor(value)}
    return flat


@contextlib.contextmanager
def _intercepted(owner: Any, method: str, interceptor: Callable[..., None]) -> Iterator[None]:
    """Meanwhile, calls of the method go to `interceptor`, with the method itself as their first argument."""
    vars(owner)[method] = functools.partial(interceptor, getattr(owner, method))
    try:
        yield
    finally:
        del vars(owner)[method]


def _mark_gradients(apply: Callable[..., None], gradients: Any, trainable_variables: Any = None) -> None:
    """The marks tell a session with replicas that the step trains, and where its gradients are complete."""
    with tf.name_scope("troupe_all_reduce"):
        gradients = [None if gradient is None else tf.identity(gradient) for gradient in gradients]
    apply(gradients, trainable_variables)


class _LastBatchWeight:
    """Keras weighs each output's loss by a batch's rows if it knows them while it traces, and else by 1.

    An export never knows them. Keras always does when it runs eagerly, and from 3.16 on it does for all
    but a short last batch. This gives the same weights, and so the figures of `evaluate`.
    """

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self._full_rows = tf.Variable(0, trainable=False, name="full_batch_rows")

    def reset(self) -> None:
        self._full_rows.assign(0)

    @contextlib.contextmanager
    def applied(self, rows: tf.Tensor) -> Iterator[None]:
        model = self._model
        version = tuple(map(int, keras.__version__.split(".")[:2]))
        knows_rows = model.run_eagerly or (version >= (3, 16) and model.steps_per_execution == 1)
        trackers = model._compile_loss.metrics if knows_rows and model._compile_loss else []
        if trackers and not model.run_eagerly:
            rows = tf.where(self._full_rows.assign(tf.maximum(self._full_rows, rows)) == rows, rows, 1)

        def weigh(update: Callable[..., None], loss: Any, sample_weight: Any = None) -> None:
            update(loss, sample_weight=rows if sample_weight is None else sample_weight)

        with contextlib.ExitStack() as stack:
            for tracker in trackers:
                stack.enter_context(_intercepted(tracker, "update_state", weigh))
            yield


def _batch_metrics(model: keras.Model, x: Any, y: Any, predictions: Any) -> _Figures:
    """The metrics that one batch's predictions give. Their variables are left alone."""
    with keras.StatelessScope() as scope:
        model.reset_metrics()
        fresh = {id(variable): scope.get_current_value(variable) for variable in model.metrics_variables}
        figures = model.compute_metrics(x, y, predictions)
    # The others, such as the running means of the losses, are fed elsewhere.
    for metric in model.metrics:
        if all(scope.get_current_value(variable) is fresh[id(variable)] for variable in metric.variables):
            figures.pop(metric.name, None)
    return _flat_figures(figures)


def _save(model: keras.Model, path: str, signatures: dict[str, Any]) -> None:
    """Lists only TensorFlow's own variables, since Keras before 3.16 saves a copy of each of its own."""
    root = tf.__internal__.tracking.AutoTrackable()
    for name in ("variables", "trainable_variables", "non_trainable_variables"):
        setattr(root, name, [variable.value for variable in getattr(model, name)])
    setattr(root, _WEIGHTS, [variable.value for variable in model.weights])
    for name, function in signatures.items():
        setattr(root, name, function)
    traces = {name: function.get_concrete_function() for name, function in signatures.items()}
    root.captured_variables = [variable for trace in traces.values() for variable in trace.variables]
    root.tables = [
        part
        for layer in model._flatten_layers()
        for part in tf.train.TrackableView(layer).descendants()
        if isinstance(part, tf.saved_model.experimental.TrackableResource)
    ]
    # The step holds its gradients already. Custom ones are saved only for those who would differentiate the
    # model in TensorFlow, and TensorFlow cannot save those of `keras.remat` or `tf.recompute_grad`.
    try:
        tf.saved_model.save(root, path, signatures=traces)
    except ValueError as error:
        if "experimental_custom_gradients" not in str(error):
            raise
        warnings.warn("saving the model again without its custom gradients; it trains the same", stacklevel=3)
        tf.saved_model.save(
            root, path, traces, tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        )
