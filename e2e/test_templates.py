"""Claims that the controller manager generates for a pod."""

import pytest

from dra_conformance.testing import PREPARE, Container, Deadline, Template, until

pytestmark = pytest.mark.templates


def test_each_pod_gets_a_claim_of_its_own_with_the_templates_labels(ns, drivers):
    """Two pods of one template get two claims, each with the template's labels and the name of the pod's entry."""
    template = ns.create_template(drivers.start().device_class, labels={"dra.test/team": "blue"})

    claims = [ns.create_parked_pod(name, [template]).claim(template) for name in ("first", "second")]

    assert claims[0].uid != claims[1].uid
    for metadata in (claim.get()["metadata"] for claim in claims):
        assert metadata["labels"]["dra.test/team"] == "blue"
        assert metadata["annotations"]["resource.kubernetes.io/pod-claim-name"] == template.name


def test_generated_claim_has_the_templates_annotations(ns, drivers):
    """The annotations that a template gives for its claims are copied into each."""
    template = ns.create_template(drivers.start().device_class, annotations={"dra.test/note": "kept"})

    claim = ns.create_parked_pod("user", [template]).claim(template)

    assert claim.get()["metadata"]["annotations"]["dra.test/note"] == "kept"


@pytest.mark.upstream("U025")
def test_longest_names_give_a_valid_claim(ns, driver):
    """A pod and an entry with names of 63 characters each still get a claim, and the device."""
    entry = ns.create_template(driver.device_class).entry.named("e" * 63)

    pod = ns.run_pod("p" * 63, [entry])

    assert len(pod.claim(entry).name) <= 63
    assert pod.devices() == pod.claim(entry).devices()


def test_pod_waits_for_its_missing_template(ns, driver):
    """A pod whose template is missing gets an event that says so, and runs once the template is there."""
    pod = ns.create_pod("user", [Template("late")])
    pod.wait_event("FailedResourceClaimCreation", containing="late")
    assert (ns.claims(), pod.is_scheduled()) == ([], False)

    template = ns.create_template(driver.device_class, name="late")
    pod.wait_running()

    assert pod.devices() == pod.claim(template).devices()


@pytest.mark.upstream("U024")
def test_pod_runs_without_a_claim_that_its_status_declares_unneeded(ns):
    """An entry that the pod's status lists with no claim holds up neither the scheduler nor the kubelet."""
    absent = Template("absent")
    pod = ns.create_pod("user", [absent], [Container("main")])
    pod.wait_event("FailedResourceClaimCreation")
    assert not pod.is_scheduled()

    pod.declare_no_claim(absent)
    pod.wait_running()

    assert ns.claims() == []


@pytest.mark.slow
@pytest.mark.upstream("U022")
def test_crashing_pod_keeps_its_claim(ns, driver):
    """A container that fails and is restarted twice has the same claim throughout, which is prepared once."""
    template = ns.create_template(driver.device_class)
    pod = ns.create_pod(
        "user", [template], [Container("main", [template], exits=1)], fields={"restartPolicy": "Always"}
    )
    claim = pod.claim(template)

    until(
        "two restarts",
        lambda: [status["restartCount"] for status in pod.get()["status"].get("containerStatuses", [])],
        lambda counts: counts and counts[0] >= 2,
        deadline=Deadline.KUBELET_RETRY,
    )

    assert [each.uid for each in ns.claims()] == [claim.uid]
    assert claim.reserved_for() == {pod.uid}
    assert driver.history(claim).methods() == [PREPARE]


@pytest.mark.hazardous
@pytest.mark.known_bug("claim-statuses-flap")
def test_replacing_one_claim_leaves_the_record_of_the_other(ns, drivers):
    """If one of a waiting pod's two claims is deleted, its status comes to name a new one and the other as before."""
    device_class = drivers.offer(0).device_class
    kept, lost = (ns.create_template(device_class, name=name) for name in ("kept", "lost"))
    pod = ns.create_pod("waiting", [kept, lost], fields={"schedulingGates": [{"name": "dra.test/never"}]})
    survivor, victim = pod.claim(kept), pod.claim(lost)
    since = len(pod.revisions()) - 1

    victim.delete()
    pod.label(changed="yes")

    def recorded():
        lists = (each.status.get("resourceClaimStatuses", []) for each in pod.revisions()[since:])
        return [{entry["name"]: entry.get("resourceClaimName") for entry in entries} for entries in lists]

    def is_settled_or_broken(states):
        return any("kept" not in names or names.get("lost") not in (None, victim.name) for names in states)

    states = until("a new claim", recorded, is_settled_or_broken)

    assert all("kept" in names for names in states), "the entry of the other claim was dropped from the pod's status"
    assert {names["kept"] for names in states} == {survivor.name}
