import json

import pytest

from abreast.model.checkpoint import find_checkpoint
from gguf_file import write_gguf
from support import ROOT, SMOLLM, checks, invoke, program, stored

pytestmark = pytest.mark.engine


def serve_and_check(command, dtype, model, only):
    target = f"--target=openai,dtype={dtype},command={json.dumps(command)}"
    sizes = ("--dataset=chat", "--num-prompts=3", "--output-len=8", "--request-rate=20")
    both = '--set=matrix.options.openai.endpoint=["completions","chat"]'
    assert invoke("run", "serving", target, model, *sizes, both, "--output=r.json").exit_code == 0
    result = stored()
    assert [[output.count for output in t.outputs] for t in result.trials] == [[8] * 3] * 2
    assert result.trials[0].counters["prompt_tokens"] == result.cases[0].workload.prompt_tokens
    flags = (*(f"--only={name}" for name in only), "--output=r.json")
    assert invoke("check", target, model, *flags).exit_code == 0
    assert {checks(stored())[name, "openai"].status for name in only} == {"passed"}
    return result.launches[0].settings["dialect"]


def test_vllm_serve(vllm_target):
    python = f"{vllm_target.partition('@')[2]}/bin/python"
    command = [python, str(ROOT / "benchmarks/serve_cpu.py"), "{model}", "--port={port}"]
    only = ["logprobs", "penalties", "sampling", "stopping", "independent-samples"]
    assert serve_and_check(command, "float32", "--model=tiny", only) == "vllm"


def test_llama_server(tmp_path):
    """On a trained model: it answers 500 to output that is not UTF-8, as the tiny one's is not."""
    server = program("llama-server")
    file = write_gguf(find_checkpoint(SMOLLM, tmp_path).folder, tmp_path / "model.gguf")
    command = [server, "-m", str(file), "--host", "127.0.0.1", "--port", "{port}", "-c", "4096"]
    assert (
        serve_and_check(command, "float16", f"--model={SMOLLM}", ["logprobs", "stopping"])
        == "llamacpp"
    )
    file.unlink()
