"""How the test driver sends health, and how a pod's status is read and compared."""

import time
from types import SimpleNamespace

from dra_conformance.testing import Device, HealthReport
from dra_conformance.testing.health import expected_health, shown_health
from dra_test_driver import health

LEFT, RIGHT = Device("d", "rack/left", "twin"), Device("d", "rack/right", "twin")
HELD = {("main", "claim:c"): {LEFT, RIGHT}}
ACTIVE = SimpleNamespace(is_active=lambda: True)


def shown(*resources):
    statuses = [
        {"name": "bare"},
        {"name": "main", "allocatedResourcesStatus": [{"name": "claim:c", "resources": resources}]},
    ]
    return shown_health(statuses, {"cdi.d/device=0": LEFT})


def test_a_device_is_known_by_its_cdi_id_or_its_three_names():
    right = {"resourceID": "d/rack/right/twin", "health": "Unknown"}
    left = {"resourceID": "cdi.d/device=0", "health": "Unhealthy", "message": "hot"}
    expected = expected_health(HELD, {LEFT: HealthReport("Unhealthy", "hot")})

    assert shown(right, left) == shown(left, right) == expected
    assert shown(left) != expected
    assert shown(left, right, right) != expected
    assert shown(left, right | {"message": ""}) != expected
    assert shown(left | {"resourceID": "cdi.d/device=1"}, right) != expected


def test_a_report_is_sent_once_and_only_by_its_instance():
    service = health.Health()
    service.set("p", "repeated", "Healthy", "", 0)
    for name, instance in (("one", ""), ("other", "b"), ("two", "")):
        service.send([health.entry("p", name, "Unhealthy", "", 0)], instance)

    def names(stream):
        return [each["device"]["name"] for each in next(stream)["entries"]]

    first = service.watch({}, ACTIVE)
    assert [names(first), names(first), names(service.watch({}, ACTIVE, "b"))] == [["one"], ["two"], ["other"]]

    service.set("p", "repeated", "Unknown", "", 0)
    assert names(first) == ["repeated"]


def test_a_report_is_valid_until_it_expires_or_its_stream_ends(monkeypatch):
    service, stream = health.Health(), SimpleNamespace(is_active=lambda: True)
    service.send([health.entry("p", "brief", "Healthy", "", 5), health.entry("p", "usual", "Unhealthy", "", 0)], "")
    assert service.valid() == []

    next(service.watch({}, stream))
    assert service.valid() == [("p", "brief", "Healthy"), ("p", "usual", "Unhealthy")]

    later = time.time() + 10
    monkeypatch.setattr(health.time, "time", lambda: later)
    assert service.valid() == [("p", "usual", "Unhealthy")]

    stream.is_active = lambda: False
    assert service.valid() == []
