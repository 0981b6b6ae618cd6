"""The rows of quality: each figure with its interval, against the limit that the suite sets."""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from scipy.special import bdtrc

from abreast.results.cases import StoredQuality
from abreast.results.quality import Accuracy, Fidelity, QualitySummary
from abreast.results.result import Result
from abreast.stats import paired
from abreast.stats.sequential import ERROR_RATE


def quality_rows(result: Result) -> Iterator[QualitySummary]:
    """Yields those of every case."""
    limits = {case.name: case.settings.quality for case in result.cases}
    for fidelity in result.fidelities:
        yield from _of_fidelity(fidelity, limits[fidelity.case])
    for accuracy in result.accuracies:
        yield _of_accuracy(accuracy, limits[accuracy.case])


def _of_fidelity(found: Fidelity, limits: StoredQuality) -> Iterator[QualitySummary]:
    def row(name: Any, old: float, new: float, interval: Any, limit: float) -> QualitySummary:
        sign = -1 if name == "top1_agreement" else 1
        best, worst = sorted(sign * bound for bound in interval)
        verdict: Any = "same" if worst <= sign * limit else "inconclusive"
        verdict = "worse" if best > sign * limit else "better" if worst < sign * old else verdict
        figures: dict[str, Any] = {"baseline": old, "candidate": new, "interval": interval}
        figures |= {"case": found.case, "target": found.target}
        return QualitySummary(name=name, verdict=verdict, limit=limit, **figures)

    low, high = paired.mean_interval(found.kl, ERROR_RATE)
    yield row("kl_divergence", 0, fmean(found.kl), (max(0, low), high), limits.max_kl)
    low, high = paired.mean_interval(found.top1, ERROR_RATE)
    shares = max(0, low), min(1, high)
    yield row("top1_agreement", 1, fmean(found.top1), shares, limits.min_top1_agreement)
    old, new = (math.exp(fmean(side)) for side in found.surprise)
    rises = [theirs - ours for ours, theirs in zip(*found.surprise, strict=True)]
    bounds = tuple(old * math.exp(bound) for bound in paired.mean_interval(rises, ERROR_RATE))
    yield row("perplexity", old, new, bounds, old * (1 + limits.max_perplexity_rise))


def _of_accuracy(found: Accuracy, limits: StoredQuality) -> QualitySummary:
    """It is worse only where a loss is shown, since few tasks are long enough to rule one out."""
    total, lost = found.questions, sum(flip.is_lost for flip in found.flips)
    gained, allowed = len(found.flips) - lost, limits.max_accuracy_loss or 0
    old, p_value = (found.both_right + lost) / total, paired.mcnemar(lost, gained)
    low, high = paired.change_interval(lost, gained, total, ERROR_RATE)
    is_shown = p_value < 2 * ERROR_RATE
    is_worse = is_shown and lost > gained and (not allowed or high < -allowed)
    verdict: Any = "worse" if is_worse else "better" if is_shown and gained > lost else "same"
    # A baseline that only guesses has nothing to lose, so such a task could not fail.
    guesses = found.chance is not None and bool(
        bdtrc(found.both_right + lost - 1, total, found.chance) >= ERROR_RATE
    )
    return QualitySummary(
        case=found.case,
        target=found.target,
        name="accuracy",
        baseline=old,
        candidate=(found.both_right + gained) / total,
        interval=(max(0, old + low), min(1, old + high)),
        verdict="inconclusive" if guesses and verdict == "same" else verdict,
        chance=found.chance if guesses else None,
        limit=old - allowed,
        lost=lost,
        gained=gained,
        p_value=p_value,
        least_loss=paired.least_loss(gained, 2 * ERROR_RATE) / total,
    )
