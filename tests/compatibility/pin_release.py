#!/usr/bin/env python3
"""Pins a release: writes stored/, expected/ and names/ in the folder of its version, with a build of it.

Write the folder's programs/ first. Run this as root, with the packages of scripts/test-packages.txt.
"""

import argparse
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from checks import check, promises
from installation import Installed, install, unpack
from list_names import LISTERS
from make_stored import make_stored
from open_stored import OPENERS


def assert_jobs_have_every_field(stored, build):
    source = re.search(r"CMAKE_HOME_DIRECTORY:INTERNAL=(.*)", (build / "CMakeCache.txt").read_text())[1]
    fields = re.findall(r"(\w+) = \d+;", Path(source, "proto/job.proto").read_text())
    jobs = "".join(path.read_text() for path in stored.glob("*/job.textproto"))
    unused = set(fields) - set(re.findall(r"(\w+)(?::| \{)", jobs))
    assert not unused, f"add the fields {unused} to the jobs of make_stored.py"


def assert_free_of(paths, release):
    for file in filter(Path.is_file, release.rglob("*")):
        for path in paths:
            assert bytes(path) not in file.read_bytes(), f"{file} names {path}"


def pin(build, keras_python, scratch):
    prefix = install(build, scratch / "prefix")
    (scratch / "made").mkdir()
    with Installed(prefix, scratch / "made") as troupe:
        release = Path(__file__).resolve().parent / troupe.run("--version").stdout.strip()
        assert any(release.glob("programs/*")), f"write {release}/programs first"
        assert not (release / "stored").exists(), f"{release} is pinned already"
        make_stored(troupe, keras_python)
    unread = shutil.ignore_patterns("home", "events.out.*")
    shutil.copytree(troupe.folder, release / "stored", symlinks=True, ignore=unread)
    assert_jobs_have_every_field(release / "stored", build)

    (release / "expected").mkdir()
    for name, opener in OPENERS.items():
        with unpack(release, prefix, scratch / name) as troupe:
            (release / f"expected/{name}.json").write_text(json.dumps(opener(troupe), indent=1) + "\n")
    (release / "names").mkdir()
    for name, lister in LISTERS.items():
        with unpack(release, prefix, scratch / name) as troupe:
            (release / f"names/{name}.txt").write_text("\n".join(sorted(set(lister(troupe)))) + "\n")

    assert_free_of([scratch, build, release], release)
    for number, promise in enumerate(promises(release)):
        check(release, promise, prefix, scratch / str(number))
        print("the release keeps", promise)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder of the release")
    parser.add_argument("keras_python", help="a Python of the build's version with TensorFlow and Keras 3")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        pin(arguments.build.resolve(), arguments.keras_python, Path(scratch))


if __name__ == "__main__":
    main()
