"""The proxy of faults, between a real client and a stand-in for the API server, all on loopback."""

import queue
import socket
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import pytest
import uvicorn

from dra_test_driver.proxy import faults as module
from dra_test_driver.proxy.faults import Faults
from dra_test_driver.proxy.forwarding import forwarding

CLAIMS = "/apis/resource.k8s.io/v1/namespaces/dra-word/resourceclaims"
STATUS = "PUT resourceclaims/status"


@pytest.fixture
def rig(monkeypatch):
    stored, events = [], queue.Queue()

    class Server(BaseHTTPRequestHandler):
        def do_PUT(self):
            stored.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(200)
            self.end_headers()

        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            for event in iter(events.get, None) if "watch" in self.path else ():
                self.wfile.write(f"{event}\n".encode())

    monkeypatch.setattr(module, "_SECONDS_TO_TIME_OUT", 0)
    faults = Faults()
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as server, socket.create_server(("127.0.0.1", 0)) as port:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        onwards = forwarding(f"http://127.0.0.1:{server.server_port}", *[ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)] * 2)
        proxy = uvicorn.Server(uvicorn.Config(faults.between("scheduler", onwards), lifespan="off", log_config=None))
        serving = threading.Thread(target=proxy.run, args=[[port]])
        serving.start()
        with httpx.Client(base_url=f"http://127.0.0.1:{port.getsockname()[1]}", trust_env=False) as client:
            yield SimpleNamespace(faults=faults, client=client, stored=stored, events=events)
        events.put(None)
        proxy.should_exit = True
        serving.join()
        server.shutdown()


def write(rig, text, path=f"{CLAIMS}/claim/status"):
    return rig.client.put(path, content=text).status_code


@pytest.mark.parametrize(
    ("how", "answers", "stored"),
    [
        ("fail", [200, 500, 200], ["a", "c"]),
        ("lose", [200, 504, 200], ["a", "b", "c"]),
        ("crash", [200, 504, 503], ["a", "b"]),
    ],
)
def test_fault_strikes_just_the_nth_write(rig, how, answers, stored):
    rig.faults.begin("word", {"how": how, "component": "scheduler", "target": STATUS, "nth": 2})

    assert [write(rig, text) for text in "abc"] == answers
    assert (rig.stored, rig.faults.has_struck("word")) == (stored, True)
    rig.faults.lift("word")
    assert write(rig, "d") == 200


def test_only_the_tests_own_writes_of_dra_count(rig):
    rig.faults.begin("word", {"how": "fail", "component": "scheduler", "target": STATUS, "nth": 1})
    others = [
        f"{CLAIMS.replace('word', 'other')}/claim/status",
        f"{CLAIMS}/proof-1/status",
        "/api/v1/namespaces/dra-word/events/one",
        "/api/v1/namespaces/dra-word/pods/user/binding",
        f"{CLAIMS}/claim",
    ]

    assert {write(rig, "a", path) for path in others} == {200}
    assert rig.faults.writes("word") == [("scheduler", "PUT pods/binding"), ("scheduler", "PUT resourceclaims")]
    assert not rig.faults.has_struck("word")


def test_lag_holds_the_tests_events_in_order_until_it_is_lifted(rig):
    rig.faults.begin("word", {"how": "lag", "component": "scheduler", "target": "resourceclaims", "seconds": 60})

    with rig.client.stream("GET", "/apis/resource.k8s.io/v1/resourceclaims?watch=true") as watch:
        lines = watch.iter_lines()
        rig.events.put("of another test")
        assert next(lines) == "of another test"

        began = time.monotonic()
        threading.Timer(0.5, rig.faults.lift, ["word"]).start()
        rig.events.put("of word")
        rig.events.put("later")
        assert next(lines) == "of word"
        assert time.monotonic() - began >= 0.5
        assert next(lines) == "later"

    assert rig.faults.watches("word") == [("scheduler", "resourceclaims")]
