"""Reads runtime/graph/ops/left_out.txt, the families of TensorFlow's ops that Troupe leaves out."""

from dataclasses import dataclass, field
from pathlib import Path

OPS_FOLDER = Path(__file__).resolve().parents[1] / "runtime" / "graph" / "ops"


@dataclass
class Family:
    name: str
    reason: list[str] = field(default_factory=list)
    patterns: list[str] = field(default_factory=list)


def families() -> list[Family]:
    found: list[Family] = []
    for line in (OPS_FOLDER / "left_out.txt").read_text().splitlines():
        word, _, rest = line.partition(" ")
        if word == "family":
            found.append(Family(rest))
        elif word == "why":
            found[-1].reason.append(rest)
        elif word == "ops":
            found[-1].patterns += rest.split()
    return found
