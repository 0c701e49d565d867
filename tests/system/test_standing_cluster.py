"""Starting, using, watching and stopping a standing cluster."""

import contextlib
import os
import signal
import socket
import time
from pathlib import Path

import numpy as np
import pytest
from driver import Driver, write_graph
from network import Network
from processes import PATIENCE, freeze, is_running, mpirun, wait_for


def children(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return [int(child) for task in tasks for child in (task / "children").read_text().split()]


def descendants(pid):
    return [other for child in children(pid) for other in (child, *descendants(child))]


def test_tensors_go_in_chunks_by_the_transport_asked_for(troupe, transport):
    cluster = troupe.up("--chunk-bytes", 100, *["--mpi"] * (transport == "mpi"))
    client = Driver(troupe, cluster.address, "bulk", "across", chunk_bytes=64)
    assert client.ask("run bulk 100001") == "OK 100001"
    sender = cluster.json("status")["workers"][1]
    used, unused = ("mpi", "actor") if transport == "mpi" else ("actor", "mpi")
    assert sender[f"{used}_bytes_sent"] >= 400_004 > sender[f"{unused}_bytes_sent"]
    assert client.ask("run across 5001x2") == "OK 25005"
    assert client.leave() == 0
    assert cluster.workers("plans") == cluster.workers("bytes_in_use") == [0, 0]


def test_down_leaves_no_process_or_port(cluster):
    processes = [cluster.process.pid, *descendants(cluster.process.pid)]
    assert set(cluster.workers("pid")) < set(processes)
    cluster.run("down")
    assert not any(map(is_running, processes))
    assert cluster.process.wait() == 0
    assert "nothing listens" in cluster.error("status")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_workers_end_with_up(cluster, number):
    processes = descendants(cluster.process.pid)
    assert len(processes) >= 2
    cluster.process.send_signal(number)
    wait_for(lambda: not any(map(is_running, processes)))


def test_up_restarts_a_dead_worker(troupe, cluster, transport):
    client = Driver(troupe, cluster.address, "across")
    before = cluster.workers("pid")
    os.kill(before[1], signal.SIGKILL)
    wait_for(lambda: cluster.workers("pid")[1] != before[1])
    cluster.await_states("READY", "READY")
    assert (cluster.workers("pid")[0] == before[0]) == (transport == "actors")
    assert client.ask("run across 1").startswith("ABORTED")
    client.load("across")
    assert client.ask("run across 1") == "OK 4"


def test_up_replaces_a_worker_that_stays_frozen(troupe, transport):
    cluster = troupe.up("--failure-timeout", 1, *["--mpi"] * (transport == "mpi"))
    frozen = cluster.workers("pid")[1]
    freeze(frozen)
    wait_for(lambda: not is_running(frozen))
    cluster.await_states("READY", "READY")
    assert Driver(troupe, cluster.address, "across").ask("run across 1") == "OK 4"


def test_a_frozen_rank_is_reported_and_all_ranks_restart_when_it_thaws(troupe):
    cluster = troupe.up("--mpi", "--failure-timeout", 2)
    client = Driver(troupe, cluster.address, "near", "across")
    frozen = cluster.workers("pid")[1]
    freeze(frozen)
    answer = client.ask("run across 1")
    assert answer.startswith("UNAVAILABLE") and "/task:1/" in answer
    assert client.ask("run near 1") == "OK 2"
    cluster.await_states("READY", "LOST")
    with contextlib.suppress(ProcessLookupError):  # On a slow machine `up` may have replaced it.
        os.kill(frozen, signal.SIGCONT)
    cluster.await_states("READY", "READY")
    client.load("across")
    assert client.ask("run across 1") == "OK 4"


def test_a_frozen_rank_does_not_hang_a_client_under_mpirun(troupe):
    client = Driver(troupe, "mpi://", "near", "across", prefix=mpirun(2), failure_timeout=2)
    ranks = children(client.process.pid)
    (second,) = (
        pid for pid in ranks if b"OMPI_COMM_WORLD_RANK=1\0" in Path(f"/proc/{pid}/environ").read_bytes()
    )
    time.sleep(3)  # Idleness is not silence.
    assert client.ask("run across 1") == "OK 4"
    freeze(second)
    answer = client.ask("run across 100000x1")
    assert answer.startswith("UNAVAILABLE") and "/task:1/" in answer
    assert client.ask("run near 1") == "OK 2"
    assert client.leave() != 0
    wait_for(lambda: not any(map(is_running, ranks)))


def test_workers_may_start_before_their_master(troupe):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    workers = [
        troupe.start("worker", "--join", address, "--devices", 2),
        troupe.start("worker", "--join", address, "--job", "ps", "--task", 3),
    ]
    time.sleep(0.5)
    cluster = troupe.master(listen=address)
    cluster.await_states("READY", "READY", "READY")
    assert cluster.workers("device") == [
        "/job:worker/replica:0/task:0/device:CPU:0",
        "/job:worker/replica:0/task:0/device:CPU:1",
        "/job:ps/replica:0/task:3/device:CPU:0",
    ]
    taken = troupe.error("worker", "--join", address, "--task", 0, "--failure-timeout", 0.5)
    assert "ALREADY_EXISTS" in taken
    assert "cannot listen" in troupe.error("master", "--listen", address)
    cluster.run("down")
    assert [process.wait(PATIENCE) for process in (*workers, cluster.process)] == [0, 0, 0]


def test_a_cluster_on_every_interface_serves_another_host(troupe):
    network = Network(troupe)
    cluster = troupe.up(listen="0.0.0.0:0", prefix=network.mainland.prefix)
    address = f"troupe://{network.mainland.address}:{cluster.port}"
    client = Driver(troupe, address, "across", prefix=network.island.prefix)
    assert client.ask("run across 1") == "OK 4"


def test_a_slow_link_is_no_failure(troupe):
    network = Network(troupe)
    near, far = network.mainland, network.island
    cluster = troupe.master("--failure-timeout", 2, listen=f"{near.address}:0", prefix=near.prefix)
    for task, host in enumerate((near, far)):
        cluster.start_worker("--task", task, prefix=host.prefix)
    wait_for(lambda: len(cluster.json("status", prefix=near.prefix)["workers"]) == 2)
    client = Driver(troupe, cluster.address, "bulk", prefix=near.prefix)
    far.send_at_most("8mbit")
    assert client.ask("run bulk 1000000") == "OK 1000000"  # Twice the timeout, at that rate.


def test_connecting_to_a_black_hole_ends(troupe):
    network = Network(troupe)
    network.cut()
    address, prefix = f"troupe://{network.island.address}:7400", network.mainland.prefix
    worker = troupe.start("worker", "--join", address, "--failure-timeout", 10 * PATIENCE, prefix=prefix)
    assert "does not answer" in troupe.error(
        "status", "--cluster", address, "--failure-timeout", 1, prefix=prefix
    )
    worker.terminate()
    assert worker.wait(PATIENCE) == 0


@pytest.mark.parametrize("flags", [[], ["--insecure"]])
def test_connecting_to_a_frozen_master_ends(troupe, flags):
    cluster = troupe.master(*flags)
    freeze(cluster.process.pid)
    assert "does not answer" in cluster.error("status", "--failure-timeout", 0.5, *flags)


def test_status_shows_what_a_step_waits_for(troupe):
    cluster = troupe.up()
    Driver(troupe, cluster.address, "endless").send("run endless")
    wait_for(lambda: cluster.workers("waiting")[0])
    table = cluster.run("status").stdout
    assert "1 session, 1 plan" in table and "waits for" in table


def test_a_step_past_the_memory_limit_fails_and_the_worker_lives(troupe, transport):
    cluster = troupe.up("--memory-limit", "1MiB", *["--mpi"] * (transport == "mpi"))
    client = Driver(troupe, cluster.address, "bulk", "across")
    assert client.ask("run bulk 1000000").startswith("RESOURCE_EXHAUSTED")
    assert client.ask("run across 1000000x1").startswith("RESOURCE_EXHAUSTED")
    assert client.ask("run bulk 1000") == "OK 1000"


def test_a_worker_with_no_memory_left_still_answers(troupe):
    cluster = troupe.up("--memory-limit", 1)
    client = Driver(troupe, cluster.address, "across")
    assert client.ask("run across 100x1").startswith("RESOURCE_EXHAUSTED")
    assert cluster.workers("plans") == [1, 1]
    assert client.ask("release across") == "OK"
    assert cluster.workers("plans") == [0, 0]


def test_clients_share_a_published_callable_until_the_last_lets_go(troupe):
    cluster = troupe.up()
    owner = Driver(troupe, cluster.address, "init", "count")
    assert owner.ask("run init") == owner.ask("publish count counter") == "OK"
    assert owner.ask("publish count counter").startswith("ALREADY_EXISTS")
    assert owner.ask("run count 1") == "OK 1"
    first, second = Driver(troupe, cluster.address), Driver(troupe, cluster.address)
    assert first.ask("attach shared counter") == "OK"
    owner.process.kill()
    wait_for(lambda: cluster.json("status")["sessions"] == 2)
    assert second.ask("attach shared counter") == "OK"
    assert first.ask("run shared 10") == "OK 11"
    assert second.ask("run shared 100") == "OK 111"
    assert cluster.json("status")["plans"] == 1

    cluster.run("unpublish", "counter")
    assert first.ask("attach again counter").startswith("NOT_FOUND")
    assert first.ask("release shared") == "OK"
    assert second.ask("run shared 1") == "OK 112"
    assert second.ask("release shared") == "OK"
    assert cluster.workers("plans") == cluster.workers("bytes_in_use") == [0, 0]


def test_publishing_and_calling_on_the_command_line(troupe, tmp_path):
    cluster = troupe.up()
    np.save(tmp_path / "x.npy", np.int32(7))
    cluster.run(
        "publish", "counter", write_graph(tmp_path), "--feed", "x", "--fetch", "count", "--init", "init"
    )
    assert cluster.json("status")["published"] == ["counter"]
    for total in (7, 14):
        assert cluster.json("run", "--attach", "counter", "--feed", "x=x.npy")["outputs"]["count"][
            "values"
        ] == [total]
    assert "--feed x=FILE" in cluster.error("run", "--attach", "counter")
    assert "takes no 'y'" in cluster.error("run", "--attach", "counter", "--feed", "y=x.npy")
    cluster.run("unpublish", "counter")
    assert "NOT_FOUND" in cluster.error("run", "--attach", "counter")
    assert cluster.workers("plans") == [0, 0]
    assert "standing cluster" in troupe.error("publish", "counter", "graph.pbtxt")
