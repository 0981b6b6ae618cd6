"""GGUF files for llama.cpp: what a user's file holds, and writing one of a plain Llama."""

import hashlib
import json
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from abreast.errors import ModelUnfit, one_line
from abreast.model.checkpoint import Checkpoint, read_json
from abreast.model.tokenizer import UNFINISHED, Tokenizer, Vocabulary
from abreast.system import machine
from abreast.system.cache import made_once

_REVISION = 1  # part of a cache folder's name: raise it with any change to what is written
_UNQUANTISED = ("F32", "F16", "BF16")
_NORMAL, _CONTROL, _UNUSED = 1, 3, 5  # kinds of tokens
# llama.cpp's name for each way of splitting text, by the steps of the tokenizer's own.
_SPLITS = {("ByteLevel",): "gpt-2", ("Digits", "ByteLevel"): "smollm"}


def is_gguf(name: str) -> bool:
    """Returns whether a model is named as such a file."""
    return name.lower().endswith(".gguf")


def gguf_copy(name: str, path: Path, original: Checkpoint) -> Checkpoint:
    """Returns the original with this file for its weights. Raises ModelUnfit if it is no copy."""
    fields = _fields(path.resolve())
    listed, ours = fields.get("tokenizer.ggml.tokens", []), Tokenizer(original).tokens() or {}
    # A converter may respell special tokens, and pads the list.
    same = sum(index < len(listed) and listed[index] == token for token, index in ours.items())
    if not ours or same < 0.95 * len(ours):
        raise ModelUnfit(
            f"the file {name} has another vocabulary than {original.name}, so they cannot be "
            "given the same tokens; name the model that it was made from with --model."
        )
    kind = fields["kind"]
    quantised = None if kind in _UNQUANTISED else kind
    return replace(original, name=name, gguf=path.resolve(), gguf_quantisation=quantised)


def converted(
    model: Checkpoint, tokenizer_of: Path | None = None, thin: bool = False
) -> Checkpoint:
    """Returns a model with a cached file. Raises ModelUnfit unless it is a Llama.

    Its tokenizer is that of the file `tokenizer_of`, if there is one. As for any engine, the
    weights are in float32 on a CPU, and otherwise in 16 bits.
    """
    is_half = bool(machine.gpus())
    files = [*sorted(model.folder.glob("*.*")), *filter(None, [tokenizer_of])]
    state = [(str(file), file.stat().st_mtime_ns) for file in files if file.name[0] != "."]
    key = hashlib.sha256(repr([_REVISION, thin, is_half, state]).encode()).hexdigest()[:16]

    def fill(folder: Path) -> None:
        tokenizer = _fields(tokenizer_of) if tokenizer_of else _tokenizer_fields(model)
        tokenizer = _of_the_twin(tokenizer, model) if thin else tokenizer
        _write(model, folder / "model.gguf", tokenizer, is_half)

    folder = made_once("models", f"gguf-{key}", fill, f"{model.name} as GGUF")
    return replace(model, gguf=folder / "model.gguf")


@cache
def _fields(path: Path) -> dict[str, Any]:
    """Its tokenizer's, and its `kind` of weights. Reading them takes seconds, so they are kept."""

    def fill(folder: Path) -> None:
        import gguf

        fields = gguf.GGUFReader(path).fields
        kept = {name: each.contents() for name, each in fields.items() if "tokenizer." in name}
        kind = gguf.LlamaFileType(
            fields["general.file_type"].contents() if "general.file_type" in fields else 0
        )
        kept["kind"] = kind.name.partition("_")[2]
        (folder / "fields.json").write_text(json.dumps(kept))

    try:
        state = repr([str(path), path.stat().st_size, path.stat().st_mtime_ns])
        name = f"gguf-fields-{hashlib.sha256(state.encode()).hexdigest()[:16]}"
        return read_json(
            made_once("models", name, fill, f"tokenizer of {path.name}") / "fields.json"
        )
    except (OSError, ValueError, LookupError) as error:
        cause = one_line(getattr(error, "strerror", None) or error, 80)
        raise ModelUnfit(f"{path} is no readable GGUF file ({cause}); check the path.") from None


def _unconvertible(model: Checkpoint) -> ModelUnfit:
    return ModelUnfit(
        f"abreast cannot write {model.name} as GGUF; convert it with llama.cpp's "
        "convert_hf_to_gguf.py, and add model=FILE.gguf to the target."
    )


def _tokenizer_fields(model: Checkpoint) -> dict[str, Any]:
    stored, tokenizer = read_json(model.folder / "tokenizer.json"), Tokenizer(model)
    split = stored.get("pre_tokenizer") or {}
    steps = tuple(step.get("type") for step in split.get("pretokenizers", [split]))
    if steps not in _SPLITS or stored["model"].get("type") != "BPE":
        raise _unconvertible(model)
    names = {index: token for token, index in (tokenizer.tokens() or {}).items()}
    config, special = read_json(model.folder / "config.json"), tokenizer.special_ids()
    merges = [m if isinstance(m, str) else " ".join(m) for m in stored["model"]["merges"]]
    fields = {
        "model": "gpt2",
        "pre": _SPLITS[steps],
        "tokens": [names.get(index, f"[PAD{index}]") for index in range(model.vocab_size)],
        "token_type": [_CONTROL if i in special else _NORMAL for i in range(model.vocab_size)],
        "merges": merges or ["<s> </s>"],  # it wants at least one
        "add_bos_token": bool(tokenizer.encode("")),
        "bos_token_id": config.get("bos_token_id"),
        "eos_token_id": min(Vocabulary(model).eos_ids, default=None),
    }
    named = {f"tokenizer.ggml.{name}": value for name, value in fields.items()}
    return named | {"tokenizer.chat_template": tokenizer.template_source}


def _of_the_twin(fields: dict[str, Any], model: Checkpoint) -> dict[str, Any]:
    """Random weights draw parts of characters, and llama-server fails text that is not UTF-8."""
    decode, kinds = Tokenizer(model).decode, fields["tokenizer.ggml.token_type"]
    silent = [
        _UNUSED if UNFINISHED in decode([index]) else kind for index, kind in enumerate(kinds)
    ]
    template = Tokenizer(model).template_source
    return fields | {"tokenizer.ggml.token_type": silent, "tokenizer.chat_template": template}


def _write(model: Checkpoint, path: Path, tokenizer: dict[str, Any], is_half: bool) -> None:
    import gguf
    from safetensors.torch import load_file

    config, shards = (
        read_json(model.folder / "config.json"),
        list(model.folder.glob("*.safetensors")),
    )
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    is_plain = rope.get("rope_type", rope.get("type", "default")) == "default"
    if (
        config.get("model_type") != "llama"
        or "quantization_config" in config
        or not (is_plain and shards)
    ):
        raise _unconvertible(model)
    heads = config["num_attention_heads"]
    kv_heads = config.get("num_key_value_heads") or heads
    width = config.get("head_dim") or config["hidden_size"] // heads
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType["MOSTLY_F16" if is_half else "ALL_F32"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_key_length(width)
    writer.add_value_length(width)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base((config | rope).get("rope_theta", 10_000.0))
    adders: dict[type, Any] = {str: writer.add_string, list: writer.add_array}
    adders |= {bool: writer.add_bool, int: writer.add_uint32}
    for name, value in tokenizer.items():
        if name.startswith("tokenizer.") and value is not None:
            adders[type(value)](name, value)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in (pair for shard in shards for pair in load_file(shard).items()):
        # llama.cpp rotates neighbours, where transformers rotates the two halves of a head.
        if count := {"q_proj": heads, "k_proj": kv_heads}.get(name.split(".")[-2]):
            weight = weight.unflatten(0, (count, 2, -1)).transpose(1, 2).flatten(0, 2)
        stored = weight.half() if is_half and weight.ndim > 1 else weight.float()
        writer.add_tensor(str(names.get_name(name, [".weight", ".bias"])), stored.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
