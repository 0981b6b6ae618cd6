"""The scenarios and checks that the map says may meet a change, and whether traces agree."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from abreast.checks.catalog import Check
from abreast.checks.rehearsal import rehearse
from abreast.gate.change import Change
from abreast.gate.reach_map import ReachMap
from abreast.gate.selection import running
from abreast.measure.mapping import Entered, map_cases
from abreast.plan.plan import Plan
from abreast.results.survey import LinesRun, Trace, joined
from abreast.targets.launcher import Launcher


class Shortlist:
    """It first maps whatever the map lacks, on the baseline alone."""

    def __init__(self, plan: Plan, change: Change) -> None:
        self._change, self._map = change, ReachMap(plan, change)
        self._plan = replace(plan, traced=([self._map.folder], []))
        self._keys = {c.name: self._map.key(group, c) for group in plan.groups() for c in group}

    def entered(self, wanted: Collection[str], launcher: Launcher) -> dict[str, LinesRun]:
        """Returns the functions that each of these scenarios enters on the baseline."""
        known, keys = self._map, {name: key for name, key in self._keys.items() if name in wanted}
        for group in self._plan.groups():
            cases = [c for c in group if c.name in keys and not known.knows(keys[c.name])]
            for name, entered in map_cases(self._plan, group, cases, launcher):
                known.keep(keys[name], entered)
        launcher.origins.renew()  # or the baseline's forks alone would carry what mapping left
        return {name: known.entered(key) for name, key in keys.items()}

    def scenarios(self, wanted: Collection[str], launcher: Launcher) -> set[str]:
        """Returns those of the wanted that are worth a survey."""
        known, keys = self._map, {name: self._keys[name] for name in self.entered(wanted, launcher)}
        reach = {name: known.reach(key) for name, key in keys.items()}
        chosen = {name for name in keys if reach[name] in ("enters", "may differ")}
        # One import of a file shows whether it fails. The main scenario costs most, so it is last.
        for name in sorted(keys, key=lambda name: name == self._plan.main.name):
            tried = set[str]().union(*(known.imported(keys[each]) for each in chosen))
            chosen |= {name} if known.imported(keys[name]) - tried else set()
        return chosen

    def is_borne_out(self, traces: Mapping[str, Trace]) -> bool:
        """Returns whether the surveyed scenarios did as the map said. If not, it drops the map."""
        if all(self._agrees(name, trace) for name, trace in traces.items()):
            return True
        for key in self._keys.values():
            self._map.forget(key)
        return False

    def checks(self, checks: Sequence[Check], launcher: Launcher) -> list[Check]:
        """Returns those that are worth a rehearsal."""
        main = self._plan.main
        keys = {check.name: self._map.key([main], main, check.name) for check in checks}
        unknown = [check for check in checks if not self._map.knows(keys[check.name])]
        traces = unknown and rehearse(unknown, self._plan, self._plan.targets[0], launcher)
        if traces:
            # A check that the engine has no option for is not run, and depends on its start alone.
            unrun = next(iter(traces.values()))._replace(in_trial={})
            for check in unknown:
                trace = traces.get(check.name, unrun)
                entered = Entered(joined(trace.at_start, trace.in_trial), trace.is_whole)
                self._map.keep(keys[check.name], entered)
        return [c for c in checks if self._map.reach(keys[c.name]) in ("enters", "may differ")]

    def _agrees(self, name: str, trace: Trace) -> bool:
        changed = [each for each in self._change.statements if not each.statement.is_inert]
        ran = [each for each in changed if running(each, {name: trace})]
        match self._map.reach(self._keys[name]):
            case "enters":
                entered = (trace.meets(each.path, each.statement.function) for each in changed)
                is_as_said = any(entered) or any(each.callers for each in changed)
            case "may differ":
                return True
            case _:
                is_as_said = not ran
        # Nothing tells whether a new file that runs at a start was imported, or found by a search.
        old, at_start = self._change.packages[0].parent, {name: Trace(trace.at_start, {})}
        new = (each for each in ran if not Path(old, each.file).exists())
        return is_as_said and not any(running(each, at_start) for each in new)
