"""The scenarios that cost a launch of their own, and so wait until a change speaks of them.

Those are the ones behind a server, and the ones that have `gate.words`.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from abreast.gate.change import Change, Changed
from abreast.gate.selection import Selection, fewest_that_cover, running
from abreast.plan.plan import Plan
from abreast.plan.scenarios import Scenario
from abreast.results.survey import Trace


def called_for(
    cases: Sequence[Scenario],
    change: Change | None,
    traces: Mapping[str, Trace],
    ran: Collection[Changed],
) -> set[str]:
    """Returns the reserves whose words are in a changed statement, or in its file's path.

    If it `ran` neither on a twin nor in any of the `traces`, its whole function is read too.
    """
    live = [each for each in change.statements if not each.statement.is_inert] if change else []
    texts = (_text(each, not (each in ran or running(each, traces))) for each in live)
    return _named_in(cases, set(texts) if cases else ())


def may_reach(cases: Sequence[Scenario], selection: Selection) -> set[str]:
    """Returns the reserves whose checks may run changed code that no scenario has entered."""
    return _named_in(cases, {_text(each, True) for each in selection.out_of_reach})


def in_front(
    cases: Sequence[Scenario], plan: Plan, change: Change | None, traces: Mapping[str, Trace]
) -> set[str]:
    """Returns the served scenarios that may run a change to the front end which no other does.

    The engine imports much of that code, so only a run inside a function speaks against it. A file
    whose path has a reserve's words is left to the reserves.
    """
    own = change.within(plan.targets[1].spec.front_end) if change else []
    live = (each for each in own if not each.statement.is_inert)
    left = [each for each in live if not (each.statement.owner and running(each, traces))]
    reserves = [case for case in cases if case.is_reserve]
    is_for_all = any(not _named_in(reserves, [each.file]) for each in left)
    others = {case.name for case in cases if is_for_all and not case.is_reserve}
    return others | _named_in(reserves, {_text(each, True) for each in left})


def not_needed(
    selection: Selection, reserves: Sequence[Scenario], traces: Mapping[str, Trace]
) -> set[str]:
    """Returns the reserves that need no timing, as fewer with their proof run all their lines."""
    proofs = {c.name: c.settings.gate.proof for c in reserves if c.name in selection.timed}
    reached = {name: set[object]() for name in proofs if name in traces}
    for changed in selection.change.statements:
        for name in running(changed, traces) & reached.keys():
            reached[name].add((changed, proofs[name]))
    return set() if selection.touches_all else reached.keys() - set(fewest_that_cover(reached))


def _named_in(cases: Sequence[Scenario], texts: Collection[str]) -> set[str]:
    words = {case.name: re.compile(case.settings.gate.words or "") for case in cases}
    return {name for name, pattern in words.items() if any(map(pattern.search, texts))}


def _text(changed: Changed, with_function: bool) -> str:
    body = changed.statement.function
    lines = Path(changed.path).read_bytes().splitlines() if with_function else []
    code = b"\n".join(lines[body.start - 1 : body.stop - 1]).decode(errors="replace")
    return f"{changed.file}\n{changed.statement.form}\n{code}"
