"""Where outputs part, as text: a result holds ids, and a report has no tokenizer."""

import itertools
from collections.abc import Iterator, Sequence

from abreast.checks.outputs import difference
from abreast.model.tokenizer import Vocabulary
from abreast.plan.cases import PlannedCase
from abreast.results.records import Output
from abreast.results.schema import Difference, Result

_MOST, _MOST_IN_A_CASE = 20, 4
_SHOWN = {"token": 12, "character": 60}  # on each side of the parting


def differences(result: Result, cases: Sequence[PlannedCase]) -> list[Difference]:
    found = (
        own
        for case in cases
        for target in result.targets[1:]
        for own in itertools.islice(_of(result, case, target.name), _MOST_IN_A_CASE)
    )
    return list(itertools.islice(found, _MOST))


def _of(result: Result, case: PlannedCase, target: str) -> Iterator[Difference]:
    old, new = (result.trials_of(case.name, name) for name in (result.targets[0].name, target))
    if not (old and new) or old[0].salt != new[0].salt:
        return
    vocabulary = Vocabulary(case.checkpoint)

    def words(output: Output, unit: str, start: int, end: int) -> str:
        if unit == "character":
            return (output.text or "")[max(0, start) : end]
        ids = list(output.token_ids[max(0, start) : end])
        known = vocabulary.has_text and all(0 <= token < vocabulary.size for token in ids)
        return vocabulary.tokenizer.decode(ids, special_tokens=True) if known else str(ids)

    for index, (ours, theirs) in enumerate(zip(old[0].outputs, new[0].outputs, strict=True)):
        if found := difference(ours, theirs):
            place, unit = found
            yield Difference(
                case=case.name,
                target=target,
                request=index // case.settings.sampling.width,
                where=f"{unit} {place}",
                shared=words(ours, unit, place - _SHOWN[unit], place),
                baseline=words(ours, unit, place, place + _SHOWN[unit]),
                candidate=words(theirs, unit, place, place + _SHOWN[unit]),
            )
