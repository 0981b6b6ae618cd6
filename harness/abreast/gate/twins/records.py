"""An examined twin as the records of a result."""

from abreast.checks.twins import Examination
from abreast.model.twins.names import Twin
from abreast.plan.plan import Plan
from abreast.plan.twins import SUITE, record_of
from abreast.recording.recording import Recording
from abreast.recording.repeat import command_for_one


def keep(twin: Twin, found: Examination, plan: Plan, recording: Recording) -> None:
    """Records its case, its launches and its finding, with a command that repeats a failure."""
    if found.finding.evidence:
        which = [SUITE, "--model", str(found.twin)]
        found.finding.evidence.command = command_for_one(plan, which, found.finding.target)
    recording.add_cases([record_of(plan.suite, found.twin, str(twin))])
    recording.add([*found.launches, found.finding])
