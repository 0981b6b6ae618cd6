"""What a proposer achieved, from an engine's counters. The definitions are vLLM's."""

from collections import Counter
from collections.abc import Iterator
from itertools import count, takewhile

from abreast.results.schema import Drafting, Result


def drafting(result: Result, case: str) -> Iterator[Drafting]:
    for target in result.targets:
        total: Counter[str] = Counter()
        for trial in result.trials_of(case, target.name):
            total.update(trial.counters)
        if not (drafts := total["drafts"]) and "proposer_us" not in total:
            continue
        reached = takewhile(bool, (total[f"accepted_at_{place}"] for place in count(1)))
        yield Drafting(
            case=case,
            target=target.name,
            acceptance_rate=total["accepted_tokens"] / max(1, total["draft_tokens"]),
            acceptance_by_position=[accepted / drafts for accepted in reached],
            mean_accepted_length=1 + total["accepted_tokens"] / max(1, drafts),
            proposer_step_ms=total["proposer_us"] / 1000 / total["steps"],
        )
