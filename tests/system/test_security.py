"""Who may use a standing cluster, and which files its graphs may touch."""

import contextlib
import random
import socket
import ssl
import stat
import subprocess

import pytest
from driver import Driver
from network import Network
from processes import PATIENCE, Cluster
from text_graphs import constant, node


def make_credentials(troupe, folder):
    troupe.master(env={"TROUPE_CREDENTIALS": folder})
    return folder / "credentials.pem"


def test_new_credentials_suit_fips_mode(troupe, tmp_path):
    path = make_credentials(troupe, tmp_path / "new")
    described = subprocess.check_output(["openssl", "x509", "-text", "-in", path], text=True)
    assert "P-256" in described and "ecdsa-with-SHA256" in described


def is_turned_away(connection):
    """Reads until the peer closes, and returns whether no message came first."""
    with connection, contextlib.suppress(ssl.SSLError, ConnectionError):
        received = b"".join(iter(lambda: connection.recv(4096), b""))
        return len(received) <= 7  # At most a TLS alert.
    return True


def test_credentials_are_made_once_for_the_user_alone(troupe, tmp_path):
    env = {"TROUPE_CREDENTIALS": "", "XDG_CONFIG_HOME": "", "HOME": tmp_path}
    racers = [troupe.start("master", "--listen", "127.0.0.1:0", env=env) for _ in range(6)]
    for racer in racers:
        assert Cluster(troupe, racer).json("status", env=env)["workers"] == []
    folder = tmp_path / ".config" / "troupe"
    (file,) = folder.iterdir()
    assert (stat.S_IMODE(folder.stat().st_mode), stat.S_IMODE(file.stat().st_mode)) == (0o700, 0o600)


def test_faulty_credentials_are_explained(troupe, tmp_path):
    cluster = troupe.up(workers=1)
    folder = tmp_path / "other"
    env = {"TROUPE_CREDENTIALS": folder}
    assert "no credentials at" in cluster.error("down", env=env)
    file = make_credentials(troupe, folder)
    assert "UNAUTHENTICATED" in cluster.error("down", env=env)
    assert "other credentials" in troupe.error("worker", "--join", cluster.address, env=env)
    assert "without --insecure" in cluster.error("down", "--insecure")
    file.chmod(0o644)
    assert "chmod 600" in cluster.error("down", env=env)
    file.chmod(0o600)
    file.write_text("not a key")
    assert "does not hold a private key" in troupe.error("master", "--listen", "127.0.0.1:0", env=env)
    assert cluster.workers("state") == ["READY"]


def test_every_port_turns_strangers_away(troupe, tmp_path, credentials):
    cluster = troupe.master("--failure-timeout", 2)
    with socket.create_server(("127.0.0.1", 0)) as server:
        worker_port = server.getsockname()[1]
    cluster.start_worker("--listen", f"127.0.0.1:{worker_port}")
    cluster.start_worker()
    cluster.await_states("READY", "READY")
    client = Driver(troupe, cluster.address, "across")
    foreign = make_credentials(troupe, tmp_path / "foreign")

    def connect(port):
        return socket.create_connection(("127.0.0.1", port), timeout=PATIENCE)

    def connect_with_tls(port, certificate):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(credentials / "credentials.pem")
        context.check_hostname = False
        if certificate:
            context.load_cert_chain(certificate)
        return context.wrap_socket(connect(port))

    ports = (cluster.port, worker_port)
    silent = [connect(port) for port in ports]
    for port in ports:
        for garbage in (b"GET / HTTP/1.0\r\n\r\n", b"\xff" * 64, random.Random(1).randbytes(5000)):
            connection = connect(port)
            connection.sendall(garbage)
            assert is_turned_away(connection)
        assert is_turned_away(connect_with_tls(port, None))
        assert is_turned_away(connect_with_tls(port, foreign))
        with connect_with_tls(port, credentials / "credentials.pem") as member:
            assert member.recv(4096)
    assert all(map(is_turned_away, silent))
    assert client.ask("run across 1") == "OK 4"
    assert cluster.workers("state") == ["READY", "READY"]


def test_insecure_needs_no_credentials(troupe, tmp_path):
    env = {"TROUPE_CREDENTIALS": tmp_path / "none"}
    cluster = troupe.up("--insecure", env=env)
    assert len(cluster.json("status", env=env | {"TROUPE_INSECURE": 1})["workers"]) == 2
    assert not (tmp_path / "none").exists()
    make_credentials(troupe, tmp_path / "some")
    assert "--insecure" in cluster.error("status", env={"TROUPE_CREDENTIALS": tmp_path / "some"})
    cluster.run("down", "--insecure", env=env)


def test_insecure_is_refused_beyond_loopback(troupe):
    network = Network(troupe)
    remote = f"troupe://{network.island.address}:7400"
    for arguments in (
        ["up", "--listen", "0.0.0.0:0"],
        ["status", "--cluster", remote],
        ["worker", "--join", remote],
    ):
        assert "only on loopback" in troupe.error(*arguments, "--insecure", prefix=network.mainland.prefix)


@pytest.mark.parametrize("flags", [[], ["--allow-path", "../open"]])
def test_graphs_touch_files_only_in_allowed_folders(troupe, tmp_path, flags):
    for name in ("work", "open", "closed"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(name)
    allowed = tmp_path / ("open" if flags else "work")
    (allowed / "link").symlink_to(tmp_path / "closed")
    cluster = troupe.up(*flags, workers=1, cwd=tmp_path / "work")

    def graph(path):
        nodes = (
            constant("path", "STRING", str(path), scalar=True),
            node("read", "ReadFile", "path"),
            node("write", "WriteFile", "path", "path"),
        )
        (tmp_path / "files.pbtxt").write_text("".join(nodes))
        return "files.pbtxt"

    assert cluster.json("run", graph(allowed / "file"), "--fetch", "read")["outputs"]["read"]["values"] == [
        allowed.name
    ]
    others = [tmp_path / "closed/file", allowed / "../closed/file", allowed / "link/file"]
    for path in others + ["file"] * bool(flags):
        assert "PERMISSION_DENIED" in cluster.error("run", graph(path), "--fetch", "read")
        assert "--allow-path" in cluster.error("run", graph(path), "--target", "write")
    assert (tmp_path / "closed/file").read_text() == "closed"
    assert "not a folder" in troupe.error("worker", "--join", cluster.address, "--allow-path", "missing")
