"""`parsing`: a parser's readings, against what was meant, against each other and the baseline's."""

import json
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any, Literal, NamedTuple

from abreast.parsers.formats import Message
from abreast.parsers.samples import INSIDE_MARKERS, WHOLE, Sample
from abreast.worker.parsing import Reading

State = Literal["right", "fixed", "already wrong", "wrong"]
_SAME, _NEARLY, _OTHER = range(3)  # nearly: but for white space at the ends of a text
_POOR = (("skip_special_tokens", True), ("grammar_takes_it", False), ("grammar_takes_it", None))
_SHOWN = 60  # characters of a reading


class Trial(NamedTuple):
    """One sample, given in one way."""

    sample: Sample
    way: str
    chunks: list[int] | None


class Judged(NamedTuple):
    """What became of a trial."""

    trial: Trial
    state: State
    problem: str = ""


def judged(
    trials: Sequence[Trial], ours: Sequence[Reading], theirs: Sequence[Reading] | None
) -> Iterator[Judged]:
    """Yields the state of each trial. A sample's first one is its whole reading.

    A whole reading is held to what was meant, and a streamed one to the whole. A reading may
    differ from the baseline's only by coming nearer to that.
    """
    whole = 0
    for place, trial in enumerate(trials):
        whole = place if trial.way == WHOLE else whole
        if theirs:
            yield _beside(trial, ours[place], ours[whole], theirs[place], theirs[whole])
        else:
            yield _alone(trial, ours[place], ours[whole])


def is_as_meant(reading: Reading, meant: Message) -> bool:
    """Returns whether a reading has this message, white space aside."""
    return _distance(reading, _as_reading(meant)) != _OTHER


def _alone(trial: Trial, new: Reading, whole: Reading) -> Judged:
    """Not every format can hold every message, so only the stream is held to anything."""
    if _is_owed(trial) and (problem := _inconsistency(new, whole)):
        return Judged(trial, "wrong", problem)
    return Judged(trial, "right")


def _beside(trial: Trial, new: Reading, whole: Reading, old: Reading, old_whole: Reading) -> Judged:
    if "error" in old and "error" not in new:  # so there is nothing to agree with
        found = _alone(trial, new, whole)
        return found._replace(state="fixed") if found.state == "right" else found
    meant = _as_reading(trial.sample.meant) if trial.sample.meant else old
    standards = (meant, meant) if trial.way == WHOLE else (whole, old_whole)
    now, before = map(_distance, (new, old), standards)
    if trial.way == INSIDE_MARKERS and now == before == _OTHER:  # neither side can take that
        return Judged(trial, "right")
    problem = _inconsistency(new, whole) if _is_owed(trial) else ""
    # A stream that follows a mended whole reading may come no nearer to it.
    follows = now == before == _NEARLY and _distance(whole, old_whole) == _OTHER
    if problem and not _inconsistency(old, old_whole):
        return Judged(trial, "wrong", problem)
    if _distance(new, old) != _SAME and not (now == _SAME or now < before or follows):
        return Judged(trial, "wrong", _difference(new, old, "the baseline gives"))
    if now == before and (facts := _other_facts(new, old)):
        return Judged(trial, "wrong", facts)
    if problem:
        return Judged(trial, "already wrong", problem)
    return Judged(trial, "fixed" if now < before == _OTHER else "right")


def _is_owed(trial: Trial) -> bool:
    """A parser may count on whole markers, and no stream can take back a call that is cut off."""
    return bool(trial.sample.meant) and trial.way != INSIDE_MARKERS


def _inconsistency(reading: Reading, whole: Reading) -> str:
    if "error" in reading:
        return reading["error"]
    return (
        _difference(reading, whole, "whole it gives") if _distance(reading, whole) == _OTHER else ""
    )


def _other_facts(new: Reading, old: Reading) -> str:
    """A fact is not held to the baseline's where that is a poor one."""
    ours, theirs = new.get("facts", {}), old.get("facts", {})
    for name in sorted(ours.keys() & theirs.keys()):
        if ours[name] != theirs[name] and (name, theirs[name]) not in _POOR:
            return f"it gives {name}={ours[name]}, and the baseline gives {theirs[name]}"
    return ""


def _distance(one: Reading, other: Reading) -> int:
    if _parts(one, str) == _parts(other, str):
        return _SAME
    return _NEARLY if _parts(one, str.strip) == _parts(other, str.strip) else _OTHER


def _parts(reading: Reading, plain: Any) -> dict[str, Any]:
    if "error" in reading:
        return {"error": reading["error"].partition(":")[0]}
    calls = [f"{name}({_canonical(arguments)})" for name, arguments in reading["calls"]]
    texts = {"thought": plain(reading["thought"]), "answer": plain(reading["answer"])}
    return {"calls": " ".join(calls)} | texts


def _canonical(arguments: str) -> str:
    try:
        return json.dumps(json.loads(arguments), ensure_ascii=False, sort_keys=True)
    except ValueError:
        return arguments


def _as_reading(meant: Message) -> Reading:
    calls = [(name, json.dumps(arguments)) for name, arguments in meant.calls]
    return Reading(thought=meant.thought or "", answer=meant.answer, calls=calls)


def _difference(ours: Reading, theirs: Reading, other: str) -> str:
    """Returns a clause on the first part in which two readings differ, from near that place."""
    if "error" in ours or "error" in theirs:
        return ours.get("error") or f"it gives a message, and {other} {theirs['error']}"
    plain = str.strip if _distance(ours, theirs) == _OTHER else str
    new, old = _parts(ours, plain), _parts(theirs, plain)
    part = next(name for name in new if new[name] != old[name])
    shared = takewhile(bool, map(str.__eq__, new[part], old[part]))
    start = max(0, sum(shared) - _SHOWN // 2)
    a, b = (repr("..." * bool(start) + each[part][start : start + _SHOWN]) for each in (new, old))
    return f"it gives the {part} {a}, and {other} {b}"
