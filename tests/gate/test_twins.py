"""The gate on changes to the models of a real vLLM."""

from pathlib import Path

import pytest

from abreast.gate.budget import TimeLimit
from abreast.gate.change import change_of
from abreast.gate.decision import decide
from abreast.gate.sides import open_comparison
from abreast.gate.twins.step import check_twins
from abreast.recording.invocation import Invocation
from abreast.recording.recording import Recording
from scripts import assert_it_shows, first_script
from support import invoke, repeat, stored

pytestmark = pytest.mark.engine
LOGITS = "        return logits\n"
COLDER = LOGITS, "        return logits * 1.01\n"
LOADING = "\n    def load_weights(self, weights: Iterable[tuple[str, torch.Tensor]]) -> set[str]:\n"
# By architecture: a file, an edit, and what is to become of its twin.
EDITS = {
    "GPTJForCausalLM": ("gpt_j", COLDER, "broken"),
    "OrionForCausalLM": ("orion", COLDER, "broken"),  # transformers lacks it
    "ExaoneForCausalLM": (  # likewise, and its loading might make up for that
        "exaone",
        (LOGITS + LOADING, f"{COLDER[1]}{LOADING}        _ = 1\n"),
        "unknown",
    ),
    "SolarForCausalLM": ("solar", (LOGITS, f"        _ = 1\n{LOGITS}"), "held"),  # likewise
    "ApertusForCausalLM": ("apertus", (LOGITS, f"        _ = 1\n{LOGITS}"), "excused"),
    "BloomForCausalLM": ("bloom", COLDER, "broken"),  # though the baseline is off too
    "Cohere2ForCausalLM": (
        "commandr",
        ("config.sliding_window + 1", "config.sliding_window"),
        "held",
    ),
    "MixtralForCausalLM": ("mixtral", (LOGITS, "        return logit\n"), "broken"),
    "Mamba2ForCausalLM": (  # its error reads like a lack, and the baseline needs a concession
        "mamba2",
        ("config.expand * config", "config.expansion * config"),
        "broken",
    ),
    "JambaForCausalLM": ("jamba", (LOGITS, f"        _ = 1\n{LOGITS}"), "unknown"),
    "Qwen3ForCausalLM+attention_bias=true": (
        "qwen3",
        ('qkv_bias=getattr(config, "attention_bias", False)', "qkv_bias=False"),
        "broken",
    ),
}


def test_each_twin_is_judged_on_both_sides(vllm_clone):
    for file, edit, _ in EDITS.values():
        vllm_clone.edit(f"model_executor/models/{file}.py", *edit)
    call = Invocation("compare", "suite.toml", {"gate.fail_fast": False}, Path("r.json"))
    with Recording("compare", call, decide) as recording:
        plan, _ = open_comparison(call, recording, limit := TimeLimit(None))
        check_twins(plan, change_of(plan), recording, limit)
    result = stored()
    found = {o.scenario.removeprefix("twin:"): o for o in result.summary.obligations}
    assert {name: found[name].state for name in EDITS} == {n: e[2] for n, e in EDITS.items()}
    assert found["Qwen3ForCausalLM"].state == found["CohereForCausalLM"].state == "held"
    assert "needs the kernel selective_scan_fwd" in found["JambaForCausalLM"].reason
    assert "the baseline runs it, but it crashed (NameError" in found["MixtralForCausalLM"].reason
    assert [each.case for each in result.findings if each.is_fix] == ["twin:Cohere2ForCausalLM"]
    assert "A fix:" in Path("r.md").read_text()


@pytest.mark.thorough
def test_a_line_that_is_wrong_only_for_two_workers_fails(vllm_clone):
    vllm_clone.edit(
        "model_executor/layers/vocab_parallel_embedding.py",
        "index_f = rank * per_partition_vocab_size",
        "index_f = rank",
    )
    assert invoke("compare", "suite.toml", "--output=r.json").exit_code == 1
    # The two workers go on the first twin that ran the line.
    assert [each.case for each in stored().summary.failures] == [
        "twin:GptOssForCausalLM+two-workers"
    ]


def test_a_wrong_norm_fails_at_once_with_a_command_that_repeats_it(vllm_clone):
    vllm_clone.edit(
        "model_executor/models/qwen3.py", "self.k_norm(k_by_head)", "self.q_norm(k_by_head)"
    )
    assert invoke("compare", "suite.toml", "--output=r.json").exit_code == 1
    result = stored()
    [failure] = result.summary.failures
    assert (failure.case, result.coverage.run_lines, result.trials) == (
        "twin:Qwen3ForCausalLM",
        1,
        [],
    )
    assert repeat(failure.evidence.command).exit_code == 1
    [finding] = (each for each in result.findings if each.status == "failed")
    assert finding.layer.startswith("model.layers.0.self_attn.")
    assert finding.layer in Path("r.md").read_text().partition("<details>")[0]
    assert_it_shows(vllm_clone, first_script(result))


V2_POSITIONS = "v1/worker/gpu/input_batch.py", "pos = num_computed_tokens + block"


def test_a_fault_in_the_runner_of_gpus_is_found_on_a_build_for_cpus(vllm_clone):
    vllm_clone.edit(*V2_POSITIONS, f"{V2_POSITIONS[1]} + (query_len == 1)")
    assert invoke("compare", "suite.toml", "--output=r.json").exit_code == 1
    assert [each.case for each in stored().summary.failures] == ["twin:Qwen3ForCausalLM+v2-runner"]


@pytest.mark.thorough
def test_a_line_that_only_an_interpreter_has_run_earns_no_pass(vllm_clone):
    vllm_clone.edit(*V2_POSITIONS, "pos = block + num_computed_tokens")
    assert invoke("compare", "suite.toml", "--output=r.json").exit_code == 4
    summary = stored().summary
    assert ([each.name for each in summary.that_are("unknown")], summary.emulated) == (
        ["speed"],
        False,
    )
