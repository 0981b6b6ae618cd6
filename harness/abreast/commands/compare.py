"""`abreast compare`: engines go through the gate, and other tools' timings are compared here."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from abreast.errors import BadInput
from abreast.gate.budget import OutOfTime, TimeLimit, launches
from abreast.gate.decision import decide
from abreast.gate.flow import gate
from abreast.gate.sides import as_asked, with_two_sides
from abreast.measure.microbenchmarks import run_pytest, unproven_code
from abreast.measure.passes import balanced_orders
from abreast.plan.plan import gate_record
from abreast.plan.targets import limits_of, locator_for
from abreast.recording.invocation import Invocation
from abreast.recording.recording import Recording
from abreast.results.host import Host
from abreast.results.importers.sides import as_trials, imported, result_of_figures
from abreast.results.records import Block
from abreast.results.result import Result
from abreast.results.sharing import declare_public
from abreast.system.paths import micro_folder, names_a_file, user_path
from abreast.targets.launcher import Launcher
from abreast.targets.syntax import parse_targets


def compare(call: Invocation) -> Result:
    """Compares two engines, two environments on microbenchmarks, or two files.

    It writes the result and its reports. A regression is a verdict, and raises nothing.
    """
    sides = call.settings.get("targets")
    files = list(filter(names_a_file, map(str, sides))) if isinstance(sides, list) else []
    if not (files or _is_micro(call.suite)):
        return gate(call)
    with Recording("compare", call, decide) as recording:
        if files:
            _files(call, recording, files, TimeLimit(call.time_limit))
        else:
            _microbenchmarks(call, recording, TimeLimit(call.time_limit))
    return recording.result


def _is_micro(suite: str) -> bool:
    return Path(suite).name == "micro" or suite.endswith(".py")


def _microbenchmarks(call: Invocation, recording: Recording, limit: TimeLimit) -> None:
    suite = with_two_sides(replace(call, suite="gate").read_suite())
    logs = recording.claim("micro").logs
    settings, locator, orders = suite.settings, locator_for(suite, logs), balanced_orders()
    with limit.before_measuring():
        targets = locator.locate(parse_targets(settings.targets))
    tests = user_path(call.suite) if call.suite != "micro" else micro_folder()
    limits = limits_of(settings.measure)

    def launch(block: int) -> None:
        began = time.perf_counter()
        by_place = {p: run_pytest(launcher, targets[p], tests, limits) for p in next(orders)}
        runs, seconds = [by_place[0], by_place[1]], time.perf_counter() - began
        if not block:  # which says what the cases are
            sides = [(t.record(), run.figures) for t, run in zip(targets, runs, strict=True)]
            new = result_of_figures("compare", sides, call.command, settings.margin)
            new.gate = as_asked(gate_record(settings, new.shown_metrics[:1]), call, settings, limit)
            new.host, new.gate.outputs = Host.here(), False
            new.notices += [*locator.warnings, *_unused(call, "budget", "git.", "measure.")]
            for case in new.cases:
                case.speeds = new.gate.metrics
            recording.begin(new)
        result = recording.result
        recording.add(run.launch for run in by_place.values())
        recording.add(unproven_code(targets, runs))
        for launched, figures, *_ in runs:
            recording.add(as_trials(result, figures, launched.target, launched.id, block))
        share = seconds / len(result.cases)
        recording.add(
            Block(case=c.name, index=block, interleave="launches", duration_s=share)
            for c in result.cases
        )
        recording.log.print(f"launch {block + 1}: {seconds:.0f} s")

    with Launcher(logs) as launcher:
        with limit.before_measuring():
            launch(0)
        with suppress(OutOfTime), limit.enforced():
            for block, _ in enumerate(launches(recording.result, limit), 1):
                launch(block)


def _files(call: Invocation, recording: Recording, files: list[str], limit: TimeLimit) -> None:
    if len(files) != 2:
        raise BadInput(
            f"{files[0]} is a file, and the other side is not; give two files or two targets."
        )
    suite = "gate" if _is_micro(call.suite) else call.suite
    settings = replace(call, suite=suite).read_suite(compare=True).settings
    result = imported(list(map(user_path, files)), call.command, settings.margin)
    result.gate = as_asked(gate_record(settings, []), call, settings, limit)
    for case in result.cases:
        case.settings.quality.max_accuracy_loss = settings.quality.max_accuracy_loss
    used = ["quality.max_accuracy_loss", "share_prompts"] if result.accuracies else []
    result.notices += _unused(call, *used)
    if settings.share_prompts:
        declare_public(result)
    recording.claim(result.suite)
    recording.begin(result)


def _unused(call: Invocation, *used: str) -> list[str]:
    """Another tool did the timing, so most settings have nothing to act on."""
    keys = [key for key in call.settings if not key.startswith(("targets", "margin", *used))]
    flags = {"--profile": call.profile, "--ray": call.ray, "--continue": call.continues}
    keys += [flag for flag, value in flags.items() if value]
    notice = f"These settings do not apply here, and were left unused: {', '.join(keys)}."
    return [notice] if keys else []
