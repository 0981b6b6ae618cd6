"""Which LoRA adapter each request of a workload gets."""

import itertools
from collections.abc import Sequence

from abreast.results.workload import Workload
from abreast.suite.loras import NONE, named


def with_adapters(workload: Workload, given: Sequence[str]) -> Workload:
    """Returns it with the adapters in turn, unless its rows have named their own.

    A conversation keeps the adapter of its first turn.
    """
    requests = [request.model_copy() for request in workload.requests]
    names = itertools.cycle(None if source == NONE else name for name, source in named(given))
    have_their_own = any(request.lora for request in requests)
    for request in requests:
        if request.follows is not None and not (have_their_own and request.pause):
            request.lora = requests[request.follows].lora
        elif not have_their_own:
            request.lora = next(names)
    return workload.having(requests)
