"""The warnings that follow from a result's records: what makes its figures or verdict doubtful."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from abreast.analysis.outputs import failures
from abreast.analysis.stopping import Estimate, rule_of, standings_of
from abreast.results.cases import CaseRecord
from abreast.results.metrics import least_samples
from abreast.results.records import Launch, Trial
from abreast.results.result import Result
from abreast.results.summary import Summary
from abreast.stats import sequential
from abreast.system.text import counted, spelled
from abreast.worker.engine import LOGGED

_ALIKE_CACHES = 1.02  # a cache that is sized by the free memory varies a little
_TEMPLATES_SHARE = 25  # points of a hit rate, by which a server's own prompts may share more
_SHARING = {"n", "chat_messages", "tool"}


def doubts(result: Result, summary: Summary) -> Iterator[str]:
    """Yields those that hold whether or not the command came to its end."""
    for skip in result.skips if not result.is_gate else ():
        yield f"The case {skip.case} was skipped: {skip.reason}."
    emulated = {each.target: None for each in result.launches if each.emulated and not each.is_lent}
    if emulated and result.trials:
        yield (
            f"The timing of {' and '.join(emulated)} is emulated (Triton's interpreter ran the "
            "kernels), and says nothing of real speed; measure that on a GPU."
        )
    elif emulated:
        yield (
            f"{' and '.join(emulated)} ran emulated on a CPU, which reaches no CUDA kernel, graph "
            "or compiled code; check those on a GPU."
        )
    yield from _unlike_settings(result)
    yield from _of_caches(result)
    yield from _of_unread_fields(result)
    for judge in result.judges:
        if judge.failure:
            yield f"Outputs were judged with no reference model. {judge.failure}"
        if judge.replaces:
            yield f"The baseline is the reference, so its own faults pass. {judge.replaces}"
    yield from (each.reason for each in result.unjudged)
    if result.kind == "import" and result.trials:
        yield from _of_import(result)
    if summary.loads:
        yield from _under_load(result, summary)


def conclusions(result: Result, summary: Summary) -> Iterator[str]:
    """Yields those that explain or qualify the verdict of a complete result."""
    for name in result.main.settings.waivers:
        statuses = {check.status for check in summary.checks if check.name == name}
        if "passed" in statuses and "failed" not in statuses:
            yield f"The waiver for {name} no longer applies, since the check passes; remove it."
    if result.kind == "compare":
        yield from _beside_the_verdict(result, summary)
        yield from _of_stopping(result, summary)
    for case in result.cases if result.kind == "run" else ():
        rounds = len(result.trials_of(case.name, result.targets[0].name))
        if 0 < rounds < (repeats := case.settings.measure.repeats):
            yield (
                f"The budget allowed {rounds} of {repeats} rounds of the case {case.name}; "
                "raise --budget for the rest."
            )


def budget_advice(result: Result, needed_s: int) -> str:
    """Returns the end of a sentence, on what would settle an inconclusive comparison."""
    is_limited = bool(result.gate and result.gate.time_limit_s)
    proviso = ", if --time-limit has room for that and for all its launches" if is_limited else ""
    return f"--budget {spelled(needed_s)} should settle it{proviso}"


def _unlike_settings(result: Result) -> Iterator[str]:
    """Differences between the targets of a case can outweigh the engines themselves."""
    by_id = {launch.id: launch for launch in result.launches}
    by_case: dict[str, dict[str, Launch]] = defaultdict(dict)
    for trial in (trial for trial in result.trials if trial.launch in by_id):
        by_case[trial.case][trial.target] = by_id[trial.launch]
    for sides in by_case.values():
        launches = [sides[target.name] for target in result.targets if target.name in sides]
        facts: dict[str, Sequence[object]] = {
            "device": [launch.device_name or launch.device for launch in launches],
            "dtype": [launch.settings.get("dtype") for launch in launches],
            "model runner": [launch.settings.get("model_runner") for launch in launches],
            "thread count": [each.threads if each.device == "cpu" else None for each in launches],
        }
        for fact, values in facts.items():
            known = {launch.target: v for launch, v in zip(launches, values, strict=True) if v}
            if len(set(known.values())) > 1:
                listed = ", ".join(f"{target}: {value}" for target, value in known.items())
                yield f"The targets differ in {fact} ({listed}), and the speed-up includes that."


def _of_unread_fields(result: Result) -> Iterator[str]:
    engines = {launch.target: None for launch in result.launches if LOGGED not in launch.features}
    unread = {case.workload.dataset: case.workload.unread for case in result.cases if case.is_main}
    for dataset, names in unread.items() if engines else ():
        if names:
            yield (
                f"These fields of {dataset} mean nothing to an engine without its server, and were "
                f"left unused on {' and '.join(engines)}: {', '.join(names)}."
            )


def _of_caches(result: Result) -> Iterator[str]:
    sizes: dict[object, dict[str, int]] = defaultdict(dict)  # of the targets that ran together
    meant = {case.name for case in result.cases if case.settings.gate.proof == "preemptions"}
    for target in result.targets:
        trials = [t for t in result.trials if t.target == target.name and t.case not in meant]
        if most := max((trial.counters.get("preemptions", 0) for trial in trials), default=0):
            yield (
                f"{target.name} ran out of KV cache, with up to {counted(most, 'preemption')} in a "
                "trial, so its times include work done twice; unless that is meant, give it more "
                "memory or fewer requests at once."
            )
    held = {launch.id: launch.kv_capacity_tokens for launch in result.launches}
    engines = {target.name: target.engine for target in result.targets}
    for trial in (trial for trial in result.trials if trial.case not in meant):
        if capacity := held.get(trial.launch):
            sizes[engines[trial.target], trial.case, trial.block][trial.target] = capacity
    unlike = (t for t in sizes.values() if max(t.values()) > _ALIKE_CACHES * min(t.values()))
    if tokens := next(unlike, None):
        listed = ", ".join(
            f"{name}: {count:,} tokens" for name in engines if (count := tokens.get(name))
        )
        yield (
            f"The targets' KV caches differ in size ({listed}), so one may run fewer requests "
            "at once; to make them equal, set num_gpu_blocks_override."
        )


def _of_import(result: Result) -> Iterator[str]:
    if result.unpaired:
        yield (
            "These runs are unpaired, so the ratios include whatever changed on the machine "
            "between them; for a verdict, run `abreast compare` on the two sides."
        )
    for target in result.targets:
        failed, total = failures([trial for trial in result.trials if trial.target == target.name])
        if failed:
            yield (
                f"{failed:,} of {total:,} requests of {target.name} failed, which its "
                "latencies leave out."
            )


def _under_load(result: Result, summary: Summary) -> Iterator[str]:
    cases = {case.name: case for case in result.cases}
    for target in result.targets:
        points = [point for point in summary.loads if point.target == target.name]
        trials = [t for point in points for t in result.trials_of(point.case, target.name)]
        if failed := sum((Counter(point.failures) for point in points), Counter[str]()):
            said = {cause: w for trial in trials for cause, w in trial.failure_details.items() if w}
            causes = "; ".join(
                f"{cause}: {count:,}" + (f", saying {said[cause]!r}" if cause in said else "")
                for cause, count in failed.most_common()
            )
            yield (
                f"{failed.total():,} of {sum(point.requests for point in points):,} requests to "
                f"{target.name} failed ({causes}). They add no tokens, and rank as the slowest."
            )
        yield from _of_trials(target.name, trials, cases)
    for each in summary.conversations:
        if (each.cache_hit_rate or 0) > each.best_hit_rate + _TEMPLATES_SHARE:
            yield (
                f"{each.target} found more in its prefix cache than these conversations share, so "
                "it may have seen them before; restart it, or its TTFT is misleadingly low."
            )
    thin = [m for m in summary.metrics if m.name in result.shown_metrics and m.samples is not None]
    if thin:
        names = ", ".join(dict.fromkeys(metric.name for metric in thin))
        fewest = min(metric.samples or 0 for metric in thin)
        yield (
            f"Too few samples for {names}: a trial has as few as {fewest}, "
            f"and it takes {max(least_samples(m.name) for m in thin)}; raise --num-prompts."
        )


def _of_trials(name: str, trials: list[Trial], cases: dict[str, CaseRecord]) -> Iterator[str]:
    if behind := [trial for trial in trials if trial.client_is_behind]:
        late_ms = max(trial.counters["client_lag_us"] for trial in behind) / 1000
        busy = max(trial.counters["client_cpu_us"] / 1e6 / trial.duration_s for trial in behind)
        yield (
            f"The client fell behind on {name} (a tenth of the requests left {late_ms:.1f} ms late "
            f"or more, and it was {busy:.0%} busy), and that counts in the latencies; lower the "
            "load, or give the client a core of its own."
        )
    if any(trial.wrong_length(cases[trial.case].workload) for trial in trials):
        yield (
            f"{name} gave other numbers of tokens than were asked for, so it may lack ignore_eos; "
            "compare its figures per token, not per request."
        )
    if any(trial.counters.get("estimated_counts") for trial in trials):
        yield f"{name} reports no token counts, so they are estimated from its text and chunks."
    for trial in trials:
        case, cached = cases[trial.case], trial.counters.get("cached_prompt_tokens", 0)
        meant = case.workload.shares_prefixes or not case.settings.measure.reset_prefix_cache
        # These find their own prompt there, or a template's.
        meant |= bool(
            trial.counters.get("preemptions") or case.settings.sampling.needs() & _SHARING
        )
        if not meant and cached > case.workload.prompt_tokens / 2:
            yield f"{name} found most prompts in its prefix cache, so its TTFT is misleadingly low."


def _beside_the_verdict(result: Result, summary: Summary) -> Iterator[str]:
    if any(block.interleave == "trials" for block in result.blocks):
        for target in result.targets:
            if (can := result.can_of(target)).steps_when_told and not can.takes_turns:
                yield (
                    f"{target.name} cannot pause between steps, so the sides alternated "
                    "whole trials, which cancels less noise; expect to need a larger --budget."
                )
    for metric in summary.metrics:
        ungated = not metric.gated and metric.name in result.shown_metrics
        ungated &= not metric.margin  # a scenario with a wider one is there for one feature
        margin = result.margin_of(metric.case, metric.name)
        if ungated and metric.interval and metric.interval[1] < 1 / (1 + margin):
            where = f" at {metric.case}" if len(result.cases) > 1 else ""
            yield (
                f"{metric.name}{where} is worse by more than the margin, but is not gated; "
                "to gate it, add it to gate.metrics."
            )
    if any(c.status == "failed" and c.target == result.targets[0].name for c in summary.checks):
        yield (
            "The baseline does not repeat its own outputs, so the candidate is held only "
            "to those that it does repeat."
        )


def _of_stopping(result: Result, summary: Summary) -> Iterator[str]:
    rule, standings = rule_of(result), standings_of(result, summary)
    thin = {name: each.steps or 0 for name, each in standings.items() if rule.lacks_steps(each)}
    if thin and summary.verdict == "pass":
        which = f"The case {min(thin)}" if len(thin) == 1 else f"{len(thin)} cases"
        least = max(rule.least_steps(standings[name]) for name in thin)
        steps = ("at most " if len(thin) > 1 else "") + str(max(thin.values()))
        yield (
            f"{which} passed on {steps} engine steps, and could have missed a rare pause; "
            f"raise --budget to allow {least:,}."
        )
    if summary.budget_needed_s:
        unclear = [doubt.estimate for doubt in rule.doubts(standings)]
        yield from _of_budget(result, unclear, summary.budget_needed_s)


def _of_budget(result: Result, unclear: Sequence[Estimate], needed_s: int) -> Iterator[str]:
    bounds = [estimate.interval for estimate in unclear if estimate.interval]
    if len(bounds) == len(unclear):
        widest = max(math.sqrt(high / low) - 1 for low, high in bounds)
        reached = f"at a resolution of ±{widest:.1%}"
    elif min(len(estimate.seen.ratios) for estimate in unclear) < sequential.FIRST_LOOK:
        reached = "before there were launches enough for an interval"
    else:
        reached = "before enough requests had met the latency targets"
    what = "time" if result.gate and result.gate.time_limit_s else "budget"
    yield f"The {what} ended {reached}; {budget_advice(result, needed_s)}."
    cores = result.host.cores
    threads = [launch.threads or 0 for launch in result.launches if launch.device == "cpu"]
    if 1 < cores <= max(threads, default=0):
        yield (
            f"The engines use all {cores} cores, so anything else that runs stalls them; "
            f"leaving one free, with OMP_NUM_THREADS={cores - 1}, may cut the noise a lot."
        )
