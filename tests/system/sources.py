"""Writes tables, records and pictures for jobs, without TensorFlow or Pillow."""

import struct
import zlib

import numpy as np
from text_graphs import node
from training import FLOAT, INT, constant, linear_model, shape

COLUMNS = ["age", "income", "visits", "größe"]


def table_text(x, y, order=range(5), delimiter=","):
    """The columns are COLUMNS and then "y", in that order."""
    rows = [[*COLUMNS, "y"], *([repr(float(value)) for value in row] for row in np.hstack([x, y]))]
    return "".join(delimiter.join(row[i] for i in order) + "\n" for row in rows)


def table_inputs(file):
    return f'input {{ name: "x" file: "{file}" column: {COLUMNS} }} input {{ name: "y" file: "{file}" }}'


def crc32c_table():
    table = np.arange(256)
    for _ in range(8):
        table = table >> 1 ^ (table & 1) * 0x82F63B78
    return table.tolist()


CRC32C_TABLE = crc32c_table()


def checked(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = CRC32C_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def tfrecords(rows):
    """A record of each row's own bytes."""
    return b"".join(checked(struct.pack("<Q", row.nbytes)) + checked(row.tobytes()) for row in rows)


def png(pixels):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    height, width, _ = pixels.shape
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
        + chunk(b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels)))
        + chunk(b"IEND")
    )


def linear_model_behind(width, *nodes):
    """The linear model, with those of `nodes` that are called "x" or "y" in place of its inputs."""
    replaced = tuple(text[: text.index(" op:")] for text in nodes)
    kept = [line for line in linear_model(width).splitlines(keepends=True) if not line.startswith(replaced)]
    return "".join([*nodes, *kept])


def records_model():
    """Takes "records" of five floats, of which the last is the target."""
    return linear_model_behind(
        4,
        node("records", "Placeholder", dtype="type: DT_STRING", shape="shape " + shape(-1)),
        node("floats", "DecodeRaw", "records", out_type=FLOAT),
        constant("sizes", [4, 1]),
        constant("last", 1),
        node("parts", "SplitV", "floats", "sizes", "last", T=FLOAT, Tlen=INT, num_split="i: 2"),
        node("x", "Identity", "parts:0", T=FLOAT),
        node("y", "Identity", "parts:1", T=FLOAT),
    )


def pictures_model():
    """Takes "pictures" of 2 by 2 pixels, and "y"."""
    return linear_model_behind(
        12,
        node("pictures", "Placeholder", dtype=FLOAT, shape="shape " + shape(-1, 2, 2, 3)),
        constant("flat_shape", [-1, 12]),
        constant("scale", 1 / 255),
        node("flat", "Reshape", "pictures", "flat_shape", T=FLOAT),
        node("x", "Mul", "flat", "scale", T=FLOAT),
    )


def write_job_with(folder, inputs, settings, *, model=None, evaluated=None):
    """Writes job.textproto and its model. It evaluates on `inputs`, unless others are given."""
    (folder / "model.pbtxt").write_text(model or linear_model())
    (folder / "job.textproto").write_text(
        f'model: "model.pbtxt" init: "init"\ntrain {{ fetch: "loss" target: "train"\n{inputs} }}\n'
        f'evaluate {{ fetch: "loss"\n{evaluated or inputs} }}\n{settings}\n'
    )
    return "job.textproto"
