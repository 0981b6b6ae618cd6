"""Twins of the models that take images, each with a processor and a chat template for them."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import tomli
from tokenizers import Tokenizer

from abreast.model import tiny
from abreast.model.checkpoint import Checkpoint, read_json
from abreast.model.twins.checkpoints import made_by_rule
from abreast.model.twins.names import Twin
from abreast.worker.twins import MARK

_TEMPLATE = """\
{% for message in messages %}<s>{{ message['role'] }}
{% if message['content'] is string %}{{ message['content'] }}{% else %}\
{% for part in message['content'] %}\
{% if part['type'] == 'image' %}PLACEHOLDER{% else %}{{ part['text'] }}{% endif %}\
{% endfor %}{% endif %}</s>{% endfor %}{% if add_generation_prompt %}<s>assistant
{% endif %}"""


@cache
def _tables() -> dict[str, Any]:
    return tomli.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def seeing_architectures() -> list[str]:
    """Returns those that have such a twin."""
    return list(_tables()["architectures"])


def vision_twin(twin: Twin) -> Checkpoint:
    """Returns it, cached. Its keys are those of its language model."""
    recipe = _tables()["architectures"][twin.architecture]

    def fill(folder: Path) -> None:
        if twin.format:
            raise ValueError("a model that takes images is not quantised")
        _save_model(twin, recipe, _save_tokenizer(recipe, folder), folder)
        images = _tables()["image_processor"] | recipe["image_processor"]
        (folder / "preprocessor_config.json").write_text(json.dumps(images))
        (folder / "processor_config.json").write_text(json.dumps(recipe["processor"]))
        template = _TEMPLATE.replace("PLACEHOLDER", recipe["placeholder"])
        (folder / "chat_template.jinja").write_text(template)

    return made_by_rule(str(twin), [twin.architecture, twin.keys, "vision"], fill)


def _save_tokenizer(recipe: dict[str, Any], folder: Path) -> dict[str, int]:
    """The byte tokenizer gives up its last spare ids. Returns the id of each token."""
    tiny.write_tokenizer(folder)
    special, words = list(recipe["tokens"].values()), recipe.get("words", [])
    stored = read_json(path := folder / "tokenizer.json")
    kept = list(stored["model"]["vocab"])[: -len(special) - len(words)]
    ids = stored["model"]["vocab"] = {t: i for i, t in enumerate([*kept, *words, *special])}
    tokenizer = Tokenizer.from_str(json.dumps(stored))
    tokenizer.add_tokens(words)
    tokenizer.add_special_tokens(special)
    tokenizer.save(str(path))
    config = read_json(path := folder / "tokenizer_config.json")
    del config["chat_template"]
    named = {"pad_token": "</s>", "extra_special_tokens": recipe["tokens"]}
    path.write_text(json.dumps(config | named))
    return ids


def _save_model(twin: Twin, recipe: dict[str, Any], ids: dict[str, int], folder: Path) -> None:
    import transformers

    from abreast.model.twins.building import save_model
    from abreast.model.twins.shrinking import shrunk
    from abreast.model.twins.weights import randomise

    kind = getattr(transformers, twin.architecture)

    def config() -> Any:
        text = shrunk(transformers.CONFIG_MAPPING[recipe["text"]], twin.keys)
        sight = _tables()["vision"] | recipe.get("vision", {})
        keys = recipe["config"] | {key: ids[token] for key, token in recipe["ids"].items()}
        keys |= {MARK: "stored", "tie_word_embeddings": text.tie_word_embeddings}
        return kind.config_class(text_config=text.to_dict(), vision_config=sight, **keys)

    save_model(kind, config, randomise, folder)
