"""Writes a case's arrays as records, with the function that a user would write to read them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from comparison.training_case import Case

_Columns = list[Any]  # An array for each tensor of the batch, whose first axis is the rows.
_Format = tuple[list[bytes], Callable[[Any], _Columns]]


def _type_of(column: Any) -> Any:
    return {"f": tf.float32, "i": tf.int64, "U": tf.string}[column.dtype.kind]


def examples(columns: _Columns, one_by_one: bool) -> _Format:
    def example(row: int) -> bytes:
        message = tf.train.Example()
        for i, column in enumerate(columns):
            feature, values = message.features.feature[str(i)], np.ravel(column[row]).tolist()
            if column.dtype.kind == "U":
                feature.bytes_list.value.extend(value.encode() for value in values)
            else:
                (feature.float_list if column.dtype.kind == "f" else feature.int64_list).value.extend(values)
        return bytes(message.SerializeToString(deterministic=True))

    features = {
        str(i): tf.io.FixedLenFeature(each.shape[1:], _type_of(each)) for i, each in enumerate(columns)
    }

    def parse(strings: Any) -> _Columns:
        parsed = (tf.io.parse_single_example if one_by_one else tf.io.parse_example)(strings, features)
        return [parsed[name] for name in features]

    return [example(row) for row in range(len(columns[0]))], parse


def lines(columns: _Columns, one_by_one: bool) -> _Format:
    """Comma-separated values."""
    cells = [column.reshape(len(column), -1) for column in columns]
    defaults = [tf.zeros([1], _type_of(each)) for each in cells for _ in range(each.shape[1])]

    def parse(strings: Any) -> _Columns:
        fields = iter(tf.io.decode_csv(tf.strings.strip(strings), defaults))
        parsed = []
        for column, flat in zip(columns, cells, strict=True):
            own = [next(fields) for _ in range(flat.shape[1])]
            shape = column.shape[1:] if one_by_one else (-1, *column.shape[1:])
            parsed.append(tf.reshape(tf.stack(own, axis=0 if one_by_one else 1), shape))
        return parsed

    rows = [[cell for each in cells for cell in each[row].tolist()] for row in range(len(columns[0]))]
    return [(",".join(map(str, row)) + "\n").encode() for row in rows], parse


def raw(columns: _Columns, one_by_one: bool) -> _Format:
    """Each row's numbers as float32. There may be no text."""
    table = np.concatenate([column.reshape(len(column), -1) for column in columns], 1).astype("<f4")

    def parse(strings: Any) -> _Columns:
        numbers = tf.io.decode_raw(strings, tf.float32)
        parsed, start = [], 0
        for column in columns:
            end = start + column[0].size
            own = numbers[start:end] if one_by_one else numbers[:, start:end]
            parsed.append(tf.reshape(own, column.shape[1:] if one_by_one else (-1, *column.shape[1:])))
            start = end
        return parsed

    return [row.tobytes() for row in table], parse


def read_from_records(
    case: Case, write: Callable[[_Columns, bool], _Format], one_by_one: bool, augments: bool
) -> None:
    """If it `augments`, training halves the inputs that are floats."""
    parts = (case.x, case.y, case.sample_weight)
    batch = parts[: 3 if case.sample_weight is not None else 2 if case.y is not None else 1]
    columns = tf.nest.flatten(batch)
    case.records, parse = write(columns, one_by_one)

    def augmented(x: Any) -> Any:
        return tf.nest.map_structure(lambda each: each / 2 if each.dtype == "float32" else each, x)

    def plain(strings: Any) -> Any:
        typed = [
            tensor if column.dtype.kind == "U" else tf.cast(tensor, column.dtype)
            for tensor, column in zip(parse(strings), columns, strict=True)
        ]
        return tf.nest.pack_sequence_as(batch, typed)

    def augmenting(strings: Any, training: bool) -> Any:
        x, *others = plain(strings)
        return (augmented(x) if training else x, *others)

    case.preprocess = augmenting if augments else plain
    case.training_x = augmented(case.x) if augments else None
