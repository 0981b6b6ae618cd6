"""Every key of a suite, with its default and its bounds, and quantities such as 5m, 3% and 8GiB."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from abreast.errors import suggest
from abreast.results.metrics import COUNTS, METRICS
from abreast.results.proofs import is_proof
from abreast.suite import loras
from abreast.suite.sampling import as_sampling, conflict_in
from abreast.system.dotted import flatten
from abreast.worker.engine import Sampling
from abreast.worker.kinds.pooling.payload import Pooling

MOST_REQUESTS = 100_000
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600}
_BYTES = {
    **{f"{prefix}b": 1000**power for power, prefix in enumerate("kmgt", 1)},
    **{f"{prefix}ib": 1024**power for power, prefix in enumerate("kmgt", 1)},
}


def as_seconds(value: object) -> float:
    """Reads a duration. Raises ValueError with the end of a sentence."""
    return _quantity(value, _SECONDS, 'a duration such as "90s" or "5m"')


def _as_bytes(value: object) -> int:
    return round(_quantity(value, _BYTES, 'a size such as "8GiB" or "500MB"'))


def _as_share(value: object) -> float:
    expected = 'a percentage below 100, such as "3%"'
    share = _quantity(value, {"": 1, "%": 0.01}, expected)
    if share >= 1:
        raise ValueError(f"should be {expected}")
    return share


def _as_coverage(value: object) -> float:
    ends = {"0": 0.0, "0%": 0.0, "0.0": 0.0, "1": 1.0, "100%": 1.0, "1.0": 1.0}
    return ends[text] if (text := str(value).strip()) in ends else _as_share(value)


def _as_devices(value: object) -> str:
    text = re.sub(r"\s", "", str(value))
    if not re.fullmatch(r"(cpu:)?\d{1,4}([,-]\d{1,4})*", text):
        raise ValueError('should be GPUs such as "0,1" or "0-7", or cores such as "cpu:0-15"')
    return text


def _quantity(value: object, units: Mapping[str, float], expected: str) -> float:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d*)?|\.\d+) *([a-z%]*)", str(value).strip().lower())
    if not match or match[2] not in units or float(match[1]) == 0:
        raise ValueError(f"should be {expected}")
    return float(match[1]) * units[match[2]]


def _known_metric(name: str) -> str:
    if name not in METRICS:
        raise ValueError(f"is not a metric; {suggest(name, METRICS)}")
    return name


def _known_proof(name: str) -> str:
    if not is_proof(name):
        others = "a FILE.py:FUNCTION or a server's counter"
        raise ValueError(f"is not counted, and is not {others}; {suggest(name, COUNTS)}")
    return name


def _a_pattern(words: str) -> str:
    try:
        re.compile(words)
    except re.error as error:
        raise ValueError(f"is not a regular expression ({error}); correct it") from None
    return words


def _a_size(text: str) -> str:
    size = re.sub(r"\s", "", text).lower().replace("\N{MULTIPLICATION SIGN}", "x")
    if not re.fullmatch(r"[1-9]\d{0,3}x[1-9]\d{0,3}", size, re.ASCII):
        raise ValueError('should be a width and a height below 10,000, such as "640x480"')
    return size


def _unless_infinite(rate: object) -> object:
    return None if rate in (math.inf, "inf") else rate


Rate = Annotated[float, Field(ge=1e-3, le=1e6)]
Milliseconds = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]
Text = Annotated[str, Field(min_length=1)]
Seconds = Annotated[float, BeforeValidator(as_seconds)]
Share = Annotated[float, BeforeValidator(_as_share)]
Metric = Annotated[str, AfterValidator(_known_metric)]
Metrics = Annotated[list[Metric], Field(min_length=1)]
Label = Annotated[int, Field(ge=0)]
Labels = Annotated[tuple[Label, ...], Field(strict=False, min_length=1, max_length=100_000)]
Size = Annotated[str, AfterValidator(_a_size)]
Loras = Annotated[
    tuple[Text, ...], Field(strict=False, max_length=1000), AfterValidator(loras.checked)
]
Grid = Annotated[Count, Field(le=64)]


class _Table(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, revalidate_instances="always"
    )


class WorkloadSettings(_Table):
    dataset: Text = "random"
    num_prompts: Annotated[Count, Field(le=MOST_REQUESTS)] = 16
    # Of a file that has some, so many whole ones, in the place of `num_prompts` requests.
    conversations: Annotated[Count, Field(le=MOST_REQUESTS)] | Literal["all"] | None = None
    input_len: Count | None = None
    output_len: Count | None = None
    input_scale: Annotated[float, Field(gt=0, le=1)] = 1.0
    output_scale: Annotated[float, Field(gt=0, le=100)] = 1.0
    max_input_len: Count | None = None
    chat_template: bool = True
    category: Text | None = None
    prompt_column: Text | None = None
    own_sampling: bool = True  # a row's settings win over the suite's
    as_logged: bool = True  # a server gets a log's own bodies, and not their prompts' token ids
    drop: Annotated[tuple[Text, ...], Field(strict=False, max_length=1000)] = ()  # rows' fields
    time_unit: Literal["days", "s", "ms", "us", "ns"] | None = None
    decimal_mark: Literal[".", ","] | None = None
    concurrency: Count | None = None
    backlog: Annotated[int, Field(ge=0, le=100_000)] = 0  # requests that only wait
    history: Literal["none", "other", "same"] = "none"
    late_prompts: Annotated[tuple[Count, ...], Field(strict=False, max_length=1000)] = ()
    request_rate: Annotated[Rate | None, BeforeValidator(_unless_infinite)] = None
    burstiness: Annotated[
        Annotated[float, Field(ge=0.01, le=1e6)] | Literal["inf"],
        BeforeValidator(lambda value: "inf" if value == math.inf else value),
    ] = 1.0
    ramp_to: Rate | None = None
    time_scale: Annotated[float, Field(ge=0, le=1e6)] = 1.0
    max_idle: Seconds | None = None  # of any one pause in a replay
    prefix_len: Annotated[int, Field(ge=0)] = 0
    prefixes: Count = 1
    turns: Annotated[Count, Field(le=1000)] = 1
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    loras: Loras = ()
    images: Annotated[tuple[Size, ...], Field(strict=False, max_length=64)] = ()  # in each request
    distinct_images: Count | None = None  # so many sets of them, which the requests share

    @property
    def most_requests(self) -> int:
        """The number that are taken from a file, if it has as many."""
        return MOST_REQUESTS if self.conversations else self.num_prompts

    @property
    def keeps_prompts(self) -> bool:
        """Whether each row's prompt stays as it is, so that its body can be sent."""
        is_reshaped = self.input_scale < 1 or self.prefix_len or self.turns > 1
        return self.chat_template and not (is_reshaped or self.prompt_column)


class MeasureSettings(_Table):
    repeats: Annotated[Count, Field(le=10_000)] = 3
    warmup_tokens: Annotated[int, Field(ge=0)] = 8
    reset_prefix_cache: bool = True
    turns: bool | None = None  # by default, unless a target is a server
    timeout: Seconds = 300.0
    start_timeout: Seconds = 900.0
    memory_limit: Annotated[int, BeforeValidator(_as_bytes)] | None = None


class GateSettings(_Table):
    metrics: Metrics | None = None
    outputs: bool = True
    interleave: Literal["steps", "trials", "launches"] = "steps"
    devices: Annotated[str, BeforeValidator(_as_devices)] | None = None  # half for each side
    slice: Seconds | None = None
    block: Seconds | None = None
    remember: bool = True
    fail_fast: bool = False
    blame: bool = True  # a change in speed is profiled, and a regression gets a script
    scenarios: Annotated[list[Text], Field(min_length=1)] | None = None  # the only ones to time
    costs: list[Metric] = []  # gated too, where both sides are one engine that reports them
    proof: Annotated[str, AfterValidator(_known_proof)] | None = None
    served: bool = False  # an engine runs this scenario behind its server, for a change to that
    words: Annotated[Text, AfterValidator(_a_pattern)] | None = None  # a change must have them
    twins: bool = True  # a change to models or layers is put to the test on twins
    parsers: bool = True  # likewise one to tool or reasoning parsers, on those
    twin_search: Seconds = 120.0  # for twins that are not owed, and that run no new line
    least_coverage: Annotated[float, BeforeValidator(_as_coverage)] | None = None


class CheckSettings(_Table):
    only: list[Text] | None = None
    exact: bool = False
    reference: bool | Literal["baseline"] = True
    reference_device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] | None = None
    quantised: bool = False  # for an engine whose options do not show it, such as a server
    batch_invariant: bool = False  # likewise
    longest_context: Annotated[int, Field(ge=300)] | None = None  # by default, by the device
    context_time: Seconds = 120.0
    shrink: Seconds = 15.0
    parser: Text | None = None  # the only one that the suite `parsers` checks
    score_afterwards: bool | None = None  # by default, on a GPU


class QualitySettings(_Table):
    task: Text | None = None
    shots: Annotated[int, Field(ge=0, le=100)] = 3
    questions: Count | None = None
    dataset: Text = "repetitive"  # whose text both sides score
    tokens: Annotated[int, Field(ge=1024, le=65_536)] = 4096
    max_kl: Annotated[float, Field(gt=0)] = 0.1
    min_top1_agreement: Share = 0.75
    max_perplexity_rise: Share = 0.2
    max_accuracy_loss: Share | None = None


class GoodputSettings(_Table):
    ttft: Milliseconds | None = None
    tpot: Milliseconds | None = None
    e2el: Milliseconds | None = None

    @property
    def limits(self) -> dict[str, float]:
        return self.model_dump(exclude_none=True)


class CapacitySettings(_Table):
    search: bool = False
    share: Annotated[float, Field(gt=0, le=1)] = 0.9
    duration: Seconds = 5.0
    tries: Annotated[Count, Field(le=100)] = 7


class ImageSettings(_Table):
    gpt_model: Text | None = None
    gpt_ckpt: Text | None = None
    vq_ckpt: Text | None = None
    n_head: Count | None = None
    image_size: Annotated[int, Field(ge=16, le=1024, multiple_of=16)] | None = None
    grid_size: Grid | None = None
    usual_grid: Grid = 24  # where neither the checkpoint nor the two keys above say
    class_labels: Labels | None = None
    cfg_scale: Annotated[float, Field(ge=0)] = 4.0
    cfg_interval: Annotated[int, Field(ge=-1)] = -1


class PoolingSettings(_Table):
    task: Literal["embed", "rerank", "classify", "token_embed", "token_classify"] | None = None
    method: Literal["cls", "mean", "last"] | None = None  # by default, the model's own
    texts: Annotated[Count, Field(le=10_000)] = 1  # in each random request
    dimensions: Count | None = None
    use_activation: bool | None = None
    truncate_prompt_tokens: Count | Literal[-1] | None = None  # -1 is the model's limit
    truncation_side: Literal["left", "right"] | None = None

    @property
    def shared(self) -> Pooling:
        """What each request asks, unless its row says otherwise."""
        return Pooling(**self.model_dump(exclude={"method", "texts"}))


class GitSettings(_Table):
    repo: Text | None = None
    base_env: Text | None = None
    build: Text | None = None


class Settings(_Table):
    description: str = ""
    model: Text = "HuggingFaceTB/SmolLM2-135M-Instruct"
    revision: Text | None = None  # of the model on the hub
    thin_model: bool = False  # two narrow layers with the model's tokenizer, in its place
    targets: list[Text] = []
    serve_args: str = ""  # for each server that abreast starts
    skip_missing_engines: bool = False
    stand_in: str = ""
    control: str = ""
    share_prompts: bool = False  # reports and uploads may hold the user's own text
    metrics: Metrics = ["output_throughput", "median_ttft_ms", "median_tpot_ms"]
    margin: Share = 0.03
    budget: Seconds | None = None
    workload: WorkloadSettings = WorkloadSettings()
    sampling: Annotated[Sampling, BeforeValidator(as_sampling)] = Sampling()
    measure: MeasureSettings = MeasureSettings()
    gate: GateSettings = GateSettings()
    checks: CheckSettings = CheckSettings()
    quality: QualitySettings = QualitySettings()
    goodput: GoodputSettings = GoodputSettings()
    capacity: CapacitySettings = CapacitySettings()
    git: GitSettings = GitSettings()
    image: ImageSettings = ImageSettings()
    pooling: PoolingSettings = PoolingSettings()
    waivers: dict[str, Text] = {}
    options: dict[str, dict[str, Any]] = {}

    @property
    def is_on_a_twin(self) -> bool:
        """Whether it is a reserve on a model that abreast makes, whatever a target's own may be."""
        return bool(self.gate.words) and (self.model == "tiny" or self.model.startswith("twin:"))

    @property
    def has_stand_in(self) -> bool:
        """Whether its model is not the user's, so that the flags which describe that do not fit."""
        return self.thin_model or self.is_on_a_twin

    @property
    def named_metrics(self) -> set[str]:
        """Those that are shown or gated."""
        return {*self.metrics, *(self.gate.metrics or ()), *self.gate.costs}

    def conflict(self) -> str | None:
        """Returns what is wrong with these keys taken together, if anything."""
        if self.capacity.search and not self.goodput.limits:
            return "capacity.search needs a latency target; pass --goodput ttft:500"
        if self.workload.ramp_to and not self.workload.request_rate:
            return "workload.ramp_to needs a rate to start from; pass --request-rate"
        if self.workload.backlog and self.sampling.beam_width:
            return "workload.backlog does not go with sampling.beam_width; leave one out"
        if self.workload.conversations and self.workload.dataset == "random":
            return "random prompts have no conversations; pass --dataset, or set workload.turns"
        if self.workload.images and self.workload.dataset != "random":
            return "workload.images is for random prompts; pass --dataset random, or leave it out"
        return conflict_in(self.sampling)

    def for_digest(self) -> dict[str, Any]:
        """Returns the keys that must be the same for earlier work to be taken over.

        Budgets and limits are left out, since they change no figure.
        """
        limits = {"timeout", "start_timeout", "memory_limit"}
        left_out: Any = {"budget": True, "share_prompts": True}
        left_out |= {"gate": {"fail_fast", "blame"}, "measure": limits}
        return flatten(self.model_dump(exclude=left_out))


REQUEST_TABLES = ("workload", "sampling", "image", "pooling")  # which say what is asked
LLAMAGEN = "llamagen"  # as a model
EACH_CATEGORY = "each"
EVERY_ENGINE = "all"  # as in [options.all]
# These describe the whole run, so a matrix cannot vary them.
RUN_WIDE_KEYS = (
    *("description", "targets", "skip_missing_engines", "metrics", "margin", "budget"),
    *("stand_in", "control", "share_prompts", "gate.metrics", "gate.outputs"),
    *(
        "gate.scenarios",
        "gate.least_coverage",
        "gate.devices",
        "gate.twins",
        "gate.parsers",
        "gate.twin_search",
        "quality.task",
    ),
    *("checks.only", "checks.reference", "waivers", "git.repo", "git.base_env", "git.build"),
)
