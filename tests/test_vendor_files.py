import gzip
import json
import shutil
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import tomli_w

from dra_conformance.base.errors import HarnessError, UsageError
from dra_conformance.checks.history import TimelineEvent
from dra_conformance.cluster.images.archives import Image, Layer, write_images
from dra_conformance.config.lanes import load_lane
from dra_conformance.config.options import Options
from dra_conformance.driver import extension, inference, install_bundle, logs, tools
from dra_conformance.driver.cdi import Specs, is_well_formed
from dra_conformance.driver.config import Description, DriverConfig, example, load_config
from dra_conformance.driver.images import Archive, in_full
from dra_conformance.driver.install_bundle import InstallBundle
from dra_conformance.driver.options import with_options
from dra_conformance.driver.profile import profile
from dra_conformance.driver.testing import requests
from dra_conformance.driver.testing.releases import with_image
from dra_conformance.report.formats.page import page
from dra_conformance.report.model import DriverRecord, Report, Result
from dra_conformance.testing import timeline
from dra_test_driver.standalone.defects import DEFECTS
from on_clusters.test_defects import CAUGHT_BY, OF_THE_CHART, OF_THE_KEYS, OF_THE_POLICY

SETTINGS = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}\n"


@pytest.fixture(autouse=True)
def one_cache(isolated, tmp_path_factory, monkeypatch):
    """So that Helm and kubectl are fetched once, if the machine lacks them."""
    monkeypatch.setenv("DRA_CONFORMANCE_CACHE", str(tmp_path_factory.getbasetemp() / "tools"))


def write(**files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("device_class", "deviceclass", "did you mean 'device_class'"),
        ('"deploy.yaml"', '"other.yaml"', "kind.manifests[0]: there is no 'other.yaml' relative to this file"),
        ('"deploy.yaml"', '"driver.toml"', "driver.toml: kubectl cannot read it"),
        ('"app=standalone-driver"', '""', "pods.selector: '' should look like"),
        ("check =", 'image = "x"\ncommand =', "workload: image needs check"),
        ('"example"', "2027-01-01", "claim.parameters: JSON cannot hold this"),
        ('[kind]\nmanifests = ["deploy.yaml"]', "", "kind: is needed for an installation"),
        ("[kind]", "[kind]\ngates = {DRAConsumableCapacty = true}", "did you mean 'DRAConsumableCapacity'"),
        ("[kind]", "[kind]\nnodes = 0", "kind.nodes: Input should be greater"),
        ("[kind]", '[kind]\nmounts = [{host = ".", node = "dev"}]', "kind.mounts[0].node: 'dev' should look like"),
        ("[claim]", '[claim]\ncapacity = {cpu = "two"}', "claim.capacity.cpu: 'two' should look like"),
        ("[claim]", "[claim]\ncount = 0", "claim.count: 0 should be a number from 1 to 32, or 'All'"),
        ("[claim]", "[claim]\ncount = true", "claim.count: True should be a number"),
        ("[claim]", '[claim]\nselectors = [" "]', "claim.selectors[0]: ' ' should look like an expression in CEL"),
        ('device_class = "standalone.dra.test"', 'device_class = ["a", "a"]', "device_class: a is named twice"),
        ('"{attribute:serial}"', '"test {attribute:serial}"', "an attribute must be an argument of its own"),
        ("[kind]", '[kind]\nimages = ["driver.tar"]', "kind.images[0]: there is no 'driver.tar'"),
    ],
)
def test_a_mistake_in_a_drivers_file_is_told_before_anything_starts(command, tmp_path, old, new, complaint):
    file = shutil.copytree(example().parent, tmp_path / "mine") / "driver.toml"
    file.write_text(file.read_text().replace(old, new))

    status, printed = command("driver", "--config", file)

    assert complaint in printed
    assert status == 2


@pytest.mark.parametrize(
    ("cdi_id", "good"),
    [
        ("gpu.example.com/gpu=0", True),
        ("k8s.gpu.example.com/claim=1a-2b:mig_0", True),
        ("gpu-0", False),
        ("example.com=gpu", False),
        ("1st.example.com/gpu=0", False),
        ("example.com/gpu=", False),
        ("example.com/gpu=a/b", False),
    ],
)
def test_the_form_of_a_cdi_id(cdi_id, good):
    assert is_well_formed(cdi_id) == good


def spec(*names):
    devices = [{"name": name, "containerEdits": {"env": [f"D={name}"]}} for name in names]
    return json.dumps({"cdiVersion": "0.5.0", "kind": "a.test/gpu", "devices": devices}, indent="\t")


def test_an_id_resolves_if_one_file_of_a_folder_defines_it():
    in_yaml = "cdiVersion: 0.5.0\nkind: a.test/gpu\ndevices: [{name: yaml, containerEdits: {}}]"
    specs = Specs(
        {
            "/etc/cdi/a.json": spec("overridden"),
            "/run/cdi/a.json": spec("once", "twice", "overridden"),
            "/run/cdi/b.json": spec("twice"),
            "/run/cdi/c.yaml": in_yaml,
            "/run/cdi/cut.json": spec("cut")[:-9],
        }
    )

    unresolved = specs.unresolved(f"a.test/gpu={name}" for name in ("once", "twice", "overridden", "yaml", "cut", "no"))

    assert {each.partition("=")[2] for each in unresolved} == {"twice", "cut", "no"}


def test_what_was_there_before_or_is_anothers_is_no_leak():
    before = {"/static.json": spec("0")}
    now = Specs(before | {"/new.json": spec("1"), "/uid-1.json": "", "/theirs.json": spec("2")})

    left = now.left_of("uid-1", ["a.test/gpu=0", "a.test/gpu=1"], since=Specs(before))

    assert left == ["/uid-1.json", "a.test/gpu=1 in /new.json"]


def test_a_device_is_a_leak_in_a_file_that_all_claims_share():
    before, now = Specs({"/all.json": spec("old")}), Specs({"/all.json": spec("old", "claim-uid-1", "claim-uid-2")})

    assert now.left_of("uid-1", [], since=before) == ["a.test/gpu=claim-uid-1 in /all.json"]
    assert Specs({"/all.json": spec("claim-uid-2")}).left_of("uid-1", [], since=Specs({})) == []


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--helm nowhere", "--helm: there is no 'nowhere' relative to this folder"),
        ("--helm m", "Helm cannot get the chart"),
        ("--helm chart --set tag", "--set: 'tag' should look like 'image.tag=test'"),
        ("--helm chart --values no.yaml", "--values: there is no 'no.yaml'"),
        ("--helm chart --chart-version 1", "version needs a chart of a repository"),
        ("--manifests m --set a=b", "--set needs --helm"),
        ("--manifests m --name GPU", "--name: 'GPU' should look like"),
        ("--manifests m --count many", "--count: 'many' should be a number from 1 to 32, or 'All'"),
        ("--manifests m --image no.tar", "--image: there is no 'no.tar'"),
        ("--manifests chart", "is a Helm chart; name it with --helm"),
        ("--manifests m --write-config m/a.yaml", "should be a new file"),
        ("--manifests m --kubeconfig x", "--manifests cannot go with --kubeconfig"),
        ("--manifests m --lane default", "tests no driver, so it has no use for --manifests"),
    ],
)
def test_a_mistake_in_the_options_is_told_before_anything_starts(command, words, complaint):
    write(**{"m/a.yaml": SETTINGS, "chart/Chart.yaml": "apiVersion: v2\nname: c\nversion: 1.0.0\n"})

    status, printed = command("driver", *words.split())

    assert complaint in printed
    assert (status, Path("m/a.yaml").read_text()) == (2, SETTINGS)


def test_manifests_mean_what_they_mean_to_kubectl():
    values = "data: {at: 12:30, day: 2024-13-45, time: 2024-01-02T03:04:05Z}\nenum:\n- =\n"
    listed = {
        "apiVersion": "v1",
        "kind": "List",
        "items": [{"apiVersion": "a/v1", "kind": "B", "metadata": {"name": "b"}}],
    }
    write(
        **{"m, n/a.yaml": f"\ufeff{SETTINGS}{values}---\n", "m, n/more/b.json": json.dumps(listed), "m, n/README": "x"}
    )

    first, second = install_bundle.read([Path("m, n")])

    assert first["data"] == {"at": "12:30", "day": "2024-13-45", "time": "2024-01-02T03:04:05Z"}
    assert (first["enum"], second["kind"]) == (["="], "B")


def test_nested_aliases_are_refused():
    levels = "".join(f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]\n" for n in range(1, 10))
    write(**{"a.yaml": f"{SETTINGS}l0: &l0 x\n{levels}"})

    with pytest.raises(UsageError, match="excessive aliasing"):
        install_bundle.read([Path("a.yaml")])


def test_a_kustomization_is_built_with_its_bases():
    overlay = "resources: [../base]\nnamePrefix: fake-\n"
    write(
        **{"base/a.yaml": SETTINGS, "base/kustomization.yaml": "resources: [a.yaml]", "o/kustomization.yaml": overlay}
    )

    for path in ("o", "o/kustomization.yaml"):
        assert [body["metadata"]["name"] for body in install_bundle.read([Path(path)])] == ["fake-settings"]


def test_a_chart_is_fetched_from_a_repository(tmp_path, monkeypatch):
    monkeypatch.setenv("HELM_CACHE_HOME", str(tmp_path / "helm"))
    monkeypatch.setenv("NO_PROXY", "*")
    write(**{"chart/Chart.yaml": "apiVersion: v2\nname: gpu\nversion: 1.0.0\n"})
    for version in ("1.0.0", "2.0.0"):
        tools.helm("package", "chart", f"--version={version}", "--destination=site")
    tools.helm("repo", "index", "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory="site")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = Options(helm="gpu", repo=f"http://127.0.0.1:{server.server_port}", chart_version="1.0.0")
        try:
            bundle = InstallBundle(with_options(Description(), flags))
        finally:
            server.shutdown()

    assert bundle.chart.read_bytes() == Path("site/gpu-1.0.0.tgz").read_bytes()


@pytest.mark.parametrize("chart", ["oci://registry.example/charts/gpu", "https://example.com/gpu.tgz", "added/gpu"])
def test_a_reference_to_a_chart_is_left_to_helm(chart):
    assert with_options(Description(), Options(helm=chart)).kind.helm.chart == chart


def test_the_file_that_is_written_reads_the_same(tmp_path):
    write(**{"m/a.yaml": SETTINGS, "out/x": ""})
    claim = {"parameters": {"a.b": ['"\\\n\x7f😀', 1.5, {"c": True}]}, "capacity": {"dra.cpu/cpu": "2"}}
    kind = {"manifests": ["m"], "gates": {"DRAAdminAccess": False}, "mounts": [{"host": "m", "node": "/m"}]}
    data = {"name": "a.test", "pods": {"namespace": "n", "selector": "a=b"}, "claim": claim, "kind": kind}
    config = DriverConfig.model_validate(data, context={"folder": tmp_path})

    Path("out/driver.toml").write_text(config.as_toml(Path("out")), encoding="utf-8")

    assert load_config(Path("out/driver.toml")).plain() == config.plain()


def test_options_replace_the_files_classes_and_add_to_its_selectors():
    described = Description.model_validate({"device_class": "a", "claim": {"count": 2, "selectors": ["true"]}})

    joined = with_options(described, Options(device_class=["b", "c"], count="all", selector=["false"]))

    assert (joined.device_class, joined.claim.count, joined.claim.selectors) == (["b", "c"], "All", ["true", "false"])
    assert with_options(described, Options()) == described


def test_the_other_shapes_are_those_that_the_node_can_meet():
    others = requests.Shape(1, ("gpu",)).others(4, ["gpu", "nic"])

    assert [each.as_options() for each in others] == [
        "--count=2 --device-class=gpu",
        "--count=All --device-class=gpu",
        "--count=1 --device-class=gpu --device-class=nic",
    ]
    assert list(requests.Shape(1, ()).others(1, [])) == []


def test_the_shipped_lane_gets_the_gates_of_what_it_checks_and_the_drivers_come_last():
    write(**{"a.yaml": SETTINGS, "mine.toml": '[[clusters]]\nareas = ["driver"]\n'})
    kind = {"manifests": ["a.yaml"], "nodes": 3, "gates": {"DRADeviceTaints": False, "SidecarContainers": True}}
    Path("driver.toml").write_text(tomli_w.dumps({"kind": kind}))
    options = Options(config=Path("driver.toml"))

    (shipped,) = extension.DriverExtension(options, load_lane("driver")).lane.file.clusters
    (mine,) = extension.DriverExtension(options, load_lane("mine.toml")).lane.file.clusters

    assert (shipped.gates["DRAConsumableCapacity"], shipped.gates["DRADeviceTaints"], shipped.nodes) == (True, False, 3)
    assert (mine.gates, mine.other_gates) == ({"DRADeviceTaints": False}, {"SidecarContainers": True})
    assert extension.DriverExtension(replace(options, kubeconfig=Path()), load_lane("driver")).lane == load_lane(
        "driver"
    )


def device_class(name, driver):
    return {
        "metadata": {"name": name},
        "spec": {"selectors": [{"cel": {"expression": f"device.driver == '{driver}'"}}]},
    }


def test_the_class_is_the_one_that_names_the_driver():
    classes = [device_class("gpu", "gpu.a.test"), device_class("big", "big.gpu.a.test")]

    assert (inference.class_of("gpu.a.test", classes), inference.class_of("a.test", classes)) == (["gpu"], [])
    with pytest.raises(UsageError, match=r"gpu, mig\. Choose one with --device-class"):
        inference.class_of("gpu.a.test", [*classes, device_class("mig", "gpu.a.test")])


def test_the_selector_matches_no_pod_of_another_controller():
    def pod(owner, **labels):
        return {"metadata": {"name": "p", "labels": labels, "ownerReferences": [{"uid": owner}]}}

    plugin = pod("set", app="gpu", part="plugin", **{"controller-revision-hash": "1"})
    owner = {"spec": {"selector": {"matchLabels": {"app": "gpu"}}}}

    assert inference.selector_of(plugin, owner, [plugin]) == "app=gpu"
    assert inference.selector_of(plugin, owner, [plugin, pod("webhook", app="gpu")]) == "app=gpu,part=plugin"


@pytest.mark.parametrize(
    ("name", "full"),
    [
        ("gpu", "docker.io/library/gpu:latest"),
        ("team/gpu:1", "docker.io/team/gpu:1"),
        ("localhost/gpu:1", "localhost/gpu:1"),
        ("r.example:5000/gpu", "r.example:5000/gpu:latest"),
    ],
)
def test_an_images_name_in_full(name, full):
    assert in_full(name) == full


def test_an_archive_tells_its_images_or_is_refused():
    with Layer(Path("a.tar")) as archive:
        write_images(archive, [Image("gpu:1", [])], "amd64")
    Path("a.tgz").write_bytes(gzip.compress(Path("a.tar").read_bytes()))
    write(**{"b.tar": "text"})

    assert Archive.of(Path("a.tgz"), None, Path("scratch")).names == ["docker.io/library/gpu:1"]
    with pytest.raises(UsageError, match="not an archive of an image"):
        Archive.of(Path("b.tar"), None, Path("scratch"))


def test_the_previous_image_replaces_those_of_its_repository():
    template = {"spec": {"containers": [{"image": "r.example/gpu:2"}, {"image": "r.example/metrics:2"}]}}

    changed = with_image(template, "r.example/gpu:1")

    assert [each["image"] for each in changed["spec"]["containers"]] == ["r.example/gpu:1", "r.example/metrics:2"]
    with pytest.raises(HarnessError, match="tag it to match one"):
        with_image(template, "r.example/other:1")


def test_a_request_takes_a_share_of_a_shared_device_and_not_all():
    amounts = {"cpu": {"value": "2"}, "memory": {"value": "4Ki"}, "slots": {"value": "8", "requestPolicy": {}}}
    shared = {"allowMultipleAllocations": True, "capacity": amounts}

    assert requests.capacity([shared], {}) == {"capacity": {"requests": {"cpu": "1", "memory": "1024"}}}
    assert requests.capacity([shared], {"cpu": "2"}) == {"capacity": {"requests": {"cpu": "2"}}}
    assert requests.capacity([{"capacity": amounts}], {}) == {}


def test_a_long_log_keeps_its_trouble_and_what_names_the_test():
    texts = ["E could not", "I about run-1", *(f"I probe {n}" for n in range(50))]
    lines = [TimelineEvent(at, "driver", "log p", text) for at, text in enumerate(texts)]

    assert [each.text for each in logs.most_telling(lines, ["run-1"], 3)] == [*texts[:2], texts[-1]]


def test_a_warning_for_each_device_does_not_drown_the_error_that_ended_the_driver():
    warnings = [f"W error getting the root of device {n} at 0000:{n:x}e:00.0" for n in range(30)]
    texts = ["Error: checkpoint is corrupted", "I starting", *warnings, "W failed to read a label"]
    lines = [TimelineEvent(at, "driver", "log p", text) for at, text in enumerate(texts)]

    assert [each.text for each in logs.most_telling(lines, [], 1)] == texts[:1]
    assert [each.text for each in logs.most_telling(lines, [], 4)] == [*texts[:2], *texts[-2:]]


def test_the_page_shows_the_driver_its_images_and_its_features():
    ended = {"shares_of_a_device_are_independent": "failed", "partitions_fit_their_counters": "not-applicable"}
    tests = [Result(id=f"f::test_{n}", cluster="c", area="driver", outcome=o, state="ran") for n, o in ended.items()]
    found = DriverRecord(images={"<gpu>:1": "sha256:abc"}, features=extension.features(tests))

    shown = page(Report(verdict="fail", lane="driver", driver="a.test", tested_driver=found, tests=tests))

    assert "&lt;gpu&gt;:1 sha256:abc" in shown
    assert "Features found</th><td>shared capacity</td>" in shown
    assert "Not found</th><td>partitions</td>" in shown


@pytest.mark.parametrize(
    ("first", "told"),
    [("passed", "allocate passed, prepare passed, run passed"), ("failed", "prepare not judged, run failed")],
)
def test_the_profile_blames_only_what_was_seen_to_fail(catalogue, first, told):
    checks = [test.id for test in catalogue if test.area == "driver"]
    outcomes = dict.fromkeys(checks, "passed") | {extension.FIRST_CHECK: first}
    tests = [Result(id=name, cluster="c", area="driver", outcome=each, state="ran") for name, each in outcomes.items()]

    shown = page(Report(verdict="fail", lane="driver", tested_driver=DriverRecord(profile=profile(tests)), tests=tests))

    assert "register passed, publish passed" in shown
    assert f"{told}, unprepare passed, reuse passed" in shown
    assert set(profile([]).values()) == {None}


def test_one_claim_is_proved_first_in_any_order(catalogue):
    checks = [test for test in catalogue if test.area == "driver"]

    driver = extension.DriverExtension(Options(), load_lane("driver"))
    assert driver.in_order(checks[::-1])[0].id == extension.FIRST_CHECK
    for gate, name in extension.OFFERS.values():
        assert [test.gates[gate] for test in checks if test.id.endswith(f"::test_{name}")] == [True]


def test_every_check_has_its_source_its_advice_and_a_defect_that_it_catches(catalogue):
    checks = [test for test in catalogue if test.area == "driver"]

    assert [test.id for test in checks if not (test.advice and test.references[0].startswith("https://"))] == []
    with_a_defect = {OF_THE_CHART, OF_THE_KEYS, OF_THE_POLICY, *(name for _, name, _ in CAUGHT_BY)}
    assert with_a_defect == {test.id.partition("::test_")[2] for test in checks}
    assert {defect for defect, _, _ in CAUGHT_BY} == set(DEFECTS)


def test_a_timeline_leaves_out_what_the_kubelet_says_of_a_parked_pod():
    pods = [
        SimpleNamespace(subject="pod parked", spec={"volumes": [{"name": "absent"}]}, status={"phase": "Pending"}),
        SimpleNamespace(subject="pod user", spec={}, status={"phase": "Pending"}),
    ]
    is_of_parking = timeline._is_of_parking(SimpleNamespace(namespace="n", history=SimpleNamespace(pods=pods)))
    texts = [r'I reflector="object-\"n\"/\"absent\""', 'E pod="n/parked"', 'E pod="n/user"']

    assert [text for text in texts if not is_of_parking(TimelineEvent(0, "kubelet", "kubelet", text))] == texts[-1:]
