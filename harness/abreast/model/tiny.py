"""`--model tiny`: a random-weight Llama with a byte tokenizer, made with no download."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from abreast.system.cache import made_once

# Part of the cache folder's name: raise it with any change to the model.
REVISION = "1"

_HIDDEN, _MLP, _LAYERS, _HEAD, _HEADS, _KV_HEADS = 256, 512, 2, 64, 4, 2
_SPECIAL = ["<s>", "</s>"]
_VOCABULARY = 512
CONFIG: dict[str, Any] = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": _HIDDEN,
    "intermediate_size": _MLP,
    "num_hidden_layers": _LAYERS,
    "num_attention_heads": _HEADS,
    "num_key_value_heads": _KV_HEADS,
    "vocab_size": _VOCABULARY,
    "max_position_embeddings": 8192,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "tie_word_embeddings": False,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "torch_dtype": "float32",
}
_TOKENIZER_CONFIG = {
    "tokenizer_class": "PreTrainedTokenizerFast",
    "bos_token": "<s>",
    "eos_token": "</s>",
    "chat_template": (
        "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
        "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
    ),
}


def tiny_folder() -> Path:
    """Returns the checkpoint, which is made in the cache."""

    def fill(folder: Path) -> None:
        (folder / "config.json").write_text(json.dumps(CONFIG))
        write_tokenizer(folder)
        save_file(random_weights(), str(folder / "model.safetensors"), metadata={"format": "pt"})

    return made_once("models", f"tiny-{REVISION}", fill, "tiny")


def write_tokenizer(folder: Path) -> None:
    """Gives a model of 512 tokens the byte tokenizer."""
    (folder / "tokenizer_config.json").write_text(json.dumps(_TOKENIZER_CONFIG))
    _tokenizer().save(str(folder / "tokenizer.json"))


def _tokenizer() -> Tokenizer:
    tokens = _SPECIAL + sorted(pre_tokenizers.ByteLevel.alphabet())
    tokens += [f"<{index}>" for index in range(len(tokens), _VOCABULARY)]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(_SPECIAL)
    return tokenizer


def random_weights(hidden: int = _HIDDEN) -> dict[str, np.ndarray]:
    """Returns the same tensors on every machine. The heads keep their size at any width."""
    generator = np.random.RandomState(0)  # its stream is frozen across numpy releases

    def matrix(rows: int, columns: int) -> np.ndarray:
        # Large enough that attention matters, so that a wrong mask or position shows.
        return generator.normal(0, 1.5 / columns**0.5, (rows, columns)).astype(np.float32)

    weights = {
        "model.embed_tokens.weight": matrix(_VOCABULARY, hidden),
        "model.norm.weight": np.ones(hidden, np.float32),
        "lm_head.weight": matrix(_VOCABULARY, hidden),
    }
    for index in range(_LAYERS):
        layer = {
            "input_layernorm": np.ones(hidden, np.float32),
            "post_attention_layernorm": np.ones(hidden, np.float32),
            "self_attn.q_proj": matrix(_HEADS * _HEAD, hidden),
            "self_attn.k_proj": matrix(_KV_HEADS * _HEAD, hidden),
            "self_attn.v_proj": matrix(_KV_HEADS * _HEAD, hidden),
            "self_attn.o_proj": matrix(hidden, _HEADS * _HEAD),
            "mlp.gate_proj": matrix(_MLP, hidden),
            "mlp.up_proj": matrix(_MLP, hidden),
            "mlp.down_proj": matrix(hidden, _MLP),
        }
        weights |= {f"model.layers.{index}.{name}.weight": w for name, w in layer.items()}
    return weights
