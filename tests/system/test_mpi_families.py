"""Open MPI and MPICH both work, each with its own launcher, and nothing else needs either."""

import os
import shutil
import signal
import subprocess

import pytest
from built_package import LINE, output_of
from processes import BUILD, PATIENCE, PROGRAM, ROOT, mpich_mpiexec, mpirun, wait_for
from submitted import job_file, saved_step
from training import weights_of

LAUNCHERS = {"Open MPI": mpirun, "MPICH": mpich_mpiexec}
RUN = ("run", LINE, "--fetch=rate", "--cluster=mpi://")


def test_a_job_on_mpich_gives_the_weights_of_local_workers(troupe, tmp_path):
    settings = {"steps": 50, "replicas": 3}
    troupe.run("train", job_file(tmp_path / "ranks", **settings), "--cluster=mpi://", prefix=mpich_mpiexec(3))
    troupe.run("train", job_file(tmp_path / "local", **settings))
    assert weights_of(tmp_path / "ranks/out") == weights_of(tmp_path / "local/out")


@pytest.mark.parametrize("library", LAUNCHERS)
def test_the_launcher_decides_the_library(troupe, library):
    (troupe.folder / "empty").touch()
    env = {"SLURM_CONF": troupe.folder / "empty"}
    report = troupe.json("doctor", "--cluster=mpi://", prefix=LAUNCHERS[library](3), env=env)
    seen = {finding["topic"]: finding["seen"] for finding in report["findings"]}
    assert library in seen["MPI"] and "through 3 workers" in seen["the cluster"]


@pytest.mark.parametrize(
    ("library", "launcher"), [("libmpi.so.40", mpich_mpiexec), ("libmpich.so.12", mpirun)]
)
def test_lone_copies_are_refused(troupe, library, launcher):
    result = troupe.run(*RUN, prefix=launcher(2), env={"TROUPE_MPI_LIBRARY": library}, check=False)
    assert result.returncode != 0 and "rate" not in result.stdout
    assert "started 2 processes" in result.stderr and library in result.stderr


def test_a_library_that_is_no_mpi_is_refused(troupe):
    assert "cannot be loaded" in troupe.error(*RUN, env={"TROUPE_MPI_LIBRARY": "/missing.so"})
    assert "is not the library of" in troupe.error(*RUN, env={"TROUPE_MPI_LIBRARY": "libm.so.6"})


def test_a_host_on_mpich_lends_its_communicator():
    model = ROOT / "examples/models/reaction.pbtxt"
    on_mpich = output_of(*mpich_mpiexec(3), BUILD / "bin/system_mpich_simulation", model)
    assert on_mpich == output_of(*mpirun(3), BUILD / "bin/example_simulation", model)


def test_a_host_with_an_unknown_mpi_gets_an_error(troupe, tmp_path):
    (tmp_path / "other.c").write_text("int PMPI_Init(void) { return 0; }\n")
    output_of("cc", "-shared", "-fPIC", "other.c", "-o", "libother.so", cwd=tmp_path)
    error = troupe.error(
        *RUN, env={"LD_PRELOAD": tmp_path / "libother.so", "ASAN_OPTIONS": "verify_asan_link_order=0"}
    )
    assert "libother.so, which Troupe cannot use" in error


def test_a_standing_cluster_takes_the_mpi_on_the_path(troupe, tmp_path):
    (tmp_path / "mpirun").write_text(f'#!/bin/sh\nexec {shutil.which("mpiexec.mpich")} "$@"\n')
    (tmp_path / "mpirun").chmod(0o755)
    cluster = troupe.up("--mpi", env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    for pid in cluster.workers("pid"):
        with open(f"/proc/{pid}/maps") as mapped:
            assert "libmpich" in mapped.read()
    cluster.run("down")


@pytest.mark.parametrize("launcher", LAUNCHERS.values())
def test_sigusr1_reaches_the_ranks_and_the_job_saves(troupe, tmp_path, launcher):
    path = job_file(tmp_path, replicas=2, every=2000)
    ranks = troupe.start("train", path, "--cluster=mpi://", prefix=launcher(2), stderr=subprocess.PIPE)
    wait_for(lambda: saved_step(tmp_path))
    ranks.send_signal(signal.SIGUSR1)
    errors = ranks.communicate(timeout=PATIENCE)[1].decode()
    assert f"stopped at step {saved_step(tmp_path)} and saved" in errors


def test_nothing_is_linked_to_mpi():
    linked = output_of("ldd", PROGRAM, BUILD / "lib/libtroupe.so", *BUILD.glob("lib/troupe/*.so"))
    assert "libmpi" not in linked


def test_without_its_module_mpi_is_refused_with_the_remedy(troupe, tmp_path):
    (tmp_path / "bin").mkdir()
    shutil.copy(PROGRAM, tmp_path / "bin")
    assert "rate" in output_of(tmp_path / "bin/troupe", *RUN[:-1])
    result = subprocess.run([tmp_path / "bin/troupe", *RUN], capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 1 and "has no module for Open MPI" in result.stderr
