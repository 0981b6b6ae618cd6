"""When a comparison may stop, and what it has shown by then. docs/gate.md gives the argument."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from abreast.kinds import KINDS
from abreast.results.metrics import METRICS
from abreast.results.result import Result
from abreast.results.summary import MetricSummary, Summary, Verdict
from abreast.results.timing import Round
from abreast.stats import sequential
from abreast.stats.launches import Basis, Launches, Usual
from abreast.stats.ratio import SpeedVerdict

# Unless a verdict is in sight, blocks are cut to leave room for this many launches.
_LEAST_LAUNCHES = 8


class Estimate(NamedTuple):
    """What the launches so far say of one metric."""

    seen: Launches
    interval: tuple[float, float] | None
    verdict: SpeedVerdict
    basis: Basis | None  # of the interval
    margin: float
    is_cost: bool = False  # such as memory, in which no gain is sought

    @property
    def is_certain_rise(self) -> bool:
        """Whether it is of a cost that has surely risen, by however little."""
        return self.is_cost and self.interval is not None and self.interval[1] < 1


class Doubt(NamedTuple):
    """An interval that is neither above `low` nor below `high`."""

    case: str
    estimate: Estimate
    low: float
    high: float

    @property
    def seems_worse(self) -> bool:
        """Whether it is more likely to end in a regression than in anything else."""
        return self.low < 1 and self.estimate.seen.middle <= math.log(self.low * self.high) / 2


class Standing(NamedTuple):
    """How far a case has come."""

    estimates: Sequence[Estimate]  # of the gated metrics that have a value
    block_s: Sequence[float]
    steps: int | None  # of the candidate's engine; None where no rare pause is looked for
    longest_lag: float = math.inf  # of the candidate in any round, in steps of the usual length
    weight: int = 1  # its shares of the budget
    start_s: float = 0  # of a usual launch


@dataclass(frozen=True)
class StoppingRule:
    """It keeps no state, and sees only numbers. Cases that were skipped have no standing."""

    margin: float
    budget_s: float
    shares: int = 1  # of the budget, among the cases
    family: int = 1  # the figures that are gated together
    require_gain: bool = False
    runs_all: bool = False  # a launch runs every case, settled or not, as pytest does

    @property
    def least_gain(self) -> float:
        """No interval can rule out every gain, so the search for one ends below this."""
        return float(f"{self.margin / 3:.2g}")

    @property
    def longest_block_s(self) -> float:
        """The most time for one share on one launch, unless a verdict is in sight."""
        return self.budget_s / (_LEAST_LAUNCHES * self.shares)

    def estimate(
        self, seen: Launches, margin: float | None = None, is_cost: bool = False
    ) -> Estimate:
        """Returns the interval and the verdict of this look, at the rule's margin or another."""
        margin = margin or self.margin
        if is_cost:
            bounds, basis = sequential.cost_interval(seen, self.family) or (None, None)
            verdict = sequential.cost_verdict(bounds, margin)
        else:
            bounds, basis = sequential.interval(seen, self.family) or (None, None)
            verdict = sequential.verdict(math.exp(seen.middle), bounds, margin)
        return Estimate(seen, bounds, verdict, basis, margin, is_cost)

    def wanted(self, standings: Mapping[str, Standing]) -> list[str]:
        """Returns the cases that need another block. None does once it is over."""
        seeking = self.lacks_gain(standings)
        unsettled = [
            name
            for name, standing in standings.items()
            if not self._is_settled(standing)
            or (seeking and any(map(self.may_be_a_gain, standing.estimates)))
        ]
        cost = sum(
            min(standings[name].block_s, default=0)
            for name in (standings if self.runs_all else unsettled)
        )
        is_lost = any(estimate.verdict == "slower" for estimate in estimates_of(standings))
        return [] if is_lost or self.spent_s(standings) + cost > self.budget_s else unsettled

    def spent_s(self, standings: Mapping[str, Standing]) -> float:
        """Returns how much of the budget is gone."""
        begun = (standing for standing in standings.values() if standing.block_s)
        return sum(len(standing.block_s) * self._launch_s(standing) for standing in begun)

    def verdict(self, standings: Mapping[str, Standing]) -> Verdict:
        """Returns a pass only if each estimate rules out the margin, and no gain is lacking."""
        estimates = estimates_of(standings)
        if any(estimate.verdict == "slower" for estimate in estimates):
            return "regression"
        is_clear = estimates and all(map(self.clears, estimates))
        return "pass" if is_clear and not self.lacks_gain(standings) else "inconclusive"

    def lacks_gain(self, standings: Mapping[str, Standing]) -> bool:
        """Returns whether a gain is required, and no estimate has shown one."""
        return self.require_gain and not any(
            sequential.proven_gain(each.interval)
            for each in estimates_of(standings)
            if not each.is_cost
        )

    def may_be_a_gain(self, estimate: Estimate) -> bool:
        """Returns whether a gain that is worth the search has still to be ruled out."""
        is_open = estimate.interval is None or estimate.interval[1] >= 1 + self.least_gain
        return is_open and not estimate.is_cost

    def doubts(self, standings: Mapping[str, Standing]) -> Iterator[Doubt]:
        """Yields what more launches could settle."""
        seeking = self.lacks_gain(standings)
        for case, standing in standings.items():
            for estimate in standing.estimates:
                if not self.clears(estimate):
                    limit = 1 / (1 + estimate.margin)
                    yield Doubt(case, estimate, limit, limit if estimate.is_cost else 1)
                if seeking and self.may_be_a_gain(estimate):
                    yield Doubt(case, estimate, 1, 1 + self.least_gain)

    def family_of(self, doubt: Doubt) -> int:
        """Returns how many rows share the error rate of the limit that is likely to settle it."""
        is_passing = doubt.low < 1 and not doubt.seems_worse
        return 1 if is_passing or doubt.estimate.is_certain_rise else self.family

    def clears(self, estimate: Estimate) -> bool:
        """Returns whether a slowdown of the margin is ruled out."""
        return sequential.clears(estimate.interval, estimate.margin)

    def lacks_steps(self, standing: Standing) -> bool:
        """Returns whether a close call rests on so few steps that it may miss a rare pause."""
        close = any(e.verdict == "equivalent" and not e.is_cost for e in standing.estimates)
        return close and standing.steps is not None and standing.steps < self.least_steps(standing)

    def least_steps(self, standing: Standing) -> int:
        """Returns how many a close call takes: fewer if no round lagged by half a rare pause."""
        is_calm = standing.longest_lag < self.margin * sequential.STEPS_TO_A_PAUSE / 2
        return sequential.LEAST_CALM_STEPS if is_calm else sequential.LEAST_STEPS

    def budget_needed_s(self, standings: Mapping[str, Standing]) -> int | None:
        """Returns a budget that should give a verdict, if the effect and noise stay as seen."""
        if not (doubts := list(self.doubts(standings))):
            return None
        launches = {case: len(standing.block_s) for case, standing in standings.items()}
        counts = [(doubt, self._launches_to_settle(doubt)) for doubt in doubts]
        # The first regression ends the measuring.
        last = min((count for doubt, count in counts if doubt.seems_worse), default=sys.maxsize)
        for doubt, count in counts:
            launches[doubt.case] = max(launches[doubt.case], min(count, last))
        needed = sum(
            launches[case] * self._launch_s(s) for case, s in standings.items() if s.block_s
        )
        return math.ceil(needed / 60) * 60 if needed > 60 else math.ceil(needed)

    def _launches_to_settle(self, doubt: Doubt) -> int:
        seen, family = doubt.estimate.seen, self.family_of(doubt)
        least = max(_LEAST_LAUNCHES, len(seen.ratios) + 1)
        if len(seen.ratios) < 2:
            return least
        return max(least, sequential.launches_to_settle(seen, doubt.low, doubt.high, family))

    def _launch_s(self, standing: Standing) -> float:
        """Returns what each launch of a case counts for in the budget.

        Only more launches can settle a cost, so while nothing else is open they are the measuring.
        """
        open_ones = [each for each in standing.estimates if each.verdict == "inconclusive"]
        is_of_costs = open_ones and all(each.is_cost for each in open_ones)
        return fmean(standing.block_s) + (standing.start_s if is_of_costs else 0)

    def _is_settled(self, standing: Standing) -> bool:
        decided = all(estimate.verdict != "inconclusive" for estimate in standing.estimates)
        looked = bool(standing.estimates) or len(standing.block_s) >= sequential.FIRST_LOOK
        return looked and decided and not self.lacks_steps(standing)


def rule_of(result: Result) -> StoppingRule:
    """Returns the rule that a comparison's terms define."""
    assert result.gate
    cases = result.timed_cases
    rows = sum(len(result.gated_if_timed(case)) for case in cases)
    family = rows * (result.gate.cases_in_all or 1)
    shares = sum(_weights(result).values())
    terms = result.gate.budget_s, shares or 1, family or 1, result.gate.require_gain
    return StoppingRule(result.margin, *terms, runs_all=not KINDS[result.main.kind].has_outputs)


def _weights(result: Result) -> dict[str, int]:
    """The main scenario, with its narrow margin, weighs as much as all the others together."""
    cases = result.timed_cases
    others = {case.name: 1 for case in cases if not case.is_main}
    return {case.name: max(1, len(others)) for case in cases} | others


def launches_of(result: Result, row: MetricSummary) -> Launches:
    """Returns the evidence behind a row of a comparison."""
    ways = {block.interleave for block in result.blocks if block.case == row.case}
    remembered = (n for n in result.usual_noise if (n.case, n.metric) == (row.case, row.name))
    usual = next((Usual(noise.launches, noise.rounds) for noise in remembered), None)
    trials = result.trials_of(row.case, result.targets[0].name)
    turns = min((trial.counters.get("turns", 0) for trial in trials), default=0)
    metric, rounds = METRICS[row.name], (row.launch_rounds, row.round_noise)
    in_turns = ways == {"steps"} and not metric.of_launch  # a start-up takes no turns
    return Launches(row.launch_speedups, *rounds, in_turns, usual, turns, metric.is_count)


def estimates_of(standings: Mapping[str, Standing]) -> list[Estimate]:
    """Returns those of all cases."""
    return [each for standing in standings.values() for each in standing.estimates]


def standings_of(result: Result, summary: Summary) -> dict[str, Standing]:
    """Returns how far each case of a comparison has come."""
    standings, weights = {}, _weights(result)
    for case in result.timed_cases:
        gated = (m for m in summary.metrics if m.gated and m.case == case.name)
        new = result.trials_of(case.name, result.targets[1].name)
        has_steps = KINDS[case.kind].has_tokens and case.is_main
        steps = sum(trial.counters["steps"] for trial in new) if has_steps else None
        standings[case.name] = Standing(
            [_estimate_of(result, row) for row in gated],
            [block.duration_s for block in result.blocks if block.case == case.name],
            steps,
            _longest_lag(result.rounds_by_block(case.name)) if steps else math.inf,
            weights[case.name],
            fmean([trial.metrics.get("startup_s", 0) for trial in new] or [0]),
        )
    return standings


def _estimate_of(result: Result, row: MetricSummary) -> Estimate:
    terms = row.basis, result.margin_of(row.case, row.name), result.is_cost(row)
    return Estimate(launches_of(result, row), row.interval, row.verdict or "inconclusive", *terms)


def _longest_lag(blocks: Sequence[Sequence[Round]]) -> float:
    if not (rounds := [each for block in blocks for each in block]):
        return math.inf
    steps_a_second = sum(new.counters["steps"] for _, new in rounds) / sum(
        new.duration_s for _, new in rounds
    )
    return steps_a_second * max(new.duration_s - old.duration_s for old, new in rounds)
