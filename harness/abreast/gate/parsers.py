"""The gate's step for changes to tool and reasoning parsers, which run with no model."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from abreast.checks.parsers import Parsed, ParserExaminer
from abreast.gate.change import Change, Changed
from abreast.gate.selection import fewest_that_cover, running
from abreast.parsers.names import Parser
from abreast.plan.parsers import SUITE, parser_case, parser_starts
from abreast.plan.plan import Plan
from abreast.recording.recording import Recording
from abreast.recording.repeat import command_for_one
from abreast.report.progress import Bar
from abreast.results.findings import PARSING, PARSING_TIME, Finding
from abreast.results.records import Notice
from abreast.results.survey import Claim, Trace
from abreast.system.text import first_few


@dataclass
class ParsersRun:
    """What parsers have shown of a change."""

    ran: set[Changed] = field(default_factory=set)  # by one that was judged
    needs: dict[Changed, str] = field(default_factory=dict)
    settles: bool = False  # one is wrong, so nothing more is to run


def check_parsers(plan: Plan, change: Change | None, recording: Recording) -> ParsersRun:
    """Checks and times the parsers that a change reaches, and records them."""
    settings, pattern = plan.suite.settings, plan.targets[1].spec.parsers
    is_free = plan.suite.has_scenarios and settings.gate.parsers and not settings.gate.scenarios
    if not (
        change and is_free and pattern and any(re.match(pattern, file) for file in change.files)
    ):
        return ParsersRun()
    own = change.within(pattern)
    with recording.launcher(Bar(recording.log)) as launcher:
        starts = parser_starts(replace(plan, traced=change.paths), plan.targets[::-1])
        examiner = ParserExaminer(starts, launcher, settings.workload.seed)
        parsers = _still_there(examiner, plan, recording)
        fails_fast = plan.judges(PARSING) and plan.fails_fast_on(PARSING)
        found = list(_met_by(own, parsers, examiner, fails_fast))
        lacking = _lacking(found, own)
        for each in found if plan.judges(PARSING) else ():
            keep(each, each.finding, plan, recording)
            if each.parser in lacking and not plan.is_upgrade:
                recording.add([Claim(case=str(each.parser), name=PARSING, is_required=True)])
        settles = fails_fast and any(each.is_wrong for each in found)
        settles = settles or _is_slower(_to_time(found, own), examiner, plan, recording)
    traces = {str(each.parser): each.trace for each in found if each.form}
    traces |= {"the import": Trace(examiner.imported, {})} if traces else {}
    needs = {path: each.finding.needs for each in found for path in lacking.get(each.parser, ())}
    return ParsersRun(
        {each for each in change.statements if running(each, traces)},
        {each: need for each in own if (need := needs.get(each.path))},
        settles,
    )


def keep(found: Parsed, finding: Finding, plan: Plan, recording: Recording) -> None:
    """Records a parser's case and a finding of it, with a command that repeats a failure."""
    if finding.evidence:
        which = ["--set", f"checks.parser={found.parser}"]
        finding.evidence.command = command_for_one(plan, [SUITE, *which], finding.target)
    recording.add_cases([parser_case(plan, found.parser)])
    recording.add([finding])


def _still_there(examiner: ParserExaminer, plan: Plan, recording: Recording) -> list[Parser]:
    """A release drops old parsers on purpose, so an upgrade is only told of those."""
    gone = [each for each in examiner.parsers if plan.is_upgrade and examiner.is_dropped(each)]
    if gone:
        text = f"The candidate no longer has {first_few(list(map(str, gone)), 5)}."
        recording.announce([Notice(text=text)])
    return [each for each in examiner.parsers if each not in gone]


def _met_by(
    changed: list[Changed], parsers: list[Parser], examiner: ParserExaminer, fails_fast: bool
) -> Iterator[Parsed]:
    """Yields those that run a changed file, or whose readings differ.

    A glance finds the likely ones. The others are spared only if those ran every changed statement
    inside a function, since any parser may read a constant.
    """
    paths, left = {each.path for each in changed}, set(changed)
    likely = [each for each in parsers if examiner.glance(each) & paths]
    for parser in sorted(parsers, key=lambda each: each not in likely):
        if likely and not (left or parser in likely):
            return
        found = examiner.examine(parser)
        if found.form:
            left -= {each for each in left if _runs(found, each)}
        is_met = parser in likely or paths & found.trace.in_trial.keys()
        if is_met or found.is_wrong or found.finding.is_fix:
            yield found
        if found.is_wrong and fails_fast:
            return


def _lacking(found: list[Parsed], changed: list[Changed]) -> dict[Parser, set[str]]:
    """Returns the parsers that could not be judged, with the changed files that only such run."""
    entered = {path for each in found if each.form for path in each.trace.in_trial}
    alone = {each.path for each in changed} - entered
    own = {each.parser: alone & each.trace.at_start.keys() for each in found if not each.form}
    return {parser: paths for parser, paths in own.items() if paths}


def _to_time(found: list[Parsed], changed: list[Changed]) -> list[Parsed]:
    """Returns the fewest that run the changed statements, and the files whose constants changed."""
    paths, judged = {each.path for each in changed}, {e.parser: e for e in found if e.form}
    reached = {
        parser: {*(c for c in changed if _runs(each, c)), *(paths & each.trace.in_trial.keys())}
        for parser, each in judged.items()
    }
    return [judged[parser] for parser in fewest_that_cover(reached)]


def _is_slower(
    chosen: list[Parsed], examiner: ParserExaminer, plan: Plan, recording: Recording
) -> bool:
    """Times and records them. Returns whether one of them has settled the verdict."""
    for each in chosen:
        recording.add_cases([parser_case(plan, each.parser)])
        recording.add([Claim(case=str(each.parser), name=PARSING_TIME)])
        keep(each, finding := examiner.time(each), plan, recording)
        if finding.status == "failed" and plan.fails_fast_on(PARSING_TIME):
            return True
    return False


def _runs(found: Parsed, changed: Changed) -> bool:
    return bool(changed.statement.owner and running(changed, {"": found.trace}))
