"""A model's thin twin: its tokenizer and vocabulary, on two narrow layers of random weights.

A forward pass then costs little, so that the sampler, the scheduler and the detokeniser are a large
share of a step, as they are on a fast GPU.
"""

import hashlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from abreast.model import tiny
from abreast.model.checkpoint import Checkpoint, find_checkpoint
from abreast.model.tokenizer import Tokenizer
from abreast.system.cache import made_once

_REVISION = "1"  # part of the cache folder's name: raise it with any change to the model
_TOKENIZER_FILES = ("tokeniz*", "special_tokens_map.json", "vocab.*", "merges.txt", "*.jinja")
_WIDTH, _HEAD = 64, 64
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


def thin_checkpoint(model: Checkpoint) -> Checkpoint:
    """Returns the twin, cached. Greedy, it repeats cycles of ids, so that drafts are accepted."""
    files = sorted({f for name in _TOKENIZER_FILES for f in model.folder.glob(name) if f.is_file()})
    digest = hashlib.sha256(f"{_REVISION} {tiny.REVISION} {model.vocab_size} {_TEMPLATE}".encode())
    for file in files:
        digest.update(file.read_bytes())

    def fill(folder: Path) -> None:
        for file in files:
            shutil.copyfile(file, folder / file.name)
        if files and "tools" not in (Tokenizer(model).template_source or ""):
            (folder / "chat_template.jinja").write_text(_TEMPLATE)
        config = tiny.CONFIG | {
            "vocab_size": model.vocab_size,
            "hidden_size": _WIDTH,
            "head_dim": _HEAD,
        }
        (folder / "config.json").write_text(json.dumps(config))
        weights = _weights(model.vocab_size)
        save_file(weights, str(folder / "model.safetensors"), metadata={"format": "pt"})

    name = f"{model.name} (thin)"
    folder = made_once("models", f"thin-{digest.hexdigest()[:16]}", fill, name)
    return replace(find_checkpoint(str(folder), Path()), name=name, revision=_REVISION)


def _weights(vocabulary: int) -> dict[str, np.ndarray]:
    embedding = np.random.RandomState(1).normal(size=(vocabulary, _WIDTH)).astype(np.float32)
    embedding /= embedding.std(axis=1, keepdims=True)
    ids = np.arange(vocabulary)
    before = np.minimum(ids - ids % _CYCLE + (ids - 1) % _CYCLE, vocabulary - 1)
    return tiny.random_weights(_WIDTH) | {
        "model.embed_tokens.weight": embedding * _EMBEDDING_SCALE,
        "lm_head.weight": embedding[before] * (_LEAD / _WIDTH),
    }
