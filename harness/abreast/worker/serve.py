"""The worker's loop: one JSON line in, then progress lines and one reply or error out."""

import contextlib
import faulthandler
import json
import os
import signal
import socket
import traceback
from pathlib import Path
from typing import Any

from .describe import describe
from .engine import BadOption, Engine, Request, Setup, UnknownName
from .registry import load_adapter
from .trial import run_trial


class _Worker:
    """Each public method is a command."""

    _engine: Engine

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel

    def load(self, engine: str, options: dict[str, Any]) -> dict[str, Any]:
        self._engine = load_adapter(engine)(options)
        return {}

    def describe(self) -> dict[str, Any]:
        return describe(self._engine)

    def start(self, setup: dict[str, Any]) -> dict[str, Any]:
        return self._engine.start(Setup(**setup))

    def trial(self, requests: list[dict[str, Any]], keep_prefix_cache: bool) -> dict[str, Any]:
        return run_trial(
            self._engine,
            [Request(id=index, **request) for index, request in enumerate(requests)],
            keep_prefix_cache,
            lambda tokens: _send(self._channel, progress=tokens),
        )

    def profile(self, path: str, **trial: Any) -> dict[str, Any]:
        import torch.profiler

        with torch.profiler.profile() as profiler:
            self.trial(**trial)
        profiler.export_chrome_trace(path)
        return {}


def serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # lets the harness log where a hung engine stands
    with contextlib.suppress(OSError):
        # If memory runs out, the kernel should take the engine and spare the harness.
        Path("/proc/self/oom_score_adj").write_text("1000")
    channel = socket.socket(fileno=descriptor)
    worker = _Worker(channel)
    for line in channel.makefile("rb"):
        arguments = json.loads(line)
        try:
            _send(channel, reply=getattr(worker, arguments.pop("command"))(**arguments))
        except Exception as error:
            traceback.print_exc()
            _send(channel, error=_explain(error))


def _send(channel: socket.socket, **message: Any) -> None:
    channel.sendall(json.dumps(message, default=str).encode() + b"\n")


def _explain(error: Exception) -> dict[str, Any]:
    facts: dict[str, Any] = {"type": type(error).__name__, "message": str(error)}
    if isinstance(error, UnknownName):
        facts |= {"kind": "unknown", "name": error.name, "valid": error.valid}
    elif isinstance(error, BadOption):
        facts |= {"kind": "option"}
    elif isinstance(error, ModuleNotFoundError):
        facts |= {"kind": "missing", "name": error.name}
    return facts
