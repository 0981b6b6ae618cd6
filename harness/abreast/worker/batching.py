"""Static batches, for engines that pad every row to a batch's longest prompt and output."""

from collections.abc import Iterable

from .engine import Request


def static_batches(
    requests: Iterable[Request], most_rows: int, step_cost: float, context: float
) -> list[list[Request]]:
    """Cut the requests, sorted by length, where it makes the least work.

    Work is counted in tokens: every position of every row, padding included, and `step_cost`
    more for each forward pass. No batch runs past `context`, not even its finished rows.
    """
    ordered = sorted(requests, key=lambda request: len(request.prompt) + request.max_tokens)
    # For the first n requests: the least work, and the rows of the last batch that gives it.
    best = [(0.0, 0)]
    for end in range(1, len(ordered) + 1):
        width = steps = 0
        choices = []
        for rows in range(1, min(most_rows, end) + 1):
            request = ordered[end - rows]
            width, steps = max(width, len(request.prompt)), max(steps, request.max_tokens)
            if rows > 1 and width + steps > context:
                break
            choices.append((best[end - rows][0] + rows * (width + steps) + step_cost * steps, rows))
        best.append(min(choices))
    batches = []
    end = len(ordered)
    while end:
        rows = best[end][1]
        batches.append(ordered[end - rows : end])
        end -= rows
    return batches[::-1]
