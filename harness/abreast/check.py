"""`abreast check`: are a target's outputs right? Nothing is timed."""

from collections.abc import Callable
from pathlib import Path

from rich.console import Console

from abreast import pipeline
from abreast.audit import Audit, chosen_checks
from abreast.checks.baseline import MATCHES
from abreast.checks.catalog import CHECKS
from abreast.errors import AbreastError, BadInput
from abreast.measure.subject import Processes
from abreast.report.progress import Bar
from abreast.results import store
from abreast.results.checking import CheckRecorder
from abreast.results.findings import Evidence
from abreast.results.golden import golden_outputs, other_environment
from abreast.results.recorder import new_result
from abreast.results.schema import Result
from abreast.suite.load import Suite
from abreast.system.paths import names_a_file, user_path


def check(
    suite: Suite,
    *,
    baseline: str | None,
    replay: Path | None,
    command: str,
    output: Path | None,
    out: Console,
) -> tuple[Result, AbreastError | None]:
    """`baseline` is a target, or the path of a result."""
    checks = chosen_checks(suite, otherwise=list(CHECKS))
    only = suite.settings.checks.only
    failures = _failures(replay, only) if replay else None
    if failures:
        checks = [CHECKS[name] for name in CHECKS if name in failures]
    golden_path = user_path(baseline) if baseline and names_a_file(baseline) else None
    stored = store.load(golden_path) if golden_path else None
    matching = MATCHES in (failures or ()) or baseline is not None
    if not checks and not matching:
        raise BadInput("There is no check to run; name one with --only, or pass --baseline.")
    if not suite.settings.targets:
        raise BadInput(f"The suite {suite.name} names no target; pass --target.")

    # A suite's last target is its candidate.
    texts = [suite.settings.targets[-1], *([baseline] if baseline and not stored else [])]
    plan = pipeline.plan(suite.with_targets(texts), output, None, junit=True, timed=False)
    result = new_result(suite.name, command, plan.targets, plan.cases, plan.warnings)
    result.checks_only = True
    golden = golden_outputs(stored, golden_path, result) if stored and golden_path else []
    recorder = CheckRecorder(result, plan.paths.result)
    subject, live = [*plan.targets, None][:2]
    assert subject

    def inspect(log: Console) -> None:
        with Bar(log, len(checks)) as bar, Processes(plan.paths.logs) as processes:
            audit = Audit(plan, recorder, processes, _counting(bar, result), subject, live)
            expected = audit.outputs_of_baseline() if live else golden
            audit.run(checks, expected if matching else None, failures)
        if stored:
            recorder.warn(*other_environment(stored, result))

    return result, pipeline.carry_out(plan, recorder, inspect, out)


def _counting(bar: Bar, result: Result) -> Callable[[str], None]:
    def announce(activity: str) -> None:
        bar.count(len(result.summary.checks))
        bar.announce(activity)

    return announce


def _failures(path: Path, only: list[str] | None) -> dict[str, Evidence]:
    failures = {
        check.name: check.evidence
        for check in reversed(store.load(path).summary.checks)
        if check.evidence and (only is None or check.name in only)
    }
    if not failures:
        raise BadInput(f"{path} holds no such failure to replay; leave out --replay or --only.")
    return failures
