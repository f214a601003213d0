"""What a driver's manifests give it: its rights, its admission policy, and the kubelet's folder."""

import re

import pytest

from dra_conformance.driver.testing import DriverUnderTest, DriverWorkload, assert_none, sources
from dra_conformance.kube.api import ApiError
from dra_conformance.testing import Cluster
from dra_conformance.testing.actors import Actor

pytestmark = [
    pytest.mark.driver,
    pytest.mark.one_node,
    pytest.mark.needs_kind,
    pytest.mark.recommended,
    pytest.mark.versions(since="1.32"),
]

contract = pytest.mark.contract

REFUSAL = re.compile(r'is forbidden: User \\*"|\.resource\.k8s\.io \\*"[^"]*" is invalid')
POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"


@pytest.mark.known_bug("idle-connection-deadlock", provoked=False)
@contract(sources.DEPLOYMENT, "Give the plugin's role each right that it uses, and send only valid objects.")
def test_api_server_refuses_none_of_its_requests(vendor: DriverUnderTest, workload: DriverWorkload) -> None:
    """During a pod's life, the driver logs no answer of the API server that it lacks a right or is sending nonsense."""
    workload.run("user", workload.claim()).delete()

    assert_none({line for line in vendor.log() if REFUSAL.search(line)}, "the API server has refused these")


@contract(sources.DEPLOYMENT, "Match the plugin's account by its full name, and resourceslices in each API version.")
def test_its_own_policy_keeps_it_from_another_nodes_slices(vendor: DriverUnderTest, cluster: Cluster) -> None:
    """A driver that comes with an admission policy for slices cannot publish for a node on which its pod is not."""
    rules = [rule for each in cluster.api.items(POLICIES) for rule in each["spec"]["matchConstraints"]["resourceRules"]]
    vendor.needs([rule for rule in rules if "resourceslices" in rule["resources"]], "it has no policy for slices")
    published = vendor.needs(vendor.local_slices(), "no slice is tied to a node")[0]

    def may_publish(user: str, node: str) -> bool:
        groups = ["system:serviceaccounts", f"system:serviceaccounts:{vendor.config.pods.namespace}"]
        copy = published | {"metadata": {"generateName": "copy-"}, "spec": published["spec"] | {"nodeName": node}}
        try:
            Actor(cluster.api, user, groups, [vendor.node]).api.create(
                vendor.context.path("ResourceSlice"), copy, dryRun="All"
            )
        except ApiError as error:
            if error.status not in (403, 422):
                raise
            return False
        return True

    users = vendor.needs(
        [user for user in vendor.accounts() if may_publish(user, vendor.node)], "it publishes no slice"
    )

    assert_none([user for user in users if may_publish(user, "another-node")], "these may publish for another node")


@contract(sources.KUBELET_FOLDER, "Make that folder a value of the chart, and give it to the plugin as well.")
def test_kubelets_folder_can_be_chosen(vendor: DriverUnderTest) -> None:
    """The chart does not fix a volume in /var/lib/kubelet, since k0s, MicroK8s and others have that elsewhere."""
    installation = vendor.installation()
    vendor.needs(installation.release, "it was not installed from a chart")

    assert_none(installation.fixed_kubelet_paths, "no value can move the volumes on these lines of the chart")


@contract(sources.REPEATED_KEY, "Write each key once. Helm takes the last, but Flux and kustomize refuse the object.")
def test_chart_writes_no_key_twice(vendor: DriverUnderTest) -> None:
    """With the values that were given, no object of the chart has one key twice in a mapping."""
    installation = vendor.installation()
    vendor.needs(installation.release, "it was not installed from a chart")

    assert_none(installation.repeated_keys, "`helm get manifest` has these keys twice")
