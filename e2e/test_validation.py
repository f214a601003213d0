"""Values at the edges of the API: absent, zero, huge, negative, or spelt another way."""

import pytest

from dra_conformance.testing import Constraint, DeviceSpec, Pool

pytestmark = [pytest.mark.api, pytest.mark.versions(since="1.31")]

with_sharing = pytest.mark.gates(DRAConsumableCapacity=True)


def assert_only_one_is_valid(objects, good, bad, fault):
    assert objects.refusal(good) == ""
    assert objects.refusal(bad), f"{fault} was accepted"


def with_policy(objects, **policy):
    capacity = {"slots": {"value": "8", "requestPolicy": policy}}
    return objects.slice([DeviceSpec("dev", fields={"allowMultipleAllocations": True, "capacity": capacity})])


def with_range(objects, **changes):
    return with_policy(objects, default="4", validRange={"min": "2", "max": "8", "step": "2"} | changes)


@pytest.mark.known_bug("name-with-two-slashes")
def test_qualified_name_has_one_slash_at_most(objects):
    """The name of an attribute or a capacity is an identifier with at most a domain before it, wherever it stands."""
    places = {
        "an attribute": lambda name: objects.slice([DeviceSpec("dev", {name: 1})]),
        "a capacity": lambda name: objects.slice([DeviceSpec("dev", capacity={name: "1"})]),
        "a constraint": lambda name: objects.claim(constraints=[Constraint(name)]),
    }
    for make in places.values():
        assert objects.refusal(make("dra.test/a")) == ""

    lenient = [place for place, make in places.items() if not objects.refusal(make("dra.test/a/b"))]

    assert not lenient, f"a name with two slashes was accepted for {', '.join(lenient)}"


@pytest.mark.known_bug("attribute-under-both-names")
@pytest.mark.recommended
def test_attribute_may_not_stand_under_both_of_its_names(objects):
    """A device cannot give one value to a name with its driver's domain, and another to that name without."""

    def beside(name):
        return objects.slice([DeviceSpec("dev", {"numa": 0, name: 1})])

    good, bad = beside("other.dra.test/numa"), beside(f"{objects.driver}/numa")

    assert_only_one_is_valid(objects, good, bad, "a device with two values for one attribute")


@pytest.mark.gates(DRAPartitionableDevices=True)
@pytest.mark.known_bug("device-selector-with-two-terms")
def test_node_selector_of_a_device_has_one_term(objects):
    """A device that says where it is does so in exactly one term, as a slice does."""

    def with_terms(*racks):
        terms = [{"matchExpressions": [{"key": "dra.test/rack", "operator": "In", "values": [rack]}]} for rack in racks]
        device = DeviceSpec("dev", fields={"nodeSelector": {"nodeSelectorTerms": terms}})
        return objects.slice([device], Pool("pool", per_device=True))

    assert_only_one_is_valid(objects, with_terms("a"), with_terms("a", "b"), "a device's node selector with two terms")


@with_sharing
@pytest.mark.known_bug("constraint-of-both-kinds")
def test_constraint_is_of_one_kind(objects):
    """A constraint has either matchAttribute or distinctAttribute, and not both."""
    good, bad = (objects.claim(constraints=[Constraint("dra.test/card", distinct=True)]) for _ in range(2))
    bad["spec"]["devices"]["constraints"][0]["matchAttribute"] = "dra.test/numa"

    assert_only_one_is_valid(objects, good, bad, "a constraint of both kinds")


@pytest.mark.gates(DRADeviceTaints=True)
@pytest.mark.known_bug("toleration-of-no-key-may-compare")
def test_toleration_without_a_key_needs_exists(objects):
    """A toleration that names no key must have the operator Exists."""
    good, bad = (objects.claim(objects.request(tolerations=[{"operator": each}])) for each in ("Exists", "Equal"))

    assert_only_one_is_valid(objects, good, bad, "a toleration with Equal and no key")


@with_sharing
@pytest.mark.known_bug("range-is-not-bounded")
def test_minimum_of_a_range_is_not_negative(objects):
    """The range of a request policy may begin at zero, but not below."""
    good, bad = (with_range(objects, min=minimum) for minimum in ("0", "-2"))

    assert_only_one_is_valid(objects, good, bad, "a range with a negative minimum")


@with_sharing
@pytest.mark.hazardous  # The fault is a panic, though only of the one request.
@pytest.mark.parametrize(
    "step",
    [
        pytest.param(0, id="zero", marks=pytest.mark.known_bug("step-of-zero-panics")),
        pytest.param(2**64, id="past-64-bits", marks=pytest.mark.known_bug("range-is-not-bounded")),
    ],
)
def test_step_that_leads_nowhere_is_invalid(objects, step):
    """The API server names the step as the fault of a range that cannot be walked in it."""
    bad = with_range(objects, step=str(step))

    breakdown = objects.breakdown(bad)

    assert objects.refusal(with_range(objects)) == ""
    assert not breakdown, f"the API server judges other steps, but broke down on {step}: {breakdown}"
    assert "step" in objects.refusal(bad)


@with_sharing
@pytest.mark.versions(until="1.36", of="control plane")  # From then on it is DRAFractionalCapacityRange.
@pytest.mark.known_bug("fractions-taken-for-duplicates")
def test_valid_values_may_be_fractions(objects):
    """A request policy may list 100m and 200m, which differ, but not 1 and 1000m, which do not."""
    assert objects.refusal(with_policy(objects, default="1", validValues=["1", "1000m"]))

    refusal = objects.refusal(with_policy(objects, default="100m", validValues=["100m", "200m"]))

    assert not refusal, f"two different fractions were refused: {refusal}"


@with_sharing
@pytest.mark.known_bug("requested-capacity-has-any-name")
def test_requested_capacity_has_a_qualified_name(objects):
    """A request names a capacity as a device does: by an identifier, with at most a domain before it."""
    good, bad = (objects.claim(objects.request(capacity={"requests": {name: "1"}})) for name in ("dra.test/a", "a b"))

    assert_only_one_is_valid(objects, good, bad, "a request for a capacity that no device can have")
