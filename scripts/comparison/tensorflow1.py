"""TensorFlow 1 SavedModels of the kinds that are commonly served."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow
from numpy.typing import NDArray
from tf_keras.src.layers.rnn import legacy_cells
from tf_keras.src.legacy_tf_layers import convolutional, normalization

from comparison.arrays import floats, ints, write_example

tf = tensorflow.compat.v1

Feed = Callable[[NDArray[Any]], Any]


def feature_columns(feed: Feed, scratch: Path) -> list[Any]:
    """Parsed examples, a vocabulary file, and partitioned embeddings."""
    (scratch / "words.txt").write_text("to\nbe\nor\n")
    columns = tf.feature_column
    words = columns.categorical_column_with_vocabulary_file(
        "words", str(scratch / "words.txt"), num_oov_buckets=2
    )
    age = columns.numeric_column("age")
    ages = columns.bucketized_column(age, [10, 30])
    wide = [words, ages, columns.crossed_column([words, ages], 11)]
    hashed = columns.categorical_column_with_hash_bucket("words", 9)
    deep = [age, columns.embedding_column(hashed, 3), columns.indicator_column(words)]
    examples = [tf.train.Example() for _ in range(3)]
    for i, example in enumerate(examples):
        example.features.feature["words"].bytes_list.value.extend([b"be", b"not", b"or"][i:])
        example.features.feature["age"].float_list.value.append(17.0 * i + 1)
    serialized = np.array([example.SerializeToString(deterministic=True) for example in examples])
    features = tf.parse_example(feed(serialized), columns.make_parse_example_spec(wide + deep))
    with tf.variable_scope("model", partitioner=tf.fixed_size_partitioner(2)):
        return [columns.linear_model(features, wide), columns.input_layer(features, deep)]


def recurrent_training(feed: Feed, _: Path) -> list[Any]:
    """A dynamic RNN over sequences of unequal lengths, and a step of each optimizer."""
    table = tf.get_variable("table", [5, 3])
    embedded = tf.nn.embedding_lookup(table, feed(ints(2, 4)))
    cell = legacy_cells.MultiRNNCell([legacy_cells.LSTMCell(3), legacy_cells.GRUCell(2)])
    outputs, _ = tf.nn.dynamic_rnn(cell, embedded, feed(np.array([4, 2], np.int32)), dtype=tf.float32)
    results = [outputs, *map(tf.convert_to_tensor, tf.gradients(tf.sin(outputs), tf.trainable_variables()))]
    for name in ["GradientDescent", "Adam", "Adagrad", "Adadelta", "RMSProp", "Ftrl", "ProximalAdagrad"]:
        weights = tf.get_variable(name, [5, 3])
        loss = tf.reduce_sum(tf.sin(tf.gather(weights, feed(ints(4)))))
        with tf.control_dependencies([getattr(tf.train, f"{name}Optimizer")(0.1).minimize(loss)]):
            results.append(weights.read_value() + 0)
    return results


def speech(feed: Feed, _: Path) -> list[Any]:
    """Connectionist temporal classification: its loss, and its decoders."""
    logits, lengths = feed(floats(7, 2, 4) * 3), feed(np.array([7, 5], np.int32))
    labels = tf.sparse.from_dense(feed(np.array([[1, 1, 2], [2, 1, 0]], np.int32)))
    loss = tf.nn.ctc_loss(labels, logits, lengths)
    (greedy,), greedy_score = tf.nn.ctc_greedy_decoder(logits, lengths)
    paths, scores = tf.nn.ctc_beam_search_decoder(logits, lengths, beam_width=5, top_paths=2)
    decoded = [tf.sparse.to_dense(path, -1) for path in [greedy, *paths]]
    return [loss, *tf.gradients(loss, logits), greedy_score, scores, *decoded]


def detector(feed: Feed, _: Path) -> list[Any]:
    features = convolutional.conv2d(feed(floats(1, 8, 8, 3)), 5, 3, activation=tf.nn.relu6)
    features = tf.nn.lrn(normalization.batch_normalization(features))
    boxes, scores = tf.split(tf.sigmoid(tf.reshape(features, [-1, 5])), [4, 1], 1)
    kept = tf.gather(boxes, tf.image.non_max_suppression(boxes, scores[:, 0], 4))
    crops = tf.image.crop_and_resize(features, kept, tf.zeros(tf.shape(kept)[:1], tf.int32), [2, 2])
    return [tf.map_fn(lambda crop: tf.cond(crop[0, 0, 0] > 0, lambda: crop, lambda: -crop), crops)]


def export_tensorflow1(folder: Path) -> None:
    tf.disable_v2_behavior()
    for build in feature_columns, recurrent_training, speech, detector:
        inputs: dict[Any, NDArray[Any]] = {}

        def feed(value: NDArray[Any], inputs: dict[Any, NDArray[Any]] = inputs) -> Any:
            placeholder = tf.placeholder(tf.constant(value).dtype, [None, *value.shape[1:]])
            inputs[placeholder] = value
            return placeholder

        with tf.Graph().as_default(), tf.Session() as session, tempfile.TemporaryDirectory() as scratch:
            tf.set_random_seed(1)
            outputs = {f"y{i}": y for i, y in enumerate(build(feed, Path(scratch)))}
            session.run([tf.global_variables_initializer(), tf.tables_initializer()])
            for variable in tf.trainable_variables():
                variable.load(floats(*variable.shape.as_list()), session)
            named = {f"x{i}": x for i, x in enumerate(inputs)}
            model = folder / build.__name__
            tf.saved_model.simple_save(session, str(model), named, outputs, tf.tables_initializer())
            write_example(model, {name: inputs[x] for name, x in named.items()}, session.run(outputs, inputs))
