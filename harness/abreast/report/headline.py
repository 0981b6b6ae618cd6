"""The one sentence that opens a comparison's report. It is a fold over the obligations."""

import math
from collections.abc import Sequence

from abreast.report import quality, text
from abreast.results.findings import OF_TRIALS, PARSING_TIME, SUBJECTS
from abreast.results.result import Result
from abreast.results.summary import About, MetricSummary, Obligation
from abreast.stats.sequential import proven_gain
from abreast.system.text import counted, percent

_BROKEN: dict[About, str] = {
    "code": "BROKEN CODE",
    "running": "CANNOT RUN",
    "feature": "FEATURE LOST",
    "requests": "MORE FAILURES",
    "lengths": "WRONG OUTPUTS",
    "speed": "SLOWER",
    "cost": "WORSE",
    "outputs": "WRONG OUTPUTS",
    "equality": "OUTPUTS DIFFER",
    "quality": "WORSE QUALITY",
}
_LONGEST_LIST = 70  # characters in the names of cases


def headline(result: Result) -> str:
    """Returns the verdict and what decides it, with any gain and any measure of quality."""
    summary, gains = result.summary, _gains(result)
    broken, unknown = summary.that_are("broken"), summary.that_are("unknown")
    if summary.verdict == "error":
        opening, clause = f"NO VERDICT ({text.status(result)})", f"so far, {_speed(result)}"
    elif broken:
        opening, clause = _of_broken(result, broken)
        clause += (
            f"; it is {_how_fast(gains)}{_among(result, [m.case for m in gains])}" if gains else ""
        )
    elif summary.verdict != "pass":
        opening = "INCONCLUSIVE"
        if gains:
            opening += f", but {_how_fast(gains)}{_among(result, [m.case for m in gains])}"
        # What more time would not settle comes first, and then what looks worst.
        unknown = _worst_first(result, unknown)
        unknown.sort(key=lambda each: each.about in ("speed", "cost", "gain"))
        clause = _placed(result, unknown[0]) if unknown else _speed(result)
    else:
        opening, clause = _of_a_pass(result, gains)
    clauses = [clause, *(each for each in quality.clauses(result) if not clause.endswith(each))]
    return f"{opening}: {'; '.join(clauses)}."


def failure_told(result: Result) -> Obligation | None:
    """Returns the broken obligation whose reason the headline gives, if there is one."""
    broken = result.summary.that_are("broken")
    return _gravest(result, broken)[0] if broken and result.summary.verdict != "error" else None


def _gravest(result: Result, broken: Sequence[Obligation]) -> list[Obligation]:
    return _worst_first(result, [each for each in broken if each.about == broken[0].about])


def _of_broken(result: Result, broken: Sequence[Obligation]) -> tuple[str, str]:
    alike = _gravest(result, broken)
    words = list(dict.fromkeys(_BROKEN[each.about] for each in broken))
    if alike[0].about == "quality":  # its figure follows among the measures of quality
        return words[0], _speed(result)
    first, reason = alike[0], alike[0].reason
    if first.name in SUBJECTS:
        return ", AND ".join(words), f"on {first.scenario}, {reason}"
    if first.about == "outputs" and first.name not in OF_TRIALS:
        # Any other check runs once for all scenarios, and is named for its feature.
        cases = (result.case(each.scenario) for each in alike)
        words[0] += _among(result, [c.name for c in cases if c.has_words or c.workload.extras])
        return ", AND ".join(words), f"in the check {first.name}, {reason}"
    words[0] += _among(result, [each.scenario for each in alike if each.about != "code"])
    if first.about in ("requests", "lengths"):
        reason += ", so the candidate's speed does not count"
    elif len({each.scenario for each in alike}) > 1:
        reason = f"in {first.scenario}, {reason}"
    return ", AND ".join(words), reason


def _worst_first(result: Result, obligations: Sequence[Obligation]) -> list[Obligation]:
    speedups = {(m.case, m.name): m.speedup or 0 for m in result.summary.metrics}
    return sorted(obligations, key=lambda each: speedups.get((each.scenario, each.name), math.inf))


def _of_a_pass(result: Result, gains: Sequence[MetricSummary]) -> tuple[str, str]:
    coverage, timed = result.summary.coverage, result.timed_cases
    if coverage and coverage.changed_lines and not coverage.run_lines:
        return "PASS, BUT NO CHANGED LINE RAN", _speed(result)
    if not timed and (parsers := [f for f in result.findings if f.name == PARSING_TIME]):
        return (
            "PASS",
            f"no slowdown in {counted(len(parsers), 'parser')}, and no scenario is touched",
        )
    if not timed and result.launches and not result.summary.emulated:
        return "PASS", "the change touches no scenario, so nothing was timed"
    if not timed and result.launches:
        return "PASS on outputs alone", _speed(result)
    if not timed and coverage and coverage.not_measured:
        return "PASS", "the sides' packages hold the same code, so nothing was measured"
    if not timed:
        same = "the sides differ at most in comments, docstrings, docs and tests"
        return "PASS", f"{same}, so nothing was measured"
    if not any(metric.gated for metric in result.summary.metrics):
        return "PASS on outputs alone", _speed(result)
    if gains:
        is_one = len({metric.case for metric in gains}) == 1
        clause = text.figure(result, gains[0]) if is_one else _how_fast(gains)
        return "FASTER" + _among(result, [metric.case for metric in gains]), clause
    margins = sorted({result.margin_of(case.name, name) for case in timed for name in case.speeds})
    if len(result.cases) == 1:
        return "PASS", f"no slowdown of {percent(margins[-1])} or more; {_speed(result)}"
    at = " or ".join(map(percent, margins))
    return "PASS", f"no slowdown in {counted(len(timed), 'scenario')}, at a margin of {at}"


def _gains(result: Result) -> list[MetricSummary]:
    """Returns the gated speeds that are proven faster, the largest gain first."""
    is_sought = result.gate and result.gate.require_gain
    speeds = (m for m in result.summary.metrics if m.gated and not result.is_cost(m))
    faster = (
        m for m in speeds if (proven_gain(m.interval) if is_sought else m.verdict == "faster")
    )
    return sorted(faster, key=lambda metric: -(metric.speedup or 0))


def _how_fast(gains: Sequence[MetricSummary]) -> str:
    ends = dict.fromkeys(text.times(gains[end].speedup or 1) for end in (-1, 0))
    return f"{' to '.join(ends)} as fast"


def _among(result: Result, cases: Sequence[str]) -> str:
    """Returns the words that name these cases, if the result has several."""
    names = list(dict.fromkeys(cases))
    if len(result.cases) == 1 or not names:
        return ""
    if len(names) > 1 and len("".join(names)) > _LONGEST_LIST:
        return f" in {len(names)} of {len(result.cases)} cases"
    return f" in {', '.join(names)}"


def _placed(result: Result, obligation: Obligation) -> str:
    if obligation.name in SUBJECTS:
        return f"on {obligation.scenario}, {obligation.reason}"
    if obligation.about == "outputs" and obligation.name not in OF_TRIALS:
        return f"{obligation.reason} ({obligation.name})"
    is_local = len(result.cases) > 1 and obligation.about not in ("coverage", "gain")
    return f"in {obligation.scenario}, {obligation.reason}" if is_local else obligation.reason


def _speed(result: Result) -> str:
    """Returns a clause on the slowest of the gated speeds."""
    speeds = [m for m in result.summary.metrics if m.gated and not result.is_cost(m)]
    if result.summary.emulated:
        return "speed was not measured, since the engine is emulated"
    if not speeds:
        return "nothing was timed"
    slowest = min(speeds, key=lambda metric: metric.speedup or 0)
    return text.figure(result, slowest) + _among(result, [slowest.case])
