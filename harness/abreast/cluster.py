"""`--ray ADDRESS`: each case is a run of its own, on a node that does nothing else meanwhile."""

import contextlib
import os
import socket
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from abreast.errors import AbreastError, BadInput, MeasurementFailed, one_line
from abreast.plan.plan import Plan
from abreast.plan.scenarios import Scenario
from abreast.private.vault import SECRETS, Secret
from abreast.recording.invocation import Invocation
from abreast.results.records import Finished, Notice, Record
from abreast.results.result import Result
from abreast.suite.matrix import Case
from abreast.system.terminal import console
from abreast.system.text import printable
from abreast.targets.launcher import file_stem

_MOST_TRIES, _LOG_BYTES = 3, 2**20


_Command = Callable[[Invocation], Result]


class _Answer(NamedTuple):
    result: str | None
    error: str | None
    is_bad_input: bool
    logs: dict[str, bytes]


def on_cluster(
    command: _Command, call: Invocation, plan: Plan, result: Result, logs: Path
) -> Iterator[Record | Result]:
    """Runs the command on each unfinished case, and yields the cases' results as they come back."""
    address, log = str(call.ray), console(stderr=True)
    if any(block.case not in result.finished for block in result.blocks):
        raise BadInput(
            "This comparison began on one machine; resume it there, or delete its result."
        )
    todo = deque(case for case in plan.cases if case.name not in result.finished)
    budget = result.gate.budget_s if result.gate else plan.suite.settings.budget
    budget = budget and budget / len(plan.cases)
    running: dict[Any, tuple[str, Scenario]] = {}
    lost: set[str] = set()
    tries: Counter[str] = Counter()
    with _connected(address) as ray:
        while todo or running:
            taken = lost | {node for node, _ in running.values()}
            for node in [node for node in _nodes(ray) if node["NodeID"] not in taken][: len(todo)]:
                case = todo.popleft()
                log.print(printable(f"{case.name}: starting on node {node['NodeID'][:8]}"))
                task = _submit(ray, node, command, _alone(call, plan, case, budget))
                running[task] = (node["NodeID"], case)
            if not running:
                raise MeasurementFailed(f"No node of {address} is left to run a case; add one.")
            for task in ray.wait(list(running), timeout=1)[0]:
                node_id, case = running.pop(task)
                try:
                    yield from _taken(ray.get(task), case, plan, logs)
                    log.print(printable(f"{case.name}: done"))
                except ray.exceptions.RayError as error:
                    tries[case.name] += 1
                    _give_up_if_hopeless(ray, error, case, tries[case.name])
                    yield Notice(text=f"A node was lost, so the case {case.name} ran again.")
                    lost.add(node_id)
                    todo.appendleft(case)


@contextlib.contextmanager
def _connected(address: str) -> Iterator[Any]:
    try:
        import ray
    except ImportError:
        raise BadInput('--ray needs Ray; install it with pip install "ray>=2.40".') from None
    try:
        if address != "auto":  # Ray itself would keep trying for minutes
            host, _, port = address.removeprefix("ray://").rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address, log_to_driver=False, logging_level="ERROR")
    except (ValueError, OverflowError):
        raise BadInput(f"--ray {address!r} is no address; write HOST:PORT, or auto.") from None
    except Exception as error:  # Ray has its own classes for a refused token and a wrong version
        raise MeasurementFailed(
            f"No Ray cluster answers at {address} ({one_line(error, 120)}); start it, or "
            "export its RAY_AUTH_MODE and RAY_AUTH_TOKEN."
        ) from None
    try:
        yield ray
    finally:
        ray.shutdown()


def _nodes(ray: Any) -> list[dict[str, Any]]:
    """Returns the nodes that can run a case: those with a GPU, if any has one."""
    able = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    return [node for node in able if node["Resources"].get("GPU")] or able


def _submit(ray: Any, node: dict[str, Any], command: _Command, call: Invocation) -> Any:
    strategy = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
    task = ray.remote(max_calls=1)(_on_node).options(
        num_cpus=node["Resources"]["CPU"],  # all of them, so that Ray puts nothing beside it
        num_gpus=node["Resources"].get("GPU", 0),
        scheduling_strategy=strategy(node["NodeID"], soft=False),
        max_retries=0,
    )
    secrets = {seal: secret.reveal() for seal, secret in SECRETS.items()}
    return task.remote(command, call, Path.cwd(), secrets)


def _alone(call: Invocation, plan: Plan, case: Scenario, budget: float | None) -> Invocation:
    settings = case.settings
    searches = settings.capacity.search and case is plan.cases[-1]
    capacity = settings.capacity.model_copy(update={"search": searches})
    change = {"budget": budget, "capacity": capacity}
    alone = [Case(case.name, settings.model_copy(update=change))]
    suite = replace(plan.suite, cases=alone, for_emulation=None)
    suite = suite.with_targets([target.text for target in plan.targets])
    return Invocation(
        call.command, require_gain=call.require_gain, loaded=suite, cases_in_all=len(plan.cases)
    )


def _on_node(command: _Command, call: Invocation, folder: Path, secrets: dict[str, Any]) -> _Answer:
    SECRETS.update({seal: Secret(value) for seal, value in secrets.items()})
    with contextlib.suppress(OSError):
        os.chdir(folder)  # relative paths mean the same, where the node has this folder
    with tempfile.TemporaryDirectory(prefix="abreast-") as scratch:
        try:
            result, error = command(replace(call, output=Path(scratch, "case.json"))), None
        except AbreastError as failure:
            result, error = failure.result, failure
        logs = {log.name: log.read_bytes()[-_LOG_BYTES:] for log in Path(scratch).glob("*/*.log")}
    text = result.model_dump_json() if result else None
    return _Answer(text, str(error) if error else None, isinstance(error, BadInput), logs)


def _taken(answer: _Answer, case: Scenario, plan: Plan, logs: Path) -> Iterator[Record | Result]:
    logs /= file_stem(plan.cases.index(case), case.name)
    logs.mkdir(exist_ok=True)
    for name, content in answer.logs.items():
        (logs / Path(name).name).write_bytes(content)
    theirs = Result.model_validate_json(answer.result) if answer.result else None
    if theirs and theirs.skips:
        yield from theirs.skips
    elif answer.error or not theirs:
        kind = BadInput if answer.is_bad_input else MeasurementFailed
        raise kind(f"On the node of {case.name}: {answer.error}", logs)
    else:
        targets = [target.record() for target in plan.targets]
        if (theirs.targets, theirs.main.workload.digest) != (targets, case.workload.digest):
            raise MeasurementFailed(
                f"The node of {case.name} has other code or data; give all nodes the same files."
            )
        theirs.main.host, theirs.finished = theirs.host, []
        for launch in theirs.launches:
            launch.log = str(logs / Path(launch.log).name)
        yield theirs
    yield Finished(case=case.name)


def _give_up_if_hopeless(ray: Any, error: Exception, case: Scenario, tries: int) -> None:
    if isinstance(error, ray.exceptions.RayTaskError) or tries == _MOST_TRIES:
        cause = one_line(str(error).strip().splitlines()[-1])
        raise MeasurementFailed(
            f"The case {case.name} cannot run on the cluster ({cause}); install this version of "
            "abreast on every node, and look at Ray's logs."
        )
