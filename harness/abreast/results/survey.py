"""What the untimed, traced pass of a comparison finds: the work of each case, and its coverage."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from abreast.results.records import OfCase, Record

Counts = tuple[int, int]  # the baseline's, then the candidate's
LinesRun = Mapping[str, set[int]]  # by path, of both sides


def joined(*traces: LinesRun) -> LinesRun:
    """Returns the lines that any of these has."""
    paths = {path for trace in traces for path in trace}
    return {path: {line for trace in traces for line in trace.get(path, ())} for path in paths}


class Trace(NamedTuple):
    """What a case ran of the traced files."""

    at_start: LinesRun  # of its launch, imports included
    in_trial: LinesRun
    is_whole: bool = True  # unless code ran compiled, or in another process
    crashed: bool = False

    def meets(self, path: str, lines: range) -> bool:
        """Returns whether it ran any of these lines."""
        return any(
            not each.get(path, set()).isdisjoint(lines) for each in (self.at_start, self.in_trial)
        )


class FunctionCost(BaseModel):
    """The calls and the own time of a Python function in one pass."""

    name: str
    calls: Counts
    ms: tuple[float, float]  # the candidate's allows for a machine that was faster or slower


class Work(OfCase):
    """What a pass of each side does."""

    counts: dict[str, Counts]  # under the names of `COUNTS`, and of its case's proof
    functions: list[FunctionCost]  # those that gained the most time


class Lines(BaseModel):
    """Some lines of a file, as the candidate numbers them unless it has `removed` them."""

    file: str
    lines: list[int]
    removed: bool = False
    needs: str | None = None  # what would reach them, if that is known


class Coverage(Record):
    """How much of the difference between the two sides' sources was seen to run."""

    changed_lines: int  # of code: comments, docstrings and blank lines do not count
    run_lines: int
    not_run: list[Lines]
    not_measured: list[str]  # changed files outside the package, bar docs and tests
    touches_all: str | None = None  # why nothing could be left out
    spares_the_start: bool = False  # no changed line is run by an import or by a start
    undefined: list[str] = Field(default_factory=list)  # uses of names that the change removed
    # The checks that run changed code which no scenario does.
    reached_by: list[str] = Field(default_factory=list)


class Skip(OfCase):
    """A case that one target cannot run, and so none is timed on, or one that is not needed."""

    target: str
    reason: str
    by_choice: bool = False
    # The engine lacks a setting or refuses an option; it failed; or the feature never ran.
    cause: Literal["lacking", "failed", "unproven"] = "lacking"


class Claim(OfCase):
    """Something that the gate undertakes to test. It is recorded first, so that a gap shows."""

    name: str
    # Even if neither side has it, since it was named or the change is there.
    is_required: bool = False
    obstacle: str | None = None  # why it cannot be put to the test, if that is known at once

    def supersedes(self, earlier: "Claim") -> bool:
        return (self.case, self.name) == (earlier.case, earlier.name)


class Reach(BaseModel):
    """The part of a result that says what could run, and how much of the change did."""

    claims: list[Claim] = []
    skips: list[Skip] = []
    work: list[Work] = []
    coverage: Coverage | None = None
