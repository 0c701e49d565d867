"""What `troupe inspect` says of each signature, beside what running it does."""

import shutil

import numpy as np
import pytest
from processes import ROOT
from text_graphs import constant, dtype, function, node, placeholder, scalar, text_graph

INT = dtype("INT32")
IN_BODY = {"field": "node_def"}

GRAPH = text_graph(
    placeholder("x", "INT32", device="/job:elsewhere/task:3"),
    node("negative", "Neg", "x", T=INT),
    # A kernel refuses this type when it is made, and the next one only when it runs.
    node("root", "Sqrt", "x", T=INT),
    scalar("axis", "INT32", 0),
    node("scan", "CumulativeLogsumexp", "x", "axis", T=INT),
    node("blocks", "SpaceToDepth", "x", T=INT, block_size="i: 2", data_format='s: "NCHW_VECT_C"'),
    node("python", "PyFunc", "x", token='s: "pyfunc_0"'),
    scalar("never", "INT32", 0),
    node(
        "branch",
        "StatelessIf",
        "never",
        "x",
        Tcond=INT,
        Tin=f"list {{ {INT} }}",
        Tout=f"list {{ {INT} }}",
        then_branch='func { name: "refused" }',
        else_branch='func { name: "same" }',
    ),
    function("refused", "INT32", "INT32", "inner:y:0", node("inner", "Sqrt", "x", T=INT, **IN_BODY)),
    function("same", "INT32", "INT32", "x"),
    constant("one", "INT32", 1),
    node("bad_start", "Sqrt", "one", T=INT),
)
REASONS = {
    "root": ["Sqrt", "'root'", "int32"],
    "scan": ["CumulativeLogsumexp", "'scan'", "int32"],
    "blocks": ["SpaceToDepth", "NCHW_VECT_C"],
    "python": ["PyFunc", "calls into Python", "tf.py_function"],
}


def save(folder, outputs, init=""):
    """A model with a signature for each of `outputs`, of the same name."""
    tensor = "dtype: DT_INT32 tensor_shape { unknown_rank: true }"
    signatures = "".join(
        f"""signature_def {{ key: "{name}" value {{
            inputs {{ key: "x" value {{ name: "x:0" {tensor} }} }}
            outputs {{ key: "y" value {{ name: "{name}:0" {tensor} }} }} }} }}"""
        for name in outputs
    )
    start = f'collection_def {{ key: "saved_model_main_op" value {{ node_list {{ value: "{init}" }} }} }}'
    folder.mkdir()
    (folder / "saved_model.pbtxt").write_text(
        f'meta_graphs {{ meta_info_def {{ tags: "serve" }} graph_def {{ {GRAPH} }} '
        f"{signatures} {start * bool(init)} }}"
    )


@pytest.fixture
def model(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((1, 2, 2, 1), np.int32))
    save(tmp_path / "model", ["negative", "branch", *REASONS])
    # Without the device, which inspect leaves to the cluster, one worker can run it.
    shutil.copytree(tmp_path / "model", tmp_path / "local")
    text = tmp_path / "local/saved_model.pbtxt"
    text.write_text(text.read_text().replace("/job:elsewhere/task:3", ""))


def test_each_signature_is_judged_apart_and_as_a_run_finds_it(troupe, model):
    report = troupe.json("inspect", "model")
    signatures = report["signatures"]
    assert report["loading"]["runs"] and not report["runs"]
    assert (signatures["negative"]["runs"], signatures["negative"]["unsupported"]) == (True, "")
    troupe.run("run", "local", "--signature=negative", "--feed=x=x.npy")
    for name, words in REASONS.items():
        assert not signatures[name]["runs"]
        error = troupe.error("run", "local", f"--signature={name}", "--feed=x=x.npy")
        for word in words:
            assert word in signatures[name]["unsupported"] and word in error
    assert signatures["python"]["ops_without_kernel"] == report["ops_without_kernel"] == ["PyFunc"]
    assert signatures["root"]["ops_without_kernel"] == []
    printed = troupe.run("inspect", "model").stdout
    assert (printed.count("\n  runs\n"), printed.count("\n  does not run: ")) == (1, 5)


def test_a_branch_that_is_not_taken_is_reported_and_stops_no_run(troupe, model):
    assert "Sqrt (node 'inner'" in troupe.json("inspect", "model")["signatures"]["branch"]["unsupported"]
    troupe.run("run", "local", "--signature=branch", "--feed=x=x.npy")


def test_nodes_that_no_signature_needs_are_reported_apart(troupe, tmp_path):
    save(tmp_path / "model", ["negative"])
    report = troupe.json("inspect", "model")
    assert report["runs"] and "Sqrt" in report["unsupported"]
    assert "Every signature runs" in troupe.run("inspect", "model").stdout


def test_no_signature_runs_if_the_init_op_is_refused(troupe, tmp_path):
    save(tmp_path / "model", ["negative"], init="bad_start")
    report = troupe.json("inspect", "model")
    assert "Sqrt (node 'bad_start'" in report["loading"]["unsupported"]
    assert report["signatures"]["negative"]["unsupported"] == "the model does not load"
    assert not (report["runs"] or report["loading"]["runs"] or report["signatures"]["negative"]["runs"])


def test_a_model_without_its_variables_does_not_load(troupe, tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/io/model", tmp_path / "model")
    assert troupe.json("inspect", "model")["runs"]
    shutil.rmtree(tmp_path / "model/variables")
    assert "variables" in troupe.json("inspect", "model")["loading"]["unsupported"]


def test_a_saved_module_is_read_for_what_it_cannot_run(troupe, tmp_path):
    nothing = "list {}"
    call = node(
        "call", "XlaCallModule", version="i: 99", module='s: ""', Sout=nothing, Tout=nothing, Tin=nothing
    )
    (tmp_path / "module.pbtxt").write_text(call)
    report = troupe.json("inspect", "module.pbtxt")
    assert not report["runs"] and "version 99" in report["unsupported"]
