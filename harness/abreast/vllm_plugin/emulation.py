"""Runs vLLM's GPU model runner on a CPU, under Triton's interpreter: for outputs, never for speed.

targets/releases.py copies this file into such an environment, so it imports nothing of abreast.
"""

import ast
import os
from functools import cache
from typing import Any

_RANGES = ("range", "tl.range")


def choose_cpu() -> None:
    """Sets the variables that vLLM and Triton read on import. It runs as Python starts."""
    os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="", VLLM_TARGET_DEVICE="cpu")


@cache
def behave_as_on_a_gpu() -> None:
    """Removes the known differences. vLLM calls it, as a plug-in, in each of its processes."""
    import torch
    from triton.runtime import interpreter
    from vllm.platforms.cpu import CpuPlatform

    interpreter.ASTTransformer.visit_For = _with_a_tensor_index
    _patch_once_a_launch(interpreter)
    torch.ops._C.cpu_topk_topp_exact = _top_k_top_p
    update = CpuPlatform.check_and_update_config.__func__

    def keeping_async_scheduling(platform: type, config: Any) -> None:
        wanted = config.scheduler_config.async_scheduling
        update(platform, config)
        config.scheduler_config.async_scheduling = wanted

    CpuPlatform.check_and_update_config = classmethod(keeping_async_scheduling)


def _top_k_top_p(logits: Any, k: Any, p: Any) -> None:
    """From 0.36, a CPU needs a kernel that the binaries lack. This is what older GPUs run."""
    from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_pytorch

    logits.copy_(apply_top_k_top_p_pytorch(logits, k, p))


def _with_a_tensor_index(transformer: ast.NodeTransformer, loop: ast.For) -> ast.For:
    """Triton's compiler makes a loop's index a tensor, and its interpreter leaves it an int."""
    transformer.generic_visit(loop)
    match loop:
        case ast.For(ast.Name(index), ast.Call(function)) if ast.unparse(function) in _RANGES:
            # The interpreter turns whatever is assigned into a tensor.
            [assignment] = ast.parse(f"{index} = {index}").body
            for node in ast.walk(assignment):
                ast.copy_location(node, loop.target)
            loop.body.insert(0, transformer.visit(assignment))
    return loop


def _patch_once_a_launch(interpreter: Any) -> None:
    """The interpreter patches its language anew at every inner call, which takes half its time."""
    patch, launch, patched = interpreter._patch_lang, interpreter.GridExecutor.__call__, set[int]()

    def patching(function: Any) -> Any:
        is_new = id(function.__globals__) not in patched
        patched.add(id(function.__globals__))
        return patch(function) if is_new else None

    def launching(*arguments: Any, **named: Any) -> Any:
        patched.clear()
        return launch(*arguments, **named)

    interpreter._patch_lang, interpreter.GridExecutor.__call__ = patching, launching
