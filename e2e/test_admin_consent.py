"""A namespace's consent to admin access, in every place where that can be asked for."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product

import pytest

from dra_conformance.testing import (
    ApiError,
    Cells,
    Cluster,
    Drivers,
    FirstAvailable,
    Json,
    Namespace,
    Objects,
    Request,
    Scheduler,
    Wording,
)

pytestmark = [
    pytest.mark.admin_access,
    pytest.mark.gates(DRAAdminAccess=True),
    pytest.mark.versions(since="1.33", of="control plane"),
]

LABEL = "resource.kubernetes.io/admin-access"
ACCEPTED = "accepted"
ORDINARY = "admin-access-false-is-ordinary"

Flags = Sequence[bool | str | None]
"""Each is the `adminAccess` of a request or a result, or else stands for a request with alternatives."""

PLAIN: list[Flags] = [
    [True],
    [True, None],
    [None, True],
    [False, True],
    [None, False, None, True],
    [False],
    [None, False],
]
WITH_ALTERNATIVES: list[Flags] = [["list", True], [True, "list"], ["list", False, "list", True], ["list", False]]


def flagged(flag: object) -> Json:
    return {} if flag is None else {"adminAccess": flag}


def requests(objects: Objects, flags: Flags) -> list[Request | FirstAvailable]:
    return [
        FirstAvailable(f"r{n}", [objects.request()]) if flag == "list" else objects.request(f"r{n}", **flagged(flag))
        for n, flag in enumerate(flags)
    ]


def allocated(objects: Objects, flags: Flags) -> Json:
    common = {"request": "main", "driver": objects.driver, "pool": "pool"}
    results = [common | {"device": f"dev-{n}"} | flagged(flag) for n, flag in enumerate(flags)]
    return {"allocation": {"devices": {"results": results}}}


def outcome(request: Callable[[], object]) -> str:
    """Return `accepted`, or the reason and the entry that a refusal names, as in `FieldValueForbidden results[1]`."""
    try:
        request()
    except ApiError as error:
        if error.status != 422:
            raise
        entries = ((reason, [part for part in path.split(".") if "[" in part]) for path, reason in error.causes)
        return ", ".join(" ".join([reason, *parts]) for reason, parts in entries)
    return ACCEPTED


def without_and_with_consent(ns: Namespace) -> Iterator[bool]:
    yield False
    ns.allow_admin_access()
    yield True


def wanted(flags: Flags, entries: str, *, has_consent: bool) -> str:
    return ACCEPTED if has_consent or True not in flags else f"FieldValueForbidden {entries}[{flags.index(True)}]"


@pytest.mark.statements("admin-claim-needs-consent", "admin-template-needs-consent", ORDINARY)
@pytest.mark.parametrize(
    "shapes",
    [
        pytest.param([*PLAIN, [*[None] * 31, True]], id="plain"),
        pytest.param(WITH_ALTERNATIVES, id="with-alternatives", marks=pytest.mark.gates(DRAPrioritizedList=True)),
    ],
)
def test_request_for_admin_access_needs_consent_wherever_it_stands(
    ns: Namespace, objects: Objects, cluster: Cluster, shapes: list[Flags]
) -> None:
    """Through each served version, a claim or template without consent is refused for the request that needs it."""
    kinds = {"claim": objects.claim, "template": objects.template}
    cells = Cells()

    for has_consent in without_and_with_consent(ns):
        for version, (kind, make), flags in product(cluster.resource_versions(), kinds.items(), shapes):
            seen = outcome(partial(objects.try_out, make(*requests(objects, flags), through=version)))
            statement = f"admin-{kind}-needs-consent" if True in flags else ORDINARY
            cell = f"a {kind} of {version} with the requests {flags}, {'with' if has_consent else 'without'} consent"
            cells.expect(statement, cell, seen, wanted(flags, "requests", has_consent=has_consent))

    cells.assert_all_right()


@pytest.mark.statements("admin-result-needs-consent", ORDINARY)
def test_result_with_admin_access_needs_consent_wherever_it_stands(
    ns: Namespace, objects: Objects, cluster: Cluster
) -> None:
    """Through each served version, an allocation without consent is refused for the result that needs it."""
    name = objects.create(objects.claim()).rpartition("/")[2]
    cells = Cells()

    for has_consent in without_and_with_consent(ns):
        for version, flags in product(cluster.resource_versions(), PLAIN):
            path = f"/apis/resource.k8s.io/{version}/namespaces/{ns.name}/resourceclaims/{name}/status"
            seen = outcome(partial(objects.api.patch, path, {"status": allocated(objects, flags)}, dryRun="All"))
            statement = "admin-result-needs-consent" if True in flags else ORDINARY
            cell = f"the results {flags} through {version}, {'with' if has_consent else 'without'} consent"
            cells.expect(statement, cell, seen, wanted(flags, "results", has_consent=has_consent))

    cells.assert_all_right()


@pytest.mark.versions(since="1.34", of="control plane")
@pytest.mark.statements("admin-consent-is-exactly-true")
def test_only_the_label_with_the_value_true_is_consent(ns: Namespace, objects: Objects) -> None:
    """No other value of the label is consent, nor is the label's earlier name, for claims, templates and results."""
    admin, path = objects.request(adminAccess=True), f"{objects.create(objects.claim())}/status"
    attempts = {
        "a claim": partial(objects.try_out, objects.claim(admin)),
        "a template": partial(objects.try_out, objects.template(admin)),
        "a result": partial(objects.api.patch, path, {"status": allocated(objects, [True])}, dryRun="All"),
    }
    cells = Cells()

    for value in ("", "false", "True", "TRUE", "1", "yes", "true", None):
        labels = {LABEL: value, "resource.k8s.io/admin-access": None if value == "true" else "true"}
        objects.api.patch(f"/api/v1/namespaces/{ns.name}", {"metadata": {"labels": labels}})
        for what, attempt in attempts.items():
            seen, verdict = outcome(attempt).split()[0], ACCEPTED if value == "true" else "FieldValueForbidden"
            cells.expect("admin-consent-is-exactly-true", f"{what}, with the label {value!r}", seen, verdict)

    cells.assert_all_right()


@pytest.mark.statements("admin-access-cannot-be-added-later")
def test_admin_access_cannot_be_added_by_an_update(objects: Objects) -> None:
    """Without consent, no update turns an ordinary claim, template or allocation into one with admin access."""
    claim, template = objects.create(objects.claim()), objects.create(objects.template())
    status = f"{objects.claim_with_status(allocated(objects, [None]))}/status"
    cells = Cells()

    for flag in (None, True):
        request = objects.request(**flagged(flag))
        updates = {
            "a claim": (claim, {"spec": objects.claim(request)["spec"]}),
            "a template": (template, {"spec": objects.template(request)["spec"]}),
            "an allocation": (status, {"status": allocated(objects, [flag])}),
        }
        for what, (path, body) in updates.items():
            is_accepted = outcome(partial(objects.api.patch, path, body, dryRun="All")) == ACCEPTED
            cell = f"an update of {what} to adminAccess {flag} is accepted"
            cells.expect("admin-access-cannot-be-added-later", cell, is_accepted, not flag)

    cells.assert_all_right()


@pytest.mark.statements("admin-generated-claim-needs-consent")
def test_template_yields_no_claim_while_consent_is_withdrawn(ns: Namespace, objects: Objects, words: Wording) -> None:
    """A pod gets no claim from a template with admin access once the label has changed, and does when it is back."""
    ns.allow_admin_access()
    template = ns.create_template(objects.request(adminAccess=True))
    ns.allow_admin_access("false")

    pod = ns.create_parked_pod("monitor", [template])
    pod.wait_event("FailedResourceClaimCreation", words.no_consent_to_admin_access)
    assert ns.claims() == []

    ns.allow_admin_access()
    assert pod.claim(template).owners() == {pod.uid}


@pytest.mark.statements("reservation-of-a-removed-pod-is-dropped")
def test_claim_is_released_after_consent_is_withdrawn(ns: Namespace, drivers: Drivers, scheduler: Scheduler) -> None:
    """The pods of a claim with admin access lose their reservations as they go, though the label has changed."""
    ns.allow_admin_access()
    claim = scheduler.allocates(drivers.offer(1).request(adminAccess=True))
    second = ns.create_parked_pod("second", [claim])
    second.wait_scheduled()
    ns.allow_admin_access("false")

    second.delete()
    claim.wait_reserved_for(scheduler.pod_of(claim))

    scheduler.release(claim)
