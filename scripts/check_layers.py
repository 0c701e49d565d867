#!/usr/bin/env python3
"""Checks that each folder includes only those before it, and none of the libraries barred from it."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

# Lowest first. Folders on one line may include each other. A folder that is not listed is its parent's.
LAYERS = """
    proto
    runtime/core
    runtime/device
    runtime/messaging
    runtime/graph/ops
    runtime/graph runtime/graph/codec
    runtime/graph/shapes
    runtime/graph/gradients
    runtime/io
    runtime/io/image
    runtime/data
    runtime/io/checkpoint
    runtime/io/model
    runtime/kernels
    runtime/stablehlo
    runtime/pjrt
    runtime/executor
    partition/place
    partition/rewrite
    partition/optimize
    partition/distribute/cut
    partition/distribute/shard
    partition/distribute/replicate
    partition/distribute/stage
    partition
    partition/state
    actors/network
    actors
    actors/master
    actors/worker
    actors/client
    cluster/mpi
    cluster/mpi/module
    cluster/launch
    cluster/state
    cluster/training
    cluster/scoring
    cluster/jobs
    cluster/standing
    cluster/slurm
    client/include
    client/cpp
    client/c
    client/python
    client/serve/http
    client/serve/grpc
    client/serve/models
    client/serve/protocol
    client/serve/dashboard
    client/serve
    client/cli
    tests examples
"""
RANKS = {folder: rank for rank, line in enumerate(LAYERS.splitlines()) for folder in line.split()}

# A folder's listing should read as a table of contents.
MOST_FILES = 26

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
    "runtime/device": ["protobuf", "Eigen"],
    "runtime/messaging": ["protobuf", "Eigen"],
    "runtime/kernels": ["protobuf"],
    "partition": ["CAF", "MPI", "Eigen", "threads"],
    "actors": ["MPI", "Eigen"],
    "cluster": ["MPI", "Eigen"],
    "client": ["CAF", "MPI", "Eigen"],
    "client/include": ["protobuf"],
}


# All of the project's own headers that the public ones may reach.
# troupe.h reaches more, for the programs of release 0.1.0.
PUBLIC = r"""(?x) client/include/.* | runtime/(core|device)/.* | actors/options.h
    | runtime/(executor/custom_op_registry|graph/codec/import_options|io/model/signature).h
    | runtime/messaging/transfer_limits.h
    | cluster/(launch/cluster_options|jobs/job_info|training/job_progress).h"""


def find(root: Path, name: str) -> Path | None:
    """The project's own header that an #include names, from the root."""
    return next(
        (path for path in (Path(name), "client/include" / Path(name)) if (root / path).is_file()), None
    )


def layer_of(file: Path) -> str | None:
    return next((str(folder) for folder in file.parents if str(folder) in RANKS), None)


def includes(root: Path, file: Path, seen: set[str]) -> Iterator[str]:
    """Yields what `file` includes, directly or through the project's own headers."""
    for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', (root / file).read_text(), re.MULTILINE):
        if name not in seen:
            seen.add(name)
            yield name
            if header := find(root, name):
                yield from includes(root, header, seen)


def violations_in(root: Path, file: Path) -> Iterator[str]:
    if not (layer := layer_of(file)):
        yield f"{file}: its folder is in no layer; add it to LAYERS"
        return
    barred = [name for folder, names in BARRED.items() if file.is_relative_to(folder) for name in names]
    if layer == "cluster/mpi/module":
        barred.remove("MPI")
    direct = (root / file).read_text()
    for name in includes(root, file, set()):
        header = find(root, name)
        if header and RANKS.get(layer_of(header) or "", 0) > RANKS[layer]:
            yield f"{file}: includes {name}, from a layer above {layer}"
        if (
            header
            and layer == "client/include"
            and file.name != "troupe.h"
            and not re.fullmatch(PUBLIC, str(header))
        ):
            yield f"{file}: reaches {name}, which a public header must hide"
        for library in barred:
            # A lower layer's headers may use threads for themselves.
            if re.fullmatch(LIBRARIES[library], name) and (library != "threads" or f"<{name}>" in direct):
                yield f"{file}: includes {name}, but may not use {library}"


def violations(root: Path) -> Iterator[str]:
    tops = {folder.split("/")[0] for folder in RANKS} - {"tests", "examples"}
    files = sorted(
        path.relative_to(root)
        for top in tops
        for path in (root / top).rglob("*")
        if path.suffix in (".h", ".cc")
    )
    for file in files:
        yield from violations_in(root, file)
    for folder, count in Counter(file.parent for file in files).items():
        if count > MOST_FILES:
            yield f"{folder}: has {count} files; divide it"


if __name__ == "__main__":
    found = list(violations(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1]))
    sys.exit("\n".join(found) or None)
