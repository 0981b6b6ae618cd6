"""What two usual practices would have said: exact matching, and vLLM's top-5 comparison.

They get the requests and the engine options of our own checks, the long sampling runs aside.
"""

from collections.abc import Iterator

from abreast.checks import probes as ask
from abreast.checks.under_test import EngineUnderTest
from abreast.results.findings import Answer, Answers, Probe
from abreast.results.records import first_difference

_TOP = 5

Batches = dict[str, list[Probe]]  # by variation
Run = dict[str, Answers]


def usual_batches(engine: EngineUnderTest) -> Batches:
    """Returns the requests for the engine as it is, and for each variation."""

    def usable(probes: list[Probe]) -> list[Probe]:
        return engine.usable(probe.but(logprobs=_TOP) for probe in probes)

    company, stopping = ask.company(engine), ask.stopping(engine)
    rest = ask.neighbours(engine) + ask.penalties(engine) + ask.beams(engine)
    return {"": usable(company + stopping + rest)} | {
        name: usable(company + (stopping if name == "speculation" else company[::-1]))
        for name in engine.variations
    }


def usual_answers(engine: EngineUnderTest, asked: Batches) -> Run:
    """Returns the answers under each variation, and stops the engine."""
    answers = {}
    for variation, probes in asked.items():
        engine.start(engine.variations.get(variation, {}))
        answers[variation] = engine.generate(probes)
    engine.stop()
    return answers


def usual_alarms(asked: Batches, old: Run, new: Run) -> tuple[bool, bool]:
    """Returns whether exact matching fails, and whether the top-5 comparison does."""
    pairs = list(_pairs(asked, old, new))
    exact = any(ours.token_ids != theirs.token_ids for _, ours, theirs in pairs)
    greedy = [pair[1:] for pair in pairs if not (pair[0].temperature or pair[0].beam_width)]
    return exact, not all(_close(ours, theirs) for ours, theirs in greedy)


def _pairs(asked: Batches, old: Run, new: Run) -> Iterator[tuple[Probe, Answer, Answer]]:
    for variation, probes in asked.items():
        for probe, ours, theirs in zip(probes, old[variation], new[variation], strict=True):
            if probe.seeded:
                yield from ((probe, *pair) for pair in zip(ours, theirs, strict=False))


def _close(ours: Answer, theirs: Answer) -> bool:
    """At the first difference, each token is in the other's top 5. Lengths are not looked at."""
    at = first_difference(ours.token_ids, theirs.token_ids)
    if at is None or at >= min(len(ours.token_ids), len(theirs.token_ids)):
        return True
    return all(
        one.token_ids[at] in dict((other.top_logprobs or [])[at])
        for one, other in ((ours, theirs), (theirs, ours))
    )
