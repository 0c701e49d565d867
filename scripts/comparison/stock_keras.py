"""Stock Keras layers, losses, metrics and optimizers, forward and backward, several to a SavedModel."""

import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from comparison.arrays import floats, ints, write_example
from comparison.layers import LAYERS

CASES_IN_A_MODEL = 25


class Case(NamedTuple):
    function: Callable[..., Any]
    inputs: list[NDArray[Any]]
    state: Sequence[Any] = ()  # Tables and variables that tracing does not notice.


def with_gradients(function: Callable[..., Any], owner: Any = None) -> Callable[..., Any]:
    """Adds to the results their gradients by the inputs and by the weights of `owner`."""

    def differentiated(*inputs: tf.Tensor) -> Any:
        sources = [x for x in inputs if x.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            results = tf.nest.flatten(function(*inputs), expand_composites=True)
            terms = [tf.reduce_sum(tf.sin(tf.cast(y, tf.float32))) for y in results if y.dtype.is_floating]
        sources += getattr(owner, "trainable_weights", [])
        try:
            gradients = tape.gradient(terms, sources) if terms and sources else []
        except LookupError:  # One of its ops has no gradient.
            gradients = []
        results += [tf.convert_to_tensor(g) for g in gradients if g is not None]
        return [tf.cast(y, tf.float32) if y.dtype.is_floating else y for y in results]

    return differentiated


def layer_case(keras: Any, name: str, arguments: Any, inputs: list[NDArray[Any]]) -> Case:
    layer = getattr(keras.layers, name)(**(arguments(keras) if callable(arguments) else arguments))

    def call(*xs: Any, **options: Any) -> Any:
        if name.endswith("Attention") and name not in ("Attention", "AdditiveAttention"):
            return layer(*xs, use_causal_mask=True, **options)
        return layer(list(xs) if len(xs) > 1 else xs[0], **options)

    def train_and_infer(*xs: tf.Tensor) -> Any:
        try:
            return call(*xs, training=True), call(*xs)
        except TypeError:
            return call(*xs)

    if hasattr(layer, "adapt") and name != "Discretization":
        layer.adapt(tf.constant(inputs[0]))
    parts = layer._flatten_layers()
    tables = tuple(part.lookup_table for part in parts if hasattr(part, "lookup_table"))
    return Case(with_gradients(train_and_infer, layer), inputs, tables)


def labelled_inputs(name: str) -> list[NDArray[Any]]:
    scores = floats(4, 3, low=0.05, high=0.95)
    if name == "CTC":
        return [ints(2, 3, high=3) + 1, floats(2, 8, 5)]
    if name.startswith("Sparse") or name == "Circle":
        return [ints(4, high=3), scores]
    return [np.eye(3, dtype=np.float32)[ints(4, high=3)], scores]


def loss_case(kind: type) -> Case:
    return Case(with_gradients(kind()), labelled_inputs(kind.__name__))


def metric_case(kind: type) -> Case:
    name = kind.__name__
    if name.endswith("IoU") and name != "BinaryIoU":
        metric = kind(3) if "Mean" in name else kind(3, [0, 1])
    else:
        metric = kind(0.5) if "At" in name else kind()
    return Case(lambda labels, scores: metric(labels, scores), labelled_inputs(name))


def optimizer_case(keras: Any, make: Callable[[], Any]) -> Case:
    """Two steps, with both dense and sparse gradients."""
    table, matrix = (keras.layers.Layer().add_weight(name="w", shape=shape) for shape in [(5, 3), (3, 2)])
    optimizer = make()

    def train(rows: tf.Tensor) -> Any:
        for _ in range(2):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.sin(tf.gather(table, rows) @ tf.convert_to_tensor(matrix) + 1))
            optimizer.apply_gradients(zip(tape.gradient(loss, [table, matrix]), [table, matrix], strict=True))
        return tf.identity(table), tf.identity(matrix)

    return Case(train, [ints(4)], getattr(optimizer, "_weights", ()))


def classes(module: Any, base: type) -> list[type]:
    found = [kind for kind in vars(module).values() if isinstance(kind, type) and issubclass(kind, base)]
    return [kind for kind in dict.fromkeys(found) if kind is not base]


def makers(keras: Any) -> Iterator[tuple[str, Callable[..., Case], tuple[Any, ...]]]:
    for label, arguments, *inputs in LAYERS:
        name = label.split("_")[0]
        if name == "Activation" and not hasattr(keras.activations, arguments["activation"]):
            continue
        if hasattr(keras.layers, name):
            yield label, layer_case, (keras, name, arguments, inputs)
    for kind in classes(keras.losses, keras.losses.Loss):
        yield f"loss_{kind.__name__}", loss_case, (kind,)
    for kind in classes(keras.metrics, keras.metrics.Metric):
        yield f"metric_{kind.__name__}", metric_case, (kind,)
    optimizers: dict[str, Any] = {
        f"optimizer_{k.__name__}": k for k in classes(keras.optimizers, keras.optimizers.Optimizer)
    }
    if keras.__name__ == "tf_keras":
        legacy = keras.optimizers.legacy
        optimizers |= {f"legacy_{k.__name__}": k for k in classes(legacy, legacy.Optimizer)}
    schedule = keras.optimizers.schedules.CosineDecayRestarts(0.1, 3)
    optimizers["optimizer_LossScaleOptimizer"] = lambda: keras.mixed_precision.LossScaleOptimizer(
        keras.optimizers.SGD()
    )
    optimizers["optimizer_nesterov"] = lambda: keras.optimizers.SGD(schedule, 0.9, True, global_clipnorm=0.1)
    optimizers["optimizer_amsgrad"] = lambda: keras.optimizers.Adam(amsgrad=True, use_ema=True, clipnorm=0.1)
    for label, make in optimizers.items():
        yield label, optimizer_case, (keras, make)


class Bundle:
    """Cases that go into one signature."""

    def __init__(self) -> None:
        self.module = tf.Module()
        self.module.state = []
        self.functions: dict[str, Any] = {}
        self.inputs: dict[str, NDArray[Any]] = {}
        self.expected: dict[str, Any] = {}

    def add(self, label: str, case: Case) -> None:
        tensors = [tf.constant(x) for x in case.inputs]
        specs = [tf.TensorSpec([None, *x.shape[1:]], x.dtype) for x in tensors]
        function = tf.function(case.function, autograph=label.startswith(("metric", "optimizer")))
        concrete = function.get_concrete_function(*specs)
        variables = [*concrete.variables, *(v for v in case.state if isinstance(v, tf.Variable))]
        before = [variable.numpy() for variable in variables]
        results = tf.nest.flatten(concrete(*tensors))
        for variable, value in zip(variables, before, strict=True):
            variable.assign(value)
        self.module.state += [*variables, *case.state]
        self.functions[label] = concrete, specs, case
        self.inputs |= {f"{label}_in{i}".lower(): x for i, x in enumerate(case.inputs)}
        self.expected |= {f"{label}_{i}": y.numpy() for i, y in enumerate(results)}

    def save(self, model: Path) -> None:
        def serve(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
            rest = iter(inputs)
            results = [f(*(next(rest) for _ in specs)) for f, specs, _ in self.functions.values()]
            return dict(zip(self.expected, tf.nest.flatten(results), strict=True))

        specs = [spec for _, some, _ in self.functions.values() for spec in some]
        named = [tf.TensorSpec.from_spec(*pair) for pair in zip(specs, self.inputs, strict=True)]
        signature = tf.function(serve, input_signature=named, autograph=False)
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(self.module, str(model), signature, options)
        write_example(model, self.inputs, self.expected)


def export(keras: Any, folder: Path) -> None:
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    tf.get_logger().setLevel("ERROR")
    keras.utils.set_random_seed(0)
    cases = list(makers(keras))
    for start in range(0, len(cases), CASES_IN_A_MODEL):
        bundle = Bundle()
        for label, make, arguments in cases[start : start + CASES_IN_A_MODEL]:
            try:
                bundle.add(label, make(*arguments))
            except Exception as error:  # Whatever TensorFlow cannot do gives nothing to compare with.
                print(f"TensorFlow cannot run {label}: {str(error).strip()[-200:]!r}", file=sys.stderr)
        bundle.save(folder / f"from_{cases[start][0]}")


def export_keras3(folder: Path) -> None:
    export(importlib.import_module("keras"), folder)


def export_keras2(folder: Path) -> None:
    export(importlib.import_module("tf_keras"), folder)
