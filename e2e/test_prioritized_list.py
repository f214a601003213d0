"""Requests with alternatives."""

from collections import Counter

import pytest

from dra_conformance.testing import (
    Cluster,
    Container,
    DeviceSpec,
    Driver,
    Drivers,
    FirstAvailable,
    Namespace,
    Pod,
    Pool,
    Request,
    Scheduler,
    Wording,
    allocated_config,
)

pytestmark = [pytest.mark.prioritized_list, pytest.mark.gates(DRAPrioritizedList=True)]


def impossible(driver: Driver) -> Request:
    return driver.request("impossible", selectors=["false"])


def configured(pod: Pod, container: str = "main") -> list[str]:
    return [entry["parameters"]["for"] for seen in pod.seen(container) for entry in seen.config]


@pytest.mark.statements(
    "alternatives-are-tried-in-order", "exactly-one-alternative-is-met", "result-names-the-alternative"
)
def test_first_alternative_that_fits_is_chosen(drivers: Drivers, scheduler: Scheduler) -> None:
    """A request gets its first alternative that fits, and the results name both. When none fits, the pod waits."""
    driver = drivers.offer(3)
    choice = FirstAvailable("main", [driver.request("four", 4), driver.request("two", 2), driver.request("one", 1)])

    first, second = scheduler.allocates(choice), scheduler.allocates(choice)

    assert [result.request for result in first.allocation()] == ["main/two"] * 2
    assert [result.request for result in second.allocation()] == ["main/one"]
    scheduler.refuses(choice)


@pytest.mark.statements("configuration-follows-the-alternative")
def test_only_the_chosen_alternatives_configuration_applies(ns: Namespace, driver: Driver) -> None:
    """The container gets what is meant for the request and for the chosen alternative, and nothing else."""
    choice = FirstAvailable("main", [impossible(driver), driver.request("chosen"), driver.request("spare")])
    scopes = ["main", "main/impossible", "main/chosen", "main/spare"]
    claim = ns.create_claim(choice, config=[driver.config({"for": scope}, [scope]) for scope in scopes])

    pod = ns.run_pod("user", [claim])

    assert pod.devices() == claim.devices("main/chosen")
    assert configured(pod) == ["main", "main/chosen"]
    # The allocation may keep the entries of the other alternatives, but only with their own scopes.
    recorded = {entry.parameters["for"]: entry.requests for entry in allocated_config(claim.status())}
    for scope in ("main", "main/chosen"):
        assert recorded.pop(scope) in ([scope], [])
    assert recorded == {scope: [scope] for scope in recorded}


@pytest.mark.statements("constraint-binds-its-requests")
def test_constraint_can_rule_out_an_alternative(drivers: Drivers, scheduler: Scheduler) -> None:
    """An alternative that fits by itself is passed over if its device would not agree with another request's."""
    kinds = {"nic": 1, "large": 0, "small": 1}
    driver = drivers.offer([DeviceSpec(kind, {"kind": kind, "numa": numa}) for kind, numa in kinds.items()])
    nic, large, small = (driver.request(kind, selectors=[f'{driver.attribute("kind")} == "{kind}"']) for kind in kinds)

    claim = scheduler.allocates(nic, FirstAvailable("gpu", [large, small]), constraints=[driver.constraint("numa")])

    assert claim.device_names() == ["nic", "small"]


@pytest.mark.parametrize(
    ("named", "chosen"), [("gpu", "near"), ("gpu/far", "near"), ("gpu/near", "far")], ids=["both", "first", "second"]
)
@pytest.mark.statements("constraint-on-request-binds-any-alternative", "constraint-on-alternative-binds-only-it")
def test_constraint_binds_the_alternatives_that_it_names(
    drivers: Drivers, scheduler: Scheduler, named: str, chosen: str
) -> None:
    """A constraint that names a request binds all its alternatives. One that names an alternative binds only that."""
    kinds = {"nic": 1, "far": 0, "near": 1}
    driver = drivers.offer([DeviceSpec(kind, {"kind": kind, "numa": numa}) for kind, numa in kinds.items()])
    nic, far, near = (driver.request(kind, selectors=[f'{driver.attribute("kind")} == "{kind}"']) for kind in kinds)
    constraint = driver.constraint("numa", ["nic", named])

    claim = scheduler.allocates(nic, FirstAvailable("gpu", [far, near]), constraints=[constraint])

    assert claim.device_names() == [chosen, "nic"]


@pytest.mark.kube_scheduler
@pytest.mark.nodes(2)
@pytest.mark.versions(since="1.35", of="control plane")
@pytest.mark.statements("node-with-earlier-alternatives-is-preferred", "ranks-of-alternatives-are-summed")
def test_pod_goes_where_its_requests_together_get_the_best_alternatives(
    drivers: Drivers, scheduler: Scheduler, cluster: Cluster
) -> None:
    """A pod goes to the node where six requests get their first choice, not to the one where the last does."""
    driver = drivers.offer(0)
    nodes = cluster.nodes[:2]
    for side, node in enumerate(nodes):
        driver.pools.publish([DeviceSpec(f"dev-{n}", {"side": side}) for n in range(7)], Pool(f"side-{side}", node))
    scheduler.wait_caught_up()

    def preferring(side: int, name: str) -> FirstAvailable:
        # With so long a way from first to last, no other score of the scheduler outweighs this one.
        best = driver.request("best", selectors=[f"{driver.attribute('side')} == {side}"])
        between = [driver.request(f"none-{n}", selectors=["false"]) for n in range(6)]
        return FirstAvailable(name, [best, *between, driver.request("any")])

    for side, node in enumerate(nodes):
        claim = scheduler.allocates(*(preferring(side, f"most-{n}") for n in range(6)), preferring(1 - side, "last"))

        assert scheduler.pod_of(claim).node == node
        scheduler.release(claim)


@pytest.mark.statements("configuration-follows-the-alternative", "result-names-the-alternative")
def test_each_container_gets_its_own_requests_alternative(ns: Namespace, driver: Driver, other_driver: Driver) -> None:
    """With two drivers, a container that names one request gets that one's device and configuration alone."""
    owners = {"a": driver, "b": other_driver}
    claim = ns.create_claim(
        *(FirstAvailable(name, [impossible(owner), owner.request("chosen")]) for name, owner in owners.items()),
        config=[owner.config({"for": name}, [name]) for name, owner in owners.items()],
    )

    pod = ns.run_pod("user", [claim], [Container(name, [claim.only(name)]) for name in owners])

    assert allocated_config(claim.status()) == [owner.config({"for": name}, [name]) for name, owner in owners.items()]
    for name in owners:
        assert (pod.devices(name), configured(pod, name)) == (claim.devices(f"{name}/chosen"), [name])


@pytest.mark.old_api
@pytest.mark.versions(until="1.37")
@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
@pytest.mark.statements("alternatives-are-tried-in-order", "versions-are-views-of-one-object")
def test_alternatives_written_through_a_beta_version_work(ns: Namespace, drivers: Drivers, version: str) -> None:
    """A request with alternatives that was written through a beta API falls back to its second choice."""
    driver = drivers.offer()
    template = ns.create_template(
        FirstAvailable("main", [impossible(driver), driver.request("chosen")]), through=version
    )

    pod = ns.create_parked_pod("user", [template])
    pod.wait_scheduled()

    assert [result.request for result in pod.claim(template).allocation()] == ["main/chosen"]


@pytest.mark.known_bug("all-fails-as-an-alternative")
@pytest.mark.statements("alternative-has-its-own-terms", "all-gets-every-matching-device")
def test_all_works_as_a_later_alternative(drivers: Drivers, scheduler: Scheduler) -> None:
    """An alternative that asks for all devices gets every matching one, though it is not the first alternative."""
    driver = drivers.offer(3)

    claim, refusal = scheduler.decides(FirstAvailable("main", [impossible(driver), driver.request("all", None)]))

    got = refusal or claim.device_names()
    assert got == ["dev-0", "dev-1", "dev-2"], f"all as a later alternative did not get all: {got}"


@pytest.mark.known_bug("all-under-a-constraint-ends-the-search")
@pytest.mark.statements("alternatives-are-tried-in-order", "claim-that-can-be-met-is-allocated")
def test_constraint_can_rule_out_an_alternative_for_all(drivers: Drivers, scheduler: Scheduler) -> None:
    """An alternative that asks for all devices is passed over if they do not agree as a constraint demands."""
    driver = drivers.offer([DeviceSpec(f"dev-{numa}", {"numa": numa}) for numa in range(2)])
    choice = FirstAvailable("main", [driver.request("all", None), driver.request("one")])

    claim, refusal = scheduler.decides(choice, constraints=[driver.constraint("numa")])

    assert not refusal, f"the next alternative was not tried: {refusal}"
    assert [result.request for result in claim.allocation()] == ["main/one"]


@pytest.mark.versions(since="1.34", of="control plane")
@pytest.mark.statements("allocation-has-at-most-32-devices", "alternatives-are-tried-in-order")
def test_alternative_is_passed_over_if_the_claim_would_have_too_many_devices(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, words: Wording
) -> None:
    """Each claim of a pod gets the first alternatives that keep it within 32 devices, if there are such."""
    driver = drivers.offer(100)

    def of(name: str, *counts: int) -> FirstAvailable:
        return FirstAvailable(name, [driver.request(f"for-{count}", count) for count in counts])

    scheduler.refuses(of("a", 18, 17), of("b", 16, 17), because=words.too_many_devices)
    claims = [
        ns.create_claim(driver.request("a", 20), of("b", 33, 13, 12, 11), name="later"),
        ns.create_claim(of("a", 13, 12, 11), driver.request("b", 20), name="earlier"),
        ns.create_claim(of("a", 13, 12), of("b", 21, 20), name="both"),
    ]

    assert scheduler.decides_on(claims) == ""
    assert [Counter(result.request for result in claim.allocation()) for claim in claims] == [
        {"a": 20, "b/for-12": 12},
        {"a/for-12": 12, "b": 20},
        {"a/for-12": 12, "b/for-20": 20},
    ]
