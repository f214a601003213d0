"""Token files, credential plugins, certificates and pull secrets mean what they mean to kubectl and the kubelet."""

import json
import signal
import ssl
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from dra_conformance.base.errors import UsageError
from dra_conformance.base.waits import Deadline, Unreachable, until
from dra_conformance.cluster.existing.access import connect, read_pull_secret
from dra_conformance.kube.api import Api
from dra_test_driver import kube
from stand_ins import answering, kubeconfig, nothing_is_secret_yet, plugin, printing  # noqa: F401

HANG = "sleep 120 & echo $$ $! > pids.new; mv pids.new pids; wait"


@pytest.fixture
def echo():
    with answering(lambda request: (200, request.headers["Authorization"] or "", {})) as url:
        yield url


def assert_the_plugin_has_ended():
    def living():
        pids = [pid for pid in map(int, Path("pids").read_text().split()) if psutil.pid_exists(pid)]
        return [pid for pid in pids if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE]

    until("the plugin and its child to end", living, lambda found: not found, deadline=5)


@pytest.mark.parametrize("text", ["first\n", "first\r\n", "\ufeff first \n\n"])
def test_a_token_file_is_trimmed_and_read_again_and_its_last_token_holds(echo, text):
    (file := Path("token")).write_text(text)
    api = Api(kubeconfig(echo, {"tokenFile": "token"}))
    sent = [api.text("/")]
    for change in (lambda: file.write_text("second\n"), lambda: file.write_text(""), file.unlink):
        change()
        sent.append(api.text("/"))

    assert sent == ["Bearer first", *["Bearer second"] * 3]


@pytest.mark.parametrize(("expiry", "runs"), [("2000-01-01T00:00:00Z", 3), ("2999-01-01T00:00:00Z", 1), (None, 1)])
def test_a_plugin_gets_its_settings_and_is_asked_again_only_when_its_token_expires(echo, expiry, runs):
    script = f'echo "$1 $NAME $KUBERNETES_EXEC_INFO" >> runs; {printing(token="t", expirationTimestamp=expiry)}'
    user = plugin(script, args=["word"], env=[{"name": "NAME", "value": "value"}], provideClusterInfo=True)
    api = Api(kubeconfig(echo, user))

    assert [api.text("/"), api.text("/")] == ["Bearer t"] * 2
    lines = Path("runs").read_text().splitlines()
    argument, variable, request = lines[0].split(" ", 2)
    assert (len(lines), argument, variable) == (runs, "word", "value")
    assert json.loads(request)["spec"] == {"interactive": False, "cluster": {"server": echo}}


@pytest.mark.parametrize("name", ["run", "fetch", "clean"])
def test_a_plugin_that_never_answers_ends_the_command(command, echo, monkeypatch, name):
    monkeypatch.setattr(Deadline, "REQUEST", 2)

    status, printed = command(name, "--kubeconfig", kubeconfig(echo, plugin(HANG)))

    assert (status, "the credential plugin login did not end within 2 s" in printed) == (3, True)
    assert_the_plugin_has_ended()


def test_a_plugin_that_falls_silent_later_costs_one_deadline_and_not_one_for_each_request(echo, monkeypatch):
    once = printing(token="t", expirationTimestamp="2000-01-01T00:00:00Z")
    api = Api(kubeconfig(echo, plugin(f"echo >> runs; if mkdir asked; then {once}; else {HANG}; fi")))
    monkeypatch.setattr(Deadline, "REQUEST", 2)

    for _ in range(3):
        with pytest.raises(Unreachable, match="credential plugin login did not end within 2 s"):
            api.text("/")

    assert Path("runs").read_text() == "\n\n"
    assert_the_plugin_has_ended()


@pytest.mark.parametrize("ask", [signal.SIGINT, signal.SIGTERM])
def test_a_command_that_waits_for_a_plugin_can_be_interrupted(echo, ask):
    words = [Path(sys.executable).with_name("dra-conformance"), "fetch", "--kubeconfig", kubeconfig(echo, plugin(HANG))]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as child:
        until("the plugin to start", Path("pids").exists)
        child.send_signal(ask)

        assert (child.communicate(timeout=20)[1], child.returncode) == ("", 3)
    assert_the_plugin_has_ended()


def test_an_identity_provider_that_never_answers_ends_the_command(command, echo, monkeypatch):
    monkeypatch.setattr(Deadline, "REQUEST", 0.5)
    with answering(lambda _: (time.sleep(3), (500, "", {}))[1]) as issuer:
        expired = {"id-token": "e30.eyJleHAiOjF9.x", "idp-issuer-url": issuer}
        user = {"auth-provider": {"name": "oidc", "config": expired}}

        status, printed = command("clean", "--kubeconfig", kubeconfig(echo, user))

    assert (status, "auth-provider did not answer within" in printed) == (3, True)


@pytest.fixture
def chained():
    """A server whose certificate is from an intermediate authority, and has no key identifiers."""
    bare = "subjectKeyIdentifier=none\nauthorityKeyIdentifier=none\n"
    authority, leaf = "basicConstraints=CA:TRUE", "subjectAltName=IP:127.0.0.1"
    made = [("root", "", authority), ("other", "", authority), ("middle", "root", authority), ("leaf", "middle", leaf)]
    for name, issuer, extension in made:
        Path("extensions").write_text(bare + extension)
        signer = f"-CA {issuer}.crt -CAkey {issuer}.key" if issuer else f"-signkey {name}.key"
        for words in (
            f"req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key -out csr",
            f"x509 -req -in csr -days 1 -set_serial 1 -extfile extensions {signer} -out {name}.crt",
        ):
            subprocess.run(["openssl", *words.split()], check=True, capture_output=True, timeout=30)
    Path("chain.crt").write_text(Path("leaf.crt").read_text() + Path("middle.crt").read_text())
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("chain.crt", "leaf.key")
    tls.load_verify_locations("other.crt")
    tls.verify_mode = ssl.CERT_OPTIONAL
    with answering(lambda request: (200, {"client": bool(request.connection.getpeercert())}, {}), tls) as url:
        yield url


@pytest.mark.parametrize("authority", ["root", "middle"])
def test_the_suite_and_the_driver_trust_what_kubectl_trusts(chained, authority, monkeypatch, tmp_path):
    Path("ca.crt").write_text(Path(f"{authority}.crt").read_text())
    Path("token").write_text("t")
    monkeypatch.setattr(kube, "_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", chained.rpartition(":")[2])

    assert Api(kubeconfig(chained, **{"certificate-authority": "ca.crt"})).get("/") == {"client": False}
    assert kube.Kube().request("GET", "/") == {"client": False}


@pytest.mark.parametrize(
    "cluster",
    [{"certificate-authority": "other.crt"}, {"certificate-authority": "middle.crt", "tls-server-name": "a.test"}, {}],
)
def test_a_server_of_another_authority_or_name_is_refused(chained, cluster):
    with pytest.raises(Unreachable, match="certificate verify failed"):
        Api(kubeconfig(chained, **cluster)).get("/")


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
@pytest.mark.parametrize("cluster", [{"certificate-authority": "root.crt"}, {"insecure-skip-tls-verify": True}])
def test_a_client_certificate_is_shown_but_not_beside_a_token_of_a_test(chained, cluster):
    pair = {"clientCertificateData": Path("other.crt").read_text(), "clientKeyData": Path("other.key").read_text()}
    for user in ({"client-certificate": "other.crt", "client-key": "other.key"}, plugin(printing(**pair))):
        api, _ = connect(kubeconfig(chained, user, **cluster), None)

        assert [each.get("/")["client"] for each in (api, api.with_token("t"), api)] == [True, False, True]


@pytest.mark.parametrize(
    ("registry", "key", "kept"),
    [
        ("r.test/team", "r.test", True),
        ("r.test", "https://r.test/v2/", True),
        ("r.test/team", "http://r.test/v1/team", True),
        ("r.test/team", "r.test/team/dra-conformance-driver", True),
        ("r.test/team", "r.test/other", False),
        ("r.test:5000/team", "r.test:5000", True),
        ("r.test:5000/team", "r.test", False),
        ("r.test/team", "r.test:5000", False),
        ("eu.r.test", "*.r.test", True),
        ("a.eu.r.test", "*.r.test", False),
        ("eu.r.test", "r.test", False),
        ("r.test", "r.test.example", False),
        ("team", "https://index.docker.io/v1/", True),
        ("docker.io/team", "https://index.docker.io/v1/", True),
        ("team", "docker.io", True),
        ("r.test/team", "https://index.docker.io/v1/", False),
    ],
)
def test_a_pull_secret_keeps_only_what_the_kubelet_would_use_for_our_images(registry, key, kept):
    auths = {key: {"auth": "eDp5", "identitytoken": "more"}, "elsewhere.test": {"auth": "YTpi"}}
    (file := Path("docker.json")).write_text(json.dumps({"auths": auths}))

    if kept:
        assert json.loads(read_pull_secret(file, registry)) == {"auths": {key: {"auth": "eDp5"}}}
    else:
        with pytest.raises(UsageError, match=f"has no credentials for {registry}"):
            read_pull_secret(file, registry)


def test_a_pull_secret_needs_a_registry(command):
    Path("docker.json").write_text(json.dumps({"auths": {"r.test": {"auth": "eDp5"}}}))

    status, printed = command("job", "--pull-secret=docker.json")

    assert (status, "--pull-secret needs --registry" in printed) == (2, True)
