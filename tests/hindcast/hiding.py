"""Turn the suite's tables into what they were before a minor was released."""

from contextlib import ExitStack
from dataclasses import replace
from unittest.mock import patch

from dra_conformance.config import apis, features, known_bugs, version, wording
from dra_conformance.config.declaration import Declaration
from dra_conformance.config.lanes import LaneFile
from dra_conformance.config.version import Minors, Version
from dra_conformance.report import records

NEVER = 999


def hidden(minor):
    """Hides that minor and all later ones, until the stack that is returned is closed."""

    def start(first):
        return first if first is not None and first < minor else None

    def end(last):
        """That a range ends with the minor before is known only from this one."""
        return last if last is not None and last + 1 < minor else None

    def before(changes):
        return {when: value for when, value in changes.items() if when < minor}

    def range_then(minors):
        return Minors(minors.since if start(minors.since) == minors.since else NEVER, end(minors.until))

    def gate_then(gate):
        stages = {"on_since": start(gate.on_since), "locked_since": start(gate.locked_since), "until": end(gate.until)}
        return replace(gate, since=start(gate.since) or NEVER, **stages)

    def bug_then(bug):
        fixed = [fix for fix in bug.fixed if fix.minor < minor]
        return bug.model_copy(update={"since": start(bug.since) or NEVER, "fixed": fixed})

    def wrong_version_then(test, spec, today=Declaration._wrong_version):
        needs = [replace(need, minors=range_then(need.minors)) for need in test.versions]
        return today(replace(test, versions=needs), spec)

    bugs, resources = known_bugs.known_bugs(), apis.RESOURCES
    earlier = {name: record for name, record in records.load().items() if Version.parse(name).minor < minor}
    phrases = {name: each for name, each in vars(wording.Words).items() if isinstance(each, wording._Phrase)}
    stack = ExitStack()
    for each in (
        patch.object(version, "NEWEST_MINOR", minor - 1),
        patch.dict(features.GATES, {name: gate_then(gate) for name, gate in features.GATES.items()}),
        patch.dict(
            resources, {name: replace(each, versions=before(each.versions)) for name, each in resources.items()}
        ),
        patch.dict(bugs, {name: bug_then(bug) for name, bug in bugs.items()}),
        patch.multiple(wording.Words, **{name: replace(it, since=before(it.since)) for name, it in phrases.items()}),
        patch.object(records, "load", lambda: earlier),
        patch.object(Declaration, "_wrong_version", wrong_version_then),
        patch.object(LaneFile, "minors", property(lambda lane: range_then(Minors(lane.since, lane.until)))),
    ):
        stack.enter_context(each)
    return stack
