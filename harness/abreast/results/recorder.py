"""A result that grows as a run goes on, and is on disk after every trial."""

import platform
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path

import psutil

from abreast import __version__, machine
from abreast.errors import AbreastError, Interrupted
from abreast.measure.plan import PlannedCase, PlannedTarget
from abreast.measure.records import Launch, Profile, Record, Trial, Warmup
from abreast.results import store
from abreast.results.schema import CaseRecord, Host, Result, StoredSettings, Summary, TargetRecord
from abreast.results.summarize import case_checks, case_metrics, unlike_settings

_UNFINISHED = "The run had not finished when this result was written."


class Recorder:
    def __init__(
        self,
        path: Path,
        suite: str,
        command: str,
        targets: Sequence[PlannedTarget],
        cases: Sequence[PlannedCase],
        warnings: Sequence[str],
    ) -> None:
        self._path = path
        self.result = Result(
            abreast_version=__version__,
            status="running",
            started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            command=command,
            suite=suite,
            shown_metrics=cases[0].settings.metrics,
            margin=cases[0].settings.margin,
            # Until `finish`, so that a file left by a killed run never reads as a pass.
            summary=Summary(verdict="error", warnings=[*warnings, _UNFINISHED]),
            host=_host(),
            targets=[
                TargetRecord(name=t.name, text=t.text, engine=t.engine)
                for t in (entry.target for entry in targets)
            ],
            cases=[
                CaseRecord(
                    name=case.name,
                    model=case.checkpoint.name,
                    model_revision=case.checkpoint.revision,
                    settings=StoredSettings(**case.settings.model_dump()),
                    workload=case.workload,
                )
                for case in cases
            ],
        )

    def add(self, record: Record) -> None:
        result = self.result
        match record:
            case Launch():
                result.launches.append(record)
                if len(result.launches) % len(result.targets) == 0:
                    self._warn(*unlike_settings(result.launches[-len(result.targets) :]))
            case Warmup():
                result.warmups.append(record)
            case Profile():
                result.profiles.append(record)
            case Trial():
                result.trials.append(record)
                self._summarize(next(case for case in result.cases if case.name == record.case))
                store.save(result, self._path)

    def finish(self, error: AbreastError | None) -> None:
        """A run with no trial leaves no file, and so cannot replace an earlier result."""
        result = self.result
        result.summary.warnings.remove(_UNFINISHED)
        if error:
            result.status = "interrupted" if isinstance(error, Interrupted) else "failed"
            self._warn(str(error))
        else:
            result.status, result.summary.verdict = "complete", "pass"
            self._warn_of_short_cases()
        if result.trials:
            store.save(result, self._path)

    def _summarize(self, case: CaseRecord) -> None:
        summary = self.result.summary
        # Each list is replaced in one step: Ctrl-C may come at any line.
        others = [metric for metric in summary.metrics if metric.case != case.name]
        summary.metrics = [*others, *case_metrics(self.result, case)]
        checked = [check for check in summary.checks if check.case != case.name]
        summary.checks = [*checked, *case_checks(self.result, case)]

    def _warn_of_short_cases(self) -> None:
        for case in self.result.cases:
            rounds = len(self.result.trials_of(case.name, self.result.targets[0].name))
            if rounds < (repeats := case.settings.measure.repeats):
                self._warn(
                    f"The budget allowed {rounds} of {repeats} rounds of the case {case.name}; "
                    "raise --budget for the rest."
                )

    def _warn(self, *warnings: str) -> None:
        known = self.result.summary.warnings
        known += [warning for warning in warnings if warning not in known]


def _host() -> Host:
    return Host(
        system=f"{platform.system()} {platform.machine()}",
        processor=machine.processor(),
        cores=machine.usable_cores(),
        memory_bytes=psutil.virtual_memory().total,
        gpus=machine.gpus(),
    )
