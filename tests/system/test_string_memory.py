"""The characters of strings count against a device's memory limit, however a graph comes by them."""

import re
from pathlib import Path

import pytest
from processes import BUILD, wait_for
from text_graphs import constant, dtype, endless, inner, node, repeated, scalar, text_graph

MIB = 2**20
LIMIT = 32 * MIB
MANY = 2048  # Copies of a long string, which would take 2 GiB.
STRING, INT32 = dtype("STRING"), dtype("INT32")
IS_SANITIZED = "-fsanitize" in (BUILD / "compile_commands.json").read_text()


def long_string(**options):
    return scalar("long", "STRING", "s" * MIB, **options)


OPERANDS = [
    long_string(),
    scalar("zero", "INT32", 0),
    scalar("one", "INT32", 1),
    scalar("count", "INT32", MANY),
    constant("dims", "INT32", MANY),
    repeated("zeros", "INT32", "int_val: 0", MANY),
    repeated("column", "INT32", "int_val: 0", MANY, 1),
    repeated("shorts", "STRING", 'string_val: "s"', MANY),
    node("longs", "ExpandDims", "long", "zero", T=STRING),
    node("variable", "VarHandleOp", dtype=STRING, shape="shape {}"),
    node("init", "AssignVariableOp", "variable", "shorts", dtype=STRING),
    node("all", "Range", "zero", "count", "one", Tidx=INT32),
]


def made_by(op, *inputs, also=(), **attrs):
    return [*also, node("y", op, *inputs, **attrs)]


def grown_by(output, op, *inputs, also=(), **attrs):
    return list(endless("STRING", "long", f"next:{output}:0", *also, inner("next", op, *inputs, **attrs)))


def kept_in_a_list(output, op, *inputs, also=(), **attrs):
    """Each turn makes one string, which has the size of the op's input."""
    body = [long_string(field="node_def"), *also, inner("item", op, *inputs, **attrs)]
    body.append(inner("push", "TensorListPushBack", "x", f"item:{output}:0", element_dtype=STRING))
    empty = node("list", "EmptyTensorList", "any", "any", element_dtype=STRING, shape_type=INT32)
    return [scalar("any", "INT32", -1), empty, *endless("VARIANT", "list", "push:output_handle:0", *body)]


def kept_by(holder, op, **attrs):
    """Each turn has `op` put a long string in `holder`, under a new number."""
    return [
        node("start", "Identity", "zero", "^init", T=INT32),
        *endless(
            "INT32",
            "start",
            "next:z:0",
            long_string(field="node_def"),
            scalar("step", "INT32", 1, field="node_def"),
            inner("v", "VarHandleOp", dtype=STRING, shape="shape {}", shared_name='s: "variable"'),
            inner("table", "MutableHashTableV2", key_dtype=INT32, value_dtype=STRING),
            inner("keep", op, holder, "x", "long:output:0", **attrs),
            inner("next", "AddV2", "x", "step:output:0", "^keep", T=INT32),
        ),
    ]


GRAPHS = {
    "Fill": made_by("Fill", "dims", "long", T=STRING),
    "Tile": made_by("Tile", "longs", "dims", T=STRING),
    "BroadcastTo": made_by("BroadcastTo", "long", "dims", T=STRING),
    "Gather": made_by("Gather", "longs", "zeros", Tparams=STRING, Tindices=INT32),
    "GatherNd": made_by("GatherNd", "longs", "column", Tparams=STRING, Tindices=INT32),
    "OneHot": made_by(
        "OneHot", "zeros", "one", "long", "short", T=STRING, TI=INT32, also=[scalar("short", "STRING", "")]
    ),
    "PadV2": made_by(
        "PadV2",
        "shorts",
        "margins",
        "long",
        T=STRING,
        also=[repeated("margins", "INT32", f"int_val: {MANY}", 1, 2)],
    ),
    "Pack": made_by("Pack", *["long"] * MANY, N=f"i: {MANY}", T=STRING),
    "SparseToDense": made_by(
        "SparseToDense",
        "all",
        "dims",
        "long",
        "short",
        T=STRING,
        Tindices=INT32,
        also=[scalar("short", "STRING", "")],
    ),
    "Add": made_by("Add", "shorts", "long", T=STRING),
    "Equal": made_by("Equal", "shorts", "long", T=STRING),
    "Substr": made_by("Substr", "long", "zeros", "zeros", T=INT32),
    "StringJoin": made_by("StringJoin", "shorts", "long", N="i: 2"),
    "a separator": made_by("ReduceJoin", "shorts", "zero", separator=f's: "{"s" * (MIB // 2)}"'),
    "StringNGrams": made_by(
        "StringNGrams",
        "shorts",
        "splits",
        also=[constant("splits", "INT64", 0, MANY)],
        ngram_widths="list { i: 2 }",
        separator=f's: "{"s" * MIB}"',
        left_pad='s: ""',
        right_pad='s: ""',
        pad_width="i: 0",
        preserve_short_sequences="b: false",
    ),
    "AsString": made_by(
        "AsString", "numbers", T=INT32, width="i: 4096", also=[repeated("numbers", "INT32", "", MIB // 4)]
    ),
    "StringFormat": made_by(
        "StringFormat",
        *["long"] * MANY,
        T="list { " + f"{STRING} " * MANY + "}",
        template=f's: "{"%s" * MANY}"',
    ),
    "a rewrite": made_by(
        "RegexReplace",
        "long",
        "pattern",
        "rewrite",
        also=[scalar("pattern", "STRING", "s+"), scalar("rewrite", "STRING", r"\0" * 1024)],
    ),
    "a CSV's default": made_by(
        "DecodeCSV", "shorts", "longs", OUT_TYPE=f"list {{ {STRING} }}", na_value='s: "s"'
    ),
    "a table's default": made_by(
        "LookupTableFindV2",
        "table",
        "zeros",
        "long",
        Tin=INT32,
        Tout=STRING,
        also=[node("table", "MutableHashTableV2", key_dtype=INT32, value_dtype=STRING)],
    ),
    "TensorListGather": made_by(
        "TensorListGather",
        "list",
        "zeros",
        "any",
        element_dtype=STRING,
        also=[
            scalar("any", "INT32", -1),
            node("list", "TensorListFromTensor", "longs", "any", element_dtype=STRING, shape_type=INT32),
        ],
    ),
    "a loop of StringJoin": grown_by("output", "StringJoin", "x", "x", N="i: 2"),
    "a loop of Add": grown_by("z", "Add", "x", "x", T=STRING),
    "a loop of EncodeBase64": grown_by("output", "EncodeBase64", "x"),
    "a loop of StaticRegexReplace": grown_by(
        "output", "StaticRegexReplace", "x", pattern='s: "^s+"', rewrite=r's: "\\0\\0"'
    ),
    "a loop of ReduceJoin": grown_by(
        "output",
        "ReduceJoin",
        "two:output:0",
        "axis:output:0",
        also=[
            inner("two", "Pack", "x", "x", N="i: 2", T=STRING),
            scalar("axis", "INT32", 0, field="node_def"),
        ],
    ),
    "a list of changed strings": kept_in_a_list("output", "StringUpper", "long:output:0"),
    # DecodeCSV writes its strings as a custom op would.
    "a list of parsed strings": kept_in_a_list(
        "output",
        "DecodeCSV",
        "long:output:0",
        "none:output:0",
        OUT_TYPE=f"list {{ {STRING} }}",
        also=[constant("none", "STRING", field="node_def")],
    ),
    "a table": kept_by("table:table_handle:0", "LookupTableInsertV2", Tin=INT32, Tout=STRING),
    "a variable": kept_by("v:resource:0", "ResourceScatterUpdate", dtype=STRING, Tindices=INT32),
}


@pytest.fixture
def small(troupe):
    """A cluster of one worker with little memory."""
    return troupe.up("--memory-limit", LIMIT, "--threads", 1, workers=1)


def running(cluster, parts, *flags):
    """The graph is not optimised, or else the master would fold much of it."""
    (cluster.troupe.folder / "graph.pbtxt").write_text(text_graph(*OPERANDS, *parts))
    return ["run", "graph.pbtxt", "--no-optimize", *flags]


def peak_bytes(pid):
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


@pytest.mark.parametrize("name", GRAPHS)
def test_strings_past_the_limit_are_refused_and_freed(small, name):
    (pid,) = small.workers("pid")
    before = peak_bytes(pid)
    error = small.error(*running(small, GRAPHS[name], "--fetch=y"))
    assert "RESOURCE_EXHAUSTED" in error and "out of memory" in error and "node '" in error
    assert IS_SANITIZED or peak_bytes(pid) - before < 4 * LIMIT
    wait_for(lambda: small.workers("bytes_in_use") == [0])


def test_strings_that_replace_others_are_counted_once(small):
    types = {"Tin": INT32, "Tout": STRING}
    parts = [
        node("upper", "StringUpper", "long"),
        node("set", "ResourceScatterUpdate", "variable", "one", "upper", dtype=STRING, Tindices=INT32),
        node("table", "MutableHashTableV2", key_dtype=INT32, value_dtype=STRING),
        node("insert", "LookupTableInsertV2", "table", "one", "upper", **types),
        node("read", "ResourceGather", "variable", "one", "^set", "^insert", dtype=STRING, Tindices=INT32),
        node("y", "StringLength", "read"),
    ]
    result = small.json(*running(small, parts, "--init=init", "--fetch=y", "--repeat=100"))
    assert result["outputs"]["y"]["values"] == [MIB]


def test_only_the_strings_that_are_made_count(small):
    """Neither a long string that is not picked, nor a long rewrite that is seldom used."""
    parts = [
        node("both", "ConcatV2", "shorts", "longs", "zero", N="i: 2", T=STRING),
        node("picked", "Gather", "both", "all", Tparams=STRING, Tindices=INT32),
        node(
            "rewritten", "StaticRegexReplace", "long", pattern='s: "^(s)(s)"', rewrite=rf's: "\\2{"r" * 999}"'
        ),
        node("joined", "ReduceJoin", "picked", "zero"),
        node("whole", "Add", "joined", "rewritten", T=STRING),
        node("y", "StringLength", "whole"),
    ]
    result = small.json(*running(small, parts, "--fetch=y"))
    assert result["outputs"]["y"]["values"] == [MANY + MIB + 998]
