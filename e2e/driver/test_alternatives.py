"""A claim whose request has alternatives. Its results then name `request/alternative`."""

from dataclasses import replace

import pytest

from dra_conformance.driver.testing import DriverUnderTest, DriverWorkload, PluginClient, assert_none, injected, sources
from dra_conformance.testing import Config, FirstAvailable

pytestmark = [
    pytest.mark.driver,
    pytest.mark.one_node,
    pytest.mark.versions(since="1.33"),
    pytest.mark.gates(DRAPrioritizedList=True),
]

contract = pytest.mark.contract


def with_an_alternative(vendor: DriverUnderTest) -> FirstAvailable:
    vendor.needs(len(vendor.shape.classes) < 2, f"its claims are for {vendor.shape}")
    return FirstAvailable("main", [replace(vendor.requests()[0], name="chosen")])


@pytest.mark.known_bug("idle-connection-deadlock", provoked=False)
@contract(sources.CONTAINERS_REQUEST, "In your reply, name the request without its alternative, as containers do.")
@pytest.mark.statements("driver-names-the-prepared-devices")
def test_device_of_an_alternative_reaches_the_container(vendor: DriverUnderTest, workload: DriverWorkload) -> None:
    """The device that an alternative got works in a container that names the request."""
    claim = workload.claim("claim", with_an_alternative(vendor))

    workload.assert_device_works(workload.run("user", claim.only("main")))


@contract(
    sources.CONFIG, "Apply an entry to a result if it names the result's request, with or without `/alternative`."
)
@pytest.mark.statements("driver-applies-configuration-by-request")
def test_parameters_reach_the_alternative_that_was_chosen(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """Parameters for the request, or for its chosen alternative, have the effect of those that are for all requests."""
    (parameters,) = vendor.needs(vendor.parameters(), "no claim.parameters were given")
    request = with_an_alternative(vendor)
    model = vendor.needs_free(plugin.claim_if_possible("model", request), "the scheduler finds no device for it")
    allocation = model.get()["status"]["allocation"]
    of_its_class = [each for each in allocation["devices"].get("config", []) if each["source"] == "FromClass"]

    def result(name: str, *config: Config) -> set[str]:
        allocation["devices"]["config"] = of_its_class + [each.body() | {"source": "FromClaim"} for each in config]
        claim = plugin.claim_with(allocation, [request], name, config)
        answer = plugin.prepare(claim)
        found = set() if answer.refusal(claim) else {"it is prepared", *injected(vendor, answer, claim)}
        plugin.unprepare(claim).assert_succeeded(claim)
        return found

    always = result("for-all", parameters) & result("for-all-again", parameters)
    effect = vendor.needs(always - result("with-none"), "claim.parameters change nothing that CDI injects")

    for name, scope in {"by-request": "main", "by-alternative": "main/chosen"}.items():
        lacking = effect - result(name, replace(parameters, requests=[scope]))
        assert_none(lacking, f"if the parameters are for the request {scope}, this of their effect is missing")
