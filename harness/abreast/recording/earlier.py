"""Taking over the work of an earlier result of the same plan."""

from abreast.results.findings import OF_TRIALS
from abreast.results.records import Notice
from abreast.results.result import Result
from abreast.system.text import counted


def resume(result: Result, stored: Result) -> Notice | None:
    """Takes over the work of an unfinished result of the same plan, if it is a matrix."""
    if len(result.cases) == 1 or stored.kind != result.kind:
        return None
    if stored.kind == "compare":
        _drop_what_is_redone(stored)
    else:
        stored.drop_open_blocks()
    if not (cases := {*stored.finished, *(block.case for block in stored.blocks)}):
        return None
    _take_timed_twins(result, stored)
    result.absorb(stored, cases)
    return Notice(
        text=f"Resumed with {len(cases)} of {len(result.cases)} cases from the unfinished "
        f"run of {stored.started}; to start afresh, delete the result."
    )


def continue_from(result: Result, stored: Result) -> Notice:
    """Takes over the blocks of an earlier comparison of the same plan, and its passed checks."""
    _drop_what_is_redone(stored)
    stored.findings = [
        f for f in stored.findings if f.status == "passed" and f.name not in OF_TRIALS
    ]
    stored.pictures, stored.checks_left_out = [], []
    _take_timed_twins(result, stored)
    result.absorb(stored, [case.name for case in result.cases])
    return Notice(
        text=f"Continued the comparison of {stored.started}, with its "
        f"{counted(len(stored.blocks), 'block')} of rounds."
    )


def _take_timed_twins(result: Result, stored: Result) -> None:
    """They are in no plan, since the change chose them."""
    result.cases += [case for case in stored.cases[len(result.cases) :] if case.is_timed]


def _drop_what_is_redone(stored: Result) -> None:
    for name in ("claims", "skips", "work", "differences", "fidelities", "accuracies", "unjudged"):
        setattr(
            stored, name, [each for each in getattr(stored, name) if each.case in stored.finished]
        )
    stored.drop_open_blocks()
