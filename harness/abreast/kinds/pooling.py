"""Pooling: texts go in, and a vector, a score or the chance of each label comes out."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from abreast.errors import BadInput, ModelUnfit, one_line
from abreast.kinds.payloads import PayloadKind, with_metrics_of_requests
from abreast.model.checkpoint import Checkpoint, architecture_of, generates
from abreast.model.encoders import is_pooling
from abreast.model.sources import Published
from abreast.model.twins.names import twin_named
from abreast.results.cases import CaseRecord
from abreast.results.workload import Workload
from abreast.suite.load import Suite
from abreast.suite.settings import LLAMAGEN, Settings
from abreast.system.paths import shipped_suites
from abreast.system.text import counted
from abreast.worker.kinds.pooling.recipe import Recipe, recipe_of
from abreast.workload.build import with_arrivals
from abreast.workload.dataset import find_dataset
from abreast.workload.pooled import PooledDataset, PooledEncoder, random_requests, task_of_rows
from abreast.workload.sample import sample_of

_GENERATING = ("tiny", LLAMAGEN, Settings().model)
_HEADS = {
    "classify": "ForSequenceClassification",
    "rerank": "ForSequenceClassification",
    "token_classify": "ForTokenClassification",
}
_WORK = {
    "embed": "to embed",
    "rerank": "to score against a query",
    "classify": "to classify",
    "token_embed": "to embed token by token",
    "token_classify": "to label token by token",
}


class Pooled(PayloadKind):
    """Embeddings, reranking and classification."""

    name, answers, suite = "pooling", "vectors or scores", "embeddings"
    tables = frozenset({"workload", "pooling"})

    def settled(self, suite: Suite, cases: Sequence[Settings]) -> Sequence[Settings]:
        of_rows, of_model = cache(partial(_task_of_rows, suite)), cache(_task_of_model)

        def task(settings: Settings) -> str | None:
            if settings.pooling.task or settings.thin_model or settings.model == LLAMAGEN:
                return settings.pooling.task
            model = Published(settings.model, suite.folder_of("model"), False, settings.revision)
            wanted = settings.workload
            return of_rows(wanted.dataset, wanted.prompt_column) or of_model(model)

        return [_asking(own, each, suite) if (own := task(each)) else each for each in cases]

    def is_asked_by(self, settings: Settings) -> bool:
        return settings.pooling.task is not None

    def workload(
        self, settings: Settings, model: Checkpoint, dataset: Path | None, allow_fewer: bool
    ) -> tuple[Workload, list[str]]:
        wanted = settings.workload
        self.refuse_generation(settings)
        _check_model(settings, model)
        if dataset:
            read = partial(PooledDataset, dataset, wanted, settings.pooling.shared)
            encoder = PooledEncoder(wanted, model)
            built, warnings = sample_of(read, encoder, wanted, allow_fewer=allow_fewer)
        else:
            built, warnings = random_requests(settings, model), []
        built.is_private &= not settings.share_prompts
        return with_arrivals(built, wanted) if wanted.request_rate else built, warnings

    def terms(self, settings: Settings) -> dict[str, Any]:
        task, method = settings.pooling.task, settings.pooling.method
        return {"task": "classify" if task == "rerank" else task, "method": method or ""}

    def described(self, case: CaseRecord) -> str:
        workload, wanted = case.workload, case.settings.workload
        asked = [request.payload for request in workload.requests if request.payload]
        parts = [
            f"{case.model}, {counted(len(asked), 'request')} from {workload.dataset} (seed "
            f"{wanted.seed}): {counted(sum(len(each.texts) for each in asked), 'text')} "
            f"{_WORK[asked[0].task]}, of {workload.prompt_tokens:,} tokens in all"
        ]
        if cut := sum(bool(each.truncate_prompt_tokens) for each in asked):
            parts.append(f"with texts cut short in {counted(cut, 'request')}")
        if wanted.request_rate:
            parts.append(f"arriving at {wanted.request_rate:g} a second")
        if wanted.concurrency:
            parts.append(f"{wanted.concurrency} at a time")
        return ", ".join(parts) + "."

    def repeated(self, settings: Settings, model: Checkpoint) -> dict[str, Any]:
        own = {"pooling.task": settings.pooling.task, "pooling.method": settings.pooling.method}
        return super().repeated(settings, model) | own


def _asking(task: str, settings: Settings, suite: Suite) -> Settings:
    """Returns them with a task, and with its metrics in the place of those of tokens."""
    keys: dict[str, Any] = {"pooling": settings.pooling.model_copy(update={"task": task})}
    is_ours = "workload.dataset" not in suite.overridden and suite.path in shipped_suites().values()
    if task == "rerank" and is_ours:  # no shipped dataset has documents
        keys["workload"] = settings.workload.model_copy(update={"dataset": "random"})
    return with_metrics_of_requests(settings.model_copy(update=keys), suite)


def _task_of_rows(suite: Suite, dataset: str, column: str | None) -> str | None:
    with suppress(BadInput):  # which the plan reports
        if dataset != "random":
            path = find_dataset(dataset, suite.folder_of("workload.dataset"))
            return task_of_rows(path, column) if path.is_file() else None
    return None


def _task_of_model(model: Published) -> str | None:
    with suppress(BadInput):  # likewise
        twin = twin_named(model.name)
        if model.name not in _GENERATING and (not twin or is_pooling(twin.architecture)):
            return _task_of(model.find())
    return None


def _task_of(model: Checkpoint) -> str | None:
    name = architecture_of(model) or ""
    if name.endswith(_HEADS["classify"]):
        return "rerank" if _recipe(model).labels == 1 else "classify"
    if name.endswith(_HEADS["token_classify"]):
        return "token_classify"
    is_bare = not generates(model) and name.endswith(("Model", "MaskedLM"))
    return "embed" if is_bare or _recipe(model).method else None


def _recipe(model: Checkpoint) -> Recipe:
    try:
        return recipe_of(model.folder)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ModelUnfit(
            f"the files of {model.name} that describe its pooling are damaged "
            f"({one_line(error)}); fetch the model again."
        ) from error


def _check_model(settings: Settings, model: Checkpoint) -> None:
    task, recipe = str(settings.pooling.task), _recipe(model)
    if not (model.folder / "tokenizer.json").is_file():
        raise ModelUnfit(
            f"the model {model.name} has no tokenizer.json; add one to a copy of its folder, as "
            "transformers' save_pretrained does."
        )
    if (head := _HEADS.get(task)) and not (architecture_of(model) or head).endswith(head):
        raise ModelUnfit(f"the model {model.name} has no head to {task}; name a model {head}.")
    if task == "rerank" and recipe.labels != 1:
        raise ModelUnfit(
            f"the model {model.name} has {recipe.labels} labels, and reranking takes one score; "
            "name a cross-encoder."
        )
    if task != "embed" and settings.pooling.method:
        raise BadInput(f"pooling.method is for embeddings, and the task is {task}; leave it out.")
    if task == "embed" and (settings.pooling.method or recipe.method) not in (
        "cls",
        "mean",
        "last",
    ):
        how = f"pools by {recipe.method}" if recipe.method else "does not say how it pools"
        raise ModelUnfit(
            f"the model {model.name} {how}; name a model for embeddings, or choose cls, mean or "
            "last, as in --set pooling.method=mean."
        )
