"""Scoring takes rows from every kind of source, and carries ids and files' names into its results."""

import gzip

import numpy as np
import pytest
from built_package import package
from processes import ROOT
from scoring import feed, network, read_table, rows
from sources import png, tfrecords
from text_graphs import node
from training import FLOAT, INT, constant

NAMES = [f"c{i}" for i in range(8)]
MODEL = ("model.pbtxt", "--init", "init", "--fetch", "y", "--batch-size", 7)


def table(x, first_id=0, delimiter=","):
    lines = [["id", *NAMES], *([str(first_id + i), *map(repr, row.tolist())] for i, row in enumerate(x))]
    return "".join(delimiter.join(line) + "\n" for line in lines)


def test_every_source_gives_the_bytes_of_an_array(troupe, tmp_path):
    x = rows(3000)
    (tmp_path / "model.pbtxt").write_text(network())
    np.savez(tmp_path / "rows.npz", x=x, id=np.arange(3000))
    troupe.run("predict", *MODEL, "--feed", "x=rows.npz", "--keep", "id", "--out", "expected.csv")
    (tmp_path / "rows.csv").write_text(table(x))
    for start in (0, 1000, 2000):
        text = table(x[start : start + 1000], start, "\t")
        (tmp_path / f"rows-{start}.tsv.gz").write_bytes(gzip.compress(text.encode()))
    assert "with --columns NAME=a,b, out of 'id', 'c0'" in troupe.error(
        "predict", *MODEL, "--feed", "x=rows.csv", "--out", "found.csv"
    )
    for source in ("rows.csv", "rows-*.tsv.gz"):
        flags = ("--feed", f"x={source}", "--columns", ",".join(NAMES), "--keep", "id", "--replicas", 2)
        troupe.run("predict", *MODEL, *flags, "--out", "found.csv")
        assert (tmp_path / "found.csv").read_bytes() == (tmp_path / "expected.csv").read_bytes()

    parser = feed("records", "STRING", -1) + node("x", "DecodeRaw", "records", out_type=FLOAT)
    (tmp_path / "model.pbtxt").write_text(parser + network().partition("\n")[2])
    (tmp_path / "rows.tfrecord").write_bytes(tfrecords(x))
    records = ("predict", *MODEL, "--feed", "records=rows.tfrecord", "--replicas", 2, "--out", "found.csv")
    assert "have no column 'id'" in troupe.error(*records, "--keep", "id")
    troupe.run(*records, "--keep", "id=rows.csv")
    assert (tmp_path / "found.csv").read_bytes() == (tmp_path / "expected.csv").read_bytes()


def test_kept_cells_stay_what_they_were(troupe, tmp_path):
    cells = {
        "-3.5": "-3.5",
        "12345678901234567890": '"12345678901234567890"',
        "007": '"007"',
        "+49": '"\'+49"',
        "-A1": '"\'-A1"',
        "2024-01-02": '"2024-01-02"',
        "": '""',
        '"a, ""b"""': '"a, ""b"""',
    }
    (tmp_path / "model.pbtxt").write_text(feed("x", "FLOAT", -1))
    (tmp_path / "rows.csv").write_text("note,x\n" + "".join(f"{cell},-1\n" for cell in cells))
    troupe.run(
        "predict", "model.pbtxt", "--feed", "x=rows.csv", "--fetch", "x", "--keep", "note", "--out", "y.csv"
    )
    assert (tmp_path / "y.csv").read_text() == "note,x\n" + "".join(f"{cell},-1\n" for cell in cells.values())


def test_columns_that_are_kept_from_parquet_keep_their_types(troupe, tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    x = rows(40)
    kept = {"id": np.arange(40) + 2**60, "code": ["12"] * 40, "rate": x[:, 0], "paid": x[:, 1] > 0}
    given = arrow.table(kept | {"x": x.tolist()})
    (tmp_path / "parts").mkdir()
    for start in (0, 20):
        parquet.write_table(given.slice(start, 20), tmp_path / f"parts/part-{start}.parquet")
    (tmp_path / "model.pbtxt").write_text(network())
    flags = ("--feed", "x=parts", *(word for name in kept for word in ("--keep", name)))
    troupe.run("predict", *MODEL, *flags, "--out", "y.parquet")
    found = parquet.read_table(tmp_path / "y.parquet")
    for name in kept:
        assert found[name].type == given[name].type and found[name].to_pylist() == given[name].to_pylist()
    np.save(tmp_path / "x.npy", x)
    troupe.run("predict", *MODEL, "--feed", "x=x.npy", "--out", "y.npy")
    np.testing.assert_array_equal(found["y"].to_pylist(), np.load(tmp_path / "y.npy"))


def test_pictures_are_scored_under_their_names(troupe, tmp_path):
    names = ["=loose.png", "cats/a, b.png", *(f"dogs/{i:02}.png" for i in range(20))]
    for value, name in enumerate(names):
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "photos" / name).write_bytes(png(np.full((2, 2, 3), value, np.uint8)))
    (tmp_path / "photos/.DS_Store").write_text("")
    model = feed("x", "FLOAT", -1, 2, 2, 3) + constant("axes", [1, 2, 3])
    (tmp_path / "model.pbtxt").write_text(model + node("y", "Max", "x", "axes", T=FLOAT, Tidx=INT))
    command = ("predict", "model.pbtxt", "--feed", "x=photos", "--fetch", "y", "--batch-size", 4)
    troupe.run(*command, "--keep", "path", "--replicas", 2, "--out", "photos/y.csv")
    expected = [[name.replace("=", "'="), str(value)] for value, name in enumerate(names)]
    assert read_table(tmp_path / "photos/y.csv") == [["path", "y"], *expected]


def test_a_feed_without_a_name_is_for_all_inputs_and_python_runs_the_same_job(troupe, tmp_path):
    model = ROOT / "examples/fashion/model"
    x = np.random.default_rng(1).integers(0, 256, (50, 28, 28), "uint8")
    np.savez(tmp_path / "rows.npz", x=x, id=np.arange(50))
    troupe.run("predict", model, "--feed", "rows.npz", "--keep", "id", "--out", "command.csv")
    step = package.Step({"x": tmp_path / "rows.npz"}, keep=[{"name": "id"}], out=tmp_path / "python.csv")
    assert package.Job(model, predict=step).run().rows == 50
    assert (tmp_path / "python.csv").read_bytes() == (tmp_path / "command.csv").read_bytes()
