"""From a compiled model of Keras 3 or tf-keras to a SavedModel that Troupe trains, and back.

This and the modules `_keras_*` are the only part of the package that imports TensorFlow.
"""

import os
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from . import _keras_models as models
from . import _keras_traces as traces
from ._keras_batches import Batch, ClassWeights, Preprocessing, named_specs
from ._keras_steps import Feed, evaluation_signatures, training_signatures

__all__ = ["export_training", "load_weights"]

# docs/formats.md describes each version.
_FORMAT_VERSION = 2

# The attribute of the SavedModel that lists the model's weights.
_WEIGHTS = "keras_weights"

_Signatures = dict[str, traces.Trace]


def export_training(
    model: Any,
    path: str | os.PathLike[str],
    *,
    x: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    class_weight: Mapping[int, float] | None = None,
    preprocess: Callable[..., Any] | None = None,
) -> None:
    """Writes a SavedModel with the signatures `train`, `evaluate` and `serving_default`.

    `train` and `evaluate` take the inputs "x" and "y", and give that batch's "loss" and metrics.
    Several inputs are "x_0", "x_1" and so on, or "x_KEY" if they are a dict; so are labels and weights.
    Further signatures, whose names start with "troupe_", let a job do the rest of `fit` and `evaluate`.

    Args:
        model: A compiled model. Its weights and its optimizer's state are where training starts.
        path: The folder to write.
        x: A batch of example inputs, or their tf.TensorSpec. By default the model's own inputs.
        y: The same for labels, or False if there are none. By default like the model's outputs, or class
            numbers for a sparse loss.
        sample_weight: True for a third input, "sample_weight", with a number for each row. An example
            batch gives weights of another shape, or for each output.
        class_weight: The weight of each class in training, as for `fit`. Evaluation does not use it.
        preprocess: A function from a batch of strings, or from one string, to x, (x, y) or
            (x, y, sample_weight). If it has a parameter `training`, that is true only in `train`. The one
            input of `train` and `evaluate` is then "records", and `predict_records` predicts from those.
    """
    models.check_exportable(model)
    if model.run_eagerly and models.has_own(model, "train_step"):
        warnings.warn("train_step is traced once, so its Python code will not run at each step", stacklevel=2)
    export = _Export(model, None if class_weight is None else ClassWeights(model, class_weight))
    sample_weight = None if sample_weight is False else sample_weight
    if preprocess is None:
        signatures = export.from_arrays(x, y, sample_weight)
    else:
        signatures = export.from_records(Preprocessing(model, preprocess), x, y, sample_weight)
    signatures["troupe_format"] = traces.trace(lambda: {"version": tf.constant(_FORMAT_VERSION)})
    model.reset_metrics()
    names = ("variables", "trainable_variables", "non_trainable_variables")
    lists = {name: models.tensorflow_variables(getattr(model, name)) for name in names} | {
        _WEIGHTS: models.weights_of(model)
    }
    with traces.saved_as(_learning_rates(model, signatures["train"])):
        traces.save(os.fspath(path), signatures, lists)


def load_weights(model: Any, path: str | os.PathLike[str]) -> None:
    """Gives `model` the weights in a job's output, whose model `export_training` made from one like it."""
    weights = models.weights_of(model)
    saved = getattr(tf.saved_model.load(os.fspath(path)), _WEIGHTS, None)
    if saved is None:
        raise ValueError(f"{path} does not come from troupe.keras.export_training")
    if len(saved) != len(weights):
        raise ValueError(
            f"{path} has {len(saved)} weights, but the model has {len(weights)}; "
            "build the model as the exported one was built"
        )
    for weight, value in zip(weights, saved, strict=True):
        if not weight.shape.is_compatible_with(value.shape):
            raise ValueError(
                f"{weight.name} has the shape {weight.shape}, but in {path} it has {value.shape}"
            )
    for weight, value in zip(weights, saved, strict=True):
        weight.assign(tf.cast(value, weight.dtype))
    for layer in model._flatten_layers():
        if isinstance(layer, models.keras_of(model).layers.Normalization):
            layer.finalize_state()  # It computes with copies of its weights.


class _Export:
    """Works out what a model's signatures take, and traces them."""

    def __init__(self, model: Any, class_weights: ClassWeights | None) -> None:
        self._model = model
        self._class_weights = class_weights
        self._floatx = models.keras_of(model).backend.floatx()

    def from_arrays(self, x: Any, y: Any, sample_weight: Any) -> _Signatures:
        model = self._model
        example = models.declared_inputs(model) if x is None else x
        if example is None:
            raise ValueError(
                "the model does not declare its inputs; start it with keras.Input, "
                "or pass an example batch as x"
            )
        rows = self._fixed_rows(example)
        if sample_weight is True:
            sample_weight = tf.TensorSpec([None], self._floatx)
        inputs = self._specs("x", example, rows)
        weights = self._specs("sample_weight", sample_weight, rows)
        serving = self._serving(inputs)

        def with_labels(labels: Any) -> _Signatures:
            specs = Batch(inputs, self._specs("y", labels, rows), weights)
            feed = Feed(specs, lambda batch: batch)
            return serving | self._steps(specs, feed, feed)

        def with_default_labels() -> _Signatures:
            predictions = serving["serving_default"].structured_outputs if serving else None
            return with_labels(models.default_labels(model, predictions))

        if y is not None or models.labels_among(model, inputs):
            return with_labels(None if y is False else y)
        if not models.has_own(model, "train_step"):
            return with_default_labels()
        # Only a step itself can tell whether it takes labels. A compiled loss suggests that it does.
        attempts = [lambda: with_labels(None), with_default_labels]
        likely, unlikely = reversed(attempts) if model.loss else attempts
        try:
            return likely()
        except Exception as error:
            try:
                return unlikely()
            except Exception as other:
                error.add_note(
                    f"That was {'with' if model.loss else 'without'} labels, and the other way failed "
                    f"too: {other}\nPass an example batch of labels as y, or y=False if there are none."
                )
                raise error from None

    def from_records(self, preprocessing: Preprocessing, x: Any, y: Any, sample_weight: Any) -> _Signatures:
        model = self._model
        example = models.declared_inputs(model) if x is None else x
        rows = None if example is None else self._fixed_rows(example)
        specs = preprocessing.specs(rows)
        if y is not None or (sample_weight is not None and specs.sample_weight is None):
            raise ValueError(
                "with preprocess, labels and weights come from it: have it give (x, y, sample_weight)"
            )
        if x is None and (example is None or models.is_transformer(model)):
            example = specs.x
        records = tf.TensorSpec([rows], tf.string, "records")
        signatures = self._serving(self._specs("x", example, rows))
        if signatures:
            signatures["predict_records"] = traces.trace(
                lambda strings: models.predict(model, preprocessing(strings, training=False, only_x=True).x),
                records,
            )
        return signatures | self._steps(
            specs,
            Feed(records, lambda strings: preprocessing(strings, training=True)),
            Feed(records, lambda strings: preprocessing(strings, training=False)),
        )

    def _specs(self, name: str, example: Any, rows: int | None) -> Any:
        return None if example is None else named_specs(name, example, rows, self._floatx)

    def _fixed_rows(self, example: Any) -> int | None:
        """A stateful layer keeps a state for each row of the batch."""
        is_stateful = any(getattr(layer, "stateful", False) for layer in self._model._flatten_layers())
        return tf.nest.flatten(example)[0].shape[0] if is_stateful else None

    def _serving(self, inputs: Any) -> _Signatures:
        """A model such as a GAN may have steps and no `call`."""
        model = self._model
        if not models.has_own(model, "call"):
            return {}
        if labels := models.labels_among(model, inputs):
            inputs = {key: spec for key, spec in inputs.items() if key not in labels}
        return {"serving_default": traces.trace(lambda x: models.predict(model, x), inputs)}

    def _steps(self, specs: Batch, training: Feed, evaluation: Feed) -> _Signatures:
        model, weights = self._model, self._class_weights
        if weights is not None:
            weights.check(specs)
            unweighted = training.batch
            training = Feed(training.specs, lambda fed: weights.applied_to(unweighted(fed)))
        signatures = training_signatures(model, training)
        try:
            return signatures | evaluation_signatures(model, evaluation)
        except Exception as error:
            if models.has_own(model, "test_step") or not models.has_own(model, "train_step"):
                raise
            reason = str(error) if models.has_own(model, "call") else "it has no `call`"
            warnings.warn(
                "the export has no `evaluate`, since the model has no test_step of its own and Keras's "
                f"does not fit it: {reason}",
                stacklevel=2,
            )
            return signatures


def _learning_rates(model: Any, train: traces.Trace) -> dict[str, tf.Variable]:
    """Names by which a job can set each of several optimizers' rates, which TensorFlow would number."""
    used = {id(variable) for variable in traces.variables_in(train)}
    rates = {}
    for name, optimizer in models.optimizers_of(model).items():
        optimizer = getattr(optimizer, "inner_optimizer", optimizer)
        rate = getattr(optimizer, "_hyper", {}).get(
            "learning_rate", getattr(optimizer, "_learning_rate", None)
        )
        for variable in models.tensorflow_variables([rate]):
            if id(variable) in used:
                rates[re.sub(r"[^\w/]", "_", name, flags=re.ASCII) + "/learning_rate"] = variable
    return rates if len(rates) > 1 else {}
