"""What targets can do. Other modules ask this, and never what sort of engine a target is."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from abreast.results.records import Launch
from abreast.worker.registry import spec_of


@dataclass(frozen=True)
class Capabilities:
    """What one target can do, or what each of several can."""

    kinds: frozenset[str]  # of request
    has_front_end: bool  # it takes conversations and tools, and may fail single requests
    steps_when_told: bool  # so the harness can slow it, pause it unasked and set its threads
    keeps_lengths: bool  # it gives exactly as many tokens as were asked for
    batches_alike: bool  # the same requests make the same batches in every trial
    uncounted: frozenset[str]  # the counts of a survey that it cannot give
    # These are known once it has started. Until then they are taken to hold.
    settings: frozenset[str]  # that it honours, such as `prompt_logprobs`, which scores tokens
    takes_turns: bool
    is_traceable: bool
    is_timed: bool  # an emulated engine's times say nothing of its speed

    @classmethod
    def of(cls, engines: Iterable[str], launches: Sequence[Launch] = ()) -> "Capabilities":
        """Returns what all these engines can do, in all these launches."""
        specs = list(map(spec_of, engines))
        served = any(spec.is_server for spec in specs)
        settings = _common([launch.features for launch in launches])
        return cls(
            kinds=_common([spec.cases for spec in specs]),
            has_front_end=served,
            steps_when_told=not served,
            keeps_lengths=not served or "ignore_eos" in settings,
            batches_alike=not served,
            uncounted=frozenset(("prompt_chunks", "added_calls") if served else ()),
            settings=settings,
            takes_turns=all(launch.can_step for launch in launches),
            is_traceable=all(launch.is_traceable for launch in launches),
            is_timed=not any(launch.emulated and not launch.is_lent for launch in launches),
        )


def _common(names: Sequence[Iterable[str]]) -> frozenset[str]:
    return frozenset.intersection(*map(frozenset, names)) if names else frozenset()
