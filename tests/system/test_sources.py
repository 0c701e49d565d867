"""Jobs train alike on tables, records, pictures and arrays, and name the place of a fault in them."""

import gzip
import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from processes import PATIENCE, wait_for
from sources import (
    COLUMNS,
    pictures_model,
    png,
    records_model,
    table_inputs,
    table_text,
    tfrecords,
    write_job_with,
)
from training import descend, regression_data, weights_of

SHUFFLED = "batch_size: 16 epochs: 2 keep_last_batch: true seed: 3 replicas: 2"


def figures(result):
    return result["steps"], result["train"]["loss"], result["evaluate"]["loss"]


def test_one_table_trains_alike_in_every_format(troupe, tmp_path):
    x, y = regression_data()
    np.savez(tmp_path / "rows.npz", x=x, y=y)
    arrays = 'input { name: "x" file: "rows.npz" } input { name: "y" file: "rows.npz" }'
    expected = figures(troupe.json("train", write_job_with(tmp_path, arrays, SHUFFLED)))

    header, body = table_text(x, y, delimiter=";").split("\n", 1)
    saved = (
        f"Customers, 2024;;;;\n;;;;\n{header.title().replace(';', ' ; ')};\n{body.replace('.', ',')};;;;\n"
    )
    files = {
        "clean.csv": table_text(x, y).encode(),
        "sheet.csv": saved.replace("\n", "\r\n").encode("utf-8-sig"),
        "unicode.txt": table_text(x, y, delimiter="\t").replace("\n", "\r\n").encode("utf-16"),
        "packed.tsv.gz": gzip.compress(table_text(x, y, delimiter="\t").encode()),
        "part-0.csv": table_text(x[:37], y[:37]).encode(),
        "part-1.csv": table_text(x[:0], y[:0]).encode(),
        "part-2.csv": table_text(x[37:], y[37:], order=[4, 2, 0, 3, 1]).encode(),
        "rows-0.tfrecord": tfrecords(np.hstack([x, y])[:30]),
        "rows-1.tfrecord": gzip.compress(tfrecords(np.hstack([x, y])[30:60])),
        "rows-2.tfrecord": b"",
        "rows-3.tfrecord": zlib.compress(tfrecords(np.hstack([x, y])[60:])),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    for file in ("clean.csv", "sheet.csv", "unicode.txt", "packed.tsv.gz", "part-*.csv"):
        job = write_job_with(tmp_path, table_inputs(file), SHUFFLED)
        assert figures(troupe.json("train", job)) == expected, file
    records = 'input { name: "records" file: "rows-*.tfrecord" }'
    job = write_job_with(tmp_path, records, SHUFFLED, model=records_model())
    assert figures(troupe.json("train", job)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("spread", ["", "microbatches: 2"])
def test_a_table_in_order_matches_numpy_on_every_transport(troupe, tmp_path, two_workers, spread):
    cluster, prefix = two_workers
    x, y = regression_data()
    (tmp_path / "rows.csv").write_text(table_text(x, y))
    settings = f"batch_size: 16 steps: 15 shuffle: false replicas: 2 {spread}"
    job = write_job_with(tmp_path, table_inputs("rows.csv"), settings)
    result = troupe.json("train", job, "--cluster", cluster, prefix=prefix)
    assert figures(result)[1:] == pytest.approx(descend(x, y, 16, 15), rel=1e-4)


def write_large_table(path, repeats):
    """Its 1,000 distinct rows are sorted by their target, and each comes `repeats` times, padded to 1 kB."""
    x, y = regression_data(1000)
    order = np.argsort(y[:, 0])
    header, *rows = table_text(x[order], y[order]).splitlines()
    with gzip.open(path, "wb", compresslevel=1) as file:
        file.write(f"{header},note\n".encode())
        for row in rows:
            file.write(f"{row},{'-' * 1000}\n".encode() * repeats)


def test_a_large_sorted_table_streams_trains_and_resumes_exactly(troupe, tmp_path):
    write_large_table(tmp_path / "large.csv.gz", 500)
    (tmp_path / "test.csv").write_text(table_text(*regression_data(1000)))

    def job(steps, name, replicas=2, file="large.csv.gz"):
        settings = (
            f"batch_size: 100 steps: {steps} replicas: {replicas} "
            f'checkpoint {{ dir: "{name}/saved" }} output: "{name}/out"'
        )
        return write_job_with(tmp_path, table_inputs(file), settings, evaluated=table_inputs("test.csv"))

    # A child of this process would count this one's peak as its own.
    log = troupe.run("train", job(300, "whole"), prefix=["time", "--format", "%M"]).stderr
    assert int(log.split()[-1]) < 400_000  # In kB, with 550 MB of text.

    early = troupe.json("train", job(20, "resumed"))
    result = troupe.json("train", job(300, "resumed"))
    assert result["resumed_from_step"] == 20
    assert result["evaluate"]["loss"] < 1e-6
    assert weights_of(tmp_path / "resumed/out") == weights_of(tmp_path / "whole/out")
    assert figures(troupe.json("train", job(20, "three", replicas=3))) == pytest.approx(
        figures(early), rel=1e-4
    )

    # Without their padding, the same rows are few enough to be shuffled as a whole.
    (tmp_path / "slim.csv").write_text(",".join([*COLUMNS, "y"]) + "\n" + "1,2,3,4,5\n" * 500_000)
    assert "another order of the data" in troupe.error("train", job(400, "resumed", file="slim.csv"))


def test_a_signal_stops_a_job_while_it_indexes_its_data(troupe, tmp_path):
    # It unpacks to 10 GB.
    rows = gzip.compress(b"1,2,3,4,5\n" * 1_000_000)
    (tmp_path / "vast.csv.gz").write_bytes(gzip.compress(",".join([*COLUMNS, "y\n"]).encode()) + rows * 1000)
    process = troupe.start("train", write_job_with(tmp_path, table_inputs("vast.csv.gz"), SHUFFLED), "--json")
    counts = Path(f"/proc/{process.pid}/io")
    wait_for(lambda: int(counts.read_text().split()[1]) > 1_000_000)  # The bytes that it has read.
    process.terminate()
    result = json.loads(process.communicate(timeout=PATIENCE)[0])
    assert (process.returncode, result["stopped"], result["steps"]) == (0, True, 0)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,,3,4,5", "rows.csv: row 42, column 'income': the cell is empty"),
        ("1,2,many,4,5", "rows.csv: row 42, column 'visits': 'many' is not a number"),
        ("1,2,3,4", "rows.csv: row 42, column 'y': the cell is missing"),
    ],
)
def test_a_bad_cell_stops_the_job_before_it_trains(troupe, tmp_path, line, message):
    lines = table_text(*regression_data()).splitlines()
    lines[41] = line
    (tmp_path / "rows.csv").write_text("\n".join(lines))
    job = write_job_with(tmp_path, table_inputs("rows.csv"), SHUFFLED + ' checkpoint { dir: "saved" }')
    error = troupe.error("train", job)
    assert "job.textproto:3: train.input[0].file: " in error
    assert message in error
    assert not (tmp_path / "saved").exists()


def test_a_bad_cell_of_a_larger_table_stops_the_step_that_reads_it(troupe, tmp_path):
    good = "0.100000001,0.200000001,0.300000001,0.400000001,0.500000001\n" * 80_000
    (tmp_path / "rows.csv").write_text(",".join([*COLUMNS, "y"]) + f"\n{good}1,2,3,NA,5\n{good}")
    job = write_job_with(tmp_path, table_inputs("rows.csv"), "batch_size: 1000 epochs: 1 replicas: 2")
    assert "rows.csv: row 80002, column 'größe': the cell is 'NA'" in troupe.error("train", job)


def write_pictures(folder, classes=("cat", "dog")):
    """Gives the pictures and their classes, in the order of their rows."""
    pictures = np.random.default_rng(0).integers(0, 256, (20 * len(classes), 2, 2, 3), np.uint8)
    for index, pixels in enumerate(pictures):
        name = f"{index:02}.png" if index % 20 < 15 else f"more/{index:02}.PNG"
        path = folder / classes[index // 20] / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(png(pixels))
    return pictures, np.arange(len(pictures)) // 20


def picture_inputs(folder):
    return f'input {{ name: "pictures" images: "{folder}" }} input {{ name: "y" images: "{folder}" }}'


def test_a_folder_of_pictures_trains_as_its_arrays_do(troupe, tmp_path):
    pictures, classes = write_pictures(tmp_path / "photos")
    for stray in (
        ".DS_Store",
        "README.txt",
        "preview.png",
        "cat/Thumbs.db",
        "cat/._00.png",
        ".thumbnails/a.png",
        "__MACOSX/cat/00.png",
    ):
        (tmp_path / "photos" / stray).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "photos" / stray).write_text("not a picture")
    np.savez(tmp_path / "rows.npz", pictures=pictures, y=classes)
    arrays = 'input { name: "pictures" file: "rows.npz" } input { name: "y" file: "rows.npz" }'
    expected = troupe.json("train", write_job_with(tmp_path, arrays, SHUFFLED, model=pictures_model()))

    job = write_job_with(tmp_path, picture_inputs("photos"), SHUFFLED, model=pictures_model())
    assert figures(troupe.json("train", job)) == figures(expected)
    log = troupe.run("train", job).stderr
    assert "from number 0: cat, dog" in log
    assert "preview.png: a picture must be in its class's subfolder" in log

    broken = tmp_path / "photos/dog/more/37.PNG"
    broken.write_bytes(broken.read_bytes()[:45])
    assert f"{broken}: " in troupe.error("train", job)


def test_evaluation_must_have_the_classes_of_training(troupe, tmp_path):
    write_pictures(tmp_path / "photos")
    write_pictures(tmp_path / "test", classes=["dog"])
    job = write_job_with(
        tmp_path, picture_inputs("photos"), SHUFFLED, model=pictures_model(), evaluated=picture_inputs("test")
    )
    error = troupe.error("train", job)
    assert "evaluate.input[1].images" in error
    assert "has the classes dog, but the job's earlier images have cat, dog" in error
    (tmp_path / "test/cat").mkdir()
    assert troupe.json("train", job)["steps"] == 6


@pytest.mark.parametrize("link", ["dog/link.png", "bird"])
def test_a_standing_cluster_keeps_pictures_within_its_allowed_folders(troupe, tmp_path, link):
    allowed = tmp_path / "allowed"
    write_pictures(allowed / "photos")
    write_pictures(tmp_path / "private")
    cluster = troupe.up("--allow-path", allowed)
    job = allowed / write_job_with(allowed, picture_inputs("photos"), SHUFFLED, model=pictures_model())
    assert cluster.json("train", job)["steps"] == 6

    target = "private/cat/00.png" if link.endswith(".png") else "private/cat"
    (allowed / "photos" / link).symlink_to(tmp_path / target)
    job.write_text(job.read_text().replace('name: "y"', 'name: "y" column: "class"'))
    for command in ("train", "submit"):
        assert "is outside the folders that this cluster may touch" in cluster.error(command, job)
