"""Traces of agents: conversations with think times and sub-agents, in token counts and hashes.

The layout is that of WEKA's kv-cache-tester. docs/replay.md describes it.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, ValidationError

from abreast.errors import BadInput
from abreast.system.json_rows import BROKEN, json_rows
from abreast.worker.arrivals import Pause
from abreast.workload.conversations import Mark
from abreast.workload.fields import Unused
from abreast.workload.rows import Filtered, Rows
from abreast.workload.traces import Call

_SUFFIXES = (".json", ".jsonl", ".ndjson")
Seconds = Annotated[float, Field(le=1e10)]


class _Entry(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class _Request(_Entry):
    t: Seconds = 0  # from the start of its agent
    prompt: Annotated[int, Field(alias="in", ge=0)]
    output: Annotated[int, Field(alias="out", ge=0)]
    hash_ids: list[int] = []
    api_time: Seconds | None = None
    think_time: Seconds | None = None


class _SubAgent(_Entry):
    duration_ms: Annotated[float, Field(le=1e13)] | None = None
    requests: "_Entries"


def _kind(entry: Any) -> str:
    return "subagent" if isinstance(entry, dict) and "requests" in entry else "request"


_Entries = list[
    Annotated[
        Annotated[_Request, Tag("request")] | Annotated[_SubAgent, Tag("subagent")],
        Discriminator(_kind),
    ]
]


class _Trace(_Entry):
    block_size: Annotated[int, Field(ge=1)] = 64
    hash_id_scope: Literal["local", "global"] = "local"
    requests: Annotated[_Entries, Field(min_length=1)]


class Turn(NamedTuple):
    """One request of a conversation. The places that it waits for are within that."""

    call: Call
    follows: int | None
    pause: Pause | None


class Conversation(NamedTuple):
    """The requests of an agent and of its sub-agents."""

    turns: list[Turn]
    block: int  # the tokens that one hash id stands for
    is_local: bool  # its hash ids mean nothing in any other conversation


class AgentTraces:
    """One pass over a file, or over a folder's files in the order of their names."""

    format, has_sessions = "agent-trace", True

    def __init__(self, path: Path) -> None:
        """Raises BadInput for a folder that has none."""
        self.path, self._files = path, _files_in(path) if path.is_dir() else [path]
        self.rows = self.usable = 0
        self.filtered, self.unused, self.notes = Filtered(), Unused(), list[str]()

    def conversations(self) -> Iterator[Conversation]:
        """Yields each in turn. Raises BadInput at one that is damaged, since none is left out."""
        for file in self._files:
            for line, row in json_rows(file):
                trace, turns = _checked(row, f"{file}, line {line}"), list[Turn]()
                _add_agent(trace.requests, None, Mark(str(self.rows)), turns)
                self.rows = self.usable = self.rows + len(turns)
                yield Conversation(turns, trace.block_size, trace.hash_id_scope == "local")
        if not self.usable:
            raise BadInput(f"{self.path} has no requests; fetch the traces again.")

    def calls(self) -> Iterator[tuple[int, Call]]:
        """Yields each request with its number."""
        return enumerate((t.call for each in self.conversations() for t in each.turns), 1)


def is_of_agents(rows: Rows) -> bool:
    """Returns whether a file's first row is a conversation with requests of its own."""
    first = next((row for _, row in rows), None) if rows.format == "jsonl" else None
    return isinstance(first, dict) and isinstance(first.get("requests"), list)


def _files_in(folder: Path) -> list[Path]:
    visible = (path for path in folder.iterdir() if path.is_file() and path.name[0] != ".")
    files = [p for p in visible if p.name.lower().removesuffix(".gz").endswith(_SUFFIXES)]
    if not files:
        raise BadInput(f"{folder} is a folder with no agents' traces in it; name a file.")
    return sorted(files)


def _checked(row: Any, where: str) -> _Trace:
    fix = "correct it, or leave the file out"
    if row is BROKEN:
        raise BadInput(f"{where} is cut short or is not JSON, as a trace must be; {fix}.")
    try:
        return _Trace.model_validate(row)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        field = ".".join(str(part) for part in error["loc"] if part not in ("request", "subagent"))
        cause = f"{field[-80:]}: {error['msg']}" if field else "it is no JSON object"
        raise BadInput(f"{where} is not an agent's trace ({cause}); {fix}.") from None


def _add_agent(
    entries: list[_Request | _SubAgent], parent: int | None, mark: Mark, turns: list[Turn]
) -> list[int]:
    """Adds an agent's requests, and returns the places of those with which it ends.

    Sub-agents start together after the request that is listed before them. The next joins them.
    """
    before, last, branches, longest_s = None, parent, list[int](), 0.0
    for entry in entries:
        if isinstance(entry, _SubAgent):
            branches += _add_agent(entry.requests, last, mark, turns)
            longest_s = max(longest_s, (entry.duration_ms or 0) / 1000)
            continue
        follows = last if last is not None else next(iter(branches), 0 if turns else None)
        pause = _pause(entry, before, longest_s, [p for p in branches if p != follows])
        if last is None and not branches:  # one of several agents that open a conversation
            pause = Pause(overlaps=True)
        counts = max(1, entry.prompt), max(1, entry.output)
        call = Call(round(entry.t * 1e6), *counts, tuple(entry.hash_ids), mark)
        turns.append(Turn(call, follows, None if follows is None else pause))
        before, last, branches, longest_s = entry, len(turns) - 1, [], 0.0
    return branches + ([last] if before and last is not None else [])


def _pause(entry: _Request, before: _Request | None, agents_s: float, joins: list[int]) -> Pause:
    """A recorded think time includes the time that sub-agents took, which a replay spends anew."""
    think_s = entry.think_time
    if think_s is None and before and before.api_time is not None:
        think_s = entry.t - before.t - before.api_time
    if think_s is None:
        gap_s = entry.t - before.t if before else 0
        return Pause(gap_us=max(0, round(gap_s * 1e6)), joins=tuple(joins))
    think_s -= agents_s if think_s >= agents_s else 0
    return Pause(think_us=max(0, round(think_s * 1e6)), joins=tuple(joins))
