"""What the reference is asked to score. Both ends of the channel use this class."""

from collections.abc import Sequence
from typing import NamedTuple


class Scored(NamedTuple):
    """Some tokens, and whatever else the model had when it gave the last of them."""

    tokens: Sequence[int]
    predicted: int  # how many at their end are to be scored
    lora: str | None = None
    image_chat: str | None = None
