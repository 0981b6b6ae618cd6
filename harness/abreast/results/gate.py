"""A comparison under way: its result so far, what is left to measure, and the verdict."""

import math
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from abreast.checks.failures import FAILURES
from abreast.errors import AbreastError
from abreast.results.explain import explain
from abreast.results.judge import judged_checks, judged_metrics
from abreast.results.recorder import Recorder
from abreast.results.records import Block, Profile, Record
from abreast.results.schema import CaseRecord, GateRecord, MetricSummary, Result
from abreast.stats import sequential
from abreast.suite.quantities import spelled

# However small the budget, blocks are cut to leave room for this many launches.
_LEAST_LAUNCHES = 8


class Gate(Recorder):
    """On disk after every block, not every trial: a small model finishes many in a second."""

    def __init__(self, result: Result, path: Path | None, terms: GateRecord) -> None:
        super().__init__(result, path)
        self._terms = result.gate = terms

    def wanted(self) -> dict[str, float]:
        """The cases that need another block, and its most seconds. Empty once it is over."""
        result, budget = self.result, self._terms.budget_s
        unsettled = [case.name for case in result.cases if not self._is_settled(case.name)]
        last = {block.case: block.duration_s for block in result.blocks}
        cost = sum(last.get(name, 0) for name in unsettled)
        if self._is_lost() or self.measured_s() + cost > budget:
            return {}
        return dict.fromkeys(unsettled, budget / (_LEAST_LAUNCHES * len(result.cases)))

    def measured_s(self) -> float:
        return sum(block.duration_s for block in self.result.blocks)

    def did_other_work(self) -> bool:
        checks = self.result.summary.checks
        return any(
            check.name in ("token-counts", FAILURES) and check.status == "failed"
            for check in checks
        )

    def finish(self, error: AbreastError | None) -> None:
        judged = {case.case for case in self.result.summary.cases}
        for case in self.result.cases:
            if error and case.name not in judged:
                self._judge(case)  # a first block that was cut short still has figures
        super().finish(error)

    def _added(self, record: Record) -> None:
        if isinstance(record, Block | Profile):
            self._judge(next(case for case in self.result.cases if case.name == record.case))
            self._save()

    def _judge(self, case: CaseRecord) -> None:
        result, terms = self.result, self._terms
        if blocks := result.rounds_by_block(case.name):
            metrics = list(judged_metrics(result, case, blocks, terms.metrics))
            checks = judged_checks(result, case, terms.outputs)
            result.summary.replace_case(case.name, metrics, checks, [explain(result, case, blocks)])

    def _gated(self, case: str) -> list[MetricSummary]:
        return [m for m in self.result.summary.metrics if m.gated and m.case == case]

    def _is_settled(self, case: str) -> bool:
        if any(skip.case == case for skip in self.result.skips):
            return True
        verdicts = {metric.verdict for metric in self._gated(case)}
        measured = any(block.case == case for block in self.result.blocks)
        return measured and "inconclusive" not in verdicts and not self._lacks_steps(case)

    def _lacks_steps(self, case: str) -> bool:
        close = any(metric.verdict == "equivalent" for metric in self._gated(case))
        return close and self._steps(case) < sequential.LEAST_STEPS

    def _steps(self, case: str) -> int:
        trials = self.result.trials_of(case, self.result.targets[1].name)
        return sum(trial.counters["steps"] for trial in trials)

    def _is_lost(self) -> bool:
        """Outputs that differ do not end the measuring: their speed is still worth knowing."""
        slower = any(m.gated and m.verdict == "slower" for m in self.result.summary.metrics)
        return slower or self.did_other_work()

    def _conclude(self) -> None:
        result, summary = self.result, self.result.summary
        self.warn(*self._fallbacks(), *self._beside_the_verdict())
        gated = [metric for metric in summary.metrics if metric.gated]
        unclear = [m for m in gated if not sequential.clears(m.interval, result.margin)]
        if self._is_lost() or any(c.gated and c.status == "failed" for c in summary.checks):
            summary.verdict = "regression"
        elif len(gated) < len(result.cases) * len(self._terms.metrics):
            summary.verdict = "inconclusive"
            if len(gated) < (len(result.cases) - len(result.skips)) * len(self._terms.metrics):
                self.warn(
                    "A gated metric has no value, since the tokens came at once or an engine does "
                    "not count it; gate another."
                )
        elif unclear:
            summary.verdict = "inconclusive"
            summary.budget_needed_s = self._budget_needed(unclear)
            self.warn(_inconclusive(unclear, summary.budget_needed_s), *self._crowded())
        else:
            summary.verdict = "pass"
            self.warn(*self._too_few_steps())

    def _crowded(self) -> Iterator[str]:
        result, cores = self.result, self.result.host.cores
        threads = [launch.threads or 0 for launch in result.launches if launch.device == "cpu"]
        if 1 < cores <= max(threads, default=0):
            yield (
                f"The engines use all {cores} cores, so anything else that runs stalls them; "
                f"leaving one free, with OMP_NUM_THREADS={cores - 1}, may cut the noise a lot."
            )

    def _too_few_steps(self) -> Iterator[str]:
        if cases := [case.name for case in self.result.cases if self._lacks_steps(case.name)]:
            which = f"The case {cases[0]}" if len(cases) == 1 else f"{len(cases)} cases"
            steps = f"{'at most ' if cases[1:] else ''}{max(map(self._steps, cases))}"
            yield (
                f"{which} passed on {steps} engine steps, and could have missed a rare pause; "
                f"raise --budget to allow {sequential.LEAST_STEPS:,}."
            )

    def _budget_needed(self, unclear: list[MetricSummary]) -> int:
        """Enough wherever the truth lies, if the noise stays as it was."""
        result = self.result
        family = result.family
        needed = 0.0
        for case in result.summary.cases:
            launches = [case.launches]
            for metric in (metric for metric in unclear if metric.case == case.case):
                launches += [_LEAST_LAUNCHES, case.launches + 1]
                if case.launches > 1:
                    scatter = sequential.deviation(metric.launch_speedups)
                    launches += [sequential.launches_to_settle(scatter, result.margin, family)]
            needed += max(launches) * fmean(
                block.duration_s for block in result.blocks if block.case == case.case
            )
        return math.ceil(needed / 60) * 60 if needed > 60 else math.ceil(needed)

    def _fallbacks(self) -> Iterator[str]:
        if any(block.interleave == "trials" for block in self.result.blocks):
            for launch in self.result.launches:
                if not launch.can_step and launch.device != "server":
                    yield (
                        f"{launch.target} cannot pause between steps, so the sides alternated "
                        "whole trials, which cancels less noise; expect to need a larger --budget."
                    )

    def _beside_the_verdict(self) -> Iterator[str]:
        result = self.result
        for metric in result.summary.metrics:
            ungated = not metric.gated and metric.name in result.shown_metrics
            if ungated and metric.interval and metric.interval[1] < 1 / (1 + result.margin):
                where = f" at {metric.case}" if len(result.cases) > 1 else ""
                yield (
                    f"{metric.name}{where} is worse by more than the margin, but is not gated; "
                    "to gate it, add it to gate.metrics."
                )
        for check in result.summary.checks:
            if check.status == "failed" and check.target == result.targets[0].name:
                yield (
                    "The baseline does not repeat its own outputs, so the candidate is held only "
                    "to those that it does repeat."
                )


def _inconclusive(unclear: list[MetricSummary], needed_s: int) -> str:
    bounds = [metric.interval for metric in unclear if metric.interval]
    if len(bounds) < len(unclear):
        reached = f"before the {sequential.FIRST_LOOK} launches that an interval takes"
    else:
        reached = (
            f"at a resolution of ±{max(math.sqrt(high / low) - 1 for low, high in bounds):.1%}"
        )
    return f"The budget ended {reached}; --budget {spelled(needed_s)} should settle it."
