"""What was run, and on what."""

from collections.abc import Iterator

from abreast.report import text
from abreast.results.result import CaseRecord, Result
from abreast.system.dotted import flatten
from abreast.system.text import counted
from abreast.worker.engine import Sampling

_HISTORIES = {
    "other": ", after {} other requests",
    "same": ", after the very same requests (a best case)",
}

_LONGEST_SETUP = 60  # characters; a longer one goes by the name of its first case


def workloads(result: Result) -> list[str]:
    """Returns a sentence for each case, or one for all if they share their work."""
    cases = result.timed_cases if result.has_scenarios else result.cases
    sentences = {case.name: _workload(case) for case in cases}
    if len(set(sentences.values())) == 1:
        return [sentences[cases[0].name]]
    return [f"{name}: {sentence}" for name, sentence in sentences.items()]


def _workload(case: CaseRecord) -> str:
    workload, wanted, sampling = case.workload, case.settings.workload, case.settings.sampling
    if case.kind == "figures":
        return f"Timed by {workload.dataset or 'pytest-benchmark'}."
    if case.kind == "image":
        return f"{_images(case)}, {_sampling(sampling)}."
    scale = wanted.output_scale
    scaled = scale != 1 and workload.rows and not wanted.output_len
    cut = wanted.input_scale != 1 and workload.rows
    own = " or ".join(sorted(workload.own_settings))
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
        + f", {_sampling(sampling)}"
        + (f" where a request has no {own} of its own." if own else ".")
    )


def _arrivals(case: CaseRecord) -> str:
    wanted = case.settings.workload
    if not wanted.request_rate:
        scaled = f" multiplied by {wanted.time_scale:g}" * (wanted.time_scale != 1)
        return f", at the file's own times{scaled}" * case.workload.is_timed
    ramp = f" going to {wanted.ramp_to:g}" if wanted.ramp_to else ""
    kinds: dict[object, str] = {1: "Poisson", "inf": "evenly"}
    kind = kinds.get(wanted.burstiness, f"gamma, burstiness {wanted.burstiness}")
    return f", arriving at {wanted.request_rate:g}{ramp} a second ({kind})"


def _sampling(sampling: Sampling) -> str:
    always = {"temperature", "top_p", "top_k"} if sampling.temperature else set()
    shown = sampling.needs() | always
    pairs = text.pairs({name: value for name, value in vars(sampling).items() if name in shown})
    return pairs if sampling.temperature or sampling.beam_width else f"greedy, {pairs}".strip(", ")


def environment(result: Result) -> Iterator[str]:
    """Yields the machine, and the versions and settings of each distinct launch."""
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


def _images(case: CaseRecord) -> str:
    assert case.image
    image, requests = case.image, case.workload.requests
    cut = requests[0].max_tokens < image.grid**2
    return (
        f"{case.model}, {counted(len(requests), 'image')} of "
        f"{image.grid} by {image.grid} codes"
        + (f" (only the first {requests[0].max_tokens} are generated)" if cut else "")
        + (f", guidance {image.cfg_scale:g}" if image.cfg_scale > 1 else ", no guidance")
    )


def setups(result: Result) -> dict[str, str]:
    """Returns the words that follow a target's name in each case: the options that cases vary."""
    tables = {c.name: {"model": c.model} | flatten(c.settings.options) for c in result.cases}
    first = tables[result.cases[0].name]
    varied = {k for each in tables.values() for k in each | first if each.get(k) != first.get(k)}
    words = {
        name: "".join(f", {k.split('.', 1)[-1]}={v}" for k, v in table.items() if k in varied)
        for name, table in tables.items()
    }
    if max(map(len, words.values())) <= _LONGEST_SETUP:
        return words
    first_case = {setup: name for name, setup in reversed(words.items())}
    return {name: f", as for {first_case[setup]}" for name, setup in words.items()}
