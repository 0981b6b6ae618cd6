"""Which regressions get a script, and what each script asks."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from abreast.errors import Unsupported
from abreast.model.twins.names import Twin
from abreast.plan.plan import Plan
from abreast.plan.scenarios import Scenario
from abreast.plan.twins import checked_twin
from abreast.reproduction import vllm
from abreast.reproduction.regression import Regression
from abreast.results.blame import Script
from abreast.results.findings import FORWARD_PASS, OF_TRIALS, Probe, as_probes
from abreast.results.metrics import METRICS
from abreast.results.result import Result
from abreast.results.sharing import for_reports
from abreast.results.summary import CheckSummary, MetricSummary
from abreast.system.files import write_atomically

_WRITERS = {"vllm": vllm.script}  # by engine
_MOST = 3  # of slowdowns, and again of failed checks
_TO_CRASH = [Probe(prompt=tuple(range(2, 2 + length)), max_tokens=8) for length in (1, 17, 150)]


def scripts(plan: Plan, result: Result, folder: Path) -> Iterator[Script]:
    """Writes those of the worst regressions, and yields each, or why it cannot be written."""
    old, new = plan.targets
    if old.engine != new.engine or not (write := _WRITERS.get(new.engine)):
        return
    summary = for_reports(result).summary
    slower = (m for m in summary.metrics if m.gated and m.verdict == "slower")
    worst = sorted(slower, key=lambda m: (result.is_cost(m), m.speedup or 0))
    speeds = [m for n, m in enumerate(worst) if m.case not in {each.case for each in worst[:n]}]
    rows: list[MetricSummary | CheckSummary] = [*speeds[:_MOST], *summary.failures[:_MOST]]
    for row in rows:
        try:
            case = _scenario(plan, result, row)
            if case.options_for(old) != case.options_for(new) or case.copies:
                raise Unsupported("the sides differ in their options or their weights")
            is_speed = isinstance(row, MetricSummary)
            found = _slowdown(case, row) if isinstance(row, MetricSummary) else _wrong(case, row)
            start = plan.start(new, [case], 1, 0)
            device = next(each.device for each in reversed(result.launches))
            text, fill = write(found, start, device)
        except Unsupported as obstacle:
            yield Script(case=row.case, name=row.name, obstacle=str(obstacle))
            continue
        # Each leaves files under its own name, which another's must never be taken for.
        words = re.sub(r"[^A-Za-z0-9]+", "-", row.case if is_speed else row.name)[:40]
        path = folder / f"{words}-{hashlib.sha256(text.encode()).hexdigest()[:6]}.py"
        folder.mkdir(exist_ok=True)
        fill(path.with_suffix(".model"))
        write_atomically(path, text.encode())
        yield Script(case=row.case, name=row.name, file=path.name)


def _scenario(plan: Plan, result: Result, row: MetricSummary | CheckSummary) -> Scenario:
    if row.name == FORWARD_PASS:
        return checked_twin(plan.suite, Twin.parse(result.case(row.case).model))
    if not (case := next((each for each in plan.cases if each.name == row.case), None)):
        raise Unsupported("scripts do not drive parsers")
    if case.is_served:
        raise Unsupported("scripts start no server")
    if case.kind.name != "text" or case.workload.extras:
        raise Unsupported("scripts ask only for text, with no adapter and no images")
    return case


def _slowdown(case: Scenario, row: MetricSummary) -> Regression:
    if METRICS[row.name].is_cost:
        raise Unsupported("scripts time requests, and measure no other cost")
    if case.settings.workload.backlog or case.settings.sampling.unread_tokens:
        raise Unsupported("scripts abort no request")
    title = f"The scenario {case.name} runs at {row.speedup or 0:.2f} of its earlier speed."
    return Regression(title, case, _requests(case), is_timed=True)


def _wrong(case: Scenario, row: CheckSummary) -> Regression:
    title, evidence = f"The check {row.name} fails: {row.detail}.", row.evidence
    if row.name in OF_TRIALS and not (evidence and evidence.probes):
        found = Regression(title, case, _requests(case))
    elif evidence and (probes := evidence.probes or _TO_CRASH * (row.name == FORWARD_PASS)):
        found = Regression(title, case, probes, evidence.options, evidence.longest_request)
    else:
        raise Unsupported("the requests that fail are private, or were not kept")
    if any(probe.temperature and not probe.seeded for probe in found.probes):
        raise Unsupported("its requests have no seeds, so two runs cannot be compared")
    if any(probe.unread_tokens for probe in found.probes):
        raise Unsupported("scripts abort no request")
    return replace(found, is_private=case.workload.is_private and row.name in OF_TRIALS)


def _requests(case: Scenario) -> list[Probe]:
    if case.workload.is_private and case.workload.own_settings:
        raise Unsupported("it would hold the settings of your own requests")
    if case.workload.is_too_long_to_judge or len(case.workload.requests) > Regression.MOST_REQUESTS:
        raise Unsupported("its requests are too many for a short script")
    return as_probes(case.workload, case.settings.sampling)
