"""What the program and sessions save can be read again, whatever befalls the process or the file system."""

import itertools
import os
import shutil
import signal

import numpy as np
import pytest
from built_package import LINE, SAVED_MODEL, fails, package
from processes import BUILD, ROOT
from submitted import Job, job_file
from text_graphs import constant, dtype, function, graph, node, placeholder
from training import linear_model, regression_data, write_job

FASHION = ROOT / "examples/fashion/model"
FLOAT = dtype("FLOAT")


def fault(name):
    """The environment for one of the faults of file_faults.c."""
    return {
        "LD_PRELOAD": BUILD / "lib/libsystem_file_faults.so",
        "FILE_FAULT": name,
        "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
    }


def kills(troupe, *arguments, prepare):
    """Yields after each kill, at one change of a name after another, until the command gets to its end."""
    for at in itertools.count(1):
        prepare()
        result = troupe.run(*arguments, env=fault(f"kill {at}"), check=False)
        if result.returncode != -signal.SIGKILL:
            assert result.returncode == 0, result.stderr
            return
        yield


def linear_job(folder, settings, **parts):
    parts = {"model": linear_model(), "data": regression_data()} | parts
    return write_job(folder, f"batch_size: 16 {settings}", **parts)


def weights(troupe, *arguments):
    return tuple(troupe.json("run", *arguments, "--fetch=w/read")["outputs"]["w/read"]["values"])


def put_back(original, folder):
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(original, folder, symlinks=True)


def test_a_killed_save_leaves_the_old_checkpoint_or_the_new(troupe, tmp_path):
    linear_job(tmp_path, "")
    step = ["run", "model.pbtxt", "--init=init", "--feed=x=x.npy", "--feed=y=y.npy", "--target=train"]
    troupe.run(*step, "--save=old/c")
    saves = kills(
        troupe,
        *step,
        "--repeat=3",
        "--save=now/c",
        prepare=lambda: put_back(tmp_path / "old", tmp_path / "now"),
    )
    left = {weights(troupe, "model.pbtxt", "--restore=now/c") for _ in saves}
    old, new = (weights(troupe, "model.pbtxt", f"--restore={name}/c") for name in ("old", "now"))
    assert old != new and left == {old, new}
    assert sorted(os.listdir(tmp_path / "now")) == ["c.data-00000-of-00001", "c.index"]


def test_a_killed_job_leaves_the_earlier_output_or_its_own(troupe, tmp_path):
    shutil.copytree(SAVED_MODEL, tmp_path / "old")
    (tmp_path / "old/notes.txt").write_text("mine")
    np.save(tmp_path / "rows.npy", np.ones((1, 3), np.float32))
    job = linear_job(tmp_path, 'steps: 5 output: "out" checkpoint { dir: "out" }')
    out = tmp_path / "out"

    def found():
        assert (out / "notes.txt").read_text() == "mine"
        if troupe.json("inspect", "out")["assets"]:
            return str(troupe.json("run", "out", "--feed=x=rows.npy")["outputs"])
        return weights(troupe, "out")

    put_back(tmp_path / "old", out)
    old = found()
    left = {found() for _ in kills(troupe, "train", job, prepare=lambda: put_back(tmp_path / "old", out))}
    assert left == {old, found()} and found() != old
    assert not any(path.is_symlink() or path.name.startswith(".") for path in out.rglob("*"))
    assert not (out / "assets/vocabulary.txt").exists()
    assert list(out.glob("logs/*")) and list(out.glob("step-*.index"))


def test_a_standing_cluster_takes_over_an_output_that_a_kill_left(troupe, tmp_path):
    out = tmp_path / "out"
    for _ in kills(troupe, "train", job_file(tmp_path, steps=5), prepare=lambda: put_back(SAVED_MODEL, out)):
        if any(path.is_symlink() and not path.exists() for path in out.glob("assets/*")):
            break
    assert (out / "assets/vocabulary.txt").is_symlink()
    cluster = troupe.up(workers=1)
    cluster.run("wait", Job(cluster, tmp_path, steps=5).id)
    assert not any(path.is_symlink() for path in out.rglob("*"))


def test_without_locks_nothing_that_needs_one_starts(troupe, tmp_path):
    for settings in ('checkpoint { dir: "place" }', 'output: "place"'):
        error = troupe.error("train", linear_job(tmp_path, f"steps: 1 {settings}"), env=fault("no locks"))
        assert f"cannot lock {tmp_path}/place" in error
    error = troupe.error("master", "--listen=127.0.0.1:0", "--state=state", env=fault("no locks"))
    assert f"cannot lock {tmp_path}/state" in error


def test_a_folder_that_cannot_be_listed_is_not_empty(troupe, tmp_path):
    job = linear_job(tmp_path, 'steps: 20 checkpoint { dir: "saved" }')
    troupe.run("train", job)
    before = sorted(os.listdir(tmp_path / "saved"))
    assert f"cannot list the folder {tmp_path}/saved" in troupe.error("train", job, env=fault("no lists"))
    assert sorted(os.listdir(tmp_path / "saved")) == before
    job = linear_job(tmp_path, "steps: 1", data=None, files=("x*.npy", "y.npy"))
    assert "cannot list" in troupe.error("train", job, env=fault("no lists"))
    slurm = fault("no lists") | {"TROUPE_SLURM_STATE": tmp_path}
    assert "cannot list" in troupe.error("jobs", "--cluster=slurm://", env=slurm)


def test_a_jobs_checkpoint_restores_a_graph(troupe, tmp_path):
    troupe.run("train", linear_job(tmp_path, 'steps: 5 checkpoint { dir: "saved" } output: "out"'))
    restore = "--restore=saved/step-000000005"
    trained = weights(troupe, "out")
    assert any(trained) and weights(troupe, "model.pbtxt", restore) == trained
    assert "no tensor 'variables/variable'" in troupe.error("run", LINE, restore, "--fetch=slope")
    (tmp_path / "wider.pbtxt").write_text(linear_model(5))
    assert "the variable 'w' is" in troupe.error("run", "wider.pbtxt", restore, "--fetch=w/read")


def test_a_jobs_checkpoint_restores_a_model_with_its_own_saver(troupe, tmp_path):
    random = np.random.default_rng(1)
    x = random.integers(256, size=(8, 28, 28, 1), dtype=np.uint8)
    np.savez(tmp_path / "rows.npz", x=x, y=random.integers(10, size=8))
    inputs = " ".join(f'input {{ name: "{name}" file: "rows.npz" }}' for name in "xy")
    (tmp_path / "job.textproto").write_text(
        f'model: "{FASHION}" train {{ signature: "train" {inputs} }} '
        'batch_size: 4 steps: 2 checkpoint { dir: "saved" } output: "out"'
    )
    troupe.run("train", "job.textproto")
    with package.Session(FASHION) as session:
        session.restore_checkpoint(tmp_path / "saved/step-000000002")
        session.save_checkpoint(tmp_path / "again")
    data = "data-00000-of-00001"
    trained = (tmp_path / f"out/variables/variables.{data}").read_bytes()
    assert (tmp_path / f"again.{data}").read_bytes() == trained
    assert trained != (FASHION / f"variables/variables.{data}").read_bytes()


def counter(name):
    """NAME/set gives it the value "x", and NAME/read is its value."""
    return (
        node(name, "VarHandleOp", dtype=FLOAT, shape="shape {}")
        + node(f"{name}/set", "AssignVariableOp", name, "x", dtype=FLOAT)
        + node(f"{name}/read", "ReadVariableOp", name, dtype=FLOAT)
    )


def test_a_session_saves_what_came_from_a_snapshot_and_what_did_not(tmp_path):
    types = {"Tin": dtype("INT32"), "Tout": FLOAT}
    inside = {"field": "node_def", "dtype": FLOAT}
    add, floats = 'func { name: "add" }', f"list {{ {FLOAT} }}"
    hidden = {"shape": "shape {}", "shared_name": 's: "hidden"'}
    source = graph(
        placeholder("x"),
        counter("kept"),
        counter("cut_off"),
        constant("key", "INT32", 1, scalar=True),
        node("table", "MutableHashTableV2", key_dtype=dtype("INT32"), value_dtype=FLOAT),
        node("insert", "LookupTableInsertV2", "table", "key", "x", **types),
        node("find", "LookupTableFindV2", "table", "key", "cut_off/read", **types),
        node("hidden", "VarHandleOp", dtype=FLOAT, **hidden),
        node("hidden/set", "AssignVariableOp", "hidden", "x", dtype=FLOAT),
        node("sum", "If", "x", "x", Tcond=FLOAT, Tin=floats, Tout=floats, then_branch=add, else_branch=add),
        function(
            "add",
            "FLOAT",
            "FLOAT",
            "sum:z:0",
            node("hidden", "VarHandleOp", **hidden, **inside),
            node("read", "ReadVariableOp", "hidden:resource:0", **inside),
            node("sum", "AddV2", "x", "read:value:0", T=FLOAT, field="node_def"),
        ),
    )
    with package.Session(source) as session:
        session.run(feed={"x": 5}, target=["kept/set", "insert", "hidden/set"])
        step = session.make_callable(["x", "cut_off/read"], ["kept/read", "find", "sum"])
        full, bare = step.snapshot(variables=True), step.snapshot()
    with package.Session() as session:
        session.restore(full)
        session.extend(graph(counter("added")))
        session.run(feed={"x": 9}, target="added/set")
        session.save_checkpoint(tmp_path / "saved")
    with package.Session(cluster="local://2") as session:
        step = session.restore(bare)
        fails("FAILED_PRECONDITION", "kept", session.save_checkpoint, tmp_path / "saved")
        session.extend(graph(counter("added")))
        session.restore_checkpoint(tmp_path / "saved")
        assert [*step(1, -1), *session.run("added/read")] == [5, 5, 6, 9]


@pytest.mark.parametrize("lost", ["variables", "variables.index"])
def test_a_model_that_has_lost_its_variables_is_refused(troupe, tmp_path, lost):
    shutil.copytree(SAVED_MODEL, tmp_path / "model", ignore=shutil.ignore_patterns(lost))
    index = f"{tmp_path}/model/variables/variables.index is missing"
    fails("NOT_FOUND", index, package.Session, tmp_path / "model")
    job = tmp_path / linear_job(tmp_path, "steps: 1")
    job.write_text(job.read_text().replace("model.pbtxt", "model"))
    assert index in troupe.error("train", job)
    assert troupe.json("inspect", "model")["signatures"]


def test_a_model_with_a_saver_and_no_variables_needs_none(tmp_path):
    nodes = constant("one", "FLOAT", 1, scalar=True) + node("restore", "NoOp")
    (tmp_path / "saved_model.pbtxt").write_text(
        f'meta_graphs {{ graph_def {{ {nodes} }} saver_def {{ restore_op_name: "restore" }} }}'
    )
    with package.Session(tmp_path) as session:
        assert session.run("one") == (1,)
