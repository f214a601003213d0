"""Which devices the scheduler chooses for a claim: selectors, counts, constraints and configuration."""

from collections.abc import Sequence

import pytest

from dra_conformance.testing import (
    Claim,
    Cluster,
    Constraint,
    Container,
    DeviceSpec,
    Driver,
    Drivers,
    Json,
    Namespace,
    Objects,
    Request,
    Scheduler,
    SemVer,
    Wording,
    allocated_config,
    comes_true,
    throughout,
)

pytestmark = pytest.mark.allocation

structured = pytest.mark.versions(since="1.31")

ALL = None


def having(name: str, *values: str | int | bool | None) -> list[DeviceSpec]:
    """A device for each value of the attribute. One whose value is None lacks it."""
    return [DeviceSpec(f"dev-{n}", {} if value is None else {name: value}) for n, value in enumerate(values)]


def all_matching(scheduler: Scheduler, driver: Driver, selector: str) -> Claim:
    """Up to 1.32, a pod that is free to choose may go to a node where all is nothing."""
    return scheduler.allocates(driver.request(count=ALL, selectors=[selector]), only_on=driver.node)


@structured
@pytest.mark.parametrize(
    ("expression", "values", "matching"),
    [
        pytest.param("X", (False, True), [1], id="bool"),
        pytest.param("X >= 2 && X < 4", (1, 2, 3, 4), [1, 2], id="int"),
        pytest.param(
            'X.lowerAscii().startsWith("a1") || X.matches("^h[0-9]+$")',
            ("h", "A100", "h2"),
            [1, 2],
            id="string",
            marks=pytest.mark.known_bug("string-selectors-too-costly"),
        ),
        pytest.param('X in ["b", "c"]', ("a", "b", "bc"), [1], id="list"),
        pytest.param(
            'X.isGreaterThan(semver("1.9.0")) && X.major() == 1',
            tuple(map(SemVer, ("1.9.0", "1.10.0", "1.9.0-rc.1", "2.0.0"))),
            [1],
            id="version",
        ),
        pytest.param("has(X) && X == 1", (None, 1, 2), [1], id="has"),
        pytest.param("cel.bind(v, X, v * v == 4)", (1, 2, -2), [1, 2], id="bind"),
        pytest.param('size(device.attributes["unknown.dra.test"]) == 0 && X', (False, True), [1], id="unknown-domain"),
    ],
)
@pytest.mark.statements("selector-decides-by-true-or-false", "selector-sees-attributes-with-their-types")
def test_selector_on_an_attribute(
    drivers: Drivers,
    scheduler: Scheduler,
    objects: Objects,
    expression: str,
    values: Sequence[str | int | bool | None],
    matching: list[int],
) -> None:
    """A request for all gets exactly the devices for which its selector is true."""
    driver = drivers.offer(having("x", *values))
    selector = expression.replace("X", driver.attribute("x"))
    refusal = objects.refusal(objects.claim(driver.request(selectors=[selector])))
    assert not refusal, f"the selector was refused: {refusal}"

    claim = all_matching(scheduler, driver, selector)

    assert claim.devices() == {driver.device(index) for index in matching}


@structured
@pytest.mark.statements("selector-sees-capacity-as-quantities")
def test_selector_compares_capacities_as_quantities(drivers: Drivers, scheduler: Scheduler) -> None:
    """A selector compares capacities as quantities: 1024Mi is at least 1Gi, and 1G is not."""
    amounts = ("1G", "1024Mi", "2Gi")
    driver = drivers.offer([DeviceSpec(f"dev-{n}", capacity={"memory": amount}) for n, amount in enumerate(amounts)])
    enough = f'device.capacity["{driver.name}"].memory.compareTo(quantity("1Gi")) >= 0'

    assert all_matching(scheduler, driver, enough).device_names() == ["dev-1", "dev-2"]


@structured
@pytest.mark.known_bug("arithmetic-changes-a-large-capacity")
@pytest.mark.statements("selector-sees-capacity-as-quantities")
def test_arithmetic_in_a_selector_leaves_the_capacity_as_it_is(drivers: Drivers, scheduler: Scheduler) -> None:
    """A selector that subtracts from a capacity finds it unchanged afterwards, be it 2Gi or 2Pi."""
    driver = drivers.offer([DeviceSpec(unit.lower(), capacity={"memory": f"2{unit}"}) for unit in ("Gi", "Pi")])
    selector = 'X.sub(X).isLessThan(quantity("1")) && X.isGreaterThan(quantity("1"))'

    claim = all_matching(scheduler, driver, selector.replace("X", f'device.capacity["{driver.name}"].memory'))

    assert claim.device_names() == ["gi", "pi"], f"after a subtraction, only {claim.device_names()} had its capacity"


@structured
@pytest.mark.statements("selector-sees-attributes-by-domain", "bare-name-is-in-the-drivers-domain")
def test_attribute_with_a_domain_is_apart_from_the_drivers_own(drivers: Drivers, scheduler: Scheduler) -> None:
    """A name without a domain is the driver's, and the same name in another domain is another attribute."""
    driver = drivers.offer([DeviceSpec(f"dev-{n}", {"x": n, "other.dra.test/x": 1 - n}) for n in (0, 1)])

    claim = all_matching(scheduler, driver, 'device.attributes["other.dra.test"].x == 0')

    assert claim.device_names() == ["dev-1"]


@structured
@pytest.mark.statements("class-selectors-bind-its-requests", "request-selectors-must-all-hold")
def test_every_selector_of_class_and_request_must_hold(drivers: Drivers, scheduler: Scheduler) -> None:
    """A device is allocated only if every selector of the class and of the request is true for it."""
    driver = drivers.offer(having("x", 0, 1, 2, 3, 4))
    no = [f"{driver.attribute('x')} != {number}" for number in range(4)]
    picky = driver.create_class("picky", selectors=no[:2])

    assert scheduler.allocates(Request("main", picky, 1, no[2:])).device_names() == ["dev-4"]


@structured
@pytest.mark.known_bug("all-ignores-the-class")
@pytest.mark.statements("class-selectors-bind-its-requests")
def test_all_means_all_of_the_class(drivers: Drivers, scheduler: Scheduler) -> None:
    """A request for all gets only the devices that its class selects."""
    driver = drivers.offer(having("x", False, True))
    picky = driver.create_class("picky", selectors=[driver.attribute("x")])
    scheduler.wait_caught_up()

    claim = scheduler.allocates(Request("main", picky, ALL), only_on=driver.node)

    assert claim.device_names() != ["dev-0", "dev-1"], "a request for all got a device that is not of its class"
    assert claim.device_names() == ["dev-1"]


@structured
@pytest.mark.statements("selector-with-unknown-field-aborts")
def test_selector_on_a_missing_attribute_stops_allocation(
    drivers: Drivers, scheduler: Scheduler, words: Wording
) -> None:
    """A selector on an attribute that a device lacks is an error, so the pod waits though a later device matches."""
    driver = drivers.offer(having("x", None, 1))

    scheduler.refuses(driver.request(selectors=[f"{driver.attribute('x')} == 1"]), because=words.no_such_attribute)


@structured
@pytest.mark.statements("exact-count-gets-that-many", "requests-get-distinct-devices")
def test_count_is_met_in_full_or_not_at_all(drivers: Drivers, scheduler: Scheduler) -> None:
    """Of three devices, a claim gets exactly two, a second claim for two gets none, and a claim for one the last."""
    driver = drivers.offer(3)

    two = scheduler.allocates(driver.request(count=2))
    scheduler.refuses(driver.request(count=2))
    one = scheduler.allocates(driver.request(count=1))

    assert (len(two.devices()), two.devices() | one.devices()) == (2, driver.devices())


@structured
@pytest.mark.statements("allocation-has-at-most-32-devices")
def test_claim_may_have_32_devices_and_no_more(drivers: Drivers, scheduler: Scheduler, words: Wording) -> None:
    """A request for 33 is not allocated though there are enough, and one for 32 is."""
    driver = drivers.offer(33)

    scheduler.refuses(driver.request(count=33), because=words.too_many_devices)

    assert len(scheduler.allocates(driver.request(count=32)).devices()) == 32


@structured
@pytest.mark.statements("claim-that-can-be-met-is-allocated", "requests-get-distinct-devices")
def test_earlier_request_yields_the_device_that_a_later_one_needs(drivers: Drivers, scheduler: Scheduler) -> None:
    """Requests get distinct devices, and the scheduler finds the one way in which both can be met."""
    driver = drivers.offer(having("x", 0, 1))

    claim = scheduler.allocates(
        driver.request("any"), driver.request("picky", selectors=[f"{driver.attribute('x')} == 0"])
    )

    assert (claim.device_names("any"), claim.device_names("picky")) == (["dev-1"], ["dev-0"])


@structured
@pytest.mark.nodes(2)
@pytest.mark.statements("slice-for-a-node-serves-that-node")
def test_claim_is_not_pieced_together_from_two_nodes(drivers: Drivers, cluster: Cluster, scheduler: Scheduler) -> None:
    """With one device on each of two nodes, a claim for two waits, and one for all gets those of a single node."""
    driver = drivers.offer(1, cluster.nodes[:2])

    scheduler.refuses(driver.request(count=2))
    claim = scheduler.allocates(driver.request(count=ALL))

    assert claim.devices() == {driver.device(0, scheduler.pod_of(claim).node)}


@structured
@pytest.mark.statements("empty-claim-needs-no-device")
def test_claim_without_requests_needs_no_device(ns: Namespace) -> None:
    """A claim with no request is allocated with no device, and its pod runs."""
    claim = ns.create_claim()

    pod = ns.run_pod("user", [claim], [Container("main", [claim])])

    assert (claim.is_allocated(), claim.allocation(), pod.devices()) == (True, [], set())


@structured
@pytest.mark.known_bug("all-ignores-taken-devices")
@pytest.mark.statements("all-fails-if-a-device-is-taken", "all-gets-every-matching-device")
def test_all_waits_while_one_device_is_taken(drivers: Drivers, scheduler: Scheduler, words: Wording) -> None:
    """A request for all is not met with the rest. It gets every device once the taken one is free."""
    driver = drivers.offer(3)
    holder = scheduler.allocates(driver.device_class)

    greedy, refusal = scheduler.decides(driver.request(count=ALL), only_on=driver.node)
    assert refusal, f"a request for all was met while a device was taken: {greedy.device_names()}"
    assert words.says(words.no_fit, refusal)

    scheduler.release(holder)
    scheduler.pod_of(greedy).wait_scheduled()

    assert greedy.devices() == driver.devices()


@structured
@pytest.mark.known_bug("all-of-nothing")
@pytest.mark.statements("all-needs-at-least-one-device")
def test_all_needs_at_least_one_device(drivers: Drivers, scheduler: Scheduler, words: Wording) -> None:
    """A request for all that matches nothing is not met."""
    driver = drivers.offer()

    _, refusal = scheduler.decides(driver.request(count=ALL, selectors=["false"]))

    assert refusal, "a request for all was met with no device"
    assert words.says(words.no_fit, refusal)


@structured
@pytest.mark.statements("match-attribute-needs-one-value", "constraint-binds-its-requests")
def test_constraint_makes_devices_agree(drivers: Drivers, scheduler: Scheduler) -> None:
    """Under matchAttribute, all the devices of a claim have the same value of it, though others come first."""
    driver = drivers.offer(having("numa", 0, 1, 2, 1, 0, 1))
    same = [driver.constraint("numa")]

    claim = scheduler.allocates(driver.request("a"), driver.request("b", count=2), constraints=same)

    assert claim.device_names() == ["dev-1", "dev-3", "dev-5"]


@structured
@pytest.mark.statements("match-attribute-needs-one-value", "all-gets-every-matching-device")
def test_all_is_not_met_by_the_part_that_keeps_a_constraint(drivers: Drivers, scheduler: Scheduler) -> None:
    """A request for all gets nothing if its last device does not agree with the others."""
    driver = drivers.offer(having("numa", 0, 0, 1))

    claim, refusal = scheduler.decides(
        driver.request(count=ALL), constraints=[driver.constraint("numa")], only_on=driver.node
    )

    assert refusal, f"a request for all was met with {claim.device_names()}"


@structured
@pytest.mark.statements("match-attribute-needs-one-value")
def test_every_constraint_of_a_claim_holds(drivers: Drivers, scheduler: Scheduler) -> None:
    """A claim with two constraints gets the devices that agree in both attributes, though others come first."""
    places = [(0, 0), (0, 1), (1, 1), (0, 1)]
    driver = drivers.offer([DeviceSpec(f"dev-{n}", {"numa": numa, "bus": bus}) for n, (numa, bus) in enumerate(places)])
    both = [driver.constraint("numa"), driver.constraint("bus")]

    assert scheduler.allocates(driver.request(count=2), constraints=both).device_names() == ["dev-1", "dev-3"]


@structured
@pytest.mark.parametrize(
    "values",
    [("a", "b", "b"), (False, True, True), tuple(map(SemVer, ("1.0.0", "1.1.0", "1.1.0")))],
    ids=["string", "bool", "version"],
)
@pytest.mark.statements("match-attribute-needs-one-value")
def test_constraint_compares_values_of_every_type(
    drivers: Drivers, scheduler: Scheduler, values: Sequence[str | int | bool | None]
) -> None:
    """Under a constraint, a request for two gets the two devices whose attribute has the same value."""
    driver = drivers.offer(having("x", *values))

    claim = scheduler.allocates(driver.request(count=2), constraints=[driver.constraint("x")])

    assert claim.device_names() == ["dev-1", "dev-2"]


@structured
@pytest.mark.statements("constraint-binds-its-requests")
def test_constraint_binds_only_the_requests_that_it_names(drivers: Drivers, scheduler: Scheduler) -> None:
    """A constraint binds the requests that it names, or all if it names none. The others may differ."""
    driver = drivers.offer(having("numa", 0, 1, 1))
    requests = [driver.request(name) for name in "abc"]

    scheduler.refuses(*requests, constraints=[driver.constraint("numa")])
    claim = scheduler.allocates(*requests, constraints=[driver.constraint("numa", ["a", "b"])])

    assert claim.device_names("c") == ["dev-0"]


@structured
@pytest.mark.statements("match-attribute-needs-the-attribute", "match-attribute-needs-one-type")
def test_constraint_needs_the_attribute_and_the_same_type(drivers: Drivers, scheduler: Scheduler) -> None:
    """Under a constraint, devices that lack the attribute do not agree, and neither do 1 and the string "1"."""
    driver = drivers.offer(having("numa", None, None, 1, "1", True))

    scheduler.refuses(driver.request(count=2), constraints=[driver.constraint("numa")])

    assert scheduler.allocates(driver.request(), constraints=[driver.constraint("numa")]).device_names() == ["dev-2"]


@structured
@pytest.mark.statements("bare-name-is-in-the-drivers-domain")
def test_constraint_in_another_domain_ignores_the_drivers_own_attribute(drivers: Drivers, scheduler: Scheduler) -> None:
    """Devices that agree in an attribute without a domain do not thereby agree in another domain's of that name."""
    names = ["numa", "numa", "other.dra.test/numa", "other.dra.test/numa"]
    driver = drivers.offer([DeviceSpec(f"dev-{n}", {name: 0}) for n, name in enumerate(names)])

    claim = scheduler.allocates(driver.request(count=2), constraints=[Constraint("other.dra.test/numa")])

    assert claim.device_names() == ["dev-2", "dev-3"]


@structured
@pytest.mark.statements("allocation-records-all-configuration", "claim-configuration-keeps-its-requests")
def test_configuration_keeps_its_order_and_scope(ns: Namespace, driver: Driver) -> None:
    """A device gets its class's entries and then its claim's, each in the order written, and none meant for another."""
    tuned = driver.create_class("tuned", config=[driver.config({"n": 1}), driver.config({"n": 2})])
    config = [driver.config({"n": 3}, ["b"]), driver.config({"n": 4}), driver.config({"n": 5}, ["a", "b"])]
    claim = ns.create_claim(Request("a", tuned), Request("b", tuned), config=config)

    pod = ns.run_pod("user", [claim])

    recorded = allocated_config(claim.status())
    assert list(dict.fromkeys(entry.parameters["n"] for entry in recorded)) == [1, 2, 3, 4, 5]
    assert [entry.requests for entry in recorded if entry.parameters["n"] == 3] == [["b"]]
    numbers = {seen.request: [entry["parameters"]["n"] for entry in seen.config] for seen in pod.seen()}
    assert {request: list(dict.fromkeys(found)) for request, found in numbers.items()} == {
        "a": [1, 2, 4, 5],
        "b": [1, 2, 3, 4, 5],
    }


@structured
@pytest.mark.known_bug("class-configuration-unscoped")
@pytest.mark.statements("class-configuration-is-for-its-requests")
def test_configuration_of_a_class_is_only_for_its_requests(ns: Namespace, driver: Driver) -> None:
    """In a claim with two classes, each device gets the configuration of its own class alone."""
    requests = [Request(name, driver.create_class(name, config=[driver.config({"class": name})])) for name in "xy"]

    pod = ns.run_pod("user", [ns.create_claim(*requests)])

    got = {seen.request: [entry["parameters"]["class"] for entry in seen.config] for seen in pod.seen()}
    assert all(name in got[name] for name in "xy")
    assert got == {"x": ["x"], "y": ["y"]}, "a device got the configuration of another request's class"


@structured
@pytest.mark.statements("class-counts-as-it-is-at-allocation")
def test_allocation_keeps_the_configuration_that_its_class_had(drivers: Drivers, scheduler: Scheduler) -> None:
    """Editing a class changes later allocations, and not those already made."""
    driver = drivers.offer()
    tuned = driver.create_class("tuned", config=[driver.config({"edition": 1})], selectors=["true"])
    old = scheduler.allocates(tuned)

    driver.edit_class(tuned, config=[driver.config({"edition": 2})])
    scheduler.wait_caught_up()
    new = scheduler.allocates(tuned)

    editions = [allocated_config(claim.status())[0].parameters for claim in (old, new)]
    assert editions == [{"edition": 1}, {"edition": 2}]


@structured
@pytest.mark.known_bug("configuration-repeated-per-request")
@pytest.mark.statements("allocation-records-all-configuration")
def test_configuration_for_several_requests_is_recorded_once(drivers: Drivers, scheduler: Scheduler) -> None:
    """An entry of a claim's configuration stands once in the allocation, however many requests it names."""
    driver = drivers.offer(3)

    claim = scheduler.allocates(*map(driver.request, "abc"), config=[driver.config({"n": 1}, ["a", "b"])])

    scopes = [entry.requests for entry in allocated_config(claim.status())]
    assert scopes == [["a", "b"]], f"one entry of the configuration was recorded as {scopes}"


@pytest.mark.versions(since="1.35", of="control plane")
@pytest.mark.statements("allocation-records-all-configuration", "class-configuration-is-for-its-requests")
def test_requests_may_share_a_class_with_the_most_configuration(drivers: Drivers, scheduler: Scheduler) -> None:
    """Three requests for a class with 32 entries are met, and each has them all, though an allocation holds only 64."""
    driver = drivers.offer(3)
    configured = driver.create_class("configured", [driver.config({"n": number}) for number in range(32)])

    claim = scheduler.allocates(*(Request(name, configured) for name in "abc"))

    entries = allocated_config(claim.status())
    for name in "abc":
        applied = [each.parameters["n"] for each in entries if not each.requests or name in each.requests]
        assert applied == list(range(32))


@structured
@pytest.mark.hazardous
@pytest.mark.known_bug("huge-version-stops-selectors")
@pytest.mark.statements("selector-sees-attributes-with-their-types")
def test_version_past_64_bits_leaves_other_devices_usable(
    drivers: Drivers, scheduler: Scheduler, objects: Objects, words: Wording
) -> None:
    """A device with a huge number in a version is invalid, or else is no obstacle to a claim for the next device."""
    usual, huge = (having("x", SemVer(f"{major}.0.0"), None) for major in (1, 2**64))
    assert objects.refusal(objects.slice(usual)) == ""
    error = objects.invalidity(objects.slice(huge))
    driver = drivers.offer(usual if error else huge)

    # The bug would stop the pod of `wait_caught_up` too.
    claim = scheduler.submit(driver.request(selectors=[f"!has({driver.attribute('x')})"]))
    refusal = scheduler.wait_answer(scheduler.pod_of(claim), because=words.selector_failed)

    assert not refusal, f"one device's version stopped allocation: {refusal}"
    assert claim.device_names() == ["dev-1"]
    if error:
        assert any("version" in field for field, _ in error.causes), f"the fault is not in the version: {error}"


@structured
@pytest.mark.hazardous
@pytest.mark.disruptive
@pytest.mark.known_bug("sum-of-counts-crashes-the-scheduler")
@pytest.mark.statements("allocation-has-at-most-32-devices")
def test_counts_that_add_up_past_64_bits_are_too_many(
    drivers: Drivers, scheduler: Scheduler, cluster: Cluster, words: Wording
) -> None:
    """The pod of a claim with huge counts is told of the limit, as with any that pass it. The scheduler stays up."""
    driver = drivers.offer(1)
    scheduler.refuses(*(driver.request(name, count=17) for name in "ab"), because=words.too_many_devices)

    with scheduler.risking_a_crash(cluster, *(driver.request(name, count=2**62) for name in "ab")) as pod:
        told = comes_true(lambda: words.too_many_devices in pod.scheduling_refusal())

    scheduler.allocates(driver.device_class)
    assert told, "the pod with huge counts was not told of the limit"


@pytest.mark.versions(since="1.30", until="1.30")
@pytest.mark.statements("vendor-parameters-are-found-by-their-origin")
def test_claim_waits_for_the_translation_of_its_vendors_parameters(
    ns: Namespace, driver: Driver, objects: Objects
) -> None:
    """A claim whose parameters are in a vendor's object is allocated by those that were generated from that object."""
    vendors = {"kind": "ConfigMap", "name": "parameters"}

    def create(kind: str, name: str, **fields: object) -> None:
        objects.create({"apiVersion": "resource.k8s.io/v1alpha2", "kind": kind, "metadata": {"name": name}, **fields})

    def translate(source: Json, count: int) -> None:
        one = {"vendorParameters": {"request": "main"}, "namedResources": {"selector": "true"}}
        requests = [{"driverName": driver.name, "vendorParameters": {"config": []}, "requests": [one] * count}]
        create("ResourceClaimParameters", f"for-{count}", generatedFrom=source, shareable=True, driverRequests=requests)

    translate(vendors | {"name": "other-parameters"}, 1)
    create("ResourceClaim", "claim", spec={"resourceClassName": driver.name, "parametersRef": vendors})
    (claim,) = ns.claims()
    pod = ns.create_pod("user", [claim])
    pod.wait_unschedulable("generated claim parameters")
    throughout("the claim to wait", lambda: not claim.is_allocated(), seconds=2)

    translate(vendors, 2)

    pod.wait_running()
    assert (pod.devices(), len(pod.devices())) == (claim.devices(), 2)
