"""A watch tells a wait when to read again, and never what to believe."""

import json
import queue
import time
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from dra_conformance.base.waits import NotInTime, until
from dra_conformance.kube.watch import Watch, never

LONG, SHORT = 20, 0.2


@pytest.fixture
def watched():
    """A watch of nothing so far, and a function that tells it of a change."""
    lines = queue.SimpleQueue()
    api = SimpleNamespace(
        get=lambda _: {"items": [], "metadata": {"resourceVersion": "1"}},
        watch=lambda *_: nullcontext(Stream(lines)),
    )

    def tell(kind, name, **fields):
        metadata = {"name": name, "uid": name, "resourceVersion": "2"}
        lines.put(json.dumps({"type": kind, "object": {"metadata": metadata, **fields}}))

    yield (watch := Watch(api, "/pods")), tell
    watch.stop()


class Stream:
    def __init__(self, lines):
        self._lines = lines

    def __iter__(self):
        return iter(self._lines.get, None)

    def shutdown(self):
        self._lines.put(None)


def seconds_of(pause):
    began = time.monotonic()
    pause()
    return time.monotonic() - began


@pytest.mark.parametrize(("kind", "good"), [("MODIFIED", bool), ("DELETED", never)])
def test_news_from_before_the_pause_began_ends_it_once(watched, kind, good):
    watch, tell = watched
    patient, hasty = watch.change_of("a", good, LONG), watch.change_of("a", good, SHORT)
    tell(kind, "a")

    assert seconds_of(patient) < LONG
    hasty()
    assert seconds_of(hasty) >= SHORT


def test_another_object_and_a_change_that_is_not_good_are_no_news(watched):
    watch, tell = watched
    pause = watch.change_of("a", lambda body: body["ready"], SHORT)
    tell("MODIFIED", "a", ready=False)
    tell("MODIFIED", "b", ready=True)

    assert seconds_of(pause) >= SHORT
    assert [body["metadata"]["name"] for body in watch.present()] == ["a", "b"]


def test_a_silent_watch_only_costs_time(watched):
    readings = iter([False, False, True])

    assert until("it", readings.__next__, pause=watched[0].change_of("a", bool, SHORT))


def test_good_news_does_not_stand_for_a_good_reading(watched):
    watch, tell = watched
    pause = watch.change_of("a", bool, SHORT)
    tell("MODIFIED", "a")

    with pytest.raises(NotInTime):
        until("it", lambda: False, deadline=SHORT, pause=pause)
