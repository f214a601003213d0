"""Which devices the scheduler chooses for a claim: selectors, counts, constraints and configuration."""

import pytest

from dra_conformance.testing import Constraint, Container, DeviceSpec, Request, SemVer, comes_true, until

pytestmark = [pytest.mark.allocation, pytest.mark.versions(since="1.31")]

ALL = None


def having(name, *values):
    """A device for each value of the attribute. One whose value is None lacks it."""
    return [DeviceSpec(f"dev-{n}", {} if value is None else {name: value}) for n, value in enumerate(values)]


def all_matching(scheduler, driver, selector):
    """Up to 1.32, a pod that is free to choose may go to a node where all is nothing."""
    return scheduler.allocates(driver.request(count=ALL, selectors=[selector]), only_on=driver.node)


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
def test_selector_on_an_attribute(drivers, scheduler, objects, expression, values, matching):
    """A request for all gets exactly the devices for which its selector is true."""
    driver = drivers.offer(having("x", *values))
    selector = expression.replace("X", driver.attribute("x"))
    refusal = objects.refusal(objects.claim(driver.request(selectors=[selector])))
    assert not refusal, f"the selector was refused: {refusal}"

    claim = all_matching(scheduler, driver, selector)

    assert claim.devices() == {driver.device(index) for index in matching}


def test_selector_compares_capacities_as_quantities(drivers, scheduler):
    """A selector compares capacities as quantities: 1024Mi is at least 1Gi, and 1G is not."""
    amounts = ("1G", "1024Mi", "2Gi")
    driver = drivers.offer([DeviceSpec(f"dev-{n}", capacity={"memory": amount}) for n, amount in enumerate(amounts)])
    enough = f'device.capacity["{driver.name}"].memory.compareTo(quantity("1Gi")) >= 0'

    assert all_matching(scheduler, driver, enough).device_names() == ["dev-1", "dev-2"]


@pytest.mark.known_bug("arithmetic-changes-a-large-capacity")
def test_arithmetic_in_a_selector_leaves_the_capacity_as_it_is(drivers, scheduler):
    """A selector that subtracts from a capacity finds it unchanged afterwards, be it 2Gi or 2Pi."""
    driver = drivers.offer([DeviceSpec(unit.lower(), capacity={"memory": f"2{unit}"}) for unit in ("Gi", "Pi")])
    selector = 'X.sub(X).isLessThan(quantity("1")) && X.isGreaterThan(quantity("1"))'

    claim = all_matching(scheduler, driver, selector.replace("X", f'device.capacity["{driver.name}"].memory'))

    assert claim.device_names() == ["gi", "pi"], f"after a subtraction, only {claim.device_names()} had its capacity"


def test_attribute_with_a_domain_is_apart_from_the_drivers_own(drivers, scheduler):
    """A name without a domain is the driver's, and the same name in another domain is another attribute."""
    driver = drivers.offer([DeviceSpec(f"dev-{n}", {"x": n, "other.dra.test/x": 1 - n}) for n in (0, 1)])

    claim = all_matching(scheduler, driver, 'device.attributes["other.dra.test"].x == 0')

    assert claim.device_names() == ["dev-1"]


def test_every_selector_of_class_and_request_must_hold(drivers, scheduler):
    """A device is allocated only if every selector of the class and of the request is true for it."""
    driver = drivers.offer(having("x", 0, 1, 2, 3, 4))
    no = [f"{driver.attribute('x')} != {number}" for number in range(4)]
    picky = driver.create_class("picky", selectors=no[:2])

    assert scheduler.allocates(Request("main", picky, 1, no[2:])).device_names() == ["dev-4"]


@pytest.mark.known_bug("all-ignores-the-class")
def test_all_means_all_of_the_class(drivers, scheduler):
    """A request for all gets only the devices that its class selects."""
    driver = drivers.offer(having("x", False, True))
    picky = driver.create_class("picky", selectors=[driver.attribute("x")])
    scheduler.release(scheduler.allocates(picky))

    claim = scheduler.allocates(Request("main", picky, ALL), only_on=driver.node)

    assert claim.device_names() != ["dev-0", "dev-1"], "a request for all got a device that is not of its class"
    assert claim.device_names() == ["dev-1"]


def test_selector_on_a_missing_attribute_stops_allocation(drivers, scheduler, words):
    """A selector on an attribute that a device lacks is an error, so the pod waits though a later device matches."""
    driver = drivers.offer(having("x", None, 1))

    scheduler.refuses(driver.request(selectors=[f"{driver.attribute('x')} == 1"]), because=words.no_such_attribute)


def test_count_is_met_in_full_or_not_at_all(drivers, scheduler):
    """Of three devices, a claim gets exactly two, a second claim for two gets none, and a claim for one the last."""
    driver = drivers.offer(3)

    two = scheduler.allocates(driver.request(count=2))
    scheduler.refuses(driver.request(count=2))
    one = scheduler.allocates(driver.request(count=1))

    assert (len(two.devices()), two.devices() | one.devices()) == (2, driver.devices())


def test_claim_may_have_32_devices_and_no_more(drivers, scheduler, words):
    """A request for 33 is not allocated though there are enough, and one for 32 is."""
    driver = drivers.offer(33)

    scheduler.refuses(driver.request(count=33), because=words.too_many_devices)

    assert len(scheduler.allocates(driver.request(count=32)).devices()) == 32


def test_earlier_request_yields_the_device_that_a_later_one_needs(drivers, scheduler):
    """Requests get distinct devices, and the scheduler finds the one way in which both can be met."""
    driver = drivers.offer(having("x", 0, 1))

    claim = scheduler.allocates(
        driver.request("any"), driver.request("picky", selectors=[f"{driver.attribute('x')} == 0"])
    )

    assert (claim.device_names("any"), claim.device_names("picky")) == (["dev-1"], ["dev-0"])


@pytest.mark.nodes(2)
def test_claim_is_not_pieced_together_from_two_nodes(drivers, cluster, scheduler):
    """With one device on each of two nodes, a claim for two waits, and one for all gets those of a single node."""
    driver = drivers.offer(1, cluster.nodes[:2])

    scheduler.refuses(driver.request(count=2))
    claim = scheduler.allocates(driver.request(count=ALL))

    assert claim.devices() == {driver.device(0, scheduler.pod_of(claim).node)}


def test_claim_without_requests_needs_no_device(ns):
    """A claim with no request is allocated with no device, and its pod runs."""
    claim = ns.create_claim()

    pod = ns.run_pod("user", [claim], [Container("main", [claim])])

    assert (claim.is_allocated(), claim.allocation(), pod.devices()) == (True, [], set())


@pytest.mark.known_bug("all-ignores-taken-devices")
def test_all_waits_while_one_device_is_taken(drivers, scheduler, words):
    """A request for all is not met with the rest. It gets every device once the taken one is free."""
    driver = drivers.offer(3)
    holder = scheduler.allocates(driver.device_class)

    greedy, refusal = scheduler.answers(driver.request(count=ALL), only_on=driver.node)
    assert refusal, f"a request for all was met while a device was taken: {greedy.device_names()}"
    assert words.says(words.no_fit, refusal)

    scheduler.release(holder)
    scheduler.pod_of(greedy).wait_scheduled()

    assert greedy.devices() == driver.devices()


@pytest.mark.known_bug("all-of-nothing")
def test_all_needs_at_least_one_device(drivers, scheduler, words):
    """A request for all that matches nothing is not met."""
    driver = drivers.offer()
    scheduler.allocates(driver.device_class)

    _, refusal = scheduler.answers(driver.request(count=ALL, selectors=["false"]))

    assert refusal, "a request for all was met with no device"
    assert words.says(words.no_fit, refusal)


def test_constraint_makes_devices_agree(drivers, scheduler):
    """Under matchAttribute, all the devices of a claim have the same value of it, though others come first."""
    driver = drivers.offer(having("numa", 0, 1, 2, 1, 0, 1))
    same = [driver.constraint("numa")]

    claim = scheduler.allocates(driver.request("a"), driver.request("b", count=2), constraints=same)

    assert claim.device_names() == ["dev-1", "dev-3", "dev-5"]


def test_every_constraint_of_a_claim_holds(drivers, scheduler):
    """A claim with two constraints gets the devices that agree in both attributes, though others come first."""
    places = [(0, 0), (0, 1), (1, 1), (0, 1)]
    driver = drivers.offer([DeviceSpec(f"dev-{n}", {"numa": numa, "bus": bus}) for n, (numa, bus) in enumerate(places)])
    both = [driver.constraint("numa"), driver.constraint("bus")]

    assert scheduler.allocates(driver.request(count=2), constraints=both).device_names() == ["dev-1", "dev-3"]


@pytest.mark.parametrize(
    "values",
    [("a", "b", "b"), (False, True, True), tuple(map(SemVer, ("1.0.0", "1.1.0", "1.1.0")))],
    ids=["string", "bool", "version"],
)
def test_constraint_compares_values_of_every_type(drivers, scheduler, values):
    """Under a constraint, a request for two gets the two devices whose attribute has the same value."""
    driver = drivers.offer(having("x", *values))

    claim = scheduler.allocates(driver.request(count=2), constraints=[driver.constraint("x")])

    assert claim.device_names() == ["dev-1", "dev-2"]


def test_constraint_binds_only_the_requests_that_it_names(drivers, scheduler):
    """A constraint binds the requests that it names, or all if it names none. The others may differ."""
    driver = drivers.offer(having("numa", 0, 1, 1))
    requests = [driver.request(name) for name in "abc"]

    scheduler.refuses(*requests, constraints=[driver.constraint("numa")])
    claim = scheduler.allocates(*requests, constraints=[driver.constraint("numa", ["a", "b"])])

    assert claim.device_names("c") == ["dev-0"]


def test_constraint_needs_the_attribute_and_the_same_type(drivers, scheduler):
    """Under a constraint, devices that lack the attribute do not agree, and neither do 1 and the string "1"."""
    driver = drivers.offer(having("numa", None, None, 1, "1", True))

    scheduler.refuses(driver.request(count=2), constraints=[driver.constraint("numa")])

    assert scheduler.allocates(driver.request(), constraints=[driver.constraint("numa")]).device_names() == ["dev-2"]


def test_constraint_in_another_domain_ignores_the_drivers_own_attribute(drivers, scheduler):
    """Devices that agree in an attribute without a domain do not thereby agree in another domain's of that name."""
    names = ["numa", "numa", "other.dra.test/numa", "other.dra.test/numa"]
    driver = drivers.offer([DeviceSpec(f"dev-{n}", {name: 0}) for n, name in enumerate(names)])

    claim = scheduler.allocates(driver.request(count=2), constraints=[Constraint("other.dra.test/numa")])

    assert claim.device_names() == ["dev-2", "dev-3"]


def test_configuration_keeps_its_order_and_scope(ns, driver):
    """A device gets its class's entries and then its claim's, each in the order written, and none meant for another."""
    tuned = driver.create_class("tuned", config=[driver.config({"n": 1}), driver.config({"n": 2})])
    config = [driver.config({"n": 3}, ["b"]), driver.config({"n": 4}), driver.config({"n": 5}, ["a", "b"])]
    claim = ns.create_claim(Request("a", tuned), Request("b", tuned), config=config)

    pod = ns.run_pod("user", [claim])

    numbers = {seen.request: [entry["parameters"]["n"] for entry in seen.config] for seen in pod.seen()}
    assert {request: list(dict.fromkeys(found)) for request, found in numbers.items()} == {
        "a": [1, 2, 4, 5],
        "b": [1, 2, 3, 4, 5],
    }


@pytest.mark.known_bug("class-configuration-unscoped")
def test_configuration_of_a_class_is_only_for_its_requests(ns, driver):
    """In a claim with two classes, each device gets the configuration of its own class alone."""
    requests = [Request(name, driver.create_class(name, config=[driver.config({"class": name})])) for name in "xy"]

    pod = ns.run_pod("user", [ns.create_claim(*requests)])

    got = {seen.request: [entry["parameters"]["class"] for entry in seen.config] for seen in pod.seen()}
    assert all(name in got[name] for name in "xy")
    assert got == {"x": ["x"], "y": ["y"]}, "a device got the configuration of another request's class"


def test_allocation_keeps_the_configuration_that_its_class_had(drivers, scheduler):
    """Editing a class changes later allocations, and not those already made."""
    driver = drivers.offer()
    tuned = driver.create_class("tuned", config=[driver.config({"edition": 1})], selectors=["true"])
    old = scheduler.allocates(tuned)

    driver.edit_class(tuned, config=[driver.config({"edition": 2})])
    scheduler.allocates(driver.create_class("later"))  # So the scheduler has seen the edit.
    new = scheduler.allocates(tuned)

    editions = [claim.status()["allocation"]["devices"]["config"][0]["opaque"]["parameters"] for claim in (old, new)]
    assert editions == [{"edition": 1}, {"edition": 2}]


@pytest.mark.known_bug("configuration-repeated-per-request")
def test_configuration_for_several_requests_is_recorded_once(drivers, scheduler):
    """An entry of a claim's configuration stands once in the allocation, however many requests it names."""
    driver = drivers.offer(3)

    claim = scheduler.allocates(*map(driver.request, "abc"), config=[driver.config({"n": 1}, ["a", "b"])])

    scopes = [entry["requests"] for entry in claim.status()["allocation"]["devices"]["config"]]
    assert scopes == [["a", "b"]], f"one entry of the configuration was recorded as {scopes}"


@pytest.mark.hazardous
@pytest.mark.known_bug("huge-version-stops-selectors")
def test_version_past_64_bits_leaves_other_devices_usable(drivers, scheduler, objects, words):
    """A device with a huge number in a version is invalid, or else is no obstacle to a claim for the next device."""
    driver = drivers.offer(0)
    published = driver.pools.publish(having("x", SemVer("1.0.0")))

    with objects.unless_invalid():
        published.change(having("x", SemVer(f"{2**64}.0.0"), None))
        pod = scheduler.pod_of(scheduler.submit(driver.request(selectors=[f"!has({driver.attribute('x')})"])))
        until("an answer", lambda: pod.is_scheduled() or words.selector_failed in pod.scheduling_refusal())

        assert pod.is_scheduled(), f"one device's version stopped allocation: {pod.scheduling_refusal()}"


@pytest.mark.hazardous
@pytest.mark.disruptive
@pytest.mark.known_bug("sum-of-counts-crashes-the-scheduler")
def test_counts_that_add_up_past_64_bits_are_too_many(drivers, scheduler, cluster, words):
    """The pod of a claim with huge counts is told of the limit, as with any that pass it. The scheduler stays up."""
    driver = drivers.offer(1)
    scheduler.refuses(*(driver.request(name, count=17) for name in "ab"), because=words.too_many_devices)

    pod = scheduler.pod_of(scheduler.submit(*(driver.request(name, count=2**62) for name in "ab")))
    try:
        told = comes_true(lambda: words.too_many_devices in pod.scheduling_refusal())
    finally:
        with cluster.stopped("kube-scheduler"):  # One that has crashed would else come back ever more slowly.
            pod.delete()

    scheduler.allocates(driver.device_class)
    assert told, "the pod with huge counts was not told of the limit"
