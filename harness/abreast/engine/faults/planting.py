"""A fault is a list of the engine's functions, each with what runs in its place."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple
from unittest.mock import patch

# An owner, the name of its function, and a stand-in that takes that function as its first argument.
Patches = Iterator[tuple[object, str, Callable[..., Any]]]
HARMLESS, GUIDANCE = "harmless", "guidance"


class Fault(NamedTuple):
    area: str
    patches: Callable[[], Patches]


FAULTS: dict[str, Fault] = {}


def fault(area: str) -> Callable[[Callable[[], Patches]], None]:
    """Returns a decorator that registers a fault under its function's name."""

    def register(patches: Callable[[], Patches]) -> None:
        FAULTS[patches.__name__.replace("_", "-")] = Fault(area, patches)

    return register


def plant(name: str) -> ExitStack:
    """Patches the engine with a fault, until the stack returned is closed."""
    stack = ExitStack()
    for owner, attribute, stand_in in FAULTS[name].patches():
        stack.enter_context(
            patch.object(owner, attribute, _over(getattr(owner, attribute), stand_in))
        )
    return stack


def _over(real: Callable[..., Any], stand_in: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments, **named: stand_in(real, *arguments, **named)
