"""Other tests, run again and again while one write or one watch of the scheduler or a controller goes wrong."""

from collections.abc import Sequence

import pytest

from dra_conformance.base.errors import HarnessError
from dra_conformance.config.known_bugs import expected_on, known_bugs
from dra_conformance.plugin.workloads import workload_of
from dra_conformance.testing import Cluster, Drivers, Namespace, Rest, Scheduler, comes_true
from dra_conformance.testing.api_faults.proxy import Fault, How, behind_a_proxy
from dra_conformance.testing.api_faults.sweep import BINDING, FaultSweep

pytestmark = [pytest.mark.api_faults, pytest.mark.disruptive, pytest.mark.versions(since="1.34")]

OF_WRITES: list[How] = ["fail", "lose"]
ALL: list[How] = [*OF_WRITES, "crash", "lag"]


@pytest.mark.statements(*Rest.STATEMENTS)
@pytest.mark.parametrize(
    ("test", "ways"),
    [
        pytest.param("test_claims.py::test_containers_of_a_pod_share_its_generated_claim", ALL, id="template"),
        pytest.param("test_claims.py::test_device_of_a_named_claim_reaches_the_container", OF_WRITES, id="named-claim"),
        pytest.param("test_prescheduled.py::test_allocated_claim_is_reserved_by_the_controller", OF_WRITES, id="bound"),
        pytest.param("test_scheduling.py::test_pod_is_woken_when_a_device_is_freed", ["lag"], id="waiting-pod"),
        pytest.param(
            "test_taints.py::test_taint_on_any_device_of_a_claim_evicts_its_pod",
            OF_WRITES,
            id="eviction",
            marks=pytest.mark.gates(DRADeviceTaints=True),
        ),
        pytest.param(
            "test_extended_resources.py::test_container_gets_a_device_for_its_extended_resource",
            OF_WRITES,
            id="extended-resource",
            marks=[pytest.mark.gates(DRAExtendedResource=True), pytest.mark.versions(since="1.35")],
        ),
        pytest.param(
            "test_workload.py::test_template_yields_one_claim_for_the_whole_group",
            OF_WRITES,
            id="group",
            marks=pytest.mark.gates(GenericWorkload=True, DRAWorkloadResourceClaims=True),
        ),
    ],
)
def test_fault_at_any_step_leaves_the_end_the_same(
    ns: Namespace, cluster: Cluster, test: str, ways: Sequence[How]
) -> None:
    """Whichever write fails, loses its answer or is a component's last, and whichever watch lags, a test ends alike."""
    with behind_a_proxy(ns.context, cluster) as proxy:
        sweep = FaultSweep(ns.context, proxy, workload_of(f"e2e/{test}"), at_once=4)
        replays = sweep.replay([fault for how in ways for fault in sweep.faults(how)])

    if failed := [each for each in replays if each.error]:
        bugs = expected_on(ns.context.spec, known_bugs()).values()
        # A known bug must hide no other.
        first = min(failed, key=lambda each: any(bug.predicts(str(each.failure)) for bug in bugs))
        ns.context.steps += first.timeline
        raise AssertionError(first.failure) from first.error
    if missed := set(ways) - {each.fault.how for each in replays if each.fault and each.trace.has_struck}:
        raise HarnessError(f"no fault struck in these ways, so nothing was shown: {sorted(missed)}")


@pytest.mark.known_bug("lost-binding-is-undone")
@pytest.mark.statements("reservation-of-a-live-pod-is-kept")
def test_pod_whose_binding_got_no_answer_keeps_its_reservation(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, cluster: Cluster
) -> None:
    """A scheduler that is told that a binding timed out takes no claim from the pod, if that is in fact bound."""
    driver = drivers.offer(1)
    lost = Fault("lose", "kube-scheduler", BINDING)

    with behind_a_proxy(ns.context, cluster) as proxy, proxy.bringing_about(lost, ns.context) as trace:
        claim = scheduler.allocates(driver.device_class)
        comes_true(lambda: scheduler.pod_of(claim).events("FailedScheduling"))

    assert trace.has_struck
    assert all(each.consumers for each in claim.revisions() if each.results), "a bound pod lost its reservation"
