"""A frozen graph's weights go from its file to the workers, and come back for whatever stores the graph."""

import numpy as np
import pytest
from built_package import fails, package
from large_models import FLOAT, MIB, field, frozen, frozen_node, on_task, peaks_until_output, start_python
from processes import read_line
from text_graphs import encode, graph, inner, node, placeholder
from training import linear_model, regression_data, write_job

RANDOM = np.random.default_rng(0)
WEIGHTS = [RANDOM.standard_normal((1024, 1024), np.float32) / 32 for _ in range(3)]
X = RANDOM.standard_normal((2, 1024), np.float32)
Y = pytest.approx(X @ WEIGHTS[0] @ WEIGHTS[1] @ WEIGHTS[2], abs=1e-4)


def chain(weights=WEIGHTS, stored_on=None, used_on=None, first=None):
    """From "h0" to "h1" and so on, with an Identity after each weight as freezing leaves it."""
    nodes = []
    for i in range(len(weights)):
        device = on_task(used_on and used_on[i])
        nodes.append(node(f"w{i}/read", "Identity", f"w{i}", device=on_task(stored_on), T=FLOAT))
        nodes.append(node(f"h{i + 1}", "MatMul", f"h{i}", f"w{i}/read", device=device, T=FLOAT))
    return (
        (first or graph(placeholder("h0")))
        + graph(*nodes)
        + b"".join(
            frozen(f"w{i}", value, task=stored_on, values_field=4 + i % 2) for i, value in enumerate(weights)
        )
    )


def mib_in_use(session):
    return [worker.bytes_in_use // MIB for worker in session.cluster.status().workers]


def test_they_pass_through_neither_the_client_nor_the_master(troupe, tmp_path):
    (tmp_path / "frozen.pb").write_bytes(
        chain([np.eye(1024)] * 4) + frozen("large", np.ones((24 * 1024, 1024)))
    )
    cluster = troupe.up(workers=1)
    program = "print(troupe.Session('frozen.pb', sys.argv[1]).run('h4', {'h0': [[3] * 1024]})[0].min())"
    loader = start_python(troupe, program, cluster.address)
    client, master, worker = peaks_until_output(loader, cluster.process.pid, *cluster.workers("pid"))
    assert read_line(loader) == "3.0"
    assert max(client, master, worker - 112) < 100


def test_the_file_is_not_needed_once_it_is_loaded(tmp_path):
    (tmp_path / "frozen.pb").write_bytes(chain())
    with package.Session(tmp_path / "frozen.pb") as session:
        assert mib_in_use(session) == [12]
        (tmp_path / "frozen.pb").write_bytes(b"")
        step = session.make_callable("h0", "h3")
        assert step(X)[0] == Y and step.results[0].shape[-1] == 1024
        assert np.array_equal(session.run("w1")[0], WEIGHTS[1])
        assert not session.run("h3", {"h0": X, "w1/read": np.zeros((1024, 1024), np.float32)})[0].any()


def test_a_scale_is_still_folded_into_them(troupe, tmp_path):
    scale, shift = WEIGHTS[0][:2]
    nodes = graph(
        node("scaled", "Mul", "h3", "scale", T=FLOAT),
        node("shifted", "AddV2", "scaled", "shift", T=FLOAT),
        node("y", "Relu", "shifted", T=FLOAT),
    )
    (tmp_path / "frozen.pb").write_bytes(chain() + nodes + frozen("scale", scale) + frozen("shift", shift))
    np.save(tmp_path / "x.npy", X)
    result = troupe.json("run", "frozen.pb", "--feed=h0=x.npy", "--fetch=y", "--profile", "--out=y.npy")
    ops = {row["op"] for row in result["profile"]}
    assert {"_LargeConst", "_FusedMatMul"} <= ops and "Relu" not in ops
    assert np.load(tmp_path / "y.npy") == pytest.approx(np.maximum(Y.expected * scale + shift, 0), abs=1e-4)


def test_each_is_on_the_workers_that_use_it():
    also = graph(node("also", "MatMul", "h0", "w0/read", device=on_task(2), T=FLOAT))
    with package.Session(chain(stored_on=0, used_on=[1, 1, 2]) + also, "local://3") as session:
        assert mib_in_use(session) == [0, 8, 8]
        last, first = session.run(["h3", "also"], {"h0": X})
        assert last == Y and first == pytest.approx(X @ WEIGHTS[0], abs=1e-4)
        assert sum(worker.in_process_bytes_sent for worker in session.cluster.status().workers) < MIB
        session.extend(graph(node("later", "MatMul", "h0", "w0/read", device=on_task(0), T=FLOAT)))
        assert session.run("later", {"h0": X})[0] == pytest.approx(first, abs=1e-4)


def test_a_snapshot_has_them_as_plain_constants_even_after_its_session():
    with package.Session(chain()) as session:
        session.make_callable("h0", "h3").publish("chain")
        attached = session.cluster.attach("chain")
    assert attached(X)[0] == Y
    snapshot = attached.snapshot()
    assert b"_LargeConst" not in snapshot and WEIGHTS[1].tobytes() in snapshot
    with package.Session() as session:
        copy = session.restore(snapshot)
        assert mib_in_use(session) == [12] and copy(X)[0] == Y


@pytest.mark.parametrize("caller", ["If", "PartitionedCall"])
def test_those_of_a_function_are_set_aside_too(tmp_path, caller):
    times, floats = 'func { name: "times" }', f"list {{ {FLOAT} }}"
    types = {"Tin": floats, "Tout": floats}
    if caller == "If":
        call = node("y", caller, "x", "x", Tcond=FLOAT, then_branch=times, else_branch=times, **types)
    else:
        call = node("y", caller, "x", f=times, **types)
    weights = np.concatenate(WEIGHTS, axis=1)
    body = encode(
        "FunctionDef",
        "graph.proto",
        f'signature {{ name: "times" input_arg {{ name: "x" {FLOAT} }} output_arg {{ name: "y" {FLOAT} }} }}'
        + inner("y", "MatMul", "x", "w:output:0", T=FLOAT)
        + 'ret { key: "y" value: "y:product:0" }',
    )
    library = field(2, field(1, body, field(3, frozen_node("w", weights))))
    (tmp_path / "frozen.pb").write_bytes(graph(placeholder("x"), call) + library)
    with package.Session(tmp_path / "frozen.pb") as session:
        assert mib_in_use(session) == [12]
        step = session.make_callable("x", "y")
        for each in (step, package.Session().restore(step.snapshot())):
            assert each(X)[0] == pytest.approx(X @ weights, abs=1e-4)


def test_a_job_on_replicas_has_them_in_its_output_and_not_in_its_checkpoints(troupe, tmp_path):
    model = linear_model().replace("'^note'", "'^note', '^h3'")
    (tmp_path / "model.pbtxt").write_bytes(graph(model) + chain(first=frozen("h0", X)))
    settings = 'batch_size: 16 steps: 2 replicas: 2 output: "out" checkpoint { dir: "saved" }'
    troupe.run("train", write_job(tmp_path, settings, data=regression_data()))
    assert sum(file.stat().st_size for file in (tmp_path / "saved").iterdir()) < MIB
    assert b"_LargeConst" not in (tmp_path / "out/saved_model.pb").read_bytes()
    with package.Session(tmp_path / "out") as session:
        assert session.run("h3")[0] == Y


def test_one_that_is_damaged_or_does_not_fit_is_refused_by_name():
    short = frozen("short", np.ones((1024, 1024))).replace(b"\x08\x80\x08", b"\x08\x81\x08", 1)
    fails("INVALID_ARGUMENT", "'short'", package.Session, chain() + short)
    fails("INVALID_ARGUMENT", "GraphDef", package.Session, chain()[:-1])
    cluster = package.Cluster(memory_limit=10 * MIB)
    fails("RESOURCE_EXHAUSTED", "split=2", package.Session, chain(), cluster)
    with package.Session(chain(WEIGHTS[:2]), cluster):  # Leaves no room for another weight.
        fails("RESOURCE_EXHAUSTED", "'w0'", package.Session, chain(WEIGHTS[1:]), cluster)
