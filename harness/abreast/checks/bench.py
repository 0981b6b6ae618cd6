"""What a check works with: the engine that is loaded, the judge, and earlier answers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from abreast.checks.judge import OWN_TOP, Judge
from abreast.checks.prompts import Prompts
from abreast.measure.subject import Subject
from abreast.plan.cases import PlannedCase
from abreast.results.findings import Answer, Answers, Probe


@dataclass
class Bench:
    subject: Subject
    judge: Judge
    case: PlannedCase
    as_given: bool = True  # the loaded engine is the target itself, on its first launch
    _first: dict[tuple[Probe, ...], Answers] = field(default_factory=dict)

    @property
    def exact(self) -> bool:
        return self.case.settings.checks.exact

    def has(self, feature: str) -> bool:
        return feature in self.subject.launch.features

    def prompts(self, purpose: str) -> Prompts:
        return Prompts(self.judge.vocabulary, self.case.settings.workload.seed, purpose)

    def usable(self, probes: Iterable[Probe]) -> list[Probe]:
        """Log-probabilities and the lack of a seed are extras, which a probe can do without."""
        extras: dict[str, object] = {} if self.has("seeded") else {"seeded": True}
        if not self.has("logprobs"):
            extras["logprobs"] = None
        elif self.judge.reference is None:
            extras["logprobs"] = OWN_TOP
        fitted = (
            probe.but(**extras).but(logprobs=None) if probe.beam_width else probe.but(**extras)
            for probe in probes
        )
        able = [probe for probe in fitted if all(map(self.has, self._needs(probe)))]
        return list(map(_banning_eos, able)) if self.has("bans_eos") else able

    def _needs(self, probe: Probe) -> set[str]:
        banning = self.has("bans_eos") and probe.min_tokens == probe.max_tokens
        return probe.needs() - ({"min_tokens"} if banning else set())

    def generate(self, probes: Sequence[Probe], keep_prefix_cache: bool = False) -> Answers:
        return self.subject.generate(probes, keep_prefix_cache)

    def first(self, probes: Sequence[Probe]) -> Answers | None:
        """The target's own answers to this very batch. None if it was not asked in time."""
        key = tuple(probes)
        if key not in self._first and self.as_given:
            self._first[key] = self.generate(probes)
        return self._first.get(key)

    def alone(self, probes: Sequence[Probe]) -> list[list[Answer] | None]:
        return [own[0] if (own := self.first([probe])) else None for probe in probes]


def _banning_eos(probe: Probe) -> Probe:
    """llama.cpp's way to ignore end-of-sequence is never to draw it."""
    if not probe.ignore_eos:
        return probe
    # min_tokens would hold back a stop string too.
    return probe.but(ignore_eos=False, min_tokens=0 if probe.stop else probe.max_tokens)
