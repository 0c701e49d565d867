"""Programs that were built for another library, or bring libraries of their own, run on libtroupe.so."""

import re
import subprocess
from pathlib import Path

import pytest
from built_package import SAVED_MODEL, output_of
from processes import BUILD, PATIENCE, PROGRAM, ROOT

LIBRARY = BUILD / "lib/libtroupe.so"
INCLUDE = f"-I{ROOT / 'client/include'}"
LINK = [LIBRARY, f"-Wl,-rpath,{LIBRARY.parent}"]

# The first two are in TensorFlow's framework library. Its main library has all four.
FUNCTIONS = ["TF_NewStatus", "TF_Message", "TF_Version", "TFE_MonitoringNewCounter0"]
CLIENT = """
#include <stdio.h>
void* TF_NewStatus(void);
const char* TF_Message(void* status);
const char* TF_Version(void);
void* TFE_MonitoringNewCounter0(const char* name, void* status, const char* description);
int main(void) {
  void* status = TF_NewStatus();
  void* counter = TFE_MonitoringNewCounter0("name", status, "description");
  printf("%s %d %s", TF_Version(), counter == NULL, TF_Message(status));
}
"""


def run(*command, **variables):
    """With every symbol bound at the start."""
    environment = {"LD_BIND_NOW": "1"} | {name: str(value) for name, value in variables.items()}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 0, result.stderr[-2000:]
    return result


def stand_in(path, version, functions):
    """A library that has only the name and the symbols of another."""
    source, script = path.with_suffix(".c"), path.with_suffix(".map")
    source.write_text("".join(f"void {name}(void) {{}}\n" for name in functions))
    script.write_text(f"{version} {{ global: *; }};")
    output_of("cc", "-shared", source, f"-Wl,-soname,{path.name},--version-script,{script}", "-o", path)
    return path


@pytest.mark.parametrize(
    ("name", "version"),
    [("libtensorflow.so.2", "VERS_1.0"), ("libtensorflow_cc.so.2", "tensorflow"), ("libtroupe.so.0", "")],
)
def test_a_program_linked_to_another_library_runs_by_a_link(tmp_path, name, version):
    libraries = [
        stand_in(tmp_path / "libtensorflow_framework.so.2", "", FUNCTIONS[:2]),
        stand_in(tmp_path / name, version, FUNCTIONS),
    ]
    (tmp_path / "client.c").write_text(CLIENT)
    output_of("cc", "client.c", *libraries, "-o", "client", cwd=tmp_path)
    wanted = output_of("nm", "--dynamic", tmp_path / "client").split()
    assert f"TF_Version@{version}".rstrip("@") in wanted
    for library in libraries:
        library.unlink()
        library.symlink_to(LIBRARY)
    result = run(tmp_path / "client", LD_LIBRARY_PATH=tmp_path)
    assert result.stdout.startswith("2.19.0 1 TFE_MonitoringNewCounter0 is not supported")
    assert result.stderr == ""


def test_a_host_keeps_its_protobuf_to_itself(tmp_path):
    source = Path(__file__).with_name("own_protobuf_host.cc")
    output_of("c++", "-c", INCLUDE, source, "-o", "host.o", cwd=tmp_path)
    for protobuf in ["-lprotobuf"], ["-l:libprotobuf.a", "-rdynamic"]:
        output_of("c++", "host.o", *protobuf, *LINK, "-o", "host", cwd=tmp_path)
        printed = run(tmp_path / "host", SAVED_MODEL).stdout
        assert printed == "loaded: 0\ntensorflow.GraphDef: 1\ntroupe.pb.GraphDef: 0\n"


def libraries_of(*files):
    return set(re.findall(r"=> (\S+)", output_of("ldd", *files)))


def symbols_of(libraries):
    table = output_of("nm", "--dynamic", "--defined-only", *libraries)
    return set(re.findall(r"^\w+ [^A] (\w+)", table, re.MULTILINE))


def test_a_host_that_has_other_releases_of_all_our_dependencies(tmp_path):
    """It exports each of their symbols, and none of those can be used."""
    abseil = Path(output_of("pkg-config", "--variable=libdir", "absl_base").strip()).glob("libabsl_*.so")
    libraries = libraries_of(PROGRAM) | set(map(str, abseil))
    shared = [path for path in libraries if re.search(r"/lib(mpi|stdc\+\+|gomp|clang_rt)[.-]", path)]
    names = symbols_of(libraries) - symbols_of({*shared, *libraries_of(*shared)})
    assert all(any(part in name for name in names) for part in ["absl", "protobuf", "re2", "SSL_new"])
    lines = [f".globl {name}\n{name}:\n" for name in sorted(names)]
    (tmp_path / "foreign.s").write_text("".join([".data\n", *lines, ".quad -1\n"]))
    example = ROOT / "examples/c/serve_model.c"
    flags = ["-rdynamic", "-Wl,-z,noexecstack", INCLUDE]
    output_of("cc", *flags, example, "foreign.s", *LINK, "-o", "host", cwd=tmp_path)
    result = run(tmp_path / "host", SAVED_MODEL, "local://2", LD_DEBUG="bindings")
    assert result.stdout == "result 1 starts with 2\n"
    bound = set(re.findall(r"normal symbol `(\w+)'", result.stderr))
    assert "TF_NewStatus" in bound and not bound & names


def test_the_host_gets_no_symbols_of_our_dependencies():
    names = symbols_of([LIBRARY, *(path for path in libraries_of(LIBRARY) if "libtroupe" in path)])
    foreign = {name for name in names if not re.match(r"TFE?_|Troupe_|troupe_|_Z.*6troupe", name)}
    assert len(names) > 10_000 and not foreign
