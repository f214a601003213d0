"""Made-up reports, for tests of what reads them. None is a conformance result."""

from dra_conformance.config.declaration import Declaration
from dra_conformance.config.known_bugs import known_bugs
from dra_conformance.config.lanes import load_lane
from dra_conformance.config.plan import BuildUnderTest, plan
from dra_conformance.config.version import COMPONENTS, Version
from dra_conformance.report.model import Candidate, ClusterRecord, Program, Report, verdict_of
from dra_conformance.report.outcome import result_of

BUGGY_TEST = "e2e/test_podresources.py::test_each_device_is_listed_with_its_own_cdi_ids"


def declaration(**fields):
    return Declaration(**{"id": "e2e/test_x.py::test_y", "area": "claims", "rule": "A rule.", "source": "x:1"} | fields)


def planned(lane, version, catalogue, **subject):
    versions = dict.fromkeys(COMPONENTS, Version.parse(version))
    return plan(load_lane(lane), BuildUnderTest(versions, **subject), catalogue)


def passing_report(lane, catalogue, version="v1.34.3", on_kind=True, told=None):
    tests, clusters = [], []
    for each in planned(lane, version, catalogue, on_kind=on_kind, told=told or {}):
        running = {name: Program(version=str(found)) for name, found in each.spec.versions.items()}
        provider = "kind" if on_kind else "existing"
        clusters.append(
            ClusterRecord(name=each.spec.name, lane=load_lane(lane).name, provider=provider, components=running)
        )
        tests += [result_of(test, each.spec.name, "passed") for test in each.required]
        tests += [result_of(test, each.spec.name, "not-applicable", why) for test, why in each.not_applicable]
    for test in tests:
        test.lane = load_lane(lane).name
        test.state = "ran" if test.outcome == "passed" else "not-run"
    programs = {name: Program(version=version, sha256="0" * 64) for name in COMPONENTS}
    return Report(
        verdict="pass",
        lane=load_lane(lane).name,
        lane_sha256=load_lane(lane).sha256,
        arguments=["--lane", str(lane)],
        candidate=Candidate(version=version, source="packages" if on_kind else "existing cluster", programs=programs),
        build_defaults=told or {},
        clusters=clusters,
        tests=tests,
    )


def with_outcome(report, outcome, position=0, **fields):
    """A copy in which one test that passed has another outcome."""
    copy = report.model_copy(deep=True)
    test = [test for test in copy.tests if test.outcome == "passed"][position]
    broke_a_rule = outcome in ("failed", "waived", "known-bug", "warning") and fields.get("advisory") != "new wording"
    failures = [fields["message"]] if broke_a_rule and "message" in fields else []
    for name, value in {"outcome": outcome, "failures": failures, **fields}.items():
        setattr(test, name, value)
    copy.verdict = verdict_of(copy)
    return copy


def with_known_bug(report):
    """A copy in which a test met a bug that every version has."""
    position = [test.id for test in report.tests if test.outcome == "passed"].index(BUGGY_TEST)
    message = "a device is listed with another device's CDI ids"
    return with_outcome(
        report, "known-bug", position, known_bug=known_bugs()["cdi-ids-accumulate"].link, message=message
    )


def saved(report, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "report.json").write_text(report.model_dump_json())
    return folder / "report.json"


def alpha_spec(version):
    return planned("alpha", version, [])[0].spec
