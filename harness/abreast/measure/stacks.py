"""Where each side spends a pass of a case, as py-spy samples it from outside."""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from abreast.errors import MeasurementFailed, one_line
from abreast.measure import passes
from abreast.plan.plan import Plan
from abreast.plan.scenarios import Scenario
from abreast.targets.launcher import Launcher, Side

_RATE = 400  # samples a second
_LEAST_S = 2.0  # of passes on each side
_PATIENCE_S = 20  # for py-spy to write its file
_TRIAL = "run_trial", "worker/trial.py"  # the frame within which a worker's clock runs


class Frame(NamedTuple):
    """A line of a function."""

    name: str
    file: str
    line: int


Stack = tuple[Frame, ...]  # the outermost first


class Stacks(NamedTuple):
    """What one side was seen to do."""

    counts: Counter[Stack]
    ticks: float  # the samples of a thread that is busy throughout


def sampled(plan: Plan, case: Scenario, launcher: Launcher) -> Iterator[Stacks]:
    """Yields those of each side, which starts alone. Raises MeasurementFailed if py-spy fails."""
    nonce = random.randrange(1, 2**32)
    for target in plan.targets:
        launcher.progress.announce(f"profiling {case.name}")
        start = plan.start(target, [case], len(plan.targets), nonce)
        side = launcher.relaunch(start._replace(setup=replace(start.setup, sampler=os.getpid())))
        try:
            yield _of_side(case, side)
        finally:
            launcher.stop([side.worker])


def _of_side(case: Scenario, side: Side) -> Stacks:
    passes.warm_up(case, side)
    job, spent_s = replace(passes.job(case, side), collect_garbage=False), 0.0
    is_server = not side.can.steps_when_told
    # An engine's waits are its cost. Most of a server's threads wait for work, which is none.
    with _recording(side.worker.pid, "--subprocesses" if is_server else "--idle") as counts:
        while spent_s < _LEAST_S:
            if (reply := side.worker.trial(job)).get("fatal"):
                raise passes.failure_in(reply, side)
            spent_s += reply["duration_s"]
    if is_server:
        return Stacks(counts, spent_s * _RATE)
    timed = Counter[Stack]()
    for stack, count in counts.items():
        if within := _within_the_trial(stack):
            timed[within] += count
    return Stacks(timed, max(1, timed.total()))


def _within_the_trial(stack: Stack) -> Stack:
    name, file = _TRIAL
    places = (n for n, each in enumerate(stack) if each.name == name and each.file.endswith(file))
    return stack[next(places, len(stack)) :]


@contextmanager
def _recording(pid: int, mode: str) -> Iterator[Counter[Stack]]:
    """The counts are filled as it ends."""
    counts = Counter[Stack]()
    with tempfile.NamedTemporaryFile(prefix="abreast-") as file:
        command = [str(Path(sys.executable).with_name("py-spy")), "record", f"--pid={pid}", mode]
        command += [f"--rate={_RATE}", "--nonblocking", "--full-filenames", "--format=speedscope"]
        pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        try:
            spy = subprocess.Popen([*command, f"--output={file.name}"], text=True, **pipes)
        except OSError as error:
            raise MeasurementFailed(f"py-spy cannot be run ({error}); install it.") from None
        with spy:
            try:
                assert spy.stdout
                said = spy.stdout.readline()  # once it has found the interpreter
                yield counts
                spy.send_signal(signal.SIGINT)
                with suppress(subprocess.TimeoutExpired):
                    said += spy.communicate(timeout=_PATIENCE_S)[0]
            finally:
                spy.kill()
        if not (written := Path(file.name).read_bytes()):
            raise MeasurementFailed(f"py-spy cannot read the engine ({one_line(said, 200)}).")
    recorded = json.loads(written)
    frames = [
        Frame(f["name"], f["file"] or "", f["line"] or 0) for f in recorded["shared"]["frames"]
    ]
    for thread in recorded["profiles"]:
        counts.update(tuple(frames[place] for place in sample) for sample in thread["samples"])
