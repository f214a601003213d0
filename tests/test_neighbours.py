"""What a driver says of other tenants stays out of the reports of an existing cluster."""

from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from dra_conformance.base.masking import masked
from dra_conformance.checks.history import History, TimelineEvent
from dra_conformance.cluster.info import ClusterInfo
from dra_conformance.driver import logs
from dra_conformance.driver.config import DriverConfig
from dra_conformance.driver.installed import InstalledDriver
from dra_conformance.kube.api import Api
from dra_conformance.kube.builders.objects import RUN_LABEL
from dra_conformance.kube.builders.pods import Placement
from dra_conformance.testing.timeline import timeline
from stand_ins import answering, kubeconfig, nothing_is_secret_yet  # noqa: F401

OWN, OWN_UID = "r1-abc123", "11111111-2222"
LOG = [
    'error preparing claim="payments/ledger" pod="trainer-7"',
    f"error: NodePrepareResources for dra-{OWN}/claim-0 on gpu-0 at state.go:171",
    f"error: {OWN_UID} wants gpu-0, which ledger in payments has, and gone-9 of left/long before",
    "panic: unrelated",
]
THEIRS = ("payments", "ledger", "trainer-7", "gone-9", "left/long")
GROUP = "/apis/resource.k8s.io"


def named(name, namespace, **more):
    return {"metadata": {"name": name, "namespace": namespace, "uid": f"uid-of-{name}"}, **more}


STATUS = {"phase": "Running", "containerStatuses": [{"name": "main", "restartCount": 0}]}
DRIVER = named("plugin-1", "gpus", spec={"nodeName": "node-1"}, status=STATUS)


@pytest.fixture
def cluster():
    ours = {"metadata": {"name": f"dra-{OWN}", "labels": {RUN_LABEL: "r1"}}}
    lists = {
        "/api/v1/namespaces": [ours, named("payments", ""), named("gpus", "")],
        "/api/v1/pods": [DRIVER, named("trainer-7", "payments")],
        "/api/v1/namespaces/gpus/pods": [DRIVER],
        f"/api/v1/namespaces/dra-{OWN}/events": [],
        f"{GROUP}/v1/resourceclaims": [named("ledger", "payments"), named("claim-0", f"dra-{OWN}")],
        f"{GROUP}/v1/resourceslices": [
            {"spec": {"driver": "a.test", "pool": {"name": "node-1"}, "devices": [{"name": "gpu-0"}]}}
        ],
    }
    answers = {path: {"items": items} for path, items in lists.items()} | {
        GROUP: {"preferredVersion": {"groupVersion": "resource.k8s.io/v1"}},
        "/api/v1/namespaces/gpus/pods/plugin-1/log": "".join(
            f"2027-01-01T00:00:0{n}Z {t}\n" for n, t in enumerate(LOG)
        ),
    }

    def answer(request):
        path = urlsplit(request.path).path
        return (200, answers[path], {}) if path in answers else (403, {"kind": "Status"}, {})

    with answering(answer) as url:
        yield kubeconfig(url), answers


def test_only_lines_about_our_own_objects_are_quoted_and_without_other_names(cluster):
    said = logs.last_words(Api(cluster[0]), [DRIVER], 0, [OWN, OWN_UID])

    assert [line.strip() for line in said.splitlines()[1:-1]] == [
        LOG[1],
        f"error: {OWN_UID} wants gpu-0, which *** in *** has, and *** of *** before",
    ]


def test_nothing_is_quoted_with_no_object_of_ours_or_while_the_tenants_are_unknown(cluster):
    before_any_test = logs.last_words(Api(cluster[0]), [DRIVER])
    del cluster[1]["/api/v1/namespaces"]

    assert logs.last_words(Api(cluster[0]), [DRIVER], 0, [OWN]) == before_any_test
    assert before_any_test.startswith("Lines of its log that may be about other tenants are left out")


def test_a_cluster_of_our_own_gives_the_whole_log(cluster):
    assert [line.text for line in logs.lines(Api(cluster[0], direct=True), [DRIVER])] == LOG


def test_a_timeline_and_a_drivers_error_name_no_tenant(cluster, tmp_path):
    config = DriverConfig.model_validate({"name": "a.test", "pods": {"namespace": "gpus", "selector": "a=b"}})
    info = ClusterInfo("run", cluster[0], None, None, "v1", Placement("image", ["node-1"]), {}, InstalledDriver(config))
    refusal = "claim-0: gpu-0 is held by payments/trainer-7 (uid-of-ledger)"
    own = {
        "id": OWN,
        "namespace": f"dra-{OWN}",
        "names": [OWN_UID],
        "steps": [TimelineEvent(0, "driver", "driver", refusal)],
    }
    stage = SimpleNamespace(api=Api(cluster[0]), info=info, history=History(), began=0, **own)

    texts = [moment.text for moment in timeline(stage)]

    assert texts[:2] == [masked(refusal), LOG[1]] == ["claim-0: gpu-0 is held by ***/*** (***)", LOG[1]]
    assert [name for name in THEIRS if name in str(texts)] == []
