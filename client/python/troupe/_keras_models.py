"""What differs between the models of Keras 3, of tf-keras and of Hugging Face's `transformers`."""

import contextlib
import importlib
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from ._keras_traces import converted


def keras_of(model: Any) -> Any:
    """The package whose model this is. Neither need be installed for the other's sake."""
    for name in ("keras", "tf_keras"):
        if (package := sys.modules.get(name)) and isinstance(model, package.Model):
            return package
    raise TypeError(
        f"expected a model of Keras 3 or tf-keras, but got a {type(model).__module__}.{type(model).__name__}"
    )


def is_keras_3(model: Any) -> bool:
    return not keras_of(model).__version__.startswith("2.")


def has_own(model: Any, method: str) -> bool:
    return getattr(getattr(model, method), "__func__", None) is not getattr(keras_of(model).Model, method)


def check_exportable(model: Any) -> None:
    if is_keras_3(model) and keras_of(model).backend.backend() != "tensorflow":
        raise ValueError("exporting needs Keras's TensorFlow backend; set KERAS_BACKEND=tensorflow")
    is_compiled = model.compiled if is_keras_3(model) else model._is_compiled
    if not is_compiled or (model.optimizer is None and not has_own(model, "train_step")):
        raise ValueError("the model is not compiled; call model.compile(optimizer=..., loss=...) first")
    for layer in model._flatten_layers():
        if type(layer).__name__ == "RandomElasticTransform" and _repeats_first_image(type(layer)):
            raise ValueError(
                f"in a batch of open size, this Keras's RandomElasticTransform turns every image into the "
                f"first; remove the layer '{layer.name}'"
            )


def _repeats_first_image(kind: Any) -> bool:
    layer = kind(factor=(1.0, 1.0), seed=1, data_format="channels_last")
    warp = tf.function(lambda x: layer(x, training=True), [tf.TensorSpec([None, 8, 8, 1])])
    return not tf.reduce_any(warp(tf.stack([tf.zeros([8, 8, 1]), tf.ones([8, 8, 1])])) > 0)


def tensorflow_variables(variables: list[Any]) -> list[tf.Variable]:
    """Keras 3 wraps its variables, and tf-keras lists vocabularies among them."""
    unwrapped = (
        each if isinstance(each, tf.Variable) else getattr(each, "value", None) for each in variables
    )
    return [variable for variable in unwrapped if variable is not None]


def weights_of(model: Any) -> list[tf.Variable]:
    """In an order that does not depend on which layers are frozen, as tf-keras's own does."""
    if is_keras_3(model):
        return tensorflow_variables(model.weights)
    by_layer = [
        weight
        for layer in model._flatten_layers()
        for weight in layer._trainable_weights + layer._non_trainable_weights
    ]
    of_metrics = {id(variable) for variable in metric_variables(model)}
    weights = {id(weight): weight for weight in tensorflow_variables(by_layer + model.weights)}
    return [weight for key, weight in weights.items() if key not in of_metrics]


def metric_variables(model: Any) -> list[tf.Variable]:
    """Those that `reset_metrics` resets."""
    return tensorflow_variables([variable for metric in model.metrics for variable in metric.variables])


def optimizers_of(model: Any) -> dict[str, Any]:
    """The optimizers that the model and the models within it hold, by the names of their attributes."""
    optimizers = keras_of(model).optimizers
    kinds = optimizers.Optimizer if is_keras_3(model) else (optimizers.Optimizer, optimizers.legacy.Optimizer)
    found: dict[int, tuple[str, Any]] = {}
    for layer in model._flatten_layers():
        for attribute, value in vars(layer).items():
            if attribute.startswith("_self_"):  # TensorFlow's own lists of the other attributes.
                continue
            name = attribute.lstrip("_") if layer is model else f"{layer.name}/{attribute.lstrip('_')}"
            parts = {name: value}
            if isinstance(value, list | tuple | dict):
                items = value.items() if isinstance(value, dict) else enumerate(value)
                parts = {f"{name}_{key}": part for key, part in items}
            for label, part in parts.items():
                if isinstance(part, kinds):
                    found.setdefault(id(part), (label, part))
    return dict(found.values())


@contextlib.contextmanager
def trainable_as_in_fit(model: Any) -> Iterator[None]:
    """tf-keras trains the layers that were trainable when the model was compiled."""
    if is_keras_3(model):
        yield
        return
    current = model._get_trainable_state()
    model._set_trainable_state(model._compiled_trainable_state)
    try:
        yield
    finally:
        model._set_trainable_state(current)


def is_transformer(model: Any) -> bool:
    return any(kind.__name__ == "TFPreTrainedModel" for kind in type(model).__mro__)


def labels_among(model: Any, inputs: Any) -> set[str]:
    """The keys of `inputs` that a model of `transformers` takes for its labels."""
    if not is_transformer(model) or not isinstance(inputs, Mapping):
        return set()
    return set(importlib.import_module("transformers.utils").find_labels(type(model))) & set(inputs)


def declared_inputs(model: Any) -> Any:
    """None if the model declares none."""
    if is_transformer(model):
        return model.input_signature
    try:
        inputs = model.inputs if isinstance(model, keras_of(model).Sequential) else model.input
    except (AttributeError, ValueError):
        return None
    return inputs[0] if isinstance(inputs, list | tuple) and len(inputs) == 1 else inputs


def has_no_ragged_input(model: Any) -> bool:
    """False also if the model does not say."""
    inputs = declared_inputs(model)
    return inputs is not None and not any(
        getattr(each, "ragged", False) or isinstance(getattr(each, "type_spec", None), tf.RaggedTensorSpec)
        for each in tf.nest.flatten(inputs)
    )


def predict(model: Any, x: Any) -> Any:
    """The model's outputs, in a form that a signature can give."""
    if labels := labels_among(model, x):
        x = {key: value for key, value in x.items() if key not in labels}
    outputs = converted(model)(x, training=False)
    if not is_transformer(model):
        return outputs
    return {key: value for key, value in model.serving_output(outputs).items() if tf.is_tensor(value)}


def default_labels(model: Any, predictions: Any) -> Any:
    """The tf.TensorSpec of the labels that go with those outputs."""
    unknown = ValueError("cannot tell what the model's labels look like; pass an example batch as y")
    floatx = keras_of(model).backend.floatx()
    if predictions is None:
        raise unknown
    if is_transformer(model):
        if "logits" not in predictions:
            raise unknown
        predictions = predictions["logits"]
        if model._using_dummy_loss:
            return tf.TensorSpec(predictions.shape[:-1], floatx if predictions.shape[-1] == 1 else tf.int32)
    outputs = tf.nest.flatten(predictions)
    losses = tf.nest.flatten(model.loss or None)
    if len(losses) == 1:
        losses *= len(outputs)
    if len(losses) != len(outputs) or (
        model.loss and isinstance(model.loss, dict) and len(outputs) > 1 and not isinstance(predictions, dict)
    ):
        raise unknown

    def label(loss: Any, output: tf.Tensor) -> tf.TensorSpec:
        name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
        if name.lower().startswith("sparse"):
            return tf.TensorSpec(output.shape[:-1], tf.int32)
        return tf.TensorSpec(output.shape, floatx)

    return tf.nest.pack_sequence_as(predictions, list(map(label, losses, outputs)))
