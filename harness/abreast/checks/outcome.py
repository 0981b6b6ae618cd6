"""How a check came out."""

from dataclasses import dataclass
from typing import NamedTuple

from abreast.results.records import Status


@dataclass(frozen=True)
class Violation:
    rule: str
    problem: str
    position: int | None = None  # of the first bad token
    request: int | None = None
    context: str | None = None  # that token after those before it


class Outcome(NamedTuple):
    status: Status
    detail: str
    violation: Violation | None = None


def failed(violation: Violation) -> Outcome:
    if violation.request is None:
        return Outcome("failed", violation.problem, violation)
    where = "" if violation.position is None else f", token {violation.position}"
    return Outcome("failed", f"request {violation.request}{where}: {violation.problem}", violation)
