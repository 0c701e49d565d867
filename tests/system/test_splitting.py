"""A model that is split, pipelined or divided gives the answer of one machine."""

import random
import re

import numpy as np
import pytest
from built_package import fails, package
from drawn_graphs import DrawnGraph
from drawn_networks import OPTIMIZERS, STARTS, Network
from large_models import MIB, frozen
from text_graphs import function, graph, inner
from training import FLOAT, INT, constant, node, shape

KIB = 1024


def open_session(network, workers=1, memory=0, **options):
    cluster = package.Cluster(f"local://{workers}", threads=1, memory_limit=memory)
    session = package.Session(graph(network.text), cluster, **options)
    session.run(target=["init"])
    return session


def history(session, network, rows=13, steps=3):
    """Each step's loss and output, and then a sample of each variable."""
    step = session.make_callable(feed=["x", "y"], fetch=["loss", "output"], target=["train"])
    results = [value for seed in range(steps) for value in step(*network.data(rows, seed))]
    return [*results, *session.run(fetch=[f"{name}/sample" for name in network.variables])]


def assert_same(got, wanted, label=""):
    for index, (ours, theirs) in enumerate(zip(got, wanted, strict=True)):
        assert ours.shape == theirs.shape, (label, index)
        np.testing.assert_allclose(ours, theirs, 2e-4, 2e-5, err_msg=f"result {index} of {label}")


def assert_as_on_one_machine(network, **options):
    with open_session(network) as whole, open_session(network, **options) as spread:
        assert_same(history(spread, network), history(whole, network), f"{network} with {options}")


def bytes_in_use(session):
    return [worker.bytes_in_use for worker in session.cluster.status().workers]


def bytes_sent(session):
    return sum(worker.in_process_bytes_sent for worker in session.cluster.status().workers)


def saved_bytes(session, prefix):
    session.save_checkpoint(prefix)
    return prefix.with_suffix(".data-00000-of-00001").read_bytes()


@pytest.mark.parametrize("seed", range(40))
def test_a_drawn_network_trains_alike_however_it_is_spread(seed):
    draw, network = random.Random(-seed), Network.drawn(seed)
    split, replicas = draw.randint(1, 4), draw.choice([1, 1, 2, 3])
    options = {"microbatches": draw.choice([1, 2, 4]), "shard_optimizer": draw.random() < 0.5}
    assert_as_on_one_machine(network, workers=split * replicas, split=split, replicas=replicas, **options)


@pytest.mark.parametrize("seed", range(24))
def test_a_table_that_fits_no_worker_trains_alike(seed):
    draw = random.Random(seed)
    network = Network(
        table_rows=draw.choice([16384, 16001]),
        widths=(32, 9, 5),
        optimizer=OPTIMIZERS[seed % 4],
        start=STARTS[seed % 5],
        references=seed % 3 == 0,
        loss=draw.choice(["mean", "masked"]),
        clipped=draw.random() < 0.5,
    )
    replicas = draw.choice([1, 2])
    options = {
        "replicas": replicas,
        "microbatches": draw.choice([1, 3]),
        "shard_optimizer": draw.random() < 0.5,
    }
    assert_as_on_one_machine(network, workers=8 * replicas, memory=15 * MIB // 8, split=8, **options)


@pytest.mark.parametrize("optimizer", ["descent", "momentum"])
@pytest.mark.parametrize(
    ("widths", "start"), [((8, 1024, 512, 4), "RandomUniform"), ((8, 63, 8192, 4), "Fill")]
)
def test_a_dense_layer_that_fits_no_worker_trains_alike(optimizer, widths, start):
    """The second is divided by columns."""
    network = Network(widths=widths, optimizer=optimizer, start=start)
    with (
        open_session(network) as whole,
        open_session(network, workers=16, memory=15 * MIB // 8, split=16) as spread,
    ):
        assert_same(history(spread, network, rows=2), history(whole, network, rows=2))


def test_drawn_graphs_give_their_values_in_stages_and_microbatches():
    cluster = package.Cluster("local://4", threads=1)
    for seed in range(60):
        draw, drawn = random.Random(seed), DrawnGraph(seed, size=20)
        replicas = draw.randint(1, 2)
        options = {"split": draw.randint(1, 4 // replicas), "microbatches": draw.randint(1, 5)}
        with package.Session(graph(drawn.text), cluster, replicas=replicas, **options) as session:
            results = session.run(fetch=[value.name for value in drawn.values], feed=drawn.feeds)
        for (name, wanted), got in zip(drawn.values, results, strict=True):
            assert got.shape == wanted.shape, (seed, name)
            np.testing.assert_allclose(got, wanted, 1e-3, 1e-3, err_msg=f"{name} of seed {seed}")


def test_stages_share_the_weights_evenly_with_their_slots_and_send_only_activations():
    network = Network(widths=(256,) * 7, optimizer="momentum", joined=True)
    with open_session(network, workers=3, split=3) as session:
        held = bytes_in_use(session)
        before = bytes_sent(session)
        session.run(target=["train"], feed=dict(zip("xy", network.data(8), strict=True)))
        # One tensor goes each way over each cut, and the feeds come in.
        assert bytes_sent(session) - before < 5.5 * 8 * 256 * 4
    assert max(held) < 1.15 * min(held)


def test_a_step_moves_only_the_rows_of_a_table_that_it_touches():
    network = Network(table_rows=65536, widths=(32, 4), optimizer="adagrad")
    with open_session(network, workers=4, memory=6 * MIB, split=4) as session:
        assert all(4 * MIB <= held < 4.1 * MIB for held in bytes_in_use(session))
        before = bytes_sent(session)
        history(session, network, rows=16, steps=1)
        assert bytes_sent(session) - before < 16 * KIB
        x, y = network.data(4)
        x[2] = 65536
        fails(
            "INVALID_ARGUMENT",
            "65536 is not in [0, 65536)",
            session.run,
            target=["train"],
            feed={"x": x, "y": y},
        )
        fails("RESOURCE_EXHAUSTED", "needs all of 'table/read:0'", session.run, fetch=["table/read"])


@pytest.mark.parametrize("optimizer", ["adam", "momentum"])
def test_a_sharded_optimizer_leaves_each_replica_its_part_of_the_slots(optimizer):
    network = Network(table_rows=1024, widths=(256, 256, 256), optimizer=optimizer)
    slots = sum(size for name, size in network.bytes.items() if re.search("/(m|v|velocity)$", name))
    with (
        open_session(network, workers=4, replicas=4) as plain,
        open_session(network, workers=4, replicas=4, shard_optimizer=True) as sharded,
    ):
        assert_same(history(sharded, network), history(plain, network))
        np.testing.assert_allclose(
            bytes_in_use(sharded), sum(network.bytes.values()) - 0.75 * slots, rtol=0.01
        )


def test_microbatches_cut_the_memory_of_activations():
    network = Network(widths=(128,) * 9)
    feed = dict(zip("xy", network.data(2048), strict=True))  # A layer's result takes 1 MiB.
    with open_session(network, memory=6 * MIB) as session:
        fails("RESOURCE_EXHAUSTED", "", session.run, target=["train"], feed=feed)
    for split in (1, 2):
        with open_session(network, workers=split, memory=6 * MIB, split=split, microbatches=16) as session:
            session.run(target=["train"], feed=feed)
            few = {name: rows[:9] for name, rows in feed.items()}
            fails("INVALID_ARGUMENT", "9 rows is too small for 16", session.run, target=["train"], feed=few)


def test_microbatches_add_their_rows_into_one_table_of_sums():
    text = node("ids", "Placeholder", dtype=INT, shape=f"shape {shape(-1)}")
    text += node("rows", "Placeholder", dtype=FLOAT, shape=f"shape {shape(-1, 32)}")
    text += constant("count", 32768)  # The sums take 4 MiB, so a second table would not fit.
    text += node("sums", "UnsortedSegmentSum", "rows", "ids", "count", T=FLOAT, Tindices=INT)
    text += node("troupe_all_reduce/mark", "Identity", "sums", T=FLOAT)
    ids = np.array([5, 5, -1, 32767, 0, 5, 7, -1, 32767], "int32")
    rows = np.arange(9 * 32, dtype="float32").reshape(9, 32)
    wanted = np.zeros((32768, 32), "float32")
    np.add.at(wanted, ids[ids >= 0], rows[ids >= 0])
    cluster = package.Cluster(threads=1, memory_limit=6 * MIB)
    with package.Session(graph(text), cluster, microbatches=4) as session:
        add_up = session.make_callable(feed=["ids", "rows"], fetch=["troupe_all_reduce/mark"])
        for _ in range(2):
            np.testing.assert_array_equal(add_up(ids, rows)[0], wanted)
        ids[-1] = 32768
        fails("INVALID_ARGUMENT", "holds 32768", add_up, ids, rows)


def test_an_update_that_waits_through_a_constant_still_comes_after_the_reads():
    network = Network(widths=(8,) * 5, references=True)
    kernel = "dense_3/kernel"
    network.text += constant("zeros", np.zeros((8, 8))).replace("input: []", "input: ['^total']")
    network.text += node("clear", "Assign", kernel, "zeros", T=FLOAT)
    network.text += node("troupe_all_reduce/mark", "Identity", "loss", T=FLOAT)
    feed = dict(zip("xy", network.data(8), strict=True))
    losses = []
    for options in ({}, {"workers": 2, "split": 2, "microbatches": 4}):
        with open_session(network, **options) as session:
            losses += session.run(fetch=["troupe_all_reduce/mark"], target=["clear"], feed=feed)
    assert_same(losses[1:], losses[:1])


def test_an_opened_join_still_runs_all_its_inputs_and_orders_what_follows():
    network = Network(widths=(8,) * 5)
    text = network.text + constant("ones", np.ones(8))
    text += node("bump", "AssignAddVariableOp", "dense_3/bias", "ones", dtype=FLOAT)
    text += node("bumped", "Identity", "ones", "^bump", T=FLOAT) + constant("first", [0])
    text += node("join", "IdentityN", "first", "bumped", T=f"list {{ {INT} {FLOAT} }}")
    text += node("after", "ResourceGather", "dense_3/bias", "join:0", dtype=FLOAT, Tindices=INT)
    with package.Session(graph(text), "local://?split=3") as session:
        session.run(target=["init"])
        assert session.run(fetch=["join:0"])[0] == [0]
        assert session.run(fetch=["after"])[0] == pytest.approx([2.01])


LAYOUTS = [
    {},
    {"workers": 8, "memory": 15 * MIB // 8, "split": 8},
    {"workers": 6, "split": 2, "replicas": 3, "shard_optimizer": True},
]


def test_checkpoints_and_snapshots_do_not_record_the_split(tmp_path):
    # The first kernel's slots are divided along its second axis.
    network = Network(table_rows=262144, widths=(2, 1500, 3), optimizer="adam")
    with open_session(network) as session:
        history(session, network)
        saved = saved_bytes(session, tmp_path / "first")
        snapshot = session.make_callable(feed=["x", "y"], fetch=["loss"], target=["train"]).snapshot(
            variables=True
        )
        x, y = network.data(6)
        losses = [session.run(fetch=["loss"], target=["train"], feed={"x": x, "y": y})[0] for _ in range(2)]
    for layout in LAYOUTS:
        with open_session(network, **layout) as session:
            session.restore_checkpoint(tmp_path / "first")
            assert saved_bytes(session, tmp_path / "again") == saved
            step = session.make_callable(feed=["x", "y"], fetch=["loss"], target=["train"])
            again = step.snapshot(variables=True)
            assert len(again) == len(snapshot) and not re.search(b"task:[1-9]|_shard", again)
            options = {key: value for key, value in layout.items() if key not in ("workers", "memory")}
            cluster = session.cluster
        with package.Session(cluster=cluster, **options) as session:
            step = session.restore(again)
            assert_same([step(x, y)[0] for _ in range(2)], losses)


def test_a_model_that_does_not_fit_is_refused_with_the_least_split(tmp_path):
    network = Network(table_rows=2, widths=(512,) * 11)  # Ten kernels of 1 MiB.
    text = network.text[: network.text.index('node { name: "gradients/')]
    text += node("init", "NoOp", *(f"^{name}/init" for name in network.variables))
    for split in (1, 3):
        cluster = package.Cluster("local://4", memory_limit=7 * MIB // 2)
        with package.Session(graph(text), cluster, split=split) as session:
            fails("RESOURCE_EXHAUSTED", "split=4", session.run, target=["init"])
            assert bytes_in_use(session) == [0] * 4
    with package.Session(graph(text), cluster, split=4) as session:
        session.run(target=["init"])
        assert session.run(fetch=["output"], feed={"x": np.int32([0, 1])})[0].shape == (2, 512)


@pytest.mark.parametrize("sizes", [(1024, 1024, 1024, 1024, 1024), (4096, 1024)])
def test_a_frozen_graph_is_split_too(sizes):
    draw, model, last = np.random.default_rng(0), b"", "x"
    value = x = draw.normal(size=(3, sizes[0])).astype("float32")
    for layer, dims in enumerate(zip(sizes, sizes[1:], strict=False)):
        kernel = draw.normal(size=dims).astype("float32") / 32
        model += frozen(f"w{layer}", kernel) + graph(node(f"h{layer}", "MatMul", last, f"w{layer}", T=FLOAT))
        value, last = value @ kernel, f"h{layer}"
    model += graph(node("x", "Placeholder", dtype=FLOAT, shape="shape " + shape(-1, sizes[0])))
    cluster = package.Cluster("local://4", memory_limit=5 * MIB)
    fails("RESOURCE_EXHAUSTED", "split=4", package.Session, model, cluster)
    with package.Session(model, cluster, split=4) as session:
        for _ in range(2):
            np.testing.assert_allclose(session.run(fetch=[last], feed={"x": x})[0], value, atol=1e-3)


def test_nodes_that_name_one_variable_find_it_in_one_place():
    network = Network(widths=(8,) * 5)
    handle = {"dtype": FLOAT, "shape": "shape " + shape(8, 8), "shared_name": 's: "dense_3/kernel"'}
    reader = function(
        "reader",
        "INT32",
        "FLOAT",
        "read:value:0",
        inner("handle", "VarHandleOp", **handle),
        inner("read", "ReadVariableOp", "handle:resource:0", dtype=FLOAT),
    )
    branches = dict.fromkeys(("then_branch", "else_branch"), 'func { name: "reader" }')
    types = {"Tcond": INT, "Tin": f"list {{ {INT} }}", "Tout": f"list {{ {FLOAT} }}"}
    network.text += constant("one", 1) + node("in_body", "If", "one", "one", **branches, **types)
    with package.Session(graph(network.text, reader), "local://?split=4") as session:
        session.run(target=["init"])
        session.extend(
            graph(
                node("again", "VarHandleOp", **handle), node("later", "ReadVariableOp", "again", dtype=FLOAT)
            )
        )
        first, *others = session.run(fetch=["dense_3/kernel/read", "in_body", "later"])
    np.testing.assert_array_equal(others, [first, first])


def looping_model(rows):
    """A loop of three rounds, each of which multiplies by two kernels."""
    text = node("x", "Placeholder", dtype=FLOAT, shape="shape " + shape(-1, rows)) + constant("zero", 0)
    for name in "ab":
        text += node(name, "VarHandleOp", dtype=FLOAT, shape="shape " + shape(rows, rows))
        text += constant(f"{name}/shape", [rows, rows]) + constant(f"{name}/value", 2 / rows)
        text += node(f"{name}/start", "Fill", f"{name}/shape", f"{name}/value", T=FLOAT)
        text += node(f"{name}/init", "AssignVariableOp", name, f"{name}/start", dtype=FLOAT)
    kinds = {"i": "INT32", "x": "FLOAT", "a": "RESOURCE", "b": "RESOURCE"}
    arguments = " ".join(f'input_arg {{ name: "{name}" type: DT_{kind} }}' for name, kind in kinds.items())
    results = " ".join(
        f'output_arg {{ name: "next_{name}" type: DT_{kind} }}' for name, kind in kinds.items()
    )
    body = [constant("one", 1), node("more", "AddV2", "i", "one:output:0", T=INT)]
    for name, value in (("a", "x"), ("b", "by_a:product:0")):
        body += [node(f"read_{name}", "ReadVariableOp", name, dtype=FLOAT)]
        body += [node(f"by_{name}", "MatMul", value, f"read_{name}:value:0", T=FLOAT)]
    condition = constant("three", 3) + node("less", "Less", "i", "three:output:0", T=INT)
    returned = zip(kinds, ("more:z:0", "by_b:product:0", "a", "b"), strict=True)
    library = f"""library {{
        function {{ signature {{ name: "again" {arguments} output_arg {{ name: "y" type: DT_BOOL }} }}
            {condition.replace("node {", "node_def {")} ret {{ key: "y" value: "less:z:0" }} }}
        function {{ signature {{ name: "round" {arguments} {results} is_stateful: true }}
            {"".join(body).replace("node {", "node_def {")}
            {" ".join(f'ret {{ key: "next_{name}" value: "{value}" }}' for name, value in returned)} }} }}"""
    types = "list { " + " ".join(f"type: DT_{kind}" for kind in kinds.values()) + " }"
    text += node(
        "loop",
        "While",
        "zero",
        "x",
        "a",
        "b",
        T=types,
        cond='func { name: "again" }',
        body='func { name: "round" }',
    )
    return graph(text + node("init", "NoOp", "^a/init", "^b/init"), library)


@pytest.mark.parametrize(("memory", "holding"), [(0, 1), (3 * MIB // 2, 2), (7 * MIB // 8, 3)])
def test_a_loop_stays_whole_unless_it_cannot_fit(memory, holding):
    cluster = package.Cluster("local://3", memory_limit=memory)
    with package.Session(looping_model(512), cluster, split=3) as session:
        session.run(target=["init"])
        assert sum(held > 100 * KIB for held in bytes_in_use(session)) == holding
        (result,) = session.run(fetch=["loop:1"], feed={"x": np.ones((2, 512), "float32")})
    np.testing.assert_allclose(result, np.full((2, 512), 64), 1e-5)


def test_an_unknown_op_that_takes_a_variable_is_refused_by_name():
    nodes = node("v", "VarHandleOp", dtype=FLOAT, shape=f"shape {shape(4)}"), node("use", "NoSuchOp", "v")
    with package.Session(graph(*nodes), cluster="local://2?split=2") as session:
        fails("UNIMPLEMENTED", "NoSuchOp", session.run, target="use")
