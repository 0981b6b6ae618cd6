"""A trace's first requests or conversations, with random ids for the text that it lacks."""

import heapq
import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from abreast.errors import BadInput, ModelUnfit
from abreast.model.checkpoint import Checkpoint
from abreast.results.workload import Request, Workload
from abreast.suite.settings import MOST_REQUESTS, WorkloadSettings
from abreast.workload.agents import AgentTraces
from abreast.workload.conversations import FirstSessions, Mark, link, pace
from abreast.workload.prefixes import TracePrompts
from abreast.workload.traces import Call, Trace

_LONGEST = 20_000_000  # tokens of a request, where the model states no context


def replay(
    trace: Trace, settings: WorkloadSettings, checkpoint: Checkpoint, *, allow_fewer: bool
) -> tuple[Workload, list[str]]:
    """Returns the workload and its warnings. Rows that do not fit the model are filtered."""
    maker = _Maker(settings, checkpoint)
    fitting = _fitting(trace, maker, FirstSessions(settings))
    calls = heapq.nsmallest(settings.most_requests, fitting, key=lambda each: each[0])
    if not calls:
        raise ModelUnfit(
            f"no row of {settings.dataset} can be used ({trace.filtered}); shorten them with "
            "--set workload.input_scale=0.1."
        )
    warnings = [f"{settings.dataset}: {note}" for note in trace.notes]
    warnings += _shortage(len(calls), settings, allow_fewer)
    if trace.filtered.counts:
        warnings.append(
            f"Filtered {trace.filtered.counts.total():,} of {trace.rows:,} rows of "
            f"{settings.dataset} ({trace.filtered}), so the load is lighter than it was."
        )
    requests = [Request(**fields, seed=maker.seed(), at_us=at_us) for at_us, fields, _ in calls]
    link(requests, [mark for *_, mark in calls])
    origin = {"rows": trace.rows, "filtered": trace.filtered.counts}
    return _workload(requests, settings, shares_prefixes=maker.has_blocks, **origin), warnings


def replay_agents(
    traces: AgentTraces, settings: WorkloadSettings, checkpoint: Checkpoint, *, allow_fewer: bool
) -> tuple[Workload, list[str]]:
    """Does the same for agents. No turn is filtered, since later ones wait for it."""
    maker, requests, sizes, excess = _Maker(settings, checkpoint), list[Request](), [0], 0.0
    count = settings.conversations if isinstance(settings.conversations, int) else None
    for conversation in itertools.islice(traces.conversations(), count):
        maker.prompts.begin_scope(conversation.is_local)
        for call, follows, pause in conversation.turns:
            if not settings.conversations and len(requests) == settings.num_prompts:
                break
            excess = max(excess, maker.excess(call))
            fields = maker.fields(call, conversation.block)
            turn = Request(**fields, seed=maker.seed(), follows=follows, pause=pause)
            requests.append(_moved(turn, sizes[-1]))
        sizes.append(len(requests))
        _check_count(len(requests), settings)
        if not settings.conversations and len(requests) == settings.num_prompts:
            break
    if excess > 1:
        raise ModelUnfit(_too_long(excess, settings, checkpoint))
    warnings = _shortage(len(requests), settings, allow_fewer)
    if count and count > (own := len(sizes) - 1):
        _check_count(total := count // own * sizes[-1] + sizes[count % own], settings)
        requests = _recycled(requests, total, maker)
        warnings.append(
            f"{settings.dataset} has {own:,} of the {count:,} conversations asked for, so they are "
            "replayed again with other tokens."
        )
    return _workload(requests, settings, shares_prefixes=True, rows=traces.rows), warnings


class _Maker:
    """It scales a trace's requests, and gives them their prompts and seeds."""

    def __init__(self, settings: WorkloadSettings, checkpoint: Checkpoint) -> None:
        self._settings, self._context = settings, checkpoint.context
        self.prompts = TracePrompts(checkpoint, settings.seed)
        self._seeds = random.Random(settings.seed)
        self.has_blocks = False

    def seed(self) -> int:
        return self._seeds.getrandbits(31)

    def fields(self, call: Call, block: int) -> dict[str, Any]:
        (prompt, output), tokens = self._lengths(call), block * self._settings.input_scale
        self.has_blocks |= bool(call.blocks)
        return {"prompt": self.prompts.prompt(prompt, call.blocks, tokens), "max_tokens": output}

    def misfit(self, call: Call) -> str | None:
        """Returns why the model cannot take a request, if it cannot."""
        (prompt, output), limit = self._lengths(call), self._settings.max_input_len
        if self._context and prompt + output > self._context:
            return f"over the model's {self._context:,}-token context"
        if prompt + output > _LONGEST:
            return f"over {_LONGEST:,} tokens"
        return f"prompt over workload.max_input_len = {limit}" if limit and prompt > limit else None

    def excess(self, call: Call) -> float:
        """Returns how many times a request is as long as the longest that the model takes."""
        return sum(self._lengths(call)) / (self._context or _LONGEST)

    def _lengths(self, call: Call) -> tuple[int, int]:
        wanted = self._settings
        output = wanted.output_len or max(1, round(call.output_tokens * wanted.output_scale))
        return max(1, round(call.prompt_tokens * wanted.input_scale)), output


def _fitting(
    trace: Trace, maker: _Maker, first: FirstSessions
) -> Iterator[tuple[int, dict[str, Any], Mark | None]]:
    for line, call in trace.calls():
        if reason := maker.misfit(call):
            trace.filtered.add(reason, line)
        elif first.admits(call.mark):
            yield call.at_us, maker.fields(call, trace.layout.block), call.mark


def _workload(requests: list[Request], settings: WorkloadSettings, **origin: Any) -> Workload:
    idle_s = pace(requests, settings)
    return Workload.of(requests, dataset=settings.dataset, idle_s=idle_s, **origin)


def _shortage(count: int, settings: WorkloadSettings, allow_fewer: bool) -> list[str]:
    if settings.conversations or count == settings.num_prompts:
        return []
    shortage = (
        f"{settings.dataset} gives {count:,} of the {settings.num_prompts:,} requests asked for"
    )
    if not allow_fewer:
        raise BadInput(f"{shortage}; pass --num-prompts {count}.")
    return [f"{shortage}."]


def _check_count(requests: int, settings: WorkloadSettings) -> None:
    if requests > MOST_REQUESTS:
        raise BadInput(
            f"These conversations of {settings.dataset} have over {MOST_REQUESTS:,} requests, "
            "which is the limit; take fewer, with --conversations."
        )


def _too_long(excess: float, settings: WorkloadSettings, checkpoint: Checkpoint) -> str:
    # A tenth is kept spare, so that rounding the scale to two digits cannot undo it.
    prompts, outputs = (0.9 * s / excess for s in (settings.input_scale, settings.output_scale))
    return (
        f"the longest request of {settings.dataset} is {excess:.3g} times what {checkpoint.name} "
        f"takes; pass --set workload.input_scale={prompts:.2g} "
        f"--set workload.output_scale={outputs:.2g}."
    )


def _moved(request: Request, shift: int, **changes: Any) -> Request:
    """Returns it for a place in a longer list, so many requests further on."""
    if request.follows is not None and (pause := request.pause):
        joins = tuple(place + shift for place in pause.joins)
        changes |= {"follows": request.follows + shift, "pause": replace(pause, joins=joins)}
    return request.model_copy(update=changes)


def _recycled(first: Sequence[Request], total: int, maker: _Maker) -> list[Request]:
    requests = list(first)
    while (shift := len(requests)) < total:
        again = first[: total - shift]
        pairs = zip(again, maker.prompts.others_like([r.prompt for r in again]), strict=True)
        requests += [_moved(r, shift, prompt=prompt, seed=maker.seed()) for r, prompt in pairs]
    return requests
