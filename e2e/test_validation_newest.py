"""Rules of validation for the fields that 1.37 adds to a slice, of which the sweep has no specimens."""

from collections.abc import Sequence

import pytest

from dra_conformance.testing import DeviceSpec, Json, Objects

pytestmark = [pytest.mark.api, pytest.mark.versions(since="1.37", of="control plane")]

UNPREPARE = "NodeUnprepareResources"


def rule(statement: str, gate: str, field: str, good: Sequence[object], bad: Sequence[object]) -> object:
    marks = [pytest.mark.statements(statement), pytest.mark.gates(**{gate: True})]
    return pytest.param(field, good, bad, id=statement, marks=marks)


def memory(**mapping: str) -> Json:
    return {"memory": {"mapping": mapping}}


@pytest.mark.parametrize(
    ("field", "good", "bad"),
    [
        rule(
            "skipped-node-operations-are-known",
            "DRAOptionalNodeOperations",
            "skipNodeOperations",
            good=[["*"], [UNPREPARE], ["NodePrepareResources", UNPREPARE]],
            bad=[["Other"], [UNPREPARE, UNPREPARE], ["NodePrepareResources"]],
        ),
        rule(
            "partition-type-attribute-has-a-domain",
            "DRAPartitionableDevicesType",
            "partitionTypeAttribute",
            good=["dra.test/profile"],
            bad=["profile", "dra.test/a b"],
        ),
        rule(
            "node-resource-has-a-mapping-or-an-overhead",
            "DRANodeAllocatableResources",
            "nodeAllocatableResources",
            good=[memory(deviceMultiplier="1"), {"memory": {"overhead": {"perPod": "1"}}}],
            bad=[{"memory": {}}],
        ),
        rule(
            "node-resource-mapping-counts-in-one-way",
            "DRANodeAllocatableResources",
            "nodeAllocatableResources",
            good=[memory(capacityKey="size", capacityMultiplier="1")],
            bad=[
                memory(capacityKey="size"),
                memory(capacityMultiplier="1"),
                memory(capacityKey="size", capacityMultiplier="1", deviceMultiplier="1"),
            ],
        ),
    ],
)
def test_new_field_of_a_slice_is_validated(
    objects: Objects, field: str, good: Sequence[object], bad: Sequence[object]
) -> None:
    """A slice takes the documented values of the field, and is refused in that field for others."""

    def refusal(value: object) -> str:
        body = objects.slice([DeviceSpec("dev", {"dra.test/profile": "a"}, capacity={"size": "1"})])
        owner = body["spec"]["devices"][0] if field == "nodeAllocatableResources" else body["spec"]
        owner[field] = value
        return objects.refusal(body)

    assert [refusal(each) for each in good] == [""] * len(good)
    assert [each for each in bad if field not in refusal(each)] == []
