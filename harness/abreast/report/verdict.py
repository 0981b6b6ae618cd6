"""A comparison in words: the answer, the outputs, where the change lies, and what to do next."""

from collections.abc import Iterator

from abreast.checks.failures import FAILURES
from abreast.report import findings, text
from abreast.report.tables import MANY_CASES
from abreast.results.findings import CheckSummary
from abreast.results.metrics import METRICS
from abreast.results.schema import CaseSummary, MetricSummary, Phase, Result
from abreast.stats.sequential import FIRST_LOOK, clears
from abreast.suite.quantities import spelled
from abreast.system.text import counted


def change(metric: MetricSummary, speedup: float) -> float:
    """In the metric's own direction: a slower engine has less throughput and more latency."""
    higher_is_better = metric.name not in METRICS or METRICS[metric.name].higher_is_better
    return (speedup if higher_is_better else 1 / speedup) - 1


def bounds(metric: MetricSummary) -> str:
    if not metric.interval:
        return "-"
    low, high = sorted(change(metric, speedup) for speedup in metric.interval)
    return f"{text.signed(low)} to {text.signed(high)}"


def level(result: Result) -> str:
    assert result.gate
    return f"{1 - 2 * result.gate.error_rate:.0%} interval"


def headline(result: Result) -> str:
    summary = result.summary
    gated = sorted((m for m in summary.metrics if m.gated), key=lambda m: m.speedup or 1)
    slower = [metric for metric in gated if metric.verdict == "slower"]
    unclear = [metric for metric in gated if not clears(metric.interval, result.margin)]
    faster = [metric for metric in gated if metric.verdict == "faster"]
    wrong = _failed(result)
    margin = text.percent(result.margin)
    figure = _figure(result, (slower or unclear or faster or gated)[0]) if gated else "no figures"
    if summary.verdict == "error":
        state = "unfinished" if result.status == "running" else result.status
        return f"NO VERDICT ({state}): so far, {figure}."
    if failures := [check for check in wrong if check.name == FAILURES]:
        return f"MORE FAILURES: {failures[0].detail}, so the candidate's speed does not count."
    if any(check.name == "token-counts" for check in wrong):
        return (
            "WRONG OUTPUTS: the candidate did other work than asked, so its speed does not count."
        )
    if wrong:
        what = "WRONG OUTPUTS" if any(check.evidence for check in wrong) else "OUTPUTS DIFFER"
        return f"{'SLOWER, AND ' if slower else ''}{what}: {figure}."
    if slower:
        return f"SLOWER: {figure}."
    if summary.verdict == "inconclusive":
        return f"INCONCLUSIVE: {figure}, which neither shows a slowdown nor rules out {margin}."
    if len(faster) > 1 and len(result.cases) > 1:
        count = f"{len({metric.case for metric in faster})} of {len(result.cases)} cases"
        return f"FASTER in {count}: at best, {_figure(result, faster[-1])}."
    if faster:
        return f"FASTER: {figure}."
    return f"PASS: no slowdown of {margin} or more; {figure}."


def _figure(result: Result, metric: MetricSummary) -> str:
    speedup = metric.speedup or 1
    moved = change(metric, speedup)
    where = f" at {metric.case}" if len(result.cases) > 1 else ""
    facts = [f"{level(result)} {bounds(metric)}" if metric.interval else "no interval yet"]
    if not 0.8 < speedup < 1.25:
        facts.insert(0, f"{text.times(speedup)} as fast")
    return (
        f"the candidate's {text.metric_title(metric.name)}{where} is {abs(moved):.1%} "
        f"{'higher' if moved > 0 else 'lower'} ({'; '.join(facts)})"
    )


def _failed(result: Result) -> list[CheckSummary]:
    return [c for c in result.summary.checks if c.gated and c.status == "failed"]


def outputs(result: Result) -> Iterator[str]:
    checks = result.summary.checks
    if not checks:
        return
    roles = {target.name: role for target, role in zip(result.targets, _ROLES, strict=True)}
    unlike = [
        check
        for check in checks
        if (check.status == "failed" and check.name != FAILURES)
        or (check.name == "matches-baseline" and not _is_identical(check))
    ]
    for check in unlike:
        where = f" at {check.case}" if len(result.cases) > 1 else ""
        note = "" if check.gated else f" ({check.excuse or 'not gated'})"
        name = "" if check.name in _OF_TRIALS else f" in the check {check.name}"
        yield f"Outputs of the {roles[check.target]}{name}{where}{note}: {check.detail}."
    if more := [check for check in checks if check.name not in _OF_TRIALS]:
        yield f"Output checks: {findings.tally(more)}."
    if not any(check.name in _OF_TRIALS for check in unlike):
        measured = {metric.case for metric in result.summary.metrics}
        count = sum(len(case.workload.requests) for case in result.cases if case.name in measured)
        yield f"Outputs identical: {count:,} of {counted(count, 'request')}, token for token."


def _is_identical(check: CheckSummary) -> bool:
    """A difference that passed has its reason after a semicolon."""
    return check.status == "passed" and ";" not in check.detail


_ROLES = ("baseline", "candidate")
_OF_TRIALS = ("repeatability", "matches-baseline", "token-counts", "measured", FAILURES)


def explanations(result: Result) -> Iterator[str]:
    """Only of changes that are known to be real."""
    changed = {
        m.case for m in result.summary.metrics if m.gated and m.verdict in ("slower", "faster")
    }
    if len(result.cases) > MANY_CASES:
        changed &= {m.case for m in result.summary.metrics if m.gated and m.verdict == "slower"}
    for case in result.summary.cases:
        if case.case in changed and case.phases:
            yield (f"At {case.case}, a" if len(result.cases) > 1 else "A") + _explanation(case)


def _explanation(case: CaseSummary) -> str:
    def added(phase: Phase) -> float:
        return phase.ms[1] - phase.ms[0]

    total = sum(map(added, case.phases))
    parts = []
    for phase in sorted(case.phases, key=lambda phase: -abs(added(phase))):
        if not any(phase.steps):
            continue
        old, new = (f"{steps:,.4g}" for steps in phase.steps)
        steps = "as many steps" if old == new else f"steps from {old} to {new}"
        if all(phase.steps):
            steps += f", each {text.change(*phase.step_ms())}"
        sign = "+" if added(phase) > 0 else "-"
        parts.append(f"{phase.name} {sign}{text.number(abs(added(phase)))} ms ({steps})")
    memory = case.peak_device_memory_bytes
    memory = memory if all(memory) else case.peak_memory_bytes
    return (
        f" trial takes {text.number(abs(total))} ms {'more' if total > 0 else 'less'}: "
        f"{', '.join(parts)}. Peak memory {text.change(*memory)}."
    )


def advice(result: Result) -> str | None:
    summary = result.summary
    failed = {check.name for check in _failed(result)}
    if FAILURES in failed:
        return "the warnings give the causes, and the server's log should tell more."
    if "token-counts" in failed:
        return "look in the candidate's options and changes for a limit or a stop condition."
    if any(check.evidence for check in _failed(result)):
        return "repeat the failure with its command. A known fault can be waived in the suite."
    if failed:
        return "if the new outputs are expected, pass --set gate.outputs=false."
    if summary.budget_needed_s:
        return f"--budget {spelled(summary.budget_needed_s)} should settle it."
    if (
        summary.verdict == "regression"
        and any(c.phases for c in summary.cases)
        and not result.profiles
    ):
        return "--profile DIR lists the operators and functions whose time changed most."
    return None


def measured(result: Result) -> Iterator[str]:
    ways = {
        "steps": "taking turns between engine steps, each on its own clock",
        "trials": "alternating whole trials",
        "launches": "loaded one at a time",
        None: "in a block that was cut short",
    }
    for case in result.summary.cases:
        sentence = (
            f"{counted(case.rounds, 'round')} on {case.launches:,} fresh "
            f"{'launch' if case.launches == 1 else 'launches'} of each side, "
            f"{ways[case.interleave]}; {text.duration(case.measured_s)} of measuring."
        )
        if case.round_noise is not None and case.launch_noise is not None:
            sentence += (
                f" The ratio of times scatters by {case.round_noise:.1%} between rounds, "
                f"and by {case.launch_noise:.1%} more between launches."
            )
        yield (f"{case.case}: " if len(result.cases) > 1 else "") + sentence


def method(result: Result) -> Iterator[str]:
    assert result.gate
    yield from measured(result)
    yield (
        f"Intervals rest on one ratio for each launch (at least {FIRST_LOOK}), and hold over every "
        "look and all gated rows together. An unchanged engine is called slower, and a slowdown "
        f"of the margin passes, at most {text.percent(result.gate.error_rate)} of the time each."
    )
