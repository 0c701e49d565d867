"""The data of the `read_*` rows, a model for each that only sums it up, and tf.data's side.

reading.py write CACHE                 writes the data and the models
reading.py serve CACHE FORMAT TUNING   reads epochs as tensorflow_driver.cc takes steps
"""

import json
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from sources import CLASSES, COLUMNS, PHOTO_SIZE, SHARDS, SOURCES

AUTOTUNE = tf.data.AUTOTUNE
SHUFFLE_BUFFER = 10_000
BLOCK_ROWS = 2048
FEATURES = {
    "x": tf.io.FixedLenFeature([len(COLUMNS)], tf.float32),
    "y": tf.io.FixedLenFeature([], tf.int64),
}


class Tally(tf.Module):  # type: ignore[misc]
    """Sums over all rows that do not depend on their order, but do on each value and its label."""

    def __init__(self) -> None:
        super().__init__()
        self.sums = tf.Variable(tf.zeros([2], tf.float64))

    def add(self, x: Any, y: Any) -> dict[str, Any]:
        size = tf.cast(tf.reduce_mean(x, axis=list(range(1, x.shape.rank))), tf.float64)
        sums = self.sums.assign_add([tf.reduce_sum(size), tf.reduce_sum(size * tf.cast(y, tf.float64))])
        return {"values": sums[0], "labelled": sums[1]}

    def parse_and_add(self, records: Any) -> dict[str, Any]:
        return self.add(**tf.io.parse_example(records, FEATURES))


def table_shard(random: np.random.Generator, rows: int) -> tuple[Any, Any]:
    """The values grow with the label, so that a row with another's label changes the sums."""
    y = random.integers(2, size=rows)
    return (random.gamma(2, 10, size=(rows, len(COLUMNS))) * (1 + y[:, None])).round(4), y


def write_csv(path: Path, x: Any, y: Any) -> None:
    header = ",".join([*COLUMNS, "label"])
    formats = ["%.4f"] * len(COLUMNS) + ["%d"]
    np.savetxt(path, np.column_stack([x, y]), formats, ",", header=header, comments="")


def write_records(path: Path, x: Any, y: Any) -> None:
    example = tf.train.Example()
    with tf.io.TFRecordWriter(str(path)) as writer:
        for values, label in zip(x.tolist(), y.tolist(), strict=True):
            example.features.feature["x"].float_list.value[:] = values
            example.features.feature["y"].int64_list.value[:] = [label]
            writer.write(example.SerializeToString())


def write_photos(folder: Path, random: np.random.Generator, count: int) -> None:
    """Parts of a picture with detail at every scale, which makes files as large as photos."""
    noise = [random.normal(size=(side, side, 3)) / side**0.3 for side in (8, 32, 128, 512)]
    scene: Any = 50 * sum(tf.image.resize(layer, (1024, 1024), "bicubic").numpy() for layer in noise)
    for index in range(count):
        label, top, left = index % CLASSES, random.integers(500), random.integers(500)
        pixels = (scene[top : top + 375, left : left + 500] + 80 + 10 * label).clip(0, 255)
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        packed = tf.io.encode_jpeg(pixels.astype(np.uint8), quality=90).numpy()
        (folder / str(label) / f"{index}.jpg").write_bytes(packed)


def write(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    random = np.random.default_rng(1)
    write_photos(folder / "photos", random, SOURCES["jpeg"].rows)
    for shard in range(SHARDS):
        write_csv(folder / f"{shard}.csv", *table_shard(random, SOURCES["csv"].rows // SHARDS))
        write_records(folder / f"{shard}.tfrecord", *table_shard(random, SOURCES["tfrecord"].rows // SHARDS))
    label = tf.TensorSpec([None], tf.int32)
    for name, method, inputs in [
        ("csv", "add", [tf.TensorSpec([None, len(COLUMNS)]), label]),
        ("tfrecord", "parse_and_add", [tf.TensorSpec([None], tf.string)]),
        ("jpeg", "add", [tf.TensorSpec([None, *PHOTO_SIZE, 3]), label]),
    ]:
        tally = Tally()
        train = tf.function(getattr(tally, method), input_signature=inputs)
        tf.saved_model.save(tally, str(folder / f"{name}_model"), {"train": train})


def shuffled_batches(
    files: Path, open_file: Callable[[Any], Any], parse: Callable[[Any], Any], batch_size: int, tuning: str
) -> Any:
    """tf.data pays for each element at each stage, so a shuffle by blocks, as Troupe's is, can be faster."""
    shards = tf.data.Dataset.list_files(str(files))
    if tuning == "rows":
        rows = shards.interleave(open_file, SHARDS, block_length=64)  # Threads only slow this down.
        return rows.shuffle(SHUFFLE_BUFFER).batch(batch_size).map(parse, AUTOTUNE)

    def mix(x: Any, y: Any) -> tuple[Any, Any]:
        order = tf.random.shuffle(tf.range(tf.shape(y)[0]))
        return tf.gather(x, order), tf.gather(y, order)

    blocks = shards.interleave(lambda path: open_file(path).batch(BLOCK_ROWS), SHARDS, 1, AUTOTUNE)
    return blocks.map(parse, AUTOTUNE).rebatch(SHARDS * BLOCK_ROWS).map(mix, AUTOTUNE).rebatch(batch_size)


def csv_pipeline(folder: Path, batch_size: int, tuning: str) -> Any:
    def parse(lines: Any) -> tuple[Any, Any]:
        *x, y = tf.io.decode_csv(lines, [[0.0]] * len(COLUMNS) + [[0]])
        return tf.stack(x, axis=1), y

    def open_file(path: Any) -> Any:
        return tf.data.TextLineDataset(path).skip(1)

    return shuffled_batches(folder / "*.csv", open_file, parse, batch_size, tuning)


def tfrecord_pipeline(folder: Path, batch_size: int, tuning: str) -> Any:
    def parse(records: Any) -> tuple[Any, Any]:
        parsed = tf.io.parse_example(records, FEATURES)
        return parsed["x"], parsed["y"]

    def open_file(path: Any) -> Any:
        return tf.data.TFRecordDataset(path, buffer_size=1 << 20)

    return shuffled_batches(folder / "*.tfrecord", open_file, parse, batch_size, tuning)


def jpeg_pipeline(folder: Path, batch_size: int, tuning: str) -> Any:
    def load(path: Any, label: Any) -> tuple[Any, Any]:
        return tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(path), 3), PHOTO_SIZE), label

    paths = sorted(folder.glob("photos/*/*.jpg"))
    files = tf.data.Dataset.from_tensor_slices((list(map(str, paths)), [int(p.parent.name) for p in paths]))
    return files.shuffle(len(paths)).map(load, AUTOTUNE).batch(batch_size)


def serve(folder: Path, name: str, tuning: str) -> None:
    pipeline = {"csv": csv_pipeline, "tfrecord": tfrecord_pipeline, "jpeg": jpeg_pipeline}[name]
    options = tf.data.Options()
    options.deterministic = False
    batches = pipeline(folder, SOURCES[name].batch_size, tuning).prefetch(AUTOTUNE).with_options(options)
    tally = Tally()

    # The loop is in the graph, so that Python's cost a batch is not counted against TensorFlow.
    def epoch() -> None:
        for x, y in batches:
            tally.add(x, y)

    compiled = tf.function(epoch)
    compiled()
    print(json.dumps({"answer": tally.sums.numpy().tolist()}), flush=True)
    for line in sys.stdin:
        start = time.perf_counter()
        for _ in range(int(line)):
            compiled()
        print((time.perf_counter() - start) * 1e6 / int(line), flush=True)


if __name__ == "__main__":
    {"write": write, "serve": serve}[sys.argv[1]](Path(sys.argv[2]) / "sources", *sys.argv[3:])  # type: ignore[operator]
