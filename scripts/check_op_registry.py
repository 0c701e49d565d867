#!/usr/bin/env python3
"""Lists TensorFlow's whole op registry against Troupe's. Needs TensorFlow 2.19.

It fails if an op is neither in op_table.txt nor in a family of left_out.txt, if a family's pattern
matches nothing, or if an op's arguments, attributes or defaults differ from TensorFlow's.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from left_out_ops import OPS_FOLDER, families
from op_signature import attribute_text, signature
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session


def tensorflow_ops() -> dict[str, Any]:
    listing = pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList())
    return {op.name: op for op in op_def_pb2.OpList.FromString(listing).op}


def troupe_ops() -> dict[str, str]:
    lines = (OPS_FOLDER / "op_table.txt").read_text().splitlines()
    return {line.partition("(")[0]: line for line in lines if line and not line.startswith("#")}


def differences(op: Any, line: str) -> Iterator[str]:
    """What TensorFlow declares of an op and `line` does not. A later release may add attributes."""
    arguments = re.match(r".*? -> \(.*?\)", signature(op.name))
    if arguments and not line.startswith(arguments[0]):
        yield arguments[0]
    for text in map(attribute_text, op.attr):
        if not re.search(rf"[\[ ]{re.escape(text)}[], ]", line):
            yield text


def faults(verbose: bool) -> Iterator[str]:
    ours, theirs = troupe_ops(), tensorflow_ops()
    shared = [op for op in theirs if op in ours]
    print(f"{len(theirs):5} ops in TensorFlow\n{len(shared):5} in Troupe")
    for op in shared:
        # Troupe's passes name their own ops with an underscore too.
        if not op.startswith("_") and (lacking := list(differences(theirs[op], ours[op]))):
            yield f"{op} lacks {', '.join(lacking)}"
    missing = [op for op in sorted(theirs) if op not in ours]
    for family in families():
        members = [op for op in missing if any(fnmatchcase(op, pattern) for pattern in family.patterns)]
        missing = [op for op in missing if op not in members]
        print(f"{len(members):5} left out: {family.name}", *(members if verbose else []))
        for pattern in family.patterns:
            if not any(fnmatchcase(op, pattern) for op in members):
                yield f"the pattern {pattern} of '{family.name}' matches no op that is missing"
    if missing:
        yield f"{len(missing)} ops are neither implemented nor left out: {' '.join(missing)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--verbose", action="store_true", help="name the ops of each family")
    if found := list(faults(parser.parse_args().verbose)):
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
