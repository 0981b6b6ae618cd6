"""Examining one twin after another, until the changed lines have run or the time is spent."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from abreast.checks.twins import Examination, Examiner
from abreast.gate.change import Changed
from abreast.gate.twins.goals import Goal
from abreast.model.twins.names import Twin


@dataclass
class TwinSearch:
    """What a change asks of twins, and what they have shown of it."""

    goals: list[Goal] = field(default_factory=list)
    owed: list[Twin] = field(default_factory=list)  # whatever else has run
    tried: dict[Twin, Examination] = field(default_factory=dict)
    settles: bool = False  # one is wrong, so nothing more is to run

    def run(
        self, examiner: Examiner, seconds: float, fails_fast: bool
    ) -> Iterator[tuple[Twin, Examination]]:
        """Yields those that are owed, and then those that goals wish for.

        It ends once those which ran no new changed line have taken so many seconds.
        """
        for twin in self._order(seconds):
            self.tried[twin] = found = examiner.examine(twin)
            for goal in self.goals:
                goal.note(twin, found)
            self.settles = fails_fast and found.is_wrong
            yield twin, found
            if self.settles:
                return

    def wishes(self) -> Counter[Twin]:
        """Returns the twins that goals would try next, each by the lines that wait for it.

        Slow ones are among them only once no goal wishes for a quick one.
        """
        votes = Counter[Twin]()
        for goal in self.goals:
            if twin := goal.wish(self.tried):
                votes[twin] += 1 + sum(len(each.statement.lines) for each in goal.not_run)
        return Counter({twin: n for twin, n in votes.items() if not twin.is_slow}) or votes

    @property
    def ran(self) -> set[Changed]:
        """The statements that a judged twin ran."""
        return {each for goal in self.goals for each in {*goal.statements} - {*goal.not_run}}

    def needs(self) -> dict[Changed, str]:
        """Returns what it would take to run each of the others, where there is evidence."""
        return {each: need for g in self.goals if (need := self._need(g)) for each in g.not_run}

    def loaded_anew(self) -> set[str]:
        """Returns the architectures in whose own file the loading of weights has changed."""
        loading = (goal for goal in self.goals if any("load" in each for each in goal.place.scopes))
        return {twin.architecture for goal in loading for twin in goal.owners}

    def unjudged_models(self) -> list[Twin]:
        """Returns the twins of each changed model of which none could be judged."""
        models = dict.fromkeys(tuple(goal.owners) for goal in self.goals)
        judged = {twin for twin, found in self.tried.items() if found.trace}
        return [twin for owners in models if judged.isdisjoint(owners) for twin in owners]

    def _order(self, seconds: float) -> Iterator[Twin]:
        yield from self.owed
        while seconds > 0 and (votes := self.wishes()):
            began, left = time.monotonic(), self._left
            yield votes.most_common(1)[0][0]
            if self._left == left:
                seconds -= time.monotonic() - began

    @property
    def _left(self) -> int:
        return sum(len(goal.not_run) for goal in self.goals)

    def _need(self, goal: Goal) -> str | None:
        """It is that of the twins which were made for the goal, if none of them could run."""
        meant = goal.owners or ([] if goal.entered_by else goal.with_traits(goal.file))
        found = [self.tried[twin] for twin in meant if twin in self.tried]
        if goal.needs or any(each.trace for each in found):
            return goal.needs
        return next((each.finding.needs for each in found if each.finding.needs), None)
