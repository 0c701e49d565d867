"""`troupe predict` gives each row what `troupe run` gives it, in a file that other programs read back."""

import csv
import struct
import sys

import numpy as np
import pytest
from processes import ROOT
from scoring import feed, names_in, network, read_table, rows
from text_graphs import function, inner, node, scalar, text_graph
from training import FLOAT, INT, constant, variable

NETWORK = ("model.pbtxt", "--init", "init", "--feed", "x=x.npy")
BOTH = ("--fetch", "y", "--fetch", "best")
FASHION = ROOT / "examples/fashion/model"


@pytest.fixture
def given(tmp_path):
    def write(model, x):
        (tmp_path / "model.pbtxt").write_text(model)
        np.save(tmp_path / "x.npy", x)

    return write


def copy_of(kind, *dims):
    return feed("x", kind, *dims) + node("y", "Identity", "x", T=f"type: DT_{kind}")


def predict_y(out, *flags):
    return "predict", "model.pbtxt", "--feed", "x=x.npy", "--fetch", "y", "--out", out, *flags


def read_parquet(path):
    return pytest.importorskip("pyarrow.parquet").read_table(path)


@pytest.mark.parametrize("suffix", ["npy", "npz", "csv", "tsv", "parquet"])
def test_each_format_holds_what_run_gives(troupe, tmp_path, suffix):
    np.save(tmp_path / "x.npy", np.random.default_rng(1).integers(0, 256, (45, 28, 28), "uint8"))
    troupe.run("run", FASHION, "--feed", "x=x.npy", "--out", "whole.npz")
    ((name, expected),) = np.load(tmp_path / "whole.npz").items()
    out = tmp_path / "new" / f"scores.{suffix}"
    if suffix == "parquet":
        pytest.importorskip("pyarrow")
    done = troupe.run(
        "predict", FASHION, "--feed", "x=x.npy", "--out", out, "--batch-size", 8, "--replicas", 2
    )
    assert "batch 6/6" in done.stderr and done.stdout.startswith("scored 45 rows")
    if suffix in ("npy", "npz"):
        found = np.load(out) if suffix == "npy" else np.load(out)[name]
    elif suffix == "parquet":
        found = np.array(read_parquet(out)[name].to_pylist(), np.float32)
    else:
        header, *cells = read_table(out)
        assert header == [f"{name}_{i}" for i in range(10)]
        found = np.array(cells, np.float32)
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)
    assert names_in(out.parent) == [out.name]


def test_every_kind_of_cluster_gives_the_same_bytes(troupe, given, tmp_path, two_workers):
    given(network(), rows(1001))
    troupe.run("predict", *NETWORK, *BOTH, "--out", "one.npz", "--batch-size", 10)
    cluster, prefix = two_workers
    for spread in ("--replicas", "--split"):
        flags = ("--out", "two.npz", "--batch-size", 10, spread, 2, "--cluster", cluster)
        result = troupe.json("predict", *NETWORK, *BOTH, *flags, prefix=prefix)
        assert (result["rows"], result["steps"], result["stopped"]) == (1001, 101, False)
        assert (tmp_path / "two.npz").read_bytes() == (tmp_path / "one.npz").read_bytes()
    assert "needs 3 workers, but the cluster has 2" in troupe.error(
        "predict", *NETWORK, *BOTH, "--out", "3.npz", "--replicas", 3, "--cluster", cluster, prefix=prefix
    )


def test_a_job_file_does_what_the_flags_do(troupe, given, tmp_path):
    given(network(), rows(100))
    np.savez(tmp_path / "data.npz", features=rows(100), id=np.arange(100) + 2**60)
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/job").write_text(
        'model: "../model.pbtxt" init: "init" replicas: 2 checkpoint { dir: "saved" every_steps: 1 }\n'
        'predict { fetch: "best" input { name: "x" file: "../data.npz" array: "features" }\n'
        '  keep { name: "id" } keep { name: "raw" file: "../x.npy" } out: "scores.csv" }'
    )
    assert troupe.json("train", "jobs/job", "--trace", "trace.json")["rows"] == 100
    assert "MatMul" in (tmp_path / "trace.json").read_text()
    troupe.run(
        *("predict", "model.pbtxt", "--init", "init", "--feed", "x=data.npz", "--array", "x=features"),
        *("--fetch", "best", "--keep", "id", "--keep", "raw=x.npy", "--out", "scores.csv"),
    )
    assert (tmp_path / "scores.csv").read_bytes() == (tmp_path / "jobs/scores.csv").read_bytes()
    header, *cells = read_table(tmp_path / "scores.csv")
    assert header == ["id", *(f"raw_{i}" for i in range(8)), "best"]
    assert [int(row[0]) - 2**60 for row in cells] == list(range(100))
    assert names_in(tmp_path / "jobs/saved") == []


@pytest.mark.parametrize("count", [0, 3, 8, 19])
def test_a_model_of_fixed_rows_gets_whole_batches(troupe, given, tmp_path, count):
    given(network(), rows(count))
    troupe.run("predict", *NETWORK, *BOTH, "--out", "open.npz")
    given(network(rows=8), rows(count))
    done = troupe.run("predict", *NETWORK, *BOTH, "--out", "fixed.npz", "--batch-size", 5, "--replicas", 2)
    assert "takes exactly 8 rows" in done.stderr
    fixed, expected = np.load(tmp_path / "fixed.npz"), np.load(tmp_path / "open.npz")
    assert (fixed["y"].shape, fixed["best"].shape) == ((count, 3), (count,))
    np.testing.assert_allclose(fixed["y"], expected["y"], atol=1e-5)


def test_no_rows_give_a_header_alone(troupe, given, tmp_path):
    given(network(), rows(0))
    assert troupe.json("predict", *NETWORK, *BOTH, "--out", "scores.CSV")["rows"] == 0
    assert (tmp_path / "scores.CSV").read_text() == "y_0,y_1,y_2,best\n"


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("HALF", "f2"), ("FLOAT", "f4"), ("DOUBLE", "f8"), ("INT8", "i1"), ("INT64", "i8"), ("UINT64", "u8")],
)
def test_numbers_read_back_exactly(troupe, given, tmp_path, kind, dtype):
    x = np.frombuffer(np.random.default_rng(1).bytes(48_000), dtype).copy()
    if kind == "FLOAT":  # The first's shortest digits are another float's by way of a double.
        x[:4] = [np.frombuffer(struct.pack("I", 0x15AE43FD), "f4")[0], -np.inf, -0.0, -np.nan]
    given(copy_of(kind, -1, 2, 1, 3), x.reshape(-1, 2, 1, 3))
    troupe.run(*predict_y("y.csv"))
    header, *cells = read_table(tmp_path / "y.csv")
    assert header == [f"y_{i}_{j}" for i in range(2) for j in range(3)]
    parse = float if dtype[0] == "f" else int
    found = np.array([parse(cell) for row in cells for cell in row], dtype)
    known = x == x  # noqa: PLR0124
    assert found[known].tobytes() == x[known].tobytes() and np.isnan(found[~known]).all()
    assert '"' not in (tmp_path / "y.csv").read_text()


FORMULAS = ["=1+1", "+49 30", "-5", "@SUM(A1)", "\tx", "\rx", "  =A1", "＝1", "'=x"]  # noqa: RUF001
TEXTS = ["plain", "", "007", "1e5", "1-2", 'say "hi"', "a,b", "a\tb", "two\r\nlines", " é ", "'tis"]


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
def test_text_stays_text_in_a_table(troupe, given, tmp_path, suffix):
    given(copy_of("STRING", -1), np.array(FORMULAS + TEXTS))
    np.save(tmp_path / "n.npy", -np.arange(1.0, 21))
    out = tmp_path / f"y.{suffix}"
    troupe.run(*predict_y(out, "--batch-size", 3, "--keep", '-A1,"n"=n.npy'))
    header, *cells = read_table(out)
    assert header == ['\'-A1,"n"', "y"]
    assert [row[1] for row in cells] == ["'" + text for text in FORMULAS] + TEXTS
    with out.open(newline="") as file:  # This takes all that is not quoted for a number.
        file.readline()
        typed = csv.reader(file, delimiter="\t" if suffix == "tsv" else ",", quoting=csv.QUOTE_NONNUMERIC)
        assert [(row[0], type(row[1])) for row in typed] == [(-i, str) for i in range(1, 21)]


def test_arrays_and_parquet_hold_text_as_it_is(troupe, given, tmp_path):
    given(copy_of("STRING", -1), np.array(FORMULAS + TEXTS))
    troupe.run(*predict_y("y.npy", "--batch-size", 3))
    assert [text.decode() for text in np.load(tmp_path / "y.npy")] == FORMULAS + TEXTS
    pytest.importorskip("pyarrow")
    troupe.run(*predict_y("y.parquet", "--batch-size", 3))
    assert read_parquet(tmp_path / "y.parquet")["y"].to_pylist() == FORMULAS + TEXTS


def test_outputs_without_a_row_for_each_row_are_refused(troupe, given, tmp_path):
    x = feed("x", "FLOAT", -1, 8) + constant("axis", 0)
    # Eight means for a batch of eight rows.
    given(x + node("y", "Mean", "x", "axis", T=FLOAT), rows(16))
    assert "'y' has the shape [8], and so not one row" in troupe.error(*predict_y("y.npy", "--batch-size", 8))
    given(x + node("y", "ConcatV2", "x", "x", "axis", T=FLOAT, N="i: 2"), rows(4))
    assert "'y' has the shape [8,8] for rows 1 to 4" in troupe.error(*predict_y("y.npy"))
    assert names_in(tmp_path) == ["model.pbtxt", "x.npy"]
    given(x + node("y", "MatMul", "x", "x", T=FLOAT, transpose_b="b: true"), rows(7))
    error = troupe.error(*predict_y("y.npy", "--batch-size", 4))
    assert "[3] for each of rows 5 to 7" in error and "[4] for each of rows 1 to 4" in error
    assert not (tmp_path / "y.npy").exists()


def test_an_error_of_the_model_names_the_rows_and_leaves_the_old_file(troupe, given, tmp_path):
    x = rows(100)
    x[54, 2] = np.nan
    given(feed("x", "FLOAT", -1, 8) + node("y", "CheckNumerics", "x", T=FLOAT, message='s: "bad"'), x)
    (tmp_path / "y.csv").write_text("old")
    error = troupe.error(*predict_y("y.csv", "--batch-size", 10, "--replicas", 2))
    assert "cannot score rows 51 to 60" in error and "NaN" in error
    assert (tmp_path / "y.csv").read_text() == "old"


def test_random_numbers_depend_only_on_the_seed_and_the_batch(troupe, given, tmp_path):
    def draw(make, **seeds):
        return make("size", "Shape", "x", T=FLOAT) + "".join(
            make(
                name,
                "RandomUniform",
                "size" if make is node else "size:output:0",
                T=INT,
                dtype=FLOAT,
                **seeds,
            )
            for name in ("drawn", "twin")
        )

    branch = 'func { name: "noise" }'
    types = f"list {{ {FLOAT} }}"
    model = text_graph(
        feed("x", "FLOAT", -1, 8),
        draw(node, seed="i: 3", seed2="i: 4"),
        function("noise", "FLOAT", "FLOAT", "drawn:output:0", draw(inner)),
        scalar("axis", "INT32", 0),
        node("count", "Size", "x", T=FLOAT),
        node(
            "y", "If", "count", "x", Tcond=INT, Tin=types, Tout=types, then_branch=branch, else_branch=branch
        ),
    )
    given(model, rows(2000))
    results = []
    for flags in (["--replicas", 1], ["--replicas", 3], ["--seed", 1]):
        troupe.run(*predict_y("y.npz", "--fetch", "drawn", "--fetch", "twin", "--batch-size", 4, *flags))
        results.append(dict(np.load(tmp_path / "y.npz")))
    alone, spread, reseeded = results
    assert all(np.array_equal(alone[name], spread[name]) for name in alone)
    assert np.array_equal(alone["drawn"], alone["twin"])
    assert not np.array_equal(alone["y"], reseeded["y"])
    assert all(len(np.unique(alone[name], axis=0)) == 2000 for name in alone)


def test_a_model_that_changes_its_state_sees_the_batches_in_order(troupe, given, tmp_path):
    model = feed("x", "FLOAT", -1) + variable("total", 1) + constant("axis", 0)
    model += node("sum", "Sum", "x", "axis", T=FLOAT, keep_dims="b: true")
    model += node("add", "AssignAddVariableOp", "total", "sum", dtype=FLOAT)
    model += node("so_far", "ReadVariableOp", "total", "^add", dtype=FLOAT)
    given(model + node("y", "Mul", "x", "so_far", T=FLOAT), np.ones(1000, np.float32))
    done = troupe.run(*predict_y("y.npy", "--init", "total/init", "--batch-size", 2, "--replicas", 2))
    assert "'add'" in done.stderr and "changes the model's state" in done.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), np.repeat(np.arange(2, 1001, 2), 2))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--out", "y.txt"], "end its name with .npy"),
        (["--out", "y.npy", "--fetch", "best"], "can hold one array, but there are 2 results (best, y)"),
        (["--out", "./x.npy"], "is among the job's inputs"),
        (["--out", "y.csv", "--fetch", "y"], "two results would be called 'y'"),
        (["--out", "y.csv", "--keep", "y_1=ids.npy"], "two columns would be called 'y_1'"),
        (["--out", "y.csv", "--keep", "id=few.npy"], "few.npy has 2 rows, but"),
        (["--out", "y.csv", "--feed", "z=x.npy"], "'z'"),
        (["--out", "y.csv", "--columns", "z=a,b"], "--columns names 'z', but no --feed"),
        (["--out", "y.csv", "--batch-size", "0"], "--batch-size must be 1 or more"),
        (["--out", "y.csv", "--replicas", "0"], "--replicas: it must be from 1"),
        (["--out", "y.csv", "--signature", "s"], "no signatures"),
        ([], "--out"),
    ],
)
def test_mistaken_flags_are_refused_before_any_work(troupe, given, tmp_path, flags, message):
    given(network(), rows(5))
    np.save(tmp_path / "ids.npy", np.arange(5))
    np.save(tmp_path / "few.npy", np.arange(2))
    before = names_in(tmp_path)
    assert message in troupe.error("predict", *NETWORK, "--fetch", "y", *flags)
    assert names_in(tmp_path) == before


@pytest.mark.parametrize(
    "setting",
    ["steps: 3", "epochs: 2", "shuffle: true", 'output: "o"', "microbatches: 2", "validation {}", "train {}"],
)
def test_fields_of_training_are_refused_by_name(troupe, tmp_path, setting):
    (tmp_path / "job").write_text(
        f'model: "{FASHION}"\npredict {{ input {{ file: "x.npy" }} out: "y.npy" }}\n{setting}\n'
    )
    assert f"job:3: {setting.split()[0].rstrip(':')}: it is for " in troupe.error("train", "job")


def test_a_fetch_that_is_not_there_is_told_with_its_line_and_the_choices(troupe, tmp_path):
    (tmp_path / "job").write_text(
        f'model: "{FASHION}"\npredict {{ input {{ file: "x.npy" }} out: "y.npy"\nfetch: "q" }}\n'
    )
    error = troupe.error("train", "job")
    assert "job:3: predict.fetch[0]" in error and "the signature takes 'x' and gives" in error


def test_memory_does_not_grow_with_the_output(troupe, given, tmp_path):
    model = feed("x", "FLOAT", -1, 1) + constant("times", [1, 10_000])
    given(model + node("y", "Tile", "x", "times", T=FLOAT), np.arange(5000, dtype=np.float32)[:, None])
    # A child's peak starts at its parent's size, so the parent is a small one.
    script = "import os, sys; print(os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)[2][2])"
    done = troupe.run(
        *predict_y("y.npz", "--batch-size", 16, "--threads", 1), prefix=[sys.executable, "-c", script]
    )
    assert int(done.stdout.split()[-1]) * 1024 < 80e6 < (tmp_path / "y.npz").stat().st_size / 2
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["y"][:, -1], np.arange(5000))
    (tmp_path / "y.npz").unlink()
