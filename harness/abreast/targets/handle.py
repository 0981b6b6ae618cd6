"""The harness's end of a worker: commands with a time limit and a memory limit."""

import contextlib
import json
import math
import socket
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from abreast.errors import AbreastError
from abreast.private.vault import hidden
from abreast.results.store import PRIVATE_LOGS
from abreast.system.dotted import nest
from abreast.system.sealing import opened
from abreast.system.stopwatch import awake_s
from abreast.system.terminal import Progress
from abreast.targets.failures import Failures
from abreast.targets.process import WorkerProcess, adopting_orphans, new_mark, worker_variables
from abreast.targets.syntax import Target
from abreast.worker.clock import START, Position
from abreast.worker.engine import Setup
from abreast.worker.job import Job

_LOOK_EVERY_S = 0.25
_GRACE_S = 5.0
_FINISHED = (2**62, 0, 0)

Reply = dict[str, Any]
Pending = Callable[[], Reply]  # waits for the answer, so that workers can start together


@dataclass(frozen=True)
class Limits:
    start_s: float
    silence_s: float
    memory_bytes: int
    cores: tuple[int, ...] = ()  # the only ones that it may use


class Start(NamedTuple):
    """All that it takes to start one engine."""

    target: Target
    options: Mapping[str, Any]
    limits: Limits
    setup: Setup
    traced: Sequence[str] = ()  # the paths that it traces, from its first import on


class Worker:
    """Runs only during a command; in between it is stopped."""

    def __init__(
        self,
        target: Target,
        options: Mapping[str, Any],
        limits: Limits,
        log: Path,
        hash_seed: int | None = None,
        process: WorkerProcess | None = None,
    ) -> None:
        """Starts a process, unless it is given one."""
        self.target, self.limits, self.log = target, limits, log
        self.failures = Failures(target.text, log, self._catch_up)
        self._options = nest(options)
        asked = self._options.pop("env") if isinstance(self._options.get("env"), dict) else {}
        if target.spec.command:
            self._options["program"] = str(target.program or target.python)
        self._idle = False
        self._received, self._descriptors = bytearray(), list[int]()
        self._peak_memory = 0
        self._watched_at = 0.0
        try:
            self._process = process or WorkerProcess.spawn(
                self._python(),
                worker_variables(target, asked, hash_seed, len(limits.cores)),
                log,
                limits.cores,
            )
        except (OSError, ValueError) as error:
            raise self.failures.cannot_run(error) from error

    @property
    def pid(self) -> int:
        """That of the process which takes the commands."""
        return self._process.pid

    def prepare(self, traced: Sequence[str]) -> Pending:
        """Imports the engine. The answer says whether the worker `forks`."""
        return self.ask_ahead("prepare", "starting", engine=self.target.engine, traced=traced)

    def fork(self, start: Start) -> "Worker":
        """Returns a worker for this start in a copy of this one, which is prepared."""
        with adopting_orphans():
            self.ask("fork", "starting", variables=(mark := new_mark()))
        process = self._process.adopt(self._descriptors.pop(), mark)
        return Worker(*start[:3], self.log, process=process)

    def taken_for(self, start: Start) -> "Worker":
        """Returns a worker for this start in this very process, which is prepared."""
        return Worker(*start[:3], self.log, process=self._process)

    def load(self, hurry: bool = False, traced: Sequence[str] = ()) -> Pending:
        """Imports the engine and checks its options. `hurry` collects no garbage meanwhile."""
        terms = {"engine": self.target.engine, "options": opened(self._options), "hurry": hurry}
        return self.ask_ahead("load", "starting", traced=traced, **terms)

    def start(self, setup: Setup) -> Pending:
        """Loads the model. The answer is the engine's settings."""
        if setup.is_private:
            self.log.with_name(PRIVATE_LOGS).touch()
        started = self.ask_ahead("start", "starting", setup=asdict(setup))

        def settings() -> Reply:
            reply = started()
            self.failures.may_quote = not setup.is_private  # until now, it had seen no prompt
            return reply

        return settings

    def describe(self) -> Pending:
        """Asks which code it imported, and what it can do."""
        return self.ask_ahead("describe", "starting")

    def ask(self, command: str, doing: str, **arguments: Any) -> dict[str, Any]:
        """Returns the reply to a command that may be as slow as a start."""
        return self.ask_ahead(command, doing, **arguments)()

    def ask_ahead(self, command: str, doing: str, **arguments: Any) -> Pending:
        """Sends the same, and lets the worker go on while the caller does something else."""
        self._send({"command": command, **arguments})
        return lambda: dict(self._answer(doing, slow=True)["reply"])

    def parse_ahead(self, method: str, **arguments: Any) -> Pending:
        """Sends a command to the engine's parsers. Only the first is as slow as an import."""
        self._send({"command": "parse", "method": method, **arguments})
        return lambda: dict(self._answer("parsing", slow=method == "names")["reply"])

    def trial(self, job: Job, progress: Progress | None = None) -> dict[str, Any]:
        """Runs a job to its end, and returns the reply."""
        return self.trial_ahead(job, progress)()

    def trial_ahead(self, job: Job, progress: Progress | None = None) -> Pending:
        """Sends the same, and lets the worker go on while the caller does something else."""
        self._peak_memory = 0
        self._send({"command": "trial", **vars(job)})
        return lambda: self._with_memory(self._answer(*_activity(job), progress)["reply"])

    def trial_in_turns(self, job: Job) -> "TrialInTurns":
        """Starts a job that stands still until it is given a turn."""
        self._peak_memory = 0
        self._send({"command": "trial", **vars(replace(job, in_turns=True))})
        self._answer(*_activity(job))
        return TrialInTurns(self, job)

    def lines(self) -> tuple[dict[str, set[int]], bool]:
        """Returns the traced lines since the last call, and whether the tracer is in place."""
        reply = self.ask("lines", "surveying")
        return {path: set(lines) for path, lines in reply["lines"].items()}, reply["is_whole"]

    def own_memory(self) -> int:
        """Returns the bytes that a second copy could not share."""
        return self._process.memory()[1]

    def dismiss(self) -> None:
        """Lets it exit while others do; `close` must follow."""
        if self._idle:
            self._process.dismiss()

    def close(self) -> None:
        """Ends the process and its children."""
        self._process.close(_GRACE_S if self._idle else 0)

    def _catch_up(self) -> None:
        self._process.output.catch_up(is_over=self._process.exit_status() is not None)

    def _python(self) -> Path:
        return self.target.python

    def _patience(self, slow: bool) -> float:
        return self.limits.start_s if slow else self.limits.silence_s

    def _rest(self) -> None:
        self._process.pause()
        self._idle = True

    def _with_memory(self, trial: dict[str, Any]) -> dict[str, Any]:
        # The worker knows its own peak exactly; only we see its children.
        peak = max(trial.get("peak_memory_bytes", 0), self._peak_memory)
        return trial | {"peak_memory_bytes": peak}

    def _send(self, message: Mapping[str, Any], *, wake_first: bool = True) -> None:
        """A long message needs the worker awake to read it. A short one can wait for it."""
        self._idle = False
        if wake_first:
            self._process.resume()
        self._process.channel.settimeout(self.limits.silence_s)
        with contextlib.suppress(OSError):  # listening finds out what became of the worker
            self._process.channel.sendall(json.dumps(message).encode() + b"\n")
        if not wake_first:
            self._process.resume()

    def _answer(self, doing: str, slow: bool, progress: Progress | None = None) -> dict[str, Any]:
        """Waits for a reply or for the end of a turn. After either, the worker is stopped."""
        while answer := self._listen(self._patience(slow), doing):
            if "error" in answer:
                raise self.failures.raised(answer["error"], doing)
            if "progress" in answer:
                if progress:
                    progress.advance(answer["progress"])
                continue
            if "reply" in answer:
                self._rest()
                _hide_echoes(answer["reply"])
            self._process.wait_until_stopped()
            self._watch_memory(doing)
            return dict(answer)
        raise self._hung(doing, slow)

    def _hung(self, doing: str, slow: bool) -> AbreastError:
        self._process.log_stacks()
        if slow:
            return self.failures.hung(self.limits.start_s, doing, "measure.start_timeout")
        return self.failures.hung(self.limits.silence_s, doing, "measure.timeout")

    def _listen(self, patience: float, doing: str) -> Any:
        """Returns the worker's next message, or None if it is silent for `patience` seconds."""
        self._process.channel.settimeout(_LOOK_EVERY_S)
        # Looks are counted, not timed, so that a suspended harness does not blame the engine.
        looks = math.ceil(patience / _LOOK_EVERY_S)
        whole = b"\n" in self._received
        while not whole:
            if not looks:
                return None
            try:
                data, descriptors, *_ = socket.recv_fds(self._process.channel, 1 << 20, 1)
                self._descriptors += descriptors
            except TimeoutError:
                looks -= 1
                data = None
                self._watch_memory(doing)
            except OSError:
                data = b""
            # A child of the worker may hold the channel open after the worker's death.
            if data == b"" or (data is None and self._process.exit_status() is not None):
                raise self.failures.died(self._process.exit_status(wait=2), doing)
            self._received += data or b""
            whole = b"\n" in (data or b"")
        line, _, self._received = self._received.partition(b"\n")
        return json.loads(line)

    def _watch_memory(self, doing: str) -> None:
        # Turns end far more often than is worth looking.
        if awake_s() - self._watched_at < _LOOK_EVERY_S / 2:
            return
        self._watched_at = awake_s()
        resident, private = self._process.memory()
        self._peak_memory = max(self._peak_memory, resident)
        if private > self.limits.memory_bytes:
            raise self.failures.over_memory(private, self.limits.memory_bytes, doing)


class Client(Worker):
    """A worker that talks to a server, from abreast's own environment."""

    def _python(self) -> Path:
        return Path(sys.executable)

    def _patience(self, slow: bool) -> float:
        return self.limits.start_s  # it gives up by itself, and then has what it got to parse

    def _rest(self) -> None:
        super()._rest()
        self._process.list_family()

    def _with_memory(self, trial: dict[str, Any]) -> dict[str, Any]:
        return trial  # it has measured the server alone


class Slice(NamedTuple):
    """The least time of a turn, if it ends between steps, and if it ends between layers."""

    steps_s: float
    layers_s: float


_AT_ONCE = Slice(0, 0)


class TrialInTurns:
    """A trial that stands still, with its clock, until it is given a turn."""

    def __init__(self, worker: Worker, job: Job) -> None:
        self._worker, self._activity = worker, _activity(job)
        self.position: Position = START
        self.reply: dict[str, Any] | None = None
        self._turns = 0
        self._barren_s = 0.0

    def run(self, position: Position, least: Slice = _AT_ONCE) -> None:
        """Runs until both the position is reached and the time has passed."""
        worker, began_s, began = self._worker, awake_s(), time.perf_counter_ns()
        times = {"slice_ns": round(least.steps_s * 1e9), "inside_ns": round(least.layers_s * 1e9)}
        worker._send({"woken_ns": began, "position": position} | times, wake_first=False)
        answer = worker._answer(*self._activity)
        self._turns += 1
        if "reply" in answer:
            self.reply = worker._with_memory(answer["reply"])
            self.reply.get("counters", {})["turns"] = self._turns
            self.position = _FINISHED
            return
        tokens, empty_steps, layers = answer["turn_over"]
        # An engine that spins in place still ends its turns on time.
        spent_s = awake_s() - began_s
        self._barren_s = 0 if tokens > self.position[0] else self._barren_s + spent_s
        if self._barren_s > worker.limits.silence_s:
            raise worker._hung(self._activity[0], slow=False)
        self.position = (tokens, empty_steps, layers)


def _activity(job: Job) -> tuple[str, bool]:
    """Returns its name in messages, and whether it may be as slow as a start."""
    return "profiling" if job.trace or job.profile else "generating", job.is_profiled


def _hide_echoes(reply: Reply) -> None:
    """Removes private values from what a server said, since it may echo a request's key."""
    if reply.get("fatal"):
        reply["fatal"] = hidden(reply["fatal"])
    said = reply.get("failure_details", {})
    said |= {cause: hidden(words) for cause, words in said.items()}
    outputs = [*reply.get("outputs", ()), *reply.get("completions", ())]
    hide = partial(hidden, sparing_words=True)
    texts = "\n".join(str(output.get("text")) for output in outputs)
    if outputs and hide(texts) != texts:
        for output in outputs:
            output["text"] = output.get("text") and hide(output["text"])
    for output in (output for output in outputs if output.get("calls")):
        output["calls"] = [list(map(hide, call)) for call in output["calls"]]
