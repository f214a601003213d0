"""Claims that the controller manager generates for a pod."""

from itertools import pairwise

import pytest

from dra_conformance.testing import (
    PREPARE,
    UNPREPARE,
    Cluster,
    Container,
    Deadline,
    Driver,
    Drivers,
    Namespace,
    Pod,
    Template,
    comes_true,
    until,
)
from dra_conformance.testing.by_hand import ByHand, controller_metrics
from dra_conformance.testing.refusals import Write, refusing

pytestmark = pytest.mark.templates


@pytest.mark.statements(
    "template-yields-a-claim-for-each-pod",
    "generated-claim-has-the-templates-metadata",
    "generated-claim-names-its-entry",
)
def test_each_pod_gets_a_claim_of_its_own_with_the_templates_labels(ns: Namespace, drivers: Drivers) -> None:
    """Two pods of one template get two claims, with the template's labels and annotations and their entry's name."""
    template = ns.create_template(
        drivers.start().device_class, labels={"dra.test/team": "blue"}, annotations={"dra.test/note": "kept"}
    )

    claims = [ns.create_parked_pod(name, [template]).claim(template) for name in ("first", "second")]

    assert claims[0].uid != claims[1].uid
    for metadata in (claim.get()["metadata"] for claim in claims):
        assert metadata["labels"]["dra.test/team"] == "blue"
        assert metadata["annotations"]["dra.test/note"] == "kept"
        assert metadata["annotations"]["resource.kubernetes.io/pod-claim-name"] == template.name


@pytest.mark.statements("template-yields-a-claim-for-each-pod", "generated-claim-is-recorded-in-pod-status")
def test_longest_names_give_a_valid_claim(ns: Namespace, driver: Driver) -> None:
    """A pod and an entry with names of 63 characters each still get a claim, and the device."""
    entry = ns.create_template(driver.device_class).entry.named("e" * 63)

    pod = ns.run_pod("p" * 63, [entry])

    assert len(pod.claim(entry).name) <= 63
    assert pod.devices() == pod.claim(entry).devices()


@pytest.mark.statements("template-is-sought-in-the-pods-namespace")
def test_pod_waits_for_its_missing_template(ns: Namespace, driver: Driver) -> None:
    """A pod whose template is missing gets an event that says so, and runs once the template is there."""
    pod = ns.create_pod("user", [Template("overdue")])
    pod.wait_event("FailedResourceClaimCreation", containing="overdue")
    assert (ns.claims(), pod.is_scheduled()) == ([], False)

    template = ns.create_template(driver.device_class, name="overdue")
    pod.wait_running()

    assert pod.devices() == pod.claim(template).devices()


@pytest.mark.statements(
    "pod-entry-without-a-claim-is-ignored",
    "kubelet-ignores-entry-that-needs-no-claim",
    "scheduler-skips-an-entry-that-needs-no-claim",
)
def test_pod_runs_without_a_claim_that_its_status_declares_unneeded(ns: Namespace) -> None:
    """An entry that the pod's status lists with no claim holds up neither the scheduler nor the kubelet."""
    absent = Template("absent")
    pod = ns.create_pod("user", [absent], [Container("main")])
    pod.wait_event("FailedResourceClaimCreation")
    assert not pod.is_scheduled()

    pod.declare_no_claim(absent)
    pod.wait_running()

    assert ns.claims() == []


@pytest.mark.slow
@pytest.mark.statements("reservation-of-a-live-pod-is-kept", "claim-at-rest-is-not-written")
def test_crashing_pod_keeps_its_claim(ns: Namespace, driver: Driver) -> None:
    """A container that fails and is restarted twice has one claim, unchanged throughout and prepared once."""
    template = ns.create_template(driver.device_class)
    pod = ns.create_pod(
        "user", [template], [Container("main", [template], exits=1)], fields={"restartPolicy": "Always"}
    )
    claim = pod.claim(template)
    claim.wait_reserved_for(pod)
    version = claim.get()["metadata"]["resourceVersion"]

    until(
        "two restarts",
        lambda: [status["restartCount"] for status in pod.get()["status"].get("containerStatuses", [])],
        lambda counts: counts and counts[0] >= 2,
        deadline=Deadline.KUBELET_RETRY,
    )

    assert [each.uid for each in ns.claims()] == [claim.uid]
    assert claim.get()["metadata"]["resourceVersion"] == version, "the claim was written to"
    assert driver.history(claim).methods() == [PREPARE]


@pytest.mark.hazardous
@pytest.mark.known_bug("claim-statuses-flap")
@pytest.mark.statements("generated-claim-is-recorded-in-pod-status")
def test_replacing_one_claim_leaves_the_record_of_the_other(ns: Namespace, drivers: Drivers) -> None:
    """If one of a waiting pod's two claims is deleted, its status comes to name a new one and the other as before."""
    device_class = drivers.offer(0).device_class
    kept, lost = (ns.create_template(device_class, name=name) for name in ("kept", "lost"))
    pod = ns.create_pod("waiting", [kept, lost], fields={"schedulingGates": [{"name": "dra.test/never"}]})
    survivor, victim = pod.claim(kept), pod.claim(lost)
    since = len(pod.revisions()) - 1

    victim.delete()
    pod.label(changed="yes")

    def recorded() -> list[dict[str, str | None]]:
        lists = (each.status.get("resourceClaimStatuses", []) for each in pod.revisions()[since:])
        return [{entry["name"]: entry.get("resourceClaimName") for entry in entries} for entries in lists]

    def is_settled_or_broken(states: list[dict[str, str | None]]) -> bool:
        return any("kept" not in names or names.get("lost") not in (None, victim.name) for names in states)

    states = until("a new claim", recorded, is_settled_or_broken)

    assert all("kept" in names for names in states), "the entry of the other claim was dropped from the pod's status"
    assert {names["kept"] for names in states} == {survivor.name}


@pytest.mark.versions(since="1.34", of="control plane")  # See controller-ignores-claims.
@pytest.mark.known_bug("deleted-claim-is-not-replaced", provoked=False)
@pytest.mark.statements("template-yields-a-claim-for-each-pod", "generated-claim-is-recorded-in-pod-status")
def test_waiting_pod_gets_a_new_claim_for_one_that_was_deleted(ns: Namespace, drivers: Drivers) -> None:
    """If the only claim of a waiting pod is deleted, the pod's status comes to name a new one."""
    template = ns.create_template(drivers.offer(0).device_class)
    pod = ns.create_unscheduled_pod("waiting", [template])
    first = pod.claim(template)

    first.delete()

    is_replaced = comes_true(lambda: pod.claim_statuses()[template.name] != first.name)
    assert is_replaced, "the pod's status goes on naming a generated claim that was deleted"
    assert [claim.uid for claim in ns.claims()] == [pod.claim(template).uid]


def lost_an_entry(pod: Pod) -> bool:
    """Whether an entry has ever gone from the list of claims in its status."""
    lists = (revision.status.get("resourceClaimStatuses", []) for revision in pod.revisions())
    return any(before - after for before, after in pairwise({entry["name"] for entry in each} for each in lists))


@pytest.mark.hazardous
@pytest.mark.parametrize(
    "replaced",
    [
        pytest.param([], id="as-generated", marks=pytest.mark.known_bug("claim-statuses-flap", provoked=False)),
        pytest.param(["second"], id="one-replaced", marks=pytest.mark.known_bug("claim-statuses-flap")),
    ],
)
@pytest.mark.statements("generated-claim-is-recorded-in-pod-status", "generated-claim-goes-with-its-pod")
def test_pod_with_two_generated_claims_runs_and_goes(
    ns: Namespace, driver: Driver, other_driver: Driver, cluster: Cluster, replaced: list[str]
) -> None:
    """A pod gets the devices of both its templates, even if a claim was deleted while it waited. Both go with it."""
    owners = {"first": driver, "second": other_driver}
    templates = {name: ns.create_template(owner.device_class, name=name) for name, owner in owners.items()}
    pod = ns.create_pod("user", [*templates.values()], fields={"schedulingGates": [{"name": "dra.test/later"}]})
    until("both claims", pod.claim_statuses, lambda names: len(names) == 2 or lost_an_entry(pod))

    for name in replaced:
        pod.claim(templates[name]).delete()
    cluster.api.patch(pod.path, {"spec": {"schedulingGates": None}})

    until("the pod to start", lambda: pod.started_containers() or lost_an_entry(pod))
    assert not lost_an_entry(pod), "the entry of the other claim was dropped from the pod's status"
    pod.wait_running()
    claims = [pod.claim(template) for template in templates.values()]
    assert pod.devices() == claims[0].devices() | claims[1].devices()

    pod.delete()
    for claim in claims:
        claim.wait_gone()


@pytest.mark.slow
@pytest.mark.known_bug("pod-without-its-list-cannot-go")
@pytest.mark.statements("kubelet-unprepares-each-prepared-claim")
def test_pod_goes_though_an_old_client_left_its_claims_out_of_its_status(
    ns: Namespace, driver: Driver, cluster: Cluster
) -> None:
    """A pod that is being deleted is unprepared and goes, after an update of its status that lacks its claims."""
    template = ns.create_template(driver.device_class)
    pod = ns.run_pod("user", [template])
    claim = pod.claim(template)
    listed = pod.get()["status"]["resourceClaimStatuses"]

    with driver.failing(UNPREPARE):
        pod.delete(wait=False)
        driver.wait_call(UNPREPARE, claim)
        cluster.api.update(f"{pod.path}/status", lambda body: body["status"].pop("resourceClaimStatuses"))
        pod.label(updated="yes")
        ns.run_pod("later", only_on=pod.node)  # The kubelet hears of its pods in order, so it has seen that status.

    went_by_itself = comes_true(pod.is_gone, deadline=2 * Deadline.GLANCE)
    if not went_by_itself:
        cluster.api.patch(f"{pod.path}/status", {"status": {"resourceClaimStatuses": listed}})
    pod.wait_gone()

    assert went_by_itself, "the pod went only when its claims were back in its status"
    assert driver.prepared() == set()


@pytest.mark.alone
@pytest.mark.versions(since="1.34", until="1.36", of="control plane")  # The metrics have other names before and after.
@pytest.mark.creates(kind="ValidatingAdmissionPolicy")
@pytest.mark.statements(
    "claim-controller-counts-claims", "claim-controller-counts-creations", "claim-controller-has-queue-metrics"
)
def test_metrics_count_claims_and_attempts_to_generate_them(ns: Namespace, drivers: Drivers, cluster: Cluster) -> None:
    """The controller counts its failed and its successful creations, and the cluster's claims by their allocation."""
    by_hand = ByHand(ns, drivers.offer(0))
    template = ns.create_template(by_hand.driver.device_class)
    by_hand.allocate(by_hand.claim("allocated"))

    def creations(status: str) -> float:
        return controller_metrics(ns).total(
            "resourceclaim_controller_creates_total", status=status, admin_access="false"
        )

    def miscounted() -> dict[str, tuple[float, int]]:
        metrics = controller_metrics(ns)
        claims = cluster.api.items(ns.context.resources.path("ResourceClaim"))
        states = [str("allocation" in claim.get("status", {})).lower() for claim in claims]
        counts = {each: metrics.total("resourceclaim_controller_resource_claims", allocated=each) for each in states}
        return {each: (count, states.count(each)) for each, count in counts.items() if count != states.count(each)}

    successes, failures = creations("success"), creations("failure")
    with refusing(ns, Write("CREATE", "resourceclaims")):
        pods = [ns.create_unscheduled_pod(name, [template]) for name in ("first", "second")]
        until("failures to be counted", lambda: creations("failure") >= failures + 2)
    for pod in pods:
        pod.claim(template)

    assert creations("success") == successes + 2
    until("the metric to agree with the API, by whether claims are allocated", miscounted, equals={})
    queues = controller_metrics(ns).samples("workqueue_adds_total")
    assert any(labels["name"] == "resource_claim" and count > 0 for labels, count in queues)
