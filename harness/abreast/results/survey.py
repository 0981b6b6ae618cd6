"""What the untimed, traced pass of a comparison finds: the work of each case, and its coverage."""

from pydantic import BaseModel, Field

from abreast.results.records import OfCase, Record

Counts = tuple[int, int]  # the baseline's, then the candidate's


class FunctionCost(BaseModel):
    """The calls and the own time of a Python function in one pass."""

    name: str
    calls: Counts
    ms: tuple[float, float]  # the candidate's allows for a machine that was faster or slower


class Work(OfCase):
    """What a pass of each side does."""

    counts: dict[str, Counts]  # under the names of `COUNTS`
    functions: list[FunctionCost]  # those that gained the most time


class Lines(BaseModel):
    """Some lines of a file, as the candidate numbers them unless it has `removed` them."""

    file: str
    lines: list[int]
    removed: bool = False


class Coverage(Record):
    """How much of the difference between the two sides' sources was seen to run."""

    changed_lines: int  # of code: comments, docstrings and blank lines do not count
    run_lines: int
    not_run: list[Lines]
    not_measured: list[str]  # changed files outside the package, bar docs and tests
    touches_all: str | None = None  # why nothing could be left out
    # The checks that enter a changed function which no scenario does.
    reached_by: list[str] = Field(default_factory=list)


class Skip(OfCase):
    """A case that a target cannot run, and so none does, or a scenario that is not needed."""

    target: str
    reason: str
    by_choice: bool = False


class Reach(BaseModel):
    """The part of a result that says what could run, and how much of the change did."""

    skips: list[Skip] = []
    work: list[Work] = []
    coverage: Coverage | None = None
