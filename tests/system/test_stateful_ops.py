"""Dense tables, samplers, summary writers, queues and mutexes in sessions, snapshots and jobs."""

import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from built_package import fails, package
from test_training_state import SAVING, TABLE, tally_after, tally_of, tallying_model, train, training_also
from text_graphs import constant, dtype, graph, node, placeholder, scalar
from training import FLOAT, INT, regression_data, write_job

INT64, STRING = dtype("INT64"), dtype("STRING")
INTS = f"list {{ {INT} }}"


def dense_table():
    marks = scalar("empty", "INT32", -1) + scalar("deleted", "INT32", -2)
    options = {"initial_num_buckets": "i: 4", **TABLE}
    return marks + node("table", "MutableDenseHashTableV2", "empty", "deleted", **options)


@pytest.mark.parametrize("spread", ["", "replicas: 3", "split: 2"])
def test_a_dense_table_is_in_the_checkpoint_and_the_output(troupe, tmp_path, spread):
    for steps in (2, 5):
        settings = f"{SAVING} steps: {steps} {spread}"
        result = train(troupe, tmp_path, settings, tallying_model(table=dense_table()))
    assert (result["resumed_from_step"], result["evaluate"]["tally"]) == (2, tally_after(5))
    assert tally_of(troupe, "out") == tally_after(5)
    assert tally_of(troupe, "model.pbtxt", "--restore=saved/step-000000002") == tally_after(2)


def counting_graph():
    """A step adds one to the entries of `keys`, and draws classes as often as they have been `keys`."""
    types = {"Tin": INT, "Tout": FLOAT}
    drawn = {"num_true": "i: 3", "num_sampled": "i: 8", "unique": "b: false", "range_max": "i: 40"}
    return graph(
        dense_table(),
        placeholder("keys", "INT32"),
        scalar("zero", "FLOAT", 0),
        scalar("one", "FLOAT", 1),
        node("before", "LookupTableFindV2", "table", "keys", "zero", **types),
        node("after", "AddV2", "before", "one", T=FLOAT),
        node("insert", "LookupTableInsertV2", "table", "keys", "after", **types),
        node("size", "LookupTableSizeV2", "table", "^insert"),
        constant("row", "INT32", 1, 3),
        node("wide", "Cast", "keys", SrcT=INT, DstT=INT64),
        node("classes", "Reshape", "wide", "row", T=INT64),
        node("drawn", "LearnedUnigramCandidateSampler", "classes", seed="i: 3", **drawn),
    )


@pytest.mark.parametrize("steps_before", [0, 4])
def test_a_snapshot_holds_a_dense_table_and_what_a_sampler_has_learnt(steps_before):
    def count(step, firsts):
        return [[value.tolist() for value in step([first, first + 1, 39])] for first in firsts]

    with package.Session(counting_graph()) as source, package.Session(cluster="local://2") as other:
        step = source.make_callable("keys", ["after", "size", "drawn", "drawn:1"])
        count(step, range(steps_before))
        copy = other.restore(step.snapshot(variables=True))
        expected = count(step, [2, 20, 30])
        assert expected[-1][:2] == [[1, 1, steps_before + 3], 10 if steps_before else 7]
        assert count(copy, [2, 20, 30]) == expected


def summarising_model():
    """Each step writes its loss, under the step number 5."""
    return (
        training_also("write")
        + node("writer", "SummaryWriter", shared_name='s: "curves"')
        + scalar("folder", "STRING", "curves")
        + scalar("suffix", "STRING", ".v2")
        + scalar("none", "INT32", 0)
        + node("open", "CreateSummaryFileWriter", "writer", "folder", "none", "none", "suffix")
        + scalar("step", "INT64", 5)
        + scalar("tag", "STRING", "the_loss")
        + node("write", "WriteScalarSummary", "writer", "step", "tag", "loss", "^open", T=FLOAT)
    )


@pytest.mark.parametrize("spread", ["", "replicas: 3", "microbatches: 2"])
def test_a_step_writes_each_summary_once(troupe, tmp_path, spread):
    result = train(troupe, tmp_path, f"{SAVING} steps: 3 {spread}", summarising_model(), "loss")
    (events,) = (tmp_path / "curves").glob("events.out.tfevents.*.v2")
    values = events.read_bytes().split(b"the_loss\x15")[1:]  # That byte announces a float.
    assert len(values) == 3
    assert struct.unpack_from("<f", values[-1])[0] == pytest.approx(result["train"]["loss"])


def queue_nodes(value):
    return (
        node("queue", "FIFOQueueV2", component_types=INTS, capacity="i: 2")
        + node("put", "QueueEnqueueV2", "queue", value, Tcomponents=INTS)
        + node("take", "QueueDequeueV2", "queue", component_types=INTS)
        + node("close", "QueueCloseV2", "queue")
    )


@pytest.mark.parametrize(
    "settings",
    ['checkpoint { dir: "saved" }', "replicas: 2 min_replicas: 1", "validation { every_steps: 1 }"],
)
def test_a_job_that_would_lose_a_queue_is_refused_by_name(troupe, tmp_path, settings):
    model = training_also("put") + queue_nodes("count")
    job = write_job(tmp_path, f"batch_size: 16 steps: 2 {settings}", model=model, data=regression_data())
    assert "the queue 'queue'" in troupe.error("train", job)


def test_runs_wait_for_each_other_at_a_queue():
    queueing = graph(placeholder("x", "INT32"), queue_nodes("x"))
    with package.Session(queueing) as session, ThreadPoolExecutor(1) as thread:
        put, take = session.make_callable("x", target="put"), session.make_callable(fetch="take")
        fails("DEADLINE_EXCEEDED", "", take, timeout=0.02)
        fails("UNIMPLEMENTED", "queue", take.snapshot, variables=True)
        giving = thread.submit(lambda: [put(number) for number in range(20)])
        assert [int(take()[0]) for _ in range(20)] == list(range(20))
        giving.result()
        waiting = thread.submit(take)
        session.run(target="close")
        fails("OUT_OF_RANGE", "closed", waiting.result)


def test_a_mutex_keeps_runs_apart():
    """Without the lock, runs that read the variable before others have written it would lose updates."""
    away = {"device": "/task:1"}
    counting = graph(
        node("mutex", "MutexV2"),
        node("total", "VarHandleOp", dtype=INT, shape="shape {}"),
        scalar("one", "INT32", 1),
        node("init", "AssignVariableOp", "total", "one", dtype=INT),
        node("lock", "MutexLock", "mutex"),
        node("old", "ReadVariableOp", "total", "^lock", dtype=INT),
        node("new", "AddV2", "old", "one", T=INT, **away),
        node("write", "AssignVariableOp", "total", "new", dtype=INT),
        node("unlock", "ConsumeMutexLock", "lock", "^write"),
    )
    with package.Session(counting, "local://2") as session, ThreadPoolExecutor(4) as threads:
        session.run(target="init")
        step = session.make_callable(fetch="new", target="unlock")
        totals = list(threads.map(lambda _: step()[0], range(60)))
        np.testing.assert_array_equal(sorted(totals), np.arange(2, 62))


def test_the_second_gradient_of_pooling_takes_the_elements_at_the_positions():
    """TensorFlow has no CPU kernel from which this could be recorded."""
    window = {
        "ksize": "list { i: [1, 2, 2, 1] }",
        "strides": "list { i: [1, 2, 2, 1] }",
        "padding": 's: "VALID"',
    }
    pooling = graph(
        placeholder("x"),
        placeholder("gradient"),
        node("pooled", "MaxPoolWithArgmax", "x", T=FLOAT, **window),
        node(
            "second",
            "MaxPoolGradGradWithArgmax",
            "x",
            "gradient",
            "pooled:1",
            T=FLOAT,
            Targmax=INT64,
            **window,
        ),
    )
    x = np.random.default_rng(0).normal(size=(2, 4, 4, 3)).astype(np.float32)
    with package.Session(pooling) as session:
        pooled, second = session.run(["pooled", "second"], feed={"x": x, "gradient": -x})
    np.testing.assert_array_equal(second, -pooled)
