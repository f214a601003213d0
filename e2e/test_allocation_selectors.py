"""What a CEL selector can see of a device, and what follows when it cannot be evaluated."""

from collections.abc import Mapping
from dataclasses import replace

import pytest

from dra_conformance.testing import (
    DeviceClass,
    DeviceSpec,
    Driver,
    Drivers,
    FirstAvailable,
    Objects,
    Request,
    Scheduler,
    SemVer,
    Wording,
)

pytestmark = [pytest.mark.allocation, pytest.mark.versions(since="1.33", of="control plane")]

OTHER = "other.dra.test"
ATTRIBUTES: dict[str, str | int | bool] = {
    "count": -(2**63),
    "fast": True,
    "slow": False,
    "model": "a100",
    "blank": "",
    "firmware": SemVer("1.10.2-rc.1+build"),
    f"{OTHER}/count": 2**63 - 1,
    f"{OTHER}/family": "x",
}
CAPACITY = {"memory": "1Gi", "cores": "1500m", f"{OTHER}/memory": "1G", f"{OTHER}/lanes": "0"}

Truths = Mapping[str, Mapping[str, bool]]
"""For each statement, expressions and their values. `OWN` is the driver's domain, and `OTHER` another."""

OF_A_DEVICE: Truths = {
    "selector-sees-the-driver": {"device.driver == OWN": True, "device.driver == OTHER": False},
    "selector-sees-attributes-with-their-types": {
        "device.attributes[OWN].count == -9223372036854775807 - 1": True,
        "device.attributes[OWN].fast": True,
        "device.attributes[OWN].slow": False,
        'device.attributes[OWN].model.matches("^a[0-9]+$") && device.attributes[OWN].blank == ""': True,
        'device.attributes[OWN].firmware.isLessThan(semver("1.10.2"))': True,
        'device.attributes[OWN].firmware.isLessThan(semver("1.9.0"))': False,
    },
    "selector-sees-attributes-by-domain": {
        'device.attributes[OTHER].count == 9223372036854775807 && device.attributes[OTHER].family == "x"': True,
        "size(device.attributes) == 2 && size(device.attributes[OTHER]) == 2": True,
        'device.attributes.exists(domain, domain.contains("other"))': True,
        'device.attributes[OTHER].all(name, name.matches("^(count|family)$"))': True,
    },
    "selector-sees-capacity-as-quantities": {
        'device.capacity[OWN].memory.compareTo(quantity("1024Mi")) == 0': True,
        'device.capacity[OWN].cores.isGreaterThan(quantity("1.5"))': False,
        'device.capacity[OTHER].memory == quantity("1G") && device.capacity[OTHER].lanes == quantity("0")': True,
        "size(device.capacity) == 2 && size(device.capacity[OWN]) == 2": True,
    },
    "selector-finds-unknown-domain-empty": {
        'size(device.attributes["absent.dra.test"]) == 0': True,
        'size(device.capacity["absent.dra.test"]) == 0': True,
    },
    "selector-can-test-for-a-field": {
        "has(device.attributes[OWN].slow)": True,
        "has(device.attributes[OWN].family)": False,
        '"model" in device.attributes[OTHER]': False,
        'has(device.attributes["absent.dra.test"].model)': False,
        "has(device.capacity[OTHER].lanes) && !has(device.capacity[OWN].lanes)": True,
    },
    "selector-has-cel-bind": {"cel.bind(own, device.attributes[OWN], own.fast && !own.slow)": True},
}

OF_LISTS: Truths = {
    "selector-sees-list-attributes": {
        "size(device.attributes[OWN].ints) == 3 && device.attributes[OWN].ints[2] == 5": True,
        "device.attributes[OWN].bools[1] && !device.attributes[OWN].bools[0]": True,
        '"b" in device.attributes[OWN].strings': True,
        '"c" in device.attributes[OWN].strings': False,
        "device.attributes[OWN].versions[0].major() == 1": True,
        'device.attributes[OWN].versions[1].isGreaterThan(semver("2.0.9"))': True,
    },
    "selector-has-includes": {
        "device.attributes[OWN].ints.includes(3) && device.attributes[OWN].ints.includes(5)": True,
        "device.attributes[OWN].ints.includes(6)": False,
        'device.attributes[OWN].ints.includes("3")': False,
    },
}


def wrong_values(drivers: Drivers, scheduler: Scheduler, device: DeviceSpec, truths: Truths) -> list[str]:
    """Each expression has a request and two copies of the device, and its value decides which of them it gets."""
    rows = [(statement, *row) for statement, expressions in truths.items() for row in expressions.items()]
    driver = drivers.offer(0)
    copies = []
    for number in range(len(rows)):
        for value in (False, True):
            own = {"row": {"int": number}, "value": {"bool": value}, **device.fields.get("attributes", {})}
            fields = {"attributes": own} if "attributes" in device.fields else {}
            attributes = {**device.attributes, "row": number, "value": value}
            name = f"row-{number}-{value}".lower()
            copies.append(replace(device, name=name, attributes=attributes, fields=device.fields | fields))
    driver.pools.publish(copies)
    requests = []
    for number, (_, expression, _) in enumerate(rows):
        spelt = expression.replace("OWN", f'"{driver.name}"').replace("OTHER", f'"{OTHER}"')
        selectors = [f"{driver.attribute('row')} == {number}", f"{driver.attribute('value')} == ({spelt})"]
        requests.append(driver.request(f"row-{number}", selectors=selectors))

    claim, refusal = scheduler.decides(*requests)

    assert not refusal, f"the selectors were not evaluated: {refusal}"
    return [
        f"[{statement}] {expression} is not {value}"
        for number, (statement, expression, value) in enumerate(rows)
        if claim.device_names(f"row-{number}") != [f"row-{number}-{value}".lower()]
    ]


@pytest.mark.statements(*OF_A_DEVICE)
def test_selector_sees_all_of_a_device(drivers: Drivers, scheduler: Scheduler) -> None:
    """A selector sees a device's driver, and its attributes and capacities by domain and with their types."""
    assert wrong_values(drivers, scheduler, DeviceSpec("dev", ATTRIBUTES, capacity=CAPACITY), OF_A_DEVICE) == []


@pytest.mark.gates(DRAListTypeAttributes=True)
@pytest.mark.statements(*OF_LISTS)
def test_selector_sees_every_value_of_a_list(drivers: Drivers, scheduler: Scheduler) -> None:
    """A selector sees a list of each type with all of its values, in their order."""
    lists = {"ints": [3, 4, 5], "bools": [False, True], "strings": ["a", "b"], "versions": ["1.0.0", "2.1.0"]}
    device = DeviceSpec("dev", fields={"attributes": {kind: {kind: values} for kind, values in lists.items()}})

    assert wrong_values(drivers, scheduler, device, OF_LISTS) == []


@pytest.mark.gates(DRAListTypeAttributes=True)
@pytest.mark.statements("selector-has-includes")
def test_includes_looks_through_the_longest_list(drivers: Drivers, scheduler: Scheduler) -> None:
    """`includes` finds the last of 48 values, and finds that a list of 48 lacks a value."""
    lists = {"without": range(48), "with": range(1, 49)}
    driver = drivers.offer([DeviceSpec(n, fields={"attributes": {"a": {"ints": [*v]}}}) for n, v in lists.items()])

    claim = scheduler.allocates(driver.request(selectors=[f"{driver.attribute('a')}.includes(48)"]))

    assert claim.device_names() == ["with"]


@pytest.mark.gates(DRAConsumableCapacity=True)
@pytest.mark.statements("selector-sees-multiple-allocations")
def test_selector_sees_whether_a_device_can_be_shared(drivers: Drivers, scheduler: Scheduler) -> None:
    """`device.allowMultipleAllocations` is true of a shareable device, and false if the field is false or unset."""
    said = {"unset": {}, "yes": {"allowMultipleAllocations": True}, "no": {"allowMultipleAllocations": False}}
    driver = drivers.offer([DeviceSpec(name, fields=fields) for name, fields in said.items()])
    shareable = driver.request("shareable", selectors=["device.allowMultipleAllocations"])
    others = [driver.request(name, selectors=["!device.allowMultipleAllocations"]) for name in "ab"]

    claim = scheduler.allocates(shareable, *others)

    assert (claim.device_names("shareable"), claim.device_names()) == (["yes"], ["no", "unset", "yes"])


def failing(driver: Driver, place: str, expression: str) -> Request | FirstAvailable:
    selectors = ["true", expression.replace("OWN", f'"{driver.name}"')]
    if place == "class":
        return Request("main", driver.create_class("failing", selectors=selectors))
    if place == "counted-alternative":
        return FirstAvailable("main", [driver.request("one", 1, selectors), driver.request("any")])
    if place == "alternative":
        return FirstAvailable("main", [driver.request("all", None, selectors), driver.request("any")])
    return driver.request(count=None if place == "all" else 1, selectors=selectors)


IN_ALTERNATIVES = [
    pytest.param(place, marks=pytest.mark.gates(DRAPrioritizedList=True))
    for place in ("alternative", "counted-alternative")
]


@pytest.mark.parametrize("place", ["request", "all", "class", *IN_ALTERNATIVES])
@pytest.mark.statements("selector-of-another-result-aborts", "selector-with-unknown-field-aborts")
def test_selector_that_cannot_be_evaluated_stops_allocation(
    drivers: Drivers, scheduler: Scheduler, words: Wording, place: str
) -> None:
    """A selector that gives a number for one device, or reads what it lacks, is an error, though the next matches."""
    expressions = {
        "selector-of-another-result-aborts": "device.attributes[OWN].usable",
        "selector-with-unknown-field-aborts": 'device.capacity[OWN].memory == quantity("1")',
    }
    devices = [DeviceSpec("odd", {"usable": 1}), DeviceSpec("fit", {"usable": True}, capacity={"memory": "1"})]
    requests = {name: failing(drivers.offer(devices), place, each) for name, each in expressions.items()}
    scheduler.wait_caught_up()

    for statement, request in requests.items():
        pod = scheduler.pod_of(scheduler.submit(request))
        refusal = scheduler.wait_answer(pod)
        assert words.says(words.selector_failed, refusal), f"[{statement}] the answer was: {refusal or 'scheduled'}"
        pod.delete()


@pytest.mark.hazardous  # While it exists, anyone can have any device through the class.
@pytest.mark.statements("class-without-selectors-admits-any-device")
def test_class_without_selectors_has_the_devices_of_every_driver(
    drivers: Drivers, scheduler: Scheduler, objects: Objects
) -> None:
    """Through a class that has no selectors, a request gets the devices of whichever driver it selects."""
    owners = {name: drivers.offer(1) for name in "ab"}
    body = objects.device_class()
    body["spec"].clear()
    objects.create(body)
    open_class = DeviceClass(body["metadata"]["name"], "")

    claim = scheduler.allocates(
        *(Request(name, open_class, 1, [f'device.driver == "{driver.name}"']) for name, driver in owners.items())
    )

    assert {name: claim.devices(name) for name in owners} == {name: each.devices() for name, each in owners.items()}
