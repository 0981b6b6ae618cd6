"""What two sides made of the same texts and questions, where their outputs need not be equal."""

from typing import Literal

from pydantic import BaseModel

from abreast.results.records import OfCase


class OfCandidate(OfCase):
    """A record of one side against the baseline."""

    target: str | None = None


class Fidelity(OfCandidate):
    """Both sides' scores of the same texts. Each list has a mean for each text."""

    dataset: str
    texts: list[list[int]]  # every token but the first is scored
    kl: list[float]  # of the candidate from the baseline
    top1: list[float]  # the share of tokens at which their likeliest is the same
    surprise: tuple[list[float], list[float]]  # each side's negative log-probability of a token


class Flip(BaseModel):
    """A question that only one side got right."""

    question: str
    expected: str
    answers: tuple[str, str]
    is_lost: bool  # the baseline had it right
    row: int | None = None  # of the task's file, or the number of a log's document


class Accuracy(OfCandidate):
    """Both sides' marks on the same questions."""

    task: str
    method: str  # how they were asked and marked
    questions: int
    both_right: int
    flips: list[Flip]
    chance: float | None = None  # the accuracy of guessing


class Unjudged(OfCase):
    """Quality that was to be measured, and could not be."""

    reason: str


class QualitySummary(BaseModel):
    """One measure of quality. The interval is of the candidate's figure, given the baseline's."""

    case: str
    name: Literal["kl_divergence", "top1_agreement", "perplexity", "accuracy"]
    baseline: float
    candidate: float
    interval: tuple[float, float]
    verdict: Literal["same", "worse", "better", "inconclusive"]
    target: str | None = None  # the candidate
    limit: float  # beyond which the candidate's figure is worse
    # Of accuracy alone:
    lost: int | None = None
    gained: int | None = None
    p_value: float | None = None
    least_loss: float | None = None  # the smallest that these questions could have shown
    chance: float | None = None  # the accuracy of guessing, if the baseline is no better than that
