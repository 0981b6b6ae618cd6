"""Faults in vLLM's layers on a CPU, shown without abreast. Each prints what should be, and what is.

python vllm_layers.py NAME
"""

import sys

import torch
from vllm.config import VllmConfig, set_current_vllm_config


def rotary_by_head():
    """The kernel is given a query as [tokens, heads, size], which MLA and LFM2 do."""
    from vllm.model_executor.layers.rotary_embedding import get_rope

    rope, positions = get_rope(64, 16, dtype=torch.float32), torch.arange(3)
    query = torch.randn(3, 4, 64)
    right, _ = rope.forward_native(positions, query.clone(), query.clone())
    given, _ = rope.forward_cpu(positions, query.clone(), query.clone())
    return "an error of about 1e-7", (given - right).abs().max().item()


def router_bias():
    """The bias favours the last of four experts, which are in no groups."""
    from vllm.model_executor.layers.fused_moe.router.cpu_router import select_experts

    logits, bias = torch.tensor([[1.0, 0, 0, 0]]), torch.tensor([0, 0, 0, 9.0])
    _, chosen = select_experts(logits, logits, 1, False, True, e_score_correction_bias=bias)
    return [[3]], chosen.tolist()


def xielu_precision():
    """Its parameters stay in bfloat16, whatever the model's type."""
    from vllm.model_executor.layers.activation import XIELU

    ones = torch.ones(1)
    return XIELU(dtype=torch.float32).forward_native(ones).item(), XIELU().forward_native(
        ones
    ).item()


if __name__ == "__main__":
    with set_current_vllm_config(VllmConfig()):
        expected, actual = globals()[sys.argv[1]]()
    print(f"expected: {expected}\nactual:   {actual}")
