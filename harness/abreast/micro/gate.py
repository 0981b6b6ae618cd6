"""`abreast compare micro`: pytest runs on each side in alternation, until the verdict is known."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from abreast import pipeline
from abreast.compare import DEFAULT_BUDGET_S
from abreast.errors import AbreastError, BadInput, MeasurementFailed, suggest
from abreast.exchange import results
from abreast.exchange.figures import Figures
from abreast.exchange.read import read
from abreast.measure.lineup import log_path
from abreast.measure.turns import balanced_orders
from abreast.results.gate import Gate
from abreast.results.paths import claim
from abreast.results.recorder import target_record, this_host
from abreast.results.records import Block
from abreast.results.schema import GateRecord, Result
from abreast.stats.sequential import ERROR_RATE
from abreast.suite.settings import Settings
from abreast.system.dotted import nest
from abreast.system.interference import interference
from abreast.system.paths import micro_folder, user_path
from abreast.targets.environment import worker_variables
from abreast.targets.locate import Locator
from abreast.targets.syntax import Target, parse_targets

_OPTIONS = ("env", "k")


class _MicroGate(Gate):
    def _lacks_steps(self, case: str) -> bool:
        return False  # a benchmark has no engine steps, and chooses its own count of rounds


class _Side:
    def __init__(
        self, target: Target, position: int, tests: str, logs: Path, locator: Locator
    ) -> None:
        self.target, options = target, nest(target.options)
        for name in options.keys() - set(_OPTIONS):
            raise BadInput(
                f"Target {target.text}: unknown option {name!r}; {suggest(name, _OPTIONS)}"
            )
        _, python = locator.locate(target)
        self._variables = worker_variables(target, python, options.get("env", {}))
        path = micro_folder() if tests == "micro" else user_path(tests)
        self._command = [str(python), "-m", "pytest", "-q", "-p", "no:cacheprovider", str(path)]
        self._command += ["-k", str(options["k"])] if "k" in options else []
        self._logs, self._position = logs, position

    def run(self, timeout_s: float) -> Figures:
        log = log_path(self._logs, self._position, self.target)
        with tempfile.TemporaryDirectory() as folder, log.open("ab") as output:
            report = Path(folder, "benchmarks.json")
            process = subprocess.Popen(
                [*self._command, f"--benchmark-json={report}"],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=self._variables,
                start_new_session=True,
            )
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(timeout_s)
            finally:
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
            if process.returncode or not report.exists() or not report.stat().st_size:
                raise MeasurementFailed(
                    f"Target {self.target.text} gave no benchmarks (pytest's exit code was "
                    f"{process.returncode}); its environment needs pytest-benchmark, and its log "
                    "has the details.",
                    log,
                )
            return read(report)


def compare_micro(
    tests: str,
    texts: Sequence[str],
    settings: Settings,
    *,
    command: str,
    output: Path | None,
    allow_inconclusive: bool,
    out: Console,
) -> tuple[Result, AbreastError | None]:
    if len(texts) != 2:
        raise BadInput("A comparison takes two targets; pass both --baseline and --candidate.")
    paths, orders = claim(output, "micro"), balanced_orders()
    locator = Locator(repo=user_path(settings.git.repo or "."), base_env=settings.git.base_env)
    sides = [
        _Side(t, place, tests, paths.logs, locator) for place, t in enumerate(parse_targets(texts))
    ]
    warnings = interference()

    def launch() -> tuple[list[Figures], float]:
        began = time.perf_counter()
        ran = {place: sides[place].run(settings.measure.start_timeout) for place in next(orders)}
        return [ran[0], ran[1]], time.perf_counter() - began

    first = launch()  # which says what the cases are
    targets = [target_record(side.target) for side in sides]
    result = results.new_result(targets, first[0], command, settings.margin)
    result.host = this_host()
    terms = GateRecord(
        metrics=result.shown_metrics[:1],
        outputs=False,
        budget_s=settings.budget or DEFAULT_BUDGET_S,
        error_rate=ERROR_RATE,
        allow_inconclusive=allow_inconclusive,
    )
    gate = _MicroGate(result, paths.result, terms)
    gate.warn(*warnings)

    def launches(log: Console) -> None:
        block, (ran, seconds) = 0, first
        while True:
            for side, file in zip(sides, ran, strict=True):
                result.trials += results.trials(result, file, side.target.name, block)
            for case in result.cases:
                share = seconds / len(result.cases)
                gate.add(
                    Block(case=case.name, index=block, interleave="launches", duration_s=share)
                )
            log.print(f"launch {(block := block + 1)}: {seconds:.0f} s")
            if not gate.wanted() or gate.measured_s() + seconds > terms.budget_s:
                return
            ran, seconds = launch()

    return result, pipeline.carry_out(pipeline.Plan([], [], paths, warnings), gate, launches, out)
