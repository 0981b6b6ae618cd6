"""Which of several open scenarios is timed first, and which leads the headline."""

import pytest

from abreast.analysis.stopping import rule_of, standings_of
from abreast.gate.budget import cases_wanted
from abreast.gate.decision import decide, reopen
from abreast.report.headline import headline
from support import ROOT


@pytest.fixture
def result():
    """A real comparison, altered so that two scenarios scatter and `llamagen` seems slower."""
    result = reopen(ROOT / "results/reference/upgrade.json.gz")
    result.findings = [each for each in result.findings if each.status != "failed"]
    for case, factors in (("penalties", (1.5, 0.7)), ("llamagen", (1, 0.5))):
        for (_, trial), factor in rounds(result, case, factors):
            trial.metrics["output_throughput"] *= factor
    result.summary = decide(result)
    return result


def rounds(result, case, factors):
    for number, block in enumerate(result.rounds_by_block(case)):
        yield from ((pair, factors[number % 2]) for pair in block)


@pytest.mark.parametrize(
    ("spent", "wanted"), [(0.4, ["llamagen"]), (0.6, ["penalties", "llamagen"])]
)
def test_a_suspect_keeps_the_others_waiting_for_half_of_the_budget(result, spent, wanted):
    result.gate.budget_s = rule_of(result).spent_s(standings_of(result, result.summary)) / spent
    assert cases_wanted(result) == wanted


def test_an_inconclusive_headline_names_what_looks_worst(result):
    result.summary.obligations = [o for o in result.summary.obligations if o.about == "speed"]
    assert ": in llamagen, the candidate's output throughput" in headline(result)
