"""From the lines that each case ran, to the cases and checks that a change touches."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TypeVar

from abreast.gate.change import Change, Changed
from abreast.results.survey import Coverage, Lines, Trace

Key = TypeVar("Key")

_UNSEEN = "the engine runs code compiled or in other processes, where no trace sees it"


@dataclass
class Selection:
    """What a change touches."""

    change: Change
    touches_all: str | None  # why nothing can be left out
    timed: set[str] = field(default_factory=set)
    checked: set[str] = field(default_factory=set)  # the cases whose checks are to run
    not_run: list[Changed] = field(default_factory=list)
    out_of_reach: list[Changed] = field(default_factory=list)  # in functions that no case enters
    spares_the_start: bool = False  # no changed line is run by an import or by a start
    needs: Mapping[Changed, str] = field(default_factory=dict)  # to run a statement, by evidence

    @classmethod
    def behind(cls, coverage: Coverage, change: Change) -> "Selection":
        """Makes as much of one as it takes to add the traces of checks to another's coverage."""
        missed = {(e.file, e.removed, n): e.needs for e in coverage.not_run for n in e.lines}
        places = (
            (e, (e.file, not e.side, n)) for e in change.statements for n in e.statement.lines
        )
        needs = {each: missed[place] for each, place in places if place in missed}
        return cls(
            change,
            coverage.touches_all,
            not_run=list(needs),
            spares_the_start=coverage.spares_the_start,
            needs={each: need for each, need in needs.items() if need},
        )

    @property
    def sides_to_rehearse(self) -> set[int]:
        """The sides on which a check of some other scenario may meet the change."""
        sides = {changed.side for changed in self.out_of_reach}
        return sides | {1} if self.change.rebinds else sides

    def allow_for(self, ran: Collection[Changed], needs: Mapping[Changed, str]) -> None:
        """Counts what twins or parsers ran as run, and keeps what the rest would take."""
        self.not_run = [each for each in self.not_run if each not in ran]
        self.out_of_reach = [e for e in self.out_of_reach if e not in ran and e not in needs]
        self.needs = needs

    def allow_for_compiling(self, main: str, files: str) -> None:
        """Adds the cases that may run more of the change when compiled than they did eagerly.

        Those enter a changed function, and the `main` one stands for whatever else compiling calls.
        With no other case to time, it is timed only for a change in these `files`.
        """
        unseen = [each for each in self.not_run if not each.statement.is_inert]
        if unseen and (self.checked or any(re.match(files, each.file) for each in unseen)):
            self.checked.add(main)
            self.timed |= self.checked

    def coverage(self, checks: Mapping[str, Trace] = {}) -> Coverage:
        """Returns how much of the change ran, in the scenarios or in these traces of checks."""
        statements = self.change.statements
        # An import that was added for code which never runs is no part of the change that ran.
        counted = [each for each in statements if not each.statement.is_inert] or statements
        kept = set(counted)
        reaching = {each: running(each, checks) for each in self.not_run if each in kept}
        missed = self._lines([each for each, names in reaching.items() if not names])
        total = sum(len(each.lines) for each in self._lines(counted))
        return Coverage(
            changed_lines=total,
            run_lines=total - sum(len(each.lines) for each in missed),
            not_run=missed,
            not_measured=self.change.elsewhere,
            touches_all=self.touches_all,
            spares_the_start=self.spares_the_start,
            undefined=self.change.undefined,
            reached_by=[name for name in checks if any(name in each for each in reaching.values())],
        )

    def _lines(self, statements: Sequence[Changed]) -> list[Lines]:
        of_file, needs = cache(self.change.needs), dict[tuple[str, bool, int], str | None]()
        for each in statements:
            need = self.needs.get(each) or of_file(each.file)
            needs |= {(each.file, not each.side, line): need for line in each.statement.lines}
        alike = defaultdict[tuple[str, bool, str | None], list[int]](list)
        for (file, removed, line), need in sorted(needs.items()):
            alike[file, removed, need].append(line)
        return [Lines(file=f, lines=n, removed=r, needs=need) for (f, r, need), n in alike.items()]


def select(change: Change, traces: Mapping[str, Trace]) -> Selection:
    """Returns what a change touches. Whatever a trace could have missed touches every case."""
    found = Selection(change, change.touches_all)
    for changed in change.statements:
        statement, cases = changed.statement, running(changed, traces)
        if not statement.is_inert:
            found.timed |= cases
        found.timed |= {
            n for n, trace in traces.items() if any(trace.meets(*p) for p in changed.callers)
        }
        if cases:
            continue
        found.not_run.append(changed)
        # A check takes branches that no scenario does, such as that of a stop token.
        entering = {
            n for n, trace in traces.items() if trace.meets(changed.path, statement.function)
        }
        found.checked |= entering
        if statement.lines and not entering:
            found.out_of_reach.append(changed)
    is_all_seen = all(trace.is_whole for trace in traces.values())
    if found.not_run and not is_all_seen:
        found.touches_all = found.touches_all or _UNSEEN
    if found.touches_all:
        found.timed = set(traces)
    found.checked |= found.timed
    starts = {name: Trace(trace.at_start, {}) for name, trace in traces.items()}
    live = (each for each in change.statements if not each.statement.is_inert)
    is_at_start = any(running(each, starts) or each.callers for each in live)
    is_known = change.is_all_there_is and is_all_seen and not found.touches_all
    found.spares_the_start = is_known and not is_at_start
    return found


def checks_that_reach(selection: Selection, traces: Mapping[str, Trace]) -> set[str]:
    """Returns the checks that entered a function which no case does, or that crashed."""
    places = [(each.path, each.statement.function) for each in selection.out_of_reach]
    return {n for n, t in traces.items() if t.crashed or any(t.meets(*place) for place in places)}


def lies_in(selection: Selection, words: Collection[str], trace: Trace | None) -> bool:
    """Returns whether changed code that nothing ran may be that of a scenario which no side has.

    It may if the scenario ran it, though its feature did not show, or if its function names one of
    the scenario's settings.
    """
    for changed in (each for each in selection.not_run if not each.statement.is_inert):
        if trace and running(changed, {"": trace}):
            return True
        lines, body = Path(changed.path).read_bytes().splitlines(), changed.statement.function
        code = f"{changed.statement.form} {lines[body.start - 1 : body.stop - 1]}"
        if _names(code, words):
            return True
    return False


def speaks_of(change: Change, words: Collection[str], trace: Trace) -> bool:
    """Returns whether a changed statement names a scenario's setting, in a function that it enters.

    The scenario's checks must then run, even if only others run the line. They may do so because
    of a table that it left in their launch, and their checks never use the setting.
    """
    return any(
        _names(each.statement.form, words) and trace.meets(each.path, each.statement.function)
        for each in change.statements
    )


def _names(code: str, words: Collection[str]) -> bool:
    return any(re.search(rf"(?<![a-z\\]){re.escape(word)}(?![a-z])", code) for word in words)


def running(changed: Changed, traces: Mapping[str, Trace]) -> set[str]:
    """Returns the traces that ran it. A trial's call of a compiled function stands for that."""
    return {
        name
        for name, trace in traces.items()
        if trace.meets(changed.path, changed.statement.triggers)
        or any(Trace({}, trace.in_trial).meets(*place) for place in changed.callers)
    }


def fewest_that_cover(reached: Mapping[Key, Set[object]]) -> list[Key]:
    """Returns few keys whose sets hold all that any does, the one with the largest first."""
    left, chosen = set[object]().union(*reached.values()), []
    while left:
        chosen.append(best := max(reached, key=lambda key: len(left & reached[key])))
        left -= reached[best]
    return chosen
