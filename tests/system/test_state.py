"""State moves between files and workers in pieces, whatever its size, place and name."""

import json

import numpy as np
import pytest
from built_package import SAVED_MODEL, fails, package
from large_models import (
    FLOAT,
    INT,
    IS_SANITIZED,
    MIB,
    big_model,
    own_mib,
    peaks_until_output,
    start_python,
    write_saved_model,
)
from processes import read_line, wait_for
from text_graphs import constant, dtype, function, graph, inner, node, placeholder, scalar

SHAPES = {"one_variable": [128], "many_variables": [8] * 16}
# A process that holds no state stays under this many MiB, which a copy of a model of 128 would pass.
SPARE = 100
ONES = np.ones((1, 1024), np.float32)


def ends(session, name):
    """The values in a big variable's first and last rows."""
    return [set(row.tolist()) for row in session.run(f"{name}/ends")[0]]


def bytes_in_use(cluster):
    return [worker.bytes_in_use for worker in cluster.status().workers]


def write_job(folder, sizes, settings):
    (folder / "model.pb").write_bytes(graph(big_model(sizes)))
    np.save(folder / "x.npy", ONES.repeat(4, axis=0))
    (folder / "job.textproto").write_text(
        f'model: "model.pb" init: "init" batch_size: 1 {settings}\n'
        'train { fetch: "loss" target: "train" input { name: "x" file: "x.npy" } }'
    )
    return "job.textproto"


@pytest.mark.parametrize("sizes", SHAPES.values(), ids=SHAPES)
def test_a_job_saves_and_resumes_within_the_limit_that_it_trains_in(troupe, tmp_path, sizes):
    cluster = troupe.up("--memory-limit=136MiB", workers=1)
    for steps, resumed in ((4, 0), (6, 4)):
        settings = f'steps: {steps} checkpoint {{ dir: "saved" every_steps: 2 }} output: "out"'
        job = troupe.start(
            "train", write_job(tmp_path, sizes, settings), "--json", "--cluster", cluster.address
        )
        client, master, worker = peaks_until_output(job, cluster.process.pid, *cluster.workers("pid"))
        assert json.loads(job.communicate()[0])["resumed_from_step"] == resumed
        assert max(client, master, worker - 128) < SPARE
    with package.Session(tmp_path / "out") as session:
        assert ends(session, f"v{len(sizes) - 1}") == [{7}, {1}]


@pytest.mark.parametrize("sizes", [*SHAPES.values(), [1] * 8], ids=[*SHAPES, "all_are_copied_by_steps"])
def test_a_checkpoint_is_of_one_step_and_no_copy_of_the_variables(troupe, tmp_path, sizes):
    job = troupe.start(
        "train", write_job(tmp_path, sizes, 'steps: 9 checkpoint { dir: "saved" every_steps: 3 }')
    )
    assert peaks_until_output(job)[0] < sum(sizes) + SPARE
    assert job.wait() == 0
    with package.Session(tmp_path / "model.pb") as session:
        for step in (3, 6):
            session.restore_checkpoint(tmp_path / f"saved/step-{step:09}")
            assert all(ends(session, f"v{index}") == [{1 + step}, {1}] for index in range(len(sizes)))


def test_each_task_gets_only_its_own_part_of_a_saved_model(troupe, tmp_path):
    names, nodes = ["v0", "v1"], big_model([128, 16], tasks=[1, 2])
    with package.Session(graph(nodes), "local://3") as session:
        session.run(feed={"start": 3}, target="init")
        session.save_checkpoint(tmp_path / "variables/variables")
    write_saved_model(
        tmp_path,
        nodes,
        scalar("prefix", "STRING", ""),
        constant("keys", "STRING", *names),
        constant("slices", "STRING", "", ""),
        node("read", "RestoreV2", "prefix", "keys", "slices", dtypes="list { type: [DT_FLOAT, DT_FLOAT] }"),
        *(node(f"set_{name}", "AssignVariableOp", name, f"read:{name[1]}", dtype=FLOAT) for name in names),
        node("restore", "NoOp", "^set_v0", "^set_v1"),
        restore="restore",
    )
    cluster = troupe.up(workers=3)
    program = "print(troupe.Session('.', sys.argv[1]).run('v0/ends')[0].min())"
    loader = start_python(troupe, program, cluster.address)
    client, master, *tasks = peaks_until_output(loader, cluster.process.pid, *cluster.workers("pid"))
    assert read_line(loader) == "3.0"
    assert max(client, master, tasks[0], tasks[1] - 128, tasks[2] - 16) < SPARE


def test_a_restore_over_values_needs_no_room_for_both_and_damage_changes_none(tmp_path):
    cluster = package.Cluster("local://1", memory_limit=44 * MIB)
    with package.Session(graph(big_model([8, 32])), cluster) as session:
        session.run(target="init")
        session.save_checkpoint(tmp_path / "good")
        session.save_checkpoint(tmp_path / "bad")
        with (tmp_path / "bad.data-00000-of-00001").open("r+b") as data:
            data.seek(-1, 2)
            data.write(b"\0")
        session.run(feed={"x": ONES}, target="train")
        fails("DATA_LOSS", "bad.data", session.restore_checkpoint, tmp_path / "bad")
        assert ends(session, "v0") == ends(session, "v1") == [{2}, {1}]
        session.restore_checkpoint(tmp_path / "good")
        assert ends(session, "v0") == ends(session, "v1") == [{1}, {1}]


def test_what_a_served_model_keeps_of_its_weights_does_not_block_a_restore(tmp_path):
    nodes = big_model([32]) + node("weights", "ReadVariableOp", "v0", dtype=FLOAT)
    nodes += constant("axes", "INT32", 0, 1)
    nodes += node("total", "Sum", "weights", "axes", T=FLOAT) + node("y", "Mul", "x", "total", T=FLOAT)
    with package.Session(graph(nodes), package.Cluster("local://1", memory_limit=44 * MIB)) as session:
        session.run(feed={"start": 0}, target="init")
        session.save_checkpoint(tmp_path / "zeros")
        session.run(feed={"x": ONES}, target="train")
        serve = session.make_callable("x", "y")
        assert serve(ONES)[0].max() == 1024
        session.restore_checkpoint(tmp_path / "zeros")
        assert serve(ONES)[0].max() == 0


def test_state_goes_through_the_client_on_every_transport(troupe, tmp_path, two_workers):
    (tmp_path / "model.pb").write_bytes(graph(big_model([3, 5], tasks=[0, 1])))
    np.save(tmp_path / "x.npy", ONES)
    cluster, prefix = two_workers
    run = ["run", "model.pb", "--cluster", cluster]
    troupe.run(*run, "--init=init", "--feed=x=x.npy", "--target=train", "--save=a", prefix=prefix)
    troupe.run(*run, "--restore=a", "--feed=x=x.npy", "--target=train", "--save=b", prefix=prefix)
    with package.Session(tmp_path / "model.pb", "local://2") as session:
        session.restore_checkpoint(tmp_path / "b")
        assert ends(session, "v0") == ends(session, "v1") == [{3}, {1}]


def test_every_replica_is_restored(tmp_path):
    model = graph(big_model([1]))
    with package.Session(model) as session:
        session.run(target="init")
        session.save_checkpoint(tmp_path / "saved")
    with package.Session(model, "local://3", replicas=3) as session:
        session.restore_checkpoint(tmp_path / "saved")
        assert all(MIB <= used < 2 * MIB for used in bytes_in_use(session.cluster))
        session.run(feed={"x": ONES}, target="train")
        assert ends(session, "v0") == [{2}, {1}]


def test_a_client_that_is_killed_while_it_saves_leaves_nothing_held(troupe, tmp_path):
    (tmp_path / "model.pb").write_bytes(graph(big_model([16])))
    cluster = troupe.up(workers=1)
    program = """
session = troupe.Session("model.pb", sys.argv[1])
session.run(target="init")
while True:
    session.save_checkpoint("saved")
    session.restore_checkpoint("saved")
    print(flush=True)
"""
    client = start_python(troupe, program, cluster.address)
    read_line(client)
    client.kill()
    wait_for(lambda: cluster.workers("bytes_in_use") == [0])


def test_saving_and_restoring_again_and_again_grows_nothing(troupe, tmp_path):
    cluster = troupe.up(workers=1)
    pids = [cluster.process.pid, *cluster.workers("pid")]
    with package.Session(SAVED_MODEL, cluster.address) as session:

        def after(restores):
            session.save_checkpoint(tmp_path / "saved")
            for _ in range(restores):
                session.restore_checkpoint(tmp_path / "saved")
            return session.cluster.status().plans, bytes_in_use(session.cluster), sum(map(own_mib, pids))

        *before, mib_before = after(50)
        *later, mib_later = after(400)
    assert later == before
    assert IS_SANITIZED or mib_later - mib_before < 1


def counting(name, **attrs):
    """A function that adds its argument to an entry of its own table, and returns the sum."""
    types = {"Tin": INT, "Tout": FLOAT}
    entry = ["table:table_handle:0", "key:output:0"]
    return function(
        name,
        "FLOAT",
        "FLOAT",
        "result:output:0",
        inner("table", "MutableHashTableV2", key_dtype=INT, value_dtype=FLOAT, **attrs),
        scalar("key", "INT32", 1, field="node_def"),
        scalar("zero", "FLOAT", 0, field="node_def"),
        inner("old", "LookupTableFindV2", *entry, "zero:output:0", **types),
        inner("sum", "AddV2", "old:values:0", "x", T=FLOAT),
        inner("insert", "LookupTableInsertV2", *entry, "sum:z:0", **types),
        inner("result", "Identity", "sum:z:0", "^insert", T=FLOAT),
    )


@pytest.mark.parametrize("attrs", [{}, {"shared_name": 's: "counts"'}], ids=["unnamed", "named"])
@pytest.mark.parametrize("caller", ["If", "StatefulPartitionedCall"])
def test_a_session_saves_what_only_a_function_of_a_later_graph_names(tmp_path, caller, attrs):
    count, floats = 'func { name: "count" }', f"list {{ {FLOAT} }}"
    if caller == "If":
        call = node(
            "y", caller, "x", "x", Tcond=FLOAT, Tin=floats, Tout=floats, then_branch=count, else_branch=count
        )
    else:
        call = node("y", caller, "x", Tin=floats, Tout=floats, f=count)

    def start():
        session = package.Session(graph(placeholder("x")))
        session.extend(graph(call, counting("count", **attrs)))
        return session

    with start() as session:
        session.run("y", feed={"x": 5})
        session.save_checkpoint(tmp_path / "saved")
    with start() as session:
        session.restore_checkpoint(tmp_path / "saved")
        assert session.run("y", feed={"x": 2}) == (7,)


@pytest.mark.parametrize("where", ["here", "on_a_cluster"])
def test_a_saver_that_computes_is_still_run(troupe, tmp_path, where):
    """It keeps "a" as it is, and "b" doubled."""
    variables = [
        node(name, "VarHandleOp", dtype=FLOAT, shape="shape {}")
        + node(f"{name}/set", "AssignVariableOp", name, "x", dtype=FLOAT)
        + node(f"{name}/read", "ReadVariableOp", name, dtype=FLOAT)
        for name in "ab"
    ]
    with package.Session(graph(placeholder("x"), *variables)) as session:
        session.run(feed={"x": 6}, target=["a/set", "b/set"])
        session.save_checkpoint(tmp_path / "variables/variables")
    entries, types = ["prefix", "keys", "slices"], "list { type: [DT_FLOAT, DT_FLOAT] }"
    write_saved_model(
        tmp_path,
        placeholder("x"),
        *variables,
        scalar("prefix", "STRING", ""),
        scalar("two", "FLOAT", 2),
        constant("keys", "STRING", "a", "b"),
        constant("slices", "STRING", "", ""),
        node("read", "RestoreV2", *entries, dtypes=types),
        node("half", "RealDiv", "read:1", "two", T=FLOAT),
        node("a/restore", "AssignVariableOp", "a", "read:0", dtype=FLOAT),
        node("b/restore", "AssignVariableOp", "b", "half", dtype=FLOAT),
        node("restore", "NoOp", "^a/restore", "^b/restore"),
        node("double", "Mul", "b/read", "two", T=FLOAT),
        node("write", "SaveV2", *entries, "a/read", "double", dtypes=types),
        node("saved", "Identity", "prefix", "^write", T=dtype("STRING")),
        restore="restore",
        save="saved:0",
    )
    (tmp_path / "elsewhere").mkdir()
    cluster = troupe.up("--allow-path=elsewhere", workers=1).address if where != "here" else ""
    with package.Session(tmp_path, cluster) as session:
        assert session.run(["a/read", "b/read"]) == (6, 3)
        session.save_checkpoint(tmp_path / "again")
    data = "data-00000-of-00001"
    assert (tmp_path / f"again.{data}").read_bytes() == (
        tmp_path / f"variables/variables.{data}"
    ).read_bytes()
