"""Start the standalone driver with each defect, on a real cluster, and see the check meant for it catch it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from dra_conformance.reports.stored import load_report
from dra_conformance.vendor.config import example

# The defect, the check, and what the check must say.
CAUGHT_BY = [
    ("announces-unserved", "it_serves_every_version_that_it_announces", "v1beta1 is announced: UNIMPLEMENTED"),
    ("incomplete-pool", "pools_are_complete", "has 1 slices, which say [2]"),
    ("duplicate-names", "device_names_are_unique_in_their_pool", "'dev-0')"),
    ("unstable-names", "device_names_are_the_same_after_a_restart", "expected: the same devices as before"),
    ("wrong-node", "slices_name_the_nodes_on_which_the_driver_runs", "localhost"),
    ("no-owner", "slices_are_owned_by_their_node", "have no owner reference to their Node"),
    ("publishes-once", "deleted_slices_come_back", "has published its devices again"),
    ("publishes-once", "slices_come_back_after_a_kubelet_restart", "has published its devices again"),
    ("no-mount", "device_reaches_the_container", "the device does not work in pod user"),
    ("unshareable", "two_pods_share_a_claim", "pod second ended"),
    ("never-frees", "device_is_reused_many_times", "is in use by another claim"),
    ("leaks-cdi", "no_cdi_file_outlives_its_claim", "/var/run/cdi/standalone.dra.test-"),
    ("leaks-sockets", "no_socket_outlives_its_instance", "expected: no new dead socket"),
    ("prepare-once", "prepare_is_idempotent", "is already being prepared"),
    ("unprepare-once", "unprepare_is_idempotent", "cannot unprepare"),
    ("answers-first-only", "every_claim_of_a_batch_is_answered", "unprepare did not answer exactly"),
    ("batch-fails-whole", "one_bad_claim_does_not_sink_the_others", "failed for claim claim: UNKNOWN"),
    ("unprepare-needs-record", "unprepare_of_an_unknown_claim_succeeds", "cannot unprepare claim unknown"),
    ("ignores-uid", "claim_with_the_wrong_uid_is_refused", "was prepared under another UID"),
    ("ignores-inventory", "device_that_the_driver_does_not_have_is_refused", "never published"),
    ("wrong-device", "reply_matches_the_allocation", "device `other` of pool"),
    ("malformed-cdi-id", "cdi_ids_are_well_formed", "are not fully qualified"),
    ("unresolvable-cdi-id", "cdi_ids_resolve", "-missing"),
    ("racy", "concurrent_calls_are_safe", "concurrent prepares gave different replies"),
    ("leaves-debris", "failed_prepare_leaves_nothing", "/var/run/cdi/standalone.dra.test-"),
    ("resets-on-start", "pods_survive_the_driver_being_killed", "the device does not work in pod before"),
    ("resets-on-stop", "pods_survive_a_rolling_update", "the device does not work in pod before"),
    ("forgets", "new_instance_undoes_what_the_old_one_prepared", "/var/run/cdi/standalone.dra.test-"),
    ("poisoned-by-crash", "prepare_that_was_cut_short_can_be_repeated", "is already being prepared"),
    ("trusts-checkpoint", "prepare_after_a_reboot_restores_the_cdi_files", "cdi.standalone.dra.test/device="),
    ("double-books", "device_is_not_prepared_for_two_claims", "one device was prepared for two claims"),
    (
        "unprepare-reads-claim",
        "unprepare_of_a_deleted_claim_succeeds",
        "NodeUnprepareResources failed for claim claim: 404",
    ),
    ("unprepare-fails", "device_is_released_with_its_pod", "expected: pod user is gone"),
]
LEAVE_THE_DEVICE_TAKEN = ("unprepare-reads-claim", "unprepare-fails")


@pytest.mark.parametrize(("defect", "check", "evidence"), CAUGHT_BY, ids=[f"{d}:{c}" for d, c, _ in CAUGHT_BY])
def test_defect_is_caught(request, catalogue, tmp_path, defect, check, evidence):
    (test,) = (test for test in catalogue if test.id.endswith(f"::test_{check}") and test.area == "driver")
    folder = shutil.copytree(example().parent, tmp_path / "driver")
    manifest = folder / "deploy.yaml"
    manifest.write_text(manifest.read_text().replace("--devices=1", f"--devices=1, --defect={defect}"))
    # The cases share one cluster, until one spoils it or is the last.
    keep = [] if defect in LEAVE_THE_DEVICE_TAKEN or request.node is request.session.items[-1] else ["--keep"]
    command = [Path(sys.executable).with_name("dra-conformance"), "driver", f"--config={folder / 'driver.toml'}"]

    ending = subprocess.run([*command, test.id, "--artifacts=out", *keep], timeout=900)

    (result,) = (each for each in load_report(tmp_path / "out").tests if each.id == test.id)
    assert (result.outcome, ending.returncode) == (("warning", 0) if "recommended" in test.traits else ("failed", 1))
    assert evidence in result.message
    assert f"What to change: {test.advice}" in result.message
