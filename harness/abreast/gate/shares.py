"""The gate's scenarios on a cluster. One node surveys the change, and then all gather evidence.

A node's share of that is the timing of one scenario, or all the checks. What a pass needs is
claimed by the survey, so a share that never comes back leaves its obligations unknown.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from abreast.analysis.stopping import rule_of, standings_of
from abreast.checks.catalog import CHECKS
from abreast.cluster.cases import for_a_node, refuse_other_files
from abreast.cluster.nodes import Task, connected
from abreast.gate.budget import TimeLimit
from abreast.gate.change import change_of
from abreast.gate.claims import claims_of
from abreast.gate.decision import decide
from abreast.gate.evidence import Evidence
from abreast.gate.parsers import check_parsers
from abreast.gate.scope import Scope, scope_of
from abreast.gate.selection import Selection
from abreast.gate.sides import open_comparison
from abreast.gate.twins.step import check_twins
from abreast.gate.twins.timing import add_timed_twins
from abreast.kinds import KINDS
from abreast.model.twins.names import twin_named
from abreast.plan.plan import Plan
from abreast.recording.invocation import Invocation
from abreast.recording.recording import Recording
from abreast.results.records import Finished
from abreast.results.result import Result
from abreast.results.survey import Coverage, Skip
from abreast.targets.launcher import file_stem


class _Share(NamedTuple):
    """What one node is to gather, with what it must know of the survey."""

    timed: str | None = None
    budget_s: float = 0
    claimed: frozenset[str] = frozenset()  # the checks and measures of quality, among other names
    coverage: Coverage | None = None
    lost: tuple[Skip, ...] = ()  # the scenarios that a side cannot run
    served: frozenset[str] = frozenset()  # as `claimed`, for the engine's server
    alone: frozenset[str] = frozenset()  # the cases that get the check of their own kind


def spread_scenarios(call: Invocation, plan: Plan, recording: Recording) -> None:
    """Surveys and gathers on the nodes, and records the results as they come back."""
    result, logs = recording.result, recording.files.logs
    on_node = for_a_node(call, plan, plan.suite.cases)
    with connected(str(call.ray), recording) as cluster:
        for answer in cluster.run(deque([Task("the survey", _survey, on_node, logs / "survey")])):
            refuse_other_files(surveyed := answer.whole(), result, answer.task.name)
            result.claims, result.work, result.skips = [], [], _of_finished(result, surveyed)
            recording.add_cases(surveyed.cases[len(plan.cases) :])
            recording.absorb(surveyed, [case.name for case in surveyed.cases])
            add_timed_twins(plan, [], recording)
        todo = deque[Task]()
        shares = dict(_shares(result, len(cluster.nodes())))
        for number, (name, share) in enumerate(shares.items()):
            own = replace(on_node, cases_in_all=_cases_in_all(result, share.timed))
            todo.append(Task(name, partial(_gather, share), own, logs / file_stem(number, name)))
        for answer in cluster.run(todo):
            refuse_other_files(theirs := answer.whole(), result, answer.task.name)
            _take(theirs, shares[answer.task.name].timed, recording)
            if rule_of(result).verdict(standings_of(result, result.summary)) == "regression":
                for task in [task for task in todo if shares[task.name].timed]:
                    todo.remove(task)


def _of_finished(result: Result, surveyed: Result) -> list[Skip]:
    """Returns the skips that a resumed result has from timing, and that no survey gives again."""
    return [skip for skip in result.skips if skip not in surveyed.skips and not skip.by_choice]


def _shares(result: Result, nodes: int) -> Iterator[tuple[str, _Share]]:
    """Yields them by name. The checks and the main scenario take longest, and so come first."""
    own = [c for c in result.claims if c.name == KINDS[result.case(c.case).kind].check]
    others = [claim for claim in result.claims if claim not in own]
    claimed, served = (
        frozenset(c.name for c in others if result.case(c.case).is_served == in_front)
        for in_front in (False, True)
    )
    alone = frozenset(claim.case for claim in own)
    if alone or (claimed | served) & {*CHECKS, "kl_divergence", "accuracy"}:
        lost = tuple(skip for skip in result.skips if not skip.by_choice)
        yield (
            "the checks",
            _Share(
                claimed=claimed, coverage=result.coverage, lost=lost, served=served, alone=alone
            ),
        )
    rule = rule_of(result)
    for name, standing in standings_of(result, result.summary).items():
        if name not in result.finished:  # each node has the budget, for the scenarios that it gets
            budget_s = rule.budget_s * min(1, nodes * standing.weight / rule.shares)
            yield name, _Share(name, budget_s, coverage=result.coverage)


def _cases_in_all(result: Result, timed: str | None) -> int:
    """Returns how many such scenarios have as many gated rows as all share the error rate."""
    rows = len(result.gated_if_timed(result.case(timed))) if timed else 0
    return math.ceil(rule_of(result).family / max(1, rows))


def _take(theirs: Result, timed: str | None, recording: Recording) -> None:
    known = recording.result.skips
    theirs.skips = [skip for skip in theirs.skips if not skip.by_choice and skip not in known]
    theirs.work = []  # the survey's stands
    if timed:
        theirs.case(timed).host, theirs.coverage = theirs.host, None  # only checks add to that
    recording.absorb(theirs, [timed] if timed else [case.name for case in theirs.cases])
    recording.add([Finished(case=timed)] if timed else [])


def _survey(call: Invocation) -> Result:
    with Recording("compare", call, decide) as recording:
        plan, exams = open_comparison(call, recording, TimeLimit(None))
        parsers = check_parsers(plan, change := change_of(plan), recording)
        twins = check_twins(plan, None if parsers.settles else change, recording, TimeLimit(None))
        scope = scope_of(plan, change, parsers, twins, exams, recording, call.everything)
        plan = add_timed_twins(plan, scope.twins, recording)
        recording.add(claims_of(plan, scope, recording.result))
    return recording.result


def _gather(share: _Share, call: Invocation) -> Result:
    with Recording("compare", call, decide) as recording:
        plan, exams = open_comparison(call, recording, limit := TimeLimit(None))
        result, why = recording.result, "another node times it"
        plan = add_timed_twins(plan, list(filter(None, [twin_named(share.timed or "")])), recording)
        assert result.gate
        result.gate.budget_s = share.budget_s or result.gate.budget_s
        others = (case.name for case in plan.cases if case.name != share.timed)
        side, selection = plan.targets[1].name, None
        recording.add(Skip(case=name, target=side, reason=why, by_choice=True) for name in others)
        recording.add(share.lost)
        if share.coverage and (change := change_of(plan)):
            recording.add([share.coverage])
            selection = Selection.behind(share.coverage, change)
        checks, served = (
            [check for name, check in CHECKS.items() if name in names]
            for names in (share.claimed, share.served)
        )
        scope = Scope(
            selection, checks, [] if share.timed else exams, set(), (), served, share.alone
        )
        Evidence(plan, scope, recording, limit, call).gather()
    return recording.result
