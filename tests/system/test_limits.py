"""Input past each limit of docs/limits.md is refused, in a process that has 2 GB of address space.

The cap on processor time stands for "quickly", whatever else the machine is doing.
"""

import re
import shutil
import struct

import numpy as np
import pytest
from processes import BUILD, ROOT
from text_graphs import (
    constant,
    dtype,
    endless,
    function,
    inner,
    node,
    placeholder,
    repeated,
    scalar,
    text_graph,
)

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


def nested_loops(depth):
    yield scalar("x0", "FLOAT", 1)
    for level in range(depth):
        yield node(f"x{level + 1}", "Enter", f"x{level}", T=FLOAT, frame_name=f's: "loop{level}"')
    yield node("y", "Identity", f"x{depth}", T=FLOAT)


def endless_wrapping():
    yield node("none", "OptionalNone")
    wrap = inner("o", "OptionalFromValue", "x", Toutput_types=f"list {{ {VARIANT} }}")
    yield from endless("VARIANT", "none", "o:optional:0", wrap)


def many_calls(count, *body):
    """Control edges keep the copies of the body apart."""
    yield function("f", "FLOAT", "FLOAT", "sum:z:0", *body)
    yield scalar("call0", "FLOAT", 1)
    for i in range(count):
        yield node(f"call{i + 1}", "f", f"call{i}", f"^call{i}")
    yield node("y", "Identity", f"call{count}", T=FLOAT)


def adding_a_constant():
    """Of 64 MiB."""
    large = repeated("large", "FLOAT", "float_val: 1", 2**24, field="node_def")
    return large, inner("sum", "AddV2", "x", "large:output:0", T=FLOAT)


def bodies_of(count, *functions):
    """Each value of an attribute makes another body of the function "f"."""
    listed = " ".join(f'func {{ name: "f" attr {{ key: "n" value {{ i: {n} }} }} }}' for n in range(count))
    types = f"list {{ {FLOAT} }}"
    yield from (*functions, scalar("x", "FLOAT", 1), scalar("which", "INT32", 0))
    yield node("y", "Case", "which", "x", Tin=types, Tout=types, branches=f"list {{ {listed} }}")


def with_a_long_name():
    name = "n" * 2**20
    return inner("sum", "AddV2", "x", f"{name}:y:0", T=FLOAT), inner(name, "Neg", "x", T=FLOAT)


def long_string():
    yield scalar("start", "STRING", "s" * 2**20)
    yield node("y", "StringJoin", *["start"] * 2048, N="i: 2048")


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
    "bodies": ("100000", lambda: bodies_of(100_001, function("f", "FLOAT", "FLOAT", "x"))),
    "constants in a list": (
        "2 GiB",
        lambda: [
            node(
                "y",
                "NoOp",
                a="list { "
                + "tensor { dtype: DT_FLOAT tensor_shape { dim { size: 268435456 } } } " * 3
                + "}",
            )
        ],
    ),
    "an inlined constant": ("2 GiB", lambda: many_calls(100, *adding_a_constant())),
    "a constant in many bodies": (
        "2 GiB",
        lambda: bodies_of(100, function("f", "FLOAT", "FLOAT", "sum:z:0", *adding_a_constant())),
    ),
    "an inlined name": ("1 GiB", lambda: many_calls(5000, *with_a_long_name())),
    "a name in many bodies": (
        "1 GiB",
        lambda: bodies_of(5000, function("f", "FLOAT", "FLOAT", "sum:z:0", *with_a_long_name())),
    ),
    "one string": ("2 GiB", long_string),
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


def total_of(troupe, *parts):
    """Runs the sum of the scalars called "part0", "part1" and so on."""
    names = re.findall(r'^node { name: "(part\d+)"', "".join(parts), re.MULTILINE)
    total = node("y", "AddN", *names, N=f"i: {len(names)}", T=FLOAT)
    (troupe.folder / "graph.pbtxt").write_text(text_graph(*parts, total))
    result = troupe.json("run", "graph.pbtxt", "--fetch", "y", "--threads", 1, prefix=CAPS)
    return result["outputs"]["y"]["values"][0]


def test_calls_share_a_constant(troupe):
    """A copy for each would take 64 GiB."""
    pick = inner("pick", "Gather", "large:output:0", "x", Tparams=FLOAT, Tindices=INT32)
    parts = [function("f", "INT32", "FLOAT", "pick:output:0", adding_a_constant()[0], pick)]
    # The indices are not known until the run, so the calls are not folded away.
    parts += [scalar("seven", "INT32", 7), scalar("one", "INT32", 1), constant("none", "INT32")]
    for i in range(1000):
        parts += [
            node(f"index{i}", "RandomUniformInt", "none", "one", "seven", T=INT32, Tout=INT32),
            node(f"part{i}", "f", f"index{i}"),
        ]
    assert total_of(troupe, *parts) == 1000


def test_folding_does_not_multiply_a_constant(troupe):
    """Folding every sum would take 2.4 GiB."""
    parts = [repeated("large", "FLOAT", "float_val: 1", 2**21), scalar("zero", "INT32", 0)]
    for i in range(300):
        parts += [
            scalar(f"term{i}", "FLOAT", i),
            node(f"sum{i}", "AddV2", "large", f"term{i}", T=FLOAT),
            node(f"part{i}", "Gather", f"sum{i}", "zero", Tparams=FLOAT, Tindices=INT32),
        ]
    assert total_of(troupe, *parts) == sum(range(1, 301))
    (partition,) = troupe.json("plan", "graph.pbtxt", "--fetch", "y", prefix=CAPS)["partitions"]
    assert 290 < list(partition["nodes"].values()).count("AddV2") < 300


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
