"""Writes the benchmark's graphs, models and inputs into a folder: workloads.py CACHE."""

import gzip
import itertools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from growth import NODE_COUNTS, WORKER_COUNTS
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from train_tensorflow import Classifier

FLOAT = tf.float32.as_datatype_enum
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
TRAINING_ROWS = 12_800
KERNEL_SHAPES: dict[str, list[tuple[int, ...]]] = {
    "mlp": [(784, 256), (256, 10)],
    "cnn": [(3, 3, 1, 32), (3, 3, 32, 64), (3136, 128), (128, 10)],
}


def random(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def random_kernel(*shape: int) -> Any:
    return random(*shape) * np.float32(np.prod(shape[:-1]) ** -0.5)


def on_task(task: int) -> Any:
    return tf.device(f"/job:worker/task:{task}")


def one_op(x: Any) -> None:
    tf.add(x, 1.0, name="y")


def chain_1000(x: Any) -> None:
    # Each op reads the feed, and no algebraic rule shortens the alternation.
    value = x
    for _ in range(500):
        value = tf.maximum(x - value, x)
    tf.identity(value, name="y")


def small_mlp(x: Any) -> None:
    for rows, columns in [(64, 128), (128, 128), (128, 1)]:
        x = tf.tanh(tf.nn.bias_add(x @ random_kernel(rows, columns), random(columns) / 10))
    tf.identity(x, name="y")


def remote_op(x: Any) -> None:
    with on_task(1):
        one_op(x)


def ping_pong_100(x: Any) -> None:
    value = x
    for hop in range(1, 101):
        with on_task(hop % 2):
            value = tf.maximum(x - value, x)
    tf.identity(value, name="y")


def transfer_64mib(x: Any) -> None:
    with on_task(1):
        filled = tf.fill([16 << 20], x)
    with on_task(0):
        tf.reduce_max(filled, name="y")


def transformer_encoder() -> Any:
    """Four layers of width 256, with four heads, on 128 tokens."""
    layers = keras.layers
    value = tokens = keras.Input((128, 256))
    for _ in range(4):
        value = layers.LayerNormalization()(value + layers.MultiHeadAttention(4, 64)(value, value))
        value = layers.LayerNormalization()(value + layers.Dense(256)(layers.Dense(1024, "gelu")(value)))
    return keras.Model(tokens, layers.GlobalAveragePooling1D()(value))


def lstm() -> Any:
    """256 units over 100 steps of 128 features."""
    sequence = keras.Input((100, 128))
    return keras.Model(sequence, keras.layers.Dense(10)(keras.layers.LSTM(256)(sequence)))


def write_growth(cache: Path) -> None:
    """Built node by node, since TensorFlow's Python API would take a minute."""

    def write(name: str, nodes: list[tuple[str, str, list[str], int]]) -> None:
        graph = tf.compat.v1.GraphDef()
        graph.node.add(name="x", op="Placeholder").attr["dtype"].type = FLOAT
        for node, op, inputs, task in nodes:
            added = graph.node.add(name=node, op=op, input=inputs, device=f"/job:worker/task:{task}")
            added.attr["T"].type = FLOAT
            if op == "AddN":
                added.attr["N"].i = len(inputs)
        (cache / f"{name}.pb").write_bytes(graph.SerializeToString())

    for count in NODE_COUNTS:
        names = ["x", *(f"node_{index}" for index in range(count - 2)), "y"]
        links = enumerate(itertools.pairwise(names))
        write(
            f"nodes_{count}",
            [(node, ("Sub", "Maximum")[index % 2], ["x", last], 0) for index, (last, node) in links],
        )
    for count in WORKER_COUNTS:
        parts = [(f"part_{task}", "Square", ["x"], task) for task in range(count)]
        write(f"workers_{count}", [*parts, ("y", "AddN", [part[0] for part in parts], 0)])


def write_feed(stem: Path, array: Any) -> None:
    np.save(stem.with_suffix(".npy"), array)
    stem.with_suffix(".tensor").write_bytes(tf.make_tensor_proto(array).SerializeToString())


def write_graph(cache: Path, build: Callable[[Any], None], feed: Any) -> None:
    with tf.Graph().as_default() as graph:
        build(tf.compat.v1.placeholder(tf.float32, feed.shape, "x"))
    (cache / f"{build.__name__}.pb").write_bytes(graph.as_graph_def().SerializeToString())
    write_feed(cache / build.__name__, feed)


def write_frozen(cache: Path, name: str, model: Any) -> None:
    """Constant weights let TensorFlow's optimiser fold and fuse all that it can."""
    shape = model.input_shape[1:]
    # Untrained statistics would let the activations vanish, and any two answers agree.
    normalizers = [layer for layer in model.layers if isinstance(layer, keras.layers.BatchNormalization)]
    for layer in normalizers:
        layer.momentum = 0.0
    if normalizers:
        model(random(2, *shape), training=True)
    function = tf.function(lambda x: model(x, training=False), autograph=False)
    concrete = function.get_concrete_function(tf.TensorSpec([None, *shape], name="x"))
    frozen = convert_variables_to_constants_v2(concrete, lower_control_flow=False)
    graph = frozen.graph.as_graph_def()
    graph.node.add(name="y", op="Identity", input=[frozen.outputs[0].name]).attr["T"].type = FLOAT
    (cache / f"{name}.pb").write_bytes(graph.SerializeToString())
    for batch in (1, 32):
        write_feed(cache / f"{name}_{batch}", random(batch, *shape))


def write_training(cache: Path) -> None:
    for name, rank, row in [("images", 3, (28, 28)), ("labels", 1, ())]:
        data = gzip.decompress((FASHION_MNIST / f"train-{name}-idx{rank}-ubyte.gz").read_bytes())
        rows = np.frombuffer(data, np.uint8, offset=4 + 4 * rank).reshape(-1, *row)
        np.save(cache / f"{name}.npy", rows[:TRAINING_ROWS])
    inputs = [tf.TensorSpec([None, 28, 28], tf.uint8, "x"), tf.TensorSpec([None], tf.uint8, "y")]
    for name, shapes in KERNEL_SHAPES.items():
        arrays = [array for shape in shapes for array in (random_kernel(*shape), random(shape[-1]) / 100)]
        np.savez(cache / f"{name}.npz", *arrays)
        model = Classifier(arrays)
        tf.saved_model.save(model, str(cache / name), {"train": tf.function(model.step, inputs)})


def write_encoder(cache: Path) -> None:
    """The transformer between an embedding of 8,000 words and ten classes, with a step of AdamW."""
    embedding, head = keras.layers.Embedding(8000, 256), keras.layers.Dense(10)
    model = keras.Sequential([keras.Input((128,), dtype="int32"), embedding, transformer_encoder(), head])
    optimizer = keras.optimizers.AdamW()
    optimizer.build(model.trainable_variables)

    def step(x: Any, y: Any) -> dict[str, Any]:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x, training=True)))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return {"loss": loss}

    root = tf.Module()
    root.variables_used = [variable.value for variable in model.variables + optimizer.variables]
    inputs = [tf.TensorSpec([None, 128], tf.int32, "x"), tf.TensorSpec([None], tf.int32, "y")]
    tf.saved_model.save(root, str(cache / "encoder"), {"train": tf.function(step, inputs)})
    draw = np.random.default_rng(0)
    np.savez(cache / "sentences.npz", x=draw.integers(0, 8000, (320, 128)), y=draw.integers(0, 10, 320))


def main(cache: Path) -> None:
    keras.utils.set_random_seed(1)
    for build in (one_op, chain_1000, remote_op, ping_pong_100, transfer_64mib):
        write_graph(cache, build, np.float32(1.5))
    write_graph(cache, small_mlp, random(1, 64))
    write_growth(cache)
    write_training(cache)
    write_encoder(cache)
    write_frozen(cache, "lstm", lstm())
    write_frozen(cache, "transformer", transformer_encoder())
    untrained = {"weights": None, "classifier_activation": None}
    write_frozen(cache, "mobilenet_v2", keras.applications.MobileNetV2(**untrained))
    write_frozen(cache, "resnet50", keras.applications.ResNet50(**untrained))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
