"""The nodes of a Ray cluster. Each runs one task at a time, and does nothing else meanwhile."""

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
from abreast.private.vault import SECRETS, Secret
from abreast.recording.invocation import Invocation
from abreast.recording.recording import Recording
from abreast.results.records import Notice
from abreast.results.result import Result
from abreast.system.text import printable

_MOST_TRIES, _LOG_BYTES = 3, 2**20

Command = Callable[[Invocation], Result]


class Task(NamedTuple):
    """A command that runs whole on one node."""

    name: str
    command: Command
    call: Invocation
    logs: Path  # the folder that its logs come back to


class Answer(NamedTuple):
    """What has come back from a node."""

    task: Task
    result: Result | None
    error: AbreastError | None

    def whole(self) -> Result:
        """Returns the result, or raises what ended the task early."""
        if self.error:
            raise self.error
        assert self.result
        return self.result


class _Reply(NamedTuple):
    result: str | None
    error: str | None
    is_bad_input: bool
    logs: dict[str, bytes]


class Cluster:
    """A connection to Ray. It tells a recording which task starts where, and which node is lost."""

    def __init__(self, ray: Any, address: str, recording: Recording) -> None:
        self._ray, self._address, self._recording = ray, address, recording
        self._lost: set[str] = set()

    def nodes(self) -> list[dict[str, Any]]:
        """Returns those that can run a task: those with a GPU, if any has one."""
        able = [n for n in self._ray.nodes() if n["Alive"] and n["Resources"].get("CPU")]
        able = [node for node in able if node["Resources"].get("GPU")] or able
        return [node for node in able if node["NodeID"] not in self._lost]

    def run(self, todo: deque[Task]) -> Iterator[Answer]:
        """Yields answers as they come back. A task that the caller takes out is never started."""
        running: dict[Any, tuple[str, Task]] = {}
        tries, log = Counter[str](), self._recording.log
        while todo or running:
            busy = {node for node, _ in running.values()}
            for node in [node for node in self.nodes() if node["NodeID"] not in busy][: len(todo)]:
                task = todo.popleft()
                log.print(printable(f"{task.name}: starting on node {node['NodeID'][:8]}"))
                running[self._submit(node, task)] = (node["NodeID"], task)
            if not running:
                raise MeasurementFailed(f"No node of {self._address} is left to use; add one.")
            for handle in self._ray.wait(list(running), timeout=1)[0]:
                node_id, task = running.pop(handle)
                try:
                    reply = self._ray.get(handle)
                except self._ray.exceptions.RayError as error:
                    tries[task.name] += 1
                    self._give_up_if_hopeless(error, task, tries[task.name])
                    self._recording.add(
                        [Notice(text=f"A node was lost, so {task.name} ran again.")]
                    )
                    self._lost.add(node_id)
                    todo.appendleft(task)
                else:
                    yield answer_to(task, reply)
                    log.print(printable(f"{task.name}: done"))

    def _submit(self, node: dict[str, Any], task: Task) -> Any:
        strategy = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        remote = self._ray.remote(max_calls=1)(on_node).options(
            num_cpus=node["Resources"]["CPU"],  # all of them, so that Ray puts nothing beside it
            num_gpus=node["Resources"].get("GPU", 0),
            scheduling_strategy=strategy(node["NodeID"], soft=False),
            max_retries=0,
        )
        secrets = {seal: secret.reveal() for seal, secret in SECRETS.items()}
        return remote.remote(task, Path.cwd(), secrets)

    def _give_up_if_hopeless(self, error: Exception, task: Task, tries: int) -> None:
        if isinstance(error, self._ray.exceptions.RayTaskError) or tries == _MOST_TRIES:
            cause = one_line(str(error).strip().splitlines()[-1])
            raise MeasurementFailed(
                f"The cluster cannot run {task.name} ({cause}); install this version of "
                "abreast on every node, and look at Ray's logs."
            )


@contextlib.contextmanager
def connected(address: str, recording: Recording) -> Iterator[Cluster]:
    """Yields the cluster that a recording's work is to run on."""
    if any(block.case not in recording.result.finished for block in recording.result.blocks):
        raise BadInput(
            "This comparison began on one machine; resume it there, or delete its result."
        )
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
        yield Cluster(ray, address, recording)
    finally:
        ray.shutdown()


def on_node(task: Task, folder: Path, secrets: dict[str, Any]) -> _Reply:
    """Runs a task, and returns its result, its error and its logs as plain data."""
    SECRETS.update({seal: Secret(value) for seal, value in secrets.items()})
    with contextlib.suppress(OSError):
        os.chdir(folder)  # relative paths mean the same, where the node has this folder
    with tempfile.TemporaryDirectory(prefix="abreast-") as scratch:
        try:
            result, error = task.command(replace(task.call, output=Path(scratch, "r.json"))), None
        except AbreastError as failure:
            result, error = failure.result, failure
        logs = {log.name: log.read_bytes()[-_LOG_BYTES:] for log in Path(scratch).glob("*/*.log")}
    text = result.model_dump_json() if result else None
    return _Reply(text, str(error) if error else None, isinstance(error, BadInput), logs)


def answer_to(task: Task, reply: _Reply) -> Answer:
    """Returns a node's reply with its logs written out here."""
    task.logs.mkdir(exist_ok=True)
    for name, content in reply.logs.items():
        (task.logs / Path(name).name).write_bytes(content)
    result = Result.model_validate_json(reply.result) if reply.result else None
    for launch in result.launches if result else ():
        launch.log = str(task.logs / Path(launch.log).name)
    kind = BadInput if reply.is_bad_input else MeasurementFailed
    error = kind(f"On the node of {task.name}: {reply.error}", task.logs) if reply.error else None
    return Answer(task, result, error)
