"""The report of a run or an import: the speed-up first, then the outputs and the method."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import product
from statistics import fmean

from abreast.analysis.explanations import has_memory
from abreast.analysis.outputs import did_other_work
from abreast.kinds import KINDS
from abreast.report import conversations, features, method, output_checks, quality, ranking, text
from abreast.report.blocks import (
    Bullets,
    Command,
    Folded,
    Heading,
    Paragraph,
    Plot,
    ReportBlock,
    Table,
    Warnings,
)
from abreast.report.headline import headline
from abreast.results.findings import FAILURES, MATCHES, MEASURED, REPEATS
from abreast.results.records import Launch, Trial, unlike_lengths
from abreast.results.result import Result
from abreast.results.summary import MetricSummary
from abreast.results.workload import LENGTHS
from abreast.system.text import counted, percent


def blocks(result: Result) -> Iterator[ReportBlock]:
    """Yields the whole report."""
    if result.gate:  # two files, given to `compare`
        yield Heading(headline(result), verdict=result.summary.verdict)
        yield from map(Paragraph, _beside_the_margin(result))
    else:
        yield Heading(result.suite, 2, verdict="" if result.status == "complete" else "error")
    yield from (Paragraph(lead=sentence) for sentence in _headlines(result))
    yield from quality.beside_speed(result)
    yield from ranking.blocks(result)
    checks_pass = all(c.status != "failed" for c in result.summary.checks)
    if _is_all_ranked(result) and checks_pass:
        yield Folded("Every figure", list(_tables(result)), on_terminal=False)
    else:
        yield from _tables(result)
    yield from output_checks.failures(result)
    yield from output_checks.differences(result)
    yield Plot(text.PLOTS[text.plot_kind(result)])
    yield Warnings(Heading("Warnings"), text.warnings(result))
    yield Heading("How it was measured")
    yield _launches_table(result)
    workloads = method.workloads(result)
    shown = 1 if len(result.cases) > text.MANY_CASES else text.MANY_CASES
    fine_print = [*workloads[shown:], *_rounds(result), *method.environment(result)]
    yield Bullets(workloads[:shown], fine_print)
    yield Command(result.command)


def _is_all_ranked(result: Result) -> bool:
    return sum(len(each.configurations) for each in result.summary.rankings) == len(result.cases)


def _tables(result: Result) -> Iterator[ReportBlock]:
    yield from features.load_tables(result)
    if of_images := list(features.image_tables(result)):
        yield from of_images
    elif len(result.targets) > 1 or not result.summary.loads:
        yield from _speed_tables(result)
    yield from conversations.blocks(result)
    yield from features.speculation_tables(result)
    yield _outputs_table(result)


def _beside_the_margin(result: Result) -> Iterator[str]:
    if result.trials and all(metric.speedup is None for metric in result.summary.metrics):
        return
    least = 1 / (1 + result.margin)
    worse = (m for m in text.shown_metrics(result) if m.speedup is not None and m.speedup < least)
    names = ", ".join(dict.fromkeys(text.metric_title(metric.name) for metric in worse))
    yield f"Worse by more than the margin of {percent(result.margin)}: {names or 'nothing'}."


def _headlines(result: Result) -> Iterator[str]:
    """Yields a sentence for each candidate, on the suite's first metric."""
    if result.status != "complete":
        trials = counted(len(result.trials), "trial")
        yield f"Partial result ({text.status(result)}), from {trials}."
    wrong = (check for check in result.summary.checks if check.counts and check.name != FAILURES)
    for target in dict.fromkeys(check.target for check in wrong):
        yield f"WRONG OUTPUTS from {target}."
    yield from features.capacities(result)
    yield from features.crossover_sentence(result)
    if did_other_work(result.summary.checks) or _is_all_ranked(result):  # its speed is no news
        return
    yield from (unlike := list(_unlike_work(result)))
    for metrics in text.by_candidate(result).values():
        if unlike and not any(metric.speedup for metric in metrics):
            continue
        headline = _headline([metric for metric in metrics if metric.name == metrics[0].name])
        label = "Unpaired: " if result.unpaired else text.caveat(result)
        yield label + headline


def _unlike_work(result: Result) -> Iterator[str]:
    """Only imported runs can differ so."""
    baseline, *candidates = (target.name for target in result.targets)
    for case, other in product(result.cases if result.unpaired else (), candidates):
        firsts = [t for name in (baseline, other) for t in result.trials_of(case.name, name)[:1]]
        ours, theirs = (trial.counters for trial in firsts) if firsts[1:] else ({}, {})
        if names := unlike_lengths(ours, theirs):
            old, new = (
                " and ".join(f"{counts[name]:,} {LENGTHS[name]}" for name in names)
                for counts in (ours, theirs)
            )
            yield (
                f"The work differs{text.where(result, case.name)}, so no ratio is given: a request "
                f"had {old} tokens in {baseline}, and {new} tokens in {other}."
            )


def _headline(rows: list[MetricSummary]) -> str:
    """Returns a sentence on one metric of one pair of targets, which has a row for each case."""
    first = rows[0]
    title = text.metric_title(first.name)
    over = f" over {len(rows)} cases" if len(rows) > 1 else ""
    if not any(row.speedup for row in rows):
        span = _span([row.baseline for row in rows], text.number)
        return f"{first.baseline_target}: {title} is {span} {first.unit}{over}."
    span = _span([row.speedup for row in rows if row.speedup], text.times)
    claim = f"{first.candidate_target} is {span} as fast as {first.baseline_target} in {title}"
    if over:
        return f"{claim}{over}."
    if first.interval is None:
        why = "one round, so the noise is unknown" if first.rounds == 1 else "with no interval"
        return f"{claim} ({why})."
    doubt = ", so this may be noise" if first.verdict == "inconclusive" else ""
    return f"{claim} (95% interval {text.interval(first.interval)}{doubt})."


def _span(values: list[float], show: Callable[[float], str]) -> str:
    return " to ".join(dict.fromkeys([show(min(values)), show(max(values))]))


def _rounds(result: Result) -> Iterator[str]:
    if launches := max((each.launches for each in result.summary.rankings), default=1) - 1:
        yield (
            f"Each configuration was launched {launches + 1} times, in passes that went through "
            "the matrix forwards and backwards. A ranking's intervals take the launch as their "
            "unit, and assume that all configurations are about equally noisy."
        )
    if result.summary.loads:
        yield (
            "Every target gets the same arrivals, and latency counts from when a request was due. "
            "A failed request adds no tokens, and ranks as the slowest."
        )
    if result.summary.loads or not KINDS[result.main.kind].has_outputs or _is_all_ranked(result):
        return
    rounds = _span([metric.rounds for metric in result.summary.metrics] or [0], str)
    resets = all(case.settings.measure.reset_prefix_cache for case in result.cases)
    late = any(request.after_tokens for case in result.cases for request in case.workload.requests)
    late = late or any(case.settings.workload.concurrency for case in result.cases)
    when = "at the same points of its output" if late else "all at once"
    work = "token ids, {}, and generates the same number of tokens"
    work = work if KINDS[result.main.kind].has_tokens else "texts, {}, and answers them"
    abreast = {trial.case for trial in result.trials if "turns" in trial.counters}
    timed = len({trial.case for trial in result.trials})
    who = "They" if len(abreast) == timed else f"In {len(abreast)} of {timed} cases, they"
    yield (
        f"Rounds: {rounds}. In each, every target gets the same {work.format(when)} while the "
        "others are stopped. "
        + (f"{who} take turns between engine steps, each on its own clock. " if abreast else "")
        + ("Prefix caches are reset before each trial." if resets else "Prefix caches are kept.")
    )
    yield (
        "Figures are geometric means ± the standard deviation between rounds. The interval is "
        "Student's, on the rounds' ratios; it does not cover differences between launches."
    )


def _speed_tables(result: Result) -> Iterator[Table]:
    baseline = result.targets[0].name
    for candidate, metrics in text.by_candidate(result).items():
        if len(result.cases) > text.MANY_CASES:
            yield text.overview(metrics, {"95% interval": lambda m: text.interval(m.interval)})
            continue
        rows = [
            [
                metric.case,
                text.metric_heading(metric.name, metric),
                text.with_spread(metric.baseline, metric.baseline_spread),
                text.with_spread(metric.candidate, metric.candidate_spread),
                text.times(metric.speedup) if metric.speedup else "-",
                text.interval(metric.interval),
            ]
            for metric in metrics
        ]
        if candidate is None:
            table = Table(["Case", "Metric", baseline], [row[:3] for row in rows], 2)
        else:
            sides = [f"Baseline: {baseline}", f"Candidate: {candidate}"]
            table = Table(["Case", "Metric", *sides, "Speed-up", "95% interval"], rows, 2)
        yield text.without_lone_case(result, table)


def _outputs_table(result: Result) -> Table:
    words = {
        REPEATS: {"passed": "repeats itself", "failed": "DOES NOT repeat itself"},
        MATCHES: {"passed": "matches", "failed": "DIFFERS"},
        MEASURED: {"skipped": "not measured"},
    }
    rows = []
    for check in result.summary.checks:
        answer = words.get(check.name, {}).get(check.status, f"{check.name} {check.status}")
        rows.append([check.case, check.target, f"{answer}: {check.detail}"])
    if len(result.cases) > text.MANY_CASES:  # only a failure keeps a row of its own
        checks = result.summary.checks
        rows = [
            row
            for row, c in zip(rows, checks, strict=True)
            if c.status == "failed" or c.name == MEASURED
        ]
        alike = Counter(
            (c.target, c.name, c.status)
            for c in checks
            if c.status != "failed" and c.name != MEASURED
        )
        for (target, name, status), count in alike.items():
            answer = words.get(name, {}).get(status, f"{name} {status}")
            rows.append([f"{count} of {len(result.cases)}", target, answer])
    return text.without_lone_case(result, Table(["Case", "Target", "Outputs"], rows, 3))


def _launches_table(result: Result) -> Table:
    """Returns what the speed figures leave out. Launches that are set up alike share a row."""
    trials, warmups = defaultdict[int, list[Trial]](list), defaultdict[int, float](float)
    for trial in result.trials:
        trials[trial.launch].append(trial)
    for warmup in result.warmups:
        warmups[warmup.launch] += warmup.duration_s
    names = method.setups(result)
    alike = defaultdict[tuple[str, ...], list[Launch]](list)
    for launch in result.launches:
        setup = names[own[0].case] if (own := trials[launch.id]) else ""
        device = [launch.device_name or launch.device, launch.settings.get("dtype")]
        device.append("emulated" if launch.emulated else None)
        where = ", ".join(map(str, filter(None, device)))
        alike[launch.target + setup, launch.version or "-", where].append(launch)
    rows = [
        [
            *words,
            _mean_time([launch.startup_s for launch in launches]),
            _mean_time([warmups[launch.id] for launch in launches]),
            _peak_memory([trial for launch in launches for trial in trials[launch.id]]),
        ]
        for words, launches in alike.items()
    ]
    return Table(["Target", "Version", "Device", "Start-up", "Warm-up", "Peak memory"], rows, 3)


def _mean_time(seconds: list[float]) -> str:
    return f"{fmean(seconds):.1f} s" if any(seconds) else "-"


def _peak_memory(trials: list[Trial]) -> str:
    seen = trials and has_memory(trials[0])
    memory = text.size(max(trial.peak_memory_bytes for trial in trials)) if seen else "-"
    if on_device := max((trial.peak_device_memory_bytes or 0 for trial in trials), default=0):
        memory += f" + {text.size(on_device)} on the GPU"
    return memory
