"""A comparison's outputs in sentences: what differs, what was checked, and what was not."""

from collections.abc import Iterator, Sequence

from abreast.analysis.outputs import OutputMatch, output_match
from abreast.kinds import KINDS
from abreast.report import output_checks, text
from abreast.report.headline import failure_told
from abreast.results.cases import CaseRecord
from abreast.results.findings import FAILURES, MATCHES, OF_TRIALS, SUBJECTS
from abreast.results.result import Result
from abreast.results.summary import CheckSummary
from abreast.system.text import counted


def differing(result: Result) -> tuple[list[str], list[str]]:
    """Returns sentences on the failures that the headline leaves out, and on all that is left."""
    found: tuple[list[str], list[str]] = [], []
    told = failure_told(result)
    is_spread = len({c.case for c in _checks(result) if c.name not in OF_TRIALS}) > 1
    for check, match in _unlike(result):
        where = text.where(result, check.case) if check.name in OF_TRIALS or is_spread else ""
        note = "" if check.gated else f" ({check.excuse or 'not gated'})"
        note = " were not compared" if match and not match.compared else note
        name = "" if check.name in OF_TRIALS else f" in the check {check.name}"
        role = "baseline" if check.target == result.targets[0].name else "candidate"
        sentence = f"Outputs of the {role}{name}{where}{note}: {check.detail}."
        is_told = told and (told.scenario, told.name) == (check.case, check.name)
        found[bool(is_told) or not check.counts].append(sentence)
    return found


def tallies(result: Result) -> Iterator[str]:
    """Yields how the timed outputs compare, how the checks came out, and those that did not run."""
    seeded = [case for case in _compared(result) if not case.is_unseeded]
    names = {case.name for case in seeded}
    unlike = [
        check
        for check, _ in _unlike(result)
        if check.name in OF_TRIALS and (check.status == "failed" or check.case in names)
    ]
    if seeded and not unlike:
        yield _identical([(_match(result, case), case.settings.sampling.width) for case in seeded])
    elif cases := {check.case for check in unlike if not check.counts}:
        where = f" in {counted(len(cases), 'case')}" if len(result.cases) > 1 else ""
        yield f"The timed outputs are not all identical{where}, in ways that fail nothing."
    if more := [check for check in _checks(result) if check.name not in OF_TRIALS]:
        tally = output_checks.tally(result, more)
        yield f"Output checks: {tally}{output_checks.no_reference(result)}."
    if left_out := dict.fromkeys(result.checks_left_out):
        yield (
            f"Not run, since the verdict is settled: the output checks "
            f"{', '.join(left_out)}. To run them, pass --set gate.fail_fast=false."
        )


def _checks(result: Result) -> list[CheckSummary]:
    return [check for check in result.summary.checks if check.name not in SUBJECTS]


def _compared(result: Result) -> list[CaseRecord]:
    timed = {case.case for case in result.summary.cases}
    return [case for case in result.cases if KINDS[case.kind].has_tokens and case.name in timed]


def _match(result: Result, case: CaseRecord) -> OutputMatch:
    return output_match(result, case, result.targets[1].name)


def _unlike(result: Result) -> Iterator[tuple[CheckSummary, OutputMatch | None]]:
    """Yields each check that failed, or that passed on outputs which are not the baseline's."""
    cases = {case.name: case for case in _compared(result)}
    for check in (check for check in _checks(result) if check.name != FAILURES):
        case = cases.get(check.case) if check.name == MATCHES else None
        match = _match(result, case) if case else None
        if check.status == "failed" or (match and match.agreement != "identical"):
            yield check, match


def _identical(matches: Sequence[tuple[OutputMatch, int]]) -> str:
    compared = sum(match.compared // width for match, width in matches)
    total = sum(match.total // width for match, width in matches)
    how = "as text" if any(match.unit == "character" for match, _ in matches) else "token for token"
    if compared == total:
        return f"Outputs identical: {compared:,} of {counted(total, 'request')}, {how}."
    return (
        f"Outputs identical: {compared:,} of {total:,} compared, {how}; the rest failed on a side."
    )
