"""What a model's own files say of how its tokens become a vector or a score."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_METHODS = {"cls_token": "cls", "mean_tokens": "mean", "lasttoken": "last"}
_LIMITS = {
    "config.json": "max_position_embeddings",
    "tokenizer_config.json": "model_max_length",
    "sentence_bert_config.json": "max_seq_length",
}
_BY_PROBLEM = {"regression": "identity", "multi_label_classification": "sigmoid"}
_NO_LIMIT = 2**20  # a tokenizer that knows of none gives 1e30


@dataclass(frozen=True)
class Recipe:
    """The steps after the last layer, as sentence-transformers and transformers define them."""

    method: str | None  # such as "mean"; None if the files do not say
    dense: tuple[Path, ...]  # the folders of the layers that follow the pooling
    normalises: bool
    activation: str  # of a classifier's logits: "identity", "sigmoid", "softmax" or another's name
    labels: int
    limit: int | None  # the most tokens in a text
    lowers: bool  # texts are put in lower case first
    separates: bool  # a pair is given to the tokenizer as one, and not as one text
    widths: tuple[int, ...]  # to which its vectors may be cut, if it was trained for that


def recipe_of(model: str | Path) -> Recipe:
    """Reads it from a model's folder. Raises ValueError or a LookupError for a damaged file."""
    folder = Path(model)
    config, modules = _read(folder / "config.json", {}), _read(folder / "modules.json", [])
    kinds = [(each["type"].rpartition(".")[2], folder / each["path"]) for each in modules]
    poolings = [_read(path / "config.json", {}) for kind, path in kinds if kind == "Pooling"]
    stated = (_read(folder / file, {}).get(key) for file, key in _LIMITS.items())
    labels = len(config.get("id2label") or ()) or config.get("num_labels", 2)
    halved = [config.get("hidden_size", 2) // 2] if config.get("is_matryoshka") else []
    return Recipe(
        method=_method(poolings[0]) if poolings else None,
        dense=tuple(path for kind, path in kinds if kind == "Dense"),
        normalises=not poolings or "Normalize" in dict(kinds),
        activation=_activation(config, labels),
        labels=labels,
        limit=min((n for n in stated if isinstance(n, int) and 0 < n < _NO_LIMIT), default=None),
        lowers=bool(_read(folder / "sentence_bert_config.json", {}).get("do_lower_case")),
        separates=config.get("use_pad_token", config.get("use_sep_token", True)),
        widths=tuple(config.get("matryoshka_dimensions") or halved),
    )


def _read(path: Path, missing: Any) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else missing


def _method(config: dict[str, Any]) -> str | None:
    """Older files have a flag for each method, and newer ones its name."""
    flags = (key for key, value in config.items() if key.startswith("pooling_") and value is True)
    names = config.get("pooling_mode") or [key.removeprefix("pooling_mode_") for key in flags]
    names = [names] if isinstance(names, str) else names
    return " and ".join(_METHODS.get(name, name) for name in names) or None


def _activation(config: dict[str, Any], labels: int) -> str:
    usual = "softmax" if labels > 1 else "sigmoid"
    if problem := config.get("problem_type"):
        return _BY_PROBLEM.get(problem, usual)
    named = config.get("sentence_transformers", {}).get("activation_fn")
    named = named or config.get("sbert_ce_default_activation_function")
    return str(named).rpartition(".")[2].lower() if named else usual
