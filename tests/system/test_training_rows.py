"""Replicas parse records and loop over rows for their own shares, and give the answer of one machine."""

import json

import numpy as np
import pytest
from text_graphs import constant, dtype, node, scalar, text_graph
from training import FLOAT, INT, shape, variable

ROWS = 7
NUMBERS = np.arange(1, ROWS + 1, dtype=np.float32)
WEIGHTS = 3.0 ** np.arange(ROWS, dtype=np.float32)  # The total tells the order of the rows.
STRING, VARIANT = dtype("STRING"), dtype("VARIANT")


def run_step(troupe, folder, parts, x, replicas, settings="steps: 1"):
    """`parts` make "rows" of "x". Gives the step's figures, and whether some work was not divided."""
    (folder / "model.pbtxt").write_text(
        text_graph(
            node(
                "x",
                "Placeholder",
                dtype=STRING if x.dtype.kind in "SU" else FLOAT,
                shape="shape " + shape(-1),
            ),
            node("y", "Placeholder", dtype=FLOAT, shape="shape " + shape(-1)),
            scalar("zero", "INT32", 0),
            *parts,
            node("weighed", "Mul", "rows", "y", T=FLOAT),
            node("total", "Sum", "weighed", "zero", T=FLOAT),
            node("gradient", "ExpandDims", "total", "zero", T=FLOAT),
            variable("w", 1),
            node("troupe_all_reduce/Identity", "Identity", "gradient", T=FLOAT),
            node("update", "AssignAddVariableOp", "w", "troupe_all_reduce/Identity", dtype=FLOAT),
            node("distinct", "Unique", "rows", T=FLOAT),
            node("kinds", "Size", "distinct", T=FLOAT),
        )
        + " versions { producer: 2129 }"
    )
    np.savez(folder / "data.npz", x=x, y=WEIGHTS)
    inputs = 'input { name: "x" file: "data.npz" } input { name: "y" file: "data.npz" }'
    (folder / "job.textproto").write_text(
        f'model: "model.pbtxt" init: "w/init"\n'
        f'train {{ target: "update" fetch: ["total", "kinds"] {inputs} }}\n'
        f"batch_size: {ROWS} shuffle: false replicas: {replicas} {settings}"
    )
    done = troupe.run("train", "job.textproto", "--json", "--threads", 1)
    return json.loads(done.stdout)["train"], "cannot work on a share" in done.stderr


LOOP_VALUES = {"i": INT, "n": INT, "source": VARIANT, "target": VARIANT, "carried": FLOAT}


def inner(name, op, *inputs, **attrs):
    return node(name, op, *inputs, field="node_def", **attrs)


def loop_function(name, results, *nodes):
    arguments = " ".join(f'input_arg {{ name: "{key}" {kind} }}' for key, kind in LOOP_VALUES.items())
    outputs = " ".join(f'output_arg {{ name: "r{i}" {kind} }}' for i, (_, kind) in enumerate(results))
    returns = " ".join(f'ret {{ key: "r{i}" value: "{value}" }}' for i, (value, _) in enumerate(results))
    signature = f'signature {{ name: "{name}" {arguments} {outputs} }}'
    return f"library {{ function {{ {signature} {''.join(nodes)} {returns} }} }}"


def row_loop(other, *nodes, read="i", write="i", carried="carried", start=0, limit="count"):
    """As tf.map_fn makes. Each round adds `other`, which `nodes` may make, to its "item"."""
    lists = {"element_dtype": FLOAT, "shape_type": INT}
    yield loop_function("condition", [("less:z:0", "type: DT_BOOL")], inner("less", "Less", "i", "n", T=INT))
    yield loop_function(
        "body",
        list(
            zip(
                ["next:z:0", "n", "source", "set:output_handle:0", carried], LOOP_VALUES.values(), strict=True
            )
        ),
        scalar("one", "INT32", 1, field="node_def"),
        scalar("first", "INT32", 0, field="node_def"),
        constant("sizes", "INT32", field="node_def"),
        inner("next", "AddV2", "i", "one:output:0", T=INT),
        inner("item", "TensorListGetItem", "source", read, "sizes:output:0", element_dtype=FLOAT),
        *nodes,
        inner("sum", "AddV2", "item:item:0", other, T=FLOAT),
        inner("set", "TensorListSetItem", "target", write, "sum:z:0", element_dtype=FLOAT),
    )
    yield constant("sizes", "INT32") + scalar("start", "INT32", start) + scalar("two", "FLOAT", 2.0)
    yield node("count", "Size", "x", T=FLOAT) + scalar("three", "INT32", 3)
    yield node("source", "TensorListFromTensor", "x", "sizes", **lists)
    yield node("target", "TensorListReserve", "sizes", "count", **lists)
    functions = {"cond": 'func { name: "condition" }', "body": 'func { name: "body" }'}
    types = f"list {{ {' '.join(LOOP_VALUES.values())} }}"
    yield node("loop", "While", "start", limit, "source", "target", "two", T=types, **functions)
    yield node("rows", "TensorListStack", "loop:3", "sizes", element_dtype=FLOAT)


def as_float(value):
    return inner("cast", "Cast", value, SrcT=INT, DstT=FLOAT)


def item_of(items, index):
    return inner("other", "TensorListGetItem", items, index, "sizes:output:0", element_dtype=FLOAT)


@pytest.mark.parametrize(("replicas", "settings"), [(2, ""), (3, ""), (2, "microbatches: 3")])
def test_a_loop_over_the_rows_is_divided(troupe, tmp_path, replicas, settings):
    figures, noted = run_step(
        troupe, tmp_path, row_loop("carried"), NUMBERS, replicas, f"steps: 1 {settings}"
    )
    assert figures["total"] == (NUMBERS + 2) @ WEIGHTS
    assert not noted


PLACES = np.arange(ROWS)
LOOPS_THAT_RELATE_ROWS = {
    "uses its number": (lambda: row_loop("cast:y:0", as_float("i")), NUMBERS + PLACES),
    "uses the next number": (lambda: row_loop("cast:y:0", as_float("next:z:0")), NUMBERS + PLACES + 1),
    "uses the count": (lambda: row_loop("cast:y:0", as_float("n")), NUMBERS + ROWS),
    "carries a sum": (lambda: row_loop("carried", carried="sum:z:0"), NUMBERS.cumsum() + 2),
    "also reads the first": (
        lambda: row_loop("other:item:0", item_of("source", "first:output:0")),
        NUMBERS + 1,
    ),
    "reads only the first": (lambda: row_loop("carried", read="first:output:0"), np.full(ROWS, 3)),
    "reads what it wrote": (
        lambda: row_loop("other:item:0", item_of("target", "first:output:0")),
        NUMBERS + (PLACES > 0),
    ),
    "writes only the first": (lambda: row_loop("carried", write="first:output:0"), 9 * (PLACES == 0)),
    "starts late": (lambda: row_loop("carried", start=1), (NUMBERS + 2) * (PLACES > 0)),
    "ends early": (lambda: row_loop("carried", limit="three"), (NUMBERS + 2) * (PLACES < 3)),
}


@pytest.mark.parametrize("name", LOOPS_THAT_RELATE_ROWS)
def test_a_loop_that_relates_rows_gives_the_answer_of_one_machine(troupe, tmp_path, name):
    make, rows = LOOPS_THAT_RELATE_ROWS[name]
    assert run_step(troupe, tmp_path, make(), NUMBERS, 3)[0]["total"] == rows @ WEIGHTS


def test_each_replica_draws_for_its_own_rows_in_a_loop_and_resumes_exactly(troupe, tmp_path):
    noise = inner("noise", "RandomUniform", "sizes:output:0", T=INT, dtype=FLOAT)

    def run(settings):
        return run_step(troupe, tmp_path, row_loop("noise:output:0", noise), 0 * NUMBERS, 3, settings)

    figures, noted = run("steps: 2")
    assert figures["kinds"] == ROWS and not noted
    assert run('steps: 1 checkpoint { dir: "saved" }')[0] != figures
    assert run('steps: 2 checkpoint { dir: "saved" }')[0] == figures


def number_of(strings):
    return node("rows", "StringToNumber", strings, out_type=FLOAT)


def second_field():
    yield constant("default", "FLOAT", 0.0)
    yield node("fields", "DecodeCSV", "x", "default", "default", OUT_TYPE=f"list {{ {FLOAT} {FLOAT} }}")
    yield node("rows", "Identity", "fields:1", T=FLOAT)


def after_the_comma():
    yield scalar("pattern", "STRING", ".*,") + scalar("nothing", "STRING", "")
    yield node("rest", "RegexReplace", "x", "pattern", "nothing") + number_of("rest")


def third_letter():
    yield scalar("two", "INT32", 2) + scalar("one", "INT32", 1)
    yield node("letter", "Substr", "x", "two", "one", T=INT) + number_of("letter")


def letters_at_given_places():
    yield constant("places", "INT32", *[2] * (ROWS - 1), 0) + constant("ones", "INT32", *[1] * ROWS)
    yield node("letter", "Substr", "x", "places", "ones", T=INT) + number_of("letter")


@pytest.mark.parametrize("replicas", [2, 3])
@pytest.mark.parametrize("parse", [second_field, after_the_comma, third_letter])
def test_each_replica_parses_its_own_lines(troupe, tmp_path, parse, replicas):
    figures, noted = run_step(troupe, tmp_path, parse(), np.array([f"9,{n:g}" for n in NUMBERS]), replicas)
    assert figures["total"] == NUMBERS @ WEIGHTS
    assert not noted


def test_places_for_each_row_of_the_batch_stay_with_their_rows(troupe, tmp_path):
    figures, _ = run_step(
        troupe, tmp_path, letters_at_given_places(), np.array([f"9,{n:g}" for n in NUMBERS]), 3
    )
    assert figures["total"] == np.append(NUMBERS[:-1], 9) @ WEIGHTS


def example(*numbers):
    """A serialized Example whose feature "v" has those floats."""

    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    floats = field(2, field(1, np.array(numbers, "<f4").tobytes()))
    return field(1, field(1, field(1, b"v") + field(2, floats)))


def mean_of_feature(length):
    yield constant("none", "STRING") + constant("keys", "STRING", "v") + scalar("one", "INT32", 1)
    yield scalar("default", "FLOAT", 0.0) if length < 0 else constant("default", "FLOAT")
    empty = dict.fromkeys(["sparse_types", "ragged_value_types", "ragged_split_types"], "list {}")
    dense = {"Tdense": f"list {{ {FLOAT} }}", "dense_shapes": f"list {{ shape {shape(length)} }}"}
    inputs = ["x", "none", "none", "keys", "none", "default"]
    yield node("parsed", "ParseExampleV2", *inputs, num_sparse="i: 0", **dense, **empty)
    yield node("rows", "Mean", "parsed", "one", T=FLOAT)


@pytest.mark.parametrize("replicas", [2, 3])
def test_examples_are_divided_unless_they_are_padded_to_the_batchs_longest(troupe, tmp_path, replicas):
    fixed = np.array([example(n, 3 * n) for n in NUMBERS])
    figures, noted = run_step(troupe, tmp_path, mean_of_feature(2), fixed, replicas)
    assert figures["total"] == 2 * NUMBERS @ WEIGHTS and not noted
    padded = np.array([example(*[n] * (4 if n == ROWS else 1)) for n in NUMBERS])
    figures, noted = run_step(troupe, tmp_path, mean_of_feature(-1), padded, replicas)
    assert figures["total"] == np.append(NUMBERS[:-1] / 4, ROWS) @ WEIGHTS and noted
