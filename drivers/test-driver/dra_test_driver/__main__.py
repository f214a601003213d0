"""Host the test drivers of one node until told to stop."""

import argparse
import logging
import os
import signal
import threading
from pathlib import Path

from dra_test_driver.agent import Agent
from dra_test_driver.control import control_server
from dra_test_driver.inspector import Inspector
from dra_test_driver.kube import Kube
from dra_test_driver.plugin import Places


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", required=True, help="the id that starts the name of each driver")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--kubelet-dir", type=Path, required=True)
    parser.add_argument("--cdi-dir", type=Path, required=True)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")

    told_to_stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: told_to_stop.set())
    places = Places(arguments.kubelet_dir, arguments.cdi_dir)
    agent = Agent(arguments.run, places, Kube())
    agent.remove_leftovers()
    server = control_server([agent, Inspector(places)], arguments.port)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    told_to_stop.wait()
    agent.remove_leftovers()
    os._exit(0)  # Without waiting for gRPC's worker threads.


main()
