"""`long-context`: one prompt for each length at which engines change how they work."""

from statistics import fmean

from abreast.checks import numerics
from abreast.checks.judge import OWN_TOP
from abreast.checks.outcome import Outcome, Violation, failed
from abreast.checks.under_test import EngineUnderTest
from abreast.errors import Unsupported
from abreast.model.checkpoint import sliding_window
from abreast.results.findings import Answers, Probe, paired

_FIRST_EDGE = 256
_BEFORE, _OUTPUT = 8, 24  # tokens: decoding starts so far before an edge, and goes on for so many
_NEEDLE, _CUE = 32, 8
_GROWTH = 3  # of the time, from one length to its double
_ROOM = 2.5  # over the limit of `divergence`, for the mean of a single short output
_KL_ROOM = 10  # likewise, over quality.max_kl


def probes(engine: EngineUnderTest) -> list[Probe]:
    """Returns prompts that decode across each edge, and then one that is past them all.

    Each ends as a passage at its start begins, so that the output depends on the whole context.
    """
    if engine.reach < _FIRST_EDGE + _OUTPUT:
        raise Unsupported(f"the context holds only {engine.reach} tokens")
    edges = {_FIRST_EDGE << power for power in range(engine.reach.bit_length())}
    # The last prompt takes the place of a power of two that is close to it.
    edges = {edge for edge in edges if edge * 1.5 <= engine.reach}
    budget = engine.launch.settings.get("max_num_batched_tokens")
    others = filter(None, (sliding_window(engine.case.checkpoint), budget))
    edges |= {edge for edge in others if _FIRST_EDGE < edge <= engine.reach / 1.5}
    prompts, made = engine.prompts("long-context"), []
    for length in [*sorted(edge - _BEFORE for edge in edges), engine.reach - _OUTPUT]:
        needle = prompts.text(_NEEDLE)
        prompt = needle + prompts.long_text(length - _NEEDLE - _CUE) + needle[:_CUE]
        made.append(prompts.probe(prompt, _OUTPUT, logprobs=OWN_TOP))
    return made


def test(engine: EngineUnderTest, probes: list[Probe]) -> Outcome:
    """Fails if an output is wrong, or its mean error is several times the floor."""
    judge, is_listed = numerics.referee(engine), probes[0].logprobs is not None
    if engine.judge.quantisation and not is_listed:
        raise Unsupported("a quantised engine is judged by log-probabilities, and it gives none")
    answers, why = _within_the_time(engine, probes)
    probes = probes[: len(answers)]
    pairs = paired(probes, answers)
    rules = {"once", "vocabulary", *([] if engine.judge.quantisation else ["token"])}
    if breach := engine.breach(probes, answers, rules):
        return breach
    if is_listed and (breach := numerics.unlisted(pairs)):
        return breach
    longest = len(probes[-1].prompt) + probes[-1].max_tokens
    passed = Outcome("passed", f"the longest context tried has {longest:,} tokens ({why})")
    if not is_listed:
        return passed
    if engine.judge.quantisation:
        return _of_quality(engine, probes, numerics.kl_of(judge, pairs)) or passed
    most = _ROOM * numerics.limit(judge)
    errors = numerics.errors_of(judge, pairs, own_floor=False)
    for request, pair in enumerate(pairs):
        if errors[request].ratio > most:  # some texts magnify rounding
            [errors[request]] = numerics.errors_of(judge, [pair], own_floor=True)
        if (found := errors[request]).ratio > most:
            problem = (
                f"after {found.start:,} tokens, the mean error is {fmean(found.given):.2g}, which "
                f"is {found.ratio:,.1f} times the floor, with {most:g} allowed"
            )
            outcome = failed(Violation("divergence", problem, request=request, size=found.ratio))
            passed = outcome.after(passed if passed.violations else None)
    return passed._replace(errors=[numerics.band([each], range(1 << 62)) for each in errors])


def _within_the_time(engine: EngineUnderTest, probes: list[Probe]) -> tuple[Answers, str]:
    """Returns the answers to the first probes, and why it went no further."""
    settings, answers, began_s = engine.case.settings.checks, Answers(), engine.busy_s
    for probe in probes:
        before_s = engine.busy_s
        try:
            answers += engine.generate([probe])
        except Unsupported:
            if not answers:
                raise
            return answers, f"it refuses a prompt of {len(probe.prompt):,}"
        next_s = _GROWTH * (engine.busy_s - before_s)
        if probe is not probes[-1] and engine.busy_s - began_s + next_s > settings.context_time:
            return answers, f"checks.context_time allows {settings.context_time:g} s"
    if engine.reach < engine.longest_context:
        return answers, "the model or the engine's options allow no more"
    return answers, "checks.longest_context allows no more"


def _of_quality(engine: EngineUnderTest, probes: list[Probe], found: list[float]) -> Outcome | None:
    most = _KL_ROOM * engine.case.settings.quality.max_kl
    for request, (probe, divergence) in enumerate(zip(probes, found, strict=True)):
        if divergence > most:
            problem = (
                f"after {len(probe.prompt):,} tokens, the KL divergence is {divergence:.2g}, and "
                f"with {engine.judge.quantisation} it may be {most:g}"
            )
            return failed(Violation("divergence", problem, request=request, size=divergence))
    return None
