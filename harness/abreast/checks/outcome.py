"""How a check came out."""

from typing import NamedTuple

from abreast.checks.outputs import Status
from abreast.checks.rules import Violation


class Outcome(NamedTuple):
    status: Status
    detail: str
    violation: Violation | None = None


def failed(violation: Violation) -> Outcome:
    if violation.request is None:
        return Outcome("failed", violation.problem, violation)
    where = "" if violation.position is None else f", token {violation.position}"
    return Outcome("failed", f"request {violation.request}{where}: {violation.problem}", violation)
