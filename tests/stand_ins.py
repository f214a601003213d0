"""A server on loopback that answers as a test tells it to, and the files and programs that lead to it."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from dra_conformance.base import masking

EXEC = "client.authentication.k8s.io/v1"


@pytest.fixture(autouse=True)
def nothing_is_secret_yet(monkeypatch):
    for name in ("_forms", "_names"):
        monkeypatch.setattr(masking, name, set())


@contextmanager
def answering(answer, tls=None):
    """`answer` gets the request, and gives a status, a body and headers. Yields the server's URL."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            status, body, headers = answer(self)
            content = (body if isinstance(body, str) else json.dumps(body)).encode()
            self.send_response_only(status)
            for name, value in (headers | {"Content-Length": str(len(content))}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def kubeconfig(server, user=None, **cluster):
    entries = {"cluster": {"server": server, **cluster}, "user": user or {}, "context": {"cluster": "c", "user": "c"}}
    config = {f"{kind}s": [{"name": "c", kind: entry}] for kind, entry in entries.items()}
    Path("kubeconfig").write_text(json.dumps(config | {"current-context": "c"}))
    return Path("kubeconfig").absolute()


def program(name, script):
    (file := Path("bin", name).absolute()).parent.mkdir(exist_ok=True)
    file.write_text(f"#!/bin/sh\n{script}\n")
    file.chmod(0o755)
    return file


def plugin(script, **more):
    return {"exec": {"apiVersion": EXEC, "command": str(program("login", script)), **more}}


def printing(**status):
    """The line of a plugin's script that gives these credentials."""
    return f"printf %s '{json.dumps({'apiVersion': EXEC, 'kind': 'ExecCredential', 'status': status})}'"
