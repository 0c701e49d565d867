"""Parquet files that pyarrow writes train as the same rows do from arrays or CSV."""

import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from built_package import output_of
from processes import BUILD, PATIENCE, PROGRAM, mpirun
from text_graphs import node
from training import FLOAT, constant, linear_model, regression_data, shape, weights_of

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

ROWS = 600
X, Y = regression_data(ROWS)
NAMES = ["a", "b", "c", "d"]
SMALL_PAGES = {"data_page_size": 256, "write_batch_size": 16, "dictionary_pagesize_limit": 300}


def table_of(x=X, y=Y):
    return pa.table(dict(zip(NAMES, x.T, strict=True)) | {"y": y[:, 0]})


def lists_of(rows, kind=None):
    return pa.table({"a": pa.array(rows, kind), "y": Y[:, 0]})


def write_job(troupe, file, columns=NAMES, model=None, settings="epochs: 2"):
    (troupe.folder / "model.pbtxt").write_text(model or linear_model())
    x, y = f'file: "{file}" column: {columns}', f'file: "{file}"'
    if file == "arrays.npz":
        x = y
    (troupe.folder / "job.textproto").write_text(
        f'model: "model.pbtxt" init: "init" output: "trained" batch_size: 20 replicas: 2 {settings}\n'
        f'train {{ fetch: "loss" target: "train" input {{ name: "x" {x} }} input {{ name: "y" {y} }} }}'
    )
    return "job.textproto"


def trained(troupe, *arguments, cluster="local://2", prefix=(), **options):
    troupe.run("train", write_job(troupe, *arguments, **options), "--cluster", cluster, prefix=prefix)
    return weights_of(troupe.folder / "trained")


def trained_on_arrays(troupe, x=X, y=Y, **options):
    np.savez(troupe.folder / "arrays.npz", x=x, y=y)
    return trained(troupe, "arrays.npz", **options)


def refusal(troupe, table, columns=NAMES, **options):
    pq.write_table(table, troupe.folder / "rows.parquet", row_group_size=250, **SMALL_PAGES)
    return troupe.error(
        "train", write_job(troupe, "rows.parquet", columns, **options), "--cluster", "local://2"
    )


def test_the_same_table_as_csv_gives_the_same_weights(troupe):
    pq.write_table(table_of(), troupe.folder / "rows.parquet", row_group_size=250, **SMALL_PAGES)
    np.savetxt(troupe.folder / "rows.csv", np.hstack([X, Y]), "%.17g", ",", header="a,b,c,d,y", comments="")
    expected = trained(troupe, "rows.csv")
    assert expected != trained(troupe, "rows.csv", NAMES[::-1])
    assert trained(troupe, "rows.parquet") == expected
    assert trained(troupe, "rows.parquet", cluster="mpi://", prefix=mpirun(2)) == expected
    assert trained(troupe, "rows.parquet", cluster=troupe.up().address) == expected


def test_shards_may_differ_in_compression_encoding_and_order_of_columns(troupe):
    ways = [{"compression": name} for name in ("none", "snappy", "gzip", "brotli", "lz4", "zstd")]
    ways += [
        {"data_page_version": "2.0"},
        {"version": "1.0"},
        {"use_dictionary": False, "use_byte_stream_split": True},
        {"write_page_index": True, "write_page_checksum": True},
    ]
    for index, way in enumerate(ways):
        shard = table_of().slice(index * 60, 60).select(np.roll(range(5), index).tolist())
        pq.write_table(shard, troupe.folder / f"rows-{index}.parquet", **SMALL_PAGES | way)
    assert trained(troupe, "rows-*.parquet") == trained_on_arrays(troupe)


def test_every_kind_of_number(troupe):
    random = np.random.default_rng(2)
    kinds = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    values = {kind: random.integers(-(kind[0] == "i"), 2, ROWS).astype(kind) for kind in kinds}
    values |= {kind: (random.integers(-4, 4, ROWS) / 8).astype(kind) for kind in ("f2", "f4", "f8")}
    values["bool"] = random.integers(2, size=ROWS) == 1
    columns = {name: pa.array(column) for name, column in values.items()}
    decimals = [Decimal(value) for value in values["f8"]]
    again = {f"decimal{digits}": pa.array(decimals, pa.decimal128(digits, 3)) for digits in (5, 12, 30)}
    again["decimal256"] = pa.array(decimals, pa.decimal256(60, 40))
    again["categories"] = columns["f8"].dictionary_encode()
    again["text"] = columns["f8"].cast(pa.string())
    table = pa.table(columns | again | {"y": Y[:, 0]})
    for index, as_integers in enumerate((False, True)):
        half = table.slice(index * ROWS // 2, ROWS // 2)
        pq.write_table(half, troupe.folder / f"{index}.parquet", store_decimal_as_integer=as_integers)
    x = np.stack([*values.values(), *[values["f8"]] * len(again)], axis=1).astype(np.float32)
    model = linear_model(x.shape[1])
    expected = trained_on_arrays(troupe, x, model=model)
    assert trained(troupe, "*.parquet", table.column_names[:-1], model=model) == expected


def test_every_kind_of_string(troupe):
    """The model turns its strings into numbers itself."""
    whole = np.random.default_rng(3).integers(2, size=(ROWS, 6))
    kinds = [pa.string(), pa.large_string(), pa.binary(), pa.binary(1)]
    columns = [pa.array(whole[:, index].astype(str)).cast(kind) for index, kind in enumerate(kinds)]
    columns += [pa.array(whole[:, 4].astype(str)).dictionary_encode(), whole[:, 5]]
    names = list("abcdef")
    pq.write_table(pa.table([*columns, Y[:, 0]], [*names, "y"]), troupe.folder / "rows.parquet")
    dims = "shape " + shape(-1, 6)
    model = linear_model(6).removeprefix(node("x", "Placeholder", dtype=FLOAT, shape=dims))
    model = model.replace("'x'", "'numbers'") + node("numbers", "StringToNumber", "x")
    model += node("x", "Placeholder", dtype="type: DT_STRING", shape=dims)
    expected = trained_on_arrays(troupe, whole.astype(np.float32), model=linear_model(6))
    assert trained(troupe, "rows.parquet", names, model=model) == expected


def test_lists_give_several_values_each(troupe):
    number = pa.float32()
    kinds = [pa.list_(number), pa.large_list(number), pa.list_(number, 4)]
    tables = [lists_of(X.tolist(), kind) for kind in kinds] + [lists_of(X.reshape(-1, 2, 2).tolist())]
    pq.write_table(tables[0].slice(0, 0), troupe.folder / "0-empty.parquet")
    for index, table in enumerate(tables):
        pq.write_table(table.slice(index * 150, 150), troupe.folder / f"{index}.parquet", **SMALL_PAGES)
    assert trained(troupe, "*.parquet", ["a"]) == trained_on_arrays(troupe)


def test_lists_of_lists_keep_their_axes(troupe):
    model = linear_model(6).replace(shape(-1, 6), shape(-1, 2, 3), 1).replace("'x'", "'flat'")
    model += constant("dims", [-1, 6]) + node("flat", "Reshape", "x", "dims", T=FLOAT)
    x = regression_data(ROWS, 6)[0]
    assert "lists of shape [3,2]" in refusal(
        troupe, lists_of(x.reshape(-1, 3, 2).tolist()), ["a"], model=model
    )
    ragged = [[row[:2], row[2:]] for row in x.tolist()]
    assert "the inner lists differ in length" in refusal(troupe, lists_of(ragged), ["a"], model=model)
    pq.write_table(lists_of(x.reshape(-1, 2, 3).tolist()), troupe.folder / "rows.parquet")
    expected = trained_on_arrays(troupe, x, model=linear_model(6))
    assert trained(troupe, "rows.parquet", ["a"], model=model) == expected


def test_a_folder_as_spark_writes_it(troupe):
    """Column d is only in the names of the partitions."""
    x = np.column_stack([X[:, :3], np.repeat([-0.5, 1], ROWS // 2)]).astype(np.float32)
    folder = troupe.folder / "rows.parquet"
    for index in range(4):
        partition = folder / f"d={x[index * 150, 3]}".replace("-", "%2D")
        partition.mkdir(parents=True, exist_ok=True)
        name = f"part-0000{index}-c000.snappy.parquet"
        pq.write_table(table_of(x).slice(index * 150, 150).drop(["d"]), partition / name, flavor="spark")
        (partition / f".{name}.crc").write_bytes(b"crc\0")
    (folder / "_SUCCESS").touch()
    expected = trained_on_arrays(troupe, x)
    assert trained(troupe, "rows.parquet") == expected
    assert trained(troupe, "rows.parquet/", cluster=troupe.up().address) == expected

    partition.rename(folder / "d=__HIVE_DEFAULT_PARTITION__")
    assert "row 1, column 'd': the value is missing" in troupe.error("train", "job.textproto")
    (folder / "notes.txt").touch()
    assert "but also" in troupe.error("train", "job.textproto")


def changed(rows, row, value):
    return [*rows[: row - 1], value, *rows[row:]]


@pytest.mark.parametrize(
    ("value", "complaint"),
    [(None, "is missing"), (float("nan"), "NaN"), (float("inf"), "not finite"), (1e300, "does not fit")],
)
def test_a_bad_cell_is_named(troupe, value, complaint):
    error = refusal(troupe, table_of().set_column(2, "c", [changed(X[:, 2].tolist(), 377, value)]))
    assert "rows.parquet: row 377, column 'c'" in error and complaint in error


@pytest.mark.parametrize(
    ("row", "value", "complaint"),
    [
        (377, [1.0] * 3, "is shorter"),
        (377, [1.0] * 8, "is longer"),
        (250, [1.0] * 5, "is longer"),
        (ROWS, [1.0], "is shorter"),
        (377, [1.0, None, 1.0, 1.0], "holds a null"),
        (377, [], "empty"),
        (1, None, "null"),
    ],
)
def test_a_bad_list_is_named(troupe, row, value, complaint):
    error = refusal(troupe, lists_of(changed(X.tolist(), row, value)), ["a"])
    assert f"rows.parquet: row {row}, column 'a'" in error and complaint in error


def test_lists_whose_lengths_add_up_are_still_refused(troupe):
    rows = changed(changed(X.tolist(), 300, [1.0] * 5), 400, [1.0] * 3)
    assert "row 300, column 'a': the list is longer" in refusal(troupe, lists_of(rows), ["a"])


@pytest.mark.parametrize(
    ("kind", "value", "name"),
    [
        (pa.timestamp("ms"), 0, "timestamp[ms]"),
        (pa.duration("s"), 0, "duration[s]"),
        (pa.struct({"p": pa.float32(), "q": pa.float32()}), {"p": 1, "q": 2}, "struct<p: float"),
        (pa.map_(pa.int32(), pa.float32()), [(1, 2)], "map<int32, float"),
    ],
)
def test_other_types_are_refused_only_if_they_are_read(troupe, kind, value, name):
    table = table_of().add_column(0, "other", pa.array([value] * ROWS, kind))
    assert f"column 'other' has the type {name}" in refusal(troupe, table, ["other", "b", "c", "d"])
    assert trained(troupe, "rows.parquet") == trained_on_arrays(troupe)


def test_damage_is_reported(troupe):
    path = troupe.folder / "rows.parquet"
    pq.write_table(table_of(), path, row_group_size=250, write_page_checksum=True)
    whole, job = path.read_bytes(), write_job(troupe, "rows.parquet")
    chunk = pq.read_metadata(path).row_group(1).column(2)
    last = chunk.dictionary_page_offset + chunk.total_compressed_size - 1
    path.write_bytes(whole[:last] + bytes([whole[last] ^ 1]) + whole[last + 1 :])
    assert "rows.parquet: row 251, column 'c': cannot be read as Parquet" in troupe.error("train", job)
    path.write_bytes(whole[: len(whole) // 2])
    assert "rows.parquet: cannot be read as Parquet: it has no footer" in troupe.error("train", job)


def test_what_is_missing_is_named(troupe):
    pq.write_table(table_of(), troupe.folder / "rows.parquet")
    job, prefix = write_job(troupe, "rows.parquet"), troupe.folder / "prefix"
    (prefix / "bin").mkdir(parents=True)
    command = [shutil.copy(PROGRAM, prefix / "bin"), "train", job, "--cluster", "local://2"]

    def errors(**variables):
        process = troupe.spawn(command, {"PATH": prefix} | variables, stderr=subprocess.PIPE)
        text = process.communicate(timeout=PATIENCE)[1].decode()
        return text if process.returncode else ""

    assert "lib/troupe/libtroupe_parquet.so is missing" in errors()
    shutil.copytree(BUILD / "lib/troupe", prefix / "lib/troupe")
    release = pa.__version__.rpartition(".")[0]
    assert f"pip install 'pyarrow=={release}.*'" in errors()
    assert errors(TROUPE_PARQUET_LIBRARY=next(Path(pa.__path__[0]).glob("libparquet.so.*"))) == ""


@pytest.mark.parametrize("first", ["import pyarrow.parquet", "pass"])
def test_python_shares_its_pyarrow_with_an_installed_troupe(troupe, first):
    """Whichever loads Arrow first, the process has one copy, and both can use it."""
    pq.write_table(table_of(), troupe.folder / "rows.parquet")
    expected, prefix = trained(troupe, "rows.parquet"), troupe.folder / "prefix"
    output_of("cmake", "--install", BUILD, "--prefix", prefix)
    environment = {
        "PYTHONPATH": str(prefix / "lib/python3/dist-packages"),
        "PATH": str(Path(sys.executable).parent),
    }
    script = f"""{first}
import shutil, troupe
shutil.rmtree("trained")
inputs = {{"x": troupe.Source("rows.parquet", {NAMES}), "y": "rows.parquet"}}
step = troupe.Step(inputs, fetch=["loss"], target=["train"])
settings = dict(init=["init"], batch_size=20, epochs=2, replicas=2, output="trained")
troupe.Job("model.pbtxt", train=step, **settings).run("local://2")
import pyarrow.parquet
assert pyarrow.parquet.read_table("rows.parquet").num_rows == {ROWS}
print(open("/proc/self/maps").read())"""
    mapped = output_of(sys.executable, "-c", script, env=environment, cwd=troupe.folder).split()
    assert weights_of(troupe.folder / "trained") == expected
    assert f"{prefix}/lib/troupe/libtroupe_parquet.so" in mapped
    assert len({word for word in mapped if "/libarrow.so" in word}) == 1
    output_of(
        prefix / "bin/troupe",
        "train",
        "job.textproto",
        "--cluster",
        "local://2",
        env=environment,
        cwd=troupe.folder,
    )
