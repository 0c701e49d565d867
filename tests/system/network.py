"""Two hosts on one machine: network namespaces joined by a link that can be cut."""

import subprocess

import pytest
from processes import read_line

NOBODY = "02:00:00:00:00:99"


class Host:
    """`prefix` runs a command there."""

    def __init__(self, troupe, address):
        self.address = address
        self.holder = troupe.spawn(["unshare", "--net", "sh", "-c", "echo && exec sleep infinity"])
        read_line(self.holder)
        self.prefix = ["nsenter", "--net", "--target", str(self.holder.pid)]

    def ip(self, words):
        subprocess.run([*self.prefix, "ip", *words.split()], check=True)

    def send_at_most(self, rate):
        command = f"tc qdisc add dev wire root tbf rate {rate} burst 64kb latency 100ms"
        if subprocess.run([*self.prefix, *command.split()], check=False).returncode != 0:
            pytest.skip("this kernel cannot limit a link's rate")

    def lose_packets_to(self, address):
        self.ip(f"neighbour replace {address} lladdr {NOBODY} dev wire nud permanent")


class Network:
    def __init__(self, troupe):
        trial = "unshare --net ip link add wire type veth peer name other"
        if subprocess.run(trial, shell=True, capture_output=True, check=False).returncode != 0:
            pytest.skip("making network namespaces needs root, unshare and iproute2")
        self.mainland = Host(troupe, "10.99.0.1")
        self.island = Host(troupe, "10.99.0.2")
        self.mainland.ip(f"link add wire type veth peer name wire netns {self.island.holder.pid}")
        for host in (self.mainland, self.island):
            host.ip(f"address add {host.address}/24 dev wire")
            host.ip("link set lo up")
            host.ip("link set wire up")

    def cut(self):
        """Packets vanish, and neither side is told."""
        self.mainland.lose_packets_to(self.island.address)
        self.island.lose_packets_to(self.mainland.address)

    def mend(self):
        self.mainland.ip(f"neighbour delete {self.island.address} dev wire")
        self.island.ip(f"neighbour delete {self.mainland.address} dev wire")
