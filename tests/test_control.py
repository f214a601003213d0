import json
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.request import ProxyHandler, build_opener

import pytest

from dra_test_driver.control import control_server


class Meeting:
    def __init__(self, seconds):
        self._barrier = threading.Barrier(2, timeout=seconds)

    def meet(self):
        try:
            self._barrier.wait()
        except threading.BrokenBarrierError:
            return "alone"
        return "together"


@pytest.mark.parametrize(("ids", "seconds", "expected"), [("aa", 0.5, "alone"), ("ab", 20, "together")])
def test_repeat_of_a_call_waits_for_the_first_and_other_calls_do_not(ids, seconds, expected):
    server = control_server([Meeting(seconds)], 0)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def call(call_id):
        body = json.dumps({"id": call_id, "args": [], "kwargs": {}}).encode()
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{server.server_address[1]}/meet", body) as answer:
            return json.load(answer)

    with server, ThreadPoolExecutor() as pool:
        answers = list(pool.map(call, ids))
        server.shutdown()

    assert answers == [expected, expected]
