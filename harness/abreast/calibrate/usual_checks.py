"""What two usual practices would have said: exact matching, and vLLM's top-5 comparison.

They get the requests and the engine options of our own checks, the long sampling runs aside.
"""

from collections.abc import Iterator

from abreast.checks import probes as ask
from abreast.checks.bench import Bench
from abreast.checks.outputs import first_difference
from abreast.results.findings import Answer, Answers, Probe

_TOP = 5

Batches = dict[str, list[Probe]]  # by variation
Run = dict[str, Answers]


def batches(bench: Bench) -> Batches:
    def usable(probes: list[Probe]) -> list[Probe]:
        return bench.usable(probe.but(logprobs=_TOP) for probe in probes)

    company, stopping = ask.company(bench), ask.stopping(bench)
    rest = ask.neighbours(bench) + ask.penalties(bench) + ask.beams(bench)
    return {"": usable(company + stopping + rest)} | {
        name: usable(company + (stopping if name == "speculation" else company[::-1]))
        for name in bench.subject.variations
    }


def run(bench: Bench, asked: Batches) -> Run:
    """Leaves the engine under its last variation."""
    answers, subject = {}, bench.subject
    for variation, probes in asked.items():
        subject.start(subject.variations.get(variation, {}))
        answers[variation] = bench.generate(probes)
    return answers


def alarms(asked: Batches, old: Run, new: Run) -> tuple[bool, bool]:
    """Whether exact matching fails, and whether the top-5 comparison does."""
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
