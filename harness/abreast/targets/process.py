"""A process group, such as a worker's, which cannot outlive the harness."""

import contextlib
import ctypes
import hashlib
import json
import os
import signal
import socket
import subprocess
import time
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from abreast import worker
from abreast.system import machine
from abreast.system.cache import made_once
from abreast.system.logs import LogPipe
from abreast.system.paths import portable
from abreast.system.sealing import opened
from abreast.targets.bytecode import with_bytecode
from abreast.targets.syntax import Target

_BOOT = Path(worker.__file__).with_name("boot.py")
# However the harness ends, the kernel closes the pipe that this shell reads. A thread in the
# worker could not do the job while the worker is stopped or stuck in native code.
# It then ends whatever bears the group's mark, as a child does that has left the group.
_GUARD = """read _; kill -s KILL -- "-$0"
for file in ${1:+$(grep -lszx "$1" /proc/[0-9]*/environ)}; do
    file=${file#/proc/}; kill -s KILL "${file%/*}"
done"""
_MARK = "ABREAST_WORKER"
_RELIST_EVERY_S = 3.0
_SET_SUBREAPER, _GET_SUBREAPER = 36, 37
_INDUCTOR_CACHE, _TRITON_CACHE = "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"
# By default glibc returns freed tensors to the system, or not, by the luck of the heap's layout.
# One launch then takes far more page faults than the next.
_STEADY_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**32)}


class _Guarded:
    """A process group that is killed when the harness ends, however that is."""

    def __init__(self, group: int, mark: str | None = None) -> None:
        self._id = group
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, str(group), f"{_MARK}={mark}" if mark else ""],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def is_killed(self) -> bool:
        """If so, its id may be another's by now."""
        return self._guard.returncode is not None

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._id, number)

    def release(self) -> None:
        self._guard.kill()
        self._guard.communicate()

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self._guard.communicate()


class ProcessGroup(_Guarded):
    """A command and all that it starts, writing to a log."""

    def __init__(
        self, command: Sequence[str | Path], variables: Mapping[str, str], log: Path, **more: Any
    ) -> None:
        self.output = LogPipe(log)
        try:
            self.leader = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=self.output.inlet,
                stderr=self.output.inlet,
                env=variables,
                start_new_session=True,
                **more,
            )
        finally:
            os.close(self.output.inlet)
        super().__init__(self.leader.pid, variables.get(_MARK))

    def kill(self) -> None:
        super().kill()
        self.leader.wait()
        self.output.catch_up(is_over=True)


class _Adopted:
    """A child that this process did not start, with what is needed of `Popen`."""

    def __init__(self, pid: int) -> None:
        self.pid, self._process = pid, psutil.Process(pid)
        self.returncode: int | None = None

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            try:
                self.returncode = int(self._process.wait(timeout) or 0)
            except psutil.TimeoutExpired:
                raise subprocess.TimeoutExpired("a fork", timeout or 0) from None
        return self.returncode


@contextlib.contextmanager
def adopting_orphans() -> Iterator[None]:
    """Meanwhile, a process below this one that loses its parent becomes this one's child."""
    prctl, was = ctypes.CDLL(None).prctl, ctypes.c_int()
    prctl(_GET_SUBREAPER, ctypes.byref(was))
    prctl(_SET_SUBREAPER, 1)
    try:
        yield
    finally:
        prctl(_SET_SUBREAPER, was.value)


class WorkerProcess:
    """A worker and its whole tree, in which a server may have begun groups of its own."""

    def __init__(
        self,
        process: "subprocess.Popen[bytes] | _Adopted",
        group: _Guarded,
        channel: socket.socket,
        output: LogPipe,
    ) -> None:
        self._process, self._group, self.channel, self.output = process, group, channel, output
        self._family: list[psutil.Process] = []
        self._strays: dict[int, _Guarded] = {}
        self._listed_at = -_RELIST_EVERY_S

    @classmethod
    def spawn(
        cls, python: Path, variables: Mapping[str, str], log: Path, cores: Collection[int] = ()
    ) -> "WorkerProcess":
        """Starts a new interpreter."""
        channel, theirs = socket.socketpair()
        with theirs:
            command = (python, _BOOT, str(theirs.fileno()))
            marked = {**variables, **new_mark()}
            group = ProcessGroup(command, marked, log, pass_fds=[theirs.fileno()])
        if cores:  # long before it starts a thread or a child
            os.sched_setaffinity(group.leader.pid, cores)
        return cls(group.leader, group, channel, group.output)

    def adopt(self, descriptor: int, mark: Mapping[str, str]) -> "WorkerProcess":
        """Returns the fork of this worker that is at the other end of a socket."""
        channel = socket.socket(fileno=descriptor)
        with channel.makefile("rb") as lines:
            pid = json.loads(lines.readline())["reply"]["pid"]
        return WorkerProcess(_Adopted(pid), _Guarded(pid, mark[_MARK]), channel, self.output)

    @property
    def pid(self) -> int:
        return self._process.pid

    def exit_status(self, wait: float = 0) -> int | None:
        """Returns how it ended, or None if it has not within `wait` seconds."""
        try:
            return self._process.wait(wait)
        except subprocess.TimeoutExpired:
            return None

    def pause(self) -> None:
        """Stops the group, whose idle thread pools would spin and slow other engines."""
        self._group.signal(signal.SIGSTOP)

    def wait_until_stopped(self) -> None:
        """Waits for a stop to reach every thread, which takes a moment."""
        with contextlib.suppress(ChildProcessError):
            _, status = os.waitpid(self._process.pid, os.WUNTRACED)
            if not os.WIFSTOPPED(status):
                self._process.returncode = os.waitstatus_to_exitcode(status)
        for stray in self._strays.values():
            stray.signal(signal.SIGSTOP)

    def resume(self) -> None:
        for group in (*self._strays.values(), self._group):
            group.signal(signal.SIGCONT)

    def list_family(self) -> None:
        """Finds its processes anew. That reads all of /proc, which is too slow for every look."""
        self._listed_at, groups = time.monotonic(), set()
        with contextlib.suppress(psutil.Error):
            leader = psutil.Process(self._process.pid)
            self._family = [leader, *leader.children(recursive=True)]
        for member in self._family:
            with contextlib.suppress(ProcessLookupError):
                groups |= {os.getpgid(member.pid)} if member.is_running() else set()
        for gone in self._strays.keys() - groups:
            self._strays.pop(gone).release()
        for new in groups - {self._process.pid, *self._strays}:
            self._strays[new] = _Guarded(new)

    def log_stacks(self) -> None:
        """Makes it write where each of its threads stands to its log."""
        if self.exit_status() is None:
            os.kill(self._process.pid, signal.SIGUSR1)
        self.resume()
        time.sleep(0.2)

    def memory(self) -> tuple[int, int]:
        """Returns the group's resident bytes, and the part not backed by files."""
        if time.monotonic() - self._listed_at > _RELIST_EVERY_S:
            self.list_family()
        resident = shared = 0
        for member in self._family:
            with contextlib.suppress(psutil.Error):
                usage = member.memory_info()
                resident += usage.rss
                shared += getattr(usage, "shared", 0)
        return resident, resident - shared

    def dismiss(self) -> None:
        """Closes the channel, on which a worker exits."""
        is_first_time = self.channel.fileno() >= 0
        if is_first_time and self._process.returncode is None:  # or its children cannot be found
            self.list_family()
        self.channel.close()
        self.resume()

    def close(self, grace: float) -> None:
        """Dismisses the worker, and kills its group after `grace` seconds."""
        if self._group.is_killed:
            return
        try:
            self.dismiss()
            self.exit_status(grace)
        finally:
            for group in (*self._strays.values(), self._group):
                group.kill()
            self._process.wait()
            self.output.catch_up(is_over=True)


def new_mark() -> dict[str, str]:
    """Returns the variable by which all that one worker starts is known."""
    return {_MARK: uuid.uuid4().hex}


def worker_variables(
    target: Target, asked: Mapping[str, Any], hash_seed: int | None = None, cores: int = 0
) -> dict[str, str]:
    """Returns our defaults, under the user's environment, under the `env.` options.

    Only a comparison's timed launches have a `hash_seed`.
    """
    variables = {"DO_NOT_TRACK": "1", "TOKENIZERS_PARALLELISM": "false"}
    if hash_seed is not None:
        variables["PYTHONHASHSEED"] = str(hash_seed)
    variables |= target.spec.variables
    if not machine.gpus():
        spare = bool(target.spec.command)  # a core for a server's front end, and for the client
        variables["OMP_NUM_THREADS"] = str(max(1, (cores or machine.usable_cores()) - spare))
        variables |= _STEADY_HEAP if hash_seed is not None else {}
    elif hash_seed is not None and target.spec.tuning:
        shared = made_once("caches", "tuning", lambda _: None, "kernels that both sides have tuned")
        variables |= {name: v.format(shared=shared) for name, v in target.spec.tuning.items()}
    variables = with_bytecode(variables | os.environ, target)
    if target.where is not None:
        # These would make two environments import the same code.
        variables.pop("PYTHONPATH", None)
        variables.pop("PYTHONHOME", None)
        variables |= _own_caches(target)
    # A git ref finds its base's programs too, such as the ninja that FlashInfer needs.
    folders = [str(python.parent) for python in (target.python, target.lender) if python]
    variables |= {
        "PATH": os.pathsep.join([*folders, os.environ.get("PATH", os.defpath)]),
        "PYTHONSAFEPATH": "1",  # for the engine's own subprocesses: a ./vllm must not be imported
        "PYTHONUNBUFFERED": "1",
    }
    for name, value in opened(asked).items():
        variables[name] = str(int(value) if isinstance(value, bool) else value)
    return variables


def _own_caches(target: Target) -> dict[str, str]:
    """Two copies of an engine must not share what it caches as it runs.

    They could load one compiled graph, whose key leaves out much of the source. They would also
    overwrite each other's record of a model class, which vLLM takes a second import to make again.
    """
    names, home = target.spec.caches, target.home
    if home:
        apart = {name: home / "caches" / name.lower() for name in (_INDUCTOR_CACHE, *names)}
        # Triton's key is a kernel's whole source. Left unset, this would go under Inductor's.
        kernels = os.environ.get(_TRITON_CACHE) or made_once(
            "caches", "triton", lambda _: None, "the kernels that Triton has compiled"
        )
        return {name: str(path) for name, path in (apart | {_TRITON_CACHE: kernels}).items()}
    own = f"{target.spec.package}-{hashlib.sha256(bytes(target.python)).hexdigest()[:16]}"
    label = f"what {target.spec.package} caches under {portable(target.python)}"
    try:
        roots = {
            name: os.environ.get(name) or made_once("caches", own, lambda _: None, label)
            for name in names
        }
    except OSError:  # as under a read-only home, where an engine can run without its cache
        return {}
    return {name: str(Path(root, own)) for name, root in roots.items()}
