"""What `cmake --install` gives is enough to build and run against."""

import shlex
import shutil
import sys

import pytest
from built_package import LINE, output_of
from processes import BUILD, ROOT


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
    assert str(ROOT) not in (tmp_path / "out" / "build.ninja").read_text()
    output_of("cmake", "--build", tmp_path / "out", "--target", "example_train")
    assert "from a snapshot: 21" in output_of(tmp_path / "out" / "example_train", LINE, "local://2")


def test_pkg_config_serves_c(prefix, tmp_path):
    (tmp_path / "main.c").write_text(
        "#include <tensorflow/c/c_api.h>\nint main(void) { return TF_GetCode(TF_NewStatus()) != TF_OK; }\n"
    )
    found = output_of(
        "pkg-config", "--cflags", "--libs", "troupe", env={"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    )
    output_of("cc", "main.c", *shlex.split(found), f"-Wl,-rpath,{prefix / 'lib'}", cwd=tmp_path)
    assert str(prefix / "lib") in output_of("ldd", tmp_path / "a.out")
    output_of(tmp_path / "a.out")


def test_the_program_and_the_python_package(prefix):
    assert "rate" in output_of(prefix / "bin" / "troupe", "run", LINE, "--fetch", "rate")
    script = "import troupe; print(open('/proc/self/maps').read())"
    mapped = output_of(
        sys.executable, "-c", script, env={"PYTHONPATH": str(prefix / "lib/python3/dist-packages")}
    )
    assert f"{prefix}/lib/libtroupe.so" in mapped and f"{BUILD}/lib" not in mapped
