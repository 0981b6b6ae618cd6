"""From the lines that each case ran, to the cases and checks that a change touches."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from abreast.plan.change import Change, Changed
from abreast.results.survey import Coverage, Lines

LinesRun = Mapping[str, set[int]]  # by path, of both sides


def joined(ours: LinesRun, theirs: LinesRun) -> LinesRun:
    """Returns the lines that either has."""
    return {path: {*ours.get(path, ()), *theirs.get(path, ())} for path in {*ours, *theirs}}


class Trace(NamedTuple):
    """What a case ran of the changed files."""

    at_start: LinesRun  # of its launch, imports included
    in_trial: LinesRun
    is_whole: bool = True  # unless code ran compiled, or in another process

    def meets(self, changed: Changed, lines: range) -> bool:
        """Returns whether it ran any of these lines of a statement's file."""
        both = self.at_start, self.in_trial
        return any(not each.get(changed.path, set()).isdisjoint(lines) for each in both)


class Selection(NamedTuple):
    """The cases to time, and those whose checks to run."""

    coverage: Coverage
    timed: set[str]
    checked: set[str]
    out_of_reach: list[Changed]  # in functions that no case enters


def select(change: Change, traces: Mapping[str, Trace]) -> Selection:
    """Returns what a change touches. Whatever a trace could have missed touches every case."""
    timed, checked, not_run = set[str](), set[str](), list[Changed]()
    reason, out_of_reach = change.touches_all, []
    for changed in change.statements:
        statement = changed.statement
        running = {name for name, t in traces.items() if t.meets(changed, statement.triggers)}
        timed |= set() if statement.is_inert else running
        if running:
            continue
        not_run.append(changed)
        # A check takes branches that no scenario does, such as that of a stop token.
        entering = {name for name, t in traces.items() if t.meets(changed, statement.function)}
        checked |= entering
        out_of_reach += [changed] if statement.lines and not entering else []
        reason = reason or _why_unseen(changed, traces.values())
    if reason:
        timed = set(traces)
    changed_lines, missed = (_lines(each) for each in (change.statements, not_run))
    total = sum(len(each.lines) for each in changed_lines)
    coverage = Coverage(
        changed_lines=total,
        run_lines=total - sum(len(each.lines) for each in missed),
        not_run=missed,
        not_measured=change.elsewhere,
        touches_all=reason,
    )
    return Selection(coverage, timed, checked | timed, out_of_reach)


def _why_unseen(changed: Changed, traces: Iterable[Trace]) -> str | None:
    for trace in traces:
        if not trace.is_whole:
            return "the engine runs code compiled or in other processes, where no trace sees it"
        is_imported = changed.path in trace.at_start or changed.path in trace.in_trial
        if changed.statement.is_compiled and is_imported:
            return f"a compiled function of {changed.file} differs, and no trace sees it run"
    return None


def _lines(statements: Sequence[Changed]) -> list[Lines]:
    by_file: dict[tuple[str, bool], set[int]] = defaultdict(set)
    for changed in statements:
        by_file[changed.file, not changed.side].update(changed.statement.lines)
    return [
        Lines(file=file, lines=sorted(lines), removed=removed)
        for (file, removed), lines in sorted(by_file.items())
        if lines
    ]
