"""From a compiled Keras 3 model to a SavedModel that Troupe trains, and back.

This is the only part of the package that imports TensorFlow.
"""

import os
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

__all__ = ["export_training", "load_weights"]

# The attribute of the SavedModel that lists the model's weights in Keras's order.
_WEIGHTS = "keras_weights"


def export_training(
    model: keras.Model, path: str | os.PathLike[str], *, x: Any = None, y: Any = None
) -> None:
    """Writes a SavedModel with the signatures `train`, `evaluate` and `serving_default`.

    `train` and `evaluate` take the inputs "x" and "y", and give that batch's "loss" and metrics.
    Several inputs are "x_0", "x_1" and so on, or "x_KEY" if they are a dict; so are several labels.

    Args:
        model: A built, compiled model. Its weights and its optimizer's state are where training starts.
        path: The folder to write.
        x: A batch of example inputs, or their tf.TensorSpec. By default the model's own inputs.
        y: The same for labels. By default like the model's outputs, or class numbers for a sparse loss.
    """
    _check_exportable(model)
    inputs = _specs("x", _model_inputs(model) if x is None else x)
    example = _zeros(inputs)
    predictions = model(example, training=False)
    labels = _specs("y", _default_labels(model, predictions) if y is None else y)

    # Variables cannot be made while a signature is traced.
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_weights)
    model.compute_loss(example, _zeros(labels), predictions, training=False)
    model.compute_metrics(example, _zeros(labels), predictions)
    model.reset_metrics()

    def train(x: Any, y: Any) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            predictions = model(x, training=True)
            loss = model.compute_loss(x, y, predictions, training=True)
            scaled_loss = model.optimizer.scale_loss(loss)
        gradients = tape.gradient(scaled_loss, model.trainable_weights)
        # Replicas average these, and so before the optimizer clips them.
        with tf.name_scope("troupe_all_reduce"):
            gradients = [None if gradient is None else tf.identity(gradient) for gradient in gradients]
        model.optimizer.apply_gradients(zip(gradients, model.trainable_weights, strict=True))
        return {**_batch_metrics(model, x, y, predictions), "loss": loss}

    def evaluate(x: Any, y: Any) -> dict[str, tf.Tensor]:
        predictions = model(x, training=False)
        loss = model.compute_loss(x, y, predictions, training=False)
        return {**_batch_metrics(model, x, y, predictions), "loss": loss}

    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serving_default", _flat_function(lambda x: model(x, training=False), inputs))
    archive.add_endpoint("train", _flat_function(train, inputs, labels))
    archive.add_endpoint("evaluate", _flat_function(evaluate, inputs, labels))
    archive.add_variable_collection(_WEIGHTS, model.weights)
    archive.write_out(os.fspath(path), verbose=False)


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
            "the model has its own train_step, which would be ignored; export that step yourself, "
            "and pass its gradients through tf.identity under tf.name_scope('troupe_all_reduce')"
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


def _specs(name: str, batch: Any) -> Any:
    """A named tf.TensorSpec, of any number of rows, for each tensor in `batch`."""
    tensors = tf.nest.flatten(batch)
    keys = sorted(batch) if isinstance(batch, dict) and len(batch) == len(tensors) else range(len(tensors))
    specs = []
    for key, tensor in zip(keys, tensors, strict=True):
        dtype = tf.as_dtype(tensor.dtype)
        if dtype == tf.float64:  # NumPy's default, which Keras narrows.
            dtype = tf.as_dtype(keras.config.floatx())
        specs.append(
            tf.TensorSpec((None, *tensor.shape[1:]), dtype, name if len(tensors) == 1 else f"{name}_{key}")
        )
    return tf.nest.pack_sequence_as(batch, specs)


def _zeros(specs: Any) -> Any:
    return tf.nest.map_structure(
        lambda spec: tf.zeros([2 if size is None else size for size in spec.shape], spec.dtype), specs
    )


def _flat_function(function: Callable[..., Any], *specs: Any) -> Any:
    """`function` with one argument for each tensor, as a signature must have."""
    return tf.function(
        lambda *tensors: function(*tf.nest.pack_sequence_as(specs, tensors)),
        input_signature=tf.nest.flatten(specs),
    )


def _batch_metrics(model: keras.Model, x: Any, y: Any, predictions: Any) -> dict[str, tf.Tensor]:
    """The compiled metrics of one batch. Their variables are left alone."""
    fresh = [(variable, tf.zeros(variable.shape, variable.dtype)) for variable in model.metrics_variables]
    with keras.StatelessScope(state_mapping=fresh):
        results = model.compute_metrics(x, y, predictions)
    # Keras also lists the running means of the losses, which this step has not fed.
    return {name: value for name, value in results.items() if name != "loss" and not name.endswith("_loss")}
