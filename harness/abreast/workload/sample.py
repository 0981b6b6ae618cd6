"""Drawing requests from a dataset of any size: a seeded sample, or the first to arrive."""

import contextlib
import heapq
import json
import math
import random
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from abreast.errors import BadInput, ModelUnfit
from abreast.model.checkpoint import UNKNOWN, Checkpoint, takes_images
from abreast.model.processor import ImagesRejected, prompt_of
from abreast.model.tokenizer import ChatRejected, Tokenizer
from abreast.results.workload import Request, Workload
from abreast.suite.settings import WorkloadSettings
from abreast.system.paths import shipped_datasets
from abreast.workload.conversations import link, pace
from abreast.workload.dataset import Dataset
from abreast.workload.image_rows import check_images
from abreast.workload.prompts import Message, Prompt
from abreast.workload.rows import Unusable
from abreast.workload.synthetic import DEFAULT_LENGTH

# Only this many rows are tokenised at first: all of a small file, a sample of a large one.
FIRST_DRAW = 2000
# No tokenizer packs more characters than this into an average token of real text.
CHARACTERS_PER_TOKEN = 32
_BYTES = 4  # of a token, where there is no tokenizer
_KEPT = ("at_us", "lora", "image_chat", "samples", "logged")  # as a row has them


class Encoder(Protocol):
    """It makes requests of rows, and keeps notes for the user."""

    notes: set[str]

    def request(self, prompt: Prompt, seed: int) -> Request:
        """Raises Unusable for a row that the model cannot take."""


def sample(
    path: Path, settings: WorkloadSettings, checkpoint: Checkpoint, *, allow_fewer: bool
) -> tuple[Workload, list[str]]:
    """Returns the workload and its warnings. No row is used twice."""
    read = partial(Dataset, path, settings, takes_images(checkpoint))
    return sample_of(read, _TextEncoder(settings, checkpoint), settings, allow_fewer=allow_fewer)


def sample_of(
    read: Callable[[], Dataset], encoder: Encoder, settings: WorkloadSettings, *, allow_fewer: bool
) -> tuple[Workload, list[str]]:
    """Does the same for any kind of request. `read` begins a pass over the file."""
    wanted = settings.most_requests
    draw = max(FIRST_DRAW, 2 * wanted)
    while True:
        dataset = read()
        requests, prompts = _draw(dataset, draw, encoder, settings)
        if len(requests) == wanted or draw >= dataset.usable:
            break
        draw *= 4

    filtered = dataset.filtered
    why = f" ({filtered})" if filtered.counts else ""
    if not requests:
        raise ModelUnfit(
            f"no row of {settings.dataset} can be used{why}; use shorter prompts or outputs, "
            "or raise the limit named."
        )
    warnings = [f"{settings.dataset}: {note}" for note in (*dataset.notes, *encoder.notes)]
    warnings += dataset.unused.warnings(settings.dataset)
    link(requests, [prompt.mark for prompt in prompts])
    idle_s = pace(requests, settings)
    _note_models(requests, prompts)
    if (last_us := max(r.at_us or 0 for r in requests)) and not settings.request_rate:
        what = "conversations" if any(request.pause for request in requests) else "requests"
        warnings.append(
            f"The first {what} of {settings.dataset} are sent at their own times, over "
            f"{last_us / 1e6:,.6g} s; --time-scale 0 sends them without waiting."
        )
    if len(requests) < wanted and not settings.conversations:
        shortage = f"{settings.dataset} gives {len(requests):,} of the {wanted:,} prompts asked for"
        if not allow_fewer:
            raise BadInput(
                f"{shortage}{why}, and none is repeated; pass --num-prompts {len(requests)}."
            )
        warnings.append(f"{shortage}; each is used once.")
    if filtered.counts:
        among = f"; lengths were checked on a sample of {draw:,}" if draw < dataset.usable else ""
        warnings.append(
            f"Filtered {filtered.counts.total():,} of {dataset.rows:,} rows of {settings.dataset} "
            f"({filtered}){among}."
        )
    return Workload.of(
        requests,
        dataset=settings.dataset,
        rows=dataset.rows,
        filtered=dict(filtered.counts),
        is_private=dataset.path not in shipped_datasets().values(),
        shares_prefixes=any(request.pause for request in requests),
        unread=list(dataset.for_servers.counts),
        idle_s=idle_s,
    ), warnings


def _note_models(requests: Sequence[Request], prompts: Sequence[Prompt]) -> None:
    """One name stands for whatever model is measured. Of several, no engine can tell which."""
    if len({prompt.model for prompt in prompts} - {None}) > 1:
        for request, prompt in zip(requests, prompts, strict=True):
            request.needs += ("model",) if prompt.model else ()


def _draw(
    dataset: Dataset, size: int, encoder: Encoder, settings: WorkloadSettings
) -> tuple[list[Request], list[Prompt]]:
    # The rows with the smallest random keys are a uniform sample in random order, and a larger
    # draw begins with the smaller one.
    generator = random.Random(settings.seed)
    keyed = ((generator.random(), line, prompt) for line, prompt in dataset.prompts())
    requests, prompts = list[Request](), list[Prompt]()
    is_ordered = dataset.is_timed or dataset.has_sessions
    for key, line, prompt in heapq.nsmallest(
        size, keyed, key=lambda row: row[2].at_us or 0 if is_ordered else row[0]
    ):
        if prompt.image_chat and len(requests) == settings.most_requests:
            continue  # reading images only to count the unusable would take minutes
        try:
            request = encoder.request(prompt, seed=random.Random(key).getrandbits(31))
        except Unusable as reason:
            dataset.filtered.add(str(reason), line)
            continue
        if len(requests) < settings.most_requests:
            request.row = line
            requests.append(request)
            prompts.append(prompt)
    return requests, prompts


class _TextEncoder:
    def __init__(self, settings: WorkloadSettings, checkpoint: Checkpoint) -> None:
        self._settings = settings
        self._model, self._context = checkpoint, checkpoint.context
        self._tokenizer = Tokenizer(checkpoint)
        self.notes: set[str] = set()

    def request(self, prompt: Prompt, seed: int) -> Request:
        content = prompt.content
        texts = [content] if isinstance(content, str) else [text for _, text in content]
        # Tokenising megabytes only to refuse them would cost gigabytes.
        self._check_length(sum(map(len, texts)) // CHARACTERS_PER_TOKEN, 0)
        try:
            ids = self._ids(prompt, texts)
        except ChatRejected:
            raise Unusable("refused by the model's chat template") from None
        if not ids:
            raise Unusable("empty prompt")
        ids = ids[-max(1, round(len(ids) * self._settings.input_scale)) :]
        max_tokens = self._output_length(prompt)
        self._check_length(len(ids), max_tokens)
        sampling, needs = dict(prompt.sampling), prompt.needs
        if "stop" in sampling:  # which must not end it before its length
            sampling["min_tokens"] = 0 if _has_grammar(prompt) else max_tokens
        if prompt.limit:
            room = (self._context or math.inf) - len(ids) - max_tokens
            sampling["unread_tokens"] = int(min(room, max(1, prompt.limit - max_tokens)))
        if any(token >= self._model.vocab_size for token, _ in sampling.get("logit_bias", ())):
            needs += ("logit_bias",)  # of another vocabulary, which only a server may have
            del sampling["logit_bias"]
        return Request(
            prompt=ids,
            max_tokens=max_tokens,
            seed=sampling.pop("seed", seed),
            sampling=sampling,
            needs=needs,
            chat=prompt.chat if self._settings.input_scale == 1 and not prompt.logged else None,
            **{name: getattr(prompt, name) for name in _KEPT},
        )

    def _ids(self, prompt: Prompt, texts: Sequence[str]) -> list[int]:
        if prompt.image_chat:
            return self._with_images(prompt.image_chat)
        if prompt.token_ids:
            return self._known(prompt.token_ids)
        if prompt.logged and self._model.revision == UNKNOWN:  # the server is sent no ids
            self.notes.add("The lengths of its prompts are estimated; --model gives the true ones.")
            text = "\n".join(texts).encode()
            return [zlib.crc32(text[at : at + _BYTES]) for at in range(0, len(text), _BYTES)]
        if isinstance(prompt.content, str):
            return self._tokenizer.encode(prompt.content)
        return self._chat(prompt.content, prompt)

    def _known(self, ids: Sequence[int]) -> list[int]:
        is_known = self._model.revision != UNKNOWN
        if min(ids) < 0 or max(ids) >= (self._model.vocab_size if is_known else 2**31):
            raise Unusable("a token id that the model does not have")
        return list(ids)

    def _with_images(self, image_chat: str) -> list[int]:
        check_images(image_chat)
        try:
            return prompt_of(self._model, image_chat)
        except ImagesRejected:
            raise Unusable("refused by the model's processor of images") from None

    def _chat(self, messages: Sequence[Message], prompt: Prompt) -> list[int]:
        template, variables = self._settings.chat_template, prompt.variables
        encode = partial(self._tokenizer.encode_chat, template=template, variables=variables)
        if not prompt.chat:
            return encode(messages)
        chat = json.loads(prompt.chat)
        pairs = zip(chat["messages"], messages, strict=True)
        whole = [_for_a_template(given, message) for given, message in pairs]
        ids = encode(whole, tools=chat.get("tools"))
        if chat.get("tools") and ids == encode(whole):
            self.notes.add("The chat template leaves tools out, so only a server is given them.")
        return ids

    def _output_length(self, prompt: Prompt) -> int:
        if prompt.output_tokens == 0:  # its answer is not read
            return 0
        if self._settings.output_len:
            return self._settings.output_len
        length = prompt.output_tokens
        if length is None and prompt.reply:
            self._check_length(0, len(prompt.reply) // CHARACTERS_PER_TOKEN)
            length = len(self._tokenizer.encode(prompt.reply, special_tokens=False))
        return max(1, round((length or DEFAULT_LENGTH) * self._settings.output_scale))

    def _check_length(self, prompt: int, output: int) -> None:
        if self._context and prompt + output > self._context:
            raise Unusable(f"prompt and output over the model's {self._context:,}-token context")
        if (limit := self._settings.max_input_len) and prompt > limit:
            raise Unusable(f"prompt over workload.max_input_len = {limit}")


def _has_grammar(prompt: Prompt) -> bool:
    """A finished grammar allows only the end, which `min_tokens` would forbid."""
    forms = (name for name in prompt.needs if name.startswith(("tool_choice", "guided", "struct")))
    return "json_schema" in prompt.sampling or any(forms)


def _for_a_template(given: dict[str, Any], message: Message) -> dict[str, Any]:
    """Requests hold a call's arguments as text, and templates expect them parsed."""
    with contextlib.suppress(KeyError, TypeError, ValueError):
        for call in given["tool_calls"]:
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    filled = {name: value for name, value in given.items() if value is not None}
    return filled | dict(zip(("role", "content"), message, strict=True))
