"""A provider with no cluster behind it, for tests of the engine. Importing this module puts it in place."""

import os
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from dra_conformance.base.errors import HarnessError
from dra_conformance.cluster.factory import ProviderFactory
from dra_conformance.cluster.info import ClusterInfo
from dra_conformance.cluster.provider import RunningCluster
from dra_conformance.config.cluster_spec import steps_of
from dra_conformance.config.plan import BuildUnderTest
from dra_conformance.config.version import Version
from dra_conformance.kube.builders.pods import Placement
from dra_conformance.report.model import Candidate


def log(line):
    with open("log", "a") as file:
        print(line, file=file)


def step(number):
    log(f"step {number}")
    if os.environ.get("FAILING_STEP") == str(number):
        raise HarnessError("the kubelet stays down")


class FakeProvider:
    name = "kind"
    build = BuildUnderTest.published(Version(34, 3))

    def exact(self, options):
        return options

    def check(self, spec):
        pass

    def candidate(self):
        return Candidate(version="v1.34.3", source="packages")

    def cores(self):
        return None

    @contextmanager
    def open(self, spec, record, preflight):
        agents = dict.fromkeys(os.environ.get("NODES", "a"), "agent")
        kubeconfig = Path("kubeconfig").absolute()
        info = ClusterInfo("run", kubeconfig, None, spec, "v1", Placement("image", list(agents)), agents)
        log(f"open {spec.name}")
        try:
            yield RunningCluster(info, [partial(step, each.number) for each in steps_of(spec)])
        finally:
            log(f"close {spec.name}")


ProviderFactory.provider = lambda *_: FakeProvider()
