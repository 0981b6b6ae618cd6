"""The workers that are loaded: one per target, kept for as long as the cases allow."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from abreast import machine
from abreast.measure.plan import PlannedCase, PlannedTarget
from abreast.measure.records import Launch
from abreast.paths import portable
from abreast.target.handle import Limits, Worker
from abreast.target.syntax import Target
from abreast.worker.engine import Setup


@dataclass(frozen=True)
class Side:
    worker: Worker
    launch: Launch


def file_stem(position: int, name: str) -> str:
    return f"{position}-" + re.sub(r"[^A-Za-z0-9=_.]+", "-", name).strip("-")[:60]


def log_path(logs: Path, position: int, target: Target) -> Path:
    logs.mkdir(parents=True, exist_ok=True)
    return logs / f"{file_stem(position, target.engine)}.log"


class Lineup:
    def __init__(self, targets: Sequence[PlannedTarget], logs: Path) -> None:
        self._targets, self._logs = targets, logs
        self._launch_ids = itertools.count()

    def groups(self, cases: Sequence[PlannedCase]) -> Iterator[list[PlannedCase]]:
        """Runs of cases that one launch of each target can serve."""

        def needs(case: PlannedCase) -> object:
            options = [case.options_for(entry.target) for entry in self._targets]
            return case.checkpoint, case.settings.measure, options

        return (list(group) for _, group in itertools.groupby(cases, needs))

    def launch(
        self, cases: Sequence[PlannedCase], closing: ExitStack, announce: Callable[[str], None]
    ) -> Iterator[Side]:
        """One at a time, so that each start-up is timed alone."""
        measure = cases[0].settings.measure
        workers = []
        # Every target's options are checked before any of them spends minutes on a model.
        for position, entry in enumerate(self._targets):
            announce(f"importing {entry.target.name}")
            limits = Limits(measure.start_timeout, measure.timeout, _memory(measure.memory_limit))
            log = log_path(self._logs, position, entry.target)
            worker = Worker(
                entry.target, entry.python, cases[0].options_for(entry.target), limits, log
            )
            closing.callback(worker.close)
            worker.load()
            workers.append(worker)
        for worker in workers:
            announce(f"starting {worker.target.name}")
            settings = worker.start(_setup(cases, len(workers)))
            facts = worker.describe()
            facts["source"] = portable(facts["source"])
            launch = Launch(
                id=next(self._launch_ids),
                target=worker.target.name,
                startup_s=worker.startup_s,
                log=portable(worker.log),
                settings=settings,
                **facts,
            )
            yield Side(worker, launch)


def _memory(limit: int | None) -> int:
    return limit or int(0.9 * machine.available_memory())


def _setup(cases: Sequence[PlannedCase], engines_loaded: int) -> Setup:
    workloads = [case.workload for case in cases]
    return Setup(
        model=str(cases[0].checkpoint.folder),
        seed=cases[0].settings.workload.seed,
        num_requests=max(len(workload.requests) for workload in workloads),
        longest_request=max(len(r.prompt) + r.max_tokens for w in workloads for r in w.requests),
        total_tokens=max(w.prompt_tokens + w.output_tokens for w in workloads),
        prefix_caching=not cases[0].settings.measure.reset_prefix_cache,
        engines_loaded=engines_loaded,
    )
