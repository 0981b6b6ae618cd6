"""A plan's cases on a cluster: each is a run or a comparison of its own, on one node."""

from collections import deque
from dataclasses import replace

from abreast.cluster.nodes import Command, Task, connected
from abreast.errors import MeasurementFailed
from abreast.plan.plan import Plan
from abreast.plan.scenarios import Scenario
from abreast.recording.invocation import Invocation
from abreast.recording.recording import Recording
from abreast.results.records import Finished
from abreast.results.result import Result
from abreast.suite.matrix import Case
from abreast.targets.launcher import file_stem


def spread_cases(command: Command, call: Invocation, plan: Plan, recording: Recording) -> None:
    """Runs the command on each unfinished case, and records the results as they come back."""
    result, logs = recording.result, recording.files.logs
    budget = result.gate.budget_s if result.gate else plan.suite.settings.budget
    budget = budget and budget / len(plan.cases)
    todo = deque(
        Task(case.name, command, _alone(call, plan, case, budget), logs / file_stem(n, case.name))
        for n, case in enumerate(plan.cases)
        if case.name not in result.finished
    )
    with connected(str(call.ray), recording) as cluster:
        for answer in cluster.run(todo):
            name = answer.task.name
            if answer.result and answer.result.skips:
                recording.add(answer.result.skips)
            else:
                refuse_other_files(theirs := answer.whole(), result, name)
                theirs.main.host, theirs.finished = theirs.host, []
                recording.absorb(theirs, [name])
            recording.add([Finished(case=name)])


def refuse_other_files(theirs: Result, ours: Result, task: str) -> None:
    """Raises MeasurementFailed unless a node has the commits and the requests that we have."""
    digests = {case.name: case.workload.digest for case in ours.cases}
    same_requests = all(case.workload.digest == digests.get(case.name) for case in theirs.cases)
    # Two environments at one path are named alike, and only their launches tell them apart.
    sources = {(n.target, n.source_digest) for n in (*ours.launches, *theirs.launches)}
    same_code = theirs.targets == ours.targets and len(sources) == len(dict(sources))
    if not (same_requests and same_code):
        raise MeasurementFailed(
            f"The node of {task} has other code or data; give all nodes the same files."
        )


def for_a_node(call: Invocation, plan: Plan, cases: list[Case]) -> Invocation:
    """Returns the command with these cases, and with the targets that were found here."""
    suite = replace(plan.suite, cases=cases, for_emulation=None)
    suite = suite.with_targets([target.text for target in plan.targets])
    return Invocation(
        call.command,
        require_gain=call.require_gain,
        everything=call.everything,
        loaded=suite,
        trees=[target.tree for target in plan.targets],
    )


def _alone(call: Invocation, plan: Plan, case: Scenario, budget: float | None) -> Invocation:
    settings = case.settings
    searches = settings.capacity.search and case is plan.cases[-1]
    capacity = settings.capacity.model_copy(update={"search": searches})
    alone = Case(case.name, settings.model_copy(update={"budget": budget, "capacity": capacity}))
    return replace(for_a_node(call, plan, [alone]), cases_in_all=len(plan.cases))
