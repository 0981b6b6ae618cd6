"""The timed region: one pass of a workload through an engine."""

import random
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any

from . import device
from .aborts import Aborts
from .arrivals import Arrivals
from .clock import Clock
from .engine import Engine, Request

_PROGRESS_EVERY_NS = 1_000_000_000
_NAP_S = 0.2


RARE_EVERY = 100  # steps


class Slowdown:
    """`fault=slow:N%`: extra work inside the timed region, to see whether the gate finds it.

    It lives as long as the worker, since a rare pause may be several trials apart.
    """

    def __init__(self) -> None:
        self._steps_to_pause = random.SystemRandom().randint(1, RARE_EVERY)
        self._mean_step_ns = 0.0

    def begin_trial(self, share: float = 0.0, rare: bool = False) -> None:
        self._share, self._rare = share, rare
        self._steps = self._added_ns = self.idle_ns = 0

    def after_step(self, clock: Clock) -> None:
        self._steps += 1
        if not self._share:
            return
        began = clock.now()
        own_ns = began - self._added_ns - self.idle_ns
        if self._rare:
            self._steps_to_pause -= 1
            if self._steps_to_pause:
                return
            self._steps_to_pause = RARE_EVERY
            # The last trial's mean if there is one: this trial's first steps are long prefills.
            owed = self._share * RARE_EVERY * (self._mean_step_ns or own_ns / self._steps)
        else:
            owed = self._share * own_ns - self._added_ns
        while (spent := clock.now() - began) < owed:
            pass
        self._added_ns += spent

    def end_trial(self, duration_ns: int) -> None:
        self._mean_step_ns = (duration_ns - self._added_ns - self.idle_ns) / max(1, self._steps)


class _Recorder:
    """Stamps tokens as they come. It runs inside the timed region, so it does little."""

    def __init__(
        self,
        requests: Sequence[Request],
        arrivals: Arrivals,
        slowdown: Slowdown,
        progress: Callable[[int], None],
    ) -> None:
        outputs = range(sum(request.width for request in requests))
        self.token_ids: list[list[int]] = [[] for _ in outputs]
        self.times_us: list[list[int]] = [[] for _ in outputs]
        self.counters = {"steps": 0, "prefill_steps": 0, "prefill_us": 0}
        self._arrivals, self._slowdown, self._progress = arrivals, slowdown, progress
        self._asked = sum(request.max_tokens * request.width for request in requests)
        self._tokens = self._empty_steps = self._layers = self._last_stamp = self._reported_at = 0
        self.clock = Clock()

    def emit(self, new: Iterable[tuple[int, Sequence[int]]], prefill: bool = False) -> None:
        self._slowdown.after_step(self.clock)
        now = self.clock.now()
        stamp = now // 1000
        before, has_first_token = self._tokens, False
        for index, ids in new:
            has_first_token = has_first_token or not self.token_ids[index]
            self.token_ids[index] += ids
            self.times_us[index] += [stamp] * len(ids)
            self._tokens += len(ids)
        self._arrivals.reach(self._tokens, stamp, self.token_ids)
        self._empty_steps = 0 if self._tokens > before else self._empty_steps + 1
        self.counters["steps"] += 1
        if prefill and not has_first_token:
            self.counters["prompt_chunks"] = self.counters.get("prompt_chunks", 0) + 1
        if prefill or has_first_token or not self._tokens:
            self.counters["prefill_steps"] += 1
            self.counters["prefill_us"] += stamp - self._last_stamp
        self._last_stamp = stamp
        # Only new tokens count as a sign of life, so an engine that spins in place times out.
        if self._tokens > before and now - self._reported_at > _PROGRESS_EVERY_NS:
            self._reported_at = now
            self._progress(self._tokens)
        self._layers = 0
        if self._tokens < self._asked:
            self.clock.between_steps((self._tokens, self._empty_steps, 0))

    def begin_layer(self) -> None:
        self._layers += 1
        self.clock.between_layers((self._tokens, self._empty_steps, self._layers))

    def await_arrival(self) -> bool:
        """With the engine idle. False once no request is left."""
        arrivals, began = self._arrivals, self.clock.now()
        arrivals.hasten(began // 1000)
        while not arrivals.due and (next_us := arrivals.next_us()) is not None:
            if (wait_s := (next_us - self.clock.now() // 1000) / 1e6) > _NAP_S:
                self._progress(self._tokens)  # a sign of life
            time.sleep(max(0, min(wait_s, _NAP_S)))
            self._last_stamp = self.clock.now() // 1000
            arrivals.release(self._tokens, self._last_stamp)
        self._slowdown.idle_ns += self.clock.now() - began
        return bool(arrivals.due)


def _hand_in(arrivals: Arrivals, engine: Engine) -> None:
    while arrivals.due:
        engine.add_request(arrivals.due.popleft().spelled_out())


def run_trial(
    engine: Engine,
    requests: Sequence[Request],
    arrivals: Arrivals,
    start_clock: Callable[[], Clock],
    slowdown: Slowdown,
    progress: Callable[[int], None],
    by_layer: bool = False,
    backlog: int = 0,
) -> dict[str, Any]:
    """Times one pass, and returns its outputs, counters and peak memory.

    With `by_layer`, the clock also hears of each layer, so that a turn can end inside a step.
    With a `backlog`, it starts once that and the requests are queued.
    """
    requests[0].spelled_out()  # the first takes long, since it draws the tokens of all
    recorder = _Recorder(requests, arrivals, slowdown, progress)
    aborts = Aborts(engine, requests, backlog)
    emit = aborts.sparing(recorder.emit)
    if backlog:
        arrivals.due.extend(aborts.backlog)
        _hand_in(arrivals, engine)
    devices = device.devices_of(engine)
    devices.synchronize()
    devices.reset_peak_memory()
    device.reset_peak_host_memory()

    watch = engine.before_layers if by_layer else nullcontext  # type: ignore[attr-defined]
    with watch(recorder.begin_layer):
        recorder.clock = start_clock()
        while True:
            _hand_in(arrivals, engine)
            if engine.has_work():
                engine.step(emit)
                if aborts.is_due:
                    aborts.after_step(recorder.token_ids)
            elif not recorder.await_arrival():
                break
        devices.synchronize()
        duration_ns = recorder.clock.now()

    slowdown.end_trial(duration_ns)
    recorder.counters |= aborts.settle(recorder.token_ids, recorder.times_us)
    details: dict[str, Any] = {}
    if any(request.detailed for request in requests):
        details["completions"] = engine.completions()  # type: ignore[attr-defined]
    elif any(request.beam_width for request in requests):  # what was emitted was provisional
        for beam in engine.completions():  # type: ignore[attr-defined]
            recorder.token_ids[beam["id"]] = beam["token_ids"]
    return details | {
        "duration_s": duration_ns / 1e9,
        "peak_memory_bytes": device.peak_host_memory(),
        "peak_device_memory_bytes": devices.peak_memory(),
        "counters": {**recorder.counters, **engine.counters()},
        "outputs": [
            {"token_ids": ids, "times_us": times, "arrival_us": arrival}
            for ids, times, arrival in zip(
                recorder.token_ids, recorder.times_us, arrivals.times_us(), strict=True
            )
        ],
    }
