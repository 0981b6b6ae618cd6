"""The script a user would write: no abreast. Prints tokens/s for each line on standard input."""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any


def vllm_generate(job: dict[str, Any]) -> Callable[[], int]:
    from vllm import LLM, SamplingParams

    settings = {name: value for name, value in job["settings"].items() if name != "num_gpu_blocks"}
    llm = LLM(job["model"], **settings)
    prompts = [{"prompt_token_ids": prompt} for prompt in job["prompts"]]
    sampling = SamplingParams(
        temperature=0, max_tokens=job["output_len"], ignore_eos=True, detokenize=False
    )

    def generate() -> int:
        outputs = llm.generate(prompts, sampling, use_tqdm=False)
        return sum(len(output.outputs[0].token_ids) for output in outputs)

    return generate


def transformers_generate(job: dict[str, Any]) -> Callable[[], int]:
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(job["model"], dtype=job["settings"]["dtype"])
    model.to(job["device"]).generation_config.eos_token_id = None
    ids = torch.tensor(job["prompts"], device=job["device"])

    def generate() -> int:
        with torch.inference_mode():
            output = model.generate(
                ids, attention_mask=torch.ones_like(ids), max_new_tokens=job["output_len"]
            )
        return int(output.cpu().numel() - ids.numel())

    return generate


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # engines log to standard output
    job = json.loads(input())
    generate = {"vllm": vllm_generate, "transformers": transformers_generate}[job["engine"]](job)
    for _ in sys.stdin:
        began = time.perf_counter()
        tokens = generate()
        print(tokens / (time.perf_counter() - began), file=answers, flush=True)


if __name__ == "__main__":
    main()
