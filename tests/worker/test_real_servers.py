import os
import signal
import subprocess

import pytest

from abreast.model.checkpoint import find_checkpoint
from abreast.worker.http.server import Address, is_ready
from gguf_file import write_gguf
from support import ROOT, SMOLLM, checks, free_port, invoke, program, stored, wait_until

pytestmark = pytest.mark.engine


def serve_and_check(command, dtype, model, only):
    """Started here, once for all three uses."""
    url = f"http://127.0.0.1:{(port := free_port())}/v1"
    with subprocess.Popen([*command, "--port", str(port)], start_new_session=True) as server:
        try:
            wait_until(lambda: server.poll() is not None or is_ready(Address.of(url)), 300)
            return drive(f"--target=openai@{url},dtype={dtype}", model, only)
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def drive(target, model, only):
    sizes = ("--dataset=chat", "--num-prompts=3", "--output-len=8", "--request-rate=20")
    sizes += ("--set=workload.input_scale=0.1", "--output=r.json")
    both = '--set=matrix.options.openai.endpoint=["completions","chat"]'
    assert invoke("run", "serving", target, model, *sizes, both).exit_code == 0
    result = stored()
    assert [[output.count for output in t.outputs] for t in result.trials] == [[8] * 3] * 2
    assert result.trials[0].counters["prompt_tokens"] == result.cases[0].workload.prompt_tokens
    flags = (*(f"--only={name}" for name in only), "--output=r.json")
    assert invoke("check", target, model, *flags).exit_code == 0
    assert {checks(stored())[name, "openai"].status for name in only} == {"passed"}
    return result.launches[0].settings["dialect"]


def test_vllm_serve(vllm_target, tiny):
    python = f"{vllm_target.partition('@')[2]}/bin/python"
    command = [python, str(ROOT / "benchmarks/serve_cpu.py"), tiny.folder]
    only = ["logprobs", "penalties", "stopping", "independent-samples"]
    assert serve_and_check(command, "float32", "--model=tiny", only) == "vllm"


def test_llama_server(tmp_path):
    """On a trained model: it answers 500 to output that is not UTF-8, as the tiny one's is not."""
    server = program("llama-server")
    file = write_gguf(find_checkpoint(SMOLLM, tmp_path).folder, tmp_path / "model.gguf")
    command = [server, "-m", str(file), "--host", "127.0.0.1", "-c", "4096"]
    assert (
        serve_and_check(command, "float16", f"--model={SMOLLM}", ["logprobs", "stopping"])
        == "llamacpp"
    )
    file.unlink()
