"""Fixtures for tests that start the built program; processes.py has their types."""

import os
import signal

import pytest
from processes import Troupe, mpirun
from slurm import Slurm


@pytest.fixture(scope="session", autouse=True)
def credentials(tmp_path_factory):
    """Keeps the user's own settings and credentials out of every test."""
    folder = tmp_path_factory.mktemp("credentials")
    os.environ["TROUPE_CREDENTIALS"] = str(folder)
    for name in ("TROUPE_CLUSTER", "TROUPE_INSECURE", "TROUPE_LOG_LEVEL"):
        os.environ.pop(name, None)
    return folder


@pytest.fixture(scope="session", autouse=True)
def interrupts():
    """A suite that was started in the background has SIGINT ignored, and so would its children."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def troupe(tmp_path):
    """The program, which runs in `tmp_path`."""
    program = Troupe(tmp_path)
    yield program
    program.close()


@pytest.fixture(params=["actors", "mpi"])
def transport(request):
    return request.param


@pytest.fixture
def cluster(troupe, transport):
    """A standing cluster of two workers, once for each transport between them."""
    return troupe.up(*["--mpi"] * (transport == "mpi"))


@pytest.fixture(params=["local", "actors", "standing_mpi", "mpi"])
def two_workers(request, troupe):
    """Each kind of cluster, as the --cluster string and the `prefix` that it needs."""
    if request.param == "local":
        return "local://2", []
    if request.param == "mpi":
        return "mpi://", mpirun(2)
    return troupe.up(*["--mpi"] * (request.param == "standing_mpi")).address, []


@pytest.fixture(scope="module")
def running_slurm(request, tmp_path_factory):
    """With as many hosts for nodes as the module's SLURM_NODES says, or all on one."""
    slurm = Slurm(tmp_path_factory.mktemp("slurm"), nodes=getattr(request.module, "SLURM_NODES", 0))
    try:
        slurm.await_ready()
        yield slurm
    finally:
        slurm.close()


@pytest.fixture
def slurm(running_slurm):
    yield running_slurm
    running_slurm.user_env = {}
    running_slurm.command("scancel", "--me")
