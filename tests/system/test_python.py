"""The Python package."""

import gc
import importlib.util
import os
import pickle
import signal
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from built_package import ENVIRONMENT, LINE, SAVED_MODEL, fails, output_of
from built_package import package as troupe
from processes import PATIENCE, mpirun, read_line
from text_graphs import dtype, endless_loop, graph, node, placeholder

NUMPY_TYPES = {
    "BOOL": "bool", "INT8": "int8", "INT16": "int16", "INT32": "int32", "INT64": "int64", "UINT8": "uint8",
    "UINT16": "uint16", "UINT32": "uint32", "UINT64": "uint64", "HALF": "float16", "FLOAT": "float32",
    "DOUBLE": "float64", "COMPLEX64": "complex64", "COMPLEX128": "complex128", "QINT8": "int8",
}  # fmt: skip


@pytest.fixture(scope="module", params=[False, True], ids=["leased", "actors"])
def echo(request):
    """Feeds a value to a placeholder of the named type, and fetches it."""
    nodes = [
        placeholder(kind, kind)
        for kind in [*NUMPY_TYPES, "STRING", "BFLOAT16", "INT4", "UINT4", "FLOAT8_E4M3FN"]
    ]
    with troupe.Session(graph(*nodes), force_actors=request.param) as session:
        yield lambda kind, value: session.run(kind, {kind: value})[0]


@pytest.fixture
def line():
    with troupe.Session(LINE, cluster="local://2") as session:
        session.run(target="init")
        yield session


@pytest.mark.parametrize("kind", NUMPY_TYPES)
def test_arrays_of_each_type_and_layout_come_back_equal(echo, kind):
    table = np.arange(12).reshape(3, 4).astype(NUMPY_TYPES[kind])
    unaligned = np.frombuffer(b"x" + table.tobytes(), table.dtype, offset=1)
    swapped = table.astype(table.dtype.newbyteorder())
    for array in table, table.T, table[::-1, ::2], table[:0], table[1, 1], unaligned, swapped:
        result = echo(kind, array)
        assert (
            result.dtype.type is table.dtype.type and result.shape == array.shape and result.flags.writeable
        )
        assert np.array_equal(result, array) and not np.shares_memory(result, array)


def test_values_convert_when_no_meaning_is_lost(echo):
    assert echo("FLOAT", [[1, 2.5]]).tolist() == [[1, 2.5]]
    assert echo("FLOAT", np.float64(0.1)) == np.float32(0.1)
    assert echo("FLOAT", [np.inf]) == np.inf
    assert echo("INT8", np.array([-128.0, 127.0])).tolist() == [-128, 127]
    assert echo("UINT64", [2**64 - 1, 1]).tolist() == [2**64 - 1, 1]
    assert echo("BOOL", [0, 1]).tolist() == [False, True]
    assert echo("INT32", []).shape == (0,)
    assert echo("BFLOAT16", [1.00390625, 1.01171875, -3]).astype("float32").tolist() == [1, 1.015625, -3]
    assert np.isnan(echo("BFLOAT16", np.nan).astype("float32"))


@pytest.mark.parametrize(
    "kind, value",
    [
        ("INT32", 1.5), ("INT32", 2**31), ("INT64", 2**64), ("INT64", 2**63), ("INT64", 2.0**63),
        ("INT32", np.nan), ("BOOL", 2), ("FLOAT", 1e300), ("FLOAT", 1j), ("FLOAT", "1"), ("FLOAT", None),
        ("FLOAT", [[1], [1, 2]]), ("STRING", 1), ("STRING", [["a"], ["b", "c"]]), ("UINT64", -1),
        ("INT4", 8), ("UINT4", -1),
    ],
)  # fmt: skip
def test_values_that_would_change_are_refused(echo, kind, value):
    fails("INVALID_ARGUMENT", f"'{kind}' must be fed", echo, kind, value)


def test_four_bit_integers_are_plain_ones(echo):
    assert echo("INT4", [-8, -1, 7]).tolist() == [-8, -1, 7]
    assert echo("INT4", -3) == -3
    assert echo("UINT4", [0, 15]).tolist() == [0, 15]


def test_eight_bit_floats_need_ml_dtypes(echo):
    if importlib.util.find_spec("ml_dtypes") is None:
        fails("UNIMPLEMENTED", "ml_dtypes", echo, "FLOAT8_E4M3FN", [1])
    else:
        assert echo("FLOAT8_E4M3FN", [1.1, -448]).astype("float32").tolist() == [1.125, -448]
        fails("INVALID_ARGUMENT", "cannot hold 500", echo, "FLOAT8_E4M3FN", [500])


def test_strings_are_bytes(echo):
    assert echo("STRING", [["é", b"a\0"], ["", b"\xff"]]).tolist() == [["é".encode(), b"a\0"], [b"", b"\xff"]]
    assert echo("STRING", np.array([["a", "b"], ["c", "d"]]).T).tolist() == [[b"a", b"c"], [b"b", b"d"]]
    assert echo("STRING", "word")[()] == b"word"
    assert echo("STRING", np.empty((0, 3), object)).shape == (0, 3)


def test_arrays_pass_without_copies_and_are_given_back():
    model = graph(placeholder("x"), node("y", "Neg", "x", T=dtype("FLOAT")))
    x = np.ones(1 << 20, np.float32)
    # There is room for the result, and for nothing else of its size.
    cluster = troupe.Cluster("local://1", memory_limit=x.nbytes * 3 // 2)
    with troupe.Session(model, cluster) as session:
        references = sys.getrefcount(x)
        tracemalloc.start()
        (y,) = session.run("y", {"x": x})
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 2
        tracemalloc.stop()
        assert sys.getrefcount(x) == references
        # The result is the caller's now, so there is room for another.
        assert session.run("y", {"x": x})[0][0] == -1
    del session, cluster
    gc.collect()
    assert (x == 1).all() and (y == -1).all()


def test_writing_to_a_result_changes_no_constant_or_variable(line):
    for name in "rate", "slope":
        (first,) = line.run(name)
        expected = first.copy()
        first += 1
        assert line.run(name)[0] == expected
    fails("UNIMPLEMENTED", "resource", line.run, "variable")


def test_variables_are_saved_and_restored(line, tmp_path):
    prefix = tmp_path / os.fsdecode(b"not UTF-8 \xe9")
    line.save_checkpoint(prefix)
    with troupe.Session(LINE, cluster="local://2") as other:
        fails("NOT_FOUND", "absent", other.restore_checkpoint, tmp_path / "absent")
        other.restore_checkpoint(prefix)
        assert other.run("slope") == line.run("slope")


def test_a_callable_describes_itself_and_is_released(line):
    plans = line.cluster.status().plans
    with line.make_callable(["x", "y"], "loss", "train") as step:
        assert step.parameters[0] == troupe.TensorSpec("x", "float32", (None,))
        assert step.results[0][:2] == ("loss", "float32") and step.handle > 0
        assert step([1], [2]) == (4,)
        fails("INVALID_ARGUMENT", "takes 2 feeds", step, [1])
        fails("INVALID_ARGUMENT", "[1,1]", step, [[1]], [1])
    assert step.handle == 0
    fails("INVALID_ARGUMENT", "released", step, [1], [2])
    step.release()
    line.make_callable(fetch="slope")
    assert line.cluster.status().plans == plans


def test_a_callable_keeps_its_session_until_that_is_closed():
    rate = troupe.Session(LINE).make_callable(fetch="rate")
    gc.collect()
    assert rate() == (np.float32(0.1),)
    with troupe.Session(LINE) as session:
        rate = session.make_callable(fetch="rate")
    fails("FAILED_PRECONDITION", "closed", rate)


def test_signatures():
    with troupe.Session(SAVED_MODEL) as session:
        assert session.signatures["serving_default"].inputs == [("x", "float32", (None, 3))]
        serve = session.signature("serving_default")
        outputs = serve(x=[[1, 2, 3]], timeout=PATIENCE)
        assert outputs["y"].tolist() == [[2, 4, 6]] and outputs["text"] == b"a\nb\n"
        fails("INVALID_ARGUMENT", "takes ['x']", serve, z=1)
        fails("NOT_FOUND", "serving_default", session.signature, "serving")
        assert session.signature() is serve
        serve.release()
        assert session.signature().handle > 0


def test_errors_have_codes_and_can_be_pickled(tmp_path):
    with pytest.raises(troupe.Error, match="NOT_FOUND: .*absent") as raised:
        troupe.Session(tmp_path / "absent")
    assert pickle.loads(pickle.dumps(raised.value)).code == "NOT_FOUND"
    fails("INVALID_ARGUMENT", "GraphDef", troupe.Session, b"\xff")


def test_extend_and_partial_runs(line):
    line.extend(graph(node("twice", "AddV2", "x", "x", T=dtype("FLOAT"), device="/task:1")))
    with line.partial_run(["x", "y:0"], ["twice", "loss"]) as run:
        assert run.run("twice", {"x:0": [2]})[0] == 4
        fails("INVALID_ARGUMENT", "already been fed", run.run, feed={"x": [2]})
        fails("INVALID_ARGUMENT", "not named", run.run, feed={"zero": 1})
        fails("INVALID_ARGUMENT", "until 'y", run.run, "loss")
        assert run.run("loss", {"y": [3]}) == (9,)
    with line.partial_run("x", "twice") as abandoned:
        pass
    fails("INVALID_ARGUMENT", "", abandoned.run, "twice", {"x": [2]})


def test_published_callables_and_shared_containers():
    cluster = troupe.Cluster("local://2")
    first, second = (troupe.Session(LINE, cluster, shared_containers=[""]) for _ in range(2))
    first.run(target="init")
    first.make_callable(["x", "y"], target="train").publish("train")
    first.close()
    assert cluster.status().published == ["train"]
    cluster.attach("train")([1], [10])
    assert second.run("slope") == (1,)
    cluster.unpublish("train")
    fails("NOT_FOUND", "train", cluster.attach, "train")
    cluster.reset([""])
    fails("FAILED_PRECONDITION", "", second.run, "slope")


@pytest.mark.parametrize("force_actors", [False, True])
def test_other_threads_run_beside_an_endless_loop_and_can_cancel_it(force_actors):
    with troupe.Session(endless_loop(), force_actors=force_actors) as session, ThreadPoolExecutor() as pool:
        loop = session.make_callable("x", "loop")
        fails("DEADLINE_EXCEEDED", "", loop, 1, timeout=0.01)
        fails("INVALID_ARGUMENT", "timeout", loop, 1, timeout=-1)
        token = troupe.CancellationToken()
        endless = pool.submit(loop, 1, cancellation=token)
        time.sleep(0.1)
        assert list(pool.map(loop, [0] * 100)) == [(0,)] * 100
        loop.release()
        token.cancel()
        assert endless.exception(PATIENCE).code == "CANCELLED"
        assert session.cluster.status().plans == 0


INTERRUPTED = """
import pathlib, signal, sys, troupe
session = troupe.Session(pathlib.Path("loop.pb"), force_actors=sys.argv[1] == "actors")
loop = session.make_callable("x", "loop")
for _ in range(2):
    try:
        print("running", flush=True)
        loop(1)
    except KeyboardInterrupt:
        print("interrupted", loop(0)[0], flush=True)
    signal.signal(signal.SIGINT, signal.default_int_handler)
"""


@pytest.mark.parametrize("path", ["leased", "actors"])
def test_ctrl_c_cancels_a_run(request, path):
    program = request.getfixturevalue("troupe")
    (program.folder / "loop.pb").write_bytes(endless_loop())
    process = program.spawn(
        [sys.executable, "-c", INTERRUPTED, path],
        env=ENVIRONMENT,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    for _ in range(2):
        assert read_line(process) == "running"
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        assert read_line(process) == "interrupted 0"
    assert process.wait(PATIENCE) == 0


def test_a_programs_own_handler_lets_the_run_outlast_one_signal():
    calls = []
    previous = signal.signal(signal.SIGINT, lambda *_: calls.append(1))
    try:
        with troupe.Session(endless_loop()) as session:
            loop = session.make_callable("x", "loop")
            timer = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])
            timer.start()
            fails("DEADLINE_EXCEEDED", "", loop, 1, timeout=0.5)
            timer.join()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert calls == [1]


def test_the_interpreter_exits_cleanly_while_daemon_threads_run():
    script = f"""
import threading, time, troupe
rate = troupe.Session({str(LINE)!r}, force_actors=True).make_callable(fetch="rate")
def spin():
    while True:
        rate()
for _ in range(3):
    threading.Thread(target=spin, daemon=True).start()
time.sleep(0.1)
print("done")
"""
    assert output_of(sys.executable, "-c", script) == "done\n"


FORKED = f"""
import os, troupe
def in_a_child(*attempts):
    if os.fork() != 0:
        assert os.wait()[1] == 0
        return
    for attempt in attempts:
        try:
            print(attempt()[0], flush=True)
        except troupe.Error as error:
            print(error.code, "spawn" in error.message, flush=True)
    raise SystemExit  # The parent's objects are collected here too.
def in_a_new_session():
    return troupe.Session({str(LINE)!r}).run("rate")
in_a_child(in_a_new_session)
cluster = troupe.Cluster("local://2")
session = troupe.Session({str(LINE)!r}, cluster, force_actors=True)
rate, stages = session.make_callable(fetch="rate"), session.partial_run(fetch="rate")
in_a_child(rate, cluster.status, in_a_new_session)
print(rate()[0].item() > 0)
"""


def test_a_child_forked_after_use_is_refused_and_does_not_hang():
    before, *after, parent = output_of(sys.executable, "-c", FORKED).splitlines()
    assert float(before) == pytest.approx(0.1) and parent == "True"
    assert after == ["FAILED_PRECONDITION True"] * 3


def test_mpi_ranks_that_serve_get_control_back():
    script = f"""
import troupe
cluster = troupe.Cluster("mpi://")
if cluster.is_client:
    assert len(troupe.Session({str(LINE)!r}, cluster).devices) == 2
else:
    cluster.serve()
    print("served")
"""
    assert output_of(*mpirun(2), sys.executable, "-c", script) == "served\n"
