"""What is asked of a model that gives vectors or scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from textwrap import shorten
from typing import Any, ClassVar, Literal

SETTINGS = "pooling_settings"  # the feature of truncation and `use_activation`


@dataclass(frozen=True)
class Pooling:
    """Its fields are vLLM's. Any payload has `kind`, `counter` and the first four methods."""

    task: str  # one of vLLM's, or "rerank", which classifies each text after the query
    texts: tuple[str, ...] = ()
    query: str | None = None
    dimensions: int | None = None
    use_activation: bool | None = None  # None leaves that to the model
    truncate_prompt_tokens: int | None = None
    truncation_side: str | None = None
    kind: Literal["pooling"] = "pooling"
    counter: ClassVar[str] = "vectors"  # of the inputs that were answered

    def blanked(self) -> "Pooling":
        """Returns it with none of the user's text."""
        return replace(self, texts=("",) * len(self.texts), query=None)

    def shown(self) -> dict[str, Any]:
        """Returns what a report says of it."""
        given = {k: v for k, v in vars(self).items() if v is not None and k != "kind"}
        return given | {"texts": [shorten(each, 60, placeholder="...") for each in self.texts]}

    def most_bytes(self) -> int:
        """Returns a size that no right server's reply comes near."""
        return 2**17 * sum(map(len, self.texts))

    def details(self, answers: Sequence[Any]) -> dict[str, Any]:
        """Returns its fields of a Completion."""
        return {"vectors": [flat(each) for each in answers]}

    @property
    def truncation(self) -> dict[str, Any]:
        """The settings by which its texts are cut, as far as they are set."""
        return {k: v for k, v in vars(self).items() if k.startswith("trunc") and v is not None}


def flat(numbers: Any) -> list[float]:
    """Returns those of a tensor, of nested lists or of one score."""
    if hasattr(numbers, "flatten"):
        return list(numbers.flatten().tolist())
    if isinstance(numbers, list):
        return [value for each in numbers for value in flat(each)]
    return [float(numbers)]
