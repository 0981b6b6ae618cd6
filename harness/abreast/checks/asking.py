"""A batch of probes as a worker's job, and the worker's reply as answers."""

import itertools
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

from abreast.results.findings import Answer, Answers, Probe
from abreast.results.records import Launch
from abreast.targets.handle import Reply
from abreast.targets.launcher import Side
from abreast.worker.engine import PAYLOAD
from abreast.worker.job import Fields, Job


def job_of(probes: Sequence[Probe], launch: Launch, timeout_s: float) -> Job:
    """Returns an untimed trial, in as much detail as the engine gives."""
    is_whole = not any(probe.unread_tokens for probe in probes)  # details come with a request's end
    detailed = {"detailed": is_whole and "detailed" in launch.features}
    return Job([fields_of(probe) | detailed for probe in probes], timeout_s=timeout_s)


def replies_to(
    batches: Sequence[list[Probe]], side: Side, timeout_s: float, sketch: bool = False
) -> Iterator[Reply]:
    """Yields the reply to each batch, of which only the first finds the cache cold."""
    for place, probes in enumerate(batches):
        job = job_of(probes, side.launch, timeout_s)
        yield side.worker.trial(replace(job, keep_prefix_cache=bool(place), sketch=sketch))


def fields_of(probe: Probe) -> Fields:
    """Returns it as a worker is sent it."""
    return probe.changed() | ({PAYLOAD: asdict(probe.payload)} if probe.payload else {})


def answers_of(probes: Sequence[Probe], reply: Reply) -> Answers:
    """Returns whatever came back for each probe."""
    streamed = [{"id": i, "token_ids": o["token_ids"]} for i, o in enumerate(reply["outputs"])]
    firsts = [0, *itertools.accumulate(probe.width for probe in probes[:-1])]
    answers: Answers = [[] for _ in probes]
    for given in sorted(reply.get("completions", streamed), key=lambda given: given["id"]):
        place = bisect_right(firsts, given["id"]) - 1
        fields = {name: value for name, value in given.items() if name != "id"}
        answers[place].append(Answer(index=given["id"] - firsts[place], **fields))
    return answers
