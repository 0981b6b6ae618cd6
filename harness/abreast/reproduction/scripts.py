"""Which regressions get a script, and what each script asks."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast, get_args

from abreast.checks.asking import fields_of
from abreast.errors import Unsupported
from abreast.model.twins.names import Twin
from abreast.plan.plan import Plan
from abreast.plan.scenarios import Scenario
from abreast.plan.twins import checked_twin
from abreast.reproduction import vllm
from abreast.reproduction.regression import Regression, Shown, of_workload
from abreast.reproduction.source import Source
from abreast.results.blame import Script
from abreast.results.findings import FORWARD_PASS, OF_TRIALS, Probe
from abreast.results.metrics import METRICS
from abreast.results.result import Result
from abreast.results.sharing import for_reports
from abreast.results.summary import CheckSummary, MetricSummary
from abreast.system import machine
from abreast.targets.syntax import Target
from abreast.worker.engine import numbered

Row = MetricSummary | CheckSummary
_MOST = 3  # of slowdowns, and again of failed checks
_TO_CRASH = [Probe(prompt=tuple(range(2, 2 + length)), max_tokens=8) for length in (1, 17, 150)]
_NOT_KEPT = "the requests that fail are private, or were not kept"


def scripts(plan: Plan, result: Result, folder: Path) -> Iterator[Script]:
    """Writes those of the worst regressions, and yields each, or why it cannot be written."""
    summary = for_reports(result).summary
    slower = (m for m in summary.metrics if m.gated and m.verdict == "slower")
    worst = sorted(slower, key=lambda m: (result.is_cost(m), m.speedup or 0))
    speeds = [m for n, m in enumerate(worst) if m.case not in {each.case for each in worst[:n]}]
    rows: list[Row] = [*speeds[:_MOST], *summary.failures[:_MOST]]
    for row in rows:
        try:
            source = _source(plan, result, row)
        except Unsupported as obstacle:
            yield Script(case=row.case, name=row.name, obstacle=str(obstacle))
            continue
        # Each leaves files under its own name, which another's must never be taken for.
        digest = hashlib.sha256(repr(source).encode()).hexdigest()[:6]
        about = row.case if isinstance(row, MetricSummary) else row.name
        path = folder / f"{re.sub(r'[^A-Za-z0-9]+', '-', about)[:40]}-{digest}.py"
        folder.mkdir(exist_ok=True)
        source.save(path)
        yield Script(case=row.case, name=row.name, file=path.name)


def _source(plan: Plan, result: Result, row: Row) -> Source:
    old, new = plan.targets
    if old.engine != new.engine or "vllm" not in (new.engine, new.spec.like):
        raise Unsupported("scripts set only vLLM against vLLM")
    if isinstance(row, CheckSummary) and row.evidence and row.evidence.parse:
        shows: Shown = "time" if row.evidence.rule == "time" else "outputs"
        return vllm.parser_script(_failing(row), row.evidence.parse, shows)
    case = _scenario(plan, result, row)
    if case.options_for(old) != case.options_for(new) or case.copies:
        raise Unsupported("the sides differ in their options or their weights")
    start = plan.start(new, [case], 1, 0)
    if isinstance(row, MetricSummary):
        found = _slowdown(case, row, start.target)
    else:
        found = _wrong(case, row, start.target)
    devices = (each.device for each in result.launches if each.device != "server")
    return vllm.script(found, start, next(devices, "cuda" if machine.gpus() else "cpu"))


def _scenario(plan: Plan, result: Result, row: Row) -> Scenario:
    if row.name == FORWARD_PASS:
        return checked_twin(plan.suite, Twin.parse(result.case(row.case).model))
    if not (case := next((each for each in plan.cases if each.name == row.case), None)):
        raise Unsupported(_NOT_KEPT)
    return case


def _slowdown(case: Scenario, row: MetricSummary, target: Target) -> Regression:
    metric = METRICS[row.name]
    if metric.is_cost and row.name not in get_args(Shown):
        raise Unsupported(f"scripts do not measure the {metric.title}")
    found = of_workload(f"In the scenario {case.name}, the {metric.title} is worse.", case, target)
    return replace(found, shows=cast(Shown, row.name) if metric.is_cost else "time")


def _wrong(case: Scenario, row: CheckSummary, target: Target) -> Regression:
    evidence = row.evidence
    if row.name in OF_TRIALS and not (evidence and evidence.probes):
        found = of_workload(_failing(row), case, target)
    elif evidence and (probes := evidence.probes or _TO_CRASH * (row.name == FORWARD_PASS)):
        found = Regression(
            _failing(row),
            case,
            numbered(map(fields_of, probes)),
            options=evidence.options,
            longest_request=evidence.longest_request,
        )
    else:
        raise Unsupported(_NOT_KEPT)
    if any(request.temperature and not request.seeded for request in found.requests):
        raise Unsupported("its requests have no seeds, so two runs cannot be compared")
    return replace(found, requests=[replace(each, detailed=True) for each in found.requests])


def _failing(row: CheckSummary) -> str:
    return f"The check {row.name} fails on {row.case}: {row.detail}."
