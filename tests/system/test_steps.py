"""Steps between processes wait for memory, outlive a cut link and leave nothing behind."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from built_package import ENVIRONMENT, package
from driver import INT, Driver, constant, node, write_graph
from network import Network
from processes import freeze, wait_for
from text_graphs import graph


def ports_of(host, pid):
    """The local and remote ports of each of a process's connections."""
    lines = subprocess.check_output([*host.prefix, "ss", "-Htnp"], text=True).splitlines()
    return {
        tuple(end.rpartition(":")[2] for end in line.split()[3:5]) for line in lines if f"pid={pid}," in line
    }


@pytest.mark.parametrize("other_end", ["worker", "client"])
def test_a_callable_works_again_once_a_cut_link_has_healed(troupe, other_end):
    network = Network(troupe)
    mainland, island = network.mainland, network.island
    master = troupe.master("--failure-timeout", 2, listen=f"{mainland.address}:0", prefix=mainland.prefix)
    near = master.start_worker("--task", 0, prefix=mainland.prefix)
    far = master.start_worker("--task", 1, prefix=island.prefix)
    wait_for(lambda: len(master.json("status", prefix=mainland.prefix)["workers"]) == 2)
    client = Driver(troupe, master.address, "init", "count", "across", prefix=mainland.prefix)
    assert [client.ask(f"run {call}") for call in ("init", "count 5", "across 1")] == ["OK", "OK 5", "OK 4"]

    theirs = ports_of(island, far.pid)
    pid = near.pid if other_end == "worker" else client.process.pid
    ((here, there),) = (ends for ends in ports_of(mainland, pid) if ends[::-1] in theirs)
    rules = {
        mainland: f"sport {here} dport {there} blackhole",
        island: f"sport {there} dport {here} blackhole",
    }
    for host, rule in rules.items():
        host.ip(f"rule add {rule}")
    assert client.ask("run across 1").startswith("UNAVAILABLE")
    for host, rule in rules.items():
        host.ip(f"rule delete {rule}")
    wait_for(lambda: client.ask("run across 2") == "OK 5")
    assert client.ask("run count 1") == "OK 6"


def test_the_calls_of_several_clients_wait_for_memory(troupe, transport, tmp_path):
    cluster = troupe.up("--memory-limit", "20MiB", *["--mpi"] * (transport == "mpi"))
    callables = [
        package.Session(write_graph(tmp_path), package.Cluster(cluster.address)).make_callable("x", fetch)
        for fetch in ("bulk", "bulk", "ones")
    ]
    size = 2 << 20  # 8 MiB on each worker.
    with ThreadPoolExecutor(18) as pool:
        results = list(pool.map(lambda i: callables[i % 3](size)[0].sum(), range(36)))
    assert results == [size] * 36


def test_a_client_that_dies_during_an_upload_leaves_no_tensor(troupe):
    cluster = troupe.up()
    early = graph(
        node("x", "Placeholder", 1, dtype=INT),
        node("value", "Placeholder", 0, dtype=INT),
        constant("size", 0, 1 << 20, scalar=False),
        node("early", "Fill", 0, "size", "value", T=INT),
        node("y", "AddV2", 1, "early", "x", T=INT),
    )
    session = package.Session(early, cluster.address)
    session.make_callable(["value", "x"], "y").publish("add")
    # A large feed waits for its receiver's credit, so with that worker frozen it never leaves.
    receiver = cluster.workers("pid")[1]
    program = (
        "import sys, numpy, troupe; add = troupe.Cluster(sys.argv[1]).attach('add'); print(flush=True);"
        "sys.stdin.readline(); add(1, numpy.ones(1 << 20, 'int32'))"
    )
    client = troupe.spawn(
        [sys.executable, "-c", program, cluster.address], ENVIRONMENT, stdin=subprocess.PIPE
    )
    client.stdout.readline()
    freeze(receiver)
    client.stdin.write(b"\n")
    wait_for(lambda: cluster.workers("bytes_in_use")[0] > 0)
    client.kill()
    client.wait()
    os.kill(receiver, signal.SIGCONT)
    wait_for(lambda: cluster.workers("bytes_in_use") == [0, 0])


def test_attaching_and_letting_go_leaves_nothing_on_a_worker(troupe, tmp_path):
    cluster = troupe.up()
    session = package.Session(write_graph(tmp_path), cluster.address)
    session.make_callable("x", "near").publish("near")
    status = Path(f"/proc/{cluster.workers('pid')[0]}/status")

    def kilobytes_after(attaches):
        for _ in range(attaches):
            with session.cluster.attach("near") as near:
                assert near(1)[0] == 2
        return int(status.read_text().partition("RssAnon:")[2].split()[0])

    before = kilobytes_after(200)
    assert kilobytes_after(2000) - before < 100
