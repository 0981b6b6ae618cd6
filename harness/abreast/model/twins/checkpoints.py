"""Twins as checkpoints in the cache. Only making a new one needs torch and transformers."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from importlib import metadata
from pathlib import Path

from abreast.errors import ModelUnfit, one_line
from abreast.model import tiny
from abreast.model.checkpoint import Checkpoint, find_checkpoint
from abreast.model.twins.names import REFERENCE, Twin
from abreast.model.twins.shrinking import seeded_config
from abreast.system.cache import made_once


def twin_checkpoint(twin: Twin) -> Checkpoint:
    """Returns it, cached. Raises ModelUnfit if transformers cannot make it at a small size."""

    def fill(folder: Path) -> None:
        tiny.write_tokenizer(folder)
        if class_in_transformers(twin.architecture):
            from abreast.model.twins.building import save_twin

            save_twin(twin, folder)
        elif twin.format:
            raise ValueError("it lacks the architecture, so there are no weights to quantise")
        else:
            (folder / "config.json").write_text(json.dumps(seeded_config(twin)))

    return made_by_rule(str(twin), [twin.architecture, twin.keys, twin.format], fill)


def reference_of(twin: Checkpoint) -> Checkpoint:
    """Returns the weights that it stands for: its own, unless they have been rewritten."""
    folder = twin.folder / REFERENCE
    return replace(twin, folder=folder) if folder.is_dir() else twin


def made_by_rule(name: str, terms: object, fill: Callable[[Path], None]) -> Checkpoint:
    """Returns the model that `fill` makes. It is made anew if the terms or the rules change."""
    revision = hashlib.sha256(repr([_rules(), terms]).encode()).hexdigest()[:16]
    try:
        folder = made_once("models", f"twin-{revision}", fill, name)
    except OSError:
        raise
    except Exception as error:  # an architecture's own code may raise anything at these sizes
        cause = one_line(f"{type(error).__name__}: {error}", 200)
        raise ModelUnfit(
            f"transformers cannot make the model {name} ({cause}); set the keys that it needs, "
            "as in twin:ARCHITECTURE+KEY=VALUE."
        ) from error
    return replace(find_checkpoint(str(folder), Path()), name=name, revision=revision)


def class_in_transformers(architecture: str) -> str | None:
    """Returns the name under which transformers has it, which may differ in case."""
    return causal_models().get(architecture.lower())


@cache
def causal_models() -> dict[str, str]:
    """Returns the names of transformers' causal language models, by their lower case."""

    def fill(folder: Path) -> None:
        from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

        (folder / "names.json").write_text(
            json.dumps([*MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values()])
        )

    name = f"architectures-of-transformers-{metadata.version('transformers')}"
    names = json.loads((made_once("models", name, fill) / "names.json").read_bytes())
    return {each.lower(): each for each in names}


@cache
def _rules() -> list[object]:
    files = sorted(Path(__file__).parent.glob("[a-z]*.*"))
    return [metadata.version("transformers"), tiny.REVISION, *(f.read_bytes() for f in files)]
