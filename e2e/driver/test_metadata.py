"""The files in which a driver may tell a container about its devices (KEP-5304)."""

import re

import pytest

from dra_conformance.driver.testing import DriverUnderTest, DriverWorkload, MetadataFiles, assert_none, sources
from dra_conformance.testing import Container, Namespace, until

pytestmark = [pytest.mark.driver, pytest.mark.one_node, pytest.mark.versions(since="1.32")]

contract = pytest.mark.contract

VERSION = re.compile(r"metadata\.resource\.k8s\.io/v(\d+)(?:(alpha|beta)(\d+))?")


def age(version: re.Match[str]) -> tuple[int, str, int]:
    return int(version[1]), version[2] or "stable", int(version[3] or 0)


@contract(sources.METADATA, "Mount one file for each request, read-only, through a CDI device of that request.")
@pytest.mark.statements("driver-metadata-is-at-the-standard-path")
@pytest.mark.parametrize("folder", ["resourceclaims", "resourceclaimtemplates"])
def test_metadata_is_at_the_standard_path(
    vendor: DriverUnderTest, ns: Namespace, device_metadata: MetadataFiles, folder: str
) -> None:
    """A container has one read-only file for its request, by the claim's name or the entry's. Its sibling has none."""
    create = ns.create_claim if folder == "resourceclaims" else ns.create_template
    source = create(*vendor.requests(), name="source", config=vendor.parameters())
    pod = device_metadata.run([source], [Container("main", [source]), Container("sibling")])

    files = device_metadata.read(pod)

    assert set(files) == {f"{folder}/source/{each.name}/{vendor.name}-metadata.json" for each in vendor.requests()}
    assert_none([path for path, file in files.items() if not file.is_read_only], "these are not mounted read-only")
    assert_none(list(device_metadata.read(pod, "sibling")), "a container that uses no request has these")


@contract(sources.METADATA, "Write the same DeviceMetadata once for each API version, the newest first.")
@pytest.mark.statements("driver-metadata-is-versioned-json")
def test_metadata_describes_the_allocation_in_each_version(
    workload: DriverWorkload, device_metadata: MetadataFiles
) -> None:
    """Each object in a file is a DeviceMetadata of an older version than the last, and names the allocated device."""
    claim = workload.claim()
    pod = device_metadata.run([claim])

    for path, file in device_metadata.read(pod).items():
        objects = file.objects()
        named = [f"{each.get('kind')} {each.get('apiVersion')}" for each in objects]
        versions = [age(found) for each in named if (found := VERSION.fullmatch(each.removeprefix("DeviceMetadata ")))]

        assert len(versions) == len(objects) > 0, f"the file should hold only DeviceMetadata, and holds {named}"
        assert versions == sorted(set(versions), reverse=True), f"the newest version must come first: {named}"
        for each in objects:
            devices = [device for request in each.get("requests", []) for device in request.get("devices", [])]
            assert {(device.get("driver"), device.get("pool"), device.get("name")) for device in devices} == {
                (device.driver, device.pool, device.name) for device in claim.devices(path.split("/")[-2])
            }


@contract(sources.METADATA, "Write the file before the pod's containers start, and remove it in unprepare.")
@pytest.mark.statements("driver-metadata-lasts-as-long-as-the-pod")
def test_metadata_lasts_as_long_as_the_pod(
    vendor: DriverUnderTest, workload: DriverWorkload, device_metadata: MetadataFiles
) -> None:
    """The pod's first container finds the file filled, and the node no longer has it once the pod has gone."""
    claim = workload.claim()
    pod = device_metadata.run([claim], [device_metadata.early_reader([claim])])
    on_the_node = device_metadata.host_paths(pod)

    at_the_start = device_metadata.read_at_the_start(pod)
    assert_none([path for path, file in at_the_start.items() if not file.objects()], "these were empty")

    pod.delete()

    until("no metadata file on the node", lambda: vendor.inspector.existing(on_the_node), equals=[], deadline=5)
