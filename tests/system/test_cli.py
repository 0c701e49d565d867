"""The command line itself, and `troupe inspect`, `plan`, `ops` and `run` on small models."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from processes import PATIENCE, PROGRAM, ROOT
from text_graphs import constant, dtype, encode, function, node, placeholder

FLOAT = dtype("FLOAT")
TASKS = [f"/job:worker/replica:0/task:{task}/device:CPU:0" for task in range(2)]
PAIR = "shape { dim { size: 2 } }"

# y = -(x * x), in which the square goes to the second worker and back.
RELAY = (
    placeholder("x", shape="shape { dim { size: -1 } }", device="/task:0")
    + node("square", "Square", "x", T=FLOAT, device="/task:0")
    + node("negative", "Neg", "square", T=FLOAT, device="/task:1")
    + node("y", "Cumsum", "negative", "axis", T=FLOAT, device="/task:0")
    + constant("axis", "INT32", 0, scalar=True, device="/task:0")
)

# A variable of each kind, on different workers, and no saver. "step" adds [1, 2] to both.
COUNTERS = (
    constant("start", "FLOAT", 1, 2)
    + node("old", "VariableV2", dtype=FLOAT, shape=PAIR, device="/task:0")
    + node("new", "VarHandleOp", dtype=FLOAT, shape=PAIR, shared_name='s: "new"', device="/task:1")
    + node("init_old", "Assign", "old", "start", T=FLOAT)
    + node("init_new", "AssignVariableOp", "new", "start", dtype=FLOAT)
    + node("init", "NoOp", "^init_old", "^init_new")
    + node("step_old", "AssignAdd", "old", "start", T=FLOAT)
    + node("step_new", "AssignAddVariableOp", "new", "start", dtype=FLOAT)
    + node("step", "NoOp", "^step_old", "^step_new")
    + node("read", "ReadVariableOp", "new", dtype=FLOAT)
    + node("total", "AddV2", "old", "read", T=FLOAT)
)

# Looks words up in a table that its init op fills from an asset.
LOOKUP = f"""saved_model_schema_version: 1 meta_graphs {{
  meta_info_def {{ tags: "serve" }}
  graph_def {{
    {placeholder("words", "STRING")} {placeholder("file", "STRING")}
    {constant("unknown", "INT64", -1, scalar=True)}
    {node("table", "HashTableV2", key_dtype=dtype("STRING"), value_dtype=dtype("INT64"))}
    {node("fill", "InitializeTableFromTextFileV2", "table", "file", key_index="i: -2", value_index="i: -1")}
    {node("ids", "LookupTableFindV2", "table", "words", "unknown", Tin=dtype("STRING"), Tout=dtype("INT64"))}
  }}
  collection_def {{ key: "saved_model_main_op" value {{ node_list {{ value: "fill" }} }} }}
  asset_file_def {{ tensor_info {{ name: "file:0" }} filename: "words.txt" }}
  signature_def {{ key: "look_up" value {{
    inputs {{ key: "text" value {{
      name: "words:0" dtype: DT_STRING tensor_shape {{ dim {{ size: -1 }} }} }} }}
    outputs {{ key: "numbers" value {{
      name: "ids:0" dtype: DT_INT64 tensor_shape {{ unknown_rank: true }} }} }}
  }} }}
}}"""


@pytest.fixture(autouse=True)
def files(tmp_path):
    (tmp_path / "relay.pbtxt").write_text(RELAY)
    (tmp_path / "counters.pbtxt").write_text(COUNTERS)
    (tmp_path / "lookup/assets").mkdir(parents=True)
    (tmp_path / "lookup/assets/words.txt").write_text("to\nbe\n")
    (tmp_path / "lookup/saved_model.pbtxt").write_text(LOOKUP)
    shutil.copytree(ROOT / "tests/fixtures/io/model", tmp_path / "scale")
    np.save(tmp_path / "x.npy", np.float32([1, 2, 3]))
    np.save(tmp_path / "rows.npy", np.float32([[1, 2, 3]]))
    np.save(tmp_path / "words.npy", np.array(["be", "or", "to"]))


def values(result):
    return {name: output["values"] for name, output in result["outputs"].items()}


def test_the_help_of_each_command_has_an_example_that_parses(troupe):
    commands = re.findall(r"^  ([a-z][a-z-]*)  ", troupe.run("--help").stdout, re.MULTILINE)
    assert {"inspect", "train", "up", "submit", "slurm-end"} <= set(commands)
    for command in commands:
        words = shlex.split(troupe.run(command, "--help").stdout.partition("Example:")[2].partition("|")[0])
        arguments = words[words.index("troupe") + 1 :]
        assert arguments[0] == command
        # One flag too many keeps it from running, and is reported only if nothing before it is amiss.
        assert "there is no flag '--surplus'" in troupe.error(*arguments, "--surplus"), command


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("", "Standing clusters:"),
        ("trian job", "did you mean 'train'"),
        ("run scale --fed=x=rows.npy", "did you mean '--feed'"),
        ("--cluster local://2 run scale", "the command comes first"),
        ("run scale --feed rows.npy", "NAME=FILE"),
        ("run scale --feed z=rows.npy", "takes 'x' and gives 'text', 'y'"),
        ("plan scale --feed x --fetch z", "takes 'x' and gives 'text', 'y'"),
        ("run scale --feed x=rows.npy --out y.npy", "name a .npz file"),
        ("publish name scale --feed x=rows.npy", "only a name"),
        ("run scale --threads=-1", "--threads: it must be from 0"),
        ("run scale --timeout=nan", "--timeout: it must be from 0"),
        ("worker --memory-limit=-1", "--memory-limit: it must be from 0"),
    ],
)
def test_a_slip_gets_its_remedy(troupe, words, remedy):
    assert remedy in troupe.error(*words.split())


def test_a_leading_zero_does_not_make_a_number_octal(troupe):
    assert len(troupe.up("--threads", "08").workers("pid")) == 2


def test_status_says_when_no_cluster_is_named(troupe):
    assert "no cluster is named" in troupe.run("status").stderr
    assert troupe.run("status", env={"TROUPE_CLUSTER": "local://1"}).stderr == ""


def test_results_that_cannot_be_printed_are_a_failure(troupe):
    with open("/dev/full", "w") as full:
        assert troupe.start("inspect", "scale", stdout=full).wait(PATIENCE) == 1


def test_one_output_of_the_default_signature_goes_to_a_npy_file(troupe, tmp_path):
    assert troupe.run("run", "scale", "--feed=x=rows.npy", "--fetch=y", "--out=y.npy").stdout == (
        "y float32[1,3]: 2 4 6\n"
    )
    assert np.load(tmp_path / "y.npy").tolist() == [[2, 4, 6]]


def test_rows_may_gain_or_lose_dimensions_of_one(troupe, tmp_path):
    np.save(tmp_path / "deep.npy", np.float32([[[1], [2], [3]]]))
    assert values(troupe.json("run", "scale", "--feed=x=deep.npy"))["y"] == [2, 4, 6]
    assert "x.npy has shape [3], but 'x' must have" in troupe.error("run", "scale", "--feed=x=x.npy")


@pytest.mark.parametrize(
    ("kind", "array", "text", "as_json"),
    [
        ("UINT64", np.uint64([2**64 - 1]), "18446744073709551615", [2**64 - 1]),
        ("INT8", np.int8([-1, 2]), "-1 2", [-1, 2]),
        ("HALF", np.float16([0.5, np.nan, -np.inf]), "0.5 nan -inf", [0.5, None, -np.inf]),
        ("QINT8", np.int64([-128, 2]), "-128 2", [-128, 2]),
        ("INT4", np.int8([-8, 7]), "-8 7", [-8, 7]),
        ("FLOAT8_E4M3FN", np.float32([1.1, -448]), "1.125 -448", [1.125, -448]),
        ("COMPLEX64", np.complex64([1 - 2j]), "1-2j", [[1, -2]]),
        ("BOOL", np.array([True]), "true", [True]),
        ("STRING", np.array(['"é']), '"\\"é"', ['"é']),
    ],
)
def test_values_of_each_kind_are_shown(troupe, tmp_path, kind, array, text, as_json):
    (tmp_path / "echo.pbtxt").write_text(placeholder("x", kind))
    np.save(tmp_path / "x.npy", array)
    run = "run", "echo.pbtxt", "--feed=x=x.npy", "--fetch=x"
    assert troupe.run(*run).stdout.endswith(f"]: {text}\n")
    assert values(troupe.json(*run)) == {"x": as_json}


@pytest.mark.parametrize(
    ("kind", "fits", "too_large"),
    [
        ("QUINT8", np.uint8([255]), 256),
        ("UINT4", np.uint8([15]), 16),
        ("FLOAT8_E4M3FN", np.float32([448, 2**-9]), 465.0),
        ("FLOAT8_E4M3FNUZ", np.float32([240, 2**-10]), 248.0),
        ("FLOAT8_E4M3B11FNUZ", np.float32([30, 2**-13]), 31.0),
        ("FLOAT8_E5M2FNUZ", np.float32([57344, 2**-17]), 61440.0),
    ],
)
def test_types_that_numpy_lacks_pass_as_wider_ones(troupe, tmp_path, kind, fits, too_large):
    (tmp_path / "echo.pbtxt").write_text(placeholder("x", kind))
    run = "run", "echo.pbtxt", "--feed=x=x.npy", "--fetch=x", "--out=y.npy"
    np.save(tmp_path / "x.npy", fits)
    troupe.run(*run)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), fits, strict=True)
    np.save(tmp_path / "x.npy", [too_large])
    assert f"does not fit in {kind.lower()}" in troupe.error(*run)


def test_inspect_reports_a_saved_model(troupe, tmp_path):
    report = troupe.json("inspect", "scale")
    (x,) = report["signatures"]["serving_default"]["inputs"]
    assert (x["name"], x["dtype"], x["shape"]) == ("x", "float32", [None, 3])
    assert {"name": "Variable_1", "dtype": "float32", "shape": []} in report["variables"]
    assert report["assets"] == [str(tmp_path / "scale/assets/vocabulary.txt")]
    assert report["ops_without_kernel"] == []
    assert "x  float32[?,3]" in troupe.run("inspect", "scale").stdout.replace(", ", ",")


def test_inspect_reports_the_ends_of_a_graph(troupe):
    report = troupe.json("inspect", "counters.pbtxt")
    assert report["outputs"] == [{"name": "total:0", "dtype": "float32", "shape": [2]}]
    assert report["targets"] == ["init", "step"]
    assert [variable["name"] for variable in report["variables"]] == ["old", "new"]


def test_inspect_finds_missing_ops_in_functions(troupe, tmp_path):
    body = function("f", "FLOAT", "FLOAT", "x", node("inner", "Juggle", "x", field="node_def"))
    (tmp_path / "odd.pbtxt").write_text(
        placeholder("x") + node("y", "f", "x") + node("z", "Mime", "y") + body
    )
    assert troupe.json("inspect", "odd.pbtxt")["ops_without_kernel"] == ["Juggle", "Mime"]
    assert "absent.pb" in troupe.error("inspect", "absent.pb")


def test_plan_lists_partitions_and_transfers(troupe, two_workers):
    cluster, prefix = two_workers
    plan = troupe.json("plan", "relay.pbtxt", "--feed=x", "--fetch=y", "--cluster", cluster, prefix=prefix)
    assert [partition["device"] for partition in plan["partitions"]] == TASKS
    assert plan["partitions"][1]["nodes"] == {"negative": "Neg"}
    assert {(row["tensor"], row["from"], row["to"]) for row in plan["transfers"]} == {
        ("x:0", "client", TASKS[0]),
        ("square:0", *TASKS),
        ("negative:0", *reversed(TASKS)),
        ("y:0", TASKS[0], "client"),
    }


def test_plan_draws_transfers_as_arrows(troupe):
    dot = troupe.run("plan", "relay.pbtxt", "--feed=x", "--fetch=y", "--cluster=local://2", "--dot").stdout
    assert dot.count("subgraph cluster_") == 2
    assert '"square" -> "negative" [style=solid, color=firebrick' in dot
    assert '"axis" -> "y" [style=solid]' in dot


def test_plan_names_what_is_not_fed(troupe):
    assert "must feed the placeholder 'x'" in troupe.error(
        "plan", "relay.pbtxt", "--fetch=y", "--cluster=local://2"
    )


def test_a_profile_has_a_products_implementation_and_arithmetic(troupe, tmp_path):
    product = placeholder("a") + placeholder("b") + node("y", "MatMul", "a", "b", T=FLOAT)
    (tmp_path / "product.pbtxt").write_text(product)
    np.savez(tmp_path / "ab.npz", a=np.ones((30, 40), np.float32), b=np.ones((40, 50), np.float32))
    command = "run", "product.pbtxt", "--feed=a=ab.npz", "--feed=b=ab.npz", "--fetch=y", "--profile"
    result = troupe.json(*command)
    (by_node,), (by_op,) = result["profile_by_node"], result["profile"]
    assert by_node["flops"] == by_op["flops"] == 2 * 30 * 40 * 50
    assert by_node["gflops_per_second"] == pytest.approx(by_node["flops"] / by_node["us"] / 1000)
    assert by_op["implementations"] == [by_node["implementation"]]
    assert troupe.run(*command).stdout.count(f"  {by_node['implementation']}  ") == 2


def test_trace_has_kernels_waits_and_arrows(troupe, two_workers, tmp_path):
    cluster, prefix = two_workers
    flags = "--feed=x=x.npy", "--fetch=y", "--trace=trace.json", "--profile", "--repeat=2"
    result = troupe.json("run", "relay.pbtxt", *flags, "--cluster", cluster, prefix=prefix)
    assert values(result) == {"y": [-1, -5, -14]}
    calls = {row["op"]: row["calls"] for row in result["profile"]}
    assert calls == {"Const": 1, "Square": 1, "Neg": 1, "Cumsum": 1}
    places = {row["node"]: row["device"] for row in result["profile_by_node"]}
    assert places == {"axis": TASKS[0], "square": TASKS[0], "negative": TASKS[1], "y": TASKS[0]}

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    devices = {event["pid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    kernels = sorted(
        (e["ts"], e["name"], devices[e["pid"]])
        for e in events
        if e.get("cat") == "kernel" and e["name"] != "Const"
    )
    assert [kernel[1:] for kernel in kernels] == [
        ("Square", TASKS[0]),
        ("Neg", TASKS[1]),
        ("Cumsum", TASKS[0]),
    ]
    assert {devices[event["pid"]] for event in events if event.get("cat") == "wait"} == set(TASKS)
    tails, heads = ({e["id"]: e for e in events if e["ph"] == phase} for phase in "sf")
    assert len(tails) == len(heads) == 2
    for arrow, tail in tails.items():
        assert tail["ts"] <= heads[arrow]["ts"] and tail["pid"] != heads[arrow]["pid"]


@pytest.mark.parametrize("binary", [False, True])
def test_a_table_is_filled_from_an_asset(troupe, tmp_path, binary):
    if binary:
        (tmp_path / "lookup/saved_model.pbtxt").unlink()
        (tmp_path / "lookup/saved_model.pb").write_bytes(encode("SavedModel", "saved_model.proto", LOOKUP))
    assert values(troupe.json("run", "lookup", "--feed=text=words.npy")) == {"numbers": [1, -1, 0]}
    assert "look_up" in troupe.error("run", "lookup", "--signature=lookup")


def test_workers_are_sent_assets_and_variables(cluster):
    assert values(cluster.json("run", "lookup", "--feed=text=words.npy")) == {"numbers": [1, -1, 0]}
    assert values(cluster.json("run", "scale", "--feed=x=rows.npy")) == {"y": [2, 4, 6], "text": ["a\nb\n"]}


def test_a_graph_without_a_saver_is_saved_and_restored(troupe, two_workers):
    cluster, prefix = two_workers
    run = "run", "counters.pbtxt", "--cluster", cluster
    troupe.run(*run, "--init=init", "--target=step", "--repeat=2", "--save=kept/counters", prefix=prefix)
    result = troupe.json(*run, "--restore=kept/counters", "--fetch=total", prefix=prefix)
    assert values(result) == {"total": [8, 16]}


def test_a_saved_model_is_saved_under_its_own_keys(troupe, cluster, tmp_path):
    cluster.run("run", "scale", "--feed=x=rows.npy", "--save=copy/variables")
    shutil.rmtree(tmp_path / "scale/variables")
    (tmp_path / "copy").rename(tmp_path / "scale/variables")
    assert values(troupe.json("run", "scale", "--feed=x=rows.npy"))["y"] == [2, 4, 6]


def test_checkpoints_that_do_not_fit_are_refused(troupe, tmp_path):
    run = "run", "counters.pbtxt", "--cluster=local://2", "--fetch=start"
    assert "FAILED_PRECONDITION" in troupe.error(*run, "--save=kept")
    assert not list(tmp_path.glob("kept*"))
    troupe.run(*run, "--init=init", "--save=kept")
    assert "NOT_FOUND" in troupe.error(*run, "--restore=scale/variables/variables")
    (tmp_path / "counters.pbtxt").write_text(COUNTERS.replace(PAIR, "shape { dim { size: 3 } }"))
    assert "the variable 'old' is float32[3]" in troupe.error(*run, "--restore=kept")


def test_every_op_has_a_kernel_or_belongs_to_the_planner(troupe):
    collectives = "Reduce", "Gather", "BcastSend", "BcastRecv"
    control_flow = "Switch", "Merge", "Enter", "Exit", "NextIteration"
    planned = {
        *(f"Collective{kind}{version}" for kind in collectives for version in ("", "V2")),
        *(f"{form}{op}" for op in control_flow for form in ("", "Ref")),
        *("ControlTrigger", "PartitionedCall", "StatefulPartitionedCall", "BatchFunction", "For", "MapDefun"),
        *("_Arg", "_Retval", "_Send", "_Recv", "_Supply", "_SwitchN", "_AllGather", "_AllReduce"),
        *("_ReduceScatter", "_Supersede"),
    }
    ops = troupe.json("ops")
    assert set(ops["signatures"]) == set(ops["kernels"]) | planned


def test_the_ops_page_is_current():
    subprocess.run([sys.executable, ROOT / "scripts/write_ops_page.py", "--check", PROGRAM], check=True)
