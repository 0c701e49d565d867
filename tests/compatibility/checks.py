"""Checks an installation against the folder of a release. A broken promise is an AssertionError."""

import json
import shlex
import sys

import pytest
from installation import unpack
from list_names import LISTERS
from open_stored import OPENERS

COMPILERS = {".c": ["cc", "-std=c99", "-Werror"], ".cc": ["c++", "-std=c++20"]}


def assert_covers(actual, expected, path):
    """Objects may have gained keys, and floats may round in another way."""
    if isinstance(expected, dict):
        assert isinstance(actual, dict) and expected.keys() <= actual.keys(), f"{path}: {actual} lacks keys"
        for key, value in expected.items():
            assert_covers(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert isinstance(actual, list) and len(actual) == len(expected), f"{path}: {actual} != {expected}"
        for index, value in enumerate(expected):
            assert_covers(actual[index], value, f"{path}[{index}]")
    else:
        close = pytest.approx(expected, rel=1e-4, abs=1e-6) if isinstance(expected, float) else expected
        assert actual == close, f"{path}: {actual!r} != {expected!r}"


def check_stored(troupe, path):
    assert_covers(OPENERS[path.stem](troupe), json.loads(path.read_text()), path.stem)


def check_names(troupe, path):
    missing = set(path.read_text().splitlines()) - set(LISTERS[path.stem](troupe))
    assert not missing, f"these released names are gone: {sorted(missing)}"


def check_program(troupe, path):
    """A program runs among the stored files, and is given a standing cluster of two workers."""
    command = [sys.executable, path]
    if path.suffix in COMPILERS:
        flags = shlex.split(troupe.output_of("pkg-config", "--cflags", "--libs", "troupe"))
        troupe.output_of(*COMPILERS[path.suffix], path, *flags, f"-Wl,-rpath,{troupe.prefix / 'lib'}")
        command = ["./a.out"]
    troupe.output_of(*command, troupe.up().address)


CHECKS = {"expected": check_stored, "names": check_names, "programs": check_program}


def promises(release):
    """The files that each say something that must stay true, relative to the release's folder."""
    return sorted(str(path.relative_to(release)) for kind in CHECKS for path in release.glob(f"{kind}/*.*"))


def check(release, promise, prefix, scratch):
    path = release / promise
    with unpack(release, prefix, scratch) as troupe:
        CHECKS[path.parent.name](troupe, path)
