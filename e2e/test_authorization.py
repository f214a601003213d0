"""Who may do what with the objects of DRA: a node, another node, a tenant and the control plane."""

from collections.abc import Callable
from functools import partial
from itertools import product

import pytest

from dra_conformance.testing import (
    Actor,
    Api,
    Cells,
    Cluster,
    Driver,
    Drivers,
    Holders,
    Json,
    Namespace,
    Objects,
    Pod,
    Pool,
    Template,
    Way,
    answer,
    until,
)

pytestmark = [pytest.mark.api, pytest.mark.stock_auth, pytest.mark.versions(since="1.31")]

READ = ("get", "list", "watch")
WRITE = ("create", "update", "patch", "delete", "deletecollection")
ON_ONE = ("get", "update", "patch", "delete")
ON_MANY = ("list", "watch", "deletecollection")
ELSEWHERE = "no-such-node"


def name_in(path: str) -> str:
    return path.rpartition("/")[2]


def places(objects: Objects) -> dict[str, Pool]:
    """Each is a way for a slice to say where it is. The nodes do not exist, so no kubelet touches the slices."""
    own = f"own.{objects.driver}"
    return {
        "another node": Pool("other", f"other.{objects.driver}"),
        "all nodes": Pool("all"),
        "a selector for the node": Pool("selected", nodes=[own]),
        "the node": Pool("own", own),
    }


def node_of(objects: Objects, place: str) -> Actor:
    return objects.node(str(places(objects)[place].node))


def publish_in_each_place(objects: Objects) -> dict[str, str]:
    """Return the slices' paths once the authorizer, which learns of them in order, knows the last."""
    paths = {place: objects.create(objects.slice(pool=pool)) for place, pool in places(objects).items()}
    may_get = partial(node_of(objects, "the node").may, "get", "resourceslices", name_in(paths["the node"]))
    until("the node to be let at its own slice", may_get)
    return paths


@pytest.mark.statements("node-reaches-only-its-own-slices")
def test_node_reaches_a_slice_only_while_it_has_the_nodes_name(objects: Objects) -> None:
    """Each of two nodes may get, change and delete its own slice and no other, and not once that is another's."""
    paths = publish_in_each_place(objects)
    cells = Cells()

    for owner, (place, path), verb in product(("the node", "another node"), paths.items(), ON_ONE):
        may = partial(node_of(objects, owner).may, verb, name=name_in(path))
        cell = f"{owner} may {verb} the slice of {place}"
        cells.expect("node-reaches-only-its-own-slices", cell, may("resourceslices"), place == owner)
        cells.expect("node-reaches-only-its-own-slices", f"{cell}, in a part", may("resourceslices/status"), False)
    cells.assert_all_right()

    name = name_in(paths["the node"])

    def who_may_get_it() -> list[str]:
        return [who for who in ("the node", "another node") if node_of(objects, who).may("get", "resourceslices", name)]

    objects.api.delete(paths["the node"])
    until("the right to go with the slice", who_may_get_it, equals=[])
    objects.create(objects.slice(pool=places(objects)["another node"]) | {"metadata": {"name": name}})
    until("the right to follow the new slice of that name", who_may_get_it, equals=["another node"])


@pytest.mark.versions(since="1.32", of="control plane")
@pytest.mark.statements("node-selects-only-its-own-slices")
def test_node_must_select_slices_by_its_own_name(objects: Objects) -> None:
    """A node may list, watch and bulk-delete slices only with a field selector that demands its own name."""
    selectors = {
        "spec.nodeName=own": True,
        "spec.nodeName=own,spec.driver=d": True,
        "spec.driver=d,spec.nodeName=own": True,
        "": False,
        "spec.nodeName=": False,
        "spec.nodeName=other": False,
        "spec.nodeName=own-2": False,
        "spec.nodeName!=own": False,
        "spec.nodeName!=other": False,
        "spec.driver=own": False,
        "spec.driver=own,spec.nodeName=other": False,
    }
    cells = Cells()

    for verb, (selector, wanted) in product(ON_MANY, selectors.items()):
        seen = objects.node("own").may(verb, "resourceslices", selector=selector)
        cells.expect("node-selects-only-its-own-slices", f"node `own` may {verb} with {selector!r}", seen, wanted)

    cells.assert_all_right()


@pytest.mark.statements(
    "node-creates-only-its-own-slices", "node-deletes-only-its-own-slices", "node-reaches-only-its-own-slices"
)
def test_node_writes_only_slices_with_its_own_name(objects: Objects) -> None:
    """A node creates, changes and deletes its own slices only, and a role that lets it delete all does not help."""
    paths = publish_in_each_place(objects)
    node = node_of(objects, "the node")
    with_a_role = node.joining(objects.group_that_may(["delete"], "resourceslices"))
    cells = Cells()

    for place, pool in places(objects).items():
        create = partial(objects.try_out, objects.slice(pool=pool))
        patch = partial(Api.patch, path=paths[place], body={"metadata": {"labels": {"a": "b"}}}, dryRun="All")
        delete = partial(Api.delete, path=paths[place], dryRun="All")
        attempts = {
            "creates": ("node-creates-only-its-own-slices", node.tries(create)),
            "patches": ("node-reaches-only-its-own-slices", node.tries(patch)),
            "deletes": ("node-reaches-only-its-own-slices", node.tries(delete)),
            "deletes, with a role,": ("node-deletes-only-its-own-slices", with_a_role.tries(delete)),
        }
        for does, (statement, seen) in attempts.items():
            cells.expect(statement, f"the node {does} a slice of {place}", seen, answer(place == "the node"))

    cells.assert_all_right()


@pytest.mark.statements("node-gets-only-claims-of-its-pods", "node-only-gets-claims")
def test_node_may_get_the_claims_of_its_pods_and_no_more(ns: Namespace, objects: Objects, cluster: Cluster) -> None:
    """A node may get each claim of its pod, even one generated late, until the pod goes. It may do nothing else."""
    first, last, waiting, unused = (
        ns.create_claim(objects.request(), name=name) for name in ("first", "last", "waiting", "unused")
    )
    ns.create_parked_pod("unbound", [waiting])
    pod = ns.create_parked_pod("bound", [first, Template("late"), last], node=cluster.nodes[0])
    node = objects.node(pod.node)
    may_get = partial(node.may, "get", "resourceclaims", namespace=ns.name)
    until("the node to be let at its pod's named claims", lambda: may_get(first.name) and may_get(last.name))
    generated = pod.claim(ns.create_template(objects.request(), name="late"))
    until("the node to be let at its pod's generated claim", lambda: may_get(generated.name))
    cells = Cells()

    for claim in (first, generated, last, waiting, unused):
        answers = {
            "its pod's node": (may_get(claim.name), claim in (first, generated, last)),
            "its pod's node, in another namespace,": (may_get(claim.name, namespace="default"), False),
            "another node": (
                objects.node(ELSEWHERE).may("get", "resourceclaims", claim.name, namespace=ns.name),
                False,
            ),
        }
        for who, (seen, wanted) in answers.items():
            cells.expect("node-gets-only-claims-of-its-pods", f"{who} may get {claim}", seen, wanted)
    for verb, part, name in product(READ + WRITE, ("", "/status", "/binding"), (first.name, "")):
        seen = node.may(verb, f"resourceclaims{part}", name, namespace=ns.name)
        wanted = (verb, part, name) == ("get", "", first.name)
        cells.expect("node-only-gets-claims", f"the node may {verb} resourceclaims{part} {name}", seen, wanted)
    cells.assert_all_right()

    pod.delete(force=True)
    until("the right to go with the pod", lambda: may_get(first.name) or may_get(last.name), equals=False)


@pytest.mark.statements("node-has-no-other-dra-rights", "node-reaches-only-its-own-slices")
def test_node_has_no_right_to_the_other_kinds(ns: Namespace, objects: Objects, cluster: Cluster) -> None:
    """A node may do nothing with templates, classes, taint rules and requests for pool status."""
    node = objects.node(cluster.nodes[0])
    assert node.may("create", "resourceslices"), "the authorizer does not know the node for one"
    kinds = ("resourceclaimtemplates", "deviceclasses", "devicetaintrules", "resourcepoolstatusrequests")
    cells = Cells()

    for kind, verb in product(kinds, READ + WRITE):
        seen = node.may(verb, kind, namespace=ns.name if kind == "resourceclaimtemplates" else "")
        cells.expect("node-has-no-other-dra-rights", f"a node may {verb} {kind}", seen, False)
    unknown_verb = node.may("escalate", "resourceslices")
    cells.expect("node-reaches-only-its-own-slices", "a node may use another verb on slices", unknown_verb, False)

    cells.assert_all_right()


def writing_status(pod: Pod, **status: object) -> Callable[[Api], object]:
    return partial(Api.patch, path=f"{pod.path}/status", body={"status": {"message": "new", **status}}, dryRun="All")


@pytest.mark.statements("node-cannot-edit-claims-in-pod-status")
def test_node_cannot_change_which_claims_its_pod_has(ns: Namespace, objects: Objects, cluster: Cluster) -> None:
    """A node may write its pod's status, but not add, drop or change any entry of `resourceClaimStatuses`."""

    def statuses(**claims: str) -> list[Json]:
        return [{"name": name} | ({"resourceClaimName": claim} if claim else {}) for name, claim in claims.items()]

    pod = ns.create_parked_pod("user", [Template(name) for name in "abcd"], node=cluster.nodes[0])
    recorded = statuses(a="one", b="", c="three")
    objects.api.patch(f"{pod.path}/status", {"status": {"resourceClaimStatuses": recorded}})
    changes = {
        "keeps every entry": recorded,
        "adds an entry": statuses(a="one", b="", c="three", d="four"),
        "drops the last entry": statuses(a="one", b=""),
        "drops all entries": [],
        "changes the first claim": statuses(a="foreign", b="", c="three"),
        "changes the last claim": statuses(a="one", b="", c="foreign"),
        "gives a claim to an entry with none": statuses(a="one", b="foreign", c="three"),
        "takes an entry's claim away": statuses(a="one", b="", c=""),
        "renames an entry": statuses(a="one", b="", d="three"),
    }
    cells = Cells()

    for change, entries in changes.items():
        seen = objects.node(pod.node).tries(writing_status(pod, resourceClaimStatuses=entries))
        cells.expect("node-cannot-edit-claims-in-pod-status", f"the node {change}", seen, answer(entries == recorded))

    pod.delete(force=True)  # The kubelet would wait for ever for the claims, which do not exist.
    cells.assert_all_right()


@pytest.mark.gates(DRAExtendedResource=True)
@pytest.mark.statements("node-gets-the-extended-claim-of-its-pod", "node-cannot-edit-extended-claim-in-pod-status")
def test_node_may_get_its_pods_extended_claim_but_not_choose_it(
    ns: Namespace, objects: Objects, drivers: Drivers, holders: Holders
) -> None:
    """Only a pod's node may get the claim for its extended resources, and it cannot change the record of that."""
    holder = holders.create(Way("extended"), holders.serve(drivers.offer(1)), parked=True)
    pod, plain = holder.pod, ns.create_parked_pod("plain", [], node=holder.pod.node)
    node, claim = objects.node(pod.node), holder.claim()
    until("the node to be let at the claim", lambda: node.may("get", "resourceclaims", claim.name, namespace=ns.name))
    recorded = pod.get()["status"]["extendedResourceClaimStatus"]
    (mapping,) = recorded["requestMappings"]
    renamed = mapping | {"requestName": "other"}
    changes = {
        "keeps the record": (pod, recorded, True),
        "keeps a pod without a record": (plain, None, True),
        "adds a record": (plain, recorded, False),
        "drops the record": (pod, None, False),
        "names another claim": (pod, recorded | {"resourceClaimName": "foreign"}, False),
        "changes a mapping": (pod, recorded | {"requestMappings": [renamed]}, False),
        "adds a mapping": (pod, recorded | {"requestMappings": [mapping, renamed]}, False),
    }
    cells = Cells()

    by_another = objects.node(ELSEWHERE).may("get", "resourceclaims", claim.name, namespace=ns.name)
    cells.expect("node-gets-the-extended-claim-of-its-pod", "another node may get the claim", by_another, False)
    for change, (subject, record, wanted) in changes.items():
        seen = node.tries(writing_status(subject, extendedResourceClaimStatus=record))
        cells.expect("node-cannot-edit-extended-claim-in-pod-status", f"the node {change}", seen, answer(wanted))

    cells.assert_all_right()


@pytest.mark.versions(since="1.34", of="control plane")
@pytest.mark.statements("node-cannot-mirror-a-pod-with-claims")
def test_node_cannot_create_a_mirror_pod_with_claims(ns: Namespace, objects: Objects, cluster: Cluster) -> None:
    """A node may create a mirror pod, unless that refers to a claim or a template."""
    name = cluster.nodes[0]
    uid = cluster.api.get(f"/api/v1/nodes/{name}")["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid, "controller": True}
    entries = {
        "nothing": [],
        "a claim": [ns.create_claim(objects.request()).entry],
        "a template": [Template("t").entry],
    }
    cells = Cells()

    for what, claims in entries.items():
        body = ns.pod_body("mirror", claims)
        body["metadata"] |= {"annotations": {"kubernetes.io/config.mirror": "test"}, "ownerReferences": [owner]}
        body["spec"] |= {"nodeName": name, "imagePullSecrets": []}
        seen = objects.node(name).tries(partial(objects.try_out, body))
        cells.expect("node-cannot-mirror-a-pod-with-claims", f"a mirror pod with {what}", seen, answer(not claims))

    cells.assert_all_right()


@pytest.mark.versions(since="1.33", of="control plane")
@pytest.mark.statements(
    "tenant-roles-cover-claims-and-templates",
    "tenant-roles-leave-out-cluster-objects",
    "pool-status-is-in-no-tenant-role",
)
def test_built_in_roles_give_tenants_claims_and_templates_only(ns: Namespace, objects: Objects) -> None:
    """The roles edit and admin write claims and templates. No tenant's role writes anything else of DRA."""
    covers, leaves_out = "tenant-roles-cover-claims-and-templates", "tenant-roles-leave-out-cluster-objects"
    cells = Cells()

    for role in ("view", "edit", "admin"):
        tenant = objects.actor("", objects.group_in_role(role, "get", "pods"))
        rows = [
            *((covers, kind, WRITE, role != "view") for kind in ("resourceclaims", "resourceclaimtemplates")),
            *((covers, f"resourceclaims/{part}", ("update", "patch"), False) for part in ("status", "binding")),
            *((leaves_out, kind, WRITE, False) for kind in ("deviceclasses", "resourceslices", "devicetaintrules")),
            ("pool-status-is-in-no-tenant-role", "resourcepoolstatusrequests", READ + WRITE, False),
        ]
        if role != "view":  # No document says what that role reads.
            readable = ("resourceclaims", "resourceclaims/status", "resourceclaimtemplates")
            rows += [(covers, resource, READ, True) for resource in readable]
        for statement, resource, verbs, wanted in rows:
            for verb in verbs:
                seen = tenant.may(verb, resource, namespace=ns.name if statement == covers else "")
                cells.expect(statement, f"the role {role} may {verb} {resource}", seen, wanted)

    cells.assert_all_right()


@pytest.mark.statements("tenant-gets-claims-from-templates-without-rights", "control-plane-may-allocate-and-release")
def test_user_who_may_only_create_pods_gets_a_device(ns: Namespace, objects: Objects, driver: Driver) -> None:
    """The control plane generates, allocates and removes a claim with its own rights, for a user who has none."""
    user = objects.actor("", objects.group_that_may(["create"], "pods"))
    template = ns.create_template(driver.device_class)
    assert user.tries(partial(objects.try_out, objects.claim())) == "forbidden"

    pod = objects.create_pod_as(user, ns.pod_body("user", [template]))
    pod.wait_running()

    claim = pod.claim(template)
    assert pod.devices() == claim.devices()
    pod.delete()
    claim.wait_gone()


@pytest.mark.gates(DRAResourcePoolStatus=True)
@pytest.mark.statements("pool-status-controller-has-few-rights")
def test_pool_status_controller_writes_only_its_requests(objects: Objects) -> None:
    """That controller reads slices, claims and requests, writes the status of requests, deletes them, and no more."""
    controller = objects.actor("system:serviceaccount:kube-system:resourcepoolstatusrequest-controller")
    rights = {
        "resourcepoolstatusrequests": (*READ, "delete"),
        "resourcepoolstatusrequests/status": ("update", "patch"),
        "resourceslices": READ,
        "resourceclaims": READ,
        "resourceclaims/status": (),
    }
    cells = Cells()

    for (resource, verbs), verb in product(rights.items(), READ + WRITE):
        seen = controller.may(verb, resource)
        cells.expect("pool-status-controller-has-few-rights", f"it may {verb} {resource}", seen, verb in verbs)

    cells.assert_all_right()
