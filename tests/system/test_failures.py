"""A worker, the master or a client is killed, frozen or cut off in the middle of a call."""

import signal
import time

import pytest
from driver import CALLABLES, Driver
from network import Network
from processes import PATIENCE, freeze, wait_for

FAILURE_TIMEOUT = 2
CALLS = {"make": f"make bulk {CALLABLES['bulk']}", "run": "run endless", "release": "release across"}


class Scene:
    """A master and two workers, of which `victim`, or else the clients, will suffer `fault`."""

    def __init__(self, troupe, fault, victim):
        self.troupe, self.fault, self.victim = troupe, fault, victim
        self.network = Network(troupe) if fault == "partition" else None
        # A death must be noticed without waiting for any timeout.
        self.timeout = 10 * PATIENCE if fault == "kill" else FAILURE_TIMEOUT
        self.start_master(port=0)
        self.workers = [
            self.master.start_worker("--task", 0, prefix=self.prefix("bystander")),
            self.start_worker(),
        ]
        wait_for(lambda: self.states() == ["READY", "READY"])

    def host(self, role):
        return self.network.island if role == self.victim else self.network.mainland

    def prefix(self, role):
        return self.host(role).prefix if self.network else []

    def start_master(self, port):
        address = self.host("master").address if self.network else "127.0.0.1"
        self.master = self.troupe.master(
            "--failure-timeout", self.timeout, listen=f"{address}:{port}", prefix=self.prefix("master")
        )

    def start_worker(self):
        return self.master.start_worker("--task", 1, prefix=self.prefix("worker"))

    def status(self):
        return self.master.json("status", prefix=self.prefix("bystander"))

    def states(self):
        return [worker["state"] for worker in self.status()["workers"]]

    def client(self, *callables, role="client"):
        return Driver(self.troupe, self.master.address, *callables, prefix=self.prefix(role))

    def strike_during_calls(self):
        """Returns a client for each of CALLS, whose call was under way at the fault."""
        clients = {call: self.client("near", "across", "endless", "init", "count") for call in CALLS}
        for client in clients.values():
            assert client.ask("run init") == "OK"
        clients["run"].send(CALLS["run"])
        wait_for(lambda: self.status()["workers"][0]["waiting"])
        # The other calls are quick, so they are held up at a worker.
        freeze(self.workers[1].pid)
        clients["make"].send(CALLS["make"])
        clients["release"].send(CALLS["release"])
        time.sleep(0.2)
        self.victims = {
            "worker": [self.workers[1]],
            "master": [self.master.process],
            "client": [client.process for client in clients.values()],
        }[self.victim]
        if self.network:
            self.network.cut()
        elif self.fault == "kill":
            for process in self.victims:
                process.kill()
                process.wait()
        else:
            for process in self.victims:
                freeze(process.pid)
        if self.network or self.victim != "worker":
            self.workers[1].send_signal(signal.SIGCONT)
        return clients

    def recover(self):
        if self.network:
            self.network.mend()
        elif self.fault == "freeze":
            for process in self.victims:
                process.send_signal(signal.SIGCONT)
        elif self.victim == "worker":
            self.start_worker()
        elif self.victim == "master":
            self.start_master(self.master.port)

    def holds_nothing(self):
        status = self.status()
        workers = [(w["state"], w["plans"], w["bytes_in_use"], w["waiting"]) for w in status["workers"]]
        return (status["sessions"], status["plans"], workers) == (0, 0, [("READY", 0, 0, [])] * 2)


@pytest.fixture(params=["kill", "freeze", "partition"])
def fault(request):
    return request.param


def test_losing_a_worker_fails_only_the_calls_that_need_it(troupe, fault):
    scene = Scene(troupe, fault, "worker")
    clients = scene.strike_during_calls()
    for call in ("make", "run"):
        answer = clients[call].answer()
        assert answer.startswith("UNAVAILABLE") and "/task:1/" in answer
    assert clients["release"].answer() == "OK"
    assert scene.states() == ["READY", "LOST"]
    client = clients["run"]
    assert client.ask("run near 1") == "OK 2"
    assert client.ask("run count 1").startswith("UNAVAILABLE")

    scene.recover()
    wait_for(lambda: scene.states() == ["READY", "READY"])
    assert client.ask("run count 1").startswith("ABORTED")
    assert client.make("bulk").startswith("ABORTED")
    assert client.ask("run near 1") == "OK 2"
    client.load("across", "count")
    assert client.ask("run across 1") == "OK 4"
    assert client.ask("run count 1").startswith("FAILED_PRECONDITION")
    assert [client.leave() for client in clients.values()] == [0, 0, 0]
    wait_for(scene.holds_nothing)


def test_losing_the_master_fails_every_call_and_the_workers_rejoin(troupe, fault):
    scene = Scene(troupe, fault, "master")
    clients = scene.strike_during_calls()
    for client in clients.values():
        assert client.answer().startswith("UNAVAILABLE")
        answer = client.make("bulk")
        assert answer.startswith("UNAVAILABLE") and "master" in answer
        assert client.leave() == 0

    scene.recover()
    wait_for(scene.holds_nothing)
    assert scene.client("across").ask("run across 1") == "OK 4"


def test_losing_a_client_frees_all_that_it_alone_held(troupe, fault):
    scene = Scene(troupe, fault, "client")
    bystander = scene.client("init", "count", role="bystander")
    assert bystander.ask("run init") == "OK"
    clients = scene.strike_during_calls()
    wait_for(lambda: scene.status()["sessions"] == 1)
    assert bystander.ask("run count 5") == "OK 5"
    assert bystander.leave() == 0
    wait_for(scene.holds_nothing)

    if fault != "kill":
        scene.recover()
        for client in clients.values():
            assert client.answer().startswith(("UNAVAILABLE", "OK"))
            assert client.ask("run count 1").startswith("UNAVAILABLE")
            assert client.make("bulk").startswith("UNAVAILABLE")
            assert client.leave() == 0
        assert scene.holds_nothing()
