"""Parsers as cases, and the terms on which a side is asked about them."""

from collections.abc import Sequence
from dataclasses import replace

from abreast.parsers.names import Parser
from abreast.plan.plan import Plan
from abreast.results.cases import CaseRecord, StoredSettings
from abreast.results.workload import Workload
from abreast.targets.handle import Start
from abreast.targets.syntax import Target

SUITE = "parsers"
_TIMEOUT_S = 30.0  # for all of one parser's samples, which take a second


def parser_case(plan: Plan, parser: Parser) -> CaseRecord:
    """Returns the case in which a parser is checked."""
    return CaseRecord(
        name=str(parser),
        kind="text",
        model="none",
        settings=StoredSettings(**plan.suite.settings.model_dump()),
        workload=Workload.of([], dataset="samples"),
        is_main=False,
        is_timed=False,
    )


def parser_starts(plan: Plan, targets: Sequence[Target]) -> list[Start]:
    """Returns a start of each that loads no model. A server's is that of the engine behind it."""
    starts = []
    for target in targets:
        start = plan.start(target, [plan.main], len(targets), 0)
        if "measure.timeout" not in plan.suite.overridden:
            start = start._replace(limits=replace(start.limits, silence_s=_TIMEOUT_S))
        variables = {key: value for key, value in start.options.items() if key.startswith("env.")}
        engine = replace(target, engine=target.spec.like or target.engine)
        starts.append(start._replace(target=engine, options=variables))
    return starts
