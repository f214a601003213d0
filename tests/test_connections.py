"""Requests, port forwarding and commands, against a stand-in for the API server on loopback."""

import base64
import hashlib
import json
import select
import socket
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from dra_conformance.base.waits import Unreachable
from dra_conformance.kube.api import Api
from dra_conformance.kube.streams import Tunnel, execute
from dra_conformance.kube.transport import proxy_for

PROXY = "http://proxy.test:3128"


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("https://api.corp.test", "", True),
        ("https://localhost:6443", "", False),
        ("https://127.0.0.5:6443", "", False),
        ("https://[::1]:6443", "", False),
        ("https://api.corp.test", "*", False),
        ("https://api.corp.test", "x.test, CORP.test", False),
        ("https://api.corp.test", "orp.test", True),
        ("https://api.corp.test", "*.corp.test", False),
        ("https://corp.test", ".corp.test", True),
        ("https://api.corp.test:6443", "corp.test:6443", False),
        ("https://api.corp.test", "corp.test:6443", True),
        ("https://192.0.2.9:6443", "192.0.2.0/24", False),
        ("https://192.0.2.9:6443", "192.0.2.9:6443", False),
        ("https://192.0.2.9:6443", "2.9,198.51.100.0/24", True),
        ("http://api.corp.test", "", False),
    ],
)
def test_the_proxy_is_chosen_as_kubectl_chooses_it(server, no_proxy, proxied):
    environment = {"https_proxy": "proxy.test:3128", "no_proxy": no_proxy, "ALL_PROXY": "other.test"}

    assert proxy_for(server, None, environment) == (PROXY if proxied else None)
    assert proxy_for(server, "socks5://own.test", environment) == "socks5://own.test"


class Server(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if not self.headers["Upgrade"]:
            self.server.seen.append(self.path)
            busy = self.path.startswith("/busy") and (len(self.server.seen) < 2 or "always" in self.path)
            self.send_response_only(429 if busy else 200)
            self.send_header("Retry-After" if self.path == "/busy" else "Other", "1")
            self.send_header("Content-Length", "2")
            self.end_headers()
            self.wfile.write(b"{}")
            return
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.send_response_only(101)
        self.send_header("Sec-WebSocket-Protocol", self.headers["Sec-WebSocket-Protocol"])
        for name, value in {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Accept": accept}.items():
            self.send_header(name, value)
        self.end_headers()
        forwarded = [b"\0pp", b"\1pp", b"\0HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n[4", b"\0" + b"2]"]
        for frame in forwarded if "portforward" in self.path else [b"\1out", b"\2err", b'\3{"status": "Success"}']:
            self.wfile.write(bytes([0x82, len(frame)]) + frame)
        self.wfile.write(b"\x88\0")
        self.rfile.read()


class Proxy(BaseHTTPRequestHandler):
    """It passes a whole connection on to the one server."""

    rbufsize = 0

    def handle(self):
        first = self.connection.recv(65536)
        self.server.seen.append(first)
        with socket.create_connection(("127.0.0.1", self.server.target)) as onward:
            onward.sendall(first)
            other = {onward: self.connection, self.connection: onward}
            while (ready := select.select(list(other), [], [], 5)[0]) and (data := ready[0].recv(65536)):
                other[ready[0]].sendall(data)


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        running.seen = []
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def server():
    with serving(Server) as running:
        yield running


@pytest.fixture
def proxy(server):
    with serving(Proxy) as running:
        running.target = server.server_port
        yield running


@pytest.fixture
def connect(server, tmp_path):
    def api(**more):
        cluster = {"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}", **more}}
        config = {
            "current-context": "c",
            "clusters": [cluster],
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config | {"users": []}))
        return Api(tmp_path / "config")

    return api


def use_in_every_way(api):
    tunnel = Tunnel(api, "ns", "pod", 80)
    assert api.get("/") == {}
    assert tunnel.post("/x", {}, 5) == (200, [42])
    assert execute(api, "/pod", "main", ["true"]) == (0, "outerr")
    tunnel.close()


def test_no_connection_to_loopback_goes_through_the_environments_proxy(connect, proxy, monkeypatch):
    monkeypatch.delenv("NO_PROXY", raising=False)
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.server_port}")

    use_in_every_way(connect())

    assert proxy.seen == []


def test_every_connection_goes_through_the_kubeconfigs_proxy(connect, proxy, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")

    use_in_every_way(connect(**{"proxy-url": f"http://me:p%40ss@127.0.0.1:{proxy.server_port}"}))

    assert [base64.b64encode(b"me:p@ss") in request for request in proxy.seen] == [True] * 3


def test_a_request_is_sent_again_when_and_only_if_the_server_asks_for_that(connect, server):
    api, began = connect(), time.monotonic()

    assert (api.get("/busy"), len(server.seen), time.monotonic() - began >= 1) == ({}, 2, True)
    with pytest.raises(Unreachable, match="429"):
        api.get("/busy-always")
    assert len(server.seen) == 3
