"""Start the standalone driver with each defect, on a real cluster, and see the check meant for it catch it."""

import json
import platform
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from dra_conformance.cluster.images.archives import Image, Layer, write_images
from dra_conformance.cluster.images.driver_image import image_archive
from dra_conformance.driver.config import example, load_config
from dra_conformance.driver.extension import FIRST_CHECK
from dra_conformance.report.stored import load_report

IN_SEQUENCES = "claim_is_prepared_from_its_prepare_to_its_unprepare"
AFTER_A_RESTART = "what_is_prepared_is_the_same_after_a_restart"
REFUSED = "prepare_that_cannot_write_is_refused_and_can_be_repeated"
# The defect, the check, and what the check must say.
CAUGHT_BY = [
    ("announces-unserved", "it_serves_every_version_that_it_announces", "v1beta1 is announced: UNIMPLEMENTED"),
    ("announces-one-version", "it_announces_v1_and_v1beta1", "does not announce these versions"),
    ("misnamed-pool", "only_pool_of_a_node_has_its_name", "has another name"),
    ("mixed-types", "attribute_has_one_type_on_all_devices", "standalone.dra.test/model: int"),
    ("reserved-name", "reserved_domain_has_only_standard_names", "resource.kubernetes.io/model"),
    ("malformed-pcie-root", "standard_attributes_are_well_formed", "pcieRoot: string 0000:00"),
    ("health-of-one-device", "health_report_has_every_device", "a report leaves out these devices"),
    ("incomplete-pool", "pools_are_complete", " slices, which say ["),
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
    ("answers-first-only", "every_claim_of_a_batch_is_answered", "prepare did not answer exactly"),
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
    ("leaks-cdi-device", "no_cdi_file_outlives_its_claim", "in /var/run/cdi/standalone.dra.test-all.json"),
    ("first-device-only", "several_devices_and_requests_are_all_prepared", "the reply leaves out these devices"),
    ("takes-foreign-results", "another_drivers_part_of_a_claim_is_ignored", "there is no device foreign"),
    ("reads-foreign-parameters", "another_drivers_part_of_a_claim_is_ignored", "should have only a mode"),
    ("crashes-on-parameters", "invalid_parameters_do_no_harm", "crashed or hung on the parameters: UNAVAILABLE"),
    ("ignores-parameters", "invalid_parameters_are_refused", "nonsense for parameters was prepared"),
    ("consumes-cdi-file", "device_works_after_its_container_restarts", "unresolvable CDI devices"),
    ("resets-at-upgrade", "pods_survive_an_upgrade", "the device does not work in pod before"),
    ("one-share-only", "shares_of_a_device_are_independent", "device shared is in use by another claim"),
    ("oversized-partition", "partitions_fit_their_counters", "partition takes 9 of whole/cores"),
    ("loses-taints", "taints_are_published_again", "tainted: dra.test/worn:NoSchedule"),
    ("never-ready", "binding_conditions_come_true", "not ['dra.test/attached']"),
    ("health-of-another-pool", "health_names_the_allocated_device", "the last has pool/"),
    ("overwrites-status", "status_of_another_drivers_device_is_kept", "removed the other driver's entry"),
    ("admin-resets-device", "admin_access_leaves_the_user_alone", "the device does not work in pod user"),
    ("fixed-request-name", "extended_resource_gives_a_device", "the device does not work in pod user"),
    ("duplicate-counter-sets", "counter_set_names_are_unique_in_their_pool", "'whole')"),
    ("drops-finalizer", "kubernetes_finalizer_is_left_alone", "after NodeUnprepareResources, the claim lacks"),
    ("waits-for-unprepare", "device_of_a_claim_that_was_never_unprepared_can_be_had_again", "in use by another claim"),
    ("writable-metadata", "metadata_is_at_the_standard_path[resourceclaims]", "not mounted read-only"),
    ("metadata-by-claim-name", "metadata_is_at_the_standard_path[resourceclaimtemplates]", "resourceclaims/user-"),
    ("oldest-metadata-first", "metadata_describes_the_allocation_in_each_version", "newest version must come first"),
    ("empty-metadata", "metadata_lasts_as_long_as_the_pod", "these were empty"),
    ("same-device-node", "each_device_gives_something_of_its_own", "the claim for dev-0 gets no device of its own"),
    ("first-device-always", "each_device_gives_something_of_its_own", "for partition names dev-0 instead"),
    ("first-device-always", "container_has_the_allocated_device_and_no_other", "told the serial partition,"),
    ("adds-prepared-devices", "what_is_injected_follows_the_device", "env HAS_dev_0=yes"),
    ("repeat-hides-claim", IN_SEQUENCES, "1. prepare a\n  2. prepare a\n  3. unprepare a\n"),
    ("poisoned-by-cancel", IN_SEQUENCES, "1. prepare a, and give up before the answer\n  2. prepare a\n"),
    ("unprepares-by-name", IN_SEQUENCES, "2. prepare b\n  3. unprepare the old b again\n"),
    ("wipes-cdi-on-start", AFTER_A_RESTART, "  2. kill the driver\n"),
    ("keeps-half-prepared", "prepare_that_was_cut_short_can_be_undone", "is in use by another claim"),
    ("ignores-write-errors", f"{REFUSED}[cdi_read_only]", "no CDI file defines these ids"),
    (
        "forgets-before-it-removes",
        "cdi_file_that_could_not_be_removed_goes_later",
        "these CDI devices of the claim were left",
    ),
    ("writes-in-place", "unprepare_on_a_full_disk_can_be_finished_by_a_new_instance", "keeps ending"),
    ("forgets-a-failure", f"{REFUSED}[disk_full]", "no CDI file defines these ids"),
    ("dies-on-damage", "driver_serves_again_after_its_checkpoint_was_cut_short", "JSONDecodeError"),
    ("refuses-after-damage", "driver_serves_again_after_its_checkpoint_was_cut_short", "checkpoint.json is damaged"),
    ("trusts-variables", "pod_that_forges_its_variables_harms_no_other", "JSONDecodeError"),
    ("whole-gets-nothing", "result_without_a_share_is_refused_or_served", "env SHARED_MEMORY="),
    ("resets-without-the-api", "pods_survive_a_start_without_the_api_server", "does not work in pod before"),
    ("gives-up-on-the-api", "pods_survive_a_start_without_the_api_server", "answers GetInfo"),
    ("resets-at-downgrade", "pods_survive_a_downgrade", "the device does not work in pod before"),
    ("wipes-cdi-on-start", "pods_survive_the_driver_being_killed", "unresolvable CDI devices"),
    ("shuffles-devices", "slices_stay_as_they_are_while_the_devices_do", "in another order"),
    ("rewrites-slices", "slices_stay_as_they_are_while_the_devices_do", "written again with no change"),
    ("edits-for-the-whole-claim", "request_gives_only_its_own_device", "env HAS_"),
    ("leaks-own-files", "no_file_of_its_own_outlives_its_claim", "devices/"),
    ("admin-holds-device", "admin_access_keeps_no_user_out", "is in use by another claim"),
    ("replies-with-the-alternative", "device_of_an_alternative_reaches_the_container", "does not work in pod user"),
    ("matches-requests-exactly", "parameters_reach_the_alternative_that_was_chosen", "for the request main, "),
    ("lacks-a-right", "api_server_refuses_none_of_its_requests", "cannot list resource"),
    ("leaks-metadata", "metadata_lasts_as_long_as_the_pod", "expected: no metadata file on the node"),
    (
        "unprepare-reads-claim",
        "unprepare_of_a_deleted_claim_succeeds",
        "NodeUnprepareResources failed for claim claim: 404",
    ),
    ("unprepare-fails", "device_is_released_with_its_pod", "expected: pod user is gone"),
]
OF_THE_CHART = "kubelets_folder_can_be_chosen"
OF_THE_POLICY = "its_own_policy_keeps_it_from_another_nodes_slices"
OF_THE_KEYS = "chart_writes_no_key_twice"
"""The defects of these three checks are in the manifests, so each has a test of its own."""
WITH_A_RESOURCE = {"spec: {selectors": "spec: {extendedResourceName: dra.test/device, selectors"}
MAY_UPDATE = {"verbs: [get, list]": "verbs: [get, list, update]", "create, delete]": "create, update, delete]"}
SEES_PROCESSES = {"      serviceAccountName": "      hostPID: true\n      serviceAccountName"}
DEFINITION = """
apiVersion: dra.test/v1
kind: Setting
metadata: {name: first}
spec: {operator: "=", at: 12:30}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: settings.dra.test}
spec:
  group: dra.test
  scope: Cluster
  names: {kind: Setting, plural: settings}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                at: {type: string}
                operator:
                  type: string
                  enum:
                    - =
"""
POLICY = """
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: own-node}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [CREATE], resources: [resourceslices]}
  matchConditions:
    - {name: driver, expression: "request.userInfo.username == 'system:serviceaccount:standalone-driver:ACCOUNT'"}
  validations:
    - expression: "object.spec.nodeName in request.userInfo.extra['authentication.kubernetes.io/node-name']"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: own-node}
spec: {policyName: own-node, validationActions: [Deny]}
"""
SECOND_CLASS = """
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: second}
spec: {selectors: [{cel: {expression: 'device.driver == "standalone.dra.test"'}}]}
"""


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(example().parent, tmp_path / "driver")


@pytest.fixture
def run(request, folder, tmp_path):
    """The cases share one cluster, until the last. Each begins by taking the earlier one's driver off it."""

    def run(*words, flag="", edits=(), config=True):
        text = (folder / "deploy.yaml").read_text()
        for old, new in {"--features": f"--features, {flag}".strip(", "), **dict(edits)}.items():
            text = text.replace(old, new)
        (folder / "deploy.yaml").write_text(text)
        command = [Path(sys.executable).with_name("dra-conformance"), "driver", *words, "--artifacts=out"]
        command += [f"--config={folder / 'driver.toml'}"] if config else []
        command += [] if request.node is request.session.items[-1] else ["--keep"]
        ending = subprocess.run(command, timeout=900, stderr=subprocess.PIPE, text=True)
        print(ending.stderr)
        return ending, None if ending.returncode == 2 else load_report(tmp_path / "out")

    return run


def results(report):
    return {each.id.partition("::test_")[2]: each for each in report.tests}


def previous_image(folder):
    """The suite's own, with a variable that names another release."""
    architecture = {"x86_64": "amd64"}.get(platform.machine(), "arm64")
    with tarfile.open(image_archive(architecture)) as archive:
        archive.extractall(folder, filter="data")
    (listed,) = json.loads((folder / "manifest.json").read_text())
    config = json.loads((folder / listed["Config"]).read_text())["config"]
    config["Env"].append("STANDALONE_RELEASE=previous")
    image = Image("localhost/dra-conformance-driver:previous", [folder / each for each in listed["Layers"]], config)
    with Layer(folder / "previous.tar") as archive:
        write_images(archive, [image], architecture)
    return f"--previous-image={folder / 'previous.tar'}"


def test_a_chart_alone_gives_a_result_and_a_file(run, folder, tmp_path):
    (chart := tmp_path / "chart/templates").mkdir(parents=True)
    (chart.parent / "Chart.yaml").write_text("apiVersion: v2\nname: standalone\nversion: 1.0.0\n")
    text = (folder / "deploy.yaml").read_text().partition("---\n")[2]
    text = text.replace("namespace: standalone-driver", "namespace: '{{ .Release.Namespace }}'")
    (chart / "all.yaml").write_text(text.replace("--devices=1", "'--devices={{ .Values.devices }}'"))
    (tmp_path / "definition.yaml").write_text(DEFINITION)
    words = ("--helm=chart", "--set=devices=2", "--manifests=definition.yaml", "--write-config=found.toml")

    ending, report = run(*words, "-k=reaches_the_container or shares_of", config=False)

    assert (ending.returncode, report.driver) == (0, "standalone.dra.test")
    assert report.tested_driver.features["shared capacity"] is True
    assert [digest[:7] for digest in report.tested_driver.images.values()] == ["sha256:"]
    found = load_config(tmp_path / "found.toml")
    assert (found.device_class, found.pods.selector) == (["standalone.dra.test"], "app=standalone-driver")
    assert found.kind.helm.set == ["devices=2"]


@pytest.mark.parametrize(("path", "outcome"), [("/var/lib/kubelet", "warning"), ("{{ .Values.kubelet }}", "passed")])
def test_a_chart_is_judged_by_the_kubelets_folder_and_by_its_keys(run, folder, tmp_path, path, outcome):
    (chart := tmp_path / "chart/templates").mkdir(parents=True)
    (chart.parent / "Chart.yaml").write_text("apiVersion: v2\nname: standalone\nversion: 1.0.0\n")
    (chart.parent / "values.yaml").write_text("kubelet: /var/lib/kubelet\n")
    text = (folder / "deploy.yaml").read_text().partition("---\n")[2]
    text = text.replace("{labels: {app:", "{labels: {app: other, app:" if outcome == "warning" else "{labels: {app:")
    (chart / "all.yaml").write_text(text.replace("{path: /var/lib/kubelet", f"{{path: {path}"))

    _, report = run(
        "--helm=chart", "--namespace=standalone-driver", f"-k={OF_THE_CHART} or {OF_THE_KEYS}", config=False
    )

    assert [results(report)[each].outcome for each in (OF_THE_CHART, OF_THE_KEYS)] == [outcome] * 2


@pytest.mark.parametrize(("account", "outcome"), [("driver", "passed"), ("misspelt", "warning")])
def test_a_policy_is_judged_by_whether_it_binds_the_plugin(run, folder, account, outcome):
    (manifest := folder / "deploy.yaml").write_text(manifest.read_text() + POLICY.replace("ACCOUNT", account))

    _, report = run(f"-k={OF_THE_POLICY}")

    assert results(report)[OF_THE_POLICY].outcome == outcome


def test_a_driver_that_cannot_prepare_gets_one_finding_within_a_minute(run, folder):
    (folder / "driver.toml").write_text((folder / "driver.toml").read_text().replace("mode =", "wrong ="))

    ending, report = run()

    (failure,) = (each for each in report.tests if each.outcome not in ("skipped", "not-applicable"))
    assert (failure.id, failure.outcome, ending.returncode) == (FIRST_CHECK, "failed", 1)
    assert "should have only a mode" in failure.message.partition("The driver's log:")[2]
    assert report.stages["tests"] < 60
    assert "which no run will reuse" not in ending.stderr


def test_a_failure_has_the_drivers_log_and_nothing_of_the_parked_pod(run):
    _, report = run("-k=prepare_is_idempotent and not unprepare", flag="--defect=prepare-once")

    timeline = results(report)["prepare_is_idempotent"].timeline
    assert [each for each in timeline if each.subject.startswith("log ") and "already being prepared" in each.text]
    assert [each for each in timeline if "absent" in each.text] == []


@pytest.mark.parametrize(("defect", "outcome"), [("", "passed"), (", --defect=trusts-checkpoint", "failed")])
def test_a_driver_that_goes_by_the_boot_id_is_judged_like_any_other(run, defect, outcome):
    _, report = run("-k=after_a_reboot", flag=f"--goes-by-boot-id{defect}")

    assert results(report)["prepare_after_a_reboot_restores_the_cdi_files"].outcome == outcome


@pytest.mark.parametrize(
    ("defect", "check"),
    [
        ("refuses-after-damage", "driver_serves_again_after_its_checkpoint_was_cut_short"),
        ("forgets-before-it-removes", "cdi_file_that_could_not_be_removed_goes_later"),
    ],
)
def test_damage_that_one_check_has_done_fails_no_later_one(run, defect, check):
    _, report = run("-n=1", f"-k={check} or rolling_update", flag=f"--defect={defect}")

    assert {name: each.outcome for name, each in results(report).items() if each.seconds} == {
        check: "warning",
        "pods_survive_a_rolling_update": "passed",
    }


def test_a_driver_for_whole_nodes_is_told_its_shape_and_then_passes(run):
    whole_node = {"--devices=1, --features": "--devices=3, --whole-node"}

    ending, report = run(edits=whole_node)

    (first,) = (each for each in report.tests if each.outcome not in ("skipped", "not-applicable"))
    assert (first.id, first.outcome, ending.returncode) == (FIRST_CHECK, "error", 3)
    assert "prepares one for all devices. If it is meant to, give --count=All" in first.message

    ending, report = run("--count=All", "--sequences=3")

    assert [each.id for each in report.tests if each.outcome not in ("passed", "not-applicable")] == []
    assert (ending.returncode, set(report.tested_driver.profile.values())) == (0, {True})


def test_a_claim_of_two_classes_with_a_selector_passes(run, folder):
    (manifest := folder / "deploy.yaml").write_text(manifest.read_text() + SECOND_CLASS)
    shape = ["--device-class=standalone.dra.test", "--device-class=second"]
    shape.append('--selector=device.attributes["standalone.dra.test"].serial != "dev-0"')

    ending, report = run(*shape, "-m=not hazardous and not disruptive", edits={"=1, --features": "=5"})

    assert [each.id for each in report.tests if each.seconds and each.outcome not in ("passed", "not-applicable")] == []
    assert (ending.returncode, results(report)["what_is_injected_follows_the_device"].outcome) == (0, "passed")


def test_a_sound_driver_passes_the_checks_that_its_example_leaves_out(run, tmp_path):
    _, report = run("-k=grade or extended", previous_image(tmp_path / "image"), edits=WITH_A_RESOURCE)

    assert [each.outcome for each in report.tests if each.seconds] == ["passed"] * 3


def test_a_shared_device_is_not_taken_for_one_that_was_booked_twice(run):
    _, report = run("-k=two_claims or leaves_nothing", edits={"--devices=1": "--devices=0"})

    outcomes = {name: each.outcome for name, each in results(report).items() if each.seconds}
    assert outcomes == {
        "device_is_not_prepared_for_two_claims": "not-applicable",
        "failed_prepare_leaves_nothing": "passed",
    }


def test_of_several_classes_one_is_asked_for(run, folder):
    (manifest := folder / "deploy.yaml").write_text(manifest.read_text() + SECOND_CLASS)

    ending, _ = run(f"--manifests={manifest}", config=False)

    assert ending.returncode == 2
    assert "second, standalone.dra.test. Choose one with --device-class" in ending.stderr


@pytest.mark.parametrize(("defect", "check", "evidence"), CAUGHT_BY, ids=[f"{d}:{c}" for d, c, _ in CAUGHT_BY])
def test_defect_is_caught(run, catalogue, tmp_path, defect, check, evidence):
    (test,) = (test for test in catalogue if test.id.endswith(f"::test_{check}") and test.area == "driver")
    previous = [previous_image(tmp_path / "image")] if "grade" in check else []

    edits = WITH_A_RESOURCE | MAY_UPDATE | (SEES_PROCESSES if defect == "trusts-variables" else {})

    ending, report = run(test.id, *previous, flag=f"--defect={defect}", edits=edits)

    result = results(report)[check]
    if (result.state, result.outcome) == ("not-run", "not-applicable"):
        pytest.skip(result.message)
    assert (result.outcome, ending.returncode) == (("warning", 0) if "recommended" in test.labels else ("failed", 1))
    assert evidence in result.message
    assert "== set()" not in result.message
    assert f"What to change: {test.advice}" in result.message
