"""Each check of a sweep passes on the right answer and fails on a wrong one, and edits change one place at a time."""

import json
from types import SimpleNamespace

import pytest

from dra_conformance.kube.api import ApiError
from dra_conformance.testing.sweeps.breaches import Breaches
from dra_conformance.testing.sweeps.edits import edits, ends
from dra_conformance.testing.sweeps.gate_off import single_uses, without_whole_entries
from dra_conformance.testing.sweeps.schema import Place


def giving(count):
    return lambda: {"spec": {"count": count}}


def refusing(*fields, status=422):
    def request():
        causes = [{"field": field, "reason": "FieldValueInvalid"} for field in fields]
        raise ApiError("POST /", status, json.dumps({"message": "no", "details": {"causes": causes}}))

    return request


def verdict(check, *arguments):
    breaches = Breaches(SimpleNamespace(content=lambda body: body))
    getattr(breaches, check)("rule", "done", *arguments)
    try:
        breaches.assert_none()
    except AssertionError as error:
        return str(error).partition("\n[rule] done: ")[2]
    return None


@pytest.mark.parametrize(
    ("check", "wanted", "answer", "failure"),
    [
        ("gives", {"spec": {"count": 1}}, giving(1), None),
        ("gives", {"spec": {"count": 1}}, giving(2), "spec.count should be 1, and is 2"),
        ("gives", {"spec": {"count": 1}}, refusing(status=404), "refused with 404: no"),
        ("refuses", "spec", refusing("other", "spec"), None),
        ("refuses", "spec", refusing("spec.count"), "should be refused at spec, and is refused with 422: no"),
        ("refuses", "spec", giving(1), "should be refused at spec, and is accepted"),
        ("alike", giving(None), giving(None), None),
        ("alike", giving(None), giving(1), "spec.count should be unset, and is 1"),
        ("alike", giving(1), refusing("spec"), "refused with 422: no"),
        ("alike", refusing("a", "b"), refusing("b", "a"), None),
        ("alike", refusing("a", "b"), refusing("a"), "the invalid fields should be"),
        ("alike", refusing("a"), giving(1), "the invalid fields should be"),
        ("alike", refusing(status=500), refusing(status=500), "the invalid fields should be"),
    ],
)
def test_check_tells_the_right_answer_from_a_wrong_one(check, wanted, answer, failure):
    found = verdict(check, wanted, answer)

    assert found is None if failure is None else found.startswith(failure)


def test_lack_of_a_right_is_no_finding():
    with pytest.raises(ApiError):
        verdict("refuses", "spec", refusing("spec", status=403))


def test_sweep_that_checked_nothing_does_not_pass():
    with pytest.raises(AssertionError, match="nothing to check"):
        Breaches(None).assert_none()


def in_each(entries, owner, field, type="string"):
    return [Place(("spec", "list", n, field), owner, field, type) for n in range(entries)]


def test_edit_changes_the_last_place_of_a_pattern():
    body = {"spec": {"list": [{"count": 1}, {"count": 1}, {"count": 1}]}}
    places = in_each(3, "Request", "count", "integer")

    assert ends(places) == [places[0], places[2]]
    assert list(edits(body, places)) == [(places[2], {"spec": {"list": [{"count": 1}, {"count": 1}, {"count": 2}]}})]


def test_single_use_keeps_only_what_its_own_entry_needs():
    device = {"bindsToNode": True, "bindingConditions": ["a"], "bindingFailureConditions": ["b"]}
    places = [place for field in device for place in in_each(2, "Device", field)]

    uses = {str(place): body["spec"]["list"] for place, body in single_uses({"spec": {"list": [device] * 2}}, places)}

    assert uses["spec.list[0].bindsToNode"] == [{"bindsToNode": True}, {}]
    assert uses["spec.list[1].bindingConditions"] == [
        {},
        {"bindingConditions": ["a"], "bindingFailureConditions": ["b"]},
    ]


def test_entry_that_says_nothing_else_goes_whole():
    body = {"spec": {"list": [{"distinctAttribute": "a"}, {"matchAttribute": "b"}]}}

    left = without_whole_entries(body, in_each(1, "DeviceConstraint", "distinctAttribute"))

    assert left == {"spec": {"list": [{"matchAttribute": "b"}]}}
