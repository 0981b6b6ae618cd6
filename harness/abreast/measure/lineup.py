"""The workers that are loaded: one per target, kept for as long as the cases allow."""

import itertools
import random
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from abreast.plan.cases import PlannedCase, PlannedTarget
from abreast.results.records import Launch
from abreast.system import machine
from abreast.system.paths import portable
from abreast.targets.handle import Limits, Pending, Worker
from abreast.targets.syntax import Target
from abreast.worker.engine import Setup


@dataclass(frozen=True)
class Side:
    worker: Worker
    launch: Launch
    position: int  # among the targets: 0 is the baseline


def file_stem(position: int, name: str) -> str:
    return f"{position}-" + re.sub(r"[^A-Za-z0-9=_.]+", "-", name).strip("-")[:60]


def log_path(logs: Path, position: int, target: Target) -> Path:
    logs.mkdir(parents=True, exist_ok=True)
    return logs / f"{file_stem(position, target.engine)}.log"


def trace_path(stem: Path, side: Side) -> Path:
    return Path(f"{stem}.{file_stem(side.position, side.worker.target.engine)}.pt.trace.json")


class Lineup:
    def __init__(self, targets: Sequence[PlannedTarget], logs: Path, launched: int = 0) -> None:
        self._targets, self._logs = targets, logs
        self._launch_ids = itertools.count(launched)

    def groups(self, cases: Sequence[PlannedCase]) -> Iterator[list[PlannedCase]]:
        """Runs of cases that one launch of each target can serve."""

        def needs(case: PlannedCase) -> object:
            options = [case.options_for(entry.target) for entry in self._targets]
            apart = case.settings.gate.interleave == "launches"
            return case.checkpoint, case.settings.measure, options, apart, _wants_prefix_cache(case)

        return (list(group) for _, group in itertools.groupby(cases, needs))

    def launch(
        self,
        positions: Sequence[int],
        cases: Sequence[PlannedCase],
        closing: ExitStack,
        announce: Callable[[str], None],
    ) -> Iterator[Side]:
        """One at a time, so that each start-up is timed alone."""
        workers, nonce = {}, random.getrandbits(48)
        # Every target's options are checked before any of them spends minutes on a model.
        for position in positions:
            announce(f"importing {self._targets[position].target.name}")
            workers[position] = self._spawn(position, cases[0], closing)
            workers[position].load()()
        for position, worker in workers.items():
            announce(f"starting {worker.target.name}")
            settings = worker.start(self._setup(position, cases, len(workers), nonce))()
            yield self._side(position, worker, settings, worker.describe()())

    def fit_together(self, case: PlannedCase) -> bool:
        """Known beforehand only of an image model on a processor, with a third more for caches."""
        if not case.checkpoint.image or machine.gpus() or len(self._targets) == 1:
            return True
        dtypes = (str(case.options_for(entry.target).get("dtype")) for entry in self._targets)
        each = sum(2 if dtype.endswith("16") else 4 for dtype in dtypes)
        return case.checkpoint.image.parameters * each * 4 / 3 < machine.available_memory()

    def launch_together(
        self,
        positions: Sequence[int],
        cases: Sequence[PlannedCase],
        closing: ExitStack,
        hash_seed: int,
        known_to_fit: bool = False,
    ) -> list[Side]:
        """At the same time where that is safe, since a comparison launches again and again."""
        free = machine.available_memory()
        workers = [self._spawn(position, cases[0], closing, hash_seed) for position in positions]
        for worker in workers:
            closing.callback(worker.dismiss)
        loaded = _all([worker.load(hurry=True) for worker in workers])
        devices = {facts["device"] for facts in loaded}
        setups = [self._setup(position, cases, len(workers), hash_seed) for position in positions]
        # On a GPU, vLLM sizes its cache by watching free memory, which a neighbour would upset.
        if known_to_fit and devices == {"cpu"}:
            settings = _all(list(map(Worker.start, workers, setups)))
        else:
            settings = []
            for worker, setup in zip(workers, setups, strict=True):
                settings.append(worker.start(setup)())
                # Found out before the second copy drives the machine into swapping.
                if worker is not workers[-1] and 2 * (used := worker.own_memory()) > free:
                    raise worker.failures.leaves_no_room(used, free)
        facts = _all([worker.describe() for worker in workers])
        return list(map(self._side, positions, workers, settings, facts))

    def _setup(self, position: int, cases: Sequence[PlannedCase], loaded: int, nonce: int) -> Setup:
        # Two sides on one server must not warm its prefix cache for each other.
        urls = [entry.target.options.get("url") for entry in self._targets]
        nonce += position if urls[position] and urls.count(urls[position]) > 1 else 0
        return replace(setup_for(cases, loaded), nonce=nonce)

    def _spawn(
        self, position: int, case: PlannedCase, closing: ExitStack, hash_seed: int | None = None
    ) -> Worker:
        target, python = self._targets[position].target, self._targets[position].python
        log = log_path(self._logs, position, target)
        worker = Worker(target, python, case.options_for(target), limits_for(case), log, hash_seed)
        closing.callback(worker.close)
        return worker

    def _side(
        self, position: int, worker: Worker, settings: dict[str, Any], facts: dict[str, Any]
    ) -> Side:
        launch = launch_record(next(self._launch_ids), worker, settings, facts)
        return Side(worker, launch, position)


def launch_record(
    number: int, worker: Worker, settings: dict[str, Any], facts: dict[str, Any]
) -> Launch:
    if home := worker.target.home:
        if not Path(facts["source"]).resolve().is_relative_to(home.resolve()):
            raise worker.failures.gave_out(
                f"imported {facts['source']}, and not the code of its ref; unset env.PYTHONPATH"
            )
        facts["commit"] = worker.target.commit
    if str(settings.get("model")).startswith("/"):  # a server names a folder's model by its path
        settings["model"] = portable(settings["model"])
    facts["source"] = facts["source"] and portable(facts["source"])
    return Launch(
        id=number,
        target=worker.target.name,
        startup_s=worker.startup_s,
        log=portable(worker.log),
        settings=settings,
        **facts,
    )


def _all(pending: list[Pending]) -> list[dict[str, Any]]:
    return [answer() for answer in pending]


def _wants_prefix_cache(case: PlannedCase) -> bool:
    return case.workload.shares_prefixes or not case.settings.measure.reset_prefix_cache


def limits_for(case: PlannedCase) -> Limits:
    measure = case.settings.measure
    memory = measure.memory_limit or int(0.9 * machine.available_memory())
    return Limits(measure.start_timeout, measure.timeout, memory)


def setup_for(cases: Sequence[PlannedCase], engines_loaded: int) -> Setup:
    workloads = [case.workload for case in cases]
    widest = max(case.settings.sampling.width for case in cases)
    return Setup(
        model=str(cases[0].checkpoint.folder),
        seed=cases[0].settings.workload.seed,
        num_requests=widest * max(len(workload.requests) for workload in workloads),
        longest_request=max(
            len(r.prompt) + r.max_tokens for w in workloads for r in w.requests + w.history
        ),
        total_tokens=widest * max(w.prompt_tokens + w.output_tokens for w in workloads),
        prefix_caching=_wants_prefix_cache(cases[0]),
        engines_loaded=engines_loaded,
        model_name=cases[0].checkpoint.name,
        nonce=random.getrandbits(48),
    )
