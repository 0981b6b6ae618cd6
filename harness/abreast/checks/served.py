"""Judging the timed outputs of servers, which may tell no ids and may have had other prompts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from abreast.checks.judge import Judge
from abreast.checks.matching import match_outputs
from abreast.checks.outcome import Outcome
from abreast.checks.rules import violations
from abreast.checks.under_test import banning_eos
from abreast.model.tokenizer import UNFINISHED, ChatRejected, Tokenizer
from abreast.results.cases import CaseRecord
from abreast.results.findings import Answer, Probe
from abreast.results.records import Launch, Output, Trial
from abreast.worker.http.prompts import conversation

_OTHER_PROMPTS = "the server tokenised the prompts differently from the model's tokenizer"
_OTHER_SPLIT = "the server returns no token ids, and other tokens may give the same text"
_OTHER_MODEL = (
    "the reference finds the baseline's tokens wrong too; if it is another model, pass --model"
)


class Judged(NamedTuple):
    """An outcome, and the requests that it rests on."""

    probes: list[Probe]
    outcome: Outcome


def differing(old: Trial, new: Trial) -> int:
    """Returns how many outputs of two trials differ."""
    return sum(bool(a.difference(b)) for a, b in zip(old.outputs, new.outputs, strict=True))


def unjudged(old: Trial, new: Trial, reason: str) -> Outcome:
    """Returns the outcome of differences that nothing can tell from rounding."""
    detail = f"{differing(old, new):,} of {len(old.outputs):,} outputs differ, and are unjudged"
    return Outcome("skipped", f"{detail}, since {reason}", agreement="unjudged")


def judge_served(judge: Judge, case: CaseRecord, launch: Launch, old: Trial, new: Trial) -> Judged:
    """Returns how a candidate's trial agrees with a baseline's of the same prompts."""
    if not (probes := _as_received(judge.vocabulary.tokenizer, case, launch, new)):
        return Judged([], unjudged(old, new, _OTHER_PROMPTS))
    width, reasons = case.settings.sampling.width, Counter[str]()
    able = list[tuple[Probe, list[Answer], list[Answer]]]()
    for place, probe in enumerate(probes):
        ours, theirs = (trial.outputs[place * width :][:width] for trial in (old, new))
        if not any(output.error for output in (*ours, *theirs)):
            found = _comparable(judge, probe, ours, theirs, "bans_eos" in launch.features)
            if isinstance(found, str):
                reasons[found] += sum(map(bool, map(Output.difference, ours, theirs)))
            else:
                able.append(found)
    if reasons.total() == differing(old, new):
        return Judged([], unjudged(old, new, max(reasons, key=reasons.__getitem__)))
    asked, expected, actual = map(list, zip(*able, strict=True))
    outcome = match_outputs(judge, asked, expected, actual)
    if outcome.status == "failed" and outcome.agreement == "unjudged":
        return Judged([], unjudged(old, new, "the reference does not know these settings"))
    for reason, count in (+reasons).items() if outcome.status != "failed" else ():
        detail = f"{outcome.detail}; {count:,} more differ, and are unjudged, since {reason}"
        # With no seeds every output differs, and those that can be read are a sample of all.
        agreement = outcome.agreement if case.is_unseeded else "unjudged"
        outcome = outcome._replace(detail=detail, agreement=agreement)
    return Judged(asked, outcome)


def _as_received(
    tokenizer: Tokenizer, case: CaseRecord, launch: Launch, trial: Trial
) -> list[Probe]:
    """Returns the requests with the ids that the model saw, or none if those are not known."""
    probes, messages = case.golden(trial).probes, case.settings.sampling.chat_messages
    answered = [not output.error for output in trial.outputs[:: probes[0].width]]

    def is_as_counted(prompts: Sequence[Sequence[int]]) -> bool:
        counts = (len(prompt) for prompt, counts in zip(prompts, answered, strict=True) if counts)
        return sum(counts) == trial.counters.get("prompt_tokens")

    if any(request.logged for request in case.workload.requests):  # the server made their ids
        return probes if trial.salt is None and is_as_counted([p.prompt for p in probes]) else []
    if not (messages or "retokenizes" in launch.features):
        return probes
    texts = [tokenizer.decode(probe.prompt) for probe in probes]
    for prompts in _readings(tokenizer, texts, messages):
        if is_as_counted(prompts):
            pairs = zip(probes, prompts, strict=True)
            return [probe.but(prompt=tuple(prompt), chat_messages=0) for probe, prompt in pairs]
    return []


def _readings(tokenizer: Tokenizer, texts: list[str], messages: int) -> Iterator[list[list[int]]]:
    """Ollama applies a template unasked, so the server's own count of tokens has to choose."""
    yield list(map(tokenizer.encode, texts))
    try:
        yield [tokenizer.encode_chat(conversation(t, messages), template=True) for t in texts]
    except ChatRejected:
        return


def _comparable(
    judge: Judge, probe: Probe, ours: list[Output], theirs: list[Output], bans_eos: bool
) -> tuple[Probe, list[Answer], list[Answer]] | str:
    """Returns a request with both sides' answers, or the reason why they cannot be judged."""
    outputs, tokenizer = [*ours, *theirs], judge.vocabulary.tokenizer
    guessed = [output for output in outputs if not output.token_ids]
    if guessed and (probe.temperature or any(UNFINISHED in (o.text or "") for o in guessed)):
        return _OTHER_SPLIT
    ids = [[*o.token_ids] or tokenizer.encode(o.text or "", special_tokens=False) for o in outputs]
    # A server may end at will. The numbers of tokens have a check of their own.
    if not (length := min(map(len, ids))):
        return _OTHER_SPLIT
    probe = probe.but(max_tokens=length)
    probe = banning_eos(probe) if bans_eos else probe
    answers = [Answer(each[:length], place % len(ours)) for place, each in enumerate(ids)]
    if guessed and any(_may_split_otherwise(judge, probe, answer) for answer in answers):
        return _OTHER_SPLIT
    expected, actual = answers[: len(ours)], answers[len(ours) :]
    if violations(judge, [probe], [expected], {"token"}):
        return _OTHER_MODEL
    return probe, expected, actual


def _may_split_otherwise(judge: Judge, probe: Probe, answer: Answer) -> bool:
    """Does the text go on as the right token would, at the first token that seems wrong?"""
    [readings], decode = judge.read([(probe, answer)]), judge.vocabulary.tokenizer.decode
    for place, reading in enumerate(readings):
        if not reading.allowed:
            return decode(answer.token_ids[place:]).startswith(decode([reading.best]))
    return False
