"""No earlier verdict outlasts the start of a run, and nothing is deleted or overwritten but what we made."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from dra_conformance.base.errors import HarnessError, UsageError
from dra_conformance.base.files import cache_root, data_root
from dra_conformance.cli import explore
from dra_conformance.cluster.existing.provider import ExistingProvider
from dra_conformance.cluster.kind import registry
from dra_conformance.cluster.kind.cluster import KindCluster
from dra_conformance.cluster.kind.engine import Engine
from dra_conformance.cluster.kind.host import Host
from dra_conformance.config.known_bugs import CaseFailure
from dra_conformance.explore.scenario import CaseStep
from dra_conformance.report.artifacts import Artifacts
from dra_conformance.report.formats import text
from dra_conformance.report.rounds import merge
from dra_conformance.report.stored import load_report
from samples import alpha_spec, passing_report, saved, with_outcome

PROGRAM = Path(sys.executable).with_name("dra-conformance")
REPORTS = ("report.json", "junit_dra.xml", "report.html", "summary.md")
LEDGER = ".dra-conformance-files"
NODE = {
    "metadata": {"name": "node", "labels": {"kubernetes.io/os": "linux"}},
    "spec": {},
    "status": {
        "conditions": [{"type": "Ready", "status": "True"}],
        "nodeInfo": {"kubeletVersion": "v1.34.3", "operatingSystem": "linux", "architecture": "amd64"},
    },
}


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """An API server on loopback, for `--kubeconfig=config`. It says what it is, and then fails, or else it hangs."""
    state = SimpleNamespace(hangs=False, asked=threading.Event(), over=threading.Event(), writes=[])
    state.answers = {
        "/version": {"gitVersion": "v1.34.3"},
        "/api/v1/nodes": {"items": [NODE]},
        "/api/v1/namespaces/kube-system": {"metadata": {"uid": "this-one"}},
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.asked.set()
            if state.hangs:
                state.over.wait(120)
                return
            answer = state.answers.get(self.path.partition("?")[0])
            self.send_response_only(200 if answer else 404 if "/jobs/" in self.path and state.answers else 500)
            self.end_headers()
            self.wfile.write(json.dumps(answer or {}).encode())

        def do_POST(self):
            state.writes.append(self.path)
            self.do_GET()

    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        config = {
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "users": [{"name": "it", "user": {"token": "token"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield state
        state.over.set()
        server.shutdown()


@pytest.fixture
def good(catalogue):
    return passing_report("default", catalogue, on_kind=False)


@pytest.fixture
def run_into(command, cluster):
    """A run that gets as far as its cluster, and ends inconclusive."""
    cluster.answers = {}
    return lambda folder, *words: command("run", "--kubeconfig=config", f"--artifacts={folder}", *words)


def left_by(lane, folder, report):
    (artifacts := Artifacts(Path(folder), lane)).prepare()
    artifacts.write(report)
    artifacts.put("allure-results/1-result.json", "{}")
    return artifacts


def repeated(folder, *rounds):
    artifacts = left_by("default", folder, merge(rounds, len(rounds)))
    for number, report in enumerate(rounds, 1):
        artifacts.note(artifacts.round(number))
        left_by("default", artifacts.round(number), report)


def snapshot(folder):
    return {
        str(path): path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns, path.is_symlink())
        for path in Path(folder).rglob("*")
    }


def passes_in(folder):
    signs = ('"verdict": "pass"', "DRA conformance: PASS", "<title>PASS", 'failures="0" errors="0"')
    files = [file for name in REPORTS for file in Path(folder).rglob(name)]
    return [str(file) for file in files if any(sign in file.read_text() for sign in signs)]


@pytest.mark.parametrize(
    "words",
    [
        [PROGRAM, "run"],
        [PROGRAM, "run", "--repeat=2"],
        [PROGRAM, "gate", "--run", "--lanes=default,alpha"],
        [PROGRAM, "fetch"],
        [sys.executable, "-m", "pytest", "-pno:cacheprovider", "--lane=default", data_root() / "e2e/test_claims.py"],
    ],
    ids=["run", "repeat", "gate", "fetch", "pytest"],
)
def test_no_earlier_pass_stands_while_a_cluster_hangs_or_after_a_kill(command, cluster, good, catalogue, words):
    if "gate" in words:
        left_by("default", "out/default", good)
        assert command("gate", "out", "--lanes=default", "--artifacts=out")[0] == 0
        left_by("alpha", "out/alpha", passing_report("alpha", catalogue))
    elif "fetch" in words:
        left_by("job", "out", good)
        left_by("job", "out/shard-3", good)
    else:
        repeated("out", good, good, good)
    assert len(passes_in("out")) >= 8
    cluster.hangs = True

    with subprocess.Popen([*words, "--kubeconfig=config", "--artifacts=out"]) as process:
        asked = cluster.asked.wait(90)
        process.kill()

    assert (asked, passes_in("out")) == (True, [])


def test_no_earlier_pass_stands_while_kind_is_prepared(command, good, monkeypatch):
    left_by("default", "out", good)
    seen = []

    def look(*_):
        seen.append((passes_in("out"), load_report(Path("out")).verdict))
        raise HarnessError("no engine")

    monkeypatch.setattr(Host, "__init__", look)

    assert (command("run", "--artifacts=out")[0], seen) == (3, [([], "inconclusive")])


def test_a_fetch_that_cannot_reach_its_job_leaves_no_pass(command, cluster, good):
    left_by("default", "out", good)
    cluster.answers = {}

    assert (command("fetch", "--kubeconfig=config", "--artifacts=out")[0], passes_in("out")) == (3, [])


@pytest.mark.parametrize(
    "words",
    [
        "run --kubernetes=1.33",
        "run --kubernetes=1.33 --lane=alpha",
        "run --kubernetes=1.33 --repeat=3",
        "run --cluster-uid=another",
        "gate --run --lanes=default --kubernetes=1.33",
        "fetch",
    ],
)
@pytest.mark.parametrize("is_new", [False, True], ids=["used", "new"])
def test_input_that_proves_bad_only_at_the_cluster_leaves_all_as_it_was(command, cluster, good, words, is_new):
    if "gate" in words:
        left_by("default", "out/default", good)
        command("gate", "out", "--lanes=default", "--artifacts=out")
    elif "fetch" in words:
        left_by("job", "out", good)
    else:
        repeated("out", good, good)
    with open("out/summary.md", "a") as summary:
        summary.write("my notes")
    before = snapshot("out")

    status, _ = command(*words.split(), "--kubeconfig=config", f"--artifacts=out{'/a/b' * is_new}")

    assert (status, cluster.asked.is_set(), snapshot("out")) == (2, True, before)


def test_input_that_proves_bad_once_the_cluster_is_open_leaves_all_as_it_was(command, cluster, good, monkeypatch):
    def refuse(*_):
        raise UsageError("there are two drivers")

    monkeypatch.setattr(ExistingProvider, "open", refuse)
    left_by("default", "out", good)
    before = snapshot("out")

    status, printed = command("run", "--kubeconfig=config", "--artifacts=out")

    assert (status, "two drivers" in printed, snapshot("out")) == (2, True, before)


def test_a_second_run_simply_replaces_the_first(run_into, good):
    repeated("out", good, good)

    assert [run_into("out")[0] for _ in range(2)] == [3, 3]

    assert {path.name for path in Path("out").rglob("*")} == {*REPORTS, LEDGER, "allure-results"}


@pytest.mark.parametrize("name", REPORTS)
@pytest.mark.parametrize("is_link", [False, True], ids=["file", "link"])
def test_a_strangers_file_with_the_name_of_a_report_is_refused(run_into, command, good, name, is_link):
    left_by("default", "out", good)
    Path("out", name).rename(name)
    if is_link:
        Path("out", name).symlink_to(f"../{name}")
    else:
        Path("out", name).write_text('{"tool": "another", "verdict": "fine"}')
    before = snapshot("out")

    endings = [run_into("out"), run_into("out", "--repeat=2")]

    assert [(status, f"out/{name} is not ours" in printed) for status, printed in endings] == [(2, True)] * 2
    assert snapshot("out") == before


def test_what_the_user_changed_is_kept(run_into, good):
    left_by("default", "out", good).put("kind/main/node.log", "a log")
    for name in ("summary.md", "kind/main/node.log"):
        with open(f"out/{name}", "a") as file:
            file.write(", and my notes")

    assert run_into("out")[0] == 3
    assert Path("out/kind/main/node.log").read_text() == "a log, and my notes"
    Artifacts(Path("out"), "default").put("kind/main/node.log", "a new log")

    kept = [str(file) for file in sorted(Path("out").rglob("*.*")) if "my notes" in file.read_text()]
    assert (kept, passes_in("out")) == (["out/earlier-1/summary.md.old", "out/earlier-2/kind/main/node.log"], [])


@pytest.mark.parametrize("lane", ["alpha", "gate"])
def test_the_reports_of_another_lane_are_set_aside(run_into, good, lane):
    before = left_by(lane, "out", good).report.read_bytes()

    status, printed = run_into("out")

    assert (status, "out/earlier-1" in printed, passes_in("out")) == (3, True, [])
    assert Path("out/earlier-1/report.json.old").read_bytes() == before


def test_a_folder_whose_ledger_has_only_names_is_used_and_loses_nothing(run_into, good):
    left_by("default", "out", good).put("findings/old/report.md", "a finding")
    shutil.copyfile(Path(__file__).with_name("released") / "report-1.json", "out/report.json")
    Path("out", LEDGER).write_text("allure-results/1-result.json\nfindings/old/report.md\n")

    assert (run_into("out")[0], passes_in("out")) == (3, [])

    assert {file.name for file in Path("out/earlier-1").rglob("*.*")} == {
        *(f"{n}.old" for n in REPORTS),
        "1-result.json",
    }
    assert Path("out/findings/old/report.md").read_text() == "a finding"


@pytest.mark.parametrize(
    "words",
    [
        "gate --lanes=default --artifacts=top/default top/default/round-2",
        "gate --lanes=default --artifacts=top/default top/default",
        "gate --lanes=default --artifacts=top/default --run --kubeconfig=config",
        "gate --lanes=default --artifacts=top --run --kubeconfig=config",
        "fetch --artifacts=top/default --kubeconfig=config",
        "run --artifacts=top/default --rerun-failed=other --kubeconfig=config",
    ],
)
def test_no_other_command_replaces_the_report_of_a_repeated_run(command, cluster, good, words):
    repeated("top/default", with_outcome(good, "failed"), good)
    saved(with_outcome(good, "failed"), Path("other"))
    before = snapshot("top")

    status, printed = command(*words.split())

    assert (status, "would replace top/default/report.json" in printed, snapshot("top")) == (2, True, before)


def test_a_gate_that_cannot_read_a_report_keeps_its_earlier_verdict_aside(command, good):
    assert command("gate", saved(good, Path("in")), "--lanes=default", "--artifacts=out")[0] == 0
    before = Path("out/report.json").read_bytes()

    assert (command("gate", "typo.json", "--artifacts=out")[0], passes_in("out")) == (2, [])

    assert Path("out/earlier-1/report.json.old").read_bytes() == before


def failed_on(good, uid):
    report = with_outcome(good, "failed")
    report.candidate.cluster_uid = uid
    report.arguments += ["--kubeconfig", "config", "--toleration", "gpu", "--allow-hazardous", "--stretch", "2.0"]
    return report


@pytest.mark.parametrize("way", ["option", "repeat", "printed"])
def test_a_rerun_on_another_cluster_is_refused_and_writes_nothing(command, cluster, good, way):
    saved(report := failed_on(good, "that-one"), Path("r"))
    words = ["run", "--rerun-failed=r", "--kubeconfig=config", *["--repeat=2"] * (way == "repeat")]

    status, printed = command(
        *(shlex.split(text.rerun_command(report, report.tests[:1]))[1:] if way == "printed" else words)
    )

    assert (status, "leads to another cluster" in printed, cluster.writes) == (2, True, [])
    assert os.listdir("r") == ["report.json"]


@pytest.mark.parametrize(("uid", "consent"), [("this-one", True), (None, False)])
def test_consent_is_carried_over_only_to_the_cluster_that_had_it(command, cluster, good, uid, consent):
    saved(report := failed_on(good, uid), Path("r"))

    assert command("run", "--rerun-failed=r", "--kubeconfig=config")[0] == 3

    for words in (load_report(Path("r/rerun-1")).arguments, text.rerun_command(report, report.tests[:1]).split()):
        assert [word in words for word in ("--allow-hazardous", "gpu", "--stretch")] == [consent, consent, True]


def test_a_report_of_kind_is_not_rerun_on_an_existing_cluster(command, cluster, catalogue):
    saved(with_outcome(passing_report("default", catalogue), "failed"), Path("r"))

    status, printed = command("run", "--rerun-failed=r", "--kubeconfig=config")

    assert (status, "about a kind cluster" in printed, cluster.asked.is_set()) == (2, True, False)


@pytest.fixture
def explored(command, monkeypatch):
    """Explores a cluster that shows faults with these traits. `meanwhile` is called whenever one has been written."""

    def go(*faults, trouble=None, meanwhile=lambda: None):
        @contextmanager
        def start(*_):
            meanwhile()
            if trouble:
                raise trouble
            yield SimpleNamespace(info=None)

        def exploration(_, book, __, ___, write):
            def play(_):
                book.counts.update(["claims met", "pods"])
                for labels in faults:
                    fault = CaseFailure("refusal", "no", frozenset(labels))
                    book.end_shrinking("allocation", [CaseStep("release", {})], fault)
                    book.conclude(book.findings[-1], [fault])
                    write()
                    meanwhile()

            return SimpleNamespace(run=play, seconds=1)

        subject = SimpleNamespace(version=None, versions=alpha_spec("1.34.3").versions, told={})
        target = SimpleNamespace(build=subject, check=lambda _: None, open=start, exact=lambda options: options)
        monkeypatch.setattr(explore, "Host", lambda: None)
        monkeypatch.setattr(explore.isolated, "catalogue", list)
        monkeypatch.setattr(explore, "KindProvider", lambda *_: target)
        monkeypatch.setattr(explore, "Exploration", exploration)
        return command("explore", "--artifacts=out")[0]

    return go


def test_earlier_findings_stay_as_they_are_and_a_new_one_gets_another_name(explored, run_into):
    assert explored("a", "b") == 1
    for name in ("refusal-a/report.md", "pytest.ini"):
        Path("out/findings", name).write_text("edited")
    before = snapshot("out/findings")

    assert (explored("a"), run_into("out")[0]) == (1, 3)

    assert snapshot("out/findings").items() > before.items()
    assert json.loads(Path("out/explore.json").read_text())["findings"] == ["refusal-a-2"]
    assert Path("out/findings/refusal-a-2/test_refusal_a_2.py").exists()


def test_a_finding_that_a_simpler_one_replaces_goes_but_for_what_the_user_edited(explored):
    def edit():
        if (file := Path("out/findings/refusal-a-b/report.md")).exists():
            file.write_text("edited")

    assert explored("ab", "ac", "a", meanwhile=edit) == 1

    assert sorted(os.listdir("out/findings")) == ["pytest.ini", "refusal-a", "refusal-a-b"]
    assert [file.read_text() for file in Path("out/findings/refusal-a-b").iterdir()] == ["edited"]


@pytest.mark.parametrize(("trouble", "status"), [(HarnessError("no cluster"), 3), (UsageError("bad build"), 2)])
def test_an_exploration_that_cannot_start_touches_nothing(explored, trouble, status):
    assert (explored(trouble=trouble), Path("out").exists()) == (status, False)
    explored("a")
    before = snapshot("out")

    assert (explored(trouble=trouble), snapshot("out")) == (status, before)


def test_a_clean_exploration_does_not_stand_for_a_later_one(explored):
    assert explored() == 0
    before, seen = snapshot("out"), []
    assert (explored(trouble=UsageError("bad build")), snapshot("out")) == (2, before)

    explored(trouble=HarnessError("no cluster"), meanwhile=lambda: seen.append(Path("out/explore.json").exists()))

    assert (seen, Path("out/explore.json").exists()) == ([False], False)


EXPORT = """
import pathlib, sys
from dra_conformance import cli
from dra_conformance.cluster.images import driver_image
driver_image.image_archive = lambda *_: pathlib.Path("built.tar")
sys.exit(cli.main(["images", "--export", sys.argv[1]]))
"""


@pytest.fixture
def export():
    Path("built.tar").write_bytes(b"archive")

    def to(file, stdout=subprocess.PIPE):
        command = [sys.executable, "-c", EXPORT, file]
        return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, timeout=60, check=True)

    return to


def test_an_export_to_standard_output_holds_only_the_archive(export):
    Path("stdout").symlink_to("/dev/fd/1")  # A fault must not cost the machine its /dev/stdout.

    piped = export("stdout")
    with open("redirected", "wb") as file:
        export("stdout", file)

    assert (piped.stdout, Path("redirected").read_bytes()) == (b"archive", b"archive")
    assert (b"dra-conformance-driver:" in piped.stderr, Path("stdout").is_symlink()) == (True, True)


def test_an_export_goes_through_a_link_or_a_pipe(export):
    Path("link").symlink_to("target")
    Path(".plain.part").write_text("mine")
    os.mkfifo("pipe")

    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        printed = {export(name).stdout for name in ("link", "pipe", "plain")}
        assert reader.read() == Path("target").read_bytes() == Path("plain").read_bytes() == b"archive"

    assert (Path("link").is_symlink(), Path("pipe").is_fifo(), Path(".plain.part").read_text()) == (True, True, "mine")
    assert [line.startswith(b"localhost/") for line in printed] == [True]


def test_clean_leaves_the_clusters_of_the_cache_from_which_its_own_was_copied(command, monkeypatch, tmp_path):
    deleted, live = [], registry.new_entry(Path("kind"), Engine(Path("docker"), "amd64"), 1, "key")
    monkeypatch.setattr(KindCluster, "delete", lambda cluster: deleted.append(cluster.name))
    monkeypatch.setenv("DRA_CONFORMANCE_CACHE", str(shutil.copytree(cache_root(), tmp_path / "copy")))

    assert (command("clean")[0], deleted, live.record.cluster.folder.exists()) == (0, [], True)


def test_clean_does_not_end_well_if_a_cluster_stays(command, monkeypatch):
    def fail(_):
        raise HarnessError("the engine is down")

    (dead := registry.new_entry(Path("kind"), Engine(Path("docker"), "amd64"), 1, "key")).release()
    monkeypatch.setattr(KindCluster, "delete", fail)

    status, printed = command("clean")

    assert (status, f"still there: {dead.record.cluster.name}" in printed) == (3, True)
