"""What a script has to show, and its prompts in few characters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from abreast.plan.scenarios import Scenario
from abreast.results.findings import Probe

_MOST_SPELLED = 400  # tokens


@dataclass(frozen=True)
class Regression:
    """Some requests that the candidate answers more slowly than the baseline, or otherwise."""

    MOST_REQUESTS: ClassVar = 256

    title: str
    case: Scenario
    probes: Sequence[Probe]
    options: Mapping[str, Any] = field(default_factory=dict)  # over the case's own
    longest_request: int = 0  # that the engine was sized for, if that is not the case's
    is_timed: bool = False
    is_private: bool = False

    @property
    def spells_prompts(self) -> bool:
        """Whether the script has their very tokens. If not, it draws others of the same shapes."""
        is_short = sum(len(probe.prompt) for probe in self.probes) <= _MOST_SPELLED
        return is_short and not (self.is_timed or self.is_private)

    def shapes(self) -> list[tuple[int, int, int]]:
        """Returns for each prompt an earlier one, the tokens that they share, and its length."""
        prompts, found = [probe.prompt for probe in self.probes], []
        for place, prompt in enumerate(prompts):
            shared = [_shared(prompt, each) for each in prompts[:place]] or [0]
            found.append((shared.index(max(shared)), max(shared), len(prompt)))
        return found


def _shared(one: Sequence[int], other: Sequence[int]) -> int:
    unlike = (place for place, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(unlike, min(len(one), len(other)))
