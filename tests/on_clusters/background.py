"""A real run in the background, for a test to disturb."""

import re
import subprocess
import sys
from pathlib import Path

import psutil

from dra_conformance.base import files
from dra_conformance.base.files import cache_root
from dra_conformance.base.waits import Deadline, until
from dra_conformance.cluster.kind.registry import Record
from dra_conformance.report.stored import load_report

PROGRAM = Path(sys.executable).with_name("dra-conformance")


class BackgroundRun:
    def __init__(self, log, artifacts, arguments, command="run"):
        self._log, self.artifacts, self.cluster = log, artifacts, None
        with log.open("w") as file:
            self._flag = f"--artifacts={artifacts}"
            words = [PROGRAM, command, self._flag, *arguments]
            self.process = subprocess.Popen(words, stdout=file, stderr=subprocess.STDOUT)

    @property
    def output(self):
        return self._log.read_text()

    @property
    def report(self):
        return load_report(self.artifacts)

    def wait_for(self, pattern):
        def printed():
            ended = self.process.poll() is not None
            found = re.search(pattern, self.output, re.MULTILINE)
            assert found or not ended, f"the run ended before {pattern!r}:\n{self.output}"
            return found

        return until(f"the run to print {pattern!r}", printed, deadline=Deadline.DOWNLOAD)

    def wait_for_nodes(self):
        name = self.wait_for(r"Starting cluster (\S+)")[1]
        self.cluster = files.load(cache_root() / "clusters" / name / "record.json", Record).cluster
        until("a node to exist", lambda: name in self.cluster.engine.run("ps"), deadline=Deadline.CLUSTER_START)

    def wait_for_tests(self):
        """Until one has ended, while others are under way."""
        self.wait_for_nodes()
        self.wait_for(r"^[.x]")

    def end(self, within):
        try:
            return self.process.wait(within)
        finally:
            print(self.output)

    def test_processes(self):
        """A worker is a copy of the run's own process, and so has its command line."""
        found = psutil.process_iter(["cmdline"])
        return [each for each in found if each.pid != self.process.pid and self._flag in (each.info["cmdline"] or [])]

    def leftovers(self):
        found = [f"process {process.pid}" for process in self.test_processes()]
        if cluster := self.cluster:
            listings = (("ps", "--all", "--format={{.Names}}"), ("network", "ls", "--format={{.Name}}"))
            found += [name for words in listings for name in cluster.engine.run(*words).split() if cluster.name in name]
            found += [str(cluster.folder)] * cluster.folder.exists()
        return found
