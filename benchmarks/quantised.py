"""Writes copies of a model with rounded weights, and measures their KL divergence without abreast.

python benchmarks/quantised.py write FOLDER --bits 8 4 3
python benchmarks/quantised.py measure RESULT.json COPY

A copy keeps the model's layout and type, so that every engine loads it. `measure` takes the texts
from a comparison's result, and sums over the whole vocabulary.
"""

import argparse
import json
import shutil
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GROUP = 32  # weights that share a scale and a zero point


def rounded(weight: torch.Tensor, bits: int) -> torch.Tensor:
    """Returns each weight at the nearest of its group's levels."""
    groups = weight.float().view(-1, GROUP)
    low, high = groups.aminmax(dim=1, keepdim=True)
    step = (high - low).clamp(min=1e-12) / (2**bits - 1)
    return (((groups - low) / step).round() * step + low).view_as(weight).to(weight.dtype)


def write_copy(source: Path, folder: Path, bits: int) -> Path:
    """Rounds the layers' matrices, and leaves the embedding and the head as they are."""
    shutil.copytree(source, folder, dirs_exist_ok=True)
    weights = load_file(source / "model.safetensors")
    weights |= {name: rounded(w, bits) for name, w in weights.items() if "_proj.weight" in name}
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def whole_kl(texts: list[list[int]], original: Path | str, copy: Path | str) -> float:
    """Returns the mean over each token but a text's first."""
    models = [AutoModelForCausalLM.from_pretrained(m, dtype="float32") for m in (original, copy)]
    means = []
    for text in texts:
        with torch.inference_mode():
            p, q = (model(torch.tensor([text[:-1]])).logits[0].log_softmax(1) for model in models)
        means.append(float((p.exp() * (p - q)).sum(1).mean()))
    return sum(means) / len(means)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("write", "measure"))
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--bits", type=int, nargs="+", default=[8, 4, 3])
    asked = parser.parse_args()
    source = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"]))
    if asked.action == "write":
        for bits in asked.bits:
            print(write_copy(source, asked.paths[0] / f"{bits}-bit", bits))
    else:
        [fidelity] = json.loads(asked.paths[0].read_bytes())["fidelities"]
        print(f"{whole_kl(fidelity['texts'], source, asked.paths[1]):.4g}")


if __name__ == "__main__":
    main()
