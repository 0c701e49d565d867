"""How the tensors that a signature takes become the batch that Keras's step takes."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from . import _keras_models as models
from . import _keras_traces as traces


class Batch(NamedTuple):
    """Each part is a structure of tensors or of their tf.TensorSpec. Labels and weights may be None."""

    x: Any
    y: Any = None
    sample_weight: Any = None


def named_specs(name: str, example: Any, rows: int | None, floatx: str) -> Any:
    """A named tf.TensorSpec for each tensor in `example`."""
    if isinstance(example, Mapping):  # Such as a tokenizer's result, which is no dict.
        example = dict(example)
    tensors = tf.nest.flatten(example)
    is_flat_dict = isinstance(example, dict) and len(example) == len(tensors)
    specs = []
    for key, tensor in zip(sorted(example) if is_flat_dict else range(len(tensors)), tensors, strict=True):
        # TensorFlow takes only these characters in a name.
        label = name if len(tensors) == 1 else re.sub(r"[^A-Za-z0-9_./>-]", "_", f"{name}_{key}")
        if hasattr(tensor, "to_numpy"):  # A table or a column of pandas.
            tensor = tensor.to_numpy()
        if not hasattr(tensor, "dtype") or tf.TensorShape(tensor.shape).rank in (None, 0):
            raise ValueError(
                f"the example of {label} must be an array, a tensor or a tf.TensorSpec whose first axis is "
                f"the batch's, but is {tensor!r:.80}"
            )
        is_text = isinstance(tensor.dtype, np.dtype) and tensor.dtype.kind in "OSTU"
        dtype = tf.string if is_text else tf.as_dtype(tensor.dtype)
        # Keras narrows NumPy's default.
        specs.append(
            tf.TensorSpec((rows, *tensor.shape[1:]), floatx if dtype == tf.float64 else dtype, label)
        )
    return tf.nest.pack_sequence_as(example, specs)


def packed_for_step(model: Any, batch: Batch) -> Any:
    """What `fit` would pass to `train_step`."""
    x, y, weights = batch
    if weights is not None and tf.nest.is_nested(y) and models.is_keras_3(model):
        if not tf.nest.is_nested(weights):
            if weights.shape[1:] not in ([], [1]):
                raise ValueError(
                    "one sample_weight for several outputs must have one number for each row; "
                    "for weights of each timestep, give a sample_weight for each output"
                )
            weights = tf.nest.map_structure(lambda _: batch.sample_weight, y)
        elif len(tf.nest.flatten(weights)) != len(tf.nest.flatten(y)):
            raise ValueError("give one sample_weight for each output, in the same structure as y")
    return models.keras_of(model).utils.pack_x_y_sample_weight(x, y, weights)


class ClassWeights:
    """`fit`'s `class_weight`, by the rules of the model's own Keras."""

    def __init__(self, model: Any, class_weight: Mapping[Any, float]) -> None:
        try:
            self._weights = {int(label): float(weight) for label, weight in class_weight.items()}
        except (AttributeError, TypeError, ValueError) as error:
            raise ValueError(
                f"class_weight must be a dict from class numbers to weights, but is {class_weight!r:.80}"
            ) from error
        self._is_keras_3 = models.is_keras_3(model)
        self._floatx = models.keras_of(model).backend.floatx()
        if not self._is_keras_3 and sorted(self._weights) != list(range(len(self._weights))):
            raise ValueError(
                f"tf-keras needs a class_weight for each class from 0 on, but got {sorted(self._weights)}"
            )

    def check(self, specs: Batch) -> None:
        if specs.y is None:
            raise ValueError("class_weight needs labels; pass an example batch as y")
        if tf.nest.is_nested(specs.y):
            raise ValueError("class_weight is only for a model with a single output; use sample_weight")
        if specs.sample_weight is not None and self._is_keras_3:
            raise ValueError("Keras 3 cannot use class_weight and sample_weight at the same time")

    def applied_to(self, batch: Batch) -> Batch:
        weights = self._weights_of(self._classes_of(batch.y))
        if (given := batch.sample_weight) is not None:
            for _ in range(weights.shape.rank - given.shape.rank):
                given = given[..., None]
            weights = given * tf.cast(weights, given.dtype)
        return batch._replace(sample_weight=weights)

    @staticmethod
    def _classes_of(labels: tf.Tensor) -> tf.Tensor:
        def rounded(numbers: tf.Tensor) -> tf.Tensor:
            return tf.cast(tf.round(numbers) if numbers.dtype.is_floating else numbers, tf.int64)

        if labels.shape.rank < 2:
            return rounded(labels)
        if labels.shape[-1] is None:
            return tf.where(tf.shape(labels)[-1] > 1, tf.argmax(labels, -1), rounded(labels[..., 0]))
        return tf.argmax(labels, -1) if labels.shape[-1] > 1 else rounded(labels[..., 0])

    def _weights_of(self, classes: tf.Tensor) -> tf.Tensor:
        first, last = min(self._weights, default=0), max(self._weights, default=0)
        # A class without a weight counts once in Keras 3, and is an error in tf-keras.
        if self._is_keras_3:
            first, last = first - 1, last + 1
            classes = tf.clip_by_value(classes, first, last) - first
        table = [self._weights.get(label, 1.0) for label in range(first, last + 1)]
        return tf.gather(tf.constant(table, self._floatx), classes)


class Preprocessing:
    """A user's function from records to a batch. One for a single record is mapped over them."""

    # No other axis is likely to have this size.
    _PROBE_ROWS = 7919

    def __init__(self, model: Any, function: Callable[..., Any]) -> None:
        self._function = traces.converted(function)
        self._takes_training = "training" in inspect.signature(getattr(function, "call", function)).parameters
        try:
            self._check_takes_batches(model)
            self._is_mapped = False
        except Exception as of_batch:
            try:
                self._trace([])
            except Exception as of_record:
                of_record.add_note(f"That was for one record. For a batch, preprocess failed too: {of_batch}")
                raise of_record from None
            self._is_mapped = True

    def specs(self, rows: int | None) -> Batch:
        return Batch(**_specs_of(lambda records: _present(self(records, training=False)), [rows]))

    def __call__(self, records: tf.Tensor, training: bool, only_x: bool = False) -> Batch:
        def parts(strings: tf.Tensor) -> dict[str, Any]:
            batch = self._call(strings, training)
            return _present(Batch(batch.x) if only_x else batch)

        if self._is_mapped:
            of_one = _specs_of(parts, [])
            return Batch(**tf.map_fn(parts, records, fn_output_signature=of_one))
        return Batch(**tf.nest.map_structure(lambda part: _with_rows_of(records, part), parts(records)))

    def _call(self, strings: tf.Tensor, training: bool) -> Batch:
        result = (
            self._function(strings, training=training) if self._takes_training else self._function(strings)
        )
        # As in a tf.data.Dataset, only a tuple has labels.
        parts = result if isinstance(result, tuple) else (result,)
        if not 1 <= len(parts) <= 3 or parts[0] is None:
            raise ValueError("preprocess must give x, (x, y) or (x, y, sample_weight)")
        return Batch(*tf.nest.map_structure(_as_tensor, parts))

    def _trace(self, shape: list[int | None]) -> Any:
        return _specs_of(lambda strings: _present(self._call(strings, training=True)), shape)

    def _check_takes_batches(self, model: Any) -> None:
        """A function for one record may run on a batch too, and then cuts rows where it means fields."""
        self._trace([None])
        for spec in tf.nest.flatten(self._trace([self._PROBE_ROWS])):
            if isinstance(spec, tf.RaggedTensorSpec) and models.has_no_ragged_input(model):
                raise ValueError("it gives a ragged tensor, which the model does not take; call to_tensor()")
            if spec.shape.rank is not None and list(spec.shape[:1]) not in ([None], [self._PROBE_ROWS]):
                raise ValueError(f"it gives a tensor of shape {spec.shape} for {self._PROBE_ROWS} records")


def _present(batch: Batch) -> dict[str, Any]:
    return {name: part for name, part in batch._asdict().items() if part is not None}


def _as_tensor(value: Any) -> Any:
    return value if value is None or tf.is_tensor(value) else tf.convert_to_tensor(value)


def _specs_of(function: Callable[[tf.Tensor], Any], shape: list[int | None]) -> Any:
    """Those of what the function gives for strings of that shape."""
    outputs = traces.trace(function, tf.TensorSpec(shape, tf.string)).structured_outputs
    return tf.nest.map_structure(tf.type_spec_from_value, outputs)


def _with_rows_of(records: tf.Tensor, part: Any) -> Any:
    """Fails a step in which rows were dropped or added, after which labels could meet the wrong inputs.

    It also shows replicas that the tensor has the batch's rows, whatever ops have made it.
    """
    rows = part.nrows(tf.int32) if isinstance(part, tf.RaggedTensor) else tf.shape(part)[0]
    wanted = tf.shape(records)[0]
    message = "preprocess must give a row for each record, but gave these rows for these records:"
    with tf.control_dependencies([tf.Assert(rows == wanted, [message, rows, wanted])]):
        if not isinstance(part, tf.Tensor):
            return tf.identity(part)
        result = tf.reshape(part, tf.concat([[wanted], tf.shape(part)[1:]], 0))
    result.set_shape(part.shape)
    return result
