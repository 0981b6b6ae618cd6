"""How many rounds a comparison's next block should have, for the soonest verdict.

A block's length is settled before it starts, from earlier blocks alone, so that it cannot lean the
block's own figure either way.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from abreast.stats import sequential
from abreast.stats.launches import QUIET, Launches
from abreast.verdict.stopping import Doubt, Standing, StoppingRule

_MOST_AHEAD = 8  # launches
_USUAL_LAUNCHES = 5  # by which a pass should have its steps
_PLANNED_SHARE = 0.7  # of what is left; the rest is for when a plan falls short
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
    """Returns None until the case's rounds have been measured. `wall_s` is all the time left."""
    standing = standings[case]
    known = [estimate.seen for estimate in standing.estimates]
    if not known or any(seen.round_noise is None for seen in known):
        return None
    sharing = len(rule.wanted(standings)) or 1
    spent_s = sum(sum(each.block_s) for each in standings.values())
    left_s, wall_s, launch_s = (s / sharing for s in (rule.budget_s - spent_s, wall_s, launch_s))
    round_s = sum(standing.block_s) / sum(known[0].rounds)
    doubts = [doubt for doubt in rule.doubts(standings) if doubt.case == case]
    affordable = int(_PLANNED_SHARE * left_s / round_s)
    plans = _plans(rule, doubts, least := _rounds_for_steps(rule, standing), affordable)
    costs = [(launches * (launch_s + rounds * round_s), rounds) for launches, rounds in plans]
    if costs and min(costs)[0] <= _PLANNED_SHARE * wall_s:
        return BlockSize(min(left_s, _PLANNED_SHARE * wall_s), min(costs)[1])
    # No verdict is in sight, so get the most precision for the time (Kalibera and Jones).
    ratio = max((seen.round_noise or 0) / _between_launches(seen) for seen in known)
    share = least / max(1, _USUAL_LAUNCHES - len(standing.block_s))
    rounds = math.ceil(max(ratio * math.sqrt(launch_s / round_s), share))
    return BlockSize(min(left_s, wall_s / 4, rule.longest_block_s), max(1, rounds))


def _plans(
    rule: StoppingRule, doubts: Sequence[Doubt], least: int, most: int
) -> Iterator[tuple[int, int]]:
    """Yields further launches and the rounds of each that should do, within a total of rounds."""
    rooms = [(d.estimate.seen, sequential.room(d.estimate.seen, d.low, d.high)) for d in doubts]
    for launches in range(1, _MOST_AHEAD + 1):
        rounds = max(2, math.ceil(least / launches))
        while launches * rounds <= most:
            if all(_reach(seen, launches, rounds, rule.family) < room for seen, room in rooms):
                yield launches, rounds
                break
            rounds = math.ceil(rounds * 1.3)


def _reach(seen: Launches, launches: int, rounds: int, family: int) -> float:
    """Half the interval that is to be expected after so many more."""
    then = seen._replace(rounds=[*seen.rounds, *[rounds] * launches])
    count, of_rounds = len(then.rounds), then.of_rounds
    scatter = _BAD_LUCK * math.hypot(_between_launches(seen), of_rounds)
    students = sequential.reach(count, scatter, family)
    if not seen.has_ceiling:
        return students
    terms = seen.ceiling()[0], of_rounds, sum(then.rounds) - count
    return min(students, sequential.capped_reach(count, *terms, family))


def _between_launches(seen: Launches) -> float:
    """A best guess at the noise between launches."""
    if seen.usual and seen.is_as_usual:
        return seen.usual.launches
    excess = seen.deviation**2 - seen.of_rounds**2 if len(seen.ratios) > 2 else 0
    return math.sqrt(max(QUIET**2, excess))


def _rounds_for_steps(rule: StoppingRule, standing: Standing) -> int:
    """The rounds that are still to run if, as seems likely, the verdict is `equivalent`."""
    band = math.log(1 + rule.margin)
    middles = [estimate.seen.middle for estimate in standing.estimates]
    if not standing.steps or min(middles) < -band / 2 or min(middles) > band:
        return 0
    each = standing.steps / sum(standing.estimates[0].seen.rounds)
    return math.ceil((rule.least_steps(standing) - standing.steps) / each)
