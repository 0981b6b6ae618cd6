"""Requests for vectors and scores: the rows of a user's file, or random words."""

import itertools
import random
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from abreast.errors import ModelUnfit
from abreast.model.checkpoint import Checkpoint
from abreast.model.tokenizer import Tokenizer
from abreast.results.workload import Request, Workload
from abreast.suite.settings import PoolingSettings, Settings, WorkloadSettings
from abreast.worker.kinds.pooling.payload import Pooling
from abreast.worker.kinds.pooling.recipe import recipe_of
from abreast.workload.bodies import pooling_task
from abreast.workload.dataset import Dataset
from abreast.workload.fields import Fields
from abreast.workload.headers import plain
from abreast.workload.prompts import PROMPT_FIELDS, Prompt, as_text, read_prompt
from abreast.workload.rows import Row, Rows, Unusable, unwrapped
from abreast.workload.sample import CHARACTERS_PER_TOKEN
from abreast.workload.synthetic import DEFAULT_LENGTH, check_size
from abreast.workload.words import words

_QUERY = 16  # tokens of a random one
_ROWS_TO_TELL = 100
_OF_A_ROW = ("dimensions", "use_activation", "truncate_prompt_tokens", "truncation_side")
_LISTS = ("input", "inputs", "texts", "sentences")
_DOCUMENTS = ("documents", "document", "texts", "passages", "passage")


def task_of_rows(path: Path, column: str | None) -> str | None:
    """Returns the task that a file's first rows all ask for, if they do."""
    known = {plain(column)} if column else PROMPT_FIELDS
    rows = Rows(path, lambda names: not known.isdisjoint(names))
    first = (row for _, row in itertools.islice(rows, _ROWS_TO_TELL) if isinstance(row, dict))
    tasks = {pooling_task(Fields(unwrapped(row))) for row in first}
    return tasks.pop() if len(tasks) == 1 else None


class PooledDataset(Dataset):
    """A file whose rows are asked of a model that pools. Any prompt will do as a text."""

    def __init__(self, path: Path, settings: WorkloadSettings, shared: Pooling) -> None:
        super().__init__(path, settings)
        self._shared = shared
        row = (
            '"query": "Hi", "documents": ["Hello"]' if shared.task == "rerank" else '"input": "Hi"'
        )
        self._fix = f"give JSON Lines such as {{{row}}}, or name a model for the rows' own task"

    def _body(self, outer: Row, nested: Row | None) -> None:
        return None

    def _read(self, fields: Fields) -> tuple[str, Prompt]:
        task = self._shared.task
        if (own := pooling_task(fields)) and own != task.removeprefix("token_"):
            raise Unusable(f"a request to {own}, where the task is {task}")
        name, query, texts = "prompt", None, list[Any]()
        if task == "rerank":
            query = fields.take(self._column or "query", "question")
            texts = _listed(fields.take(*_DOCUMENTS))
            if query is None or not texts:
                raise Unusable("no query and documents to rerank")
        elif lists := [n for n in _LISTS if isinstance(fields.peek(n), list) and not self._column]:
            texts = fields.take(*lists)
        else:
            name, (content, *_) = read_prompt(fields, self._column)
            texts = [content if isinstance(content, str) else content[-1][1]]
        texts = [as_text(each.get("text") if isinstance(each, dict) else each) for each in texts]
        if not (texts and all(map(str.strip, texts))):
            raise Unusable("empty prompt")
        fields.take("outputtokens")  # a file of prompts may have it
        fields.take("encodingformat")  # which changes only how the numbers are written
        own_keys = _own_settings(fields) if self._settings.own_sampling else {}
        query = query if query is None else as_text(query)
        asked = replace(self._shared, texts=tuple(texts), query=query, **own_keys)
        return "prompt" if name == "input" else name, Prompt(texts[0], payload=asked)


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _own_settings(fields: Fields) -> dict[str, Any]:
    found = {}
    for name in _OF_A_ROW:
        if (value := fields.take(plain(name))) not in (None, ""):
            try:  # leniently, since a table's cells are text
                found[name] = getattr(
                    PoolingSettings.model_validate({name: value}, strict=False), name
                )
            except ValidationError:
                raise Unusable(f"{name} is out of its range") from None
    return found


class PooledEncoder:
    """It counts a request's tokens. The engine is sent the texts, and makes its own of them."""

    def __init__(self, settings: WorkloadSettings, model: Checkpoint) -> None:
        self._tokenizer, self._settings = Tokenizer(model), settings
        self._recipe, self.notes = recipe_of(model.folder), set[str]()

    def request(self, prompt: Prompt, seed: int) -> Request:
        """Raises Unusable for a text that the model cannot take."""
        asked, limit = prompt.payload, self._recipe.limit
        assert asked
        most = asked.truncate_prompt_tokens
        most = limit if most == -1 else most and min(most, limit or most)
        if asked.dimensions and not (self._recipe.widths and asked.task.endswith("embed")):
            raise Unusable("dimensions, of a model whose vectors cannot be cut")
        # Tokenising megabytes only to count them would cost gigabytes.
        seen = limit and (limit + 1) * CHARACTERS_PER_TOKEN
        query = asked.query and asked.query[:seen]
        texts = [self._tokenizer.encode(text[:seen], after=query) for text in asked.texts]
        longest = max(map(len, texts))
        if not most or longest <= most:  # vLLM refuses a cut that lies past its own context
            most = None
        asked = replace(
            asked,
            truncate_prompt_tokens=most,
            truncation_side=asked.truncation_side if most else None,
        )
        if limit and (most or longest) > limit:
            raise Unusable(
                f"a text over the model's {limit:,} tokens, with no pooling.truncate_prompt_tokens"
            )
        if (wanted := self._settings.max_input_len) and (most or longest) > wanted:
            raise Unusable(f"prompt over workload.max_input_len = {wanted}")
        ids = [token for text in texts for token in text[:most]]
        return Request(prompt=ids, max_tokens=1, seed=seed, payload=asked, at_us=prompt.at_us)


def random_requests(settings: Settings, model: Checkpoint) -> Workload:
    """Returns requests whose texts, each with any query, have `input_len` tokens."""
    wanted, shared = settings.workload, settings.pooling.shared
    length, count = wanted.input_len or DEFAULT_LENGTH, settings.pooling.texts
    check_size(0, wanted.num_prompts * count * length, "--input-len", model)
    generator, tokenizer = random.Random(wanted.seed), Tokenizer(model)
    encoder, requests = PooledEncoder(wanted, model), []
    for _ in range(wanted.num_prompts):
        is_pair = shared.task == "rerank"
        query = words(generator, tokenizer, min(_QUERY, length // 4)) if is_pair else None
        left = length - len(tokenizer.encode("", after=query))
        texts = tuple(words(generator, tokenizer, left) for _ in range(count))
        prompt = Prompt("", payload=replace(shared, texts=texts, query=query))
        try:
            requests.append(encoder.request(prompt, generator.getrandbits(31)))
        except Unusable as reason:
            raise ModelUnfit(
                f"{model.name} cannot be asked for {reason}; lower --input-len, or change the "
                "keys of [pooling]."
            ) from None
    return Workload.of(requests, dataset="random")
