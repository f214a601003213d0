"""The test driver over real gRPC sockets, with a stand-in for the API server."""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from dra_conformance.base.waits import until
from dra_conformance.cluster.images import driver_image
from dra_conformance.config import apis
from dra_test_driver import wire, workload
from dra_test_driver.calls import CallLog, Fault
from dra_test_driver.controller import Controller
from dra_test_driver.inspector import Inspector
from dra_test_driver.kube import RequestError
from dra_test_driver.plugin import PREPARE, UNPREPARE, Places, Plugin
from dra_test_driver.podresources import PodResourcesClient
from dra_test_driver.slices import Publisher

NAME = "1a2b3c-x.dra.test"
CLAIM = {"namespace": "ns", "name": "claim", "uid": "u1"}
DEVICES = {
    "results": [
        {"request": "a", "driver": NAME, "pool": "p", "device": "dev-0"},
        {"request": "b", "driver": NAME, "pool": "p", "device": "dev-1"},
        {"request": "c", "driver": "another", "pool": "p", "device": "dev-2"},
    ],
    "config": [{"source": "FromClaim", "requests": ["b"], "opaque": {"driver": NAME, "parameters": {"k": "v"}}}],
}


@pytest.fixture(scope="module", autouse=True)
def protos(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DRA_PROTOS", str(driver_image.compile_protos(tmp_path_factory.mktemp("protos"))))
        yield


@pytest.fixture
def places():
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # A socket's path has 107 characters at most.
        (cdi := Path(short, "cdi")).mkdir()
        yield Places(Path(short), cdi)


@pytest.fixture
def plugin(places):
    def read_claim(namespace, name):
        if name != "claim":
            raise RequestError(404, "not found")
        return {"metadata": CLAIM, "status": {"allocation": {"devices": DEVICES}}}

    plugin = Plugin(NAME, ["v1", "v1beta1", "v1alpha3-handles"], places, read_claim, [])
    plugin.start()
    yield plugin
    plugin.remove()


@pytest.fixture
def call(plugin, places):
    def make(method, *claims, service="v1"):
        socket = places.kubelet / "plugins" / NAME / "dra.sock"
        return wire.call(socket, wire.DRA[service], method, {"claims": list(claims or [CLAIM])})

    return make


def test_it_introduces_itself_with_its_versions(plugin, places):
    (introduction,) = Inspector(places).introductions(NAME)

    assert (introduction["type"], introduction["versions"]) == (
        "DRAPlugin",
        ["v1.DRAPlugin", "v1beta1.DRAPlugin", "1.0.0"],
    )
    assert Path(introduction["endpoint"]).is_socket()


def test_prepare_is_idempotent_and_its_cdi_file_defines_each_id(call, places):
    first = call(PREPARE)

    devices = first["reply"]["claims"]["u1"]["devices"]
    (spec,) = (json.loads(file.read_text()) for file in places.cdi.iterdir())
    assert call(PREPARE, service="v1beta1") == first
    assert [(each["requests"], each["name"]) for each in devices] == [(["a"], "dev-0"), (["b"], "dev-1")]
    assert [each["cdi_ids"] for each in devices] == [[f"{spec['kind']}={each['name']}"] for each in spec["devices"]]
    assert spec["kind"][0].isalpha()


def test_an_old_kubelet_gets_cdi_ids_alone(call):
    assert len(call(PREPARE, service="v1alpha3-handles")["reply"]["claims"]["u1"]["cdi_ids"]) == 2


def test_a_container_reports_its_devices_and_the_driver_sees_them_in_use(call, plugin, places):
    call(PREPARE)
    edits = json.loads(next(places.cdi.iterdir()).read_text())["devices"][1]["containerEdits"]
    name, _, value = edits["env"][0].partition("=")
    env = {name: value.replace(edits["mounts"][0]["containerPath"], edits["mounts"][0]["hostPath"], 1)}
    assert not plugin.devices.in_use("u1")

    with subprocess.Popen([sys.executable, "-IS", workload.__file__], env=env, stdout=subprocess.PIPE) as container:
        state, _, facts = container.stdout.readline().decode().partition(" ")
        call(UNPREPARE)
        container.terminate()

    assert (state, json.loads(facts)["config"]) == ("device", [{"source": "FromClaim", "parameters": {"k": "v"}}])
    assert plugin.calls.history()[-1]["results"] == {"u1": {"in_use": True}}
    assert (container.returncode, list(places.cdi.iterdir())) == (0, [])


def test_a_container_says_when_a_device_cannot_be_opened():
    env = {"DRA_DEVICE_X": "/no/such/device {}"}

    printed = subprocess.run([sys.executable, "-IS", workload.__file__, "0"], env=env, capture_output=True).stdout

    assert printed == b"missing {}\nend of devices\n"


@pytest.mark.parametrize("bad", [{"name": "gone", "uid": "u2"}, {"uid": "u2"}, {"uid": "../u1"}])
def test_a_bad_claim_is_refused_alone(call, bad):
    results = call(PREPARE, CLAIM | bad, CLAIM)["reply"]["claims"]

    assert (bool(results[bad["uid"]]["error"]), results["u1"]["error"]) == (True, "")


@pytest.mark.parametrize(
    ("action", "code", "answered"), [("fail", "INTERNAL", []), ("refuse", "OK", ["u1"]), ("omit", "OK", [])]
)
def test_a_fault_prepares_nothing_until_it_is_lifted(call, plugin, action, code, answered):
    plugin.calls.set_fault("key", Fault(PREPARE, action))

    answer = call(PREPARE)

    assert (answer["code"], list(answer.get("reply", {}).get("claims", {}))) == (code, answered)
    assert plugin.devices.prepared() == []
    plugin.calls.clear_faults()
    call(PREPARE)
    assert plugin.devices.prepared() == ["u1"]


def test_a_held_call_is_in_the_history_from_its_start(call, plugin):
    plugin.calls.set_fault("key", Fault(PREPARE, "hold"))

    with ThreadPoolExecutor() as pool:
        answer = pool.submit(call, PREPARE)
        held = until("the call", lambda: plugin.calls.history()[-1], lambda last: last["method"] == PREPARE)
        assert (held["end"], answer.done()) == (None, False)
        plugin.calls.set_fault("key", None)

    assert answer.result()["code"] == "OK"
    assert plugin.calls.history()[-1]["end"] > held["start"]


def test_a_restart_keeps_what_was_prepared_and_removal_leaves_no_file(call, plugin, places):
    call(PREPARE)

    plugin.stop()
    assert call(PREPARE)["code"] == "UNAVAILABLE"
    plugin.start()
    assert plugin.devices.prepared() == ["u1"]

    plugin.remove()
    assert [path for path in places.kubelet.rglob("*") if not path.is_dir()] == []


@pytest.mark.skipif(sys.platform != "linux", reason="the driver runs on Linux nodes only")
def test_no_process_outside_the_drivers_pods_is_killed(plugin, places, monkeypatch):
    monkeypatch.setattr(os, "kill", lambda *_: pytest.fail("a signal was sent"))

    with pytest.raises(LookupError, match="in none of the pods"):
        Inspector(places).kill(str(places.kubelet / "plugins" / NAME / "dra.sock"), ["no-such-uid"])


def test_other_tenants_pods_never_leave_the_node(places):
    pods = {"pods": [{"name": "ours", "namespace": "ns"}, {"name": "theirs", "namespace": "tenant"}]}
    kubelet = wire.Listener(
        places.kubelet / "pod-resources/kubelet.sock", {wire.POD_RESOURCES: {"List": lambda *_: pods}}
    )

    answer = PodResourcesClient(places.kubelet).read("List", {}, "ns")
    kubelet.close()

    assert [pod["name"] for pod in answer["reply"]["pods"]] == ["ours"]


def test_deleted_slices_are_published_again_while_the_driver_runs():
    stored = []

    class Kube:
        def request(self, method, path, body=None):
            stored.extend([body] if body else [])
            return {"items": stored}

    publisher, body = Publisher(Kube(), "run=1"), {"apiVersion": "resource.k8s.io/v1", "metadata": {"name": "s"}}
    publisher.publish(NAME, [body])
    stored.clear()

    publisher.restore()
    publisher.restore()
    assert stored == [body]

    publisher.forget(NAME)
    stored.clear()
    publisher.restore()
    assert stored == []


def test_a_hold_that_begins_during_a_pass_keeps_the_controller_from_allocating():
    calls, methods = CallLog(), []
    claim_spec = {"controller": NAME, "allocationMode": "Immediate", "devices": {"requests": []}}

    def request(method, path, body=None):
        methods.append(method)
        calls.set_fault("key", Fault("Allocate", "hold"))
        return body or {"items": [{"metadata": dict(CLAIM), "spec": claim_spec}] if path.endswith("claims") else []}

    Controller(SimpleNamespace(request=request), calls, NAME, "v1alpha3", "ns", {"node": ["dev-0"]}, False).sync()

    assert set(methods) == {"GET"}


def test_it_offers_each_version_of_the_health_service(places):
    plugin = Plugin(NAME, ["v1"], places, None, [])
    plugin.health.versions = list(apis.HEALTH_SERVICES)
    plugin.start()

    (introduction,) = Inspector(places).introductions(NAME)
    plugin.remove()

    assert {"v1.DRAResourceHealth", "v1alpha1.DRAResourceHealth"} < set(introduction["versions"])


def test_a_call_is_counted_whether_or_not_its_service_is_offered(plugin, call):
    answers = [call(PREPARE)["code"], call(UNPREPARE, service="v1alpha3")["code"]]
    plugin.services = ["v1"]
    plugin.cease_serving()
    plugin.serve()

    assert [*answers, call(PREPARE, service="v1beta1")["code"]] == ["OK", "OK", "UNIMPLEMENTED"]
    assert plugin.arrivals == {PREPARE: 2, UNPREPARE: 1}
