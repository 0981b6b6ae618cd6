"""The kinds of request. A new kind is a module here, and its part in the adapters."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from abreast.kinds.base import RequestKind
from abreast.kinds.images import ImageCodes
from abreast.kinds.pooling import Pooled
from abreast.kinds.text import Text
from abreast.suite.load import Suite
from abreast.suite.settings import Settings

KINDS = {kind.name: kind for kind in (ImageCodes(), Pooled(), Text(), RequestKind())}


def kind_of(settings: Settings) -> RequestKind:
    """Returns the first kind that a case's settings ask for."""
    return next(kind for kind in KINDS.values() if kind.is_asked_by(settings))


def with_implied_kinds(suite: Suite) -> Suite:
    """Returns it with each case of the kind that its model or its dataset implies.

    A typed model of another kind than the suite's takes the scenarios' place, as a workload does.
    """
    both = [*suite.cases, *suite.scenarios]
    settings: Sequence[Settings] = [case.settings for case in both]
    for kind in KINDS.values():
        settings = kind.settled(suite, settings)
    both = [replace(case, settings=own) for case, own in zip(both, settings, strict=True)]
    cases = both[: len(suite.cases)]
    is_other = kind_of(cases[0].settings) != kind_of(suite.settings) and "model" in suite.overridden
    scenarios = [] if is_other else both[len(cases) :]
    again = suite.for_emulation and partial(_read_again, suite.for_emulation)
    return replace(suite, cases=cases, scenarios=scenarios, for_emulation=again)


def _read_again(read: Callable[[], Suite]) -> Suite:
    return with_implied_kinds(read())
