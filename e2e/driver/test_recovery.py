"""A driver that is killed, updated or rebooted, and one whose scheduler errs."""

from collections.abc import Callable

import pytest

from dra_conformance.driver.testing import (
    DriverUnderTest,
    DriverWorkload,
    NodeFaults,
    PluginClient,
    previous_release,
    sources,
    upgraded_release,
)
from dra_conformance.kube.builders.pods import PYTHON
from dra_conformance.testing import Cluster, Container, Deadline, Namespace

pytestmark = [pytest.mark.driver, pytest.mark.hazardous, pytest.mark.versions(since="1.32")]

contract = pytest.mark.contract

NO_CDI = "the driver replies with no CDI id"
NO_VARIABLE = "its CDI devices set no variable"


def assert_unharmed_by(disturb: Callable[[], object], workload: DriverWorkload) -> None:
    """A running pod keeps its device, also in a new container, and can be deleted. A new pod's device works."""
    claim = workload.claim()
    pod = workload.run("before", claim, fields={"restartPolicy": "Always"})
    containers = pod.running_containers()

    disturb()

    assert pod.running_containers() == containers, "the pod's container did not run on"
    workload.assert_device_works(pod)
    workload.restart_container(pod)  # The kubelet does not prepare again for that.
    workload.assert_device_works(pod)

    pod.delete(wait=False)
    pod.wait_gone(deadline=Deadline.KUBELET_RETRY)  # The kubelet may ask before it has taken the driver back.
    claim.wait_deallocated()

    workload.assert_device_works(workload.run("after", workload.claim("later")))


@pytest.mark.one_node
@contract(sources.PLUGIN_DOCS, "At start, leave prepared devices as they are, and be ready to unprepare them.")
@pytest.mark.statements("driver-keeps-a-device-until-unprepare")
def test_pods_survive_the_driver_being_killed(vendor: DriverUnderTest, workload: DriverWorkload) -> None:
    """After SIGKILL and a new start, a running pod's device works, the pod can be deleted, and a new one runs."""
    assert_unharmed_by(vendor.kill, workload)


@contract(sources.PLUGIN_DOCS, "On SIGTERM, stop serving but unprepare nothing. The next instance takes over.")
@pytest.mark.statements("driver-keeps-a-device-until-unprepare")
def test_pods_survive_a_rolling_update(vendor: DriverUnderTest, workload: DriverWorkload) -> None:
    """After a rolling update, a running pod's device works, the pod can be deleted, and a new one runs."""
    assert_unharmed_by(vendor.roll, workload)


@pytest.mark.disruptive
@contract(sources.PLUGIN_DOCS, "Read the checkpoint of your previous release, and keep its device names and CDI ids.")
@pytest.mark.statements("driver-keeps-a-device-until-unprepare")
def test_pods_survive_an_upgrade(vendor: DriverUnderTest, workload: DriverWorkload) -> None:
    """After an upgrade from the previous image, a running pod's device works, the pod can go, and a new one runs."""
    with previous_release(vendor) as upgrade:
        assert_unharmed_by(upgrade, workload)


@pytest.mark.disruptive
@pytest.mark.recommended
@contract(sources.DOWNGRADE, "Write a checkpoint that your previous release can read, so that users can roll back.")
def test_pods_survive_a_downgrade(vendor: DriverUnderTest, workload: DriverWorkload) -> None:
    """Back on the previous image, a running pod's device works, the pod can be deleted, and a new one runs."""
    with upgraded_release(vendor) as downgrade:
        assert_unharmed_by(downgrade, workload)


@pytest.mark.one_node
@pytest.mark.needs_kind
@contract(sources.PLUGIN_DOCS, "Keep trying, or exit. Take a claim for gone only when the API server says so.")
@pytest.mark.statements("driver-keeps-a-device-until-unprepare", "driver-publishes-its-devices")
def test_pods_survive_a_start_without_the_api_server(workload: DriverWorkload, node_faults: NodeFaults) -> None:
    """A driver that starts while the API server is away leaves running pods alone, and serves once it is back."""
    assert_unharmed_by(node_faults.start_without_the_api_server, workload)


@pytest.mark.one_node
@pytest.mark.needs_kind
@pytest.mark.recommended
@contract(sources.FORGED_VARIABLES, "Any pod can set your variables. Hold them against your own records, and go on.")
def test_pod_that_forges_its_variables_harms_no_other(
    vendor: DriverUnderTest, ns: Namespace, plugin: PluginClient, workload: DriverWorkload, node_faults: NodeFaults
) -> None:
    """The driver starts and serves beside a pod with no claim, which has its devices' variables set to nonsense."""
    model = plugin.claim("model")
    cdi_ids = plugin.prepare(model).cdi_ids(model)
    edits = vendor.cdi().edits(cdi_ids)
    names = vendor.needs({each.partition("=")[0] for edit in edits for each in edit.get("env") or []}, NO_VARIABLE)
    plugin.unprepare(model).assert_succeeded(model)
    plugin.delete(model)
    variables = [{"name": name, "value": "nonsense"} for name in sorted(names)]
    forger = Container("main", fields={"env": variables, "command": [PYTHON, "-ISc", "import signal; signal.pause()"]})

    node_faults.start_after(lambda: ns.create_pod("forger", [], [forger], node=vendor.node))

    workload.assert_device_works(workload.run("user", workload.claim()))


@pytest.mark.one_node
@pytest.mark.recommended
@contract(sources.PLUGIN_DOCS, "Keep a checkpoint, or name files after the claim's UID and remove them without one.")
@pytest.mark.statements("driver-unprepare-undoes-prepare")
def test_new_instance_undoes_what_the_old_one_prepared(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """Unprepare removes a claim's CDI devices though another process wrote them."""
    claim = plugin.claim()
    before = vendor.cdi()
    cdi_ids = vendor.needs(plugin.prepare(claim).cdi_ids(claim), NO_CDI)

    vendor.kill()
    plugin.unprepare(claim).assert_succeeded(claim)

    vendor.assert_no_cdi_left(claim.uid, cdi_ids, since=before)


@pytest.mark.one_node
@contract(sources.PREPARING, "Write your checkpoint atomically, and finish or redo a prepare that was cut short.")
@pytest.mark.statements("driver-prepare-is-idempotent")
def test_prepare_that_was_cut_short_can_be_repeated(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """After SIGKILL in the middle of a prepare, the same claim can be prepared, and then unprepared."""
    claim = plugin.claim()

    plugin.kill_while_preparing(claim)

    cdi_ids = plugin.prepare(claim).cdi_ids(claim)
    vendor.assert_defined(cdi_ids)
    plugin.unprepare(claim).assert_succeeded(claim)


@pytest.mark.one_node
@contract(sources.MANAGING, "In unprepare, undo whatever a prepare has begun, and not only one that it has finished.")
@pytest.mark.statements("driver-unprepare-is-idempotent", "driver-unprepare-undoes-prepare")
def test_prepare_that_was_cut_short_can_be_undone(plugin: PluginClient) -> None:
    """After SIGKILL in the middle of a prepare, the claim can be unprepared, and its device then serves another."""
    claim = plugin.claim()

    plugin.kill_while_preparing(claim)

    plugin.unprepare(claim).assert_succeeded(claim)
    plugin.assert_device_is_free(claim)


@pytest.mark.disruptive
@pytest.mark.nodes(2)
@contract(sources.REBOOT, "Write a claim's CDI files on every prepare, or drop your checkpoint at a new boot id.")
@pytest.mark.statements("driver-prepare-is-idempotent", "driver-writes-cdi-specs")
def test_prepare_after_a_reboot_restores_the_cdi_files(
    vendor: DriverUnderTest, plugin: PluginClient, cluster: Cluster
) -> None:
    """A reboot empties the CDI folder and spares the checkpoint. The kubelet's repeated prepare mends that."""
    claim = plugin.claim()
    vendor.needs(plugin.prepare(claim).cdi_ids(claim), NO_CDI)

    vendor.reboot(cluster.node_down)
    answer = plugin.prepare_patiently(claim)

    vendor.assert_defined(answer.cdi_ids(claim))


@pytest.mark.one_node
@pytest.mark.recommended
@contract(sources.PLUGIN_DOCS, "Record which claim holds each device, and refuse the device to any other.")
def test_device_is_not_prepared_for_two_claims(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """If a device for one claim only is allocated to a second, that one is refused until the first is unprepared."""
    first = plugin.claim()
    vendor.needs("shareID" not in first.results()[0], "the device allows several allocations")
    plugin.prepare(first).assert_succeeded(first)
    second = plugin.forged_claim(first.get())

    plugin.prepare(second).assert_refused(second, "one device was prepared for two claims")

    plugin.unprepare(first).assert_succeeded(first)
    plugin.prepare(second).assert_succeeded(second)


@pytest.mark.one_node
@pytest.mark.recommended
@contract(sources.SHUTDOWN, "When a device is held by a claim that no longer exists, unprepare that claim yourself.")
@pytest.mark.statements("driver-copes-without-unprepare")
def test_device_of_a_claim_that_was_never_unprepared_can_be_had_again(
    vendor: DriverUnderTest, plugin: PluginClient
) -> None:
    """A claim goes with no call, as when its node is down. The driver's next instance gives its device to another."""
    first = plugin.claim()
    plugin.prepare(first).assert_succeeded(first)
    like = first.get()

    plugin.delete(first)
    second = plugin.forged_claim(like)
    vendor.kill()

    plugin.prepare_patiently(second).assert_succeeded(second)
