"""A sequential sign test (Wald, 1945): whether most draws lie above a limit."""

from collections.abc import Callable

LEAD_ABOVE, LEAD_BELOW, MOST_DRAWS = 8, 5, 60


def mostly_above(limit: float, draw: Callable[[], float]) -> tuple[bool | None, list[float]]:
    """Returns whether the draws above took the lead, or None if neither side did, and the draws.

    If a draw is above with the chance p < 1/2, the answer is True with at most (p / (1 - p))**8.
    """
    lead, draws = 0, list[float]()
    while -LEAD_BELOW < lead < LEAD_ABOVE:
        if len(draws) == MOST_DRAWS:
            return None, draws
        draws.append(draw())
        lead += 1 if draws[-1] > limit else -1
    return lead > 0, draws
