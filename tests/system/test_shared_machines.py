"""Troupe takes only its share of a machine, and `troupe doctor` says what that is."""

import os
import subprocess
import sys

import pytest
from built_package import LINE, output_of
from processes import mpirun

MIB = 1 << 20
CORES = len(os.sched_getaffinity(0))

# What a container of version 2 sees, with the limits on the parent of its cgroup. No real cgroup is touched.
ENTER = """
mount -t tmpfs none /sys/fs/cgroup && mkdir -p /sys/fs/cgroup/job/task
echo 100000 100000 > /sys/fs/cgroup/job/cpu.max && echo 268435456 > /sys/fs/cgroup/job/memory.max
echo 0::/job/task > cgroup && echo 1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw > mountinfo
exec "$@"
"""
JOIN = 'mount --bind cgroup /proc/$$/cgroup && mount --bind mountinfo /proc/$$/mountinfo && exec "$@"'
IN_CGROUP = ["unshare", "--mount", "sh", "-ec", JOIN, "sh"]


@pytest.fixture
def container():
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("making namespaces needs root and unshare")
    return ["unshare", "--mount", "sh", "-ec", ENTER, "sh"]


@pytest.fixture(autouse=True)
def no_slurm(tmp_path, monkeypatch):
    """Without a file, Slurm's commands would ask the network for a controller."""
    (tmp_path / "slurm.conf").touch()
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))


def by_topic(report):
    return {finding["topic"]: finding for finding in report["findings"]}


def test_the_doctor_tries_each_transport(troupe):
    findings = by_topic(troupe.json("doctor"))
    for transport in "one process", "TCP transport", "MPI transport":
        assert "through 2 workers" in findings[transport]["seen"]
    assert not any(finding["is_problem"] for finding in findings.values())


def test_the_doctor_names_what_does_not_work(troupe, tmp_path):
    (tmp_path / "credentials.pem").touch(0o644)
    env = {"TROUPE_CREDENTIALS": tmp_path, "TROUPE_MPI_LIBRARY": "/missing.so"}
    result = troupe.run("doctor", env=env, check=False)
    assert result.returncode == 1 and "found 1 problem" in result.stderr
    assert "chmod 600" in result.stdout and "TROUPE_MPI_LIBRARY cannot be loaded" in result.stdout


def test_the_doctor_tries_a_cluster_that_is_named(troupe):
    cluster = troupe.up(workers=3)
    assert "through 3 workers" in by_topic(cluster.json("doctor"))["the cluster"]["seen"]
    assert "no workers" in troupe.master().run("doctor", check=False).stdout


def test_the_affinity_mask_counts(troupe):
    core = min(os.sched_getaffinity(0))
    report = troupe.json("doctor", "--cluster=local://", prefix=["taskset", "-c", core])
    assert report["cores"] == 1
    assert CORES == 1 or "--cpus-per-task" in by_topic(report)["cores"]["advice"]


def test_a_cgroup_s_limits_count(troupe, container):
    report = troupe.json("doctor", "--cluster=local://", prefix=container + IN_CGROUP)
    assert (report["cores"], report["memory_bytes"]) == (1, 256 * MIB)
    status = troupe.json("status", prefix=container + IN_CGROUP)
    assert status["workers"][0]["memory_bytes"] == 256 * MIB


def test_the_processes_under_a_cgroup_divide_its_memory(troupe, container):
    status = troupe.json("status", "--cluster=mpi://", prefix=container + mpirun(2) + IN_CGROUP)
    assert [worker["memory_bytes"] for worker in status["workers"]] == [128 * MIB] * 2
    cluster = troupe.master()
    cluster.start_worker("--local-ranks=4", prefix=container + IN_CGROUP)
    cluster.await_states("READY")
    assert cluster.workers("memory_bytes") == [64 * MIB]


def test_openmp_s_variables_bind_nothing():
    script = (
        f"import os, troupe; troupe.Session({str(LINE)!r}).run('rate'); print(len(os.sched_getaffinity(0)))"
    )
    assert (
        int(output_of(sys.executable, "-c", script, env={"OMP_PROC_BIND": "true", "OMP_PLACES": "cores"}))
        == CORES
    )
