"""Callables as bytes."""

import struct

import numpy as np
import pytest
from built_package import LINE, SAVED_MODEL, fails
from built_package import package as troupe
from processes import ROOT
from text_graphs import constant, dtype, function, graph, node, placeholder

FLOAT, INT64, STRING = dtype("FLOAT"), dtype("INT64"), dtype("STRING")
FETCHES = ["add_reference", "total", "found", "noise", "branch"]


def random(name, shape, **options):
    return node(name, "RandomUniform", shape, T=dtype("INT32"), dtype=FLOAT, seed="i: 7", **options)


@pytest.fixture(scope="module")
def stateful():
    """Each kind of state, over the devices of local://ps=1,worker=2."""
    inside = {"field": "node_def", "device": "/job:worker/task:1"}
    draw = 'func { name: "draw" }'
    floats = "list { type: DT_FLOAT }"
    return graph(
        placeholder("x"),
        placeholder("word", "STRING"),
        node("reference", "VariableV2", dtype=FLOAT, shape="shape {}", device="/job:ps"),
        node("set_reference", "Assign", "reference", "x", T=FLOAT),
        node("add_reference", "AssignAdd", "reference", "x", T=FLOAT),
        node("resource", "VarHandleOp", dtype=FLOAT, shape="shape {}", device="/job:worker/task:1"),
        node("set_resource", "AssignVariableOp", "resource", "x", dtype=FLOAT),
        node("add_resource", "AssignAddVariableOp", "resource", "add_reference", dtype=FLOAT),
        node("total", "ReadVariableOp", "resource", "^add_resource", dtype=FLOAT),
        node("table", "HashTableV2", key_dtype=STRING, value_dtype=INT64, device="/job:worker/task:0"),
        constant("keys", "STRING", "a", "b"),
        constant("values", "INT64", 10, 20),
        constant("absent", "INT64", -1, scalar=True),
        node("fill", "LookupTableImportV2", "table", "keys", "values", Tin=STRING, Tout=INT64),
        node("found", "LookupTableFindV2", "table", "word", "absent", Tin=STRING, Tout=INT64),
        constant("shape", "INT32", 1),
        random("noise", "shape", device="/job:ps"),
        node(
            "branch",
            "If",
            "x",
            "x",
            Tcond=FLOAT,
            Tin=floats,
            Tout=floats,
            then_branch=draw,
            else_branch=draw,
            device=inside["device"],
        ),
        function(
            "draw",
            "FLOAT",
            "FLOAT",
            "noise:output:0",
            constant("shape", "INT32", 1, **inside),
            random("noise", "shape:output:0", **inside),
        ),
        function("unused_function", "FLOAT", "FLOAT", "x"),
        node("init", "NoOp", "^set_reference", "^set_resource", "^fill"),
    )


@pytest.fixture
def source(stateful):
    with troupe.Session(stateful, "local://ps=1,worker=2") as session:
        yield session


def three_steps(step):
    return [[value.tolist() for value in step(2, ["b", "c"])] for _ in range(3)]


@pytest.mark.parametrize("where", ["local://1", "local://2", "local://5", "local://ps=1,worker=2"])
def test_a_copy_goes_on_as_the_original_does(source, where):
    source.run(feed={"x": 1}, target="init")
    step = source.make_callable(["x", "word"], FETCHES)
    three_steps(step)
    snapshot = step.snapshot(variables=True)
    assert b"unused_function" not in snapshot
    expected = three_steps(step)
    assert expected[0][:3] == [9, 25, [20, -1]] and expected[0][3:] != expected[1][3:]
    for _ in range(2):  # The second is the snapshot of a copy.
        with troupe.Session(cluster=where) as session:
            copy = session.restore(snapshot)
            snapshot = copy.snapshot(variables=True)
            assert (copy.parameters, copy.results) == (step.parameters, step.results)
            assert three_steps(copy) == expected
    later = step.snapshot(variables=True)
    assert three_steps(troupe.Session(cluster=where).restore(later)) == three_steps(step)


@pytest.mark.parametrize("fetch", ["add_reference", "total", "found"])
def test_state_that_is_not_carried_or_was_never_set_stays_unset(source, fetch):
    step = source.make_callable(["x", "word"], fetch)
    never_set = step.snapshot(variables=True)
    source.run(feed={"x": 1}, target="init")
    for snapshot in never_set, step.snapshot():
        fails("FAILED_PRECONDITION", "", troupe.Session().restore(snapshot), 1, "a")


def test_a_saved_models_signature_keeps_its_names():
    serve = troupe.Session(SAVED_MODEL).signature()
    copy = troupe.Session().restore(serve.snapshot(variables=True))
    assert [spec.name for spec in copy.results] == ["StatefulPartitionedCall:0", "StatefulPartitionedCall:1"]
    assert copy([[1, 2, 3]])[1].tolist() == [[2, 4, 6]]


def test_an_attached_callable_needs_its_session_only_for_variables():
    with troupe.Session(LINE) as session:
        session.run(target="init")
        session.make_callable(fetch="slope").publish("slope")
        attached = session.cluster.attach("slope")
        assert troupe.Session().restore(attached.snapshot(variables=True))() == (0,)
    fails("FAILED_PRECONDITION", "session is closed", attached.snapshot, variables=True)
    assert troupe.Session().restore(attached.snapshot()).results == attached.results


def test_a_model_trained_by_replicas_moves_to_one_worker():
    with troupe.Session(LINE, "local://2", replicas=2) as session:
        session.run(target="init")
        step = session.make_callable(["x", "y"], target="train")
        step([1, 1], [10, 30])
        snapshot = step.snapshot(variables=True)
    with troupe.Session() as session:
        session.restore(snapshot)([1, 1], [2, 22])
        assert session.run("slope") == (3,)


def test_two_variables_never_become_one():
    same_name = {"dtype": FLOAT, "shape": "shape {}", "shared_name": 's: "twin"'}
    twins = [node(f"v{task}", "VariableV2", device=f"/task:{task}", **same_name) for task in range(2)]
    snapshot = troupe.Session(graph(*twins), "local://2").make_callable(fetch=["v0", "v1"]).snapshot()
    fails("FAILED_PRECONDITION", "'twin'", troupe.Session().restore, snapshot)


@pytest.fixture
def version_1():
    return (ROOT / "tests" / "fixtures" / "snapshots" / "version_1.snapshot").read_bytes()


def test_version_1_still_opens(version_1):
    """The file holds the callable of the first test after three steps, and must never be written again."""
    reference, total, found, noise, branch = troupe.Session().restore(version_1)(2, ["b", "c"])
    assert (reference, total, found.tolist()) == (9, 25, [20, -1])
    assert noise == branch == np.float32(0.79150355)  # TensorFlow's fourth draw from seed 7.


def with_checksum(body):
    crc = 0xFFFFFFFF
    for byte in body:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    crc ^= 0xFFFFFFFF
    return body + b"\x7d" + struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def test_damaged_and_newer_snapshots_are_refused(version_1):
    session = troupe.Session()
    magic = b"\x0a\x0ftroupe snapshot"
    fails("INVALID_ARGUMENT", "not the snapshot", session.restore, b"")
    fails("INVALID_ARGUMENT", "not the snapshot", session.restore, LINE.read_bytes())
    for place in range(len(magic), len(version_1), 7):
        fails("DATA_LOSS", "damaged", session.restore, version_1[:place])
        flipped = version_1[:place] + bytes([version_1[place] ^ 4]) + version_1[place + 1 :]
        fails("DATA_LOSS", "damaged", session.restore, flipped)
    fails("UNIMPLEMENTED", "version 2", session.restore, with_checksum(magic + b"\x10\x02"))
    fails("DATA_LOSS", "do not fit", session.restore, with_checksum(version_1[:-5] + b"\x2a\x01z"))
    session.restore(version_1)
    fails("INVALID_ARGUMENT", "snapshot's graph", session.restore, version_1)
