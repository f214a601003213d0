"""Each rule of validation, at its bound and just past it, in every place where its type stands."""

from collections.abc import Sequence

import pytest

from dra_conformance.testing import Namespace
from dra_conformance.testing.sweeps.gated import CAPACITY, PARTITIONS, TAINTS
from dra_conformance.testing.sweeps.validation import groups
from dra_conformance.testing.sweeps.validation.answers import ACCEPTED, Breach
from dra_conformance.testing.sweeps.validation.held_back import admit_status_only_in_dry_runs
from dra_conformance.testing.sweeps.validation.table import UNSTATED, statements_about, statements_broken_by, unswept
from dra_conformance.testing.sweeps.validation.validator import Route, Validator

pytestmark = [pytest.mark.api, pytest.mark.versions(since="1.34", of="control plane")]

SELECTOR = "DeviceSelector CELDeviceSelector"
NODES = "NodeSelector NodeSelectorRequirement"
OPAQUE = "OpaqueDeviceConfiguration"
CLAIM = (
    f"ObjectMeta DeviceClaim DeviceRequest ExactDeviceRequest DeviceSubRequest {SELECTOR} DeviceToleration "
    f"DeviceConstraint DeviceClaimConfiguration {OPAQUE}"
)
CLAIM_STATUS = (
    "ResourceClaimStatus ResourceClaimConsumerReference DeviceAllocationResult DeviceRequestAllocationResult "
    f"DeviceAllocationConfiguration {OPAQUE} {NODES} AllocatedDeviceStatus NetworkDeviceData Condition"
)
SLICE = (
    "ObjectMeta ResourceSliceSpec ResourcePool CounterSet Device DeviceAttribute DeviceCapacity DeviceTaint "
    f"DeviceCounterConsumption NodeAllocatableResourceMapping {NODES}"
)
POD_STATUS = (
    "PodStatus PodResourceClaimStatus PodExtendedResourceClaimStatus ContainerExtendedResourceRequest "
    "NodeAllocatableResourceClaimStatus ContainerStatus ResourceStatus ResourceHealth"
)

beta = [pytest.mark.old_api, pytest.mark.versions(until="1.37", of="control plane")]
each_version = pytest.mark.parametrize(
    "version", ["v1", pytest.param("v1beta2", marks=beta), pytest.param("v1beta1", marks=beta)]
)
has_rules = pytest.mark.gates(DRADeviceTaints=True, DRADeviceTaintRules=True)
has_pool_status = pytest.mark.gates(DRAResourcePoolStatus=True)


def about(types: str) -> pytest.MarkDecorator:
    return pytest.mark.statements(*statements_about(types))


def assert_none(breaches: Sequence[Breach]) -> None:
    if breaches:
        pytest.fail("\n".join(["the API server gave wrong answers:", *map(str, breaches)]))


@pytest.fixture
def validator(ns: Namespace) -> Validator:
    return Validator(ns)


@each_version
@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("ResourceClaim", marks=about(CLAIM)),
        pytest.param("ResourceClaimTemplate", marks=about(f"ResourceClaimTemplateSpec {CLAIM}")),
        pytest.param(
            "DeviceClass", marks=about(f"ObjectMeta DeviceClassSpec DeviceClassConfiguration {SELECTOR} {OPAQUE}")
        ),
        pytest.param("ResourceSlice", marks=about(SLICE)),
    ],
)
def test_new_object_is_held_to_every_rule(validator: Validator, kind: str, version: str) -> None:
    """A value at a rule's bound is accepted, and one past it is refused with its path and reason, in every place."""
    assert_none(validator.breaches(validator.creations(validator.sweep.specimens(kind), version)))


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("DeviceClass", marks=about(f"DeviceClassSpec DeviceClassConfiguration {SELECTOR} {OPAQUE}")),
        pytest.param("ResourceSlice", marks=about(SLICE.removeprefix("ObjectMeta"))),
    ],
)
def test_changed_spec_is_held_to_every_rule(validator: Validator, kind: str) -> None:
    """What is invalid in a new class or slice is also invalid in an update, and what is valid stays so."""
    assert_none(validator.breaches(validator.updates(validator.sweep.specimens(kind))))


@each_version
@about(CLAIM_STATUS)
def test_status_of_a_claim_is_held_to_every_rule(validator: Validator, version: str) -> None:
    """An allocation, its reservations and the status of its devices are valid up to each bound, and not past it."""
    assert_none(validator.breaches(validator.statuses(validator.sweep.specimens("ResourceClaim")[:1], version)))


@pytest.mark.gates(DRADeviceTaints=True)
@pytest.mark.parametrize(
    "served",
    [
        pytest.param("with-taints", marks=pytest.mark.versions(until="1.34")),
        pytest.param("by-their-own-gate", marks=has_rules),
    ],
)
@about("ObjectMeta DeviceTaintRuleSpec DeviceTaintSelector DeviceTaint")
def test_new_taint_rule_is_held_to_every_rule(validator: Validator, served: str) -> None:
    """A DeviceTaintRule selects by names that a slice could have, and its taint is one that a device could have."""
    specimens = validator.sweep.specimens("DeviceTaintRule")
    versions = validator.sweep.versions("DeviceTaintRule")

    assert_none([each for version in versions for each in validator.breaches(validator.creations(specimens, version))])


@has_rules
@pytest.mark.hazardous  # The scheduler of 1.36.2 crashes if any slice or class changes while a rule exists.
@about("DeviceTaintRuleSpec DeviceTaintSelector DeviceTaint DeviceTaintRuleStatus Condition")
def test_stored_taint_rule_is_held_to_every_rule(validator: Validator) -> None:
    """A change to the spec or the status of a DeviceTaintRule is valid up to each bound, and not past it."""
    specimens = validator.sweep.specimens("DeviceTaintRule")

    assert_none(validator.breaches([*validator.updates(specimens), *validator.statuses(specimens)]))


@has_pool_status
@pytest.mark.creates(kind="ValidatingAdmissionPolicy")
@about("ObjectMeta ResourcePoolStatusRequestSpec ResourcePoolStatusRequestStatus PoolStatus Condition")
def test_pool_status_request_is_held_to_every_rule(ns: Namespace, validator: Validator) -> None:
    """The spec and the first status of a ResourcePoolStatusRequest are valid up to each bound, and not past it."""
    (specimen,) = specimens = validator.sweep.specimens("ResourcePoolStatusRequest")
    assert_none(validator.breaches(validator.creations(specimens)))

    admit_status_only_in_dry_runs(ns, validator.sweep, specimen.body)

    assert_none(validator.breaches(validator.statuses(specimens)))


@about("PodSpec PodResourceClaim ResourceRequirements ResourceClaim")
def test_claims_of_a_pod_are_held_to_every_rule(validator: Validator) -> None:
    """A pod's entries and each container's use of them are valid up to each bound, and not past it."""
    assert_none(validator.breaches(validator.creations(validator.sweep.specimens("Pod"))))


@about(POD_STATUS)
def test_status_of_a_pod_is_held_to_every_rule(validator: Validator) -> None:
    """What a pod's status says of claims and of their devices' health must be well formed, and agree with its spec."""
    assert_none(validator.breaches(validator.statuses(validator.sweep.specimens("Pod"))))


@pytest.mark.gates(GenericWorkload=True, DRAWorkloadResourceClaims=True)
@about("PodGroupSpec PodGroupResourceClaim PodGroupStatus PodGroupResourceClaimStatus")
def test_claims_of_a_group_are_held_to_every_rule(ns: Namespace, validator: Validator) -> None:
    """The claims of a PodGroup and of a Workload's templates, and a group's status, are valid only up to each bound."""
    group, workload = groups.specimens(ns.context.spec)

    assert_none(validator.breaches([*validator.creations([group, workload]), *validator.statuses([group])]))


def routes(validator: Validator, created: str, with_status: str = "") -> list[Route]:
    """Return the creation of each specimen of some kinds, and the status of one specimen of each of some others."""
    specimens = validator.sweep.specimens
    stored = [specimens(kind)[0] for kind in with_status.split()]
    return [*validator.creations(specimens(*created.split()) if created else []), *validator.statuses(stored)]


def lax(bug: str, what: str, created: str, *, gate: str = "", with_status: str = "") -> object:
    marks = [pytest.mark.known_bug(bug), pytest.mark.statements(*statements_broken_by(bug))]
    gates = [pytest.mark.gates(**{gate: True})] if gate else []
    return pytest.param(bug, what, created, with_status, id=bug, marks=[*marks, *gates])


CLAIMS = "ResourceClaim ResourceClaimTemplate"
SLICES = "ResourceSlice"


@pytest.mark.parametrize(
    ("bug", "what", "created", "with_status"),
    [
        lax("name-with-two-slashes", "a name with two slashes", f"{CLAIMS} {SLICES}"),
        lax("device-selector-with-two-terms", "a device's node selector with two terms", SLICES, gate=PARTITIONS),
        lax("constraint-of-both-kinds", "a constraint of both kinds", CLAIMS, gate=CAPACITY),
        lax("tolerations-unlimited", "an object past the limit of 16", CLAIMS, gate=TAINTS),
        lax("toleration-of-no-key-may-compare", "a toleration with Equal and no key", CLAIMS, gate=TAINTS),
        lax("range-is-not-bounded", "a range with a negative minimum", SLICES, gate=CAPACITY),
        lax(
            "requested-capacity-has-any-name", "a request for a capacity that no device can have", CLAIMS, gate=CAPACITY
        ),
        lax(
            "result-is-partly-unchecked",
            "a result with an invalid toleration or name of a capacity",
            "",
            gate=TAINTS,
            with_status="ResourceClaim",
        ),
    ],
)
def test_rule_that_was_lax_holds_in_every_place(
    validator: Validator, bug: str, what: str, created: str, with_status: str
) -> None:
    """The API server refuses what the documentation forbids, also where some release has accepted it."""
    breaches = validator.breaches(routes(validator, created, with_status), bug=bug)

    accepted = [str(each) for each in breaches if each.problem == ACCEPTED]
    assert not accepted, "\n".join([f"{what} was accepted:", *accepted])


@pytest.mark.versions(until="1.36", of="control plane")
@pytest.mark.statements("invalid-values-stay-invalid")
def test_what_its_minor_has_refused_stays_invalid(validator: Validator) -> None:
    """A build refuses what releases of its minor refuse, such as a negative generation, if no document allows it."""
    every_way = routes(validator, SLICES, with_status="ResourceClaim Pod")

    assert_none(validator.breaches(every_way, [rule for rule in UNSTATED if not rule.disputed]))


@pytest.mark.recommended
def test_rules_that_no_document_states_still_hold(validator: Validator) -> None:
    """What the API server has always refused stays invalid, such as a binding condition that stands twice."""
    every_way = routes(validator, SLICES, with_status="ResourceClaim Pod")

    assert_none(validator.breaches(every_way, UNSTATED))


@pytest.mark.recommended
def test_every_field_has_a_rule_of_validation(validator: Validator) -> None:
    """Each field of DRA in the served schema is swept by a rule, or is known to take any value of its type."""
    fields = unswept(validator.sweep)

    assert not fields, f"the validation sweep has no rule for {', '.join(fields)}"
