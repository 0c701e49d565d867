"""Resources may hold the handles of others, but not in a cycle or in a chain without end."""

import pytest
from processes import wait_for
from text_graphs import constant, dtype, endless, inner, node, scalar, text_graph

FLOAT, INT32, RESOURCE, VARIANT = map(dtype, ["FLOAT", "INT32", "RESOURCE", "VARIANT"])
ANONYMOUS = 's: "cd2c89b7-88b7-44c8-ad83-06c2a9158347"'
ONE_HANDLE = f"list {{ {RESOURCE} }}"


def variable(name, holds=RESOURCE, make=node, **attrs):
    return make(name, "VarHandleOp", dtype=holds, shape="shape {}", **attrs)


def chain(new, output, *links):
    """Each turn makes the resource "new", runs `links`, of which one is "link", and goes on with it."""
    done = inner("done", "Identity", f"new:{output}:0", "^link", T=RESOURCE)
    return [variable("first"), *endless("RESOURCE", "first", "done:output:0", new, *links, done)]


def new_variable(holds):
    return variable("new", holds, inner, shared_name=ANONYMOUS), "resource"


WRAP = inner("wrapped", "OptionalFromValue", "x", Toutput_types=ONE_HANDLE)
ZERO = scalar("zero", "INT32", 0, field="node_def")
ONE = scalar("one", "INT32", 1, field="node_def")

CHAINS = {
    "variables, outwards": chain(
        *new_variable(RESOURCE), inner("link", "AssignVariableOp", "new:resource:0", "x", dtype=RESOURCE)
    ),
    "variables, inwards": chain(
        *new_variable(RESOURCE), inner("link", "AssignVariableOp", "x", "new:resource:0", dtype=RESOURCE)
    ),
    "variables and optionals": chain(
        *new_variable(VARIANT),
        WRAP,
        inner("link", "AssignVariableOp", "new:resource:0", "wrapped:optional:0", dtype=VARIANT),
    ),
    "stacks": chain(
        inner("new", "StackV2", "one:output:0", elem_type=RESOURCE),
        "handle",
        ONE,
        inner("link", "StackPushV2", "new:handle:0", "x", T=RESOURCE),
    ),
    "tensor arrays": chain(
        inner("new", "TensorArrayV3", "one:output:0", dtype=RESOURCE),
        "handle",
        ZERO,
        ONE,
        inner("link", "TensorArrayWriteV3", "new:handle:0", "zero:output:0", "x", "new:flow:0", T=RESOURCE),
    ),
    "tables": chain(
        inner("new", "AnonymousMutableHashTable", key_dtype=INT32, value_dtype=VARIANT),
        "table_handle",
        ZERO,
        WRAP,
        inner(
            "link",
            "LookupTableInsertV2",
            "new:table_handle:0",
            "zero:output:0",
            "wrapped:optional:0",
            Tin=INT32,
            Tout=VARIANT,
        ),
    ),
    "gradients of tensor arrays": [
        scalar("size", "INT32", 1),
        node("first", "TensorArrayV3", "size", dtype=FLOAT),
        *endless(
            "RESOURCE",
            "first",
            "next:grad_handle:0",
            scalar("flow", "FLOAT", 0, field="node_def"),
            inner("next", "TensorArrayGradV3", "x", "flow:output:0", source='s: "s"'),
        ),
    ],
}


def assign(name, holder, value, *after, holds=RESOURCE):
    return node(name, "AssignVariableOp", holder, value, *after, dtype=holds)


LIST_OF_A = [
    scalar("any", "INT32", -1),
    node("empty", "EmptyTensorList", "any", "any", element_dtype=RESOURCE, shape_type=INT32),
    node("list", "TensorListPushBack", "empty", "a", element_dtype=RESOURCE),
]

CYCLES = {
    "itself": [variable("a"), assign("y", "a", "a")],
    "two variables": [
        variable("a"),
        variable("b"),
        assign("first", "a", "b"),
        assign("y", "b", "a", "^first"),
    ],
    "a list": [variable("a", VARIANT), *LIST_OF_A, assign("y", "a", "list", holds=VARIANT)],
    "a scatter": [
        variable("a", VARIANT),
        *LIST_OF_A,
        node("lists", "Pack", "empty", N="i: 1", T=VARIANT),
        assign("init", "a", "lists", holds=VARIANT),
        constant("row", "INT32", 0),
        node("y", "ResourceScatterUpdate", "a", "row", "list", "^init", dtype=VARIANT, Tindices=INT32),
    ],
}


def running(troupe, parts):
    (troupe.folder / "graph.pbtxt").write_text(text_graph(*parts))
    return "run", "graph.pbtxt", "--timeout=20"


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_without_end_is_refused(troupe, name):
    assert "resources would be nested more than 256 deep" in troupe.error(
        *running(troupe, CHAINS[name]), "--fetch=y"
    )


@pytest.mark.parametrize("name", CYCLES)
def test_a_cycle_is_refused(troupe, name):
    assert "leads back to itself" in troupe.error(*running(troupe, CYCLES[name]), "--target=y")


def test_a_chain_within_the_limit_can_be_made_again_and_again(troupe):
    depth = 256
    parts = [
        variable(f"v{depth}", FLOAT),
        scalar("five", "FLOAT", 5),
        assign("set", f"v{depth}", "five", holds=FLOAT),
    ]
    for level in range(depth):
        parts += [variable(f"v{level}"), assign(f"link{level}", f"v{level}", f"v{level + 1}")]
        parts += [node(f"h{level + 1}", "ReadVariableOp", f"h{level}", f"^link{level}", dtype=RESOURCE)]
    parts += [
        node("h0", "Identity", "v0", T=RESOURCE),
        node("y", "ReadVariableOp", f"h{depth}", "^set", dtype=FLOAT),
    ]
    assert troupe.json(*running(troupe, parts), "--fetch=y", "--repeat=3")["outputs"]["y"]["values"] == [5]


def test_a_row_of_a_tensor_of_lists_does_not_own_the_other_rows(troupe):
    """As a view it would, and the variable would own itself unseen: its memory would outlast the session."""
    parts = [
        variable("a", VARIANT),
        *LIST_OF_A,
        node("both", "Pack", "empty", "list", N="i: 2", T=VARIANT),
        node("rows", "TensorListFromTensor", "both", "any", element_dtype=VARIANT, shape_type=INT32),
        scalar("zero", "INT32", 0),
        node("row", "TensorListGetItem", "rows", "zero", "any", element_dtype=VARIANT),
        assign("y", "a", "row", holds=VARIANT),
    ]
    cluster = troupe.up(workers=1)
    cluster.run(*running(troupe, parts), "--target=y")
    wait_for(lambda: cluster.workers("bytes_in_use") == [0])
