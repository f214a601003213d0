"""The control API: POST /<operation> with its `id`, `args` and `kwargs` as JSON.

It listens on the pod's own loopback, which only the Kubernetes API's port forwarding can reach.
A call that is not answered in time comes again with the same id. It waits until the first has ended.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from weakref import WeakValueDictionary


class Server(ThreadingTCPServer):
    """Unlike http.server's, it does not look up its own name, which takes 5 s in a cluster without DNS."""

    allow_reuse_address = True
    daemon_threads = True


def control_server(targets: list[object], port: int) -> Server:
    running: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            name = self.path[1:]
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            target = next((each for each in targets if hasattr(each, name)), None)
            if name.startswith("_") or not target:
                return self._reply(404, f"no operation {name!r}")
            try:
                call = json.loads(body)
                with running.setdefault(call["id"], threading.Lock()):
                    result = getattr(target, name)(*call["args"], **call["kwargs"])
            except Exception as error:
                return self._reply(500, repr(error))
            return self._reply(200, result)

        def _reply(self, status: int, result: object) -> None:
            body = json.dumps(result).encode()
            self.send_response_only(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    return Server(("127.0.0.1", port), Handler)
