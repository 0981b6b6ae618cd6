"""Text: a prompt goes in, and tokens come out one by one."""

import json
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from abreast.errors import BadInput, ModelUnfit, Unsupported
from abreast.kinds.base import RequestKind, sampling_words
from abreast.model.checkpoint import Checkpoint, generates
from abreast.model.tokenizer import UNFINISHED, Vocabulary
from abreast.results.cases import CaseRecord
from abreast.results.conversations import conversation_metrics
from abreast.results.records import FURTHER_TOKENS, Output, Trial
from abreast.results.workload import Request, Workload
from abreast.suite import loras
from abreast.suite.settings import Settings
from abreast.system.paths import portable
from abreast.system.text import counted, percent
from abreast.worker.engine import LOGGED, TOOL_NAME, Sampling
from abreast.worker.spans import Spans
from abreast.workload.build import build_workload
from abreast.workload.defaults import with_servers_defaults

_HISTORIES = {
    "other": "after {} other requests",
    "same": "after the very same requests (a best case)",
}
_NOT_WITH_IMAGES = {"beam_width", "chat_messages"}
_ARRIVALS: dict[object, str] = {1: "Poisson", "inf": "evenly"}  # by burstiness


class Text(RequestKind):
    """Completions and chats."""

    name, answers, suite = "text", "text", "throughput"
    has_outputs = is_streamed = takes_own_weights = True

    def is_asked_by(self, settings: Settings) -> bool:
        return True

    def workload(
        self, settings: Settings, model: Checkpoint, dataset: Path | None, allow_fewer: bool
    ) -> tuple[Workload, list[str]]:
        if not generates(model):
            raise ModelUnfit(
                f"the model {model.name} is an encoder or has no head for language modelling, so "
                "it generates no text; name a causal language model."
            )
        _check_tokens(settings.sampling, model)
        built, warnings = build_workload(settings.workload, dataset, model, allow_fewer=allow_fewer)
        if settings.workload.own_sampling and any(each.logged for each in built.requests):
            built = with_servers_defaults(built, settings.sampling, model)
        if settings.sampling.width > 1 and any(each.samples > 1 for each in built.requests):
            raise BadInput(f"Rows of {built.dataset} have an n of their own; pass --drop n.")
        others = [name for name in settings.sampling.forms if name not in ("json_schema", "tool")]
        if others and "json_schema" in built.own_settings:
            raise BadInput(
                f"Rows of {built.dataset} have a response format, which does not go with "
                f"sampling.{others[0]}; leave that out, or pass --drop response_format."
            )
        unfit = settings.sampling.needs() & _NOT_WITH_IMAGES if "image_chat" in built.extras else ()
        for name in sorted(unfit):
            raise BadInput(f"sampling.{name} does not go with images; leave it out.")
        built.is_private &= not settings.share_prompts
        return built, warnings

    def sent(self, request: Request, shared: Sampling, honoured: Collection[str]) -> dict[str, Any]:
        own = request.sampling | request.extras | ({"n": n} if (n := request.samples) > 1 else {})
        if request.chat and "chat" in honoured:
            own["chat"] = request.chat
        if request.logged and LOGGED in honoured:
            is_streamed = json.loads(request.logged.body).get("stream") is not False
            is_streamed |= "unread_tokens" in own  # or it could not be left after a token
            own |= {"logged": vars(request.logged), "streamed": is_streamed}
        sent = super().sent(request, shared, honoured) | own
        is_lazy = isinstance(request.prompt, Spans)
        return sent | {"prompt": [], "spans": sent["prompt"]} if is_lazy else sent

    def counted(self, trial: Trial, workload: Workload, width: int) -> dict[str, float]:
        metrics = super().counted(trial, workload, width)
        for name in ("output_throughput", "total_token_throughput"):
            metrics[name] += trial.counters.get(FURTHER_TOKENS, 0) / trial.duration_s
        return metrics | conversation_metrics(trial, workload)

    def has_form(self, sampling: Sampling, workload: Workload) -> bool:
        return bool(sampling.forms or "json_schema" in workload.own_settings)

    def malformed(
        self, case: CaseRecord, outputs: Sequence[Output], model: Checkpoint
    ) -> Iterator[tuple[int, str, str]]:
        shared, vocabulary = case.settings.sampling, Vocabulary(model)
        for index, output in enumerate(outputs):
            request = index // shared.width
            own = case.workload.requests[request].sampling.get("json_schema")
            sampling = Sampling(json_schema=own) if own and not shared.tool else shared
            if (
                sampling.forms
                and not output.error
                and (why := _misfit(output, sampling, vocabulary))
            ):
                yield request, *why

    def described(self, case: CaseRecord) -> str:
        workload, wanted, sampling = case.workload, case.settings.workload, case.settings.sampling
        size = (
            f"{case.model}, {counted(len(workload.requests), 'request')} from {workload.dataset} "
            f"(seed {wanted.seed}): {workload.prompt_tokens:,} prompt and "
            f"{workload.output_tokens * sampling.width:,} output tokens"
        )
        if workload.rows and wanted.input_scale != 1:
            how = (
                "scaled to"
                if isinstance(workload.requests[0].prompt, Spans)
                else "cut to their last"
            )
            size += f" (prompts {how} {percent(wanted.input_scale)})"
        if workload.rows and wanted.output_scale != 1 and not wanted.output_len:
            size += f" (output lengths scaled by {wanted.output_scale:g})"
        parts = [size, *_beside_the_prompts(case), *_shape(case), _sampled(workload, sampling)]
        return ", ".join(parts) + "."

    def repeated(self, settings: Settings, model: Checkpoint) -> dict[str, Any]:
        sources = loras.sources(settings.workload.loras)
        adapters = [
            f"{name}=random:{rank}" if sources[name] == rank else f"{name}={portable(Path(folder))}"
            for name, folder, rank in model.loras
        ]
        return super().repeated(settings, model) | {"workload.loras": adapters or None}


def _misfit(output: Output, sampling: Sampling, vocabulary: Vocabulary) -> tuple[str, str] | None:
    from abreast.kinds import forms, patterns  # jsonschema is slow to import

    if sampling.tool:
        return forms.of_calls(output.calls or [], {TOOL_NAME: sampling.tool})
    # JSON is read whole: cut at an end that came too soon, it would pass as the start of an answer.
    ends = () if sampling.json_schema else vocabulary.eos_ids
    ids = list(takewhile(lambda token: token not in ends, output.token_ids))
    has_ended, text = len(ids) < len(output.token_ids), output.text
    if vocabulary.has_text and (text is None or has_ended):  # what follows an ignored end is free
        text = vocabulary.tokenizer.decode(ids)
    if text is None:
        raise Unsupported("the model has no tokenizer, so its answers cannot be read")
    if sampling.json_schema:
        return forms.of_json(text, sampling.json_schema)
    return patterns.of_pattern(text.rstrip(UNFINISHED), has_ended, sampling)


def _check_tokens(sampling: Sampling, model: Checkpoint) -> None:
    for name, ids in (
        ("logit_bias", dict(sampling.logit_bias)),
        ("allowed_token_ids", sampling.allowed_token_ids),
    ):
        if (most := max(ids, default=0)) >= model.vocab_size > 0:
            raise ModelUnfit(
                f"sampling.{name} has the token {most}, and {model.name} has only "
                f"{model.vocab_size:,} tokens; take it out."
            )


def _sampled(workload: Workload, sampling: Sampling) -> str:
    if all(each.logged and each.logged.defaults for each in workload.requests):
        otherwise = f", and else with {sampling_words(sampling)}" if sampling.changed() else ""
        return f"sampled as they were logged{otherwise}"
    names = " or ".join(sorted(workload.own_settings - {"min_tokens", "unread_tokens"}))
    return sampling_words(sampling) + (
        f" where a request has no {names} of its own" if names else ""
    )


def _beside_the_prompts(case: CaseRecord) -> Iterator[str]:
    workload, wanted = case.workload, case.settings.workload
    if adapters := {request.lora for request in workload.requests} - {None}:
        yield f"among {counted(len(adapters), 'LoRA adapter')}"
    if images := sum(workload.images):
        yield f"with {counted(images, 'image')}"
    if wanted.backlog:
        yield f"with {wanted.backlog:,} more waiting behind them"


def _shape(case: CaseRecord) -> Iterator[str]:
    workload, wanted = case.workload, case.settings.workload
    if late := [f"{len(each.prompt):,}" for each in workload.requests if each.after_tokens]:
        yield f"with prompts of {' and '.join(late)} tokens arriving late"
    if wanted.prefix_len:
        yield f"sharing prefixes of {wanted.prefix_len:,} tokens"
    if wanted.turns > 1:
        yield f"in conversations of {wanted.turns} turns"
    if workload.replays_conversations:
        yield f"in {counted(workload.conversations, 'conversation')}{_idle(workload)}"
    if wanted.request_rate:
        ramp = f" going to {wanted.ramp_to:g}" if wanted.ramp_to else ""
        pattern = _ARRIVALS.get(wanted.burstiness, f"gamma, burstiness {wanted.burstiness}")
        yield f"arriving at {wanted.request_rate:g}{ramp} a second ({pattern})"
    elif workload.is_timed:
        scaled = f" multiplied by {wanted.time_scale:g}" if wanted.time_scale != 1 else ""
        scaled += f", and no gap over {wanted.max_idle:g} s" if wanted.max_idle else ""
        yield f"at the file's own times{scaled}"
    if wanted.concurrency:
        yield f"{wanted.concurrency} at a time"
    if wanted.history in _HISTORIES:
        yield _HISTORIES[wanted.history].format(len(workload.history))


def _idle(workload: Workload) -> str:
    recorded, replayed = workload.idle_s or (0, 0)
    if recorded == replayed:
        return f" with {recorded:,.1f} s between their turns" if recorded else ""
    return f" whose {recorded:,.1f} s between turns are replayed as {replayed:,.1f} s"
