"""An answer that is not Kubernetes' is nobody's failure, and neither is a fault of our own."""

import importlib
from pathlib import Path

import pytest

from dra_conformance import cli
from dra_conformance.base.waits import Unreachable
from dra_conformance.kube.answers import NotKubernetes
from dra_conformance.kube.api import Api, ApiError
from dra_conformance.kube.streams import execute
from dra_conformance.kube.watch import Watch
from dra_conformance.plugin.exceptions import Circumstances, note
from dra_conformance.report.outcome import Findings
from stand_ins import answering, kubeconfig

PAGE = ('<html><input name="csrf" value="marker"></html>', {"Content-Type": "text/html"})
STRANGE = {
    "login page": (200, *PAGE),
    "redirect": (302, "marker", {"Location": "http://127.0.0.1:1/?state=marker"}),
    "nothing": (200, "", {}),
    "array": (200, ["marker"], {}),
    "other object": (200, {"login": "marker"}, {}),
    "other items": (200, {"items": ["marker"], "gitVersion": 1}, {}),
    "other refusal": (400, {"error": "marker"}, {}),
    **{f"page with {status}": (status, *PAGE) for status in (403, 404, 422, 500)},
}
PODS = "/api/v1/pods"


@pytest.fixture(params=STRANGE)
def strange(request):
    with answering(lambda _: STRANGE[request.param]) as url:
        yield kubeconfig(url)


@pytest.mark.parametrize("words", ["run", "driver", "fetch", "clean"])
def test_each_command_says_so_and_is_inconclusive(command, strange, words):
    status, printed = command(*words.split(), "--kubeconfig", strange)

    assert (status, "not from a Kubernetes API server" in printed) == (3, True)
    assert ("marker" in printed, "Traceback" in printed) == (False, False)


def test_no_request_takes_it_for_an_object_or_for_its_absence_and_no_test_fails(strange):
    api = Api(strange)
    for request in (api.find, api.items, api.delete, lambda p: api.create(p, {}), lambda p: Watch(api, p)):
        with pytest.raises(NotKubernetes) as caught:
            request(PODS)
        note(findings := Findings(), caught.value, Circumstances(Path(__file__), has_tenants=True))

        assert (len(findings.errors), findings.failures, findings.owner) == (1, [], "cluster")


@pytest.mark.parametrize("status", [200, 403, 503])
def test_a_page_is_no_log_and_is_not_quoted_for_a_stream(status):
    with answering(lambda _: (status, PAGE[0], PAGE[1] | {"Set-Cookie": "marker"})) as url:
        api = Api(kubeconfig(url))
        for request in (api.text, lambda path: execute(api, path, "main", ["true"])):
            with pytest.raises((NotKubernetes, Unreachable), match="is a web page") as caught:
                request(f"{PODS}/p/log")

            assert "marker" not in str(caught.value)


def test_an_object_is_no_list():
    with answering(lambda _: (200, {"kind": "Status"}, {})) as url, pytest.raises(NotKubernetes):
        Api(kubeconfig(url)).items(PODS)


INVALID = {"kind": "Status", "reason": "Invalid", "message": 'pod "a-1" is invalid'}
PANIC = "This request caused apiserver to panic. Look in the logs for details.\n"


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [(422, INVALID, INVALID["message"]), (404, "404 page not found\n", "404 page not found\n"), (500, PANIC, PANIC)],
)
def test_kubernetes_own_refusals_keep_their_words(status, body, message):
    with answering(lambda _: (status, body, {})) as url, pytest.raises(ApiError) as caught:
        Api(kubeconfig(url)).get(PODS)

    assert (caught.value.status, caught.value.message) == (status, message)


@pytest.mark.parametrize(
    ("path", "body"),
    [("/api/v1/nodes/a/proxy/pods", "Authorization error"), (PODS, 'Internal Server Error: "/api/v1/pods": not ready')],
)
def test_a_component_that_is_starting_may_refuse_in_plain_text(path, body):
    with answering(lambda _: (500, body, {})) as url, pytest.raises(ApiError, match=body[:19]):
        Api(kubeconfig(url)).items(path)


@pytest.mark.parametrize("name", cli.COMMANDS)
@pytest.mark.parametrize("function", ["add_arguments", "main"])
def test_an_unexpected_exception_is_our_own_fault(command, monkeypatch, name, function):
    module = importlib.import_module(f"dra_conformance.cli.{name}")
    monkeypatch.setattr(module, "add_arguments", lambda _: None)
    monkeypatch.setattr(module, function, lambda _: {}["typo"])

    status, printed = command(name)

    assert (status, "a fault in dra-conformance itself" in printed, "KeyError: 'typo'" in printed) == (3, True, True)
