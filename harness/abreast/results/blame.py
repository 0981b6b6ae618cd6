"""What a comparison says of a change's cause: the functions to blame, and scripts that show it."""

from pydantic import BaseModel

from abreast.results.records import OfCase


class Blame(BaseModel):
    """The time that one changed function adds to a trial. It is negative if it saves some."""

    scenario: str
    file: str  # from the package's name on
    function: str
    line: int  # of the candidate: the changed one that took the most time, or else the first
    added_s: float
    inside_s: float | None = None  # the part of that in it and its callees, if it was profiled
    is_alone: bool = False  # no other changed function ran, so it gets all of the difference


class Call(BaseModel):
    """A function on one path of calls, with the seconds of a trial in it and in its callees."""

    name: str
    caller: int | None  # its place in the same list
    seconds: tuple[float, float]  # the baseline's, then the candidate's
    is_changed: bool = False


class Attribution(OfCase):
    """Where a case that is slower or faster has gained or saved its time."""

    added_s: float  # to a trial, as it was timed
    functions: list[Blame]
    calls: list[Call]  # a flame graph, if it was profiled

    def supersedes(self, earlier: "Attribution") -> bool:
        return self.case == earlier.case


class Script(OfCase):
    """A program that repeats a regression without abreast."""

    name: str  # of the metric or the check
    file: str | None = None  # in the folder of scripts beside the result
    obstacle: str | None = None  # why there is none

    def supersedes(self, earlier: "Script") -> bool:
        return (self.case, self.name) == (earlier.case, earlier.name)


class Causes(BaseModel):
    """The part of a result that explains its verdict."""

    attributions: list[Attribution] = []
    scripts: list[Script] = []
