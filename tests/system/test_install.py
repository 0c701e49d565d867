"""What `cmake --install` gives is enough to build and run against; the scripts say what else is needed."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from built_package import LINE, SAVED_MODEL, output_of
from manual import snippets
from processes import BUILD, PATIENCE, ROOT, read_line


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that has been moved, so that it can hold no path to itself."""
    folder = tmp_path_factory.mktemp("installed")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def test_find_package(prefix, tmp_path):
    shutil.copytree(prefix / "share/doc/troupe/examples/cpp", tmp_path / "source")
    output_of(
        "cmake", "-G", "Ninja", "-S", "source", "-B", "out", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path
    )
    assert not re.search(f"( |-I){re.escape(str(ROOT))}", (tmp_path / "out" / "build.ninja").read_text())
    output_of("cmake", "--build", tmp_path / "out", "--target", "example_train")
    assert "from a snapshot: 21" in output_of(tmp_path / "out" / "example_train", LINE, "local://2")


def test_pkg_config_serves_c_and_the_readme_s_cpp(prefix, tmp_path):
    (tmp_path / "main.c").write_text(
        "#include <tensorflow/c/c_api.h>\nint main(void) { return TF_GetCode(TF_NewStatus()) != TF_OK; }\n"
    )
    (tmp_path / "main.cc").write_text("".join(snippets("README.md", "cpp")))
    found = output_of(
        "pkg-config", "--cflags", "--libs", "troupe", env={"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    )
    for compilation in ["cc", "main.c"], ["c++", "-std=c++20", "main.cc"]:
        output_of(*compilation, *shlex.split(found), f"-Wl,-rpath,{prefix / 'lib'}", cwd=tmp_path)
        assert str(prefix / "lib") in output_of("ldd", tmp_path / "a.out")
        output_of(tmp_path / "a.out", cwd=prefix / "share/doc/troupe")


def test_tensorflow_s_names_are_in_a_prefix_of_their_own(prefix, tmp_path):
    assert not [*prefix.glob("*/*tensorflow*"), *prefix.glob("lib/pkgconfig/tensorflow*")]
    libraries = prefix / "lib/troupe/tensorflow/lib"
    (tmp_path / "main.c").write_text(
        "#include <stdio.h>\n#include <tensorflow/c/c_api.h>\n#include <tsl/platform/ctstring_internal.h>\n"
        "int main(void) { puts(TF_Version()); }\n"
    )
    search = {"PKG_CONFIG_PATH": str(libraries / "pkgconfig")}
    found = output_of("pkg-config", "--cflags", "--libs", "tensorflow >= 2.19", env=search)
    output_of("cc", "main.c", *shlex.split(found), "-ltensorflow_framework", cwd=tmp_path)
    assert output_of(tmp_path / "a.out", env={"LD_LIBRARY_PATH": str(libraries)}) == "2.19.0\n"


def test_tensorflow_s_own_library_is_never_replaced(prefix, tmp_path):
    script = ROOT / "cmake/SpareTensorFlow.cmake"
    command = ["cmake", f"-DCMAKE_INSTALL_PREFIX={tmp_path}", "-Dlibraries=lib", "-P", script]
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libtensorflow.so").symlink_to(prefix / "lib/libtroupe.so.0")
    output_of(*command)
    (tmp_path / "lib/libtensorflow.so.2.19.0").touch()
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode != 0 and "libtensorflow.so.2.19.0" in result.stderr


def test_a_link_from_anywhere_finds_what_the_library_needs(tmp_path):
    output_of("cmake", "--install", BUILD, "--prefix", "prefix", cwd=tmp_path)
    (tmp_path / "libtensorflow.so.2").symlink_to("prefix/lib/libtroupe.so.0")
    needed = output_of("ldd", tmp_path / "libtensorflow.so.2")
    assert f"{tmp_path}/prefix/lib/troupe/libraries/" in needed
    assert "not found" not in needed and str(BUILD) not in needed


def test_the_cpp_headers_refuse_another_abseil(prefix, tmp_path):
    (tmp_path / "absl/base").mkdir(parents=True)
    (tmp_path / "absl/base/config.h").write_text(
        '#include_next "absl/base/config.h"\n#undef ABSL_LTS_RELEASE_VERSION\n'
        "#define ABSL_LTS_RELEASE_VERSION 29990101\n"
    )
    folders = [f"-I{folder}" for folder in (tmp_path, prefix / "include", prefix / "include/troupe")]
    command = ["c++", "-std=c++20", "-M", *folders, prefix / "include/troupe/session.h"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode != 0 and "use the C API" in result.stderr


def test_the_program_and_the_python_package(prefix):
    assert "rate" in output_of(prefix / "bin" / "troupe", "run", LINE, "--fetch", "rate")
    script = "import troupe; print(open('/proc/self/maps').read())"
    mapped = output_of(
        sys.executable, "-c", script, env={"PYTHONPATH": str(prefix / "lib/python3/dist-packages")}
    )
    assert f"{prefix}/lib/libtroupe.so" in mapped and f"{BUILD}/lib" not in mapped


def test_the_program_finds_its_server_even_through_a_link(prefix, troupe):
    (troupe.folder / "link").symlink_to(prefix / "bin/troupe")
    process = troupe.spawn([troupe.folder / "link", "serve", SAVED_MODEL, "--http", "127.0.0.1:0"])
    assert read_line(process).startswith("http://127.0.0.1:")
    assert os.readlink(f"/proc/{process.pid}/exe") == str(prefix.resolve() / "bin/troupe-serve")
    assert "grpc" not in output_of("ldd", prefix / "bin/troupe", prefix / "lib/libtroupe.so")


def test_without_apt_the_build_lists_what_to_install(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / "bin").mkdir()
    for program in "bash", "cmp", "dirname":
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    # A finished venv, so that the script goes straight on to the tools that are missing.
    (tmp_path / "build/venv").mkdir(parents=True)
    shutil.copy(ROOT / "scripts/requirements.txt", tmp_path / "build/venv")
    result = subprocess.run(
        [tmp_path / "scripts/build"],
        env={"PATH": str(tmp_path / "bin")},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert result.returncode != 0
    assert set((ROOT / "scripts/packages.txt").read_text().split()) <= set(result.stderr.split())
