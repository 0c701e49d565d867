"""Input past each limit of docs/limits.md is refused, in a process that has 2 GB of address space.

The cap on processor time stands for "quickly", whatever else the machine is doing.
"""

import shutil
import struct

import numpy as np
import pytest
from processes import BUILD, ROOT
from text_graphs import constant, dtype, function, node, placeholder

CAPS = ["prlimit", f"--as={2 * 10**9}", "--cpu=20"]
FLOAT, INT32, VARIANT = dtype("FLOAT"), dtype("INT32"), dtype("VARIANT")
ONES = "list { i: [1, 1, 1, 1] }"

pytestmark = pytest.mark.skipif(
    "-fsanitize" in (BUILD / "compile_commands.json").read_text(),
    reason="sanitizers reserve terabytes of address space",
)


@pytest.fixture
def refusal(troupe):
    return lambda *arguments: troupe.error(*arguments, "--threads", 1, prefix=CAPS)


def text_graph(*parts):
    prefix = "library {"
    functions = "".join(part[len(prefix) : part.rindex("}")] for part in parts if part.startswith(prefix))
    return "".join(part for part in parts if not part.startswith(prefix)) + f"library {{ {functions} }}"


def scalar(name, kind, value, **options):
    return constant(name, kind, value, scalar=True, **options)


def repeated(name, kind, value, *dims):
    shape = " ".join(f"dim {{ size: {dim} }}" for dim in dims)
    stored = f"tensor {{ dtype: DT_{kind} tensor_shape {{ {shape} }} {value} }}"
    return node(name, "Const", dtype=dtype(kind), value=stored)


def inner(*arguments, **attrs):
    return node(*arguments, field="node_def", **attrs)


def calls(depth, width):
    """Functions that each call the next `width` times."""
    for level in range(depth):
        body = [inner(f"call{i}", f"f{level + 1}", "x") for i in range(width)]
        yield function(f"f{level}", "FLOAT", "FLOAT", "call0:y:0", *body)
    yield function(f"f{depth}", "FLOAT", "FLOAT", "x")
    yield from (scalar("x", "FLOAT", 1), node("y", "f0", "x"))


def branch(name, source, then, otherwise, **options):
    types = f"list {{ {FLOAT} }}"
    branches = {"then_branch": f"func {{ {then} }}", "else_branch": f"func {{ {otherwise} }}"}
    return node(name, "If", source, source, Tcond=FLOAT, Tin=types, Tout=types, **branches, **options)


def endless_recursion():
    again = 'name: "again"'
    yield function(
        "again", "FLOAT", "FLOAT", "if:output:0", branch("if", "x", again, again, field="node_def")
    )
    yield from (scalar("x", "FLOAT", 1), node("y", "again", "x"))


def many_bodies():
    """Each value of an attribute makes another body of one function."""
    listed = " ".join(f'func {{ name: "f" attr {{ key: "n" value {{ i: {n} }} }} }}' for n in range(100_001))
    types = f"list {{ {FLOAT} }}"
    yield from (function("f", "FLOAT", "FLOAT", "x"), scalar("x", "FLOAT", 1), scalar("which", "INT32", 0))
    yield node("y", "Case", "which", "x", Tin=types, Tout=types, branches=f"list {{ {listed} }}")


def nested_loops(depth):
    yield scalar("x0", "FLOAT", 1)
    for level in range(depth):
        yield node(f"x{level + 1}", "Enter", f"x{level}", T=FLOAT, frame_name=f's: "loop{level}"')
    yield node("y", "Identity", f"x{depth}", T=FLOAT)


def endless_wrapping():
    types = f"list {{ {VARIANT} }}"
    yield function("always", "VARIANT", "INT32", "one:output:0", scalar("one", "INT32", 1, field="node_def"))
    yield function(
        "wrap",
        "VARIANT",
        "VARIANT",
        "o:optional:0",
        inner("o", "OptionalFromValue", "x", Toutput_types=types),
    )
    yield node("none", "OptionalNone")
    yield node("loop", "While", "none", T=types, cond='func { name: "always" }', body='func { name: "wrap" }')
    yield node("y", "OptionalHasValue", "loop")


def nested_attribute(depth):
    value = 'func { name: "f" attr { key: "a" value { ' * depth + "i: 1" + " } } }" * depth
    return [node("y", "NoOp", a=value)]


GRAPHS = {
    "one constant": ("2 GiB", lambda: [repeated("y", "FLOAT", "float_val: 1", 2**29 + 1)]),
    "one string constant": ("2 GiB", lambda: [repeated("y", "STRING", f'string_val: "{"s" * 5000}"', 10**6)]),
    "all constants": ("2 GiB", lambda: [repeated(name, "FLOAT", "float_val: 1", 2**28) for name in "wxy"]),
    "protobuf nesting": ("limit of 100", lambda: nested_attribute(100_000)),
    "stored rank": ("254", lambda: [repeated("y", "FLOAT", "float_val: 1", *[1] * 255)]),
    "computed rank": (
        "254",
        lambda: [
            repeated("dims", "INT32", "int_val: 1", 255),
            scalar("x", "FLOAT", 1),
            node("y", "Fill", "dims", "x", T=FLOAT),
        ],
    ),
    "tensor size": (
        "out of memory",
        lambda: [
            constant("dims", "INT32", 2**20, 2**20),
            scalar("x", "FLOAT", 1),
            node("y", "Fill", "dims", "x", T=FLOAT),
        ],
    ),
    "outputs": (
        "1048576",
        lambda: [placeholder("x"), node("y", "Unpack", "x", T=FLOAT, num=f"i: {2**20 + 1}")],
    ),
    "inlined nodes": ("2000000", lambda: calls(depth=40, width=2)),
    "nested calls": ("500", lambda: calls(depth=502, width=1)),
    "recursion": ("500", endless_recursion),
    "nested loops": ("100 deep", lambda: nested_loops(101)),
    "bodies": ("100000", many_bodies),
    "list items": (
        "4194304",
        lambda: [
            scalar("shape", "INT32", -1),
            scalar("count", "INT32", 2**22 + 1),
            node("list", "TensorListReserve", "shape", "count", element_dtype=FLOAT, shape_type=INT32),
            node("y", "TensorListLength", "list"),
        ],
    ),
    "array items": (
        "4194304",
        lambda: [
            scalar("count", "INT32", 2**22 + 1),
            node("array", "TensorArrayV3", "count", dtype=FLOAT),
            node("y", "Identity", "array:1", T=FLOAT),
        ],
    ),
    "nested lists": ("256", endless_wrapping),
    "FFT": (
        "4194304",
        lambda: [constant("x", "FLOAT", 1), constant("n", "INT32", 2**22 + 1), node("y", "RFFT", "x", "n")],
    ),
    "pixels": (
        "2^31",
        lambda: [
            repeated("x", "FLOAT", "", 0, 2**16, 2**15, 1),
            node("y", "AvgPool", "x", T=FLOAT, ksize=ONES, strides=ONES, padding='s: "SAME"'),
        ],
    ),
    "beam": (
        "8388608",
        lambda: [
            repeated("x", "FLOAT", "float_val: 1", 2, 1, 2),
            constant("length", "INT32", 2),
            node("y", "CTCBeamSearchDecoder", "x", "length", beam_width=f"i: {2**22 + 1}", top_paths="i: 1"),
        ],
    ),
    "n-gram": (
        "1024",
        lambda: [
            constant("x", "STRING", "a"),
            constant("splits", "INT64", 0, 1),
            node(
                "y",
                "StringNGrams",
                "x",
                "splits",
                ngram_widths="list { i: 1025 }",
                pad_width="i: -1",
                preserve_short_sequences="b: false",
                **dict.fromkeys(["separator", "left_pad", "right_pad"], 's: ""'),
            ),
        ],
    ),
    "digits": (
        "4096",
        lambda: [scalar("x", "FLOAT", 1), node("y", "AsString", "x", T=FLOAT, width="i: 4097")],
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_past_a_limit(refusal, tmp_path, name):
    mention, make_parts = GRAPHS[name]
    (tmp_path / "graph.pbtxt").write_text(text_graph(*make_parts()))
    assert mention in refusal("run", "graph.pbtxt", "--fetch", "y")


def grow(path, size):
    """Adds a hole to the file, which takes no room on disk."""
    with path.open("ab") as file:
        file.truncate(size)


def test_a_graph_file_that_is_too_large(refusal, tmp_path):
    grow(tmp_path / "graph.pb", 2**31)
    assert "2 GiB" in refusal("inspect", "graph.pb")


def test_a_checkpoint_index_that_is_too_large(refusal, tmp_path):
    shutil.copytree(ROOT / "tests" / "fixtures" / "io" / "model", tmp_path / "model")
    grow(tmp_path / "model" / "variables" / "variables.index", 2**30 + 1)
    assert "1 GiB" in refusal("run", "model")


def test_an_array_header_that_is_too_long(refusal, tmp_path):
    (tmp_path / "graph.pbtxt").write_text(placeholder("x"))
    header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (), }".ljust(2**16) + b"\n"
    npy = b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header + np.float32(1).tobytes()
    (tmp_path / "x.npy").write_bytes(npy)
    assert "64 KiB" in refusal("run", "graph.pbtxt", "--feed", "x=x.npy", "--fetch", "x")


def test_too_many_local_workers(refusal, tmp_path):
    (tmp_path / "graph.pbtxt").write_text(scalar("y", "FLOAT", 1))
    assert "1024" in refusal("run", "graph.pbtxt", "--fetch", "y", "--cluster", "local://1025")
