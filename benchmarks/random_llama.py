"""A Llama of a real size with random weights, for timing where no checkpoint can be had.

python benchmarks/random_llama.py 7b FOLDER TOKENIZER_FOLDER
"""

import shutil
import sys
from pathlib import Path

import torch
import transformers

# Width, MLP width, layers, heads and KV heads.
SHAPES = {"135m": (576, 1536, 30, 9, 3), "7b": (4096, 11008, 32, 32, 32)}


def main(size: str, folder: str, tokenizer: str) -> None:
    width, mlp, layers, heads, kv_heads = SHAPES[size]
    config = transformers.LlamaConfig(
        vocab_size=transformers.AutoConfig.from_pretrained(tokenizer).vocab_size,
        hidden_size=width,
        intermediate_size=mlp,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        max_position_embeddings=8192,
    )
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    for file in Path(tokenizer).glob("tokenizer*"):
        shutil.copy(file, folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
