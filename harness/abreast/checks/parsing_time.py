"""`parsing-time`: a parser's time for a long stream, against the baseline's or a shorter one."""

import math
import random
from collections.abc import Callable
from statistics import median

from abreast.checks.outcome import Outcome, Violation, failed
from abreast.checks.readers import Reader
from abreast.parsers.formats import Format
from abreast.parsers.samples import Long, Sample, long_messages
from abreast.stats.signs import mostly_above
from abreast.worker.parsing import Utterance

MARGIN = 1.25  # times the baseline's time
_LENGTHS = (256, 512, 1024, 2048, 4096, 8192)  # in tokens
_ALONE = 4  # of those, with no baseline. Beyond, vLLM's copying of earlier ids outweighs a parser
_ENOUGH_S = 0.05  # for one reading, after which the text is made no longer
_SHORTER, _MOST_POWER = 4, 1.5  # with no baseline: time may grow as the length to this power


class _Unread(Exception):
    """A side gave no reading, so there is no time."""


def parsing_time(form: Format, ours: Reader, theirs: Reader | None = None) -> Outcome:
    """Returns the first failure among the kinds of long message, or else the first in doubt."""
    outcomes = []
    for kind in long_messages(form):
        try:
            outcomes.append(_of(kind, form, ours, theirs))
        except _Unread as unread:
            reader, utterance = unread.args
            if reader is ours:  # what the baseline cannot read has no time to keep to
                problem = f"it cannot read a long {kind.name}"
                return failed(Violation("crash", problem, parse=ours.parse_of(utterance)))
        if outcomes and outcomes[-1].status == "failed":
            return outcomes[-1]
    doubts = [each for each in outcomes if each.status == "skipped"]
    if doubts or not outcomes:
        return next(iter(doubts), Outcome("skipped", "the baseline reads no long message"))
    against = "against the baseline, its time is" if theirs else "its time grows with the length"
    return Outcome("passed", f"{against} {', '.join(each.detail for each in outcomes)}")


def _of(kind: Long, form: Format, ours: Reader, theirs: Reader | None) -> Outcome:
    def stream(tokens: int) -> Utterance:
        sample = Sample(kind.name, form.written(kind.of_tokens(tokens)))
        return sample.sent(form, form.lengths(sample.text))

    sides = [*filter(None, [theirs]), ours]
    for tokens in _LENGTHS[: None if theirs else _ALONE]:  # which warms both up too
        long = stream(tokens)
        if max(_seconds(side, long) for side in sides) > _ENOUGH_S:
            break
    other, short = (theirs, long) if theirs else (ours, stream(tokens // _SHORTER))
    limit = MARGIN if theirs else _SHORTER**_MOST_POWER
    is_above, ratios = mostly_above(limit, _ratio((ours, long), (other, short)))
    what, ratio = f"a long {kind.name}, streamed in {tokens:,} tokens,", median(ratios)
    if theirs:
        brief, problem = f"{ratio:.2f}x", f"{what} takes {ratio:.2f} times the baseline's time"
    else:
        brief = f"to the power {math.log(ratio, _SHORTER):.1f}"
        problem = f"{what} takes {ratio:.1f} times as long as a quarter of it"
    if is_above is None:
        return Outcome("skipped", f"{problem}, which is too near to the limit of {limit:g} to tell")
    passed = Outcome("passed", f"{brief} for a long {kind.name}")
    return failed(Violation("time", problem, parse=ours.parse_of(long))) if is_above else passed


def _ratio(*pair: tuple[Reader, Utterance]) -> Callable[[], float]:
    def once() -> float:
        times = {place: _seconds(*pair[place]) for place in random.sample((0, 1), 2)}
        return times[0] / times[1]

    return once


def _seconds(reader: Reader, utterance: Utterance) -> float:
    if not (seconds := reader.seconds(utterance)):
        raise _Unread(reader, utterance)
    return seconds
