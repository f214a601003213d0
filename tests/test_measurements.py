"""The speeds that tests measure, and how reports show them."""

import pytest
from pydantic import ValidationError

from dra_conformance.report.formats import markdown, page, terminal
from dra_conformance.report.model import Measurement, Report
from samples import passing_report, with_outcome

STEADY = Measurement.of("<x>binding", [number / 10 for number in range(101)], seconds=20)


def test_each_report_gives_the_rate_and_the_percentiles_and_the_page_a_plot(catalogue):
    report = with_outcome(passing_report("default", catalogue), "passed", measurements=[STEADY])
    stored = Report.model_validate_json(report.model_dump_json())

    shown = [terminal.summary(stored, None), markdown.summary(stored), page.page(stored)]

    assert stored.verdict == "pass"
    assert all("binding: 101 times, 5.0 a second; p50 5 s, p90 9 s, p99 9.9 s" in each for each in shown)
    assert '<polyline points="0.0,100 1.0,99 ' in shown[2]
    assert "<x>binding" not in shown[1] + shown[2]


def test_things_that_took_no_time_are_shown(catalogue):
    report = with_outcome(passing_report("default", catalogue), "passed", measurements=[Measurement.of("x", [0, 0], 0)])

    assert "x: 2 times; p50 0 s" in page.page(report)


@pytest.mark.parametrize("percentiles", [[1.0], [float("nan")] * 101, [-1.0] * 101])
def test_a_stored_measurement_that_cannot_be_drawn_is_refused(percentiles):
    with pytest.raises(ValidationError, match="percentiles"):
        Measurement.model_validate(STEADY.model_dump() | {"percentiles": percentiles})
