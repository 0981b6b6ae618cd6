"""A result in words: the answer first, then how it was measured."""

from collections.abc import Callable, Iterator

from abreast.report import images, serving, speculation, text, verdict
from abreast.report.tables import by_candidate
from abreast.results.excuses import counts
from abreast.results.schema import CaseRecord, MetricSummary, Result
from abreast.system.text import counted
from abreast.worker.engine import Sampling

_HISTORIES = {
    "other": ", after {} other requests",
    "same": ", after the very same requests (a best case)",
}


def headlines(result: Result) -> Iterator[str]:
    """One sentence for each candidate, on the suite's first metric."""
    if result.status != "complete":
        state = "unfinished" if result.status == "running" else result.status
        yield f"Partial result ({state}), from {counted(len(result.trials), 'trial')}."
    for target in dict.fromkeys(check.target for check in result.summary.checks if counts(check)):
        yield f"WRONG OUTPUTS from {target}."
    yield from serving.capacities(result)
    yield from speculation.crossover_sentence(result)
    for metrics in by_candidate(result).values():
        headline = _headline([metric for metric in metrics if metric.name == metrics[0].name])
        yield f"Unpaired: {headline}" if result.unpaired else headline


def _headline(cases: list[MetricSummary]) -> str:
    first = cases[0]
    title = text.metric_title(first.name)
    over = f" over {len(cases)} cases" if len(cases) > 1 else ""
    if not any(case.speedup for case in cases):
        span = _span([case.baseline for case in cases], text.number)
        return f"{first.baseline_target}: {title} is {span} {first.unit}{over}."
    span = _span([case.speedup for case in cases if case.speedup], text.times)
    claim = f"{first.candidate_target} is {span} as fast as {first.baseline_target} in {title}"
    if over:
        return f"{claim}{over}."
    if first.interval is None:
        return f"{claim} (one round, so the noise is unknown)."
    doubt = ", so this may be noise" if first.verdict == "inconclusive" else ""
    return f"{claim} (95% interval {text.interval(first.interval)}{doubt})."


def _span(values: list[float], show: Callable[[float], str]) -> str:
    return " to ".join(dict.fromkeys([show(min(values)), show(max(values))]))


def workloads(result: Result) -> list[str]:
    """One sentence for each case, or one for all if they share their work."""
    sentences = {case.name: _workload(case) for case in result.cases}
    if len(set(sentences.values())) == 1:
        return [sentences[result.cases[0].name]]
    return [f"{name}: {sentence}" for name, sentence in sentences.items()]


def _workload(case: CaseRecord) -> str:
    workload, wanted, sampling = case.workload, case.settings.workload, case.settings.sampling
    if not workload.requests:
        return f"Timed by {workload.dataset or 'pytest-benchmark'}."
    if case.image:
        return f"{images.workload(case)}, {_sampling(sampling)}."
    scale = wanted.output_scale
    scaled = scale != 1 and workload.rows and not wanted.output_len
    cut = wanted.input_scale != 1 and workload.rows
    late = [f"{len(request.prompt):,}" for request in workload.requests if request.after_tokens]
    return (
        f"{case.model}, {counted(len(workload.requests), 'request')} from {workload.dataset} "
        f"(seed {wanted.seed}): {workload.prompt_tokens:,} prompt and "
        f"{workload.output_tokens * sampling.width:,} output tokens"
        + (f" (prompts cut to their last {text.percent(wanted.input_scale)})" if cut else "")
        + (f" (output lengths scaled by {scale:g})" if scaled else "")
        + (f", with prompts of {' and '.join(late)} tokens arriving late" if late else "")
        + (f", sharing prefixes of {wanted.prefix_len:,} tokens" if wanted.prefix_len else "")
        + (f", in conversations of {wanted.turns} turns" if wanted.turns > 1 else "")
        + _arrivals(case)
        + (f", {wanted.concurrency} at a time" if wanted.concurrency else "")
        + _HISTORIES.get(wanted.history, "").format(len(workload.history))
        + f", {_sampling(sampling)}."
    )


def _arrivals(case: CaseRecord) -> str:
    wanted = case.settings.workload
    if not wanted.request_rate:
        return f", at the trace's times scaled by {wanted.time_scale:g}" * case.workload.is_timed
    ramp = f" going to {wanted.ramp_to:g}" if wanted.ramp_to else ""
    kinds: dict[object, str] = {1: "Poisson", "inf": "evenly"}
    kind = kinds.get(wanted.burstiness, f"gamma, burstiness {wanted.burstiness}")
    return f", arriving at {wanted.request_rate:g}{ramp} a second ({kind})"


def _sampling(sampling: Sampling) -> str:
    shown = sampling.needs() | (
        {"temperature", "top_p", "top_k"} if sampling.temperature else set()
    )
    pairs = text.pairs({name: value for name, value in vars(sampling).items() if name in shown})
    return pairs if sampling.temperature or sampling.beam_width else f"greedy, {pairs}".strip(", ")


def method(result: Result) -> Iterator[str]:
    yield from workloads(result)
    if result.gate:
        yield from verdict.method(result)
    elif result.summary.loads:
        yield (
            "Every target gets the same arrivals, and latency counts from when a request was due. "
            "A failed request adds no tokens, and ranks as the slowest."
        )
    elif result.cases[0].workload.requests:
        yield from _rounds(result)
    yield from environment(result)


def _rounds(result: Result) -> Iterator[str]:
    rounds = _span([metric.rounds for metric in result.summary.metrics] or [0], str)
    resets = all(case.settings.measure.reset_prefix_cache for case in result.cases)
    late = any(request.after_tokens for case in result.cases for request in case.workload.requests)
    late = late or any(case.settings.workload.concurrency for case in result.cases)
    when = "at the same points of its output" if late else "all at once"
    turns = len(result.targets) == 2 and all(case.settings.measure.turns for case in result.cases)
    yield (
        f"Rounds: {rounds}. In each, every target gets the same token ids, {when}, and "
        "generates the same number of tokens while the others are stopped. "
        + ("They take turns between engine steps, each on its own clock. " if turns else "")
        + ("Prefix caches are reset before each trial." if resets else "Prefix caches are kept.")
    )
    yield (
        "Figures are geometric means ± the standard deviation between rounds. The interval is "
        "Student's, on the rounds' ratios; it does not cover differences between launches."
    )


def environment(result: Result) -> Iterator[str]:
    host = result.host
    rest = f"{text.size(host.memory_bytes)}, {'; '.join(host.gpus) or 'no GPU'}, "
    known = rest if host.memory_bytes else ""  # an imported file does not say
    yield (
        f"{host.processor}, {counted(host.cores, 'core')}, {known}{host.system}. "
        f"abreast {result.abreast_version}, {result.started}."
    )
    for case in result.cases:
        if node := case.host:
            gpus = "; ".join(node.gpus) or "no GPU"
            cores = counted(node.cores, "core")
            yield f"{case.name} ran on a node: {node.processor}, {cores}, {gpus}."
    texts = {target.name: target.text for target in result.targets}
    baseline = result.targets[0].name
    descriptions = (
        f"{texts.get(launch.target, launch.target)}: Python {launch.python}, "
        + "".join(f"{name} {version}, " for name, version in launch.packages.items())
        + (f"commit {launch.commit}, " if launch.commit else "")
        + (f"sources {launch.source_digest}, " if launch.source_digest else "")
        + (f"{counted(launch.threads, 'thread')}, " if launch.threads else "")
        + f"with {text.pairs(launch.settings) or 'no settings'}."
        for launch in sorted(result.launches, key=lambda launch: launch.target != baseline)
    )
    yield from dict.fromkeys(descriptions)
