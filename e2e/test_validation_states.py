"""Rules of validation that depend on what is stored, or that have an endpoint of their own."""

from collections.abc import Callable

import pytest

from dra_conformance.kube.builders.objects import path_of
from dra_conformance.testing import ApiError, Json, Namespace
from dra_conformance.testing.sweeps.paths import with_value, without
from dra_conformance.testing.sweeps.specimens import NO_NODE
from dra_conformance.testing.sweeps.sweep import Sweep

pytestmark = [pytest.mark.api, pytest.mark.versions(since="1.34", of="control plane")]

FORBIDDEN = "FieldValueForbidden"


def causes(write: Callable[[], object]) -> list[tuple[str, str]]:
    """Return the path and the reason of each wrong field, of which an accepted write has none."""
    try:
        write()
    except ApiError as error:
        if error.status != 422:
            raise
        return error.causes
    return []


def consumers(*names: str) -> list[Json]:
    return [{"apiGroup": "dra.test", "resource": "consumers", "name": name, "uid": name} for name in names]


def reserving_a_deleted_claim(ns: Namespace) -> Callable[..., list[tuple[str, str]]]:
    """Delete a claim that is reserved for a and b, and return what tries other consumers in their place."""
    sweep = Sweep(ns)
    body = sweep.specimens("ResourceClaim")[0].body | {"status": {"allocation": {}, "reservedFor": consumers("a", "b")}}
    stored = sweep.store(with_value(body, ("metadata", "finalizers"), ["dra.test/hold"]), status=True)
    sweep.api.delete(path_of(stored))

    def reserve(*names: str) -> list[tuple[str, str]]:
        return causes(lambda: sweep.try_status(stored, with_value(body, ("status", "reservedFor"), consumers(*names))))

    return reserve


@pytest.mark.statements("deleted-claim-can-lose-its-reservations")
def test_deleted_claim_can_keep_and_lose_reservations(ns: Namespace) -> None:
    """The consumers of a claim that is being deleted can stay, or go one at a time or all at once."""
    reserve = reserving_a_deleted_claim(ns)

    assert [reserve(*names) for names in ("ab", "a", "b", "")] == [[], [], [], []]


@pytest.mark.recommended
def test_deleted_claim_takes_no_new_reservation(ns: Namespace) -> None:
    """The API server lets no consumer be added to a claim that is being deleted, even in the place of another."""
    reserve = reserving_a_deleted_claim(ns)

    assert [reserve(*names) for names in ("abc", "cb")] == [[("status.reservedFor", FORBIDDEN)]] * 2


@pytest.mark.statements("pod-level-resources-have-no-claims")
def test_pod_as_a_whole_has_no_claims(ns: Namespace) -> None:
    """Claims in a pod's own resources are refused, or else dropped with those resources where their gate is off."""
    sweep = Sweep(ns)
    pod = without(sweep.specimens("Pod")[0].body, ("status",))
    plain = with_value(pod, ("spec", "resources"), {"requests": {"cpu": "4"}})
    is_kept = "resources" in sweep.try_create(plain)["spec"]

    refusal = causes(lambda: sweep.try_create(with_value(plain, ("spec", "resources", "claims"), [{"name": "made-0"}])))

    assert refusal == ([("spec.resources.claims", FORBIDDEN)] if is_kept else [])


@pytest.mark.known_bug("wrong-field-is-blamed")
@pytest.mark.statements("pod-claim-source-is-an-object-name")
def test_invalid_name_of_a_generated_claim_is_refused_at_its_own_path(ns: Namespace) -> None:
    """The refusal of an invalid claim name in a pod's status names that field."""
    sweep = Sweep(ns)
    pod = sweep.specimens("Pod")[0].body
    stored = sweep.store(pod)
    invalid = with_value(pod, ("status", "resourceClaimStatuses", 1, "resourceClaimName"), "No_Name")

    blamed = {path for path, _ in causes(lambda: sweep.try_status(stored, invalid))}

    assert "status.resourceClaimStatuses[1].resourceClaimName" in blamed, f"the refusal blames {sorted(blamed)}"


@pytest.mark.statements("mirror-pod-has-no-claims")
def test_mirror_pod_has_no_claims(ns: Namespace) -> None:
    """Whoever creates it, a mirror pod that names a claim or a template is invalid."""
    sweep = Sweep(ns)
    plain = with_value(ns.pod_body("mirror", []), ("spec", "nodeName"), NO_NODE)
    mirror = with_value(plain, ("metadata", "annotations"), {"kubernetes.io/config.mirror": "test"})

    def reasons(pod: Json, source: str) -> list[str]:
        claiming = with_value(pod, ("spec", "resourceClaims"), [{"name": "entry", source: "absent"}])
        return [reason for _, reason in causes(lambda: sweep.try_create(claiming))]

    sweep.try_create(mirror)
    for source in ("resourceClaimName", "resourceClaimTemplateName"):
        assert (reasons(plain, source), reasons(mirror, source)) == ([], [FORBIDDEN])


@pytest.mark.statements("ephemeral-container-has-no-claims")
def test_ephemeral_container_has_no_claims(ns: Namespace) -> None:
    """An ephemeral container can be added to a pod that has claims, but cannot use one."""
    sweep = Sweep(ns)
    stored = sweep.store(sweep.specimens("Pod")[0].body)
    debug = {"name": "debug", "image": stored["spec"]["containers"][0]["image"]}

    def add(container: Json) -> list[tuple[str, str]]:
        change = {"spec": {"ephemeralContainers": [container]}}
        return causes(lambda: sweep.api.patch(f"{path_of(stored)}/ephemeralcontainers", change, dryRun="All"))

    assert add(debug) == []
    assert add(debug | {"resources": {"claims": [{"name": "made-0"}]}}) == [
        ("spec.ephemeralContainers[0].resources", FORBIDDEN)
    ]


@pytest.mark.gates(DRANodeAllocatableResources=True)
@pytest.mark.versions(until="1.36", of="control plane")
@pytest.mark.statements("pod-with-node-allocatable-claims-is-not-resized")
def test_pod_whose_claim_takes_node_resources_cannot_be_resized(ns: Namespace) -> None:
    """A pod with claims can be resized, until its status says that one of them takes resources of its node."""
    sweep = Sweep(ns)
    pod = sweep.specimens("Pod")[0].body
    uses = [each.path for each in sweep.places(pod) if each.name == "ResourceRequirements.claims"]
    stored = sweep.store(without(pod, *uses))  # See pod-with-a-claim-cannot-be-resized.
    smaller = {"spec": {"containers": [{"name": "main-1", "resources": {"requests": {"cpu": "24m"}}}]}}

    def resize() -> list[tuple[str, str]]:
        return causes(lambda: sweep.api.patch(f"{path_of(stored)}/resize", smaller, "strategic", dryRun="All"))

    assert resize() == []

    taken = pod["status"]["nodeAllocatableResourceClaimStatuses"][:1]
    sweep.write(stored, pod | {"status": {"nodeAllocatableResourceClaimStatuses": taken}}, "status")

    assert resize() == [("spec", FORBIDDEN)]
