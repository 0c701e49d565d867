"""Small models to score with, and readers of what scoring writes."""

import csv
import re
import subprocess

import numpy as np
from processes import wait_for
from text_graphs import node
from training import FLOAT, INT, constant, shape, variable

HEADER_BYTES = 48  # Of partial results that hold nothing.


def feed(name, kind, *dims):
    return node(name, "Placeholder", dtype=f"type: DT_{kind}", shape="shape " + shape(*dims))


def network(width=64, layers=1, rows=-1):
    """From "x" of 8 numbers to "y" of 3 and their "best". Its weights are random, after "init"."""
    text, value, sizes = feed("x", "FLOAT", rows, 8), "x", [8, *[width] * layers, 3]
    text += constant("half", 0.5)
    for i in range(layers + 1):
        text += variable(f"w{i}", sizes[i], sizes[i + 1], random=True)
        text += node(f"centred{i}", "Sub", f"w{i}/read", "half", T=FLOAT)
        text += node(f"product{i}", "MatMul", value, f"centred{i}", T=FLOAT)
        value = "y" if i == layers else f"layer{i}"
        text += node(value, "Identity" if i == layers else "Tanh", f"product{i}", T=FLOAT)
    text += constant("axis", 1) + node("best", "ArgMax", "y", "axis", T=FLOAT, Tidx=INT)
    return text + node("init", "NoOp", *(f"^w{i}/init" for i in range(layers + 1)))


def rows(count):
    return np.random.default_rng(1).normal(size=(count, 8)).astype(np.float32)


def read_table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter="\t" if path.suffix == ".tsv" else ",", strict=True))


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


class LongJob:
    """A second or so of work, with the bytes that it gives when nothing disturbs it."""

    BATCH = 64

    def __init__(self, troupe, suffix="csv", model=None, count=60_001):
        self.troupe = troupe
        self.count = count
        self.batches = -(-count // self.BATCH)
        self.out = troupe.folder / "results" / f"scores.{suffix}"
        self.partial = self.out.with_name(f".{self.out.name}.troupe-partial")
        (troupe.folder / "model.pbtxt").write_text(model or network(512, 4))
        np.save(troupe.folder / "x.npy", rows(count))

    def command(self, *flags, out=None):
        fetches = ["--fetch", "y"] + ["--fetch", "best"] * (self.out.suffix != ".npy")
        return [
            *("predict", "model.pbtxt", "--init", "init", "--feed", "x=x.npy", *fetches),
            *("--batch-size", self.BATCH, "--out", out or self.out, *flags),
        ]

    def file(self, settings=""):
        (self.troupe.folder / "job.textproto").write_text(
            f'model: "model.pbtxt" init: "init" batch_size: {self.BATCH} {settings}\n'
            f'predict {{ fetch: ["y", "best"] input {{ name: "x" file: "x.npy" }} out: "{self.out}" }}\n'
        )
        return "job.textproto"

    def stored_bytes(self):
        try:
            return self.partial.stat().st_size
        except FileNotFoundError:
            return 0

    def await_more_stored(self):
        before = max(self.stored_bytes(), HEADER_BYTES)
        wait_for(lambda: self.stored_bytes() > before)

    def interrupt(self, signal, *flags):
        """Returns what it printed, and how many rows it says are kept."""
        process = self.troupe.start(*self.command(*flags), stderr=subprocess.STDOUT)
        self.await_more_stored()
        process.send_signal(signal)
        text = process.communicate()[0].decode()
        kept = re.search(r"The (\d+) rows that are scored", text)
        return text, int(kept[1]) if kept else None

    def assert_as_if_undisturbed(self, *flags):
        again = self.troupe.folder / f"undisturbed{self.out.suffix}"
        self.troupe.run(*self.command(*flags, out=again))
        assert self.out.read_bytes() == again.read_bytes()
        assert names_in(self.out.parent) == [self.out.name]
