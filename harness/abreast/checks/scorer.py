"""An engine that is trusted for now, and scores given tokens by its prompt log-probabilities."""

import random
from collections.abc import Sequence
from dataclasses import replace

from abreast.checks.asking import answers_of, job_of
from abreast.errors import Unsupported
from abreast.plan.plan import Plan
from abreast.plan.scenarios import Scenario
from abreast.results.findings import Answer, Probe
from abreast.results.records import Launch
from abreast.stats.logprobs import Listed, listed
from abreast.targets.launcher import Launcher, Side
from abreast.targets.syntax import Target

_AT_ONCE = 8192  # tokens that its cache has room for, beyond the longest request


class Scorer:
    """It has the device to itself, and is loaded whenever it is asked and is not."""

    def __init__(
        self, plan: Plan, target: Target, case: Scenario, launcher: Launcher, top: int
    ) -> None:
        """It lists the `top` likeliest tokens at each position."""
        self.target, self._launcher, self._top = target, launcher, top
        self._timeout_s = case.settings.measure.timeout
        self._start = plan.start(target, [case], 1, nonce=random.getrandbits(48))
        self._side: Side | None = None

    def load(self, longest: int) -> Launch:
        """Starts it with room for a request of so many tokens, unless it is running with that."""
        if longest > self._start.setup.longest_request:
            self.close()
        if not self._side:
            longest = max(longest, self._start.setup.longest_request)
            setup = self._start.setup.with_room(longest, _AT_ONCE)
            setup = replace(setup, num_requests=64, most_logprobs=self._top)
            self._start = self._start._replace(setup=setup)
            self._launcher.progress.announce(f"starting {self.target.name}")
            self._side = self._launcher.relaunch(self._start)
        return self._side.launch

    def generate(self, probes: Sequence[Probe]) -> list[Answer]:
        """Returns the one answer to each probe. Raises Unsupported if it lacks their settings."""
        launch = self.load(max(len(probe.prompt) + probe.max_tokens for probe in probes))
        if lacking := {need for probe in probes for need in probe.needs()} - {*launch.features}:
            raise Unsupported(f"{self.target.name} has no {min(lacking)}")
        assert self._side
        worker = self._side.worker
        answers = answers_of(probes, worker.trial(job_of(probes, launch, self._timeout_s)))
        if any(len(samples) != 1 for samples in answers):
            raise worker.failures.gave_out("did not answer each request once; run `abreast check`")
        return [answer for [answer] in answers]

    def score(self, texts: Sequence[Sequence[int]]) -> list[list[Listed]]:
        """Returns, for each token of each text but the first, its own entry and the likeliest."""
        probes = [Probe(prompt=tuple(t), max_tokens=1, prompt_logprobs=self._top) for t in texts]
        scored = list(map(prompt_lists, probes, self.generate(probes)))
        if any(len(lists) != len(text) - 1 for lists, text in zip(scored, texts, strict=True)):
            raise Unsupported(f"{self.target.name} does not score each token of a prompt once")
        return scored

    def close(self) -> None:
        """Unloads it."""
        side, self._side = self._side, None
        self._launcher.stop([side.worker] if side else [])


def prompt_lists(probe: Probe, answer: Answer) -> list[Listed]:
    """Returns what an answer lists for each token of its prompt but the first."""
    return listed(probe.prompt[1:], answer.prompt_logprobs, answer.prompt_top_logprobs)


def output_lists(answer: Answer) -> list[Listed]:
    """Returns what an answer lists for each of its tokens."""
    return listed(answer.token_ids, answer.logprobs, answer.top_logprobs)
