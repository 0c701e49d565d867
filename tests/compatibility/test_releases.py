"""The current build keeps the promises of every release, and the checks notice when one is broken."""

import json
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest
from checks import assert_covers, check, promises
from installation import install
from processes import BUILD

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/stored"))
FIRST = Path(__file__).parent / "0.1.0"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return install(BUILD, tmp_path_factory.mktemp("installed"))


@pytest.mark.parametrize(
    ("release", "promise"),
    [pytest.param(each, name, id=f"{each.name}/{name}") for each in RELEASES for name in promises(each)],
)
def test_a_promise_is_kept(prefix, tmp_path, release, promise):
    check(release, promise, prefix, tmp_path / "run")


def flip_a_bit(path):
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 2] ^= 1
    path.write_bytes(contents)


def replacing(old, new):
    def replace(path):
        contents = path.read_bytes()
        assert old.encode() in contents, path
        path.write_bytes(contents.replace(old.encode(), new.encode()))

    return replace


def drop_a_job(path):
    with sqlite3.connect(path) as store:
        store.execute("DELETE FROM jobs WHERE name = 'stopped'")
    store.close()


def tampered(folder, pattern, tamper, copy):
    """A copy of `folder`, in which `tamper` has been at the files that match."""
    shutil.copytree(folder, copy, symlinks=True, ignore=shutil.ignore_patterns("share"))
    paths = {path.resolve() for path in copy.glob(pattern)}
    assert paths, pattern
    for path in paths:
        tamper(path)
    return copy


@pytest.mark.parametrize(
    ("opener", "pattern", "tamper"),
    [
        ("graph_job", "graph_job/saved/step-*5.data-*", flip_a_bit),
        ("graph_job", "graph_job/job.textproto", replacing("keep: 2", "keep: 3")),
        ("graph_job", "graph_job/job.textproto", replacing("tensorboard", "events")),
        ("graph_job", "graph_job/x-1.npy", lambda path: shutil.copy(path.with_name("x-0.npy"), path)),
        ("keras_job", "keras_job/saved/*.index", Path.unlink),
        ("keras_job", "keras_job/model/saved_model.pb", replacing("Tanh", "Relu")),
        ("session_checkpoints", "sessions/graph.data-*", flip_a_bit),
        ("session_checkpoints", "sessions/keras.data-*", flip_a_bit),
        ("snapshot", "step.snapshot", flip_a_bit),
        ("job_store", "state/jobs.sqlite", drop_a_job),
        ("job_store", "state/job-models/*/*", Path.unlink),
        ("ended_slurm_jobs", "slurm/2/record.pb", replacing("loss", "lose")),
        ("waiting_slurm_job", "slurm/1/model/*", Path.unlink),
        ("credentials", "credentials/credentials.pem", replacing("CERTIFICATE", "CERTIFIKATE")),
    ],
)
def test_a_fixture_that_was_tampered_with_fails(prefix, tmp_path, opener, pattern, tamper):
    release = tampered(FIRST, f"stored/{pattern}", tamper, tmp_path / "release")
    with pytest.raises(AssertionError):
        check(release, f"expected/{opener}.json", prefix, tmp_path / "run")


PROGRAM, LIBRARY, PACKAGE = "bin/troupe", "lib/libtroupe.so", "lib/python3/dist-packages/troupe"


# In a binary, the new name is as long as the old.
@pytest.mark.parametrize(
    ("promise", "pattern", "old", "new"),
    [
        ("names/flags.txt", PROGRAM, "--max-restarts", "--max-attempts"),
        ("names/json_keys.txt", PROGRAM, "costliest_node", "costliest_name"),
        ("names/environment.txt", PROGRAM, "TROUPE_SLURM_STATE", "TROUPE_SLURM_STORE"),
        ("names/ops.txt", PROGRAM, "StringToHashBucketStrong", "StringToHashBucketSturdy"),
        ("names/c_symbols.txt", LIBRARY, "TF_GraphImportGraphDef", "TF_GraphIngestGraphDef"),
        ("names/c_declarations.txt", "include/**/*.h", "TF_SetTarget", "TF_SetCluster"),
        ("names/python.txt", f"{PACKAGE}/**/*.py", "load_weights", "read_weights"),
        ("programs/main.c", "include/**/*.h", "timeout_ms", "deadline_ms"),
        ("programs/main.cc", "include/**/*.h", "force_actors", "use_actors"),
        ("programs/main.py", f"{PACKAGE}/**/*.py", "max_restarts", "max_attempts"),
    ],
)
def test_a_renamed_name_fails(prefix, tmp_path, promise, pattern, old, new):
    def rename(path):
        path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))

    changed = tampered(prefix, pattern, rename, tmp_path / "prefix")
    with pytest.raises(AssertionError, match=old):
        check(FIRST, promise, changed, tmp_path / "run")


def test_a_header_that_has_moved_fails(prefix, tmp_path):
    changed = tampered(prefix, "include/troupe/client/jobs.h", Path.unlink, tmp_path / "prefix")
    with pytest.raises(AssertionError, match="include/troupe/client/jobs.h"):
        check(FIRST, "names/installed_files.txt", changed, tmp_path / "run")


@pytest.mark.parametrize(
    ("header", "reached"),
    [
        ("troupe.h", ["transport.h", "op_schema.h", "resource.h"]),
        ("runtime/executor/custom_ops.h", ["op_schema.h"]),
        ("cluster/cluster_options.h", ["transport.h"]),
        *((f"client/{name}.h", ["transport.h"]) for name in ["cluster", "graph", "jobs", "session"]),
    ],
)
def test_an_old_header_reaches_what_its_successor_hides(prefix, header, reached):
    folder = prefix / "include/troupe"
    command = ["c++", "-std=c++20", "-MM", f"-I{folder.parent}", f"-I{folder}", folder / header]
    included = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    assert set(reached) <= {Path(path).name for path in included}


def test_results_may_be_added_and_rounded_but_not_changed():
    expected = json.loads((FIRST / "expected/keras_job.json").read_text())
    loss = expected["evaluate"]["loss"]

    def evaluating(**results):
        return expected | {"evaluate": expected["evaluate"] | results}

    assert_covers(evaluating(loss=loss * (1 + 1e-6), auc=0.5), expected, "")
    for changed in evaluating(loss=loss * 1.001), expected | {"evaluate": {"loss": loss}}:
        with pytest.raises(AssertionError, match="evaluate"):
            assert_covers(changed, expected, "")
