"""The gRPC contract, on the driver's own socket. The claims are real, but the kubelet never gets to them."""

import pytest

from dra_conformance.driver.testing import MISSING, DriverUnderTest, PluginClient, assert_none, is_well_formed, sources
from dra_conformance.testing import PREPARE, UNPREPARE, Config, DeviceSpec, Drivers
from dra_conformance.testing.by_hand import FINALIZER

pytestmark = [pytest.mark.driver, pytest.mark.one_node, pytest.mark.versions(since="1.32")]

contract = pytest.mark.contract

AT_ONCE = 8
NONSENSE = {"apiVersion": "nonsense.dra.test/v0", "kind": "Nonsense", "spec": [None, 7]}
NO_CDI = "the driver replies with no CDI id"


@contract(sources.PREPARING, "For a claim that is already prepared, succeed and return the same devices.")
@pytest.mark.statements("driver-prepare-is-idempotent")
def test_prepare_is_idempotent(plugin: PluginClient) -> None:
    """A second prepare of a claim succeeds, with the same devices and CDI ids."""
    claim = plugin.claim()
    first = plugin.prepare(claim).devices(claim)

    assert plugin.prepare(claim).devices(claim) == first, "the second prepare gave another reply"


@contract(sources.PLUGIN_DOCS, "Succeed for a claim that is no longer prepared.")
@pytest.mark.statements("driver-unprepare-is-idempotent")
def test_unprepare_is_idempotent(plugin: PluginClient) -> None:
    """A second unprepare of a claim succeeds."""
    claim = plugin.claim()
    plugin.prepare(claim).assert_succeeded(claim)
    plugin.unprepare(claim).assert_succeeded(claim)

    plugin.unprepare(claim).assert_succeeded(claim)


@contract(sources.GRPC_API, "Put an entry for each claim of the request into the reply, under its UID, even if empty.")
@pytest.mark.statements("driver-answers-prepare-for-each-claim", "driver-answers-unprepare-for-each-claim")
def test_every_claim_of_a_batch_is_answered(plugin: PluginClient) -> None:
    """The reply to a prepare or an unprepare has an entry for each claim that was named, and for no other."""
    claims = plugin.claims(most=2)
    unknown = plugin.unknown()

    assert plugin.prepare(*claims).answered() == {claim.uid for claim in claims}, "prepare did not answer exactly"
    answered = plugin.unprepare(*claims, unknown).answered()
    assert answered == {claim.uid for claim in claims} | {unknown.uid}, "unprepare did not answer exactly"


@pytest.mark.recommended
@contract(sources.GRPC_API, "Report a claim's failure in its own entry of the reply, not as an error of the call.")
@pytest.mark.statements("driver-fails-claims-one-by-one", "driver-reports-what-it-cannot-prepare")
def test_one_bad_claim_does_not_sink_the_others(plugin: PluginClient) -> None:
    """In a batch with a claim that does not exist, that one is refused and a good one is prepared."""
    good = plugin.claim()
    bad = plugin.unknown()

    answer = plugin.prepare(bad, good)

    if answer.is_from_the_go_helper():
        pytest.fail(
            f"the whole call failed: {answer.error}\n"
            "Every driver that is built on upstream's Go helper, kubeletplugin, gets this warning. The cause is there."
        )
    answer.assert_succeeded(good)
    answer.assert_refused(bad, "a claim was prepared that does not exist")


@contract(sources.PLUGIN_DOCS, "Succeed for a claim that you have no record of. The kubelet retries until you do.")
@pytest.mark.statements("driver-unprepare-is-idempotent")
def test_unprepare_of_an_unknown_claim_succeeds(plugin: PluginClient) -> None:
    """Unprepare succeeds for a claim that the driver has never seen."""
    unknown = plugin.unknown()

    plugin.unprepare(unknown).assert_succeeded(unknown)


@contract(sources.PLUGIN_DOCS, "Record at prepare all that unprepare needs. Do not read the claim to unprepare it.")
@pytest.mark.statements("driver-unprepares-a-claim-that-is-gone")
def test_unprepare_of_a_deleted_claim_succeeds(plugin: PluginClient) -> None:
    """Unprepare succeeds for a prepared claim whose object is gone, as it is after a pod was force-deleted."""
    claim = plugin.claim()
    plugin.prepare(claim).assert_succeeded(claim)

    plugin.delete(claim)

    plugin.unprepare(claim).assert_succeeded(claim)


@pytest.mark.recommended
@contract(sources.PREPARING, "Compare the UID of the claim that you read with the UID in the request.")
@pytest.mark.statements("driver-reads-the-claim-that-was-named")
def test_claim_with_the_wrong_uid_is_refused(plugin: PluginClient) -> None:
    """A request with a claim's name but another UID, as for a predecessor of that name, is refused."""
    claim = plugin.claim()
    namesake = plugin.unknown(claim.name)

    plugin.prepare(namesake).assert_refused(namesake, "a claim was prepared under another UID")
    plugin.prepare(claim).assert_succeeded(claim)


@contract(sources.DEVICES, "Look each allocated device up in your inventory, and fail the claim if one is not there.")
@pytest.mark.statements("driver-checks-that-devices-still-exist", "driver-reports-what-it-cannot-prepare")
def test_device_that_the_driver_does_not_have_is_refused(plugin: PluginClient) -> None:
    """A claim that was allocated a device which is not there, as happens when one has just vanished, is refused."""
    good = plugin.claim()
    stale = plugin.forged_claim(good.get(), instead=MISSING)

    plugin.prepare(stale).assert_refused(stale, "a device was prepared that the driver never published")
    plugin.prepare(good).assert_succeeded(good)


@contract(sources.GRPC_API, "Copy the pool, device and request of each result from the claim's allocation.")
@pytest.mark.statements("driver-names-the-prepared-devices")
def test_reply_matches_the_allocation(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """Each device in the reply is one that was allocated, by pool and name, and is for the request that got it."""
    claim = plugin.claim()

    replied = plugin.prepare(claim).devices(claim)

    vendor.needs(replied, "the driver replies with no device, as one that has no use for CDI may")
    assert {each.device for each in replied} == claim.devices()
    served = {(request, each.device) for each in replied for request in each.requests}
    assert_none(served - set(claim.allocation()), "the claim has no such request, or not for that device")


@contract(sources.GRPC_API, "Go through all the results of the allocation, and give each device its own request.")
@pytest.mark.statements("driver-names-the-prepared-devices", "driver-writes-cdi-specs")
def test_several_devices_and_requests_are_all_prepared(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """For a claim with two requests, one of them for two devices if there are enough, each device is in the reply."""
    vendor.needs(vendor.shape.is_one_device, f"its claims are for {vendor.shape}")
    counts = (2, 1) if len(vendor.devices()) > 2 else (1,)
    tried = (plugin.claim_if_possible(f"claim-{n}", vendor.request("one"), vendor.request("more", n)) for n in counts)
    claim = vendor.needs_free(next(filter(None, tried), None), "there are not two free devices on the node")

    answer = plugin.prepare(plugin.bound(claim))

    replied = vendor.needs(answer.devices(claim), "the driver replies with no device")
    served = {(request, each.device) for each in replied for request in each.requests or ("one", "more")}
    assert_none(set(claim.allocation()) - served, "the reply leaves out these devices, or gives them to other requests")
    vendor.assert_defined(answer.cdi_ids(claim))


@contract(sources.RESULTS, "Pass over each result and each opaque configuration whose `driver` is not your name.")
@pytest.mark.statements("driver-prepares-only-its-own-devices", "driver-passes-over-others-parameters")
def test_another_drivers_part_of_a_claim_is_ignored(
    vendor: DriverUnderTest, plugin: PluginClient, drivers: Drivers
) -> None:
    """A claim that also has a device and parameters of another driver is prepared, and the reply has none of that."""
    other = drivers.offer([DeviceSpec("foreign")], [vendor.node])
    config = [other.config(NONSENSE), *vendor.parameters()]
    claim = plugin.claim_if_possible("claim", other.request("theirs"), *vendor.requests(), config=config)
    claim = vendor.needs_free(claim, "the scheduler finds no device for it")

    replied = plugin.prepare(plugin.bound(claim)).devices(claim)

    own = claim.devices() - claim.devices("theirs")
    assert_none({each.device for each in replied} - own, "the reply has another driver's device")


@pytest.mark.hazardous
@contract(sources.OPAQUE, "Treat parameters as any user's input: decode them with care, and return an error.")
@pytest.mark.statements("driver-validates-its-parameters", "driver-unprepare-is-idempotent")
def test_invalid_parameters_do_no_harm(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """A claim with nonsense for parameters gets an answer and can be unprepared, and a good one then works."""
    claim = plugin.claim_if_admitted("nonsense", [Config(vendor.name, NONSENSE)])

    answer = plugin.prepare(claim)

    if answer.error.startswith(("UNAVAILABLE", "DEADLINE_EXCEEDED")):
        pytest.fail(f"the driver crashed or hung on the parameters: {answer.error}")
    plugin.unprepare(claim).assert_succeeded(claim)
    plugin.delete(claim)
    good = plugin.claim()
    plugin.prepare(good).assert_succeeded(good)


@pytest.mark.hazardous
@pytest.mark.recommended
@contract(sources.OPAQUE, "Validate the parameters, and fail the claim if they are not what you know.")
@pytest.mark.statements("driver-validates-its-parameters")
def test_invalid_parameters_are_refused(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """A driver that takes parameters refuses a claim whose parameters are nonsense."""
    vendor.needs(vendor.parameters(), "no claim.parameters were given, so the driver may take none")
    claim = plugin.claim_if_admitted("nonsense", [Config(vendor.name, NONSENSE)])

    plugin.prepare(claim).assert_refused(claim, "a claim with nonsense for parameters was prepared")


@contract(sources.PREPARING, "Return ids of the form vendor.example/class=name. Vendor and class begin with a letter.")
@pytest.mark.statements("driver-returns-qualified-cdi-ids")
def test_cdi_ids_are_well_formed(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """Each CDI id in the reply is fully qualified."""
    claim = plugin.claim()

    cdi_ids = plugin.prepare(claim).cdi_ids(claim)

    vendor.needs(cdi_ids, NO_CDI)
    assert_none([each for each in cdi_ids if not is_well_formed(each)], "these CDI ids are not fully qualified")


@contract(sources.PREPARING, "Before you reply, write a CDI file that defines each id, and only one that does.")
@pytest.mark.statements("driver-writes-cdi-specs")
def test_cdi_ids_resolve(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """When prepare returns, each CDI id in the reply is defined by a file that the runtime reads."""
    claim = plugin.claim()

    cdi_ids = plugin.prepare(claim).cdi_ids(claim)

    vendor.needs(cdi_ids, NO_CDI)
    vendor.assert_defined(cdi_ids)


@contract(sources.PLUGIN_DOCS, "Serialize the calls for a claim. Pods that share it can cause several at once.")
@pytest.mark.statements("driver-prepare-is-idempotent")
def test_concurrent_calls_are_safe(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """Calls for one claim at the same moment may be refused, but those that succeed agree, and do no damage."""
    claim = plugin.claim()

    succeeded = [answer for answer in plugin.call(PREPARE, claim, times=AT_ONCE) if not answer.refusal(claim)]
    afterwards = plugin.prepare(claim)

    replies = {tuple(answer.devices(claim)) for answer in succeeded}
    assert replies == {tuple(afterwards.devices(claim))}, "concurrent prepares gave different replies, or none"
    vendor.assert_defined(afterwards.cdi_ids(claim))
    refusals = [answer.refusal(claim) for answer in plugin.call(UNPREPARE, claim, times=AT_ONCE)]
    assert_none(set(refusals) if all(refusals) else [], "every one of the concurrent unprepares failed")
    plugin.prepare(claim).assert_succeeded(claim)


@pytest.mark.hazardous
@pytest.mark.recommended
@contract(sources.PREPARING, "Check every device before you set one up, or undo the work before you return an error.")
@pytest.mark.statements("driver-checks-that-devices-still-exist")
def test_failed_prepare_leaves_nothing(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """A prepare that fails on its last device leaves nothing in CDI, and does not keep the rest from others."""
    model = plugin.claim("model")
    before = vendor.cdi()
    allocated = model.get()
    plugin.delete(model)
    half_good = plugin.forged_claim(allocated, also=MISSING)

    plugin.prepare(half_good).assert_refused(half_good, "the prepare did not fail, though a device is missing")

    vendor.assert_no_cdi_left(half_good.uid, [], since=before)
    plugin.delete(half_good)
    good = plugin.forged_claim(allocated, "good")
    plugin.prepare(good).assert_succeeded(good)


@contract(sources.FINALIZER, "Leave that finalizer to Kubernetes. If you need one, give it a name of your own.")
@pytest.mark.statements("driver-uses-its-own-finalizer")
def test_kubernetes_finalizer_is_left_alone(plugin: PluginClient) -> None:
    """A claim that the scheduler allocated keeps Kubernetes' finalizer through prepare and unprepare."""
    claim = plugin.claim()

    for call in (plugin.prepare, plugin.unprepare):
        answer = call(claim)

        answer.assert_succeeded(claim)
        finalizers = claim.get()["metadata"].get("finalizers", [])
        assert FINALIZER in finalizers, f"after {answer.method}, the claim lacks {FINALIZER}"
