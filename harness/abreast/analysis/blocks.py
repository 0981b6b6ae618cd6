"""How many rounds a comparison's next block should have, for the soonest verdict.

A block's length is settled before it starts, from earlier blocks alone, so that it cannot lean the
block's own figure either way.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from abreast.analysis.stopping import Doubt, Standing, StoppingRule
from abreast.stats import sequential
from abreast.stats.launches import QUIET, Launches

_MOST_AHEAD = 8  # launches
_USUAL_LAUNCHES = 5  # by which a pass should have its steps
_PLANNED_SHARE = 0.7  # of what is left; the rest is for when a plan falls short
# One stall in a very short block makes its launch an outlier, which takes many more to outweigh.
_STEADY_SHARE, _STEADY_S = 1.5, 4.0  # of the launch's time, and at most
_BAD_LUCK = 1.25  # launches often scatter so much more than expected


class BlockSize(NamedTuple):
    """A block ends at whichever of these it meets first."""

    seconds: float
    rounds: int


def next_block(
    rule: StoppingRule,
    standings: Mapping[str, Standing],
    case: str,
    launch_s: float,
    wall_s: float = math.inf,
) -> BlockSize | None:
    """Returns None until the case's rounds have been measured.

    `launch_s` is the case's part of a launch, and `wall_s` is all the time left.
    """
    standing = standings[case]
    known = [estimate.seen for estimate in standing.estimates if not estimate.is_cost]
    if not known or any(seen.round_noise is None for seen in known):
        return None
    sharing = max(
        1, sum(standings[name].weight for name in rule.wanted(standings)) / standing.weight
    )
    spent_s = sum(sum(each.block_s) for each in standings.values())
    left_s, wall_s = (rule.budget_s - spent_s) / sharing, wall_s / sharing
    round_s = sum(standing.block_s) / sum(known[0].rounds)
    # No number of rounds makes a launch's start-up or memory any surer.
    doubts = [d for d in rule.doubts(standings) if d.case == case and not d.estimate.is_cost]
    affordable = int(_PLANNED_SHARE * left_s / round_s)
    least, fewest = _rounds_for_steps(rule, standing), 2
    if standing.steps is None:  # no count of steps keeps its blocks long
        fewest = max(2, math.ceil(min(_STEADY_SHARE * launch_s, _STEADY_S) / round_s))
    plans = _plans(rule, doubts, fewest, least, affordable)
    costs = [(launches * (launch_s + rounds * round_s), rounds) for launches, rounds in plans]
    if costs and min(costs)[0] <= _PLANNED_SHARE * wall_s:
        return BlockSize(min(left_s, _PLANNED_SHARE * wall_s), min(costs)[1])
    # No verdict is in sight, so get the most precision for the time (Kalibera and Jones).
    ratio = max((seen.round_noise or 0) / _between_launches(seen) for seen in known)
    share = least / max(1, _USUAL_LAUNCHES - len(standing.block_s))
    rounds = math.ceil(max(ratio * math.sqrt(launch_s / round_s), share))
    return BlockSize(
        min(left_s, wall_s / 4, standing.weight * rule.longest_block_s), max(fewest - 1, rounds)
    )


def _plans(
    rule: StoppingRule, doubts: Sequence[Doubt], fewest: int, least: int, most: int
) -> Iterator[tuple[int, int]]:
    """Yields further launches and the rounds of each that should do, within a total of rounds."""
    rooms = [
        (d.estimate.seen, rule.family_of(d), sequential.room(d.estimate.seen, d.low, d.high))
        for d in doubts
    ]
    for launches in range(1, _MOST_AHEAD + 1):
        rounds = max(fewest, math.ceil(least / launches))
        while launches * rounds <= most:
            if all(_reach(seen, launches, rounds, family) < room for seen, family, room in rooms):
                yield launches, rounds
                break
            rounds = math.ceil(rounds * 1.3)


def _reach(seen: Launches, launches: int, rounds: int, family: int) -> float:
    """Returns half the interval that is to be expected after so many more launches."""
    count, inverses = (
        len(seen.rounds) + launches,
        sum(1 / n for n in seen.rounds) + launches / rounds,
    )
    of_rounds = (seen.round_noise or 0) * math.sqrt(inverses / count)
    scatter = _BAD_LUCK * math.hypot(_between_launches(seen), of_rounds)
    students = sequential.reach(count, scatter, family)
    if not seen.has_ceiling:
        return students
    terms = seen.ceiling()[0], of_rounds, sum(seen.rounds) + launches * rounds - count
    return min(students, sequential.capped_reach(count, *terms, family))


def _between_launches(seen: Launches) -> float:
    """Returns a best guess at the noise between launches."""
    if seen.usual and seen.is_as_usual:
        return seen.usual.launches
    excess = seen.deviation**2 - seen.of_rounds**2 if len(seen.ratios) > 2 else 0
    return math.sqrt(max(QUIET**2, excess))


def _rounds_for_steps(rule: StoppingRule, standing: Standing) -> int:
    """Returns the rounds that are still to run if, as seems likely, the sides are equivalent."""
    band = math.log(1 + rule.margin)
    middles = [estimate.seen.middle for estimate in standing.estimates if not estimate.is_cost]
    if not standing.steps or min(middles) < -band / 2 or min(middles) > band:
        return 0
    each = standing.steps / sum(standing.estimates[0].seen.rounds)
    return math.ceil((rule.least_steps(standing) - standing.steps) / each)
