"""Slices, classes and taint rules that all change at one moment, so that their events are handled side by side."""

import pytest

from dra_conformance.testing import Cluster, DeviceSpec, Drivers, Namespace, Pool, Request, Scheduler
from dra_conformance.testing.taints import Taints, taint

pytestmark = [
    pytest.mark.taints,
    pytest.mark.gates(DRADeviceTaints=True),
]

POOLS = 12
SIZES = (8, 32, 16, 48, 4, 64, 40, 56)


@pytest.mark.disruptive
@pytest.mark.slow
@pytest.mark.known_bug("scheduler-misreads-taint-rules")
@pytest.mark.known_bug("growing-slice-crashes-the-scheduler", provoked=False)
@pytest.mark.statements("no-schedule-taint-keeps-a-device-from-claims", "claim-that-can-be-met-is-allocated")
@pytest.mark.parametrize(
    (),
    [
        pytest.param(id="with-taints", marks=pytest.mark.versions(since="1.34", until="1.34")),
        pytest.param(id="by-their-own-gate", marks=pytest.mark.gates(DRADeviceTaintRules=True)),
    ],
)
def test_bursts_of_edits_end_as_if_all_had_been_made_so(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, cluster: Cluster
) -> None:
    """After slices have grown and shrunk while their rule and their class were edited, only the last state counts."""
    taints, driver = Taints(ns, drivers, scheduler), drivers.offer(0)
    slices = [driver.pools.publish(["first"], Pool(f"pool-{number}", driver.node)) for number in range(POOLS)]
    chosen = driver.create_class("chosen", selectors=["false"])
    scheduler.wait_caught_up()
    rule = taints.create_rule({"driver": driver.name}, taint("NoSchedule"))
    taints.wait_scheduler_has_rules()

    with cluster.risking_a_crash("kube-scheduler", rule.delete):
        for size in SIZES:
            with cluster.paused():
                for each in slices:
                    each.change([DeviceSpec(f"dev-{number}", {"number": number}) for number in range(size)])
                    rule.edit(taint={"value": f"{size}-{each.pool.name}"})
                driver.edit_class(chosen, selectors=[f"{driver.attribute('number')} == {size - 1}"])
            scheduler.wait_caught_up()
            cluster.assert_no_panic("kube-scheduler")
            cluster.assert_no_panic("kube-controller-manager")
        taints.wait_scheduler_has_rules()

        scheduler.refuses(chosen)
        last = taint("NoSchedule", value=f"{SIZES[-1]}-{slices[-1].pool.name}")
        claim = scheduler.allocates(Request("main", chosen, POOLS, fields={"tolerations": [last]}))

    assert claim.devices() == {each.device(f"dev-{SIZES[-1] - 1}") for each in slices}
