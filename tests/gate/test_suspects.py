"""Which of several open scenarios is timed first, and which leads the headline."""

import pytest

from abreast.analysis.stopping import rule_of, standings_of
from abreast.gate.budget import cases_wanted
from abreast.gate.decision import decide
from abreast.report.headline import headline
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
