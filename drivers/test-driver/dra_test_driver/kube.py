"""The Kubernetes API as a pod sees it: at the service address, with its service account."""

import http.client
import json
import os
import ssl
import threading
from pathlib import Path

from dra_test_driver import Json

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class RequestError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


class Kube:
    def __init__(self) -> None:
        self._tls = ssl.create_default_context(cafile=_ACCOUNT / "ca.crt")
        # As for kubectl, the authority may be an intermediate one, and may lack key identifiers.
        self._tls.verify_flags = (self._tls.verify_flags | ssl.VERIFY_X509_PARTIAL_CHAIN) & ~ssl.VERIFY_X509_STRICT
        self._idle: list[http.client.HTTPSConnection] = []
        self._lock = threading.Lock()

    def request(self, method: str, path: str, body: Json | None = None) -> Json:
        """Status 0 means that no answer came."""
        headers = {"Authorization": f"Bearer {(_ACCOUNT / 'token').read_text()}", "Content-Type": "application/json"}
        # As the server stores it: 1.31 takes other spacing in opaque parameters for a change to a claim's spec.
        content = json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode() if body else None
        while True:
            with self._lock:
                reused = self._idle.pop() if self._idle else None
            connection = reused or http.client.HTTPSConnection(
                os.environ["KUBERNETES_SERVICE_HOST"],
                int(os.environ["KUBERNETES_SERVICE_PORT"]),
                timeout=10,
                context=self._tls,
            )
            try:
                connection.request(method, path, content, headers)
                response = connection.getresponse()
                answer = response.read().decode(errors="replace")
            except (OSError, http.client.HTTPException) as error:
                connection.close()
                if reused:  # The server may have closed it long ago.
                    continue
                raise RequestError(0, f"{method} {path}: {error}") from error
            with self._lock:
                self._idle.append(connection)
            if response.status >= 300:
                raise RequestError(response.status, answer[:1000])
            return dict(json.loads(answer))
