"""The harness's end of a worker: commands with a time limit and a memory limit."""

import contextlib
import json
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from abreast.dotted import nest
from abreast.target.environment import worker_variables
from abreast.target.failures import Failures
from abreast.target.process import WorkerProcess
from abreast.target.syntax import Target
from abreast.worker.engine import Setup

_LOOK_EVERY_S = 0.25
_GRACE_S = 5.0


@dataclass(frozen=True)
class Limits:
    start_s: float
    silence_s: float
    memory_bytes: int


class Worker:
    """Runs only during a command; in between it is stopped."""

    def __init__(
        self, target: Target, python: Path, options: Mapping[str, Any], limits: Limits, log: Path
    ) -> None:
        self.target, self.limits, self.log = target, limits, log
        self.startup_s = 0.0
        self._options = nest(options)
        self._failures = Failures(target.text, log)
        self._idle = False
        self._received = bytearray()
        self._peak_memory = 0
        own = self._options.pop("env") if isinstance(self._options.get("env"), dict) else {}
        try:
            self._process = WorkerProcess(python, worker_variables(target, python, own), log)
        except (OSError, ValueError) as error:
            raise self._failures.cannot_run(error) from error

    def load(self) -> None:
        """Import the engine and check its options."""
        self._start_up("load", engine=self.target.engine, options=self._options)

    def start(self, setup: Setup) -> dict[str, Any]:
        """Load the model, and return the engine's settings."""
        return self._start_up("start", setup=asdict(setup))

    def describe(self) -> dict[str, Any]:
        return self._call({"command": "describe"}, "starting", slow=True)

    def trial(
        self,
        requests: list[dict[str, Any]],
        keep_prefix_cache: bool,
        progress: Callable[[int], None] | None = None,
    ) -> dict[str, Any]:
        self._peak_memory = 0
        message = {"command": "trial", "requests": requests, "keep_prefix_cache": keep_prefix_cache}
        trial = self._call(message, "generating", progress=progress)
        for index, (request, output) in enumerate(zip(requests, trial["outputs"], strict=True)):
            asked, got = request["max_tokens"], len(output["token_ids"])
            if got != asked:
                raise self._failures.wrong_length(index, asked, got)
        # The worker knows its own peak exactly; only we see its children.
        trial["peak_memory_bytes"] = max(trial["peak_memory_bytes"], self._peak_memory)
        return trial

    def profile(self, requests: list[dict[str, Any]], keep_prefix_cache: bool, path: Path) -> None:
        trial = {"requests": requests, "keep_prefix_cache": keep_prefix_cache}
        self._call({"command": "profile", "path": str(path), **trial}, "profiling", slow=True)

    def close(self) -> None:
        self._process.close(_GRACE_S if self._idle else 0)

    def _start_up(self, command: str, **arguments: Any) -> dict[str, Any]:
        began = time.perf_counter()
        reply = self._call({"command": command, **arguments}, "starting", slow=True)
        self.startup_s += time.perf_counter() - began
        return reply

    def _call(
        self,
        message: Mapping[str, Any],
        doing: str,
        *,
        slow: bool = False,
        progress: Callable[[int], None] | None = None,
    ) -> dict[str, Any]:
        patience = self.limits.start_s if slow else self.limits.silence_s
        self._idle = False
        self._process.resume()
        self._process.channel.settimeout(patience)
        with contextlib.suppress(OSError):  # listening finds out what became of the worker
            self._process.channel.sendall(json.dumps(message).encode() + b"\n")
        while answer := self._listen(patience, doing):
            if "error" in answer:
                raise self._failures.raised(answer["error"], doing)
            if "reply" in answer:
                self._process.pause()
                self._idle = True
                return dict(answer["reply"])
            if progress:
                progress(answer["progress"])
        self._process.log_stacks()
        key = "measure.start_timeout" if slow else "measure.timeout"
        raise self._failures.hung(patience, doing, key)

    def _listen(self, patience: float, doing: str) -> Any:
        """The worker's next message, or None if it says nothing for `patience` seconds."""
        self._process.channel.settimeout(_LOOK_EVERY_S)
        # Looks are counted, not timed, so that a suspended harness does not blame the engine.
        looks = math.ceil(patience / _LOOK_EVERY_S)
        while b"\n" not in self._received:
            if not looks:
                return None
            try:
                data = self._process.channel.recv(1 << 20)
            except TimeoutError:
                looks -= 1
                data = None
            except OSError:
                data = b""
            # A child of the worker may hold the channel open after the worker's death.
            if data == b"" or (data is None and self._process.exit_status() is not None):
                raise self._failures.died(self._process.exit_status(wait=2), doing)
            self._received += data or b""
            self._watch_memory(doing)
        line, _, self._received = self._received.partition(b"\n")
        return json.loads(line)

    def _watch_memory(self, doing: str) -> None:
        resident, own = self._process.memory()
        self._peak_memory = max(self._peak_memory, resident)
        if own > self.limits.memory_bytes:
            raise self._failures.over_memory(own, self.limits.memory_bytes, doing)
