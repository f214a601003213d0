"""Serve each component on a port of the node's loopback, and pass its requests on in its own name."""

import argparse
import base64
import re
import ssl
import tempfile
import threading
from pathlib import Path

import uvicorn

from dra_test_driver.control import control_server
from dra_test_driver.proxy.faults import Faults
from dra_test_driver.proxy.forwarding import forwarding

_FOLDER = Path("/etc/kubernetes")


def _trusting_the_server() -> ssl.SSLContext:
    return ssl.create_default_context(cafile=_FOLDER / "pki/ca.crt")


def _with_the_certificate_in(kubeconfig: str) -> ssl.SSLContext:
    context = _trusting_the_server()
    with tempfile.NamedTemporaryFile(buffering=0) as chain:
        chain.writelines(map(base64.b64decode, re.findall(r"client-(?:certificate|key)-data: (\S+)", kubeconfig)))
        context.load_cert_chain(chain.name)
    return context


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True, help="of the control API")
    parser.add_argument("--serve", nargs=2, metavar=("COMPONENT", "PORT"), action="append", required=True)
    arguments = parser.parse_args()

    faults = Faults()
    for component, port in arguments.serve:
        kubeconfig = (_FOLDER / f"{component.removeprefix('kube-')}.conf").read_text()
        (server,) = re.findall(r"server: (\S+)", kubeconfig)
        onwards = forwarding(server, _with_the_certificate_in(kubeconfig), _trusting_the_server())
        config = uvicorn.Config(
            faults.between(component, onwards),
            port=int(port),
            lifespan="off",
            log_level="warning",
            timeout_keep_alive=3600,  # A write on a connection that is just being closed would be a fault too.
            date_header=False,
            server_header=False,
        )
        threading.Thread(target=uvicorn.Server(config).run, daemon=True).start()
    control_server([faults], arguments.port).serve_forever()


main()
