"""Lists the names that an installation offers, by using it.

Each lister runs in a copy of a release's stored/, and gives lines of text. Those that the release itself gave
are in its names/, so a lister may gain lines but never change the form of one.
"""

import json
import re
import sys
from pathlib import Path

from make_stored import write_submission
from processes import read_line

# The keys of these objects are the names of nodes and ops.
MAPS = {"plan .partitions[].nodes", "ops .signatures"}
KINDS = {dict: "object", list: "list", str: "string", bool: "bool", int: "number", float: "number"}


def flags(troupe):
    """Each command, and each flag with whether it takes a value."""
    listed = re.findall(r"^  ([a-z][\w-]*)  ", troupe.run("--help").stdout, re.MULTILINE)
    # The help leaves out the commands that only batch scripts call.
    for command in {"", *listed, "slurm-rank", "slurm-end"}:
        usage = troupe.run(*command.split(), "--help").stdout
        name = f"troupe {command}".strip()
        yield name
        for spellings, value in re.findall(r"^  (-\S+)( [A-Z])?", usage, re.MULTILINE):
            yield from (f"{name} {flag}{' VALUE' if value else ''}" for flag in spellings.split(","))


def keys_of(path, value):
    if value is None:
        return
    yield f"{path}: {KINDS[type(value)]}"
    if isinstance(value, list):
        for item in value:
            yield from keys_of(f"{path}[]", item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from keys_of(f"{path}.{'*' if path in MAPS else key}", item)


def json_keys(troupe):
    """Each key that a command prints with --json, and the kind of its value."""

    def keys(command, *arguments, label=""):
        return keys_of(f"{command} {label}", troupe.json(command, *arguments))

    def of_unfinished(lines, job):
        """What such a job's lists and results hold depends on the moment."""
        return (line for line in lines if not re.search(re.escape(job) + r"\.\w+[.[]", line))

    graph, fetch = "graph_job/model.pbtxt", ["--feed=x=graph_job/x-0.npy", "--fetch=prediction"]
    yield from keys("ops")
    yield from keys("inspect", graph)
    yield from keys("inspect", "keras_job/model")
    yield from keys("plan", graph, *fetch)
    yield from keys("run", graph, *fetch, "--init=init", "--repeat=1", "--profile")
    yield from keys("train", "keras_job/job.textproto")
    yield from keys("submit", "graph_job/job.textproto", "--cluster=slurm://", "--dry-run")
    for command in "master", "up":
        ready = json.loads(read_line(troupe.start(command, "--listen=127.0.0.1:0", "--json")))
        yield from keys_of(f"{command} ", ready)

    troupe.env["TROUPE_CLUSTER"] = ready["address"]
    yield from keys("publish", "shared", "keras_job/model")
    yield from of_unfinished(keys("submit", write_submission(troupe, "short")), " ")
    yield from keys("wait", 1)
    yield from keys("logs", 1)
    yield from keys("jobs")
    yield from keys("jobs", 1, label="ID ")
    troupe.run("submit", write_submission(troupe, "endless", steps=10**9))
    yield from of_unfinished(keys("status"), "jobs[]")
    yield from of_unfinished(keys("cancel", 2), " ")
    yield from keys("unpublish", "shared")
    yield from keys("down")


def environment(troupe):
    """Each variable that has its effect."""

    def says(text, *arguments, **env):
        result = troupe.run(*arguments, check=False, env=env)
        return text in result.stdout + result.stderr

    secure, insecure = (
        ["status", "--cluster", troupe.master(*flag).address] for flag in ([], ["--insecure"])
    )
    script = ["submit", "graph_job/job.textproto", "--cluster=slurm://", "--dry-run"]
    other = troupe.folder / "other"
    effects = {
        "TROUPE_CLUSTER": says("task:2", "status", TROUPE_CLUSTER="local://3"),
        "TROUPE_GPU_PLUGIN": says(str(other), "status", "--device=gpu", TROUPE_GPU_PLUGIN=other),
        "TROUPE_INSECURE": says("0 sessions", *insecure, TROUPE_INSECURE=1),
        "TROUPE_CREDENTIALS": says(f"{other}/credentials.pem", *secure, TROUPE_CREDENTIALS=other),
        "XDG_CONFIG_HOME": says(f"{other}/troupe/credentials.pem", *secure, XDG_CONFIG_HOME=other),
        "HOME, for credentials": says(f"{other}/.config/troupe/credentials.pem", *secure, HOME=other),
        "TROUPE_SLURM_STATE": says(f"{other}/job-", *script, TROUPE_SLURM_STATE=other),
        "XDG_STATE_HOME": says(f"{other}/troupe/slurm/job-", *script, XDG_STATE_HOME=other),
        "HOME, for Slurm's jobs": says(f"{other}/.local/state/troupe/slurm/job-", *script, HOME=other),
        "SLURM_MPI_TYPE": says("${SLURM_MPI_TYPE", *script),
    }
    return [name for name, has_effect in effects.items() if has_effect]


def ops(troupe):
    """Those with an underscore are the optimiser's own."""
    return [op for op in troupe.json("ops")["kernels"] if not op.startswith("_")]


def installed_files(troupe):
    """The headers, and what build systems and the loader look for."""
    patterns = ["include/**/*.h", "lib/*.so", "lib/*.so.?", "lib/pkgconfig/*", "lib/cmake/*/*Config.cmake"]
    return [str(path.relative_to(troupe.prefix)) for each in patterns for path in troupe.prefix.glob(each)]


def c_symbols(troupe):
    table = troupe.output_of("nm", "--dynamic", "--defined-only", troupe.prefix / "lib/libtroupe.so")
    return re.findall(r" T ([A-Z]\w*)(?:@@.*)?$", table, re.MULTILINE)


def c_declarations(troupe):
    """Each function's type and each constant's value, as the compiler sees them."""
    (troupe.folder / "all.c").write_text("#include <c_api.h>\n#include <tensorflow/c/eager/c_api.h>\n")
    compiler = ["gcc", f"-I{troupe.prefix}/include/troupe", "all.c"]
    troupe.output_of(*compiler, "-fsyntax-only", "-aux-info", "declared")
    declared = (troupe.folder / "declared").read_text()
    yield from re.findall(r"/include/troupe/.*\*/ (?:extern|static) (.*?);", declared)
    yield from re.findall(r"\bTFE?_[A-Z0-9_]+ = \w+", troupe.output_of(*compiler, "-E"))


def python(troupe):
    return troupe.output_of(sys.executable, Path(__file__).with_name("list_python_names.py")).splitlines()


LISTERS = {
    lister.__name__: lister
    for lister in [flags, json_keys, environment, ops, installed_files, c_symbols, c_declarations, python]
}
