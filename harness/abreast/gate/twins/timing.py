"""Which twins are timed: the fewest that run the changed lines which no scenario does."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from abreast.errors import ModelUnfit
from abreast.gate.change import Changed
from abreast.gate.selection import Selection, fewest_that_cover, running
from abreast.gate.twins.search import TwinSearch
from abreast.model.twins.names import Twin
from abreast.plan.plan import Plan
from abreast.plan.twins import record_of, timed_twin, widened
from abreast.recording.recording import Recording
from abreast.results.records import Notice
from abreast.results.survey import Claim
from abreast.system.text import counted

_MOST_IN_AN_UPGRADE = 4
_BUDGET_S = 20  # for each, on top of the default


def twins_to_time(search: TwinSearch, unreached: Collection[Changed]) -> list[Twin]:
    """Returns a wide twin for each of those, the one that runs the most of these first."""
    left = search.ran.intersection(unreached)
    able = (each for each in search.tried.values() if each.trace and each.runs_on_both)
    able = (each for each in able if not each.twin.is_emulated)
    runs = {e.twin: {c for c in left if e.trace and running(c, {"": e.trace})} for e in able}
    return list(map(widened, fewest_that_cover(runs)))


def untimed(search: TwinSearch, plan: Plan, selection: Selection) -> Iterator[Notice | Claim]:
    """Yields what is to be said of the lines that only emulated twins ran.

    If nothing else is timed, their speed is owed, and so stays unknown.
    """
    only = {each for each in search.ran & {*selection.not_run} if not each.statement.is_inert}
    for found in (each for twin, each in search.tried.items() if not twin.is_emulated):
        only -= {each for each in only if found.trace and running(each, {"": found.trace})}
    if count := len({(each.path, line) for each in only for line in each.statement.lines}):
        yield Notice(
            text=f"Only Triton's interpreter ran {counted(count, 'changed line')}, which shows "
            "their outputs and not their speed; time them on a GPU."
        )
        if not (selection.timed or twins_to_time(search, selection.not_run)):
            why = (
                "the changed lines ran only under Triton's interpreter, so timing them takes a GPU"
            )
            yield Claim(case=plan.main.name, name="speed", obstacle=why)


def add_timed_twins(plan: Plan, twins: Sequence[Twin], recording: Recording) -> Plan:
    """Returns the plan with these, and with any that the result has from an earlier command."""
    result = recording.result
    if plan.is_upgrade and (more := twins[_MOST_IN_AN_UPGRADE:]):
        text = (
            f"An upgrade times {_MOST_IN_AN_UPGRADE} twins, so the changed lines of "
            f"{counted(len(more), 'other')} were not timed; --model twin:NAME times one."
        )
        recording.announce([Notice(text=text)])
        twins = twins[:_MOST_IN_AN_UPGRADE]
    known = {case.name for case in plan.cases}
    earlier = [Twin.parse(c.model) for c in result.cases if c.is_timed and c.name not in known]
    added = []
    for twin in dict.fromkeys([*earlier, *(twins if result.can.is_timed else ())]):
        try:
            added.append(timed_twin(plan.suite, twin))
        except ModelUnfit as error:  # its speed is then owed, and stays unknown
            recording.add_cases([record_of(plan.suite, twin, str(twin))])
            recording.add([Claim(case=str(twin), name="speed"), Notice(text=f"Not timed: {error}")])
    if result.gate and not (plan.suite.settings.budget or result.gate.time_limit_s):
        result.gate.budget_s += _BUDGET_S * len(added)
    recording.follow(wider := replace(plan, cases=[*plan.cases, *added]))
    return wider
