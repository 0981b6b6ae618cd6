"""The one place where workers are started, made to prove their code, and ended."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from abreast.errors import CANNOT_RUN, AbreastError
from abreast.private.vault import hidden
from abreast.results.capabilities import Capabilities
from abreast.results.records import Launch, Notice
from abreast.system import machine
from abreast.system.paths import portable
from abreast.system.sealing import sealed_option
from abreast.system.terminal import Progress
from abreast.targets.handle import Client, Limits, Pending, Start, Worker
from abreast.targets.origins import Origins
from abreast.targets.syntax import Target

Facts = dict[str, Any]
Done = TypeVar("Done")


class Side(NamedTuple):
    """An engine that is loaded."""

    worker: Worker
    launch: Launch
    variations: dict[str, Facts]  # options that make it chunk, preempt and so on, by name

    @property
    def target(self) -> Target:
        """What the worker runs."""
        return self.worker.target

    @property
    def can(self) -> Capabilities:
        """What it can do."""
        return Capabilities.of([self.target.engine], [self.launch])


def file_stem(position: int, name: str) -> str:
    """Returns a safe file name for a case or a target."""
    return f"{position}-" + re.sub(r"[^A-Za-z0-9=_.]+", "-", name).strip("-")[:60]


def log_path(logs: Path, target: Target) -> Path:
    """Returns the file that all launches of a target write to."""
    logs.mkdir(parents=True, exist_ok=True)
    return logs / f"{file_stem(target.position, target.engine)}.log"


class Launcher:
    """A context manager: no worker outlives it."""

    def __init__(
        self,
        logs: Path,
        progress: Progress | None = None,
        launched: int = 0,
        origins: Origins | None = None,
    ) -> None:
        """`launched` counts the launches of a resumed result. `origins` are left running."""
        self.progress = progress or Progress()
        self.logs, self._ids = logs, itertools.count(launched)
        self.origins, self._owns_origins = origins or Origins(), not origins
        self._alive: list[Worker] = []

    def __enter__(self) -> "Launcher":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.stop_all()
        finally:
            if self._owns_origins:
                self.origins.renew()

    def spawn(
        self,
        target: Target,
        options: Mapping[str, Any],
        limits: Limits,
        hash_seed: int | None = None,
    ) -> Worker:
        """Starts a process in the target's environment, with nothing loaded."""
        make = Client if target.spec.is_server else Worker
        self._alive.append(make(target, options, limits, log_path(self.logs, target), hash_seed))
        return self._alive[-1]

    def helper(self, purpose: str, limits: Limits) -> Worker:
        """Starts a process in our own environment, for work that needs torch."""
        self.logs.mkdir(parents=True, exist_ok=True)
        target = Target(f"(the {purpose} model)", purpose, purpose, None, {})
        self._alive.append(Worker(target, {}, limits, self.logs / f"{purpose}.log"))
        return self._alive[-1]

    def launch(
        self,
        starts: Sequence[Start],
        hash_seed: int | None = None,
        known_to_fit: bool = False,
        import_alike: bool = False,
    ) -> list[Side]:
        """Loads the engines. Raises OutOfMemory if they do not fit together.

        They start one after another in new processes, so that each start-up is timed alone. A
        comparison launches again and again, and gives that up for speed: it passes a `hash_seed`.
        With `import_alike`, every start-up is charged the same import, since one timing of it would
        otherwise count again in each fork.
        """
        if hash_seed is None:
            return self._load([self.spawn(*s[:3]) for s in starts], starts, False, known_to_fit)
        return self._load(self._forked(starts, hash_seed), starts, True, known_to_fit, import_alike)

    def relaunch(self, start: Start, new_process: bool = False) -> Side:
        """Loads an engine for untimed work, in a fork unless a `new_process` is the point."""
        workers = [self.spawn(*start[:3])] if new_process else self._forked([start], None)
        return self._load(workers, [start], hurry=True, known_to_fit=False)[0]

    def imported(self, starts: Sequence[Start]) -> list[Worker | AbreastError]:
        """Returns forks that have loaded no model. In the place of one that fails is why."""
        try:
            workers = self._forked(starts, None)
        except CANNOT_RUN as error:  # in an import, which ends every origin
            alone = (each for start in starts for each in self.imported([start]))
            return list(alone) if starts[1:] else [error]
        loading = [w.load(True, start.traced) for w, start in zip(workers, starts, strict=True)]
        answers = map(self._on_its_own, workers, loading)
        return [
            a if isinstance(a, AbreastError) else w for w, a in zip(workers, answers, strict=True)
        ]

    def attempt(self, starts: Sequence[Start]) -> list[Side | AbreastError]:
        """Loads small engines at once, for untimed work. In the place of one that fails is why."""

        def side(worker: Worker, started: Pending) -> Side:
            settings, facts = started(), worker.describe()()
            return Side(worker, self.record(worker, settings, facts), facts["variations"])

        pairs = list(zip(self.imported(starts), starts, strict=True))
        starting = {w: w.start(start.setup) for w, start in pairs if isinstance(w, Worker)}
        return [
            self._on_its_own(w, partial(side, w, starting[w])) if isinstance(w, Worker) else w
            for w, _ in pairs
        ]

    def stop_all(self) -> None:
        """Ends every process."""
        self.stop(self._alive[:])

    def stop(self, workers: Sequence[Worker]) -> None:
        """Ends these processes, all at once."""
        with ExitStack() as closing:
            for worker in workers:
                self._alive.remove(worker)
                closing.callback(worker.close)
                worker.dismiss()

    def record(self, worker: Worker, settings: Facts, facts: Facts) -> Launch:
        """Returns the record of a launch. Raises if a git ref imported any code but its own."""
        home, source = worker.target.home, facts["source"]
        if home and source and not Path(source).resolve().is_relative_to(home.resolve()):
            raise worker.failures.gave_out(
                f"imported {source}, and not the code of its ref; unset env.PYTHONPATH"
            )
        facts["commit"] = worker.target.commit or facts["commit"]
        settings = {name: _fit_to_keep(name, value) for name, value in settings.items()}
        facts["variables"] = {n: _fit_to_keep(f"env.{n}", v) for n, v in facts["variables"].items()}
        facts["source"] = facts["source"] and portable(facts["source"])
        facts |= {"id": next(self._ids), "target": worker.target.name, "log": portable(worker.log)}
        with worker.failures.if_malformed():
            return Launch(settings=settings, **facts)

    def _on_its_own(self, worker: Worker, step: Callable[[], Done]) -> Done | AbreastError:
        """A failure ends this worker alone, and is returned."""
        try:
            return step()
        except CANNOT_RUN as error:
            self.stop([worker])
            return error

    def _forked(self, starts: Sequence[Start], hash_seed: int | None) -> list[Worker]:
        if any(start.target.spec.is_server for start in starts):
            return [self.spawn(*start[:3], hash_seed) for start in starts]
        logs = [log_path(self.logs, start.target) for start in starts]
        self._alive += (workers := self.origins.workers(starts, logs, hash_seed))
        return workers

    def _load(
        self,
        workers: list[Worker],
        starts: Sequence[Start],
        hurry: bool,
        known_to_fit: bool,
        import_alike: bool = False,
    ) -> list[Side]:
        free = machine.available_memory()
        try:
            # Every target's options are checked before any of them spends minutes on a model.
            loaded = _each(
                hurry, (w.load(hurry, s.traced) for w, s in zip(workers, starts, strict=True))
            )
            # On a GPU, vLLM sizes its cache by watching free memory, which a neighbour would upset.
            at_once = hurry and known_to_fit and {facts["device"] for facts in loaded} == {"cpu"}
            at_once &= not starts[0].setup.sleeps
            settings = _each(at_once, _starting(workers, starts, math.inf if at_once else free))
            facts = _each(True, (worker.describe() for worker in workers))
            least_s = min(each["import_s"] for each in facts)
            for each in facts if import_alike else ():
                each["startup_s"] += least_s - each["import_s"]
                each["import_s"] = least_s
            launches = list(map(self.record, workers, settings, facts))
        except AbreastError:
            self.stop(workers)
            raise
        return list(map(Side, workers, launches, (each["variations"] for each in facts)))


def _fit_to_keep(name: str, value: Any) -> Any:
    """Returns a setting that an engine reports, with no private value and no path of our home."""
    if isinstance(value, dict):
        return {key: _fit_to_keep(f"{name}.{key}", each) for key, each in value.items()}
    if not isinstance(value := sealed_option(name, value), str):
        return value
    return hidden(portable(value) if value.startswith("/") else value, sparing_words=True)


def _starting(workers: list[Worker], starts: Sequence[Start], free: float) -> Iterator[Pending]:
    for worker, start in zip(workers, starts, strict=True):
        yield worker.start(start.setup)
        # Found out before the next copy drives the machine into swapping.
        if worker is not workers[-1] and 2 * (used := worker.own_memory()) > free:
            raise worker.failures.leaves_no_room(used, int(free))


def _each(at_once: bool, commands: Iterable[Pending]) -> list[Facts]:
    """Either sends all commands and then waits, or waits for each before the next is sent."""
    return [answer() for answer in (list(commands) if at_once else commands)]


def same_code(targets: Sequence[Target], launches: Sequence[Launch]) -> Iterator[Notice]:
    """Yields a warning where two targets that name different places imported the same folder."""
    sources = {launch.target: launch.source for launch in launches}
    for one, other in itertools.combinations(targets, 2):
        source = sources.get(one.name)
        if source and source == sources.get(other.name) and one.where != other.where:
            sides = f"{one.text} and {other.text} both imported {source}"
            yield Notice(text=f"{sides}, so no change in it is being measured.")
