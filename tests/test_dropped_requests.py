"""A write that the API server drops each time is its fault. A connection that is lost by chance is not."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from dra_conformance.base.waits import Unreachable
from dra_conformance.kube.api import Api, ApiError


@contextmanager
def client(tmp_path, drops, *, direct=True):
    """Yield a client of a server that drops the requests for which `drops` is true, and the list of all requests."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            seen.append((self.command, "dryRun=All" in self.path))
            if not drops(*seen[-1]):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(b'{"kind": "Pod"}')

        do_GET = do_POST = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        config = {
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "users": [{"name": "u", "user": {}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        try:
            yield Api(tmp_path / "kubeconfig", direct=direct), seen
        finally:
            server.shutdown()


def test_write_that_is_always_dropped_is_an_internal_error(tmp_path):
    with (
        client(tmp_path, lambda method, _: method == "POST") as (api, seen),
        pytest.raises(ApiError, match=r"500.*panic"),
    ):
        api.create("/api/v1/pods", {})

    assert seen == [("POST", False), *[("GET", False), ("POST", True)] * 2]


@pytest.mark.parametrize(
    ("drops", "direct"),
    [
        pytest.param(lambda method, is_dry: method == "POST" and not is_dry, True, id="once"),
        pytest.param(lambda *_: True, True, id="every-request"),
        pytest.param(lambda method, _: method == "POST", False, id="perhaps-by-a-gateway"),
    ],
)
def test_other_lost_connections_accuse_nobody(tmp_path, drops, direct):
    with client(tmp_path, drops, direct=direct) as (api, seen), pytest.raises(Unreachable):
        api.create("/api/v1/pods", {})

    assert seen.count(("POST", False)) == 1
