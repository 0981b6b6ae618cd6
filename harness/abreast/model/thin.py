"""A model's thin twin: its architecture and tokenizer, on a few narrow layers of random weights.

A forward pass then costs little, so that the sampler, the scheduler and the detokeniser are a large
share of a step, as they are on a fast GPU.
"""

import hashlib
import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from abreast.model import tiny
from abreast.model.checkpoint import (
    CONTEXT_KEYS,
    Checkpoint,
    architecture_of,
    find_checkpoint,
    read_json,
)
from abreast.model.tokenizer import Tokenizer
from abreast.model.twins.checkpoints import class_in_transformers, made_by_rule
from abreast.system.cache import made_once

_REVISION = "1"  # part of the cache folder's name: raise it with any change to the model
_TOKENIZER_FILES = ("tokeniz*", "special_tokens_map.json", "vocab.*", "merges.txt", "*.jinja")
_WIDTH, _HEAD = 64, 64
_WIDTH_OF_OTHERS = 128  # the least at which the rules for twins leave a model its KV heads
_CONTEXT = 8192
_OF_THE_FILES = ("quantization_config", "auto_map", "dtype", "torch_dtype")
_CYCLE = 8
_EMBEDDING_SCALE = 4  # so that the last token outweighs what the layers add
_LEAD = 10  # the likeliest token's logit; among 50,000 it is drawn about one time in eight
# For a model whose own template knows no tools, in the form that Hermes's parsers read.
_TEMPLATE = """\
{% if tools %}system
Call one of these in a <tool_call> tag: {{ tools | tojson }}
{% endif %}{% for message in messages %}{{ message.role }}
{{ message.content or "" }}{% for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}{{ eos_token }}
{% endfor %}{% if add_generation_prompt %}assistant
{% endif %}"""


def thin_checkpoint(model: Checkpoint, as_llama: bool = False) -> Checkpoint:
    """Returns the twin, cached. Greedy, it repeats cycles of ids, so that drafts are accepted.

    Raises ModelUnfit if transformers cannot make a small model of the architecture.
    """
    files = sorted({f for name in _TOKENIZER_FILES for f in model.folder.glob(name) if f.is_file()})
    digest = hashlib.sha256(f"{_REVISION} {tiny.REVISION} {model.vocab_size} {_TEMPLATE}".encode())
    for file in files:
        digest.update(file.read_bytes())
    name, original = f"{model.name} (thin)", read_json(model.folder / "config.json")
    is_llama = as_llama or architecture_of(model) in (None, *tiny.CONFIG["architectures"])

    def fill(folder: Path) -> None:
        for file in files:
            shutil.copyfile(file, folder / file.name)
        if files and "tools" not in (Tokenizer(model).template_source or ""):
            (folder / "chat_template.jinja").write_text(_TEMPLATE)
        if is_llama:
            _save_llama(model.vocab_size, folder)
        else:
            _save_alike(model, original, folder)

    if not is_llama:
        return made_by_rule(name, [digest.hexdigest(), original], fill)
    folder = made_once("models", f"thin-{digest.hexdigest()[:16]}", fill, name)
    return replace(find_checkpoint(str(folder), Path()), name=name, revision=_REVISION)


def _save_llama(vocabulary: int, folder: Path) -> None:
    """The commonest architecture is written without transformers, whose import takes seconds."""
    config = tiny.CONFIG | {"vocab_size": vocabulary, "hidden_size": _WIDTH, "head_dim": _HEAD}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(_weights(vocabulary), str(folder / "model.safetensors"), metadata={"format": "pt"})


def _save_alike(model: Checkpoint, original: dict[str, Any], folder: Path) -> None:
    architecture = str(architecture_of(model))
    if not class_in_transformers(architecture):
        raise ValueError(f"it has no text model {architecture}")
    import torch

    from abreast.model.twins.building import save_shrunk
    from abreast.model.twins.weights import make_cyclic

    keys = {"width": _WIDTH_OF_OTHERS, "vocab_size": model.vocab_size}
    keys |= {key: _CONTEXT for key in CONTEXT_KEYS if key in original}
    original = {key: value for key, value in original.items() if key not in _OF_THE_FILES}
    cyclic = partial(make_cyclic, before=torch.from_numpy(_before(model.vocab_size)), lead=_LEAD)
    save_shrunk(architecture, keys, original, cyclic, folder)


def _before(vocabulary: int) -> np.ndarray:
    """Returns for each token the one that comes before it in its cycle."""
    ids = np.arange(vocabulary)
    return np.minimum(ids - ids % _CYCLE + (ids - 1) % _CYCLE, vocabulary - 1)


def _weights(vocabulary: int) -> dict[str, np.ndarray]:
    embedding = np.random.RandomState(1).normal(size=(vocabulary, _WIDTH)).astype(np.float32)
    embedding /= embedding.std(axis=1, keepdims=True)
    return tiny.random_weights(_WIDTH) | {
        "model.embed_tokens.weight": embedding * _EMBEDDING_SCALE,
        "lm_head.weight": embedding[_before(vocabulary)] * (_LEAD / _WIDTH),
    }
