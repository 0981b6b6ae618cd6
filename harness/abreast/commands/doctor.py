"""`abreast doctor`: what can run here, and what would spoil a measurement."""

import platform
import shutil
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from abreast import __version__
from abreast.errors import AbreastError
from abreast.model.checkpoint import served_checkpoint
from abreast.plan.targets import limits_of
from abreast.report.blocks import Table
from abreast.report.terminal import print_blocks, print_warnings
from abreast.report.text import size
from abreast.suite.settings import MeasureSettings
from abreast.system import machine
from abreast.system.machine import interference
from abreast.system.terminal import console
from abreast.system.text import counted
from abreast.targets.cuda import driver_problems
from abreast.targets.launcher import Launcher
from abreast.targets.locate import Locator
from abreast.targets.releases import untested
from abreast.targets.syntax import Target, parse_targets
from abreast.worker.registry import engine_names

_NOISY = 0.03


def doctor(target_texts: Sequence[str]) -> bool:
    """Prints its tables, and returns whether the targets can run. With none, it tries all."""
    targets = parse_targets(target_texts or engine_names())
    if not target_texts:  # a server in Python is there if its engine is
        targets = [each for each in targets if each.can.steps_when_told or each.spec.program]
    out = console()
    warnings = interference(watch_s=1)
    if (noise := _timing_noise()) > _NOISY:
        warnings.append(
            f"The time of a fixed loop varies by {noise:.0%} here, so a few rounds will not "
            "resolve a smaller change; add rounds with --repeats."
        )
    facts = [
        ["abreast", f"{__version__} on Python {platform.python_version()}"],
        ["processor", f"{machine.processor()}, {counted(machine.usable_cores(), 'usable core')}"],
        ["memory", f"{size(machine.available_memory())} available"],
        ["GPU", "; ".join(machine.gpus()) or "no NVIDIA GPU"],
        ["timing noise", f"{noise:.1%} between repeats of a fixed loop"],
    ]
    print_blocks(out, [Table(["Machine", ""], facts, 2)])
    rows = [_try(target, warnings) for target in targets]
    print_blocks(out, [Table(["Target", "Runs", "Detail"], rows, 3)])
    print_warnings(out, warnings)
    if not warnings:
        out.print("Nothing found that would spoil a measurement.")
    return not target_texts or all(runs == "yes" for _, runs, _ in rows)


def _try(target: Target, warnings: list[str]) -> list[str]:
    """Imports the engine in a real worker: being installed is not being able to run."""
    logs = Path(tempfile.mkdtemp(prefix="abreast-"))
    try:
        with Launcher(logs) as launcher:
            [located], limits = Locator().locate([target]), limits_of(MeasureSettings())
            warnings += driver_problems(located)
            worker = launcher.spawn(located, target.options, limits)
            worker.load()()
            facts = worker.describe()()
        if target.options.get("url"):
            facts["device_name"] = f"a server of {served_checkpoint(target.options)[0].name}"
    except AbreastError as error:
        if error.log is None:
            shutil.rmtree(logs)
        problem = str(error).removeprefix(f"Target {target.text}").lstrip(": ")
        return [target.text, "no", problem + (f" Log: {error.log}" if error.log else "")]
    shutil.rmtree(logs)
    warnings += untested(target.engine, facts["version"])
    packages = "".join(f"{name} {version}, " for name, version in facts["packages"].items())
    device = (facts["device_name"] or facts["device"]) + (", emulated" if facts["emulated"] else "")
    return [target.text, "yes", f"{packages}on {device}"]


def _timing_noise(repeats: int = 20) -> float:
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        sum(number * number for number in range(500_000))
        seconds.append(time.perf_counter() - began)
    return statistics.stdev(seconds) / statistics.mean(seconds)
