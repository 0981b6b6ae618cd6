"""`abreast calibrate`: count the wrong answers of the checks, of the gate, or of both."""

from dataclasses import replace
from typing import Any

from abreast.analysis.calibration import calibration_figures
from abreast.commands.calibrate_checks import calibrate_checks
from abreast.commands.calibrate_gate import Effort, calibrate_gate
from abreast.recording.invocation import Invocation
from abreast.report.terminal import print_warnings
from abreast.system.terminal import console
from abreast.targets.syntax import is_slowdown


def calibrate(call: Invocation, effort: Effort, busy: bool) -> dict[str, Any]:
    """Calibrates the checks, the gate or both, and returns what `--json` prints.

    The suite or the faults choose. With neither it is both, unless the user has set something
    that only the gate takes. How much is asked for never decides.
    """
    faults, figures = effort.faults or (), dict[str, Any]()
    # The name of an output fault has a hyphen, and no slowdown has.
    has_output_fault = any("-" in fault and not is_slowdown(fault) for fault in faults)
    only_checks = call.suite == "determinism" or has_output_fault
    only_gate = call.suite or faults or busy or call.output or call.settings.keys() - {"model"}
    if only_checks or not only_gate:
        settings = {"targets": ["builtin"], "model": "tiny"}
        settings |= call.settings if only_checks else {}
        checks = replace(call, suite=call.suite or "determinism", settings=settings)
        figures |= calibration_figures(calibrate_checks(checks, effort))
    elif not call.suite:
        note = "With these options only the gate is calibrated; for the checks, name determinism."
        print_warnings(console(stderr=True), [note])
    if not only_checks:
        gate = calibrate_gate(replace(call, suite=call.suite or "gate"), effort, busy)
        figures |= calibration_figures(gate)
    return figures
