"""Faults of vLLM on a CPU, shown without abreast. Each prints what should be, and what is.

VLLM_ENABLE_V1_MULTIPROCESSING=0 python vllm_cpu.py NAME
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import save_file
from vllm import LLM, SamplingParams
from vllm.lora.request import LoRARequest

NGRAM = {
    "method": "ngram",
    "num_speculative_tokens": 4,
    "prompt_lookup_min": 1,
    "prompt_lookup_max": 3,
}


def engine(**options):
    return LLM(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        dtype="float32",
        enforce_eager=True,
        max_model_len=128,
        kv_cache_memory_bytes=2**28,
        distributed_executor_backend="uni",
        **options,
    )


def texts(llm, prompts, params):
    try:
        return [done.outputs[0].text for done in llm.generate(prompts, params, use_tqdm=False)]
    except RuntimeError as error:
        return f"RuntimeError: {error}"


def seeded_chunk():
    llm = engine(max_num_batched_tokens=24, max_num_seqs=8)
    return "a text", texts(llm, "word " * 30, SamplingParams(seed=1, max_tokens=2))


def ngram_settings():
    """What V1's rejection sampler reads as the temperature of three drafted tokens."""
    engine(speculative_config=NGRAM)  # which puts the CPU's kernels in place
    from vllm.v1.sample.rejection_sampler import expand_batch_to_tokens

    return [0.5] * 3, expand_batch_to_tokens(torch.tensor([0.5]), torch.tensor([3]), 3).tolist()


def ngram_top_k():
    params = SamplingParams(top_k=3, seed=0, max_tokens=16)
    return "a text", texts(engine(speculative_config=NGRAM), "one two one two one", params)


def ngram_no_draft():
    """A request's first step has no draft to verify."""
    params = SamplingParams(top_k=3, seed=0, max_tokens=1)
    return "a text", texts(engine(speculative_config=NGRAM), "My favourite word is", params)


def seed_beside_greedy():
    llm, both = engine(), [SamplingParams(seed=1, max_tokens=4), SamplingParams(temperature=0)]
    return "one text", {texts(llm, ["My favourite word is"] * 2, both)[0] for _ in range(4)}


def stop_order():
    """The token " Paris" completes both, and "P" comes first."""
    params = SamplingParams(temperature=0, stop=["ris", "P"])
    return [" "], texts(engine(), "The capital of France is", params)


def no_adapter():
    """A request with no adapter, alone and then beside one that has a random one."""
    folder, layer = Path(tempfile.mkdtemp()), "base_model.model.model.layers.0.self_attn.o_proj"
    config = {"r": 8, "lora_alpha": 8, "target_modules": ["o_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    weights = {"A": torch.randn(8, 576), "B": torch.randn(576, 8)}
    named = {f"{layer}.lora_{name}.weight": each for name, each in weights.items()}
    save_file(named, folder / "adapter_model.safetensors")
    llm, prompt = engine(enable_lora=True), "The capital of France is"
    params, loras = SamplingParams(temperature=0), [None, LoRARequest("a", 1, str(folder))]
    alone = texts(llm, prompt, params)
    return alone, [llm.generate([prompt] * 2, params, lora_request=loras)[0].outputs[0].text]


def half_a_character():
    """The prompt's last token ends inside an emoji."""
    llm = engine()
    tokenizer = llm.get_tokenizer()
    prompt = tokenizer.encode("The secret word is tulip. 🦩")[:-1]
    params = SamplingParams(temperature=0, max_tokens=6)
    [done] = llm.generate({"prompt_token_ids": prompt}, params, use_tqdm=False)
    return repr(tokenizer.decode(done.outputs[0].token_ids)), repr(done.outputs[0].text)


if __name__ == "__main__":
    expected, actual = globals()[sys.argv[1]]()
    print(f"expected: {expected}\nactual:   {actual}")
