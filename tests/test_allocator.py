"""The command `allocator` passes a sound program, names each fault of another, and never passes a broken one."""

import copy
import itertools
import json
import re
import sys
from pathlib import Path

import psutil
import pytest
import yaml

import stand_in_allocator
from dra_conformance import cli
from dra_conformance.allocator import result
from dra_conformance.allocator.cases import fixed_series, generated_series
from dra_conformance.allocator.program import Program
from dra_conformance.allocator.protocol import FEATURES, Answer, features_in
from dra_conformance.allocator.trial import Trial
from dra_conformance.base.errors import HarnessError
from dra_conformance.checks import oracle
from dra_conformance.checks.oracle.limits import breaches
from dra_conformance.config import ledger
from dra_conformance.explore.scenario import fields


class InProcess:
    """The stand-in, which does not see one field of a case, or leaves one out of its answers."""

    def __init__(self, overlooks="", omits=""):
        self.answers = 0
        self.cases = []
        self._overlooks = overlooks
        self._omits = omits

    def ask(self, case):
        self.cases.append(case)
        said = stand_in_allocator.answer({"id": 1} | emptied(case, self._overlooks))
        return Answer.read(json.dumps(emptied(said, self._omits)).encode(), 1, case)


def emptied(value, name):
    value = copy.deepcopy(value) if name else value
    for holder in [value, *(each for _, each in fields(value))] if name else []:
        if isinstance(holder, dict) and name in holder:
            holder[name] = [] if isinstance(holder[name], list) else None
    return value


def command(folder, *words):
    status = cli.main(["allocator", f"--artifacts={folder}", *words])
    return status, json.loads((folder / "allocator.json").read_bytes())


def python(source):
    return ["--", sys.executable, "-ISc", f"import json, os, sys, time\n{source}"]


REFUSE = "print(json.dumps({'id': json.loads(line)['id'], 'refusal': 'no'}), flush=True)"


def test_sound_program_passes_and_unnamed_features_are_not_judged(tmp_path, capsys):
    program = [sys.executable, stand_in_allocator.__file__, "--cases", "of-its-own"]

    status, found = command(tmp_path, "--cases=50", "--features=taints", "--", *program)

    assert (status, found["verdict"], found["findings"]) == (0, "PASS", [])
    verdicts = {name: each["verdict"] for name, each in found["features"].items()}
    assert verdicts == dict.fromkeys(FEATURES, "not judged") | {"core": "passed", "taints": "passed"}
    assert all(found["features"][name][answer] > 10 for name in ("core", "taints") for answer in ("met", "refused"))
    assert "says nothing of Kubernetes' conformance" in capsys.readouterr().out


@pytest.mark.parametrize("features", [(), *((each,) for each in FEATURES)], ids=str)
def test_cases_use_just_the_features_asked_for_and_could_be_stored(features):
    trial = Trial(program := InProcess())

    trial.run(generated_series(features, seed=1), 300)

    assert (trial.cases, trial.findings) == (300, [])
    assert features_in(program.cases) == list(features)
    bodies = [each for case in program.cases for name in ("claims", "resourceSlices") for each in case[name]]
    assert [each for each in bodies if breaches(each)] == []


def test_seed_decides_the_cases():
    def cases(seed):
        Trial(program := InProcess()).run(generated_series(FEATURES, seed), 40)
        return program.cases

    assert cases(1) == cases(1) != cases(2)


@pytest.mark.parametrize(
    ("fault", "feature", "statement"),
    [
        ({"overlooks": "allocatedClaims"}, "core", "requests-get-distinct-devices"),
        ({"overlooks": "selectors"}, "core", "request-selectors-must-all-hold"),
        ({"overlooks": "constraints"}, "core", "match-attribute-needs-one-value"),
        ({"overlooks": "nodeSelectorTerms"}, "core", "claim-that-can-be-met-is-allocated"),
        ({"omits": "nodeSelector"}, "core", "allocation-selects-nodes-with-its-devices"),
        ({"omits": "config"}, "core", "allocation-records-all-configuration"),
        ({"omits": "results"}, "core", "every-request-must-be-met"),
        ({"overlooks": "taints"}, "taints", "no-schedule-taint-keeps-a-device-from-claims"),
        ({"overlooks": "consumesCounters"}, "partitions", "partition-needs-its-counters"),
        ({"omits": "adminAccess"}, "admin_access", "admin-access-is-marked-in-results"),
        ({"overlooks": "bindsToNode"}, "binding", "binds-to-node-pins-the-allocation"),
    ],
    ids=str,
)
def test_fixed_cases_find_each_fault_and_shrink_it(fault, feature, statement):
    trial = Trial(InProcess(**fault))
    features = [] if feature == "core" else [feature]
    unless_found = itertools.takewhile(lambda _: not trial.findings, fixed_series(features))

    trial.run(unless_found)

    found = result.figures(trial, features, "")
    assert found["verdict"] == "FAIL"
    (finding,) = (each for each in found["findings"] if statement in each["statements"])
    assert finding["features"] == [feature]
    assert sum(len(each["spec"].get("devices", [])) for each in finding["case"]["resourceSlices"]) <= 6
    assert len(finding["case"]["claims"]) <= 2


def test_each_rule_of_the_oracle_has_its_statements():
    sources = [path.read_text() for path in Path(oracle.__file__).parent.glob("*.py")]
    rules = {rule for text in sources for rule in re.findall(r'Violation\("([\w ]+)"', text)}

    assert rules <= result.STATEMENTS.keys()
    assert {name for names in result.STATEMENTS.values() for name in names} <= ledger.statements().keys()


def test_program_that_refuses_all_fails_with_manifests_and_its_words_stay_text(tmp_path, capsys):
    source = f"for line in sys.stdin: {REFUSE}".replace("'no'", repr("no\n---\n::error::\x1b[2J"))

    status, found = command(tmp_path, "--cases=0", "--features=none", *python(source))

    printed = capsys.readouterr().out
    assert (status, found["features"]["core"]["verdict"]) == (1, "failed")
    assert "Kubernetes states [claim-that-can-be-met-is-allocated]" in printed
    assert "\x1b" not in printed
    assert "\n::" not in printed
    bodies = list(yaml.safe_load_all(printed.rpartition("\n\n")[0]))
    assert bodies[-1]["kind"] == "ResourceClaim"


def answering(text):
    return f"for line in sys.stdin: print({text!r}, flush=True)"


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("time.sleep(60)", "case 1 had no answer in 1 s"),
        (f"for line in sys.stdin: {REFUSE.replace('True', 'False')}", "It must flush its output"),
        ("while True: sys.stderr.write('x' * 1000)", "case 1 had no answer in 1 s"),
        ("pass", "ended with status 0 before it answered"),
        ("sys.exit('no such file')", "ended with status 1 before it answered\n  no such file"),
        ("os.kill(os.getpid(), 9)", "was killed by signal 9"),
        ("os.close(1); time.sleep(60)", "closed its output"),
        ("while True: sys.stdout.write('x' * 1000)", "wrote over 1048576 bytes"),
        ("while True: print('y')", "no answer to case 1: Invalid JSON"),
        ("sys.stdout.buffer.write(b'\\xff\\n')", "no answer to case 1: Invalid JSON"),
        ("for line in sys.stdin: print(line, end='', flush=True)", "either `allocations` or `refusal`"),
        (answering("[]"), "Input should be an object"),
        (answering('{"id": 7, "refusal": ""}'), "it has the id 7"),
        (answering('{"id": 1, "refusal": ""}\n{"id": 1, "refusal": ""}'), "more than one line|it has the id 1"),
        (answering('{"id": 1, "allocations": []}'), "it has 0 allocations for 1 claims"),
        (answering('{"id": 1, "allocations": [{"devices": {"results": [{}]}}]}'), "results.0.request: Field required"),
    ],
)
def test_broken_program_gets_a_clear_error_and_is_ended(tmp_path, source, problem):
    before = psutil.Process().children()

    status, found = command(tmp_path, "--timeout=1", *python(source))

    assert (status, found["verdict"]) == (3, "INCONCLUSIVE")
    assert re.search(problem, found["problem"])
    assert {each["verdict"] for each in found["features"].values()} == {"not judged"}
    assert set(psutil.Process().children()) <= set(before)


def nothing_fits(*counts):
    """A series of cases that are rightly refused, each with one claim for so many devices."""
    device_class = {"kind": "DeviceClass", "metadata": {"name": "c"}, "spec": {}}
    for count in counts:
        requests = [{"name": "r", "exactly": {"deviceClassName": "c", "count": count}}]
        claim = {"metadata": {"name": "claim"}, "spec": {"devices": {"requests": requests}}}
        empty = {"nodes": [], "resourceSlices": [], "allocatedClaims": []}
        yield {"node": "n", "deviceClasses": [device_class], "claims": [claim], **empty}


@pytest.fixture
def trial_of():
    programs = []

    def start(source):
        programs.append(Program(python(source)[1:], timeout=20))
        return Trial(programs[-1])

    yield start
    for each in programs:
        each.stop()


def test_crash_that_a_case_brings_about_is_a_finding_and_the_trial_goes_on(trial_of):
    count = "json.loads(line)['claims'][0]['spec']['devices']['requests'][0]['exactly']['count']"
    trial = trial_of(f"for line in sys.stdin:\n  if {count} > 2: sys.exit('too many')\n  {REFUSE}")

    trial.run([nothing_fits(1, 20), nothing_fits(2)])

    (finding,) = trial.findings
    assert (trial.cases, finding.failure.rule) == (3, "crash")
    assert "too many" in finding.failure.text
    assert finding.outcome.case["claims"][0]["spec"]["devices"]["requests"][0]["exactly"]["count"] == 3


def test_program_that_ends_after_one_answer_is_an_error(trial_of):
    with pytest.raises(HarnessError, match="A new process answers that case"):
        trial_of(f"line = input(); {REFUSE}").run([nothing_fits(1, 1)])


@pytest.mark.parametrize(("ending", "problem"), [("print('done')", "wrote more"), ("sys.exit(4)", "with status 4")])
def test_bad_ending_after_the_last_answer_is_an_error(trial_of, ending, problem):
    trial = trial_of(f"for line in sys.stdin: {REFUSE}\n{ending}")
    trial.run([nothing_fits(1)])

    with pytest.raises(HarnessError, match=problem):
        trial.program.finish()


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["./adapter"], "after --"),
        ([], "give the allocator's command after --"),
        (["--", "/no/such/program"], "cannot be started: No such file"),
    ],
)
def test_missing_program_is_a_usage_error_that_leaves_the_earlier_result(tmp_path, capsys, words, complaint):
    (tmp_path / "allocator.json").write_text("earlier")

    assert cli.main(["allocator", f"--artifacts={tmp_path}", *words]) == 2
    assert complaint in capsys.readouterr().err
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


def test_claim_with_no_request_has_the_spec_that_the_api_server_gives_it():
    program = InProcess()

    Trial(program).run(fixed_series([]))

    assert {"devices": {}} in [claim["spec"] for case in program.cases for claim in case["claims"]]
