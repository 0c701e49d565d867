"""Job files and text graphs work as people save them, and common slips get their remedy."""

import os
import re
import shutil

import numpy as np
import pytest
from processes import ROOT
from training import descend, linear_model, regression_data, write_job

SAVED_MODEL = ROOT / "tests/fixtures/io/model"
SETTINGS = "batch_size: 16 # Don't say \"café\".\nsteps: 15\n# In the files' order:\nshuffle: false"
LOSS = pytest.approx(descend(*regression_data(), 16, 15)[0], rel=1e-4)

WAYS_TO_SAVE = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "byte_order_mark": lambda text: text.encode("utf-8-sig"),
    "utf16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf16_big_endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "latin1_comment": lambda text: text.encode("latin-1"),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "no_break_spaces": lambda text: text.replace(" ", "\u00a0").encode(),
    "curly_quotes": lambda text: re.sub(r'"(.*?)"', "\u201c\\1\u201d", text).encode(),
    "curly_single_quotes": lambda text: re.sub(r'"(.*?)"', "\u2018\\1\u2019", text).encode(),
}


@pytest.fixture
def job(tmp_path):
    model = "# A line, fitted à la Gauss.\n" + linear_model()
    return tmp_path / write_job(tmp_path, SETTINGS, model=model, data=regression_data())


@pytest.mark.parametrize("save", WAYS_TO_SAVE.values(), ids=WAYS_TO_SAVE)
def test_each_way_to_save_gives_the_same_result_and_the_same_lines(troupe, job, save):
    text, model = job.read_text(), job.with_name("model.pbtxt")
    model.write_bytes(save(model.read_text()))
    job.write_bytes(save(text))
    assert troupe.json("train", job)["train"]["loss"] == LOSS
    job.write_bytes(save(text.replace("shuffle", "shufle")))
    assert re.search(
        r":13:\d+: there is no field 'shufle'; did you mean 'shuffle'", troupe.error("train", job)
    )
    job.write_bytes(save(text.replace("y.npy", "absent.npy")))
    assert "job.textproto:4: train.input[1].file" in troupe.error("train", job)


@pytest.mark.parametrize(
    ("old", "new", "encoding", "message"),
    [
        ("y.npy", "données.npy", "latin-1", ":4: this is not UTF-8"),
        ("", "", "utf-16-le", ":1: this is not UTF-8"),
        ('y.npy"', "y.npy\u201d", "utf-8", ":4: a string is not closed; are the line's quotes all straight"),
        ("steps:", "steps\uff1a", "utf-8", ":11: '\uff1a' (U+FF1A) stands outside a string"),
        ("y.npy", r"data\y.npy", "utf-8", "in a path, write /"),
        ("steps:", r'output: "runs\trained" steps:', "utf-8", r":11: output: 'runs\trained' holds a control"),
        ("steps:", "learning_rate: 1 steps:", "utf-8", "no field 'learning_rate', only name, model,"),
        ("steps: ", "steps: 01", "utf-8", ":11:8: 01"),
        ("steps:", "seed: -0017 steps:", "utf-8", "0017 would be read as an octal number; for 17, leave"),
        ("fetch", "fetches", "utf-8", "no field 'fetches'; did you mean 'fetch'"),
        ('"loss"', '"los"', "utf-8", "did you mean 'loss'"),
        ('"train"', '"trian"', "utf-8", "did you mean 'train'"),
    ],
)
def test_what_cannot_be_read_is_named(troupe, job, old, new, encoding, message):
    job.write_text(job.read_text().replace(old, new, 1), encoding)
    assert message in troupe.error("train", job)


def test_leading_zeros_that_change_nothing_are_accepted(troupe, job):
    job.write_text(job.read_text() + 'name: "run 010" replicas: 001 seed: 000  # 010\n')
    assert troupe.json("train", job)["train"]["loss"] == LOSS


def test_a_flag_with_leading_zeros_is_decimal(troupe, job):
    assert "over 10 steps" in troupe.run("run", "model.pbtxt", "--fetch=rate", "--repeat=010").stdout
    job.with_name("wide.pbtxt").write_text(linear_model(100_000))
    cluster = troupe.up("--memory-limit=010KiB", workers=1)
    assert "with 10.0 KiB of memory" in cluster.error("run", "wide.pbtxt", "--target=init")


def test_an_empty_job_is_called_so(troupe, job):
    job.write_text("# To do.\n")
    assert "job.textproto is empty" in troupe.error("train", job)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('inputs: "y"', "did you mean 'input'"),
        ('attr { key: "n" value { list { i: [1, 010] } } }', "010 would be read as an octal number"),
        ("\0", "save the file as UTF-8"),
        ("\x1b[0m", "control characters"),
    ],
)
def test_a_mistake_in_a_graph_gets_its_line(troupe, tmp_path, line, message):
    (tmp_path / "graph.pbtxt").write_text(f'node {{\n  name: "x"\n  {line}\n}}\n')
    error = troupe.error("inspect", "graph.pbtxt")
    assert "graph.pbtxt:3:" in error and message in error


@pytest.mark.parametrize("name", ["my données (copy 2)", "run [2] *?\\", os.fsdecode(b"donn\xe9es")])
def test_a_folder_may_have_any_name(troupe, tmp_path, name):
    (tmp_path / name).mkdir()
    x, y = regression_data()
    labels = "l\u2019été #1 \u201cb\u201d.npy"
    for file, array in (("x-0.npy", x[:50]), ("x-1.npy", x[50:]), (labels, y)):
        np.save(tmp_path / name / file, array)
    write_job(tmp_path / name, SETTINGS, model=linear_model(), files=("x-*.npy", labels))
    assert troupe.json("train", f"{name}/job.textproto")["train"]["loss"] == LOSS
    cluster = troupe.up(workers=1)
    assert (
        cluster.json("wait", cluster.json("submit", f"{name}/job.textproto")["id"])["train"]["loss"] == LOSS
    )


def test_a_tilde_is_the_home_folder(troupe, job, tmp_path):
    job.write_text(job.read_text() + 'output: "~/trained"')
    troupe.run("train", job, env={"HOME": tmp_path / "home"})
    assert (tmp_path / "home/trained/saved_model.pb").exists()


def test_the_path_of_saved_model_pb_stands_for_its_folder(troupe, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((1, 3), np.float32))
    by_folder, by_file = (
        troupe.json("run", model, "--feed", "x=x.npy")["outputs"]
        for model in (SAVED_MODEL, SAVED_MODEL / "saved_model.pb")
    )
    assert by_file == by_folder


def test_slips_about_a_model_get_the_remedy(troupe, job, tmp_path):
    files = {
        "a.keras": (b"PK\3\4", "troupe.keras.export_training(model"),
        "a.H5": (b"\x89HDF", "model.export("),
        "a.onnx": (b"\x08\x07", "another runtime's format"),
        "a.pb": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    }
    text = job.read_text()
    for name, (contents, remedy) in files.items():
        (tmp_path / name).write_bytes(contents)
        job.write_text(text.replace("model.pbtxt", name))
        assert remedy in troupe.error("run", name)
        assert remedy in troupe.error("train", job)
    shutil.copytree(SAVED_MODEL, tmp_path / "model")
    assert f"did you mean {tmp_path}/model?" in troupe.error("run", "model/variables")
    assert "did you mean 'serving_default'" in troupe.error("run", "model", "--signature", "serving")
    assert "did you mean 'prediction'" in troupe.error("run", "model.pbtxt", "--fetch", "predictions")
