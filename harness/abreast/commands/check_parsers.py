"""`abreast check parsers`: a case for each tool and reasoning parser of one engine."""

from dataclasses import replace
from pathlib import Path

from abreast.checks.parsers import ParserExaminer
from abreast.errors import BadInput, suggest
from abreast.gate.parsers import keep
from abreast.parsers.names import Parser
from abreast.plan.parsers import parser_case, parser_starts
from abreast.plan.plan import make_plan
from abreast.recording.invocation import Invocation
from abreast.recording.recording import Recording
from abreast.report.progress import Bar
from abreast.results.findings import PARSING, PARSING_TIME
from abreast.suite.load import Suite
from abreast.system.paths import names_a_file
from abreast.targets.launcher import Launcher


def check_parsers(
    call: Invocation, suite: Suite, baseline: str | None, replay: Path | None, recording: Recording
) -> None:
    """Checks the parsers that the suite names, or all that its last target has."""
    settings, only = suite.settings, set(suite.settings.checks.only or ())
    if only - {PARSING, PARSING_TIME}:
        raise BadInput(f"{PARSING} and {PARSING_TIME} run with no other check; leave those out.")
    if replay or (baseline and names_a_file(baseline)):
        raise BadInput(
            "Parsers take no stored result; leave it out, or pass a target as --baseline."
        )
    suite = suite.with_targets([settings.targets[-1], *filter(None, [baseline])])
    logs = recording.claim(suite.name).logs
    plan = replace(make_plan(suite.having(model="tiny"), logs), suite=suite)  # which is not loaded
    for target in (each for each in plan.targets if not each.spec.parsers):
        raise BadInput(f"Target {target.text} has no parsers to check; pass --target vllm.")
    with Launcher(logs, Bar(recording.log)) as launcher:
        starts = parser_starts(plan, plan.targets)
        examiner = ParserExaminer(starts, launcher, settings.workload.seed)
        parsers = _chosen(examiner.parsers, settings.checks.parser)
        result = plan.new_result("check", call.command)
        result.cases = [parser_case(plan, parsers[0])]
        recording.begin(result, plan)
        for found in map(examiner.examine, parsers):
            if PARSING in only or not found.form:
                keep(found, found.finding, plan, recording)
            if PARSING_TIME in only and found.form:
                keep(found, examiner.time(found), plan, recording)


def _chosen(parsers: list[Parser], name: str | None) -> list[Parser]:
    chosen = [each for each in parsers if not name or name in (str(each), *each)]
    if not chosen:
        known = {part for each in parsers for part in each if part}
        raise BadInput(f"The target has no parser {name!r}; {suggest(str(name), known)}")
    return chosen
