"""The requests that checks make, an engine's answers to them, and what the checks find."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from abreast.results.quality import Accuracy, Fidelity, Unjudged
from abreast.results.records import OfCase, Record, Status
from abreast.results.workload import Workload
from abreast.worker.engine import Generation, Sampling

MATCHES, REPEATS = "matches-baseline", "repeatability"
COUNTS, FAILURES, MEASURED = "token-counts", "failed-requests", "measured"
WORKLOAD = "workload"  # the check of the case's own requests
IMAGES = "images"  # the check of requests that have some
FORM = "well-formed"  # of answers under a grammar
FORWARD_PASS, PARSING, PARSING_TIME = "forward-pass", "parsing", "parsing-time"
# The checks that have cases of their own, with what such a case is.
SUBJECTS = {FORWARD_PASS: "twin", PARSING: "parser", PARSING_TIME: "parser"}
OF_TRIALS = (REPEATS, MATCHES, COUNTS, FAILURES, MEASURED, FORM)  # the checks that ask nothing more
Agreement = Literal["identical", "within rounding", "new stream", "wrong", "unjudged"]


@dataclass(frozen=True, kw_only=True)
class Probe(Generation):
    """A request that a check makes."""

    prompt: tuple[int, ...]
    max_tokens: int
    seed: int = 0

    def but(self, **changes: Any) -> "Probe":
        """Returns a copy with these fields changed."""
        return replace(self, **changes)

    def settings(self) -> "Probe":
        """Returns its sampling settings alone, as a key."""
        asked = {"prompt": (), "image_chat": None, "max_tokens": 0, "logprobs": None}
        return self.but(seed=0, seeded=True, **asked)


def as_probes(workload: Workload, sampling: Sampling) -> list[Probe]:
    """Returns a workload's requests as probes."""
    shared = sampling.changed()
    own = ((r, shared | r.sampling | r.extras) for r in workload.requests)
    return [
        Probe(prompt=tuple(r.prompt), max_tokens=r.max_tokens, seed=r.seed, **k) for r, k in own
    ]


@dataclass(frozen=True)
class Answer:
    """One sample or beam. None is what the engine does not give."""

    token_ids: list[int]
    index: int = 0
    logprobs: list[float | None] | None = None
    top_logprobs: list[list[tuple[int, float]]] | None = None
    cumulative_logprob: float | None = None
    text: str | None = None
    finish_reason: str | None = None
    prompt_logprobs: list[float | None] | None = None
    prompt_top_logprobs: list[list[tuple[int, float]]] | None = None
    prompt_token_ids: list[int] | None = None
    prompt_tokens: int | None = None
    vectors: list[list[float]] | None = None


Answers = list[list[Answer]]  # for each probe, whatever came back for it


class Evidence(BaseModel):
    """The smallest batch that was found to fail."""

    rule: str
    probes: list[Probe]
    request: int | None
    position: int | None
    context: str | None
    options: dict[str, Any]  # laid over the target's own
    longest_request: int  # that the engine was sized for
    command: str = ""
    parse: Any = Field(default=None, exclude=True)  # a parser's Parse, which is too long to store


class ErrorBand(BaseModel):
    """The mean error of the likeliest tokens' log-probabilities, over some positions."""

    first: int
    last: int
    tokens: int
    error: float
    floor: float  # that rounding alone gives


class Finding(OfCase):
    """What a check found. Whether it counts is for the verdict to say."""

    name: str
    target: str
    status: Status
    detail: str
    evidence: Evidence | None = None
    agreement: Agreement | None = None  # if it compared two runs
    exemption: Literal["already there", "known difference", "on neither side"] | None = None
    baseline_runs_it: bool = False  # though it was skipped on this target
    is_fix: bool = False  # the baseline gets this twin or parser wrong, or cannot run it
    needs: str | None = None  # what this machine lacks to run a twin or a parser, if that is known
    layer: str | None = None  # of a twin: the first whose output departs from the baseline's
    errors: Sequence[ErrorBand] = ()  # by position, if it averaged them
    request: int | None = None  # the first at fault, where no evidence names it
    is_withheld: bool = False  # its detail and its evidence have lost their private text

    @property
    def is_of_time(self) -> bool:
        """Whether it failed for being slow, and not for what it gave."""
        return bool(self.evidence and self.evidence.rule == "time")

    def supersedes(self, earlier: "Finding") -> bool:
        return (self.case, self.name, self.target) == (earlier.case, earlier.name, earlier.target)


class JudgeRecord(Record):
    """How the outputs of one model in one precision were judged."""

    dtype: str
    reference_dtype: str | None
    reference: str = "transformers"
    tolerance: float
    measure: str = "a log-probability"  # that the tolerance is of
    largest_error: float  # among the log-probabilities within it
    failure: str | None = None  # why there was no reference, though one was wanted
    replaces: str | None = None  # why transformers could not be the reference, if the baseline is
    quantisation: str | None = None  # that was asked for, so that only quality has a reference

    def supersedes(self, earlier: "JudgeRecord") -> bool:
        return self == earlier


class Golden(OfCase):
    """A batch and its tokens, for a later check to compare with."""

    probes: list[Probe]
    token_ids: list[list[list[int]]]  # by request, then by sample; none where they are not known
    of_baseline: bool = Field(default=False, exclude=True)  # and not of the target under check

    @classmethod
    def of(cls, case: str, probes: list[Probe], answers: Answers) -> "Golden":
        """Keeps the ids of these answers."""
        ids = [[answer.token_ids for answer in samples] for samples in answers]
        return cls(case=case, probes=probes, token_ids=ids)

    def answers(self) -> Answers:
        """Returns the ids in the form that an engine gives them."""
        return [[Answer(ids, i) for i, ids in enumerate(samples)] for samples in self.token_ids]


def paired(probes: Sequence[Probe], answers: Answers) -> list[tuple[Probe, Answer]]:
    """Returns each answer with its probe."""
    return [(p, answer) for p, samples in zip(probes, answers, strict=True) for answer in samples]


class Picture(OfCase):
    """A target's images in a case. Differences are from the baseline's, in levels of 255."""

    target: str
    decode_s: float  # for all of a trial's images
    mean_pixel_difference: float
    largest_pixel_difference: int
    jpeg: Annotated[str, Field(pattern="^[A-Za-z0-9+/=]+$")]  # the first 16 on a sheet, in base64


class Difference(OfCase):
    """Where two outputs part, as text: a report has no tokenizer."""

    target: str
    request: int
    where: str
    shared: str  # the end of what came before
    baseline: str
    candidate: str


class Outputs(BaseModel):
    """The part of a result that the checks fill."""

    findings: list[Finding] = []
    judges: list[JudgeRecord] = []
    golden: list[Golden] = []
    baseline_golden: list[Golden] = []
    fidelities: list[Fidelity] = []
    accuracies: list[Accuracy] = []
    unjudged: list[Unjudged] = []
    pictures: list[Picture] = []
    differences: list[Difference] = []
    checks_left_out: list[str] = []  # since a slowdown had settled the verdict
    outputs_cut_short: bool = False  # by the time limit, while they were being checked or judged

    def finding(self, case: str, name: str, target: str) -> Finding | None:
        """Returns what this check found, if it ran."""
        key = (case, name, target)
        return next((f for f in self.findings if (f.case, f.name, f.target) == key), None)
