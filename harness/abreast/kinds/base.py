"""What every kind of request says of itself: how it is made, sent, counted, compared and judged."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from abreast.model.checkpoint import Checkpoint
from abreast.model.sources import ModelSource, Published
from abreast.results.cases import CaseRecord
from abreast.results.metrics import trial_metrics
from abreast.results.records import Output, Trial, Unit
from abreast.results.workload import Request, Workload
from abreast.suite.load import Suite
from abreast.suite.settings import Settings
from abreast.system.paths import portable
from abreast.system.text import pairs
from abreast.worker.engine import Sampling

_MOST_LISTED = 8  # values of one setting


class RequestKind:
    """The methods treat an answer as tokens, which a kind that has other answers overrides.

    The class itself is the kind of what another tool has timed, of which only figures are known.
    """

    name = "figures"
    answers = "figures"  # as a message calls them
    suite = ""  # the shipped one that shows it
    tables = frozenset({"workload"})  # of a suite, from which its requests are made
    reference = "transformers"  # what its outputs are judged by, as reports name it
    check = ""  # the one that judges its answers, if they are not tokens
    throughput = "output_throughput"  # the metric that stands for its speed
    has_outputs = False
    is_streamed = False  # its latencies matter, and so loads and rankings are reported
    is_always_judged = False  # in a run too, since equality would say little
    takes_own_weights = False  # a target's `model` option

    @property
    def has_tokens(self) -> bool:
        """Whether its answers are tokens, which trials keep and most checks judge."""
        return self.has_outputs and not self.check

    def settled(self, suite: Suite, cases: Sequence[Settings]) -> Sequence[Settings]:
        """Returns these with the keys of this kind that their models or datasets imply."""
        return cases

    def is_asked_by(self, settings: Settings) -> bool:
        """Returns whether a case with these settings has requests of this kind."""
        return False

    def source(self, suite: Suite, settings: Settings, published: Published) -> ModelSource:
        """Returns where its model comes from. `published` is what the key `model` would name."""
        return published

    def workload(
        self, settings: Settings, model: Checkpoint, dataset: Path | None, allow_fewer: bool
    ) -> tuple[Workload, list[str]]:
        """Returns the requests, and any warnings. Raises BadInput if the model cannot take them."""
        raise NotImplementedError

    def setup(self, settings: Settings) -> dict[str, Any]:
        """Returns the fields of Setup by which an engine is told what it will be asked."""
        return {}

    def sent(self, request: Request, shared: Sampling, honoured: Collection[str]) -> dict[str, Any]:
        """Returns the fields that a worker is sent, given the settings that its engine honours."""
        return request.model_dump(include={"prompt", "seed", "max_tokens"}) | shared.changed()

    def counted(self, trial: Trial, workload: Workload, width: int) -> dict[str, float]:
        """Returns a trial's throughputs and latencies. `width` outputs make one request."""
        # A server counts its own template's tokens, and none of a request that failed.
        prompt_tokens = trial.counters.get(
            "prompt_tokens", 0 if trial.fatal else workload.prompt_tokens
        )
        return trial_metrics(trial.outputs, prompt_tokens, trial.duration_s, width)

    def compared(self, ours: Output, theirs: Output) -> tuple[Unit, int | None] | None:
        """Returns what two outputs are compared by and where they part, if they can be compared."""
        parting, unit = ours.difference(theirs), ours.common_unit(theirs)
        return (unit, parting[0] if parting else None) if unit else None

    def has_form(self, sampling: Sampling, workload: Workload) -> bool:
        """Returns whether any request prescribes the form of its answer, as a grammar does."""
        return False

    def malformed(
        self, case: CaseRecord, outputs: Sequence[Output], model: Checkpoint
    ) -> Iterator[tuple[int, str, str]]:
        """Yields each request whose answer lacks its form, the rule that it breaks, and how.

        Raises Unsupported if that cannot be told.
        """
        yield from ()

    def described(self, case: CaseRecord) -> str:
        """Returns a sentence on the work of a case."""
        return f"Timed by {case.workload.dataset or 'pytest-benchmark'}."

    def repeated(self, settings: Settings, model: Checkpoint) -> dict[str, Any]:
        """Returns the suite keys under which a command line finds this model again."""
        return {"model": model.name if model.revision else portable(model.folder)}


def sampling_words(sampling: Sampling) -> str:
    """Returns the settings that are in force, for the end of a sentence."""
    shown = sampling.needs() | (
        {"temperature", "top_p", "top_k"} if sampling.temperature else set()
    )
    shown |= sampling.changed().keys() & {"seeded"}
    words = pairs(
        {name: _briefly(value) for name, value in vars(sampling).items() if name in shown}
    )
    return words if sampling.temperature or sampling.beam_width else f"greedy, {words}".strip(", ")


def _briefly(value: object) -> object:
    return f"{len(value):,} of them" if isinstance(value, tuple) and value[_MOST_LISTED:] else value
