#!/usr/bin/env python3
"""Runs the recorded cases of tests/fixtures/ops with other types and attributes, in TensorFlow and in Troupe.

It prints each variation that TensorFlow's CPU runs and Troupe refuses or gets wrong. It needs
TensorFlow 2.19, and build/python on PYTHONPATH.
"""

import argparse
import multiprocessing
import re
import signal
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import troupe
from google.protobuf import empty_pb2, unknown_fields
from tensorflow.core.framework import tensor_pb2
from tensorflow.python.framework import kernels, op_def_registry

CASES = Path(__file__).resolve().parents[1] / "tests" / "fixtures" / "ops"
TYPES = [
    *(tf.float16, tf.bfloat16, tf.float32, tf.float64, tf.complex64, tf.complex128, tf.bool),
    *(tf.int8, tf.int16, tf.int32, tf.int64, tf.uint8, tf.uint16, tf.uint32, tf.uint64),
]
TOLERANCES = {tf.float16: 1e-2, tf.bfloat16: 6e-2}  # Of a result's largest element.
MOST_ELEMENTS = 3000
MOST_SECONDS = 20
# These cannot be varied alone, or promise no values.
SKIPPED = {"Const", "Enter", "Empty", "FakeParam"}


@dataclass
class Trial:
    label: str
    graph: Any
    steps: list[tuple[list[str], list[str]]]  # Fetches and targets.
    tolerance: float = 1e-4


def fields(message: bytes, number: int) -> list[Any]:
    parsed = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [field.data for field in parsed if field.field_number == number]


def set_constant(node: Any, value: Any, dtype: Any) -> None:
    node.op = "Const"
    node.ClearField("attr")
    node.attr["dtype"].type = dtype.as_datatype_enum
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value, dtype))


def recorded(families: str) -> Iterator[Trial]:
    """The small cases that succeed, with their first step's feeds as constants."""
    for path in sorted(CASES.glob(f"{families}.pb")):
        for case in fields(path.read_bytes(), 1):
            graph, steps = tf.compat.v1.GraphDef.FromString(fields(case, 2)[0]), fields(case, 3)
            nodes = {node.name + ":0": node for node in graph.node}
            feeds = {
                fields(feed, 1)[0].decode(): tensor_pb2.TensorProto.FromString(fields(feed, 2)[0])
                for feed in fields(steps[0], 1)
            }
            sizes = [tf.TensorShape(feed.tensor_shape).num_elements() for feed in feeds.values()]
            if any(fields(step, 4) for step in steps) or 0 in sizes or sum(sizes) > MOST_ELEMENTS:
                continue
            for name, feed in feeds.items():
                set_constant(nodes[name], tf.make_ndarray(feed), tf.as_dtype(feed.dtype))
            wanted = [
                ([fields(f, 1)[0].decode() for f in fields(step, 2)], [t.decode() for t in fields(step, 3)])
                for step in steps
            ]
            yield Trial(f"{path.stem}/{fields(case, 1)[0].decode()}", graph, wanted)


def converted(value: Any, dtype: Any) -> Any:
    value = np.asarray(value)
    if value.dtype.kind == "c" and not dtype.is_complex:
        value = value.real
    if dtype.is_integer and value.dtype.kind not in "iub":
        value = np.round(np.clip(np.nan_to_num(value.astype(np.float64)) * 3, -100, 100))
    return (np.abs(value) if dtype.is_unsigned else value).astype(dtype.as_numpy_dtype)


def retype(node: Any, old: Any, new: Any) -> None:
    if node.op == "Const" and node.attr["dtype"].type == old:
        set_constant(node, converted(tf.make_ndarray(node.attr["value"].tensor), new), new)
    for value in node.attr.values():
        if value.type == old.as_datatype_enum:
            value.type = new.as_datatype_enum
        for i, item in enumerate(value.list.type):
            if item == old.as_datatype_enum:
                value.list.type[i] = new.as_datatype_enum


def tensorflow_takes(op: str, attribute: Any, dtype: Any) -> bool:
    allowed = attribute.allowed_values.list.type
    return (not allowed or dtype.as_datatype_enum in allowed) and any(
        all(
            dtype.as_datatype_enum in c.allowed_values.list.type
            for c in kernel.constraint
            if c.name == attribute.name
        )
        for kernel in kernels.get_registered_kernels_for_op(op).kernel
        if kernel.device_type == "CPU" and not kernel.label
    )


def alone(case: Trial, node: Any) -> Trial | None:
    """A node with its inputs as constants, unless it has state or takes any."""
    op = op_def_registry.get(node.op)
    if op.is_stateful or any(arg.is_ref for arg in op.input_arg) or len(case.steps) > 1:
        return None
    graph = tf.compat.v1.GraphDef()
    inputs = [name for name in node.input if not name.startswith("^")]
    try:
        with troupe.Session(case.graph.SerializeToString(), optimize=False, threads=1) as session:
            for i, value in enumerate(session.run(inputs) if inputs else ()):
                dtype = tf.string if value.dtype.kind in "OSU" else tf.as_dtype(value.dtype)
                set_constant(graph.node.add(name=f"input{i}"), value, dtype)
    except (troupe.Error, TypeError):
        return None
    graph.node.add(name="op", op=node.op, input=[each.name for each in graph.node], attr=node.attr)
    count = sum(
        node.attr[arg.number_attr].i
        if arg.number_attr
        else len(node.attr[arg.type_list_attr].list.type)
        if arg.type_list_attr
        else 1
        for arg in op.output_arg
    )
    return Trial(case.label, graph, [([f"op:{i}" for i in range(count)], [])])


def varied(case: Trial, node: Any, attribute: Any, value: Any) -> Trial:
    graph = tf.compat.v1.GraphDef.FromString(case.graph.SerializeToString())
    trial = Trial(
        f"{node.op} {attribute.name}={getattr(value, 'name', value)} ({case.label})", graph, case.steps
    )
    changed = next(each for each in graph.node if each.name == node.name)
    if attribute.type != "type":
        setattr(changed.attr[attribute.name], attribute.type[0], value)
        return trial
    trial.tolerance = TOLERANCES.get(value, trial.tolerance)
    old = tf.as_dtype(node.attr[attribute.name].type)
    if node.name != "op":
        for each in [*graph.node]:
            retype(each, old, value)
        return trial
    changed.attr[attribute.name].type = value.as_datatype_enum
    inputs = iter(graph.node)
    for arg in op_def_registry.get(node.op).input_arg:
        count = node.attr[arg.number_attr].i if arg.number_attr else 1
        for _ in range(len(node.attr[arg.type_list_attr].list.type) if arg.type_list_attr else count):
            source = next(inputs)
            if arg.type_attr == attribute.name:
                retype(source, old, value)
    return trial


def other_values(node: Any, attribute: Any) -> list[Any]:
    given = node.attr[attribute.name]
    if attribute.type == "type" and given.type in TYPES:
        return [t for t in TYPES if t != given.type and tensorflow_takes(node.op, attribute, t)]
    if attribute.type == "bool":
        return [not given.b]
    if attribute.type == "string":
        return [text for text in attribute.allowed_values.list.s if text != given.s]
    if attribute.type == "int" and not attribute.has_minimum and not attribute.name.startswith("seed"):
        return [number for number in (-1, 0, 1, 2) if number != given.i]
    return []


def trials(families: str, ops: str, each: int) -> list[Trial]:
    found = []
    uses: Counter[str] = Counter()
    for case in sorted(recorded(families), key=lambda case: len(case.graph.node)):
        for original in case.graph.node:
            op = op_def_registry.get(original.op)
            if op is None or op.name in SKIPPED or uses[op.name] >= each or not re.fullmatch(ops, op.name):
                continue
            uses[op.name] += 1
            single = alone(case, original)
            node = single.graph.node[-1] if single else original
            for attribute in op.attr:
                if attribute.name in node.attr:
                    values = other_values(node, attribute)
                    found += [varied(single or case, node, attribute, value) for value in values]
    return found


def tensorflow_results(trial: Trial) -> list[Any]:
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1, operation_timeout_in_ms=2000)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = -1
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        tf.import_graph_def(trial.graph, name="")
        return [value for step in trial.steps for value in session.run(step)[0]]


def difference(ours: Any, theirs: Any, tolerance: float) -> str:
    if ours.shape != theirs.shape:
        return f"shape {ours.shape}, not {theirs.shape}"
    if theirs.dtype.kind in "OSiub":
        same = ours.tolist() == theirs.tolist()
    else:
        ours, theirs = ours.astype(np.complex128), theirs.astype(np.complex128)
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        same = np.allclose(ours, theirs, rtol=0, atol=tolerance * scale + 1e-30, equal_nan=True)
    wrong = np.flatnonzero(ours != theirs)[:3]
    return "" if same else f"{np.real_if_close(ours.flat[wrong])}, not {np.real_if_close(theirs.flat[wrong])}"


def fault_of(trial: Trial, expected: list[Any]) -> str:
    try:
        with troupe.Session(trial.graph.SerializeToString(), optimize=False, threads=1) as session:
            results = [value for fetch, targets in trial.steps for value in session.run(fetch, {}, targets)]
    except troupe.Error as error:
        return f"fails: {str(error).rpartition('CPU:0: ')[2]}"
    for ours, theirs in zip(results, expected, strict=True):
        # NumPy's own strings would lose the zeros at their ends.
        array = np.asarray(theirs, object if isinstance(theirs, bytes) else None)
        if wrong := difference(ours, array, trial.tolerance):
            return f"gives {wrong}"
    return ""


def work(todo: list[Trial], started: Any, faults: Any, in_troupe: Any) -> None:
    for trial in todo[started.value :]:
        started.value += 1
        signal.alarm(MOST_SECONDS)
        in_troupe.value = False
        try:
            expected = tensorflow_results(trial)
        except (tf.errors.OpError, ValueError, TypeError):
            continue
        in_troupe.value = True
        if fault := fault_of(trial, expected):
            faults.value += 1
            print(trial.label, fault, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", default="*", help="a pattern for the names of the recorded files")
    parser.add_argument("--ops", default=".*", help="a regular expression for the ops to vary")
    parser.add_argument("--cases", type=int, default=1, help="how many cases to vary for each op")
    options = parser.parse_args()
    np.seterr(all="ignore")
    # A process that has used Troupe cannot be forked, so this one never does.
    with multiprocessing.get_context("fork").Pool(1) as pool:
        todo = pool.apply(trials, (options.families, options.ops, options.cases))
    started, faults, in_troupe = (multiprocessing.Value("i", 0, lock=False) for _ in range(3))
    # TensorFlow aborts or hangs on some variations, so they run in a child that is started again.
    while started.value < len(todo):
        child = multiprocessing.get_context("fork").Process(
            target=work, args=(todo, started, faults, in_troupe)
        )
        child.start()
        child.join()
        if child.exitcode and in_troupe.value:
            faults.value += 1
            print(todo[started.value - 1].label, "ends or hangs the process", flush=True)
    print(f"{faults.value} of {len(todo)} variations differ")
    sys.exit(faults.value > 0)


if __name__ == "__main__":
    main()
