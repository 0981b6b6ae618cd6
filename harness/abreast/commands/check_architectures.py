"""`abreast check architectures`: a case for each twin of one engine."""

from dataclasses import replace
from pathlib import Path

from abreast.checks.judges import Judges
from abreast.checks.twins import Examiner
from abreast.errors import BadInput
from abreast.gate.twins.records import keep
from abreast.model.twins.names import EACH, Twin, tables, twin_named
from abreast.plan.architectures import architectures_of
from abreast.plan.plan import Plan, make_plan
from abreast.plan.twins import record_of
from abreast.recording.invocation import Invocation
from abreast.recording.recording import Recording
from abreast.report.progress import CheckBar
from abreast.results.findings import FORWARD_PASS
from abreast.suite.load import Suite
from abreast.system.paths import names_a_file


def check_architectures(
    call: Invocation, suite: Suite, baseline: str | None, replay: Path | None, recording: Recording
) -> None:
    """Checks the twin that the suite names, or all that its last target has."""
    model = suite.settings.model
    if not (named := twin_named(model)) or suite.settings.checks.only != [FORWARD_PASS]:
        raise BadInput(
            f"The check {FORWARD_PASS} runs alone, and on twins; name one with --model "
            "twin:ARCHITECTURE, or use the suite determinism for your model."
        )
    if replay or (baseline and names_a_file(baseline)):
        raise BadInput("Twins take no stored result; leave it out, or pass a target as --baseline.")
    suite = suite.with_targets([suite.settings.targets[-1], *filter(None, [baseline])])
    # A plan needs some model, and each twin is made only as its turn comes.
    planned = suite.having(model="tiny") if model == EACH else suite
    plan = replace(make_plan(planned, recording.claim(suite.name).logs), suite=suite)
    if not plan.can.steps_when_told:
        raise BadInput("Twins are checked on an engine, not on a server; pass --target vllm.")
    twins = _each(plan) if model == EACH else [named]
    result = plan.new_result("check", call.command)
    result.cases = [record_of(suite, twins[0], str(twins[0]))]
    recording.begin(result, plan)
    with recording.launcher(CheckBar(recording.log, result, len(twins))) as launcher:
        examiner = Examiner(
            plan, Judges(launcher), plan.targets[0], next(iter(plan.targets[1:]), None)
        )
        for twin in twins:
            keep(twin, examiner.examine(twin), plan, recording)


def _each(plan: Plan) -> list[Twin]:
    """Returns the plain twin of each architecture, and then one in each quantised format."""
    if not (names := architectures_of(plan.targets[0])):
        raise BadInput(
            f"Target {plan.targets[0].text} has no registry of architectures; name one twin with "
            "--model twin:ARCHITECTURE, or pass --target vllm."
        )
    formats = [name for name, trait in tables()["traits"].items() if "format" in trait]
    plain = Twin.parse(tables()["panel"][0])
    return [*map(Twin, sorted(names, key=str.lower)), *map(plain.but, formats)]
