"""A few requests of a long trace, whose prompts are too many to spell out and to judge."""

from collections.abc import Sequence

from abreast.results.cases import CaseRecord
from abreast.results.conversations import outputs_of
from abreast.results.records import Trial
from abreast.results.workload import Workload

_REQUESTS = 16


def of_workload(workload: Workload, among: Sequence[int] | None = None) -> Workload:
    """Returns it with an even selection of its requests, or of those at these places."""
    places = _spread(range(len(workload.requests)) if among is None else among)
    return workload.model_copy(update={"requests": [workload.requests[p] for p in places]})


def of_trials(
    case: CaseRecord, old: Trial, new: Sequence[Trial]
) -> tuple[CaseRecord, Trial, list[Trial], str]:
    """Returns them with a selection of the requests whose outputs differ, and words that say so."""
    workload, alike = case.workload, [trial for trial in new if trial.salt == old.salt]
    width, differing = case.settings.sampling.width, set[int]()
    for trial in alike:
        pairs = enumerate(zip(old.outputs, trial.outputs, strict=True))
        differing |= {index // width for index, (ours, theirs) in pairs if ours.difference(theirs)}
    places = _spread(sorted(differing) or [0])

    def cut(trial: Trial) -> Trial:
        outputs = [each for place in places for each in outputs_of(trial, workload, place)]
        return trial.model_copy(update={"outputs": outputs})

    listed = ", ".join(map(str, places))
    words = (
        f" (of the {len(differing):,} requests that differ, these were judged, and are numbered"
        f" from 0 here: {listed})"
    )
    fewer = case.model_copy(update={"workload": of_workload(workload, places)})
    return fewer, cut(old), list(map(cut, alike)), words


def _spread(places: Sequence[int]) -> Sequence[int]:
    return places[:: -(-len(places) // _REQUESTS)]
