#!/usr/bin/env python3
"""Checks that each layer includes only the layers below it, and none of the libraries barred from it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = ["proto", "runtime", "partition", "actors", "cluster", "client"]

LIBRARIES = {
    "CAF": r"caf/.*",
    "MPI": r"mpi\.h",
    "Eigen": r"(unsupported/)?Eigen/.*",
    "threads": r"thread|future|pthread\.h|omp\.h",
    "protobuf": r"google/protobuf/.*|.*\.pb\.h",
}
BARRED = {
    "runtime": ["CAF", "MPI"],
    "runtime/core": ["protobuf", "Eigen"],
    "runtime/kernels": ["protobuf"],
    "partition": ["CAF", "MPI", "Eigen", "threads"],
    "actors": ["MPI", "Eigen"],
    "cluster": ["Eigen"],
    "client": ["CAF", "MPI", "Eigen"],
}


def includes(root: Path, file: Path, seen: set[str]) -> Iterator[str]:
    """Yields what `file` includes, directly or through the project's own headers."""
    for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', file.read_text(), re.MULTILINE):
        if name not in seen:
            seen.add(name)
            yield name
            if (root / name).is_file():
                yield from includes(root, root / name, seen)


def violations(root: Path) -> Iterator[str]:
    for rank, layer in enumerate(LAYERS):
        above = [*LAYERS[rank + 1 :], "tests", "examples"]
        for file in sorted(path for path in (root / layer).rglob("*") if path.suffix in (".h", ".cc")):
            relative = file.relative_to(root)
            barred = [
                name for folder, names in BARRED.items() if relative.is_relative_to(folder) for name in names
            ]
            direct = file.read_text()
            for name in includes(root, file, set()):
                if name.split("/")[0] in above:
                    yield f"{relative}: includes {name}, from a layer above {layer}"
                for library in barred:
                    # A lower layer's headers may use threads for themselves.
                    if re.fullmatch(LIBRARIES[library], name) and (
                        library != "threads" or f"<{name}>" in direct
                    ):
                        yield f"{relative}: includes {name}, but may not use {library}"


if __name__ == "__main__":
    found = list(violations(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1]))
    sys.exit("\n".join(found) or None)
