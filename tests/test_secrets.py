"""A marker is planted in each input that can hold a secret, each command is broken, and all output is searched."""

import base64
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from dra_conformance.base import masking, process
from dra_conformance.base.errors import HarnessError, UsageError
from dra_conformance.base.files import data_root
from dra_conformance.cli.in_cluster import pod
from dra_conformance.config.options import Options
from dra_conformance.driver import install, secrets
from dra_conformance.driver.config import Description, DriverConfig, load_config
from dra_conformance.driver.install_bundle import InstallBundle
from dra_conformance.driver.options import with_options
from dra_conformance.report.formats.text import rerun_command
from dra_conformance.report.stored import load_report
from stand_ins import answering, kubeconfig, nothing_is_secret_yet, plugin, printing, program  # noqa: F401

MARKER = "Zq7marker4X"
"""Letters and digits, so that it is still there in a secret that was escaped in any way."""
CLOSED = "127.0.0.1:1"
RELEASED = Path(__file__).parent / "released" / "report-1.json"


def secret(name):
    return f"{name}-{MARKER}"


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def assert_no_marker(printed, *folders):
    """In base64, its spelling depends on where it starts."""
    forms = [MARKER, *(encoded(MARKER[start:][:9]) for start in range(3))]
    files = [file for folder in folders for file in Path(folder).rglob("*") if file.is_file()]
    for place, text in {"printed": printed, **{file: file.read_text(errors="replace") for file in files}}.items():
        assert [line for line in text.splitlines() if any(form in line for form in forms)] == [], place


@pytest.fixture(autouse=True)
def outputs(isolated, monkeypatch, tmp_path):
    (tmp_path / "out").mkdir()
    monkeypatch.setenv("ARTIFACTS", "out")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "out/job-summary")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")


@pytest.fixture
def telltale():
    """A server, or a proxy, that refuses each request and quotes its credentials."""

    def answer(request):
        sent = [request.headers[name] for name in ("Authorization", "Proxy-Authorization")]
        return 401, {"kind": "Status", "message": f"who is {sent}?"}, {}

    with answering(answer) as url:
        yield url


def token_file(text):
    Path("token").write_text(text)
    return {"tokenFile": "token"}


def broken(file, old, new):
    file.write_text(yaml.safe_dump(json.loads(file.read_text())).replace(old, new))
    return file


def logged_in(url, password=MARKER):
    return url.replace("://", f"://me:{password}@")


TOKEN = {"token": secret("token")}
GIVEN = {"args": [f"--key={secret('argument')}"], "env": [{"name": "KEY", "value": secret("variable")}]}
KUBECONFIGS = {
    "token": lambda url: kubeconfig(url, TOKEN),
    "token of two lines": lambda url: kubeconfig(url, {"token": f"{MARKER}\n{MARKER}"}),
    "token file": lambda url: kubeconfig(url, token_file(f"{secret('file')}\n")),
    "token file of two lines": lambda url: kubeconfig(url, token_file(f"{MARKER}\né{MARKER}\n")),
    "password": lambda url: kubeconfig(url, {"username": "me", "password": secret("password")}),
    "key": lambda url: kubeconfig(
        url.replace("http", "https"), dict.fromkeys(["client-key-data", "client-certificate-data"], encoded(MARKER))
    ),
    "server's login": lambda url: kubeconfig(logged_in(f"http://{CLOSED}", f"{MARKER}/#"), TOKEN),
    "proxy's login": lambda url: kubeconfig(f"http://{CLOSED}", TOKEN, **{"proxy-url": logged_in(url)}),
    "malformed proxy": lambda url: kubeconfig(url, TOKEN, **{"proxy-url": logged_in(url, f"{MARKER}/x")}),
    "plugin's token": lambda url: kubeconfig(url, plugin(printing(token=secret("plugin")), **GIVEN)),
    "plugin that fails": lambda url: kubeconfig(
        url, plugin(f'echo {secret("out")}; echo "$@ $KEY {secret("error")}" >&2; exit 1', **GIVEN)
    ),
    "plugin that prints no JSON": lambda url: kubeconfig(url, plugin(f"echo {secret('out')}")),
    "plugin with no command": lambda url: kubeconfig(url, {"exec": GIVEN}),
    "provider": lambda url: kubeconfig(url, {"auth-provider": {"name": "oidc", "config": {"client-secret": MARKER}}}),
    "not YAML": lambda url: broken(kubeconfig(url, TOKEN), "token: ", "token: *"),
    "misplaced token": lambda url: broken(kubeconfig(url, TOKEN), "  user:\n    token:", "  token:"),
}


@pytest.mark.parametrize("fault", KUBECONFIGS)
def test_no_command_tells_a_secret_of_the_kubeconfig(command, telltale, monkeypatch, fault):
    file = KUBECONFIGS[fault](telltale)
    monkeypatch.setattr(pod, "write_kubeconfig", lambda _: file)
    monkeypatch.setattr("tempfile.tempdir", str(Path("out").absolute()))  # `inside` has its reports there.
    Path("docker.json").write_text(json.dumps({"auths": {"r.test": {"auth": encoded(f"me:{MARKER}")}}}))
    pulling = "--registry=r.test --pull-secret=docker.json"
    commands = [f"run {pulling}", "gate --run --lanes=default", "driver", f"doctor {pulling}", "clean", "fetch"]
    for words in [*([*each.split(), f"--kubeconfig={file}"] for each in commands), ["inside"]]:
        status, printed = command(*words)

        assert status != 0
        assert "Traceback" not in printed
        assert_no_marker(printed, *(each for each in Path("out").iterdir() if each.is_dir()))
        assert_no_marker("".join(each.read_text() for each in Path("out").glob("*.*")))


def test_the_login_of_the_environments_proxy_is_not_told(command, telltale, monkeypatch):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTP_PROXY", logged_in(telltale).removeprefix("http://"))

    status, printed = command("run", "--kubeconfig", kubeconfig("http://cluster.test"))

    assert (status, "who is" in printed) == (3, True)
    assert_no_marker(printed, "out")


def test_a_job_has_no_login_but_that_of_its_registry(command):
    auths = {"r.test": {"auth": "eDp5"}, "other.test": {"password": MARKER}}
    Path("docker.json").write_text(json.dumps({"auths": auths}))

    status, printed = command("job", "--registry=r.test/team", "--pull-secret=docker.json")

    (held,) = (body["data"].values() for body in yaml.safe_load_all(printed) if body["kind"] == "Secret")
    assert (status, [json.loads(base64.b64decode(each)) for each in held]) == (
        0,
        [{"auths": {"r.test": auths["r.test"]}}],
    )


@pytest.fixture
def chart(monkeypatch):
    """A Helm that installs and pulls nothing and quotes all that it was given, and no engine that works."""
    quote = 'echo "Error: $@"; cat values.yaml; base64 -w0 value; exit 1'
    program("helm", f'test "$1" = show || {{ {quote}; }}')
    for name in ("docker", "podman"):
        program(name, "exit 1")
    monkeypatch.setattr("dra_conformance.cluster.factory.Host", no_provider)
    Path("chart").mkdir()
    Path("value").write_text(secret("file"))
    Path("values.yaml").write_text(f"licence: {secret('file')}\nkey: |\n  {secret('first')}\n  {secret('second')}\n")
    Path("driver.toml").write_text(f'[kind.helm]\nchart = "chart"\nset = ["key={secret("toml")}"]\n')
    return Path("chart")


def no_provider():
    return SimpleNamespace(build=no_engine)


def no_engine(*_):
    raise HarnessError("there is no engine")


SET = f"--set=licence={secret('set')},list={{a,{secret('member')}}}"
BROKEN_INSTALLATIONS = {
    f"--helm=chart {SET} --values=values.yaml": "no engine",
    "--config=driver.toml": "no engine",
    f"--helm=chart --set={MARKER}": "should look like",
    f"--helm=gpu {SET} --values=values.yaml --repo=https://me:{MARKER}@{CLOSED}": "Helm cannot get",
    f"--helm=gpu --repo=me:{MARKER}@{CLOSED}": "should look like",
    f"--helm=oci://me:{MARKER}@{CLOSED}/gpu --values=values.yaml": "Helm cannot get",
    f"--helm=https://{CLOSED}/gpu.tgz?signature={MARKER} --values=values.yaml": "Helm cannot get",
    f"--helm=chart --registry=https://me:{MARKER}@{CLOSED}": "with no scheme",
    f"--helm=chart --set-string=key={MARKER}": "unknown option",
}


@pytest.mark.parametrize("words", BROKEN_INSTALLATIONS)
def test_no_value_or_login_of_a_chart_is_told(command, chart, words):
    status, printed = command("driver", *words.split())

    assert (status > 1, BROKEN_INSTALLATIONS[words] in printed) == (True, True)
    assert_no_marker(printed, "out")


@pytest.mark.parametrize(
    "text",
    [
        f"apiVersion: v1\nmetadata: {{name: a}}\nstringData: {{key: {MARKER}}}",
        f"apiVersion: v1\nkind: Secret\nstringData:\n  key: *{MARKER}",
        f"apiVersion: v1\nkind: Secret\nstringData:\n  key: !!int {MARKER}",
        f"apiVersion: v1\nkind: Secret\nstringData:\n  key: {{{{ {MARKER} }}}}",
    ],
)
def test_a_secret_that_kubectl_cannot_read_is_not_quoted(command, chart, text):
    Path("secret.yaml").write_text(text)

    status, printed = command("driver", "--manifests=secret.yaml")

    assert (status, "secret.yaml: kubectl cannot read it" in printed) == (2, True)
    assert_no_marker(printed, "out")


@pytest.mark.parametrize("refuser", ["Helm could not install", "manifests were refused"])
@pytest.mark.parametrize("values", ["", f"broken: *{secret('alias')}\n"])
def test_a_refused_installation_quotes_no_value(chart, tmp_path, refuser, values):
    def kubectl(*_, stdin):
        if refuser.startswith("manifests") and "Secret" in stdin:
            raise install.CommandFailed(["kubectl"], "ended with status 1", f"{stdin[-200:]} {secret('data')}")

    Path("values.yaml").write_text(Path("values.yaml").read_text() + values)
    held = {"data": {"a": encoded(secret("data"))}, "stringData": {"b": secret("text")}}
    Path("s.json").write_text(json.dumps({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}} | held))
    sets = [SET.removeprefix("--set="), "pin=4711,on=true"]
    flags = Options(helm="chart", set=sets, values=["values.yaml"], manifests=["s.json"])
    nodes = SimpleNamespace(sh=kubectl, control_plane="a")
    cluster = SimpleNamespace(api=dict, folder=tmp_path, nodes=nodes, kubeconfig=tmp_path / "none")

    with pytest.raises(HarnessError, match=refuser) as caught:
        install.install(cluster, InstallBundle(with_options(Description(), flags)), "v1", "ours")

    assert_no_marker(str(caught.value))
    assert "4711" not in str(caught.value)


def test_short_and_common_values_garble_nothing():
    text = "1 of 2 tests failed: driver gpu.a.test is not ready in /var/lib/kubelet on 1.34.3, true to gpu-driver:test"
    values = "a=true,x=1,b=failed,c=ready,d=/var/lib/kubelet,e=1.34.3,image.repository=gpu-driver,name=gpu.a.test"

    secrets.note_values([values, "password=swordfish"], [])
    masking.make_public("gpu.a.test")

    assert masking.masked(f"{text} swordfish") == f"{text} ***"


def test_a_token_that_was_cut_short_is_still_masked():
    masking.keep_credential_secret(token := "".join(map(str, range(100, 200))))

    assert set(masking.masked(f"{token[:120]}...{token[-60:]}")) == {"*", "."}


def test_a_rerun_asks_for_what_was_masked(command, chart):
    command("driver", "--helm=chart", "--set=a=1,b=2", "--set", "c=3")
    report = load_report(Path("out"))
    printed_command = shlex.split(rerun_command(report, [t for t in load_report(RELEASED).tests if t.seconds][:1]))
    report.tests = [load_report(RELEASED).tests[0].model_copy(update={"outcome": "failed"})]
    Path("out/report.json").write_text(report.model_dump_json())
    rerun = ["run", "--rerun-failed=out"]

    for words in (rerun, printed_command[1:]):
        status, printed = command(*words)
        assert (status, "give --set a=VALUE --set b=VALUE --set c=VALUE again" in printed) == (2, True)
    status, printed = command(*rerun, "--set=b=2")
    assert (status, "give --set a=VALUE --set c=VALUE again" in printed) == (2, True)
    assert "no engine" in command(*rerun, "--set=a=1,b=2,c=3")[1]


def test_a_written_file_holds_no_secret_and_asks_for_it(chart, tmp_path):
    flags = Options(helm="gpu", repo=logged_in(f"https://{CLOSED}"), set=[f"devices=2,key={MARKER}", "image.tag=v1"])
    found = {"name": "a.test", "pods": {"namespace": "n", "selector": "a=b"}}
    config = DriverConfig.model_validate(
        with_options(Description(), flags).plain() | found, context={"folder": tmp_path}
    )

    Path("out/found.toml").write_text(config.as_toml(Path("out")))

    assert_no_marker("", "out")
    with pytest.raises(UsageError, match="give --set key=VALUE --repo URL again"):
        InstallBundle(with_options(load_config(Path("out/found.toml")), Options()))
    again = with_options(load_config(Path("out/found.toml")), Options(repo=flags.repo, set=["key=new"]))
    assert (again.kind.helm.set, again.kind.helm.repo) == (["devices=2", "image.tag=v1", "key=new"], flags.repo)


@pytest.mark.parametrize("mirror", [f"http://me:{MARKER}@{CLOSED}/channel", f"http://{CLOSED}/t/{MARKER}/channel"])
@pytest.mark.parametrize("words", ["images --export=out/images.tar", "driver --helm=gpu --repo=http://charts.test"])
def test_the_login_of_a_mirror_is_not_told(command, monkeypatch, mirror, words):
    monkeypatch.setenv("DRA_CONFORMANCE_CONDA_CHANNEL", mirror)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("NO_PROXY", "*")
    monkeypatch.setattr("dra_conformance.cluster.factory.Host", no_provider)

    status, printed = command(*words.split())

    assert (status, "the mirror in DRA_CONFORMANCE_CONDA_CHANNEL" in printed) == (3, True)
    assert_no_marker(printed, "out")


def test_explore_does_not_tell_what_a_program_quotes_of_a_proxy(command, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"me:{MARKER}@{CLOSED}")
    engine = program("docker", 'echo "cannot reach $HTTPS_PROXY" >&2; exit 1')
    provider = SimpleNamespace(build=lambda *_: process.run(engine, timeout=10))
    monkeypatch.setattr("dra_conformance.cli.explore.Host", lambda: provider)

    status, printed = command("explore")

    assert (status, "cannot reach" in printed) == (3, True)
    assert_no_marker(printed, "out")


def test_the_action_tells_no_secret(telltale):
    inputs = {"args": f"--kubeconfig {KUBECONFIGS['token file'](telltale)}", "minutes": "5"}
    runner = {"RUNNER_TEMP": "out", "GITHUB_RUN_ATTEMPT": "1", "GITHUB_OUTPUT": "out/outputs"}
    env = os.environ | runner | {"DRA_CONFORMANCE_INPUTS": json.dumps(inputs)}

    words = [sys.executable, data_root() / "action/step.py"]
    ended = subprocess.run(words, env=env, capture_output=True, text=True, timeout=120)

    assert (ended.returncode, "who is" in ended.stdout) == (3, True)
    assert_no_marker(ended.stdout + ended.stderr, "out")
