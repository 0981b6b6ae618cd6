"""A result that grows as a run goes on, and is on disk after every trial."""

import hashlib
import platform
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path

import psutil

from abreast import __version__
from abreast.errors import AbreastError, BadInput, Interrupted, MeasurementFailed
from abreast.plan.cases import PlannedCase, PlannedTarget
from abreast.results import store
from abreast.results.crossover import crossovers
from abreast.results.drafting import drafting
from abreast.results.findings import CheckSummary
from abreast.results.loads import doubts, load_points
from abreast.results.records import (
    Block,
    Capacity,
    Finished,
    Launch,
    Notice,
    Profile,
    Record,
    Skip,
    Trial,
    Warmup,
)
from abreast.results.schema import (
    CaseRecord,
    Host,
    Result,
    StoredSettings,
    Summary,
    TargetRecord,
)
from abreast.results.summarize import case_checks, case_metrics, unlike_settings
from abreast.system import machine
from abreast.targets.syntax import Target

UNFINISHED = "The run had not finished when this result was written."


def new_result(
    suite: str,
    command: str,
    targets: Sequence[PlannedTarget],
    cases: Sequence[PlannedCase],
    warnings: Sequence[str],
) -> Result:
    settings = cases[0].settings
    shown = list(dict.fromkeys([*settings.metrics, *(settings.gate.metrics or [])]))
    records = [
        CaseRecord(
            name=case.name,
            model=case.checkpoint.name,
            model_revision=case.checkpoint.revision,
            settings=StoredSettings(**case.settings.model_dump()),
            workload=case.workload,
            image=case.checkpoint.image,
        )
        for case in cases
    ]
    sides = [target_record(entry.target) for entry in targets]
    result = unfinished(suite, command, shown, settings.margin, sides, records, warnings)
    work = [
        (
            case.name,
            case.settings.for_digest(),
            case.checkpoint,
            case.workload.digest,
        )
        for case in cases
    ]
    homes = [entry.target.home for entry in targets]
    plan = repr([sides, homes, work, result.host.processor, result.host.gpus])
    result.digest = hashlib.sha256(plan.encode()).hexdigest()
    return result


def target_record(target: Target) -> TargetRecord:
    return TargetRecord(
        name=target.name, text=target.text, engine=target.engine, commit=target.commit
    )


def unfinished(
    suite: str,
    command: str,
    shown: list[str],
    margin: float,
    targets: list[TargetRecord],
    cases: list[CaseRecord],
    warnings: Sequence[str],
) -> Result:
    return Result(
        abreast_version=__version__,
        status="running",
        started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        command=command,
        suite=suite,
        shown_metrics=shown,
        margin=margin,
        # Until `finish`, so that a file left by a killed run never reads as a pass.
        summary=Summary(verdict="error", warnings=[*warnings, UNFINISHED]),
        host=this_host(),
        targets=targets,
        cases=cases,
    )


class Recorder:
    def __init__(self, result: Result, path: Path | None) -> None:
        self.result, self._path = result, path

    def add(self, record: Record) -> None:
        result = self.result
        match record:
            case Launch():
                self._launched(record)
            case Finished():
                result.finished.append(record.case)
                self._save()
            case Warmup():
                result.warmups.append(record)
            case Profile():
                result.profiles.append(record)
            case Trial():
                result.trials.append(record)
            case Block():
                result.blocks.append(record)
            case Capacity():
                others = [own for own in result.summary.capacities if own.target != record.target]
                result.summary.capacities = [*others, record]
                self._save()
            case Notice():
                self.warn(record.text)
            case Skip():
                self._skip(record)
        self._added(record)

    def add_check(self, check: CheckSummary) -> None:
        """It replaces an earlier finding of its name."""
        checks = self.result.summary.checks
        same = [
            (c.case, c.name, c.target) == (check.case, check.name, check.target) for c in checks
        ]
        place = same.index(True) if any(same) else len(checks)
        checks[place : place + 1] = [check]
        self._save()

    def finish(self, error: AbreastError | None) -> None:
        """A run that found nothing leaves no file, and so cannot replace an earlier result."""
        result = self.result
        result.summary.warnings.remove(UNFINISHED)
        result.summary.drafting = [
            own for case in result.cases for own in drafting(result, case.name)
        ]
        result.summary.loads = list(load_points(result))
        result.summary.crossovers = [] if result.summary.loads else crossovers(result)
        self.warn(*doubts(result))
        if error:
            result.status = "interrupted" if isinstance(error, Interrupted) else "failed"
            self.warn(str(error))
        else:
            result.status = "complete"
            self._conclude()
        if result.has_findings:
            self._save()

    def _launched(self, launch: Launch) -> None:
        result = self.result
        known = {own.source_digest for own in result.launches if own.target == launch.target}
        if known - {launch.source_digest}:
            raise MeasurementFailed(
                f"The code of {launch.target} has changed since its first launch in this result; "
                "delete the result, and measure afresh."
            )
        result.launches.append(launch)
        latest = {own.target: own for own in result.launches}
        if len(latest) == len(result.targets) and len(result.launches) % len(latest) == 0:
            self.warn(*unlike_settings([latest[target.name] for target in result.targets]))

    def _skip(self, skip: Skip) -> None:
        result = self.result
        result.skips.append(skip)
        if len(result.skips) == len(result.cases):
            raise BadInput(f"Nothing can be measured, since {skip.reason}; change [sampling].")
        self.warn(f"Skipped the case {skip.case}, since {skip.reason}.")
        check = CheckSummary(
            case=skip.case,
            name="measured",
            status="skipped",
            detail=skip.reason,
            target=skip.target,
        )
        result.summary.replace_case(skip.case, [], [check])

    def _added(self, record: Record) -> None:
        if isinstance(record, Trial):
            self.summarize(next(case for case in self.result.cases if case.name == record.case))
            self._save()

    def summarize(self, case: CaseRecord) -> None:
        metrics, checks = case_metrics(self.result, case), case_checks(self.result, case)
        self.result.summary.replace_case(case.name, metrics, checks)

    def _conclude(self) -> None:
        self.result.summary.verdict = "pass"
        for case in self.result.cases:
            rounds = len(self.result.trials_of(case.name, self.result.targets[0].name))
            if 0 < rounds < (repeats := case.settings.measure.repeats):
                self.warn(
                    f"The budget allowed {rounds} of {repeats} rounds of the case {case.name}; "
                    "raise --budget for the rest."
                )

    def _save(self) -> None:
        if self._path:
            store.save(self.result, self._path)

    def warn(self, *warnings: str) -> None:
        known = self.result.summary.warnings
        known += [warning for warning in dict.fromkeys(warnings) if warning not in known]


def this_host() -> Host:
    return Host(
        system=f"{platform.system()} {platform.machine()}",
        processor=machine.processor(),
        cores=machine.usable_cores(),
        memory_bytes=psutil.virtual_memory().total,
        gpus=machine.gpus(),
    )
