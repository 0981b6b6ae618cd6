"""`abreast check`: are a target's outputs right? Nothing is timed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from abreast.checks.catalog import CHECKS, Check, chosen_checks
from abreast.checks.judges import Judges
from abreast.checks.order import check_target, outputs_of
from abreast.checks.quality import measure_quality
from abreast.commands.check_architectures import check_architectures
from abreast.commands.check_parsers import check_parsers
from abreast.errors import BadInput
from abreast.gate.decision import decide
from abreast.plan.plan import Plan, make_plan
from abreast.plan.quality import Exam, plan_exams
from abreast.recording.invocation import Invocation
from abreast.recording.recording import Recording
from abreast.recording.repeat import first_outputs, read_replay
from abreast.report.progress import CheckBar
from abreast.results import store
from abreast.results.findings import MATCHES, SUBJECTS, Finding, Golden
from abreast.results.records import Launch, Notice
from abreast.results.result import Result
from abreast.system.paths import names_a_file, user_path
from abreast.targets.syntax import Target
from abreast.worker.engine import PAYLOAD

_OF_SUBJECTS = {"twin": check_architectures, "parser": check_parsers}


def check(
    call: Invocation, baseline: str | None = None, replay: Path | None = None, failure: int = 1
) -> Result:
    """Checks the suite's last target, and writes the result and its reports.

    `baseline` is a target, or the path of a result. `replay` is a result, and only the
    `failure`-th failure of each of its checks is run.
    """
    with Recording("check", call, decide) as recording:
        suite = call.read_suite()
        checks = chosen_checks(suite, otherwise=list(CHECKS))
        if not suite.settings.targets:
            raise BadInput(f"The suite {suite.name} names no target; pass --target.")
        for name in (name for name in suite.settings.checks.only or () if name in SUBJECTS):
            _OF_SUBJECTS[SUBJECTS[name]](call, suite, baseline, replay, recording)
            return recording.result
        again = read_replay(replay, suite.settings.checks.only, failure) if replay else None
        if again:
            checks = [check for name, check in CHECKS.items() if name in again.evidence]
        path = user_path(baseline) if baseline and names_a_file(baseline) else None
        stored = store.load_whole(path) if path else None
        texts = [suite.settings.targets[-1], *([baseline] if baseline and not stored else [])]
        logs = recording.claim(suite.name).logs
        plan = make_plan(suite.with_targets(texts), logs, again.workload if again else None)
        if stored and not suite.settings.share_prompts:  # its prompts are asked again
            for case in plan.cases:
                case.workload.is_private |= any(each.workload.is_private for each in stored.cases)
        target, live = plan.targets[0], next(iter(plan.targets[1:]), None)
        sides, exams = ([], []) if again else _quality_of(plan)
        alike = None if plan.main.why_unlike(plan.targets) else live
        golden = _stored_outputs(stored, str(baseline), plan) if stored else []
        if again and MATCHES in again.evidence and not baseline:
            golden = _in_cases(again.golden, plan)
            if not golden:
                raise BadInput(f"{replay} does not hold the baseline's outputs; pass --baseline.")
        if not (checks or golden or live or exams):
            raise BadInput("There is no check to run; name one with --only, or pass --baseline.")
        result = recording.begin(plan.new_result("check", call.command), plan)
        with recording.launcher(CheckBar(recording.log, result, len(checks))) as launcher:
            judges = Judges(launcher, (plan, live) if live else None)
            for exam in exams:
                recording.add(measure_quality(plan, exam, sides, launcher))
            recording.add(outputs_of(plan, alike, judges) if alike else golden)
            expected = result.baseline_golden if golden or alike else None
            evidence = again.evidence if again else None
            recording.add(check_target(plan, target, checks, judges, live, expected, evidence))
            recording.add(judges.records())
        recording.add(_unsuited(checks, plan) if suite.settings.checks.only else ())
        recording.add(_other_environment(stored, result) if stored else ())
    return recording.result


def _unsuited(checks: Sequence[Check], plan: Plan) -> Iterator[Finding]:
    """Yields a skip for each of these checks that is not for the suite's requests."""
    main, target = plan.main, plan.targets[0].name
    for check in (c for c in checks if not any(c.suits(case) for case in plan.cases)):
        is_of_kind = check.extra and check.extra != PAYLOAD and main.kind.has_tokens
        detail = (
            f"no request has a {check.extra}"
            if is_of_kind
            else f"it is not a check of {main.kind.answers}"
        )
        yield Finding(
            case=main.name, name=check.name, target=target, status="skipped", detail=detail
        )


def _quality_of(plan: Plan) -> tuple[list[Target], list[Exam]]:
    """With no baseline, a target's own weights are set against the model on the same engine."""
    target, *others = plan.targets
    if not others:
        case = plan.main
        if case.seen_by(target) is case:
            if case.settings.quality.task:
                raise BadInput("--quality compares two sides; pass --baseline TARGET.")
            return [], []
        options = target.options | {"model": None}
        others = [replace(target, name=f"{target.name} on {case.checkpoint.name}", options=options)]
    return [*others, target], plan_exams(replace(plan, targets=[*others, target]))


def _stored_outputs(stored: Result, path: str, plan: Plan) -> list[Golden]:
    """Returns the outputs of a check, or of the first target of a measurement."""
    models = {case.model for case in stored.cases}
    if models != {case.checkpoint.name for case in plan.cases}:
        raise BadInput(f"{path} holds outputs of {min(models)}; pass --model {min(models)}.")
    if not (batches := stored.golden + first_outputs(stored)):
        raise BadInput(f"{path} holds no token ids; give the result of a check with no --only.")
    return _in_cases(batches, plan)


def _in_cases(batches: Sequence[Golden], plan: Plan) -> list[Golden]:
    names = [case.name for case in plan.cases]
    cases = (batch.case if batch.case in names else names[0] for batch in batches)
    changes = ({"case": case, "of_baseline": True} for case in cases)
    return [batch.model_copy(update=change) for batch, change in zip(batches, changes, strict=True)]


def _other_environment(stored: Result, now: Result) -> Iterator[Notice]:
    def facts(result: Result, launches: Sequence[Launch]) -> dict[str, object]:
        launch = launches[0]
        return {
            "processor": result.host.processor,
            "device": launch.device_name or launch.device,
            "dtype": launch.settings.get("dtype"),
            "threads": launch.threads,
            "model revision": result.main.model_revision,
            "engine": f"{result.targets[0].engine} {launch.version}",
            "torch": launch.packages.get("torch"),
        }

    first = [launch for launch in stored.launches if launch.target == stored.targets[0].name]
    old, new = facts(stored, first), facts(now, now.launches)
    changed = [f"{name}: {old[name]}, now {new[name]}" for name in old if old[name] != new[name]]
    if changed:
        yield Notice(
            text=f"The golden outputs come from another environment ({'; '.join(changed)}), so "
            "near ties and the random stream may differ."
        )
