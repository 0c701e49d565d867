"""The examples: programs in C++ and Python, and the jobs on a table and on photos."""

import csv
import json
import shutil
import sys

import numpy as np
import pytest
from built_package import LINE, output_of
from manual import snippets
from processes import BUILD, ROOT, mpirun
from serving import Server

EXAMPLES = ROOT / "examples"
PROGRAMS = BUILD / "bin"


def test_training_in_cpp(two_workers):
    address, prefix = two_workers
    assert output_of(*prefix, PROGRAMS / "example_train", LINE, address).splitlines() == [
        "converged: 1",
        "in own memory: 30 60",
        "in the background: 15",
        "its slope: 3",
        "in stages: 3 4",
        "attached: 21",
        "from a snapshot: 21",
    ]


def test_training_in_python_and_predicting_in_another_process(two_workers, tmp_path):
    address, prefix = two_workers
    snapshot = tmp_path / "line.snapshot"
    assert (
        output_of(*prefix, sys.executable, EXAMPLES / "python" / "train.py", snapshot, address)
        == "loss: 0.000000\n"
    )
    assert output_of(sys.executable, EXAMPLES / "python" / "predict.py", snapshot, 1, -2) == "3.000 -6.000\n"


@pytest.mark.parametrize("address, prefix", [("local://2", []), ("mpi://", mpirun(2))])
def test_custom_op(address, prefix):
    assert (
        output_of(*prefix, PROGRAMS / "example_custom_op", EXAMPLES / "models" / "clip.pbtxt", address)
        == "-2\n0\n2\n"
    )


def test_interpreter():
    assert output_of(PROGRAMS / "example_interpreter") == "7\n2\n6\n12\nhalving 5\nhalving 2\nhalving 1\n"


def test_simulation_on_its_own_communicator():
    u = np.zeros(32)
    u[0] = 1
    for _ in range(50):
        u += 0.1 * (np.roll(u, 1) - 2 * u + np.roll(u, -1) + u - u * u)
    printed = output_of(*mpirun(3), PROGRAMS / "example_simulation", EXAMPLES / "models" / "reaction.pbtxt")
    assert float(printed.removeprefix("mass:")) == pytest.approx(u.sum(), rel=1e-5)


def with_its_data(example, script, tmp_path):
    """A copy of the example's folder, in which `script` has made the data."""
    folder = tmp_path / example
    shutil.copytree(EXAMPLES / example, folder, ignore=shutil.ignore_patterns("data", "results"))
    output_of(sys.executable, folder / script)
    return folder


def rows_of(path, **dialect):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file, **dialect))


def test_the_churn_table(troupe, tmp_path):
    folder = with_its_data("churn", "make_table.py", tmp_path)
    result = troupe.json("train", folder / "job.textproto")
    assert result["evaluate"]["auc"] == max(trial["evaluate"]["auc"] for trial in result["trials"]) > 0.88
    troupe.run("train", folder / "score.textproto")
    customers = rows_of(folder / "data/test.csv", delimiter=";")
    scored = rows_of(folder / "results/scores.csv")
    assert [row["customer"] for row in scored] == [row["Customer"] for row in customers]
    scores = np.array([float(row["output_0"]) for row in scored])
    has_left = np.array([row["Left"] == "1" for row in customers])
    auc = np.mean(scores[has_left, None] > scores[~has_left])
    assert auc == pytest.approx(result["evaluate"]["auc"], abs=0.002)

    [(serve, curl)] = [text.split(" &\n") for text in snippets("README.md", "sh") if "troupe serve" in text]
    server = Server(troupe, *serve.replace("examples/", "").split()[2:])
    reply = output_of("bash", "-c", curl.replace("127.0.0.1:8501", server.http), env={"no_proxy": "*"})
    # A new customer who pays much and often calls is likely to leave.
    assert json.loads(reply)["predictions"][0][0] > np.median(scores)


def test_the_folders_of_photos(troupe, tmp_path):
    folder = with_its_data("photos", "make_photos.py", tmp_path)
    result = troupe.json("train", folder / "job.textproto")
    assert result["evaluate"]["accuracy"] == max(entry["accuracy"] for entry in result["history"]) > 0.92
    scores = tmp_path / "scores.npy"
    troupe.run("predict", folder / "results/trained", "--feed", f"x={folder}/data/test", "--out", scores)
    accuracy = np.mean(np.load(scores).argmax(axis=1) == np.repeat(range(4), 100))
    assert accuracy == pytest.approx(result["evaluate"]["accuracy"])
