"""A sentence for each way a worker can fail: the target, the cause, and what to try."""

import re
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from abreast.errors import (
    AbreastError,
    BadInput,
    Crashed,
    EngineFailed,
    MeasurementFailed,
    NotInstalled,
    OutOfMemory,
    Refused,
    Unsupported,
    one_line,
    suggest,
)

_LESS_MEMORY = "use a smaller model, fewer prompts or fewer targets"
_OUT_OF_MEMORY = re.compile(
    r"MemoryError|out of memory|can(no|')t allocate memory|(free|available) memory|bad_alloc", re.I
)
_DISTURBED = re.compile("Error in memory profiling")  # vLLM's words, and no side's fault
# The last line of a traceback, bare or as vLLM logs it for a worker. A warning is no failure.
_EXCEPTION = re.compile(r"^(?:.* ERROR .*?\] |\(.*?\) )?([\w.]*Error: .*)", re.M)
# In a server's log, whose ordinary lines speak of free memory too.
_SERVER_WITHOUT_ROOM = re.compile(
    r"^.*(?:failed to allocate|unable to allocate|out of memory|not enough memory|bad_alloc"
    r"|Failed core proc.*: -9\b).*",
    re.M | re.I,
)
_REFUSED_FLAGS = re.compile(
    r"(?:error: (?:unrecognized|invalid|argument|ambiguous)|error while handling argument).*"
    r"|(?<=validation error for ).*(?:\n.*){1,2}",
)
_LOG_TAIL = 2**18


class Failures:
    def __init__(self, target: str, log: Path, catch_up: Callable[[], None]) -> None:
        """`catch_up` returns once the log has all that the worker has written."""
        self._target, self._log, self._catch_up = target, log, catch_up
        self.may_quote = True  # the engine's own words, which may hold any prompt that it has seen
        self._log_start = log.stat().st_size if log.exists() else 0  # earlier launches wrote that

    def raised(self, error: Mapping[str, Any], doing: str) -> AbreastError:
        """Returns the failure for an exception inside the worker."""
        failure = self._failure_for(error, doing)
        failure.logged = self._logged_exceptions()
        return failure

    def _failure_for(self, error: Mapping[str, Any], doing: str) -> AbreastError:
        message = one_line(error["message"])
        match error.get("kind"):
            case "unknown":
                return self._refused(f"{message}; {suggest(error['name'], error['valid'])}")
            case "option":
                return self._refused(f"{message}.")
            case "unsupported":
                return Unsupported(message, self._log)
            case "unavailable":
                return self.gave_out(message)
            case "exited":
                return self._never_served(error["status"])
            case "missing" if "." not in str(error["name"]):  # or its own import is wrong
                problem = f"its environment has no module {error['name']!r}; install it there."
                return self._refused(problem, NotInstalled)
        cause = f"{error['type']}: {message}" if message else f"{error['type']} in {error['place']}"
        # An engine with several processes may say no more than that one of them failed.
        causes = (cause, *self._logged_exceptions())
        if any(map(_DISTURBED.search, causes)):
            return self.gave_out(
                "could not size its cache, since another process freed memory on the GPU "
                "meanwhile; run on a free GPU, or set kv_cache_memory_bytes"
            )
        for each in causes:
            if _OUT_OF_MEMORY.search(each):
                return self._no_memory(f"ran out of memory while {doing}{self._quoted(each)}")
        shown = cause if self.may_quote else f"{error['type']} in {error['place']}"
        return self._crashed(f"failed while {doing}", shown, (error["place"], cause))

    def died(self, status: int | None, doing: str) -> AbreastError:
        if status == -signal.SIGKILL:
            return self._no_memory(
                f"was killed (SIGKILL) while {doing}, most often a sign that memory ran out"
            )
        if status is None:
            how = "it closed its connection"
        elif status < 0:
            how = signal.strsignal(-status) or f"signal {-status}"
        else:
            how = f"exit code {status}"
        return self._crashed(f"crashed while {doing}", how)

    def hung(self, seconds: float, doing: str, key: str) -> AbreastError:
        return self._failed(
            f"hung while {doing}, with no progress for {seconds:g} s; its log shows where, "
            f"and if it is only slow, raise the limit with --set {key}=DURATION.",
            EngineFailed,
        )

    def over_memory(self, used: int, limit: int, doing: str) -> AbreastError:
        return self._failed(
            f"went over its memory limit while {doing} ({used / 2**20:,.0f} MiB of "
            f"{limit / 2**20:,.0f} MiB); {_LESS_MEMORY}, or raise measure.memory_limit.",
            EngineFailed,
        )

    def leaves_no_room(self, used: int, free: int) -> AbreastError:
        return self._no_memory(f"takes {used / 2**20:,.0f} MiB of {free / 2**20:,.0f} MiB")

    def wrong_length(self, request: int, asked: int, got: int) -> AbreastError:
        return self._failed(
            f"gave {got:,} tokens for request {request}, which asked for {asked:,}, so its speed "
            "cannot be compared; check its options for a limit or a stop condition."
        )

    def gave_out(self, problem: str) -> AbreastError:
        return self._failed(f"{problem}.")

    def went_down(self, problem: str, status: int | None, is_to_blame: bool) -> AbreastError:
        """Returns the failure of a server that could be asked no more.

        Unless it has exited or `is_to_blame`, the network may be at fault.
        """
        kind = EngineFailed if is_to_blame or status is not None else MeasurementFailed
        return self._server_without_room(status) or self._failed(f"{problem}.", kind)

    def _never_served(self, status: int) -> AbreastError:
        if no_room := self._server_without_room(status):
            return no_room
        if refusal := _REFUSED_FLAGS.search(self._logged()):
            said = one_line(re.sub(r"\(\w+ pid=\d+\)|\[type=.*", "", refusal[0]), 200)
            return self._refused(f"the server refuses its flags ({said}); change them.")
        cause = one_line(next(iter(self._logged_exceptions()), ""))
        what = f"exited with code {status} before it served" + (f" ({cause})" if cause else "")
        return Crashed(f"Target {self._target} {what}; its log has the details.", self._log, what)

    def _server_without_room(self, status: int | None) -> AbreastError | None:
        was_killed = status in (-signal.SIGKILL, 128 + signal.SIGKILL)
        signs = ["it was killed by SIGKILL"] if was_killed else []
        signs += filter(_OUT_OF_MEMORY.search, self._logged_exceptions())
        signs += _SERVER_WITHOUT_ROOM.findall(self._logged())
        return self._no_memory(f"ran out of memory{self._quoted(signs[0])}") if signs else None

    @contextmanager
    def if_malformed(self) -> Iterator[None]:
        """Blames the engine for an answer that does not fit our records."""
        try:
            yield
        except ValidationError as invalid:
            error = invalid.errors()[0]
            raise self._failed(
                f"gave an answer that cannot be recorded ({'.'.join(map(str, error['loc']))} = "
                f"{one_line(repr(error['input']), 40)}: {error['msg']}); correct its adapter."
            ) from None

    def cannot_run(self, error: Exception) -> AbreastError:
        return self._refused(
            f"its Python cannot be started ({one_line(error)}); check the path.", BadInput
        )

    def _quoted(self, words: str) -> str:
        return f" ({one_line(words)})" if self.may_quote else ""

    def _logged_exceptions(self) -> list[str]:
        return _EXCEPTION.findall(self._logged())

    def _logged(self) -> str:
        self._catch_up()
        with self._log.open("rb") as file:
            file.seek(max(self._log_start, self._log.stat().st_size - _LOG_TAIL))
            return file.read().decode(errors="replace")

    def _refused(self, problem: str, kind: type[BadInput] = Refused) -> AbreastError:
        return kind(f"Target {self._target}: {problem}", self._log)

    def _no_memory(self, problem: str) -> AbreastError:
        return OutOfMemory(f"Target {self._target} {problem}; {_LESS_MEMORY}.", self._log)

    def _crashed(self, what: str, cause: str, way: tuple[str, ...] = ()) -> AbreastError:
        message = f"Target {self._target} {what} ({cause}); its log has the details."
        return Crashed(message, self._log, cause, way)

    def _failed(
        self, problem: str, kind: type[MeasurementFailed] = MeasurementFailed
    ) -> AbreastError:
        return kind(f"Target {self._target} {problem}", self._log)
