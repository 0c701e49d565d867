#!/usr/bin/env python3
"""Prints the lines of runtime/graph/ops/op_table.txt for the ops named. Needs TensorFlow.

A line has the traits that its signature shows. Add the others of runtime/graph/ops/op_traits.h by hand.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

FIELDS = {"int": "i", "float": "f", "bool": "b", "string": "s", "type": "type", "shape": "shape"}


def type_name(number: int) -> str:
    return str(tf.as_dtype(number).name) if number else "unknown"


def argument_text(arg: Any) -> str:
    kind = arg.type_attr or arg.type_list_attr or type_name(arg.type)
    count = f"{arg.number_attr} * " if arg.number_attr else ""
    return f"{arg.name}: {'ref ' if arg.is_ref else ''}{count}{kind}"


def value_text(kind: str, value: Any) -> str:
    if kind == "string":
        return (
            '"' + "".join(chr(c) if 32 <= c < 127 and c not in b'"\\' else f"\\{c:03o}" for c in value) + '"'
        )
    if kind == "shape":
        return "?" if value.unknown_rank else str([dim.size for dim in value.dim])
    if kind == "type":
        return type_name(value)
    return str(np.float32(value) if kind == "float" else value).lower()


def attribute_text(attr: Any) -> str:
    text = f"{attr.name}: {attr.type}" + (f" >= {attr.minimum}" if attr.has_minimum else "")
    kind = attr.type.removeprefix("list(").removesuffix(")")
    if kind == "tensor" and attr.default_value.tensor.dtype == tf.uint8:
        return f"{text} = uint8{tf.make_ndarray(attr.default_value.tensor).tolist()}"
    if not attr.HasField("default_value") or kind not in FIELDS:
        return text
    if kind == attr.type:
        return f"{text} = {value_text(kind, getattr(attr.default_value, FIELDS[kind]))}"
    values = getattr(attr.default_value.list, FIELDS[kind])
    return f"{text} = [{', '.join(value_text(kind, value) for value in values)}]"


def traits(op: Any) -> Iterator[str]:
    inputs, attributes = {arg.name for arg in op.input_arg}, {attr.name for attr in op.attr}
    if op.is_stateful:
        yield "stateful"
    if "keep_dims" in attributes:
        yield "reduces"
    if op.input_arg and op.input_arg[0].name == "var":
        yield "writes=gradient"
    if ("seed2" in attributes) if op.is_stateful else ("seed" in inputs or {"key", "counter"} <= inputs):
        yield "random"


def signature(name: str) -> str:
    op = op_def_registry.get(name)
    if op is None:
        sys.exit(f"TensorFlow has no op {name}")
    inputs, outputs = (", ".join(map(argument_text, args)) for args in (op.input_arg, op.output_arg))
    attributes = f" [{', '.join(map(attribute_text, op.attr))}]" if op.attr else ""
    return " ".join([f"{name}({inputs}) -> ({outputs}){attributes}", *traits(op)])


if __name__ == "__main__":
    for op_name in sys.argv[1:]:
        print(signature(op_name))
