"""Vectors and scores from transformers, for its adapter and as the reference."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers
from torch import Tensor

from ...engine import PAYLOAD
from .payload import SETTINGS, Pooling
from .recipe import recipe_of

FEATURES = frozenset({PAYLOAD, SETTINGS})
Encoded = dict[str, list[int]]  # one text or pair, as the tokenizer gives it
_CLASSES = {
    "classify": "AutoModelForSequenceClassification",
    "token_classify": "AutoModelForTokenClassification",
}


class Pooler:
    """A model with its tokenizer, for one of the engine's tasks."""

    def __init__(self, folder: str, task: str, method: str, device: str, **loading: Any) -> None:
        """`method` is in the place of the model's own, if it is not empty."""
        self._recipe, self._task = recipe_of(folder), task
        self._method = method or self._recipe.method
        trusted = {"trust_remote_code": bool(loading.get("trust_remote_code"))}  # or it would ask
        self._tokenizer = tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **trusted)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        kind = getattr(transformers, _CLASSES.get(task, "AutoModel"))
        loading = {"use_kernels": False} | loading | trusted
        self.model = model = kind.from_pretrained(folder, **loading).to(device).eval()
        model.config.use_cache = False
        if getattr(model.config, "pad_token_id", None) is None:
            model.config.pad_token_id = tokenizer.pad_token_id
        dense = torch.nn.Sequential(*map(_dense_layer, self._recipe.dense))
        self._dense = dense.to(model.device, model.dtype)

    def answers(self, waiting: Mapping[int, Pooling], batch_size: int) -> dict[int, list[Tensor]]:
        """Runs all the texts in batches of like length, as sentence-transformers does."""
        texts = [(key, text) for key, each in waiting.items() for text in self.encoded(each)]
        order = sorted(range(len(texts)), key=lambda place: -len(texts[place][1]["input_ids"]))
        raw: dict[int, Tensor] = {}
        found: dict[int, list[Tensor]] = {key: [] for key in waiting}
        with torch.inference_mode():
            for start in range(0, len(order), batch_size):
                places = order[start : start + batch_size]
                raw.update(zip(places, self.raw([texts[n][1] for n in places]), strict=True))
            for place, (key, _) in enumerate(texts):
                found[key].append(self.finished(raw[place], waiting[key]).cpu())
        return found

    def encoded(self, asked: Pooling) -> list[Encoded]:
        """Returns each text's tokens. A cut at a named side spares no special token, as in vLLM."""
        texts, query, most = list(asked.texts), asked.query, asked.truncate_prompt_tokens
        if self._recipe.lowers:
            texts, query = [text.lower() for text in texts], query and query.lower()
        if query is not None and self._recipe.separates:
            given = [[query] * len(texts), texts]
        else:
            given = [[(query or "") + text for text in texts]]
        own = {"truncation": True, "max_length": most} if most and not asked.truncation_side else {}
        columns = self._tokenizer(*given, **own)
        kept = slice(-most, None) if most and asked.truncation_side == "left" else slice(most)
        return [{key: rows[n][kept] for key, rows in columns.items()} for n in range(len(texts))]

    def raw(self, texts: Sequence[Encoded]) -> list[Tensor]:
        """Returns the vector or the logits of each, or of each of its tokens, from one pass."""
        inputs = self._tokenizer.pad(list(texts), padding_side="right", return_tensors="pt")
        output = self.model(**inputs.to(self.model.device))
        if self._task == "classify":
            return list(output.logits)
        states = output.logits if self._task == "token_classify" else output.last_hidden_state
        own = [rows[: len(text["input_ids"])] for rows, text in zip(states, texts, strict=True)]
        if self._task == "embed":
            return list(self._dense(torch.stack(list(map(self._pooled, own)))))
        return own if self._task == "token_classify" else list(map(self._dense, own))

    def finished(self, raw: Tensor, asked: Pooling) -> Tensor:
        """Returns it cut to the width that is asked for, and normalised or activated."""
        if self._task.endswith("embed"):
            is_on = (
                self._recipe.normalises if asked.use_activation is None else asked.use_activation
            )
            cut = raw[..., : asked.dimensions]
            return torch.nn.functional.normalize(cut, dim=-1) if is_on else cut
        if asked.use_activation is False or self._recipe.activation == "identity":
            return raw
        name = self._recipe.activation
        return raw.softmax(-1) if name == "softmax" else getattr(torch.nn.functional, name)(raw)

    def judged(self, text: Encoded, asked: Pooling) -> dict[str, Any]:
        """Returns its numbers before and after they are finished.

        The `gain` is the most by which that last step magnifies an error.
        """
        [raw] = self.raw([text])
        values, cut = self.finished(raw, asked), raw[..., : asked.dimensions]
        is_normalised = self._task.endswith("embed") and not values.equal(cut)
        gain = 1 / cut.norm(dim=-1).min().item() if is_normalised else 1
        return {"raw": raw.flatten().tolist(), "values": values.flatten().tolist(), "gain": gain}

    def _pooled(self, states: Tensor) -> Tensor:
        return (
            states.mean(0) if self._method == "mean" else states[0 if self._method == "cls" else -1]
        )


def load(folder: str, terms: Mapping[str, Any], device: str, **loading: Any) -> Pooler:
    """Returns the model for the task and the method that `terms` name."""
    return Pooler(folder, terms["task"], terms["method"], device, **loading)


def reference(loaded: Pooler, asked: Sequence[Pooling]) -> Iterator[list[dict[str, Any]]]:
    """Yields what is known of each text of each request. Each text runs alone."""
    return ([loaded.judged(text, each) for text in loaded.encoded(each)] for each in asked)


def _dense_layer(folder: Path) -> Any:
    config = json.loads((folder / "config.json").read_bytes())
    linear = torch.nn.Linear(config["in_features"], config["out_features"], config["bias"])
    stored = safetensors.torch.load_file(folder / "model.safetensors")
    linear.load_state_dict({name.removeprefix("linear."): each for name, each in stored.items()})
    activation = getattr(torch.nn, config["activation_function"].rpartition(".")[2])
    return torch.nn.Sequential(linear, activation())
