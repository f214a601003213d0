"""Tainted devices, tolerations and eviction.

The scheduler of 1.36.2 crashes if any slice or class changes while a rule exists, so the tests of rules are hazardous.
"""

import uuid
from collections.abc import Callable

import pytest

from dra_conformance.testing import (
    UNPREPARE,
    Device,
    DeviceSpec,
    Driver,
    Drivers,
    FirstAvailable,
    Json,
    Namespace,
    Pod,
    Pool,
    Request,
    Scheduler,
    Trip,
    Wording,
    comes_true,
    throughout,
    until,
)
from dra_conformance.testing.taints import Taints

pytestmark = [pytest.mark.taints, pytest.mark.gates(DRADeviceTaints=True)]

KEY = "dra.test/taint"

in_a_group = pytest.mark.gates(GenericWorkload=True, DRAWorkloadResourceClaims=True)
tolerations_reach_the_controller = pytest.mark.versions(since="1.35", of="control plane")  # See tolerated-taint-evicts.
wherever_rules_are_on = pytest.mark.parametrize(
    "rules",
    [
        pytest.param(None, id="with-taints", marks=pytest.mark.versions(until="1.34")),
        pytest.param(None, id="own-gate", marks=pytest.mark.gates(DRADeviceTaintRules=True)),
    ],
)


Taint = Callable[[], None]
Tainting = Callable[..., tuple[Taint, list[Pod]]]


def device(name: str, effect: str | None = None) -> DeviceSpec:
    return DeviceSpec(
        name, {"name": name}, {"taints": [{"key": KEY, "value": "hot", "effect": effect}] if effect else []}
    )


def tolerating(driver: Driver, name: str = "tainted", **toleration: str) -> Request:
    selector = f'{driver.attribute("name")} == "{name}"'
    return driver.request(selectors=[selector], tolerations=[{"key": KEY, "value": "hot"} | toleration])


def only(devices: set[Device]) -> Device:
    (found,) = devices
    return found


def for_seconds(seconds: int) -> Json:
    return {"key": KEY, "effect": "NoExecute", "tolerationSeconds": seconds}


def refusal_by_a_rule(scheduler: Scheduler, driver: Driver) -> str:
    """Ask for the driver's only device until the scheduler has seen the rule for it.

    The caller has called `wait_caught_up` before it created the rule, since a new slice may now crash the scheduler.
    """
    answers: list[str] = []

    def refused() -> str:
        claim = scheduler.submit(driver.device_class)
        refusal = scheduler.wait_answer(scheduler.pod_of(claim))
        answers.append(refusal or str(claim.device_names()))
        scheduler.release(claim)
        return refusal

    assert comes_true(refused), f"the device was allocated again and again in spite of the rule: {answers[-1]}"
    return answers[-1]


def assert_evicted(pod: Pod) -> None:
    """Call it while unprepare is held, which keeps the pod there to be read."""
    until(f"{pod} to be evicted", pod.is_leaving)
    assert pod.condition("DisruptionTarget")["reason"] == "DeletionByDeviceTaintManager"


@pytest.mark.parametrize(
    "effect",
    [
        "NoSchedule",
        "NoExecute",
    ],
)
@pytest.mark.statements(
    "no-schedule-taint-keeps-a-device-from-claims",
    "no-execute-taint-keeps-a-device-from-claims",
    "taint-that-ends-has-no-more-effect",
)
def test_tainted_device_is_not_allocated(drivers: Drivers, scheduler: Scheduler, effect: str) -> None:
    """The scheduler passes over a tainted device, even if it is the last, and allocates it when the taint has gone."""
    driver = drivers.offer(0)
    published = driver.pools.publish([device("tainted", effect), device("clean")])

    assert scheduler.allocates(driver.device_class).device_names() == ["clean"]
    waiting = scheduler.holds_back(driver.device_class)

    published.change([device("tainted"), device("clean")])
    scheduler.pod_of(waiting).wait_scheduled()
    assert waiting.device_names() == ["tainted"]


@pytest.mark.known_bug("tolerated-taint-evicts")
@pytest.mark.statements("toleration-without-seconds-lasts", "no-execute-taint-evicts")
def test_pod_that_tolerates_no_execute_is_not_evicted(ns: Namespace, drivers: Drivers) -> None:
    """A pod that tolerates its device's NoExecute taint runs on, while one that does not is evicted."""
    driver = drivers.start(devices=0)
    published = driver.pools.publish([device("tainted", "NoExecute"), device("clean")])
    victim = ns.run_pod("victim", [ns.create_claim(driver.device_class, name="clean")])
    claim = ns.create_claim(tolerating(driver, effect="NoExecute"))
    tolerant = ns.create_pod("tolerant", [claim])
    until("the tolerant pod to start or go", lambda: tolerant.is_leaving() or tolerant.started_containers())

    published.change([device("tainted", "NoExecute"), device("clean", "NoExecute")])
    victim.wait_gone()

    assert not tolerant.is_leaving(), "a pod was evicted for a taint that it tolerates"
    assert tolerant.devices_now() == claim.devices()


@pytest.mark.parametrize(
    "fields",
    [
        pytest.param({}, id="ordinary"),
        pytest.param(
            {"adminAccess": True},
            id="admin-access",
            marks=[pytest.mark.gates(DRAAdminAccess=True), pytest.mark.statements("taints-apply-to-admin-access")],
        ),
    ],
)
@pytest.mark.statements("taints-apply-to-requests-for-all")
def test_all_needs_a_toleration_if_one_device_is_tainted(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, fields: Json
) -> None:
    """A request for all is not met with the untainted devices, even for admin access. With a toleration it gets all."""
    driver = drivers.offer([device("clean"), device("tainted", "NoSchedule")])
    ns.allow_admin_access()

    scheduler.refuses(driver.request(count=None, **fields))

    claim = scheduler.allocates(driver.request(count=None, tolerations=[{"operator": "Exists"}], **fields))
    assert claim.devices() == driver.devices()


@pytest.mark.gates(DRAPrioritizedList=True)
@pytest.mark.statements("toleration-belongs-to-its-request", "taints-apply-to-requests-for-all")
def test_each_alternative_has_tolerations_of_its_own(drivers: Drivers, scheduler: Scheduler) -> None:
    """An alternative for all that fails on a taint gives its devices back, and the next gets them by its toleration."""
    driver = drivers.offer([device("clean"), device("tainted", "NoSchedule")])
    lenient = driver.request("lenient", 2, tolerations=[{"operator": "Exists"}])

    claim, refusal = scheduler.decides(FirstAvailable("main", [driver.request("strict", None), lenient]))

    assert not refusal, f"the devices of an alternative that failed were not given back: {refusal}"
    assert [result.request for result in claim.allocation()] == ["main/lenient"] * 2


@pytest.mark.statements(
    "no-execute-taint-evicts", "evicted-pod-is-a-disruption-target", "eviction-is-an-ordinary-deletion"
)
def test_taint_on_any_device_of_a_claim_evicts_its_pod(ns: Namespace, drivers: Drivers) -> None:
    """A pod with two devices is evicted, and told why, when only the later one gets a NoExecute taint."""
    driver = drivers.start(devices=0)
    published = driver.pools.publish([device("a"), device("b")])
    pod = ns.run_pod("user", [ns.create_claim(driver.request(count=2))])

    with driver.holding(UNPREPARE):
        published.change([device("a"), device("b", "NoExecute")])

        assert_evicted(pod)


@pytest.fixture
def tainting(ns: Namespace, drivers: Drivers, scheduler: Scheduler) -> Tainting:
    """Schedules a pod for each list of tolerations, and a witness with none. Gives what taints all their devices."""
    driver = drivers.offer(0)

    def schedule(*tolerations: list[Json]) -> tuple[Taint, list[Pod]]:
        names = [f"dev-{number}" for number in range(len(tolerations) + 1)]
        published = driver.pools.publish(names)
        *pods, witness = (
            scheduler.pod_of(scheduler.allocates(driver.request(tolerations=each))) for each in (*tolerations, [])
        )

        def taint() -> None:
            taints = [{"key": KEY, "effect": "NoExecute"}]
            published.change([DeviceSpec(name, fields={"taints": taints}) for name in names])
            witness.wait_gone()  # So the controller has seen the taint.

        return taint, pods

    return schedule


@tolerations_reach_the_controller
@pytest.mark.known_bug("toleration-without-effect-evicts")
@pytest.mark.statements("toleration-without-effect-matches-all")
def test_toleration_without_an_effect_spares_its_pod(tainting: Tainting) -> None:
    """A toleration that names no effect matches NoExecute, as one does that names it."""
    taint, (explicit, implicit) = tainting([{"key": KEY, "effect": "NoExecute"}], [{"key": KEY}])

    taint()

    throughout("the pod that tolerates NoExecute to stay", lambda: not explicit.is_leaving(), seconds=2)
    assert not implicit.is_leaving(), "a pod was evicted though it tolerates every effect"


@tolerations_reach_the_controller
@pytest.mark.known_bug("huge-toleration-evicts")
@pytest.mark.statements("toleration-seconds-delay-eviction")
def test_longest_toleration_does_not_run_out(tainting: Tainting) -> None:
    """A pod that tolerates a taint for the most seconds that the API takes stays, as one does that has an hour."""
    taint, (hourly, lasting) = tainting([for_seconds(3600)], [for_seconds(2**63 - 1)])

    taint()

    throughout("the pod that has an hour to stay", lambda: not hourly.is_leaving(), seconds=2)
    assert not lasting.is_leaving(), "a pod was evicted at once though it has the longest toleration"


@pytest.mark.known_bug("tainted-claim-takes-new-pods")
@pytest.mark.statements("tainted-claim-takes-no-new-pod")
def test_claim_with_a_tainted_device_takes_no_new_pod(ns: Namespace, drivers: Drivers, scheduler: Scheduler) -> None:
    """While a device of an allocated claim has a NoExecute taint, the scheduler places no further pod of that claim."""
    driver = drivers.offer(0)
    published = driver.pools.publish([device("dev")])
    claim = scheduler.allocates(driver.device_class)
    claim.reserve({"apiGroup": "dra.test", "resource": "keepers", "name": "keeper", "uid": str(uuid.uuid4())})
    published.change([device("dev", "NoExecute")])
    scheduler.pod_of(claim).wait_gone()
    scheduler.wait_caught_up()

    late = ns.create_parked_pod("late", [claim])

    def answers() -> set[str]:  # From its history, since a pod that is placed is evicted at once.
        conditions = (each for revision in late.revisions() for each in revision.status.get("conditions", []))
        return {each["status"] for each in conditions if each["type"] == "PodScheduled"}

    placed = "True" in until("the scheduler to answer", answers)
    assert not placed, "a new pod was placed on a claim whose device has a NoExecute taint"


@wherever_rules_are_on
@pytest.mark.hazardous
@pytest.mark.known_bug("scheduler-misreads-taint-rules")
@pytest.mark.statements("taint-rule-acts-like-a-slice-taint")
def test_rule_keeps_a_device_from_being_allocated(
    drivers: Drivers, scheduler: Scheduler, rules: None, words: Wording
) -> None:
    """A device that was allocated before is refused once the scheduler has seen a NoSchedule rule for it."""
    driver = drivers.offer(1)
    scheduler.release(scheduler.allocates(driver.device_class))
    scheduler.wait_caught_up()

    driver.pools.taint(driver.device(), "NoSchedule")

    assert words.says(words.no_fit, refusal_by_a_rule(scheduler, driver))


@wherever_rules_are_on
@pytest.mark.hazardous
@pytest.mark.disruptive  # The fault taints every device of the cluster.
@pytest.mark.known_bug("rule-without-selector-taints-all", "scheduler-misreads-taint-rules")
@pytest.mark.statements("taint-rule-without-selector-selects-none")
def test_rule_without_a_selector_taints_nothing(drivers: Drivers, scheduler: Scheduler, rules: None) -> None:
    """A device is allocated as before, once the scheduler has seen a NoSchedule rule that has no selector."""
    driver, marker = drivers.offer(2), drivers.offer(1)
    scheduler.allocates(driver.device_class)
    scheduler.release(scheduler.allocates(marker.device_class))
    scheduler.wait_caught_up()

    driver.pools.taint(None, "NoSchedule")
    marker.pools.taint(marker.device(), "NoSchedule")
    refusal_by_a_rule(scheduler, marker)  # So it has seen both.
    refusal = scheduler.wait_answer(scheduler.pod_of(scheduler.submit(driver.device_class)))

    assert not refusal, f"a rule without a selector tainted a device: {refusal}"


@wherever_rules_are_on
@pytest.mark.hazardous
@pytest.mark.known_bug("rule-misses-a-withdrawn-device")
@pytest.mark.statements("taint-rule-evicts-without-a-slice", "taint-rule-acts-like-a-slice-taint")
def test_rule_evicts_from_a_device_that_is_no_longer_published(
    drivers: Drivers, scheduler: Scheduler, rules: None
) -> None:
    """A NoExecute rule evicts the pod of a device whose slice has gone, as it does one whose slice is there."""
    driver = drivers.offer(0)
    withdrawn = driver.pools.publish(["gone"], Pool("withdrawn", driver.node))
    orphan = scheduler.allocates(driver.device_class)
    withdrawn.delete()
    driver.pools.publish(["there"])
    witness = scheduler.allocates(driver.device_class)

    for claim in (orphan, witness):
        driver.pools.taint(only(claim.devices()), "NoExecute")

    scheduler.pod_of(witness).wait_gone()
    assert comes_true(scheduler.pod_of(orphan).is_leaving), "a rule evicts other pods, but not from a withdrawn device"


@wherever_rules_are_on
@pytest.mark.hazardous
@pytest.mark.statements("taint-rule-acts-like-a-slice-taint", "no-schedule-taint-evicts-nothing")
def test_rule_evicts_only_with_no_execute(ns: Namespace, driver: Driver, rules: None) -> None:
    """A NoExecute rule gets the time at which it was added, and evicts its device's pod. A NoSchedule rule does not."""
    spared, evicted = (
        ns.run_pod(name, [ns.create_claim(driver.device_class, name=name)]) for name in ("spared", "evicted")
    )

    with driver.holding(UNPREPARE):
        driver.pools.taint(only(spared.devices()), "NoSchedule")
        rule = driver.pools.taint(only(evicted.devices()), "NoExecute")

        assert rule["spec"]["taint"]["timeAdded"]
        assert_evicted(evicted)

    evicted.wait_gone()
    assert not spared.is_leaving()


@wherever_rules_are_on
@pytest.mark.hazardous
@pytest.mark.statements("taint-rule-selects-by-all-criteria")
def test_rule_spares_a_device_of_the_same_name_in_another_pool(
    drivers: Drivers, scheduler: Scheduler, rules: None
) -> None:
    """A NoExecute rule that names a pool evicts no pod whose device is in another."""
    driver = drivers.offer(0)
    for pool in ("left", "right"):
        driver.pools.publish(["twin"], Pool(pool, driver.node))
    hit, spared = (scheduler.allocates(driver.device_class) for _ in range(2))

    driver.pools.taint(only(hit.devices()), "NoExecute")

    scheduler.pod_of(hit).wait_gone()
    throughout("the other pool's pod to stay", lambda: not scheduler.pod_of(spared).is_leaving(), seconds=2)


@pytest.mark.versions(until="1.34")
@pytest.mark.hazardous
@pytest.mark.statements("taint-rule-selects-by-class-or-cel")
@pytest.mark.parametrize("by", ["class", "cel"])
def test_rule_selects_by_a_class_or_an_expression(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, by: str
) -> None:
    """A NoExecute rule that names a class or has a CEL selector evicts only from the devices that match it."""
    driver = drivers.offer([device("hit"), device("spared")])
    expression = f'{driver.attribute("name")} == "hit"'
    narrow = driver.create_class("narrow", selectors=[expression])
    hit, spared = (scheduler.pod_of(scheduler.allocates(each)) for each in (narrow, driver.device_class))
    selector = (
        {"deviceClassName": narrow.name} if by == "class" else {"selectors": [{"cel": {"expression": expression}}]}
    )

    Taints(ns, drivers, scheduler).create_rule({"driver": driver.name} | selector, {"key": KEY, "effect": "NoExecute"})

    hit.wait_gone()
    throughout("the other device's pod to stay", lambda: not spared.is_leaving(), seconds=1)


@in_a_group
@pytest.mark.statements("no-schedule-taint-keeps-a-device-from-claims")
def test_groups_claim_needs_a_toleration_like_any_other(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, words: Wording
) -> None:
    """A PodGroup's member waits if the group's template does not tolerate the device's taint, and runs if it does."""
    driver = drivers.start([device("tainted", "NoSchedule")])
    strict = ns.create_template(driver.device_class, name="strict")
    lenient = ns.create_template(tolerating(driver), name="lenient")
    scheduler.wait_caught_up()

    ns.create_pod("blocked", [strict], group=ns.create_group([strict], "strict")).wait_unschedulable(words.no_fit)
    member = ns.run_pod("member", [lenient], group=ns.create_group([lenient], "lenient"))

    assert member.devices() == driver.devices()


@in_a_group
@pytest.mark.gates(DRADeviceTaintRules=True)
@pytest.mark.hazardous
@pytest.mark.statements("group-members-are-evicted-for-taints")
def test_rule_evicts_the_member_of_a_group(ns: Namespace, driver: Driver) -> None:
    """A NoExecute rule evicts a PodGroup's member, though the claim is reserved for the group and not for the pod."""
    template = ns.create_template(driver.device_class)
    group = ns.create_group([template])
    member = ns.run_pod("member", [template], group=group)
    assert group.claim(template).reserved_for() == {group.uid}

    with driver.holding(UNPREPARE):
        driver.pools.taint(only(member.devices()), "NoExecute")

        assert_evicted(member)


@pytest.mark.trip
@pytest.mark.parametrize(
    "by",
    [
        pytest.param("slice", marks=pytest.mark.versions(since="1.34")),
        # The scheduler of 1.36.2 would crash on the rule: see scheduler-misreads-taint-rules.
        pytest.param("rule", marks=pytest.mark.versions(since="1.34", until="1.35")),
    ],
)
@pytest.mark.statements(
    "no-execute-taint-evicts", "evicted-pods-claim-is-deallocated", "no-execute-taint-keeps-a-device-from-claims"
)
def test_taint_evicts_after_the_upgrade_and_holds_after_the_downgrade(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, trip: Trip, by: str
) -> None:
    """A tolerant pod outlasts the upgrade. A NoExecute taint then evicts it, and withholds its device ever after."""
    taint = {"key": KEY, "effect": "NoSchedule"}
    driver = drivers.start(devices=0)
    # A kubelet that starts deletes the slices of its own node, so this pool belongs to none.
    published = driver.pools.publish([DeviceSpec("dev", fields={"taints": [taint]})], Pool("pool", nodes=driver.nodes))
    tolerant = driver.request(tolerations=[taint])
    claim = ns.create_claim(tolerant)
    pod = ns.run_pod("tolerant", [claim])
    containers = pod.running_containers()

    for step in trip:
        if step.number <= 2:
            assert (pod.running_containers(), pod.devices_now()) == (containers, claim.devices()), step
        if step.number == 2:
            if by == "rule":
                driver.pools.taint(published.device("dev"), "NoExecute")
            else:
                published.change([DeviceSpec("dev", fields={"taints": [taint | {"effect": "NoExecute"}]})])
            pod.wait_gone()
            claim.wait_deallocated()
        if step.number >= 2:
            scheduler.refuses(tolerant)
