"""How nodes are scored by the alternatives that a pod would get on them."""

from collections.abc import Sequence

import pytest

from dra_conformance.kube.builders.objects import on_nodes
from dra_conformance.testing import Claim, Cluster, Container, DeviceSpec, Drivers, FirstAvailable, Namespace, Pool
from dra_conformance.testing.kube_scheduler import scheduler_configured
from dra_conformance.testing.namespace import PARKING_MOUNT, PARKING_VOLUME

pytestmark = [pytest.mark.prioritized_list, pytest.mark.gates(DRAPrioritizedList=True)]

CONTESTS: list[Sequence[Sequence[tuple[int, int]]]] = [
    [[(1, 2)]],
    [[(7, 8)]],
    [[(3, 3), (4, 5)]],
    [[(2, 1), (1, 3)]],
    [[(1, 3), (2, 1)]],
    [[(3, 3)], [(4, 5)]],
    [[(2, 1)], [(1, 3)]],
    [[(1, 4)], [(2, 1)], [(2, 1)]],
    [[(8, 1)], [(1, 5), (1, 5)]],
]
"""For each request of each claim of a pod, this is the alternative that it can get on the winner and on the loser."""


@pytest.mark.versions(since="1.35")
@pytest.mark.disruptive
@pytest.mark.nodes(2)
@pytest.mark.statements("node-with-earlier-alternatives-is-preferred", "ranks-of-alternatives-are-summed")
def test_node_with_the_best_sum_of_alternatives_wins(ns: Namespace, drivers: Drivers, cluster: Cluster) -> None:
    """Where nothing else scores, a pod goes to the node that is ahead by one rank over all its claims and requests."""
    driver = drivers.offer(0)
    first, second = cluster.nodes[:2]
    questions: list[tuple[str, list[Claim], object, str]] = []
    for contest in CONTESTS:
        for nodes in ((first, second), (second, first)):
            name = f"contest-{len(questions)}"
            devices: list[list[DeviceSpec]] = [[], []]
            claims = []
            for index, ranks_by_request in enumerate(contest):
                requests = []
                for number, ranks in enumerate(ranks_by_request):
                    purpose = f"{name}-{index}-{number}"
                    for side, rank in enumerate(ranks):
                        devices[side].append(DeviceSpec(purpose, {"fits": f"{purpose}-{rank}"}))
                    fits = [f"{driver.attribute('fits')} == '{purpose}-{rank}'" for rank in range(1, 9)]
                    alternatives = [driver.request(f"a{at}", selectors=[each]) for at, each in enumerate(fits)]
                    requests.append(FirstAvailable(f"r{number}", alternatives))
                plain = driver.request("plain", selectors=[f"{driver.attribute('fits')} == 'plain'"])
                claims.append(ns.create_claim(plain, *requests, name=f"{name}-{index}"))
            spare = [DeviceSpec(f"plain-{index}", {"fits": "plain"}) for index in range(len(contest))]
            for node, own in zip(nodes, devices, strict=True):
                driver.pools.publish([*own, *spare], Pool(f"{name}.{node}", node))
            questions.append((name, claims, contest, nodes[0]))

    with scheduler_configured(ns, cluster, {}, scoring=["DynamicResources"]):
        pods = [(ns.create_parked_pod(name, claims), contest, winner) for name, claims, contest, winner in questions]
        lost = [contest for pod, contest, winner in pods if pod.wait_scheduled() != winner]

    assert not lost, f"a pod went to the node with the later alternatives in these contests: {lost}"


@pytest.mark.versions(since="1.35")
@pytest.mark.disruptive
@pytest.mark.nodes(2)
@pytest.mark.statements("scores-of-alternatives-span-the-range")
def test_first_alternative_outweighs_half_of_another_score(ns: Namespace, drivers: Drivers, cluster: Cluster) -> None:
    """A node with the first of eight alternatives beats one with the last, though it has half the other's affinity."""
    driver = drivers.offer(0)
    winner, loser = cluster.nodes[:2]
    for node, rank in ((winner, 1), (loser, 8)):
        driver.pools.publish([DeviceSpec("device", {"rank": rank})], Pool(f"ranked.{node}", node))
    ranks = [driver.request(f"a{at}", selectors=[f"{driver.attribute('rank')} == {at}"]) for at in range(1, 9)]
    claim = ns.create_claim(FirstAvailable("main", ranks))
    terms = on_nodes([winner, loser])["nodeSelectorTerms"]
    liked = [{"weight": weight, "preference": term} for weight, term in zip((50, 100), terms, strict=True)]
    affinity = {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": liked}}}
    parked = Container("main", [claim], fields=PARKING_MOUNT)

    with scheduler_configured(ns, cluster, {}, scoring=["DynamicResources", "NodeAffinity"]):
        control = ns.create_pod("control", fields=affinity).wait_scheduled()
        chosen = ns.create_pod("user", [claim], [parked], fields=affinity | PARKING_VOLUME).wait_scheduled()

    assert (control, chosen) == (loser, winner)
