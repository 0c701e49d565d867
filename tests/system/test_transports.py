"""The C++ session suite, which ctest runs in one process, over the transports between processes."""

from plugins import CPU_PLUGIN, needs_cpu_plugin
from processes import BUILD, PATIENCE, mpirun


def run_session_suite(troupe, cluster, prefix=()):
    command = [
        *prefix,
        BUILD / "bin" / "client_test",
        "--gtest_filter=Clusters/SessionTest.*",
        "--gtest_color=no",
    ]
    process = troupe.spawn(command, env={"TROUPE_TEST_CLUSTER": cluster})
    output = process.communicate(timeout=PATIENCE)[0].decode()
    assert process.returncode == 0, output
    assert "OK ] Clusters/SessionTest.ManyThreadsRunOneCallable/Named" in output


@needs_cpu_plugin
def test_sessions_on_accelerators(troupe):
    run_session_suite(troupe, f"local://2?device=pjrt:{CPU_PLUGIN}")


def test_sessions_on_a_standing_cluster(troupe, cluster, transport):
    run_session_suite(troupe, cluster.address)
    assert cluster.workers("plans") == [0, 0]
    assert all(cluster.workers("actor_bytes_sent"))
    assert [sent > 0 for sent in cluster.workers("mpi_bytes_sent")] == [transport == "mpi"] * 2


def test_sessions_on_mpi_ranks(troupe):
    run_session_suite(troupe, "mpi://", mpirun(2))


def test_a_host_program_lends_its_communicators(troupe):
    process = troupe.spawn([*mpirun(2), BUILD / "bin" / "system_mpi_host"])
    output = process.communicate(timeout=PATIENCE)[0].decode()
    assert process.returncode == 0, output
    assert "MPI_Intercomm_merge" in output
    assert "MPI_COMM_NULL" in output
