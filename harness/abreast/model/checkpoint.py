"""Finding a model's files once, so that every target loads the very same ones."""

import contextlib
import json
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from abreast.errors import BadInput, MeasurementFailed, ModelUnfit, first_sentence
from abreast.model import tiny
from abreast.results.records import ImageModel
from abreast.system import machine
from abreast.system.cache import made_once
from abreast.system.dotted import flatten
from abreast.system.paths import user_path
from abreast.system.sealing import opened
from abreast.worker.engine import BadOption, Lora, Unavailable
from abreast.worker.fingerprint import fingerprint
from abreast.worker.http.address import Address, served_models
from abreast.worker.twins import MARK

CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
_EXPERTS_KEYS = ("num_experts", "num_local_experts", "n_routed_experts")
_NO_GENERATION = re.compile(
    r"((?<!LMHead)Model|MaskedLM|Classification|QuestionAnswering|PreTraining|MultipleChoice)$"
)
_SMALL_FILES = ["*.json", "*.txt", "*.jinja", "*.model", "*.py"]
# Repositories often hold the same weights again in other formats. The folders that are numbered
# are those of sentence-transformers, and say what follows its last layer.
_OTHER_COPIES = ["[!0-9]*/*", "[0-9][!_]*/*", "consolidated*"]


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    revision: str | None
    vocab_size: int
    context: int | None
    image: ImageModel | None = None
    decoder: Path | None = None  # the folder of an image model's
    gguf: Path | None = None  # the weights as llama.cpp takes them
    gguf_quantisation: str | None = None
    parameters: int | None = None  # where that is known without loading it
    loras: tuple[Lora, ...] = ()

    def fingerprint(self) -> str:
        """Returns a digest of the files that a user may change, which a revision does not have."""
        own = [] if self.revision else self.folder.iterdir()
        adapters = (file for lora in self.loras for file in Path(lora.folder).glob("adapter_*"))
        return fingerprint([*own, *adapters, *filter(None, [self.gguf])])


def find_checkpoint(
    name: str, relative_to: Path, weights: bool = True, revision: str | None = None
) -> Checkpoint:
    """Finds or fetches a model, without `weights` if no target loads them. Raises ModelUnfit."""
    local = relative_to / user_path(name)
    if revision and (name == "tiny" or local.is_dir()):
        raise ModelUnfit(
            f"the model {name} is not from the hub, and has no revisions; leave that out."
        )
    if name == "tiny":
        folder, revision = tiny.tiny_folder(), tiny.REVISION
    elif local.is_dir():
        folder, revision = local.absolute(), None
    elif local.exists() or name.startswith((".", "/", "~")):
        raise ModelUnfit(f"the model {name} is not a folder; name the one with its config.json.")
    else:
        folder = download(name, "model", weights, revision)
        revision = folder.name
    config = _text_config(folder)
    if not isinstance(config.get("vocab_size"), int):
        raise ModelUnfit(
            f"the model {name} has no config.json with a vocab_size; "
            "name a language model in Hugging Face's layout."
        )
    return Checkpoint(name, folder, revision, config["vocab_size"], _context(config))


def fetch_weights(checkpoint: Checkpoint) -> None:
    """Completes a model from the hub that no target has loaded. Raises ModelUnfit."""
    folder = checkpoint.folder
    is_whole = any(folder.glob("*.safetensors")) or any(folder.glob("pytorch_model*.bin"))
    if is_whole or checkpoint.revision != folder.name or checkpoint.revision == UNKNOWN:
        return
    config = _text_config(folder)
    width, layers = config.get("hidden_size", 0), config.get("num_hidden_layers", 0)
    experts = max([1, *(n for key, n in config.items() if key in _EXPERTS_KEYS and n)])
    inner = config.get("moe_intermediate_size") or config.get("intermediate_size") or 4 * width
    if 4 * layers * width * (2 * width + 3 * inner * experts) > machine.available_memory():
        raise ModelUnfit(
            f"The weights of {checkpoint.name} were not fetched, since they would not fit in this "
            "machine's memory in float32."
        )
    download(checkpoint.name, "model", revision=checkpoint.revision)


def read_json(path: Path) -> dict[str, Any]:
    """Reads one of a model's JSON files. A missing one is empty."""
    if not path.is_file():
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ModelUnfit(f"{path} is not a JSON object; fetch the model again.") from error


def sliding_window(checkpoint: Checkpoint) -> int | None:
    """Returns the length of the model's window, if some of its layers have one."""
    config = _text_config(checkpoint.folder)
    window = config.get("sliding_window") or config.get("attention_chunk_size")
    return window if isinstance(window, int) and config.get("use_sliding_window", True) else None


def architecture_of(checkpoint: Checkpoint) -> str | None:
    """Returns the first that its configuration names."""
    names = read_json(checkpoint.folder / "config.json").get("architectures")
    return str(names[0]) if isinstance(names, list) and names else None


def has_experts(checkpoint: Checkpoint) -> bool:
    """Returns whether a router chooses among experts in some of its layers."""
    keys = flatten(_text_config(checkpoint.folder))
    return any(value for key, value in keys.items() if key.endswith("_experts"))


def takes_images(checkpoint: Checkpoint) -> bool:
    """Returns whether its configuration has a part for them."""
    return "vision_config" in read_json(checkpoint.folder / "config.json")


def generates(checkpoint: Checkpoint) -> bool:
    """Returns False if its configuration names only encoders, bare models or other heads.

    A model that brings its own code may call its classes anything, and is left to the engine.
    """
    config = read_json(checkpoint.folder / "config.json")
    names = [] if config.get("auto_map") or MARK in config else config.get("architectures") or []
    return not names or not all(_NO_GENERATION.search(str(name)) for name in names)


def quantisation_of(checkpoint: Checkpoint) -> str | None:
    """Returns the method by which a model's weights are stored quantised, if they are."""
    config = read_json(checkpoint.folder / "config.json").get("quantization_config")
    method = str(config.get("quant_method", "quantised")) if isinstance(config, dict) else None
    return checkpoint.gguf_quantisation or method


def _text_config(folder: Path) -> dict[str, Any]:
    config = read_json(folder / "config.json")
    return config.get("text_config") or config


def _context(config: dict[str, Any]) -> int | None:
    length = next((config[key] for key in CONTEXT_KEYS if isinstance(config.get(key), int)), None)
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    # These kinds of scaling stretch the stated length; the others have already changed it.
    if length and rope.get("rope_type", rope.get("type")) in ("linear", "dynamic"):
        return int(length * (rope.get("factor") or 1))
    return length


def download(name: str, what: str, weights: bool = True, revision: str | None = None) -> Path:
    """Returns the folder of a "model" or an "adapter" from the hub. Raises ModelUnfit."""
    import huggingface_hub
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if not sys.stderr.isatty():
        disable_progress_bars()

    def fetch(*patterns: str) -> Path:
        return Path(
            huggingface_hub.snapshot_download(
                name,
                revision=revision,
                allow_patterns=[*_SMALL_FILES, *patterns],
                ignore_patterns=_OTHER_COPIES,
            )
        )

    try:
        if not weights:
            return fetch()
        folder = fetch("*.safetensors")
        return folder if any(folder.glob("*.safetensors")) else fetch("*_model*.bin")
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        reason, at = first_sentence(error), f" at {revision}" if revision else ""
        other = "--model tiny" if what == "model" else "--lora random:8"
        raise ModelUnfit(
            f"the {what} {name}{at} is not a folder and could not be fetched from Hugging Face "
            f"({reason}); check the name, set HF_TOKEN if it is gated, or try {other}."
        ) from error


UNKNOWN = "unknown"  # as a revision
_SAFE_IDS = 256  # every vocabulary has these


def served_checkpoint(
    options: Mapping[str, Any], weights: bool = False
) -> tuple[Checkpoint, list[str]]:
    """Returns the model that the server of these options lists, or a stand-in and a warning."""
    url = str(options["url"])
    try:
        model = [*served_models(Address.of(opened(url), options.get("ca"))), {"id": "default"}][0]
    except Unavailable as error:
        raise MeasurementFailed(f"Target openai@{url} {error}.") from None
    except BadOption as error:
        raise BadInput(f"Target openai@{url}: {error}.") from None
    name = str(model.get("root") or model["id"])
    if "/" in name:
        with contextlib.suppress(ModelUnfit, OSError):
            return find_checkpoint(name, Path(), weights), []

    def fill(folder: Path) -> None:
        (folder / "config.json").write_text(json.dumps({"vocab_size": _SAFE_IDS}))

    folder, context = made_once("models", UNKNOWN, fill), model.get("max_model_len")
    note = (
        f"The tokenizer of the server's model, {model['id']}, is not known, so prompts are random "
        f"ids below {_SAFE_IDS}; for text and for output checks, pass --model."
    )
    context = context if isinstance(context, int) else None
    return Checkpoint(model["id"], folder, UNKNOWN, _SAFE_IDS, context), [note]
