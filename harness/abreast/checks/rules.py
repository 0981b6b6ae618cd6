"""The contracts that hold for any one request, whatever ran beside it."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from abreast.checks.distribution import stop_ids
from abreast.checks.judge import Judge, Reading
from abreast.checks.outcome import Violation
from abreast.model.tokenizer import UNFINISHED, Vocabulary
from abreast.results.findings import Answer, Answers, Probe, paired
from abreast.results.records import first_difference

_NEED_THE_JUDGE = {"token", "logprob", "sum"}
HALF_A_CHARACTER = "half-a-character"  # as `text`, after a prompt that ends in one
RULES = frozenset(
    {
        "once",
        "beams",
        "vocabulary",
        "ending",
        "stop-in-prompt",
        "text",
        "template",
        *_NEED_THE_JUDGE,
    }
)


def violations(
    judge: Judge, probes: Sequence[Probe], answers: Answers, rules: Collection[str] = RULES
) -> list[Violation]:
    """Returns, for each answer, the first breach of each rule."""
    pairs = paired(probes, answers)
    readings: list[list[Reading]] = [[] for _ in pairs]
    if judged := _NEED_THE_JUDGE.intersection(rules):
        judge.look_again(
            pair
            for pair, read in zip(pairs, judge.read(pairs), strict=True)
            if read and any(each.rule in judged for each in _breaches(*pair, read, judge))
        )
        readings = judge.read(pairs)
    found, remaining = [], iter(readings)
    for request, (probe, samples) in enumerate(zip(probes, answers, strict=True)):
        found += [replace(each, request=request) for each in _whole(probe, samples, judge)]
        for answer in samples:
            breaches = _breaches(probe, answer, next(remaining), judge)
            found += [located(each, request, probe, answer, judge.vocabulary) for each in breaches]
    return [violation for violation in found if violation.rule in rules]


def _breaches(probe: Probe, answer: Answer, read: list[Reading], judge: Judge) -> list[Violation]:
    rules = (
        _tokens(probe, answer, read, judge),
        _logprobs(probe, answer, read, judge),
        _sum(answer, read),
        _ending(probe, answer, judge.vocabulary),
        _text_agrees(probe, answer, judge.vocabulary),
    )
    return [first for rule in rules if (first := next(rule, None))]


def located(
    violation: Violation, request: int, probe: Probe, answer: Answer, vocabulary: Vocabulary
) -> Violation:
    """Returns the violation with its request, its token in context, and what was given."""
    at, context = violation.position, None
    if at is not None and at < len(answer.token_ids) and violation.rule != "vocabulary":
        before = [*probe.prompt, *answer.token_ids[:at]][-12:]
        context = f"{vocabulary.show(before)} then {vocabulary.show([answer.token_ids[at]])}"
    # Only the first wrong token is reported, so all the later ones are part of that fault.
    ids = (
        answer.token_ids if at is None or violation.rule == "token" else answer.token_ids[: at + 1]
    )
    way = violation.way or (at, *ids)
    return replace(violation, request=request, context=context, way=way)


def _whole(probe: Probe, answers: list[Answer], judge: Judge) -> Iterator[Violation]:
    if [answer.index for answer in answers] != list(range(probe.width)):
        given = [answer.index for answer in answers]
        yield Violation(
            "once",
            f"it asked for {probe.width} output(s), and got those of {given}",
            way=tuple(given),
        )
    for count in {a.prompt_tokens for a in answers if probe.image_chat} - {None, len(probe.prompt)}:
        made = f"its images and its text became {count} tokens"
        yield Violation(
            "template", f"{made}, where transformers makes {len(probe.prompt)}", way=count
        )
    if probe.beam_width:
        if len({tuple(answer.token_ids) for answer in answers}) < len(answers):
            yield Violation("beams", "two of its beams are the same")
        # Engines differ on how to weigh lengths, and on whether a last end-of-sequence counts.
        eos_ids = judge.vocabulary.eos_ids
        alike = [a for a in answers if a.token_ids and a.token_ids[-1] not in eos_ids]
        sums = [a.cumulative_logprob or 0 for a in alike if len(a.token_ids) == probe.max_tokens]
        if sums != sorted(sums, reverse=True):
            listed = ", ".join(f"{each:.3f}" for each in sums)
            yield Violation("beams", f"its beams are not in order of their scores ({listed})")


def _tokens(probe: Probe, answer: Answer, read: list[Reading], judge: Judge) -> Iterator[Violation]:
    show = judge.vocabulary.show
    for position, token in enumerate(answer.token_ids):
        if not 0 <= token < judge.vocabulary.size:
            yield Violation("vocabulary", f"{token} is not a token of this model", position)
    for position, (token, reading) in enumerate(zip(answer.token_ids, read, strict=False)):
        if reading.allowed:
            continue
        if not math.isfinite(reading.shortfall):
            yield Violation(
                "token", f"it gave {show([token])}, which its settings forbid", position
            )
            continue
        why = "which the filters leave out" if probe.temperature else "which is no near tie"
        yield Violation(
            "token",
            f"it gave {show([token])} (probability {math.exp(reading.logprob):.3g}), {why}: the "
            f"likeliest under its settings is {show([reading.best])} "
            f"({math.exp(reading.best_logprob):.3g}), and it falls short by "
            f"{reading.shortfall:.3g} where rounding explains {reading.tolerance:.2g}",
            position,
        )


def _logprobs(
    probe: Probe, answer: Answer, read: list[Reading], judge: Judge
) -> Iterator[Violation]:
    if probe.logprobs is None:
        return
    given = answer.logprobs or []
    if len(given) != len(answer.token_ids):
        problem = f"it has {len(given)} log-probabilities for {len(answer.token_ids)} tokens"
        yield Violation("logprob", problem, min(len(given), len(answer.token_ids)))
    for position, value in enumerate(given):
        if value is None or not -math.inf < value <= 0:
            yield Violation("logprob", f"its token's log-probability is {value}", position)
        elif read and judge.reference:
            true, tolerance = read[position].logprob, read[position].tolerance
            if abs(value - true) > tolerance:
                problem = _apart("its token's log-probability", value, true, tolerance)
                yield Violation("logprob", problem, position, size=abs(value - true))
            else:
                judge.largest_error = max(judge.largest_error, abs(value - true))
            top = (answer.top_logprobs or [[]] * len(given))[position]
            if wrong := _wrong_top(top, read[position], probe.logprobs, judge):
                yield Violation("logprob", wrong, position)


def _wrong_top(
    given: list[tuple[int, float]], reading: Reading, count: int, judge: Judge
) -> str | None:
    true = reading.top
    if len(given) < min(count, len(true)):
        return f"it lists {len(given)} of the {count} likeliest tokens"
    tolerance, listed = reading.tolerance, dict(given)
    ranked = sorted(listed.values(), reverse=True)[:count]
    for token, value in true.items():
        name = f"the log-probability of {judge.vocabulary.show([token])}" if token in listed else ""
        if name and not abs(listed[token] - value) <= tolerance:
            return _apart(name, listed[token], value, tolerance)
        if not name and value > ranked[-1] + tolerance:
            return f"its likeliest tokens lack {judge.vocabulary.show([token])} ({value:.4f})"
    return None


def _sum(answer: Answer, read: list[Reading]) -> Iterator[Violation]:
    total = answer.cumulative_logprob
    if total is None:
        return
    if answer.logprobs:
        parts = math.fsum(v for v in answer.logprobs if v is not None and math.isfinite(v))
        if not math.isclose(total, parts, rel_tol=1e-5, abs_tol=1e-5):
            problem = f"its running sum is {total:,.4f}, and its tokens' add up to {parts:,.4f}"
            yield Violation("sum", problem, size=abs(total - parts))
    elif read:
        true = math.fsum(reading.logprob for reading in read)
        # Errors of both signs; and float32 has only so many digits for the sum itself.
        tolerance = read[0].tolerance * math.sqrt(len(read)) + 1e-6 * abs(true)
        if not abs(total - true) <= tolerance:
            yield Violation(
                "sum", _apart("its score", total, true, tolerance), size=abs(total - true)
            )


def _apart(what: str, given: float, true: float, tolerance: float) -> str:
    return (
        f"{what} is {given:,.5f} (probability {math.exp(min(given, 0)):.3g}) and the reference's "
        f"{true:,.5f} ({math.exp(true):.3g}), where rounding explains {tolerance:.2g}"
    )


def _ending(probe: Probe, answer: Answer, vocabulary: Vocabulary) -> Iterator[Violation]:
    ids, stops = answer.token_ids, stop_ids(probe, vocabulary.eos_ids)
    if len(ids) > probe.max_tokens:
        problem = f"it has {len(ids)} tokens, with max_tokens={probe.max_tokens}"
        yield Violation("ending", problem, probe.max_tokens)
    due = next((place + 1 for place, token in enumerate(ids) if token in stops), None)
    cause = "a stop token"
    if due and due <= probe.min_tokens:
        yield Violation("ending", f"{cause} came within min_tokens={probe.min_tokens}", due - 1)
    if (by_string := _stop_string_at(probe, ids, vocabulary)) and by_string < (due or math.inf):
        due, cause = by_string, "a stop string"
    if due and due < len(ids):
        yield Violation("ending", f"it went on for {len(ids) - due} token(s) after {cause}", due)
    if not due and len(ids) < probe.max_tokens:
        early = f"it ended after {len(ids)} of {probe.max_tokens} tokens"
        if _completes_prompts_stop(probe, ids, vocabulary):
            yield Violation("stop-in-prompt", f"{early}, at a stop string that began in the prompt")
        else:
            yield Violation("ending", f"{early}, with no cause")
    reason = "stop" if due else "length"
    if answer.finish_reason not in (None, reason) and due != probe.max_tokens:
        yield Violation("ending", f"its finish reason is {answer.finish_reason!r}, not {reason!r}")


def _stop_string_at(probe: Probe, ids: list[int], vocabulary: Vocabulary) -> int | None:
    """Returns how many tokens it takes to complete a stop string, after `min_tokens`."""
    old = ""
    for count in range(1, len(ids) + 1) if probe.stop else ():
        text = vocabulary.continuation(probe.prompt, ids[:count]).rstrip(UNFINISHED)
        new = any(stop in text[max(0, len(old) - len(stop) + 1) :] for stop in probe.stop)
        if new and count > probe.min_tokens:
            return count
        old = text
    return None


def _completes_prompts_stop(probe: Probe, ids: list[int], vocabulary: Vocabulary) -> bool:
    """Returns whether the last token completes a stop string, if the prompt is searched too."""
    if not (probe.stop and ids):
        return False
    old, new = (vocabulary.tokenizer.decode([*probe.prompt, *part]) for part in (ids[:-1], ids))
    return any(stop in new[max(0, len(old) - len(stop) + 1) :] for stop in probe.stop)


def _text_agrees(probe: Probe, answer: Answer, vocabulary: Vocabulary) -> Iterator[Violation]:
    ids, text = answer.token_ids, answer.text
    if text is None or not ids or not vocabulary.has_text or max(ids) >= vocabulary.size:
        return
    said = ids[:-1] if ids[-1] in stop_ids(probe, vocabulary.eos_ids) else ids
    whole, rule = vocabulary.continuation(probe.prompt, said), "text"
    if _stop_string_at(probe, ids, vocabulary):
        cut = whole.startswith(text) and whole[len(text) :].startswith(probe.stop)
        right = cut and (probe.min_tokens > 0 or not any(stop in text for stop in probe.stop))
    elif vocabulary.tokenizer.decode(probe.prompt[-8:]).endswith(UNFINISHED):
        # The prompt ends inside a character, and engines differ on whose it is.
        forms = (*_decodings(probe.prompt, said, vocabulary), *_decodings((), said, vocabulary))
        right = text.strip(UNFINISHED) in {form.strip(UNFINISHED) for form in forms}
        rule = HALF_A_CHARACTER
    else:
        forms = tuple(_decodings(probe.prompt, said, vocabulary))
        right = text.removeprefix(" ") in {form.removeprefix(" ") for form in forms}
    if not right:
        after = "after a prompt that ends inside a character, " if rule == HALF_A_CHARACTER else ""
        at = max(0, (first_difference(whole, text) or 0) - 10)
        ours, theirs = (each[at : at + 40] for each in (whole, text))
        yield Violation(
            rule,
            f"{after}its text has {theirs!r} where its ids give {ours!r}",
            way=text[: at + 11] or "none",
        )


def _decodings(prompt: Sequence[int], ids: list[int], vocabulary: Vocabulary) -> Iterator[str]:
    """Yields the whole text, and what is left if half a character is held back."""
    for count in range(len(ids), -1, -1):
        yield (text := vocabulary.continuation(prompt, ids[:count]))
        if not text.endswith(UNFINISHED):
            return
        yield from (text[:-1], text.rstrip(UNFINISHED))
