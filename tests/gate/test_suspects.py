"""Which of several open scenarios is timed first, and which leads the headline."""

import pytest

from abreast.analysis.stopping import rule_of, standings_of
from abreast.gate.budget import cases_wanted
from abreast.gate.decision import decide
from abreast.report.headline import headline
from abreast.report.text import bounds
from support import stored
from toy_engine import gate


@pytest.fixture
def result(toy):
    """A comparison, altered so that both scenarios scatter and `penalties` seems slower."""
    toy.edit("__init__.py", "10_000_000", "10_000_001")
    assert gate().exit_code == 0
    result = stored()
    for case, factors in (("decoding", (1.5, 0.7)), ("penalties", (1, 0.5))):
        for number, block in enumerate(result.rounds_by_block(case)):
            for _, trial in block:
                trial.metrics["output_throughput"] *= factors[number % 2]
    result.summary = decide(result)
    return result


def test_a_suspect_keeps_the_others_waiting_for_half_of_the_budget(result):
    spent_s = rule_of(result).spent_s(standings_of(result, result.summary))
    for share, wanted in ((0.4, ["penalties"]), (0.6, ["decoding", "penalties"])):
        result.gate.budget_s = spent_s / share
        assert cases_wanted(result) == wanted


def test_an_inconclusive_headline_names_what_looks_worst(result):
    assert "INCONCLUSIVE: in penalties, the candidate's output throughput" in headline(result)


def test_an_interval_that_says_nothing_is_not_spelled_out(result):
    row = next(each for each in result.summary.metrics if each.gated)
    row.interval = (0.0001, 4e8)
    assert bounds(row) == "too wide to tell"


def test_a_start_up_that_doubled_everywhere_is_followed_in_one_scenario(toy):
    toy.edit("__init__.py", "= 1000\n", "= 10**3\n")
    gate()
    result = stored()
    for case, times in (("decoding", 1.9), ("penalties", 2.4)):
        result.case(case).costs = ["startup_s"]
        for number, block in enumerate(result.rounds_by_block(case)):
            for old, new in block:
                old.metrics["startup_s"] = 10
                new.metrics["startup_s"] = 10 * times * (0.9, 1.1)[number % 2]
    result.summary = decide(result)
    assert rule_of(result).wanted(standings_of(result, result.summary)) == ["decoding", "penalties"]
    assert len(cases_wanted(result)) == 1
