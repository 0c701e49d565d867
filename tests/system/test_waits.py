"""Waits that must end: for a first compile, for a dead worker's callable, and of a forked child."""

import os
import signal
import sys
import threading

import numpy as np
import pytest
from built_package import LINE, fails, output_of
from built_package import package as api
from processes import freeze, wait_for
from text_graphs import dtype, graph, node, placeholder

LENGTH = 10_000
LAST = f"n{LENGTH}"


@pytest.fixture(scope="module")
def chain():
    """Its compile takes far longer than a millisecond."""
    links = (node(f"n{i + 1}", "Neg", f"n{i}", T=dtype("FLOAT")) for i in range(LENGTH))
    return graph(placeholder("n0"), *links)


def square(task=0):
    device = f"/task:{task}"
    return graph(placeholder("x", device=device), node("y", "Square", "x", T=dtype("FLOAT"), device=device))


def test_a_timeout_ends_the_wait_for_a_first_compile(troupe, chain):
    cluster = troupe.up(workers=1)
    with api.Session(chain, cluster.address) as session:
        fails("DEADLINE_EXCEEDED", "while compiling", session.run, LAST, {"n0": 1}, timeout=0.001)
        fails("DEADLINE_EXCEEDED", "while compiling", session.make_callable, "n0", LAST, timeout=0.001)
        fails("DEADLINE_EXCEEDED", "while compiling", session.partial_run, "n0", LAST, timeout=0.001)
        assert session.run(LAST, {"n0": 2}, timeout=100) == (2,)
        wait_for(lambda: cluster.workers("plans") == [1])
    (troupe.folder / "chain.pb").write_bytes(chain)
    np.save(troupe.folder / "x.npy", np.float32(1))
    error = troupe.error("run", "chain.pb", "--feed", "n0=x.npy", "--fetch", LAST, "--timeout", 0.001)
    assert "DEADLINE_EXCEEDED" in error and "while compiling" in error


def test_a_token_and_ctrl_c_end_a_compile_that_waits_for_a_frozen_worker(troupe):
    cluster = troupe.up("--failure-timeout", 1000, workers=1)
    [pid] = cluster.workers("pid")
    with api.Session(square(), cluster.address) as session:
        freeze(pid)
        try:
            token = api.CancellationToken()
            threading.Timer(0.1, token.cancel).start()
            fails("CANCELLED", "while compiling", session.run, "y", {"x": 3}, cancellation=token)
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
                session.run("y", {"x": 3})
        finally:
            os.kill(pid, signal.SIGCONT)
        wait_for(lambda: cluster.workers("plans") == [0] and cluster.json("status")["plans"] == 0)
        assert session.run("y", {"x": 3}) == (9,)


def test_a_published_name_shows_that_its_worker_died_and_can_be_published_anew(troupe):
    cluster = troupe.master()
    workers = [cluster.start_worker("--task", task) for task in range(2)]
    cluster.await_states("READY", "READY")
    client = api.Cluster(cluster.address)

    def publish(name, task):
        with api.Session(square(task), client) as session:
            session.make_callable("x", "y").publish(name)

    publish("safe", 0)
    publish("doomed", 1)
    assert cluster.json("status")["published_lost"] == []
    workers[1].kill()
    cluster.await_states("READY", "LOST")
    fails("UNAVAILABLE", "'doomed' is lost", client.attach, "doomed")
    cluster.start_worker("--task", 1)
    cluster.await_states("READY", "READY")
    fails("ABORTED", "must be published again", client.attach, "doomed")

    status = cluster.json("status")
    assert (status["published"], status["published_lost"]) == (["doomed", "safe"], ["doomed"])
    *_, healthy, lost = cluster.run("status").stdout.splitlines()
    assert healthy == "published: safe" and lost.startswith("lost") and lost.endswith(": doomed")
    _, _, _, published = client.status()
    assert (published, client.status().published_lost) == (["doomed", "safe"], ["doomed"])

    fails("ALREADY_EXISTS", "safe", publish, "safe", 1)
    publish("doomed", 1)
    assert client.attach("doomed")(3) == (9,)
    assert (client.status().published_lost, client.status().plans) == ([], 2)


def test_a_forked_child_exits_and_its_parent_goes_on(two_workers):
    name, prefix = two_workers
    script = f"""
import os, signal, sys, troupe
session = troupe.Session({str(LINE)!r}, {name!r}, force_actors=True)
stages = session.partial_run(fetch="rate")
if os.fork() == 0:
    signal.alarm(60)
    sys.exit(0)
print(os.wait()[1], session.run("rate", timeout=60) == stages.run("rate", timeout=60))
"""
    assert output_of(*prefix, sys.executable, "-c", script) == "0 True\n"
