import shutil
import subprocess
from pathlib import Path

import pytest

from abreast.model.checkpoint import find_checkpoint
from abreast.model.gguf_files import converted
from abreast.model.thin import thin_checkpoint
from repositories import Scratch
from support import SMALL, SMOLLM, all_written, checks, invoke, program, stored

pytestmark = pytest.mark.engine


def passes(target, model, only):
    flags = (*(f"--only={name}" for name in only), "--output=r.json")
    assert invoke("check", f"--target={target}", f"--model={model}", *flags).exit_code == 0
    assert {row.name for row in checks(stored()).values() if row.status == "passed"} == set(only)


def test_vllm_serve_passes_checks(vllm_target):
    only = ["logprobs", "penalties", "stopping", "independent-samples"]
    passes(vllm_target.replace("vllm", "vllm-serve", 1), "tiny", only)
    [launch] = stored().launches
    assert launch.version.startswith("0.32")
    assert launch.kv_capacity_tokens > 1000


def test_lines_are_traced_in_the_front_end_and_in_the_core(vllm_target, monkeypatch):
    monkeypatch.setattr("abreast.gate.evidence.Evidence._timing", lambda *_: None)
    environment = Path(vllm_target.partition("@")[2])
    repo = Scratch("vllm", next(environment.glob("lib/*/site-packages/vllm")))
    note = "        _ = 1\n"
    for file, line in (
        ("v1/engine/core.py", "        outputs, model_executed = self.step_fn()\n"),
        ("entrypoints/openai/chat_completion/serving.py", "        first_iteration = True\n"),
        ("entrypoints/openai/completion/serving.py", "        first_iteration = True\n"),
    ):
        repo.edit(file, line, line + note)
    sides = ("--baseline=vllm-serve@git:HEAD", "--candidate=vllm-serve@git:.", "--repo=repo")
    flags = ("--scenario=tool-call", "--set=gate.outputs=false", f"--base-env={environment}")
    invoke("compare", *sides, *flags, "--model=tiny", "--output=r.json")
    result = stored()
    assert (result.coverage.changed_lines, result.coverage.run_lines) == (3, 2)
    assert result.coverage.not_run[0].file.endswith("openai/completion/serving.py")
    assert result.work[0].counts["tool_calls"] == (2, 2)
    assert "Engine core initialization failed" not in all_written("r.logs")


def test_llama_server_passes_checks():
    """On a trained model: it answers 500 to output that is not UTF-8, as the tiny one's is not."""
    program("llama-server")
    passes("llama-server", SMOLLM, ["logprobs", "stopping", "chat-template"])


@pytest.mark.thorough
def test_a_quantised_file_is_set_beside_its_original():
    twin = thin_checkpoint(find_checkpoint(SMOLLM, Path()))
    shutil.copyfile(converted(twin, thin=True).gguf, "f32.gguf")
    quantise = [program("llama-quantize"), "f32.gguf", "q8.gguf", "Q8_0"]
    subprocess.run(quantise, check=True, capture_output=True)
    targets = [f"--target=llama-server,model={name}.gguf" for name in ("f32", "q8")]
    done = invoke("run", *targets, *SMALL, f"--model={twin.folder}", "--set=quality.tokens=1024")
    kl, agreement, _ = stored().summary.quality
    assert (done.exit_code, kl.target) == (0, "llama-server,model=q8.gguf")
    assert 0 < kl.candidate < 0.02
    assert agreement.candidate > 0.9
    assert "| Speed-up | mean KL divergence |" in " ".join(Path("r.md").read_text().split())
