"""What the user asked for, from the command line or from Python."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rich.console import Console

from abreast.plan.scenarios import read_suite
from abreast.suite.load import Suite


@dataclass(frozen=True)
class Invocation:
    """The terms of one command."""

    command: str  # as it goes into the result
    suite: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)  # dotted keys over the suite's
    output: Path | None = None
    out: Console | None = None  # for the report; with None it is only written
    profile: Path | None = None
    ray: str | None = None
    allow_inconclusive: bool = False
    require_gain: bool = False
    everything: bool = False  # every scenario, whatever the change touches
    time_limit: str | None = None
    continues: Path | None = None  # an earlier result of the same comparison
    loaded: Suite | None = None  # in place of `suite` and `settings`
    cases_in_all: int | None = None  # that share the error rate, on a node of a cluster
    trees: list[str | None] | None = None  # of the git refs, which such a node must have too

    def read_suite(self, compare: bool = False) -> Suite:
        """Returns the suite with the user's settings."""
        return self.loaded or read_suite(self.suite, self.settings, compare=compare)
