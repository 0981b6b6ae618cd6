"""Twins of the models that give vectors or scores, such as `twin:BertModel`."""

import json
import re
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, processors

from abreast.model import tiny
from abreast.model.checkpoint import Checkpoint, read_json
from abreast.model.twins.checkpoints import made_by_rule
from abreast.model.twins.names import Twin
from abreast.system.cache import made_once

_NAMES = re.compile(r"\w+((?<!LMHead)Model|For(Sequence|Token)Classification)")
_SEPARATOR = "<258>"
# RoBERTa counts positions from its padding's id, so that must be small and in no text.
_KEYS = {"pad_token_id": 1, "max_position_embeddings": 520, "is_matryoshka": True}
_TOKENIZER = {"pad_token": "</s>", "model_max_length": 512}
_NUDGE = 0.25  # of gains and biases
_MODULES = [
    {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"},
    {"idx": 1, "name": "1", "path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
    {"idx": 2, "name": "2", "path": "2_Dense", "type": "sentence_transformers.models.Dense"},
    {"idx": 3, "name": "3", "path": "3_Norm", "type": "sentence_transformers.models.Normalize"},
]


def is_pooling(architecture: str) -> bool:
    """Returns whether transformers has it as a bare model or as a classifier."""
    return bool(_NAMES.fullmatch(architecture)) and architecture in _classes()


def pooling_twin(twin: Twin) -> Checkpoint:
    """Returns it, cached. A bare model gets the files of sentence-transformers.

    Its key `pooling_mode` is the method in those, and `mean` if it is not given.
    """

    def fill(folder: Path) -> None:
        if twin.format:
            raise ValueError("a model that pools is not quantised")
        keys = _KEYS | twin.keys
        method = keys.pop("pooling_mode", "mean")
        _save_model(twin.architecture, keys, folder)
        config = read_json(folder / "config.json")
        _save_tokenizer(folder, has_types=config.get("type_vocab_size", 0) > 1)
        if twin.architecture.endswith("Model"):
            _save_modules(folder, str(method), config["hidden_size"])

    terms = [twin.architecture, twin.keys, Path(__file__).read_bytes()]
    return made_by_rule(str(twin), terms, fill)


@cache
def _classes() -> frozenset[str]:
    def fill(folder: Path) -> None:
        import transformers

        (folder / "names.json").write_text(
            json.dumps([*filter(_NAMES.fullmatch, dir(transformers))])
        )

    name = f"encoders-of-transformers-{metadata.version('transformers')}"
    return frozenset(json.loads((made_once("models", name, fill) / "names.json").read_bytes()))


def _save_model(architecture: str, keys: dict[str, object], folder: Path) -> None:
    import torch
    import transformers

    from abreast.model.twins.building import save_model
    from abreast.model.twins.shrinking import shrunk

    def draw(model: Any) -> None:
        for weight in model.parameters():  # none keeps a value at which it would do nothing
            noise = torch.randn_like(weight)
            is_matrix = weight.dim() > 1
            drawn = noise / weight.shape[-1] ** 0.5 if is_matrix else weight + _NUDGE * noise
            weight.copy_(drawn.bfloat16())

    kind = getattr(transformers, architecture)
    save_model(kind, partial(shrunk, kind.config_class, keys), draw, folder)


def _save_tokenizer(folder: Path, has_types: bool) -> None:
    tiny.write_tokenizer(folder)
    tokenizer, second = Tokenizer.from_file(str(folder / "tokenizer.json")), int(has_types)
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"<s> $A {_SEPARATOR}",
        pair=f"<s> $A {_SEPARATOR} $B:{second} {_SEPARATOR}:{second}",
        special_tokens=[(name, tokenizer.token_to_id(name)) for name in ("<s>", _SEPARATOR)],
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    inputs = ["input_ids", *(["token_type_ids"] if has_types else []), "attention_mask"]
    config = read_json(folder / "tokenizer_config.json") | {"model_input_names": inputs}
    (folder / "tokenizer_config.json").write_text(json.dumps(config | _TOKENIZER))


def _save_modules(folder: Path, method: str, width: int) -> None:
    import safetensors.torch
    import torch

    sizes = {"in_features": width, "out_features": width}
    dense = sizes | {"bias": True, "activation_function": "torch.nn.modules.linear.Identity"}
    pooling = {"word_embedding_dimension": width, "pooling_mode": method}
    for name, config in (("1_Pooling", pooling), ("2_Dense", dense)):
        (folder / name).mkdir()
        (folder / name / "config.json").write_text(json.dumps(config))
    drawn = torch.randn(width + 1, width, generator=torch.Generator().manual_seed(0)) / width**0.5
    weights = {"linear.weight": drawn[1:].clone(), "linear.bias": drawn[0].clone()}
    safetensors.torch.save_file(weights, folder / "2_Dense" / "model.safetensors")
    (folder / "modules.json").write_text(json.dumps(_MODULES))
