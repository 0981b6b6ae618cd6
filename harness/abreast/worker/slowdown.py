"""`fault=slow:N%`: extra work inside the timed region, to see whether the gate finds it."""

import random

from .clock import Clock

RARE_EVERY = 100  # steps


class Slowdown:
    """Lives as long as the worker, since a rare pause may be several trials apart."""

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
