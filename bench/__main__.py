"""Measure the suite. Use an otherwise idle machine whose caches are warm."""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

from bench import scale
from bench.meter import Meter
from dra_conformance import cli
from dra_conformance.base.errors import Exit, HarnessError, UsageError, unknown
from dra_conformance.base.files import data_root
from dra_conformance.cli import isolated
from dra_conformance.cluster.kind.host import Host
from dra_conformance.cluster.kind.provider import KindProvider
from dra_conformance.cluster.provider import Addon, Stopwatch
from dra_conformance.config.lanes import load_lane
from dra_conformance.config.options import BUILD, UPGRADE, Options, add_options
from dra_conformance.config.plan import plan
from dra_conformance.config.upstream import comparison
from dra_conformance.plugin.invocation import Invocation
from dra_conformance.report.artifacts import Artifacts
from dra_conformance.report.formats.markdown import table
from dra_conformance.report.model import EXIT_STATUS, ClusterRecord

_ARTIFACTS = Path("_artifacts/bench")
_THREE_NODES = str(Path(__file__).with_name("three-nodes.toml"))
_ONE_TEST = "e2e/test_claims.py::test_device_of_a_named_claim_reaches_the_container"
_USUAL_PODS = 10
_MB = 1e6


def lane(options: Options) -> Iterator[str]:
    """The default lane"""
    return _by_stage(replace(options, artifacts=_ARTIFACTS / "lane"))


def upstream(options: Options) -> Iterator[str]:
    """Our counterparts of upstream's test/e2e/dra, on three nodes"""
    theirs = {each.name for each in comparison().files["test/e2e/dra/dra.go"] if not each.device_plugin}
    tests = [test for test in isolated.catalogue() if theirs.intersection(test.upstream)]
    three_nodes = load_lane(_THREE_NODES)
    (cluster,) = three_nodes.file.clusters
    paths = [str(data_root() / test.id) for test in tests if test.belongs_on(cluster, three_nodes)]
    return _by_stage(replace(options, lane=_THREE_NODES, artifacts=_ARTIFACTS / "upstream", tests=paths))


def kept(options: Options) -> Iterator[str]:
    """One test on a kept cluster"""
    program = Path(sys.executable).with_name("dra-conformance")
    command = [str(program), "run", *options.as_arguments(), f"--artifacts={_ARTIFACTS / 'kept'}", _ONE_TEST]

    def timed(*more: str) -> float:
        began = time.monotonic()
        if subprocess.run([*command, *more], stdout=sys.stderr, check=False).returncode:
            raise HarnessError(f"{_ONE_TEST} did not pass")
        return time.monotonic() - began

    try:
        _, *seconds = (timed("--keep") for _ in range(6))
    finally:
        timed()  # Takes the kept cluster, and deletes it.
    yield f"The whole command, in seconds: {', '.join(f'{each:.1f}' for each in seconds)}"


def growth(options: Options) -> Iterator[str]:
    """One test with ten times the pods and claims"""
    provider = KindProvider(
        options, file := load_lane(_THREE_NODES), Host(), Artifacts(_ARTIFACTS / "growth", ""), Stopwatch(), Addon()
    )
    (cluster,) = plan(file, provider.build, [])
    with provider.open(cluster.spec, record := ClusterRecord(name="growth", provider="kind")) as running:
        if not running:
            raise HarnessError("; ".join(record.mismatches))
        costs = {pods: scale.cost_of(running.info, pods) for pods in (_USUAL_PODS, 10 * _USUAL_PODS)}
        running.all_went_well = True
    yield from table(
        ("Pods and claims", "Seconds", "The test's process: CPU seconds", "Its peak, MB"),
        (
            (str(pods), f"{cost.seconds:.1f}", f"{cost.cpu_seconds:.2f}", f"{cost.peak_bytes / _MB:.0f}")
            for pods, cost in costs.items()
        ),
    )


def driver(options: Options) -> Iterator[str]:
    """The driver lane, with the test driver"""
    return _by_stage(replace(options, lane="driver", artifacts=_ARTIFACTS / "driver"))


def explore(options: Options) -> Iterator[str]:
    """Three minutes of exploring"""
    folder = _ARTIFACTS / "explore"
    with redirect_stdout(sys.stderr):
        status = cli.main(
            ["explore", *replace(options, lane="").as_arguments(), "--minutes=3", "--seed=1", f"--artifacts={folder}"]
        )
    if status not in (Exit.OK, Exit.FAIL):
        raise HarnessError("the exploration did not run to its end")
    found = json.loads((folder / "explore.json").read_bytes())
    if found["problem"]:
        raise HarnessError(found["problem"])
    yield f"Claims judged in a minute: {found['claims_per_minute']}"


def allocator(_: Options) -> Iterator[str]:
    """Making and judging cases for an allocator. The time includes that of the tests' stand-in, which answers them"""
    folder = _ARTIFACTS / "allocator"
    program = [sys.executable, str(data_root() / "tests" / "stand_in_allocator.py")]
    with redirect_stdout(sys.stderr):
        if cli.main(["allocator", f"--artifacts={folder}", "--", *program]):
            raise HarnessError("the stand-in did not pass")
    found = json.loads((folder / "allocator.json").read_bytes())
    yield f"Cases in a second: {found['cases'] / found['seconds']:.0f}"


def _by_stage(options: Options) -> Iterator[str]:
    with Meter().running() as meter, redirect_stdout(sys.stderr):
        run = Invocation(options)
        report = isolated.run(run)
    if EXIT_STATUS[report.verdict]:
        raise HarnessError(f"the verdict is {report.verdict}, so the times say nothing")
    stages: dict[str, list[tuple[float, float]]] = {}
    for name, began, ended in [*run.stopwatch.spans, ("all", meter.samples[0].at, meter.samples[-1].at)]:
        stages.setdefault(name, []).append((began, ended))
    rows = []
    for name, spans in stages.items():
        seconds = sum(ended - began for began, ended in spans)
        (cpu_seconds, peak) = meter.during(spans)
        rows.append((name, f"{seconds:.1f}", f"{cpu_seconds:.1f}", f"{peak / _MB:.0f}"))
    yield from table(("Stage", "Seconds", "CPU seconds", "Peak, MB"), rows)
    ran = sum(test.state == "ran" for test in report.tests)
    yield f"\n{ran} tests ran. The largest node agent had {meter.driver_bytes / _MB:.0f} MB."
    yield "CPU seconds by program: " + ", ".join(f"{name} {cpu}" for name, cpu in meter.by_program().most_common(9))


def main() -> int:
    benchmarks = {each.__name__: each for each in (lane, upstream, kept, growth, driver, explore, allocator)}
    parser = argparse.ArgumentParser(prog="make bench ARGS=...", description=__doc__)
    parser.add_argument("names", metavar="NAME", nargs="*", help=f"any of {', '.join(benchmarks)} (default: all)")
    add_options(parser.add_argument, *BUILD, *UPGRADE)
    arguments = parser.parse_args()
    if strange := [name for name in arguments.names if name not in benchmarks]:
        parser.error(unknown("benchmark", strange[0], benchmarks))
    try:
        for benchmark in (benchmarks[name] for name in arguments.names or benchmarks):
            print(f"\n## {benchmark.__doc__}\n", *benchmark(Options.parsed(arguments)), sep="\n", flush=True)
    except (UsageError, HarnessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return Exit.after(error)
    return Exit.OK


if __name__ == "__main__":
    sys.exit(main())
