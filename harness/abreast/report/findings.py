"""Output checks in words: the answer, a row for each check, and each failure in full."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from abreast.report import text
from abreast.report.tables import Table, without_lone_case
from abreast.results.excuses import counts
from abreast.results.findings import CheckSummary, Evidence
from abreast.results.schema import Result
from abreast.system.dotted import flatten
from abreast.system.text import counted

_MOST_FAILURES, _MOST_REQUESTS = 3, 4  # shown in full; the result has the rest


class Failure(NamedTuple):
    title: str
    lines: list[str]
    command: str


def headline(result: Result) -> str:
    checks, verdict = result.summary.checks, result.summary.verdict
    wrong = list(dict.fromkeys(check.name for check in checks if counts(check)))
    opening = {"pass": "PASS", "regression": "WRONG OUTPUTS", "inconclusive": "INCONCLUSIVE"}
    names = f" ({', '.join(wrong)})" if wrong else ""
    return (
        f"{opening.get(verdict, f'NO VERDICT ({result.status})')}: of "
        f"{counted(len(checks), 'check')} on {result.targets[0].text}, {tally(checks)}{names}."
    )


def tally(checks: list[CheckSummary]) -> str:
    counted = Counter(_word(check).lower() for check in checks)
    order = ("passed", "skipped", "waived", "already there", "failed")
    return ", ".join(f"{counted[word]} {word}" for word in order if counted[word])


def _word(check: CheckSummary) -> str:
    if check.excuse:
        return check.excuse.partition(":")[0]
    return "FAILED" if check.status == "failed" else check.status


def checks_table(result: Result) -> Table:
    rows = [
        [check.case, check.name, _word(check), check.detail + _excuse(check)]
        for check in result.summary.checks
    ]
    return without_lone_case(result, Table(["Case", "Check", "Outcome", "Detail"], rows, 4))


def _excuse(check: CheckSummary) -> str:
    return f" ({check.excuse})" if check.excuse else ""


def failures(result: Result) -> list[Failure]:
    found = [(c, c.evidence) for c in result.summary.checks if c.evidence and counts(c)]
    return [
        Failure(f"{check.name} failed", list(_lines(check, evidence)), evidence.command)
        for check, evidence in found[:_MOST_FAILURES]
    ]


def _lines(check: CheckSummary, evidence: Evidence) -> Iterator[str]:
    yield f"{check.detail[0].upper()}{check.detail[1:]}."
    if evidence.context:
        yield f"In context: {evidence.context}"
    if evidence.options:
        yield f"Engine options: {text.pairs(flatten(evidence.options))}"
    places = sorted(range(len(evidence.probes)), key=lambda place: place != evidence.request)
    for place in places[: _MOST_REQUESTS if len(places) <= _MOST_REQUESTS else 1]:
        probe = evidence.probes[place]
        seed = {"seed": probe.seed} if probe.temperature and probe.seeded else {}
        settings = {"max_tokens": probe.max_tokens} | seed | probe.changed()
        unsaid = {"prompt"} if seed else {"prompt", "seed"}
        settings = {name: value for name, value in settings.items() if name not in unsaid}
        yield (
            f"Request {place} of {len(places)}: a prompt of "
            f"{counted(len(probe.prompt), 'token')}, {text.pairs(settings)}"
        )


def judges(result: Result) -> Iterator[str]:
    for judge in result.judges:
        if judge.reference_dtype:
            used = f"; the largest that passed was {judge.largest_error:.2g}"
            yield (
                f"Judged by {judge.reference} in {judge.reference_dtype}. Rounding in "
                f"{judge.dtype} was measured to explain errors of up to {judge.tolerance:.2g} in a "
                f"log-probability{used if judge.largest_error else ''}."
            )
        else:
            yield (
                "No reference model: judged by the engine's own log-probabilities, to within "
                f"{judge.tolerance:.2g}, which cannot show a fault that they share."
            )
