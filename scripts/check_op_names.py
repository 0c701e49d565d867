#!/usr/bin/env python3
"""Checks that the passes and the executor ask an op's traits, and do not compare its name.

They may name the ops that they make, key a table of rules by op, and match a pattern of several ops.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

FOLDERS = ["partition", "runtime/executor", "runtime/graph/shapes"]
MATCHER = Path("partition/rewrite/pattern.cc")

# A node's op, as a variable, a member or a getter.
OP = r"(?:[\w\[\]]+(?:\(\))?(?:\.|->))*\bop_?\b(?:\(\))?"
COMPARISONS = [
    rf"{OP}\s*[=!]=(?!\s*nullptr)",
    rf"[=!]=\s*{OP}(?![.\w])",
    rf"{OP}\.(?:starts_with|ends_with|r?find|compare|substr)\(",
    rf"\b(?:contains|count|find|StrContains|StartsWith|EndsWith|\w+(?:Pre|Suf)fix)\((?:\w+,\s*)?&?{OP}\s*[,)]",
]
COMPARED_LITERAL = r'(?:[=!]=\s*|_with\()"(\w+)"|"(\w+)"\s*[=!]='
PATTERN = r'\bMatches\([^,"]+,\s*"([^"]*)"|"(\w+\([\w(), ]*\))"'


def violations_in(text: str, ops: set[str]) -> Iterator[tuple[int, str]]:
    """Yields the offset of each fault in a file's text, and what it is."""
    for found in re.finditer("|".join(COMPARISONS), text):
        yield found.start(), "compares an op's name; declare a trait in op_table.txt, and ask that"
    for found in re.finditer(COMPARED_LITERAL, text):
        if (name := found[1] or found[2]) in ops:
            yield found.start(), f"compares with the name of the op {name}; ask a trait"
    for found in re.finditer(PATTERN, text):
        names = [name for name in re.findall(r"\w+", found[1] or found[2]) if name != "_"]
        if len(names) < 2 or not ops.issuperset(names):
            yield found.start(), "a pattern must name two or more ops of op_table.txt"


def violations(root: Path) -> Iterator[str]:
    table = (root / "runtime/graph/ops/op_table.txt").read_text()
    ops = set(re.findall(r"^(\w+)\(", table, re.MULTILINE))
    for path in sorted(path for folder in FOLDERS for path in (root / folder).rglob("*.[ch]*")):
        file = path.relative_to(root)
        text = re.sub(r"(^|\s)// .*", r"\1", path.read_text())
        for offset, fault in violations_in(text, ops) if file != MATCHER else []:
            line = text.count("\n", 0, offset) + 1
            yield f"{file}:{line}: {fault}"


if __name__ == "__main__":
    faults = list(violations(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1]))
    sys.exit("\n".join(faults) or None)
