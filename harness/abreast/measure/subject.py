"""An engine under check: started under one set of options after another, and asked untimed."""

import itertools
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from abreast.errors import AbreastError, BadInput, Crashed, MeasurementFailed, Unsupported
from abreast.measure.blocks import NO_TIDYING
from abreast.measure.lineup import launch_record, limits_for, log_path
from abreast.model.checkpoint import UNKNOWN
from abreast.plan.cases import PlannedCase, PlannedTarget
from abreast.results.findings import Answer, Answers, Probe
from abreast.results.records import Launch
from abreast.system.dotted import flatten
from abreast.targets.handle import Job, Worker
from abreast.worker.engine import Setup


class Processes(ExitStack):
    """Workers that have unloaded their engine are used again, which saves importing it."""

    def __init__(self, logs: Path) -> None:
        super().__init__()
        self.logs = logs
        self._idle: list[tuple[object, Worker]] = []

    def take(
        self, entry: PlannedTarget, position: int, case: PlannedCase, other_than: Worker | None
    ) -> Worker:
        options = case.options_for(entry.target)
        for idle in reversed(self._idle):
            if idle[0] == _kind(entry, options) and idle[1] is not other_than:
                self._idle.remove(idle)
                return idle[1]
        log = log_path(self.logs, position, entry.target)
        worker = Worker(entry.target, entry.python, options, limits_for(case), log)
        self.callback(worker.close)
        return worker

    def give_back(self, worker: Worker, entry: PlannedTarget, case: PlannedCase) -> None:
        if worker.ask("unload", "starting")["reusable"]:
            self._idle.append((_kind(entry, case.options_for(entry.target)), worker))
        else:
            worker.close()


def _kind(entry: PlannedTarget, options: Mapping[str, Any]) -> object:
    variables = {name: value for name, value in options.items() if name.startswith("env.")}
    return entry.python, entry.target.engine, variables


class Subject:
    launch: Launch  # the one that is loaded
    variations: dict[str, dict[str, Any]]  # of the target as given

    def __init__(
        self,
        entry: PlannedTarget,
        position: int,
        case: PlannedCase,
        setup: Setup,
        processes: Processes,
    ) -> None:
        self.target = entry.target
        self._entry, self._position, self._case, self._setup = entry, position, case, setup
        self._processes = processes
        self._worker: Worker | None = None
        self.has_answered = False
        self.counters: Counter[str] = Counter()

    @property
    def is_loaded(self) -> bool:
        return self._worker is not None

    def start(self, changes: Mapping[str, Any], new_process: bool = False) -> None:
        last, self._changes = self._worker, changes
        self.stop()
        worker = self._processes.take(
            self._entry, self._position, self._case, last if new_process else None
        )
        self._worker = worker
        is_reused = worker.startup_s > 0
        worker.configure(self.target, self._case.options_for(self.target) | flatten(changes))
        try:
            worker.load(hurry=True)()
            settings = worker.start(self._setup)()
        except AbreastError as error:
            worker.close()
            self._worker = None
            if not is_reused or isinstance(error, BadInput):
                raise
            # What the last engine left behind may be the cause: vLLM trips over numba, for one.
            self.start(changes, new_process)
            return
        facts = worker.describe()()
        if not changes:
            self.variations = facts["variations"]
        self.launch = launch_record(0, worker, settings, facts)

    def stop(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            self._processes.give_back(worker, self._entry, self._case)

    def generate(self, probes: Sequence[Probe], keep_prefix_cache: bool = False) -> Answers:
        """After a crash, the engine is started again when it is next asked."""
        if self._worker is None:
            self.start(self._changes)
        assert self._worker
        if "retokenizes" in self.launch.features:
            raise Unsupported("checks send token ids; leave out endpoint=chat and prompts=text")
        if self._case.checkpoint.revision == UNKNOWN:
            raise Unsupported("the server's model is not known; pass --model")
        detailed = "detailed" in self.launch.features
        requests = [probe.changed() | {"detailed": detailed} for probe in probes]
        job: Job = {"requests": requests, "keep_prefix_cache": keep_prefix_cache, "slowdown": {}}
        job["timeout_s"] = self._case.settings.measure.timeout
        try:
            reply = self._worker.trial(job | NO_TIDYING)
        except Crashed:
            worker = self._worker
            try:
                self.stop()  # after an exception, the process may still serve
            except MeasurementFailed:
                worker.close()
            raise
        self.has_answered = True
        self.counters.update(reply["counters"])
        streamed = [{"id": i, "token_ids": o["token_ids"]} for i, o in enumerate(reply["outputs"])]
        firsts = [0, *itertools.accumulate(probe.width for probe in probes[:-1])]
        answers: Answers = [[] for _ in probes]
        for given in sorted(reply.get("completions", streamed), key=lambda given: given["id"]):
            place = bisect_right(firsts, output_id := given.pop("id")) - 1
            answers[place].append(Answer(index=output_id - firsts[place], **given))
        return answers
