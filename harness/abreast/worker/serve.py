"""The worker's loop: one JSON line in, then progress lines and one reply or error out."""

import atexit
import contextlib
import faulthandler
import gc
import json
import os
import signal
import socket
import sys
import traceback
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from . import device, forking, profiling
from .arrivals import Arrivals, Timing
from .clock import Clock, Position, TurnClock, on_core, own_time_s
from .collector import Collector
from .describe import describe, describe_package
from .engine import (
    BadOption,
    Engine,
    Exited,
    Setup,
    Unavailable,
    UnknownName,
    Unsupported,
    numbered,
)
from .growth import Growth
from .http.main import SAMPLER_VARIABLE, admit_sampler
from .job import Job
from .registry import load_adapter, spec_of
from .tracing import LineTracer, SharedTrace, count_work
from .trial import Slowdown, run_trial

_KINDS = {
    UnknownName.__name__: "unknown",
    BadOption.__name__: "option",
    Unsupported.__name__: "unsupported",
    Unavailable.__name__: "unavailable",
    Exited.__name__: "exited",
    ModuleNotFoundError.__name__: "missing",
}


class _Worker:
    """Each public method is a command."""

    _engine: Engine

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._lines = channel.makefile("rb")
        self._imports: LineTracer | None = None  # if it has imported ahead
        self._import_s = 0.0
        self._collector, self._growth = Collector(), Growth()

    def prepare(self, engine: str, traced: Sequence[str]) -> dict[str, Any]:
        """Imports the engine, and answers whether `fork` can be asked."""
        self._imports, began_s = LineTracer(traced), own_time_s()
        self._collector.pause()
        adapter = load_adapter(engine)
        self._collector.set_imports_aside()
        self._import_s = own_time_s() - began_s
        if getattr(adapter, "forks", False):  # once for all of them
            describe_package(adapter.package)
        return {"forks": getattr(adapter, "forks", False) and forking.is_safe()}

    def fork(self, variables: dict[str, str]) -> dict[str, Any]:
        """Both this process and its copy answer, each on its own channel."""
        if channel := forking.fork(self._channel):
            self._lines.close()
            self._channel.close()
            self._channel, self._lines = channel, channel.makefile("rb")
            os.environ.update(variables)
        return {"pid": os.getpid()}

    def load(
        self, engine: str, options: dict[str, Any], hurry: bool, traced: Sequence[str] = ()
    ) -> dict[str, Any]:
        spec, began_s = spec_of(engine), own_time_s()
        self._tracer = (
            SharedTrace(traced)
            if spec.is_server
            else LineTracer(traced, self._imports, spec.warm_ups)
        )
        self._slowdown = Slowdown()
        self._histories: dict[str, list[tuple[list[int], list[int]]]] = {}
        if hurry:
            self._collector.pause()
        self._engine = load_adapter(engine)(options)
        device.settle_math_kernels()
        self._startup_s = self._import_s + own_time_s() - began_s
        return {"device": getattr(self._engine, "hardware", self._engine.device)}

    def describe(self) -> dict[str, Any]:
        return {"startup_s": self._startup_s, "import_s": self._import_s} | describe(self._engine)

    def start(self, setup: dict[str, Any]) -> dict[str, Any]:
        if pid := setup.get("sampler"):
            os.environ[SAMPLER_VARIABLE] = str(pid)  # for a server's processes too
            admit_sampler()
        began_s = own_time_s()
        settings = self._engine.start(Setup.of(setup))
        self._startup_s += own_time_s() - began_s
        device.release_free_heap()
        self._collector.resume()
        return settings

    def lines(self) -> dict[str, Any]:
        return self._tracer.take()

    def weigh(self) -> dict[str, Any]:
        return {"growth_bytes": self._growth.since_last()}

    def parse(self, method: str, **arguments: Any) -> dict[str, Any]:
        return dict(getattr(self._engine.parsers, method)(**arguments))  # type: ignore[attr-defined]

    def prepare_to_score(self, folder: str) -> dict[str, Any]:
        from .reference import import_libraries

        import_libraries(folder)
        return {}

    def score(self, **arguments: Any) -> dict[str, Any]:
        from .reference import write_logits

        return {"vocabulary": write_logits(**arguments)}

    def answer(self, **arguments: Any) -> dict[str, Any]:
        from .reference import answers

        return {"answers": answers(**arguments)}

    def benchmark(self, **arguments: Any) -> dict[str, Any]:
        from .microbenchmarks import run_benchmarks

        return run_benchmarks(**arguments)

    def decode(self, **arguments: Any) -> dict[str, Any]:
        from .llamagen.decoder import write_pixels

        return {"seconds": write_pixels(**arguments)}

    def trial(self, **fields: Any) -> dict[str, Any]:
        engine, job = self._engine, Job(**fields)
        past = self._answered(job.history) if job.history and hasattr(engine, "remember") else []
        engine.reset(job.keep_prefix_cache)
        for prompt, output in past:
            engine.remember(prompt, output)  # type: ignore[attr-defined]
        if job.collect_garbage:
            gc.collect()  # the last trial's garbage is not this one's cost
        self._slowdown.begin_trial(**job.slowdown)
        asked = numbered(job.requests)
        arrivals = Arrivals(asked, [Timing(**timing) for timing in job.timings], job.concurrency)

        def progress(tokens: int) -> None:
            _send(self._channel, progress=tokens)

        def run() -> dict[str, Any]:
            hand_over = partial(self._hand_over, job.core)
            turns = partial(TurnClock, device.devices_of(engine), hand_over)
            clock = turns if job.in_turns else Clock
            if whole := getattr(engine, "run_trial", None):
                return dict(whole(asked, arrivals, job.timeout_s, clock, progress))
            terms = self._slowdown, progress, job.by_layer, job.backlog
            return run_trial(engine, asked, arrivals, clock, *terms)

        if job.count:
            return getattr(engine, "count_work", count_work)(run)
        if job.sketch:
            with engine.sketching() as sketches:  # type: ignore[attr-defined]
                return run() | {"sketches": sketches}
        if job.trace:
            profiling.trace(run, job.trace)
            return {}
        return {"own_times": profiling.own_times(run, job.profile)} if job.profile else run()

    def _answered(self, history: Sequence[dict[str, Any]]) -> list[tuple[list[int], list[int]]]:
        """Returns the history's outputs, made once so that each trial starts from one state."""
        key = json.dumps(history)
        if key not in self._histories:
            outputs = self.trial(requests=history)["outputs"]
            prompts = [r.spelled_out().prompt for r in numbered(history) for _ in range(r.width)]
            self._histories[key] = list(
                zip(prompts, (o["token_ids"] for o in outputs), strict=True)
            )
        return self._histories[key]

    def _hand_over(self, core: int | None, position: Position) -> dict[str, Any]:
        # Held only while asleep, to wake there: threads started later would inherit the binding.
        with on_core(core):
            _send(self._channel, turn_over=position)
            # At once, and with every thread and child: waiting for the harness to stop us would
            # let them work off the clock.
            os.killpg(0, signal.SIGSTOP)
        return self._receive() or sys.exit()

    def _receive(self) -> dict[str, Any] | None:
        line = self._lines.readline()
        return dict(json.loads(line)) if line else None


def serve(descriptor: int) -> None:
    """Answers commands on this socket until it closes."""
    os.set_inheritable(descriptor, False)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # lets the harness log where a hung engine stands
    with contextlib.suppress(OSError):
        # If memory runs out, the kernel should take the engine and spare the harness.
        Path("/proc/self/oom_score_adj").write_text("1000")
    # Registered first, it runs after the engine's own handlers. Taking the interpreter apart after
    # them would cost seconds of every launch, as would the collections in vLLM's handler.
    is_dismissed = False
    atexit.register(lambda: is_dismissed and os._exit(0))
    worker = _Worker(socket.socket(fileno=descriptor))
    while arguments := worker._receive():
        try:
            reply = getattr(worker, arguments.pop("command"))(**arguments)
            _send(worker._channel, reply=reply)
        except Exception as error:
            if not isinstance(error, Exited):  # the server's own words are to end the log
                traceback.print_exc()
            _send(worker._channel, error=_explain(error))
    is_dismissed, gc.collect = True, lambda *_, **__: 0


def _send(channel: socket.socket, **message: Any) -> None:
    channel.sendall(json.dumps(message, default=str).encode() + b"\n")


def _explain(error: Exception) -> dict[str, Any]:
    place = traceback.extract_tb(error.__traceback__)[-1].name
    facts: dict[str, Any] = {"type": type(error).__name__, "message": str(error), "place": place}
    # By name: an adapter that imports abreast has its own copies of these classes.
    is_ours = type(error).__module__.endswith(("worker.engine", "builtins"))
    if is_ours and (kind := _KINDS.get(facts["type"])):
        facts |= {name: getattr(error, name, None) for name in ("name", "valid", "status")}
        facts["kind"] = kind
    return facts
