"""Access to devices that others may be using, for monitoring and management."""

import pytest

from dra_conformance.testing import ApiError

pytestmark = [pytest.mark.admin_access, pytest.mark.gates(DRAAdminAccess=True)]


@pytest.mark.versions(since="1.33", of="control plane")
@pytest.mark.upstream("U079")
@pytest.mark.parametrize("create", ["create_claim", "create_template"], ids=["claim", "template"])
def test_admin_access_needs_the_namespaces_consent(ns, drivers, create, words):
    """A request for it is refused until the namespace has the label, with exactly the value `true`."""
    request = drivers.offer(0).request(adminAccess=True)

    with pytest.raises(ApiError, match=words.no_consent_to_admin_access):
        getattr(ns, create)(request)
    ns.allow_admin_access("True")
    with pytest.raises(ApiError, match=words.no_consent_to_admin_access):
        getattr(ns, create)(request)

    ns.allow_admin_access()
    getattr(ns, create)(request)


@pytest.mark.nodes(2)
@pytest.mark.upstream("U080")
def test_daemon_set_gets_every_device_even_if_taken(ns, drivers, cluster):
    """With admin access, each pod of a DaemonSet gets all the devices of its node, and their holders keep them."""
    driver = drivers.start(devices=2, nodes=cluster.nodes[:2])
    ordinary = ns.create_claim(driver.device_class)
    user = ns.run_pod("user", [ordinary])
    ns.allow_admin_access()

    monitors = ns.run_daemon_set([ns.create_template(driver.request(count=None, adminAccess=True))], driver.nodes)

    assert {pod.node: pod.devices() for pod in monitors} == {
        node: {driver.device(0, node), driver.device(1, node)} for node in driver.nodes
    }
    assert user.devices_now() == ordinary.devices()


def test_admin_access_leaves_the_device_free_for_others(ns, drivers, scheduler):
    """A device that is allocated for admin access is marked so, and one ordinary claim still gets it, but not two."""
    driver = drivers.offer(1)
    ns.allow_admin_access()

    admin = scheduler.allocates(driver.request(adminAccess=True))
    ordinary = scheduler.allocates(driver.device_class)

    assert admin.devices() == ordinary.devices()
    assert [result.get("adminAccess", False) for result in admin.results() + ordinary.results()] == [True, False]
    scheduler.refuses(driver.device_class)


@pytest.mark.known_bug("admin-gets-one-device-twice")
def test_admin_request_for_two_gets_two_different_devices(ns, drivers, scheduler):
    """A count means distinct devices, with admin access as without."""
    driver = drivers.offer(2)
    ns.allow_admin_access()

    claim = scheduler.allocates(driver.request(count=2, adminAccess=True))

    assert claim.device_names() == ["dev-0", "dev-1"], "an admin request got the same device twice"
    scheduler.refuses(driver.request(count=3, adminAccess=True))
