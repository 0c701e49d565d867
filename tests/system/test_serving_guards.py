"""The ports of `troupe serve`: HTTP's forms, the limits, the token, TLS, health and the drain."""

import contextlib
import gzip
import json
import os
import resource
import select
import signal
import socket
import ssl
import subprocess
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from guarded import (
    ANSWER,
    BODY,
    PREDICT,
    RPC_HEALTH,
    RPC_PREDICT,
    Wire,
    call,
    channel,
    head,
    is_doubled,
    post,
    predict_message,
    write_certificate,
    write_model,
)
from large_models import field
from processes import PATIENCE, Troupe, wait_for
from serving import ANY_PORTS, Server

MIB = 1 << 20
SERVING = b"\x08\x01"
TOKEN = "s3cret+/="
BEARER = {"Authorization": f"Bearer {TOKEN}"}
ENDLESS = {"signature_name": "endless", "inputs": 1}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    program = Troupe(tmp_path_factory.mktemp("guards"))
    yield program
    program.close()


@pytest.fixture(scope="module")
def model(shared):
    return write_model(shared.folder)


@pytest.fixture(scope="module")
def keys(shared):
    return write_certificate(shared.folder, "server")


@pytest.fixture(scope="module")
def server(shared, model):
    return Server(shared, model)


@pytest.fixture(scope="module")
def strict(shared, model):
    """With a token, as Notepad saves it, and small requests."""
    (shared.folder / "token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    (shared.folder / "monitoring").write_text('prometheus_config { enable: true path: "/own/path" }')
    flags = "--token-file token --max-request 1MiB --monitoring_config_file monitoring"
    return Server(shared, model, *flags.split())


@pytest.fixture(scope="module", autouse=True)
def slow_clients(server):
    """Each takes the server's 15 seconds, so they go on beside the other tests."""
    finished = threading.Event()

    def trickle(first):
        with Wire(server.http, first) as wire:

            def drip():
                with contextlib.suppress(OSError):
                    while not finished.wait(0.5):
                        wire.send(b"1")

            pool.submit(drip)
            return wire.reply()[0]

    def upload():
        with Wire(server.http, head(length=17 * 8192 + len(BODY))) as wire:
            for _ in range(17):
                wire.send(b" " * 8192)
                time.sleep(1)
            wire.send(BODY)
            return wire.reply()

    large = post({"signature_name": "fill", "inputs": [4 * MIB]})

    def leave_unread():
        with Wire(server.http, large, 8192) as wire:
            assert wire.status() == 200
            wire.send(b" ")  # Closing with this unread resets the connection, which shows without reading.
            watch = select.poll()
            watch.register(wire.file, select.POLLHUP)
            return "cut off" if watch.poll(PATIENCE * 1000) else "kept"

    def download():
        with Wire(server.http, large, 8192) as wire:
            assert wire.status() == 200
            missing = int(wire.headers["Content-Length"])
            for _ in range(17):
                missing -= len(wire.file.read(16384))
                time.sleep(1)
            return len(wire.file.read(missing)) == missing

    def stay_silent():
        with Wire(server.grpc) as wire, contextlib.suppress(ConnectionResetError):
            wire.file.read()
        return True

    with ThreadPoolExecutor(8) as pool:
        yield {
            "header": pool.submit(trickle, b"GET /healthz HTTP/1.1\r\nX-Slow: "),
            "body": pool.submit(trickle, head(length=1000)),
            "upload": pool.submit(upload),
            "download": pool.submit(download),
            "unread": pool.submit(leave_unread),
            "silent": pool.submit(stay_silent),
        }
        finished.set()


def curl(*arguments):
    command = ["curl", "-q", "-sS", "--noproxy", "*", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


def test_pipelined_requests_are_answered_in_order(server):
    requests = [post({"instances": [i]}) + b"\r\n" * (i % 2) for i in range(300)]
    with Wire(server.http, b"".join(requests)) as wire:
        assert [wire.reply() for _ in requests] == [(200, {"predictions": [2 * i]}) for i in range(300)]


def test_a_chunked_request_may_arrive_in_any_pieces(server):
    chunks = b"5;a=b\r\n%s\r\n%x\r\n%s\r\n0\r\nTrailer: t\r\n\r\n" % (BODY[:5], len(BODY) - 5, BODY[5:])
    request = head("Transfer-Encoding: chunked", length=None) + chunks
    with Wire(server.http) as wire:
        for cut in range(1, len(request)):
            wire.send(request[:cut])
            time.sleep(0.001)
            wire.send(request[cut:])
            assert wire.reply() == ANSWER, cut
        for byte in request:
            wire.send(bytes([byte]))
            time.sleep(0.001)
        assert wire.reply() == ANSWER


def test_http_1_0_closes_unless_it_asks_not_to(server):
    start = f"POST {PREDICT} HTTP/1.0"
    with Wire(server.http, head("Connection: keep-alive", start=start) + BODY) as wire:
        assert wire.reply() == ANSWER
        wire.send(head(start=start) + BODY)
        assert wire.reply() == ANSWER and wire.has_ended()


@pytest.mark.parametrize("path", ["/healthz", "/v1/models/m"])
def test_head_gets_no_body(server, path):
    with Wire(server.http, head(start=f"HEAD {path} HTTP/1.1", length=None) + head() + BODY) as wire:
        assert wire.status() == 200 and int(wire.headers["Content-Length"]) > 0
        assert wire.reply() == ANSWER


def test_a_client_that_waits_is_told_to_continue_or_not(server):
    with Wire(server.http, head("Expect: 100-continue")) as wire:
        assert wire.status() == 100
        wire.send(BODY)
        assert wire.reply() == ANSWER
        wire.send(head("Expect: 100-continue", length=100 * MIB + 1))
        assert wire.reply()[0] == 413


def test_compressed_bodies(strict):
    def ask(body, encoding="gzip"):
        return strict.ask(PREDICT, body, BEARER | {"Content-Encoding": encoding})

    assert ask(gzip.compress(BODY[:5]) + gzip.compress(BODY[5:])) == ANSWER
    assert ask(zlib.compress(BODY), "deflate") == ANSWER
    assert ask(gzip.compress(BODY.ljust(MIB))) == ANSWER
    assert ask(gzip.compress(BODY.ljust(MIB + 1)))[0] == 413
    assert ask(gzip.compress(BODY)[:-3])[0] == ask(BODY)[0] == 400
    assert ask(BODY, "br")[0] == 415


@pytest.mark.parametrize(
    ("status", "request_bytes"),
    [
        (400, b"\x16\x03\x01 not HTTP\r\n\r\n"),
        (400, head("Content-Length: 5") + BODY),
        (400, head("Transfer-Encoding: chunked") + BODY),
        (400, head("Transfer-Encoding: chunked", length=None) + b"zz\r\n"),
        (404, b'GET /\xff\xc3"\\ HTTP/1.1\r\n\r\n'),
        (405, head(start="POST /metrics HTTP/1.1") + BODY),
        (431, head("X: " + "x" * 65536)),
        (431, head(*["X: y"] * 20000)),
        (431, head("Transfer-Encoding: chunked", length=None) + b"1;" + b"x" * 200000),
        (501, head("Transfer-Encoding: gzip", length=None)),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_a_bad_request_gets_an_error_in_json(server, status, request_bytes):
    with Wire(server.http, request_bytes) as wire:
        given, reply = wire.reply()
    assert given == status and reply["error"]


def test_a_large_header_within_the_limit_is_read(server):
    assert server.ask(PREDICT, BODY, {"Cookie": "x" * 65000}) == ANSWER


def test_a_refusal_reaches_a_client_that_first_sends_all_its_body(strict):
    large = b" " * (32 * MIB)
    assert strict.ask(PREDICT, large)[0] == 401
    assert strict.ask(PREDICT, large, BEARER | {"X": "x" * 70000})[0] == 431
    status, reply = strict.ask(PREDICT, large, BEARER)
    assert status == 413 and "--max-request" in reply["error"]
    chunk = b"%x\r\n%s\r\n" % (len(large), large)
    start = head(f"Authorization: Bearer {TOKEN}", "Transfer-Encoding: chunked", length=None)
    with Wire(strict.http, start + chunk) as wire:
        assert wire.reply()[0] == 413
    assert strict.ask(PREDICT, BODY.ljust(MIB), BEARER) == ANSWER


def test_bodies_together_are_limited_but_a_small_one_gets_through(troupe, model):
    server = Server(troupe, model)
    nearly_all = b" " * (100 * MIB - len(BODY))
    with contextlib.ExitStack() as stack:
        wires = [stack.enter_context(Wire(server.http, head(length=100 * MIB))) for _ in range(11)]
        for wire in wires:
            wire.send(nearly_all)
        assert wires[-1].reply()[0] == 429
        assert server.ask(PREDICT, BODY) == ANSWER
        wires[0].send(BODY)
        assert wires[0].reply() == ANSWER
    assert server.ask(PREDICT, BODY.ljust(30 * MIB)) == ANSWER


def test_500_idle_connections_hold_up_nobody_and_stay_usable(server):
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(Wire(server.http, head()[: i % 2 * 10])) for i in range(500)]
        assert server.ask(PREDICT, BODY) == ANSWER and is_doubled(call(server))
        idle[0].send(head() + BODY)
        assert idle[0].reply() == ANSWER


def test_with_few_descriptors_new_clients_are_still_answered(troupe, model):
    server = Server(troupe, model, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 128)))
    assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE) == (128, 128)
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(Wire(address)) for address in [server.grpc] * 150 + [server.http] * 150]
        assert server.ask(PREDICT, BODY) == ANSWER
        assert idle[150].has_ended()
    wait_for(lambda: len(os.listdir(f"/proc/{server.process.pid}/fd")) < 40)
    assert is_doubled(call(server))
    with contextlib.ExitStack() as stack:
        for _ in range(64):
            assert stack.enter_context(Wire(server.http, head("Expect: 100-continue"))).status() == 100
        assert server.ask(PREDICT, BODY)[0] == 503


def test_the_run_of_a_client_that_has_gone_is_ended(troupe, model):
    server = Server(troupe, model, "--timeout", 0)

    def cancelled():
        lines = server.ask("/metrics")[1].splitlines()
        return sum(
            float(line.split()[-1]) for line in lines if "request_count" in line and "CANCELLED" in line
        )

    Wire(server.http, post(ENDLESS)).close()
    wait_for(lambda: cancelled() == 1)
    with channel(server) as opened:
        pending = opened.unary_unary(RPC_PREDICT).future(predict_message(1, "endless"))
        assert is_doubled(opened.unary_unary(RPC_PREDICT)(predict_message(), timeout=PATIENCE))
        pending.cancel()
        wait_for(lambda: cancelled() == 2)
    assert call(server, predict_message(1, "endless"), timeout=0.2) == "DEADLINE_EXCEEDED"


def test_a_client_that_only_stops_sending_gets_its_reply(troupe, model):
    server = Server(troupe, model, "--timeout", 0.5)
    with Wire(server.http, head() + BODY + post(ENDLESS)) as wire:
        wire.socket.shutdown(socket.SHUT_WR)
        assert wire.reply() == ANSWER
        assert wire.reply()[0] == 504 and wire.has_ended()


@pytest.mark.parametrize("compression", list(grpc.Compression), ids=lambda value: value.name)
def test_grpc_messages_are_limited_only_as_told(server, strict, compression):
    values = [1, 2] + [0] * (5 * MIB // 4)
    reply = call(server, predict_message(values), compression=compression)
    assert len(reply) > len(values) and b"\x02\x04\x00\x00" in reply
    options = {"compression": compression, "metadata": [("authorization", f"Bearer {TOKEN}")]}
    assert call(strict, predict_message(values), **options) == "RESOURCE_EXHAUSTED"
    assert is_doubled(call(strict, **options))


def test_grpc_calls_that_make_no_sense(server):
    assert call(server, method="/no.Such/Method") == "UNIMPLEMENTED"
    assert call(server, b"\xff") == call(server, b"\x1f\x8b") == call(server, b"") == "INVALID_ARGUMENT"
    with channel(server) as opened:
        outcome = opened.stream_unary(RPC_PREDICT).future(iter([]), timeout=PATIENCE)
        assert outcome.code() == grpc.StatusCode.INVALID_ARGUMENT


@pytest.mark.parametrize(
    "value", [None, "Bearer", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", f"Basic {TOKEN}", TOKEN]
)
def test_nothing_but_the_token_lets_a_client_in(strict, value):
    headers = {"authorization": value} if value else {}
    for path in "/v1/models/m", "/metrics", "/monitoring/prometheus/metrics", "/own/path", "/unknown":
        assert strict.ask(path, None, headers)[0] == 401
    assert strict.ask(PREDICT, BODY, headers)[0] == strict.ask("/healthz", BODY, headers)[0] == 401
    assert call(strict, metadata=list(headers.items())) == "UNAUTHENTICATED"


def test_the_token(strict):
    assert "WWW-Authenticate: Bearer" in curl("-i", strict.url + "/metrics").stdout
    reply = curl("--oauth2-bearer", TOKEN, "-d", BODY.decode(), strict.url + PREDICT)
    assert json.loads(reply.stdout) == ANSWER[1]
    for path in "/metrics", "/monitoring/prometheus/metrics", "/own/path?a=b":
        assert ":tensorflow:serving:request_count" in strict.ask(path, None, BEARER)[1]
    assert is_doubled(call(strict, metadata=[("authorization", f"bearer {TOKEN}")]))
    assert TOKEN not in strict.log()


def test_a_stranger_s_call_is_refused_before_its_message(strict):
    with channel(strict) as opened:
        never = threading.Event()
        outcome = opened.stream_unary(RPC_PREDICT).future(iter(never.wait, True), timeout=PATIENCE)
        assert outcome.code() == grpc.StatusCode.UNAUTHENTICATED
        never.set()


def test_health_needs_no_token(server, strict):
    for path in "/healthz", "/health", "/livez", "/readyz", "/ready?probe=1":
        assert strict.ask(path)[0] == 200
    assert call(strict, b"", RPC_HEALTH) == SERVING
    assert call(server, field(1, "tensorflow.serving.PredictionService"), RPC_HEALTH) == SERVING
    assert call(server, field(1, "other"), RPC_HEALTH) == "NOT_FOUND"


def test_a_server_without_workers_is_alive_but_not_ready(troupe, model, strict, shared):
    cluster = troupe.master()
    worker = cluster.start_worker()
    cluster.await_states("READY")
    flags = ["--cluster", cluster.address, "--token-file", shared.folder / "token", "--name", "private"]
    server = Server(troupe, model, *flags)
    worker.kill()
    wait_for(lambda: server.ask("/readyz")[0] == 503)
    assert "private" not in server.ask("/readyz")[1]["error"]
    assert "private" in server.ask("/readyz", None, BEARER)[1]["error"]
    assert server.ask("/healthz")[0] == 200 and call(server, b"", RPC_HEALTH) == b"\x08\x02"


def test_a_web_page_cannot_use_the_server_under_its_own_name(server):
    def status(host, **headers):
        return server.ask(PREDICT, BODY, {"Host": host} | headers)[0]

    port = server.http.rpartition(":")[2]
    assert status(f"page.example:{port}", Origin=f"http://page.example:{port}") == 403
    assert status(f"127.0.0.1.page.example:{port}", **{"User-Agent": "Mozilla/5.0"}) == 403
    assert status(f"alias.example:{port}") == 200
    for host in f"localhost:{port}", f"[::1]:{port}", server.http, "proxy.example":
        assert status(host, Origin="https://proxy.example") == 200


def test_tls_on_both_protocols(troupe, model, keys):
    certificate, key = keys
    server = Server(troupe, model, "--tls-cert", certificate, "--tls-key", key, "--max-request", "4MiB")
    assert [url.split(":")[0] for url in server.urls] == ["https", "grpcs"]
    reply = curl("--cacert", certificate, "-d", BODY.decode(), server.url + PREDICT)
    assert json.loads(reply.stdout) == ANSWER[1]
    with contextlib.closing(server.connect(certificate)) as connection:
        assert server.ask(PREDICT, BODY.ljust(3 * MIB), connection=connection) == ANSWER
        sevens = server.ask(PREDICT, {"signature_name": "fill", "inputs": [MIB]}, connection=connection)
        assert sevens == (200, {"outputs": [7] * MIB})
        assert server.ask(PREDICT, BODY.ljust(32 * MIB), connection=connection)[0] == 413
    context = ssl.create_default_context(cafile=certificate)
    with (
        Wire(server.http) as wire,
        context.wrap_socket(wire.socket, server_hostname="127.0.0.1", suppress_ragged_eofs=False) as secure,
    ):
        secure.sendall(head("Connection: close") + BODY)
        assert b"predictions" in b"".join(iter(lambda: secure.recv(4096), b""))
    assert is_doubled(call(server, credentials=grpc.ssl_channel_credentials(certificate.read_bytes())))
    before = server.log()
    assert curl(f"http://{server.http}/healthz").returncode != 0 and call(server) == "UNAVAILABLE"
    assert server.log() == before


def test_the_ssl_config_file_can_demand_a_client_s_certificate(troupe, model, keys):
    client, stranger = (write_certificate(troupe.folder, name) for name in ("client", "stranger"))
    fields = {"server_cert": keys[0], "server_key": keys[1], "custom_ca": client[0]}
    text = "".join(f"{name}: {json.dumps(file.read_text())}\n" for name, file in fields.items())
    (troupe.folder / "ssl").write_text(text + "client_verify: true\n")
    server = Server(troupe, model, "--ssl_config_file", "ssl")

    def call_as(*files):
        shown = [file.read_bytes() for file in reversed(files)]
        return call(server, credentials=grpc.ssl_channel_credentials(keys[0].read_bytes(), *shown))

    assert is_doubled(call_as(*client))
    assert call_as() == call_as(*stranger) == "UNAVAILABLE"
    assert server.ask(PREDICT, BODY) == ANSWER


@pytest.mark.parametrize(
    ("flags", "text", "mention"),
    [
        ("--token-file file", " \r\n", "is empty"),
        ("--token-file file", "one\ntwo\n", "one line"),
        ("--token-file absent", "", "--token-file: cannot open absent"),
        ("--tls-cert {0}", "", "both --tls-cert and --tls-key"),
        ("--tls-cert file --tls-key {1}", "", "certificate is not in the PEM format"),
        ("--tls-cert {0} --tls-key {0}", "", "key is not in the PEM format"),
        ("--tls-cert {0} --tls-key other.key", "", "not the certificate's"),
        ("--tls-cert {0} --tls-key file", "-----BEGIN ENCRYPTED PRIVATE KEY-----", "passphrase"),
        ("--ssl_config_file file", "client_verify: true", "needs server_cert and server_key"),
        ("--ssl_config_file file", "server_key: 'a' server_cert: 'b' client_verify: true", "custom_ca"),
        ("--monitoring_config_file file", "prometheus_config { path: '/readyz' }", "cannot be at '/readyz'"),
    ],
)
def test_a_guard_that_cannot_work_stops_the_start(troupe, model, keys, flags, text, mention):
    (troupe.folder / "file").write_text(text)
    write_certificate(troupe.folder, "other")
    assert mention in troupe.error("serve", model, *ANY_PORTS, *flags.format(*keys).split())


def test_a_token_file_without_a_name_is_not_taken_for_none(troupe, model):
    assert "--token-file" in troupe.error("serve", model, *ANY_PORTS, "--token-file", "")


def test_a_port_is_not_shared(troupe, model, server):
    for flag, address in ("--http", server.http), ("--grpc", server.grpc):
        error = troupe.error("serve", model, flag, address)
        assert f"cannot listen on {address}" in error and "choose another address" in error


def test_only_listening_beyond_loopback_unguarded_is_warned_of(troupe, model, keys, server, strict, shared):
    def log_of(*flags):
        exposed = Server(troupe, model, *flags, ports=["--http", "0.0.0.0:0", "--grpc", "0.0.0.0:0"])
        exposed.process.terminate()
        return exposed.log()

    token = ["--token-file", shared.folder / "token"]
    assert log_of().count("has no token") == log_of(*token).count("has no TLS") == 2
    assert "has no" not in log_of(*token, "--tls-cert", keys[0], "--tls-key", keys[1]) + server.log()


def is_closed(address):
    try:
        Wire(address).close()
    except ConnectionError:
        return True
    return False


def test_sigterm_lets_begun_requests_finish(troupe, model):
    server = Server(troupe, model)
    may_send, has_begun = threading.Event(), threading.Event()

    def late_message():
        has_begun.set()
        may_send.wait(PATIENCE)
        yield predict_message()

    with (
        Wire(server.http) as idle,
        Wire(server.http, head()[:20]) as in_header,
        Wire(server.http, head() + BODY[:5]) as in_body,
        channel(server) as opened,
    ):
        pending = opened.stream_unary(RPC_PREDICT).future(late_message(), timeout=PATIENCE)
        has_begun.wait(PATIENCE)
        for _ in range(2):  # These follow it on the same connection.
            opened.unary_unary(RPC_HEALTH)(b"", timeout=PATIENCE)
        server.process.send_signal(signal.SIGTERM)
        wait_for(lambda: is_closed(server.http) and is_closed(server.grpc))
        assert idle.has_ended()
        may_send.set()
        assert is_doubled(pending.result())
        in_header.send(head()[20:] + BODY)
        in_body.send(BODY[5:])
        for wire in in_header, in_body:
            assert wire.reply() == ANSWER and wire.headers["Connection"] == "close"
        assert server.process.wait(PATIENCE) == 0


def test_busy_clients_see_a_drain_only_as_a_server_that_is_gone(troupe, model):
    server = Server(troupe, model)
    answered = threading.Barrier(9)

    def over_rest():
        with contextlib.closing(server.connect()) as connection:
            assert server.ask(PREDICT, BODY, connection=connection) == ANSWER
            answered.wait(PATIENCE)
            with pytest.raises(ConnectionRefusedError):
                while True:
                    assert server.ask(PREDICT, BODY, connection=connection) == ANSWER

    def over_grpc():
        with channel(server) as opened:
            predict = opened.unary_unary(RPC_PREDICT)
            assert is_doubled(predict(predict_message(), timeout=PATIENCE))
            answered.wait(PATIENCE)
            with pytest.raises(grpc.RpcError) as failure:
                while True:
                    assert is_doubled(predict(predict_message(), timeout=PATIENCE))
            assert failure.value.code() == grpc.StatusCode.UNAVAILABLE

    with ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(client) for client in [over_rest, over_grpc] * 4]
        answered.wait(PATIENCE)
        server.process.send_signal(signal.SIGTERM)
        for client in clients:
            client.result(PATIENCE)


def test_the_drain_ends_at_its_time(troupe, model):
    server = Server(troupe, model, "--drain-timeout", 0.3, "--timeout", 0)
    with Wire(server.http, post(ENDLESS)), channel(server) as opened:
        pending = opened.unary_unary(RPC_PREDICT).future(predict_message(1, "endless"))
        opened.unary_unary(RPC_HEALTH)(b"", timeout=PATIENCE)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(PATIENCE) == 0
        assert pending.code() != grpc.StatusCode.OK


def test_trickles_are_cut_off_and_slow_links_are_not(slow_clients):
    outcomes = {name: client.result(PATIENCE) for name, client in slow_clients.items()}
    assert outcomes == {
        "header": 408,
        "body": 408,
        "upload": ANSWER,
        "download": True,
        "unread": "cut off",
        "silent": True,
    }
