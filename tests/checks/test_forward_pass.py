"""`abreast check architectures`, on real engines."""

import pytest

from abreast.checks.forward_pass import ROUND_INPUTS
from support import invoke, stored

pytestmark = pytest.mark.engine


def check(target, twin):
    flags = (f"--target={target}", f"--model=twin:{twin}", "--output=r.json")
    return invoke("check", "architectures", *flags).exit_code


@pytest.mark.parametrize(
    ("twin", "fault", "exit_code"),
    [
        ("LlamaForCausalLM", None, 0),
        ("LlamaForCausalLM", "attention-scale-3-percent-high", 1),
        ("LlamaForCausalLM", "position-off-by-one-at-chunk", 1),
        ("LlamaForCausalLM+bfloat16", None, 0),
        ("LlamaForCausalLM+bfloat16", "position-off-by-one-at-chunk,max_num_batched_tokens=16", 1),
    ],
)
def test_a_planted_fault_fails(twin, fault, exit_code):
    assert check(f"builtin,fault={fault}" if fault else "builtin", twin) == exit_code


@pytest.mark.parametrize("precision", ROUND_INPUTS)
def test_a_planted_fault_fails_under_the_limit_of_a_format_that_rounds_inputs(
    precision, monkeypatch
):
    monkeypatch.setattr("abreast.checks.twins._precision", lambda *_: precision)
    fault = "chunk-blind-to-earlier-ones,max_num_batched_tokens=16"
    assert check(f"builtin,fault={fault}", "LlamaForCausalLM") == 1
    assert f"in {precision}, and rounding explains" in stored().findings[0].detail


def test_the_suite_has_a_case_for_each_twin(any_vllm, monkeypatch):
    names = [
        "Mamba2ForCausalLM",
        "HrmTextForCausalLM",
        "OrionForCausalLM",
        "DeepseekV32ForCausalLM",
    ]
    monkeypatch.setattr("abreast.commands.check_architectures.architectures_of", lambda _: names)
    only = {"traits": {"w8a8": {"format": "w8a8"}}, "panel": ["twin:Qwen3ForCausalLM"]}
    monkeypatch.setattr("abreast.commands.check_architectures.tables", lambda: only)
    done = invoke("check", "architectures", f"--target={any_vllm}", "--output=r.json")
    result = stored()
    assert [case.name for case in result.cases] == [each.case for each in result.findings]
    sparse, both_ways, hybrid, own, quantised = result.findings
    assert (sparse.status, sparse.needs) == ("skipped", "a CUDA GPU")
    assert both_ways.status == quantised.status == "passed"
    assert (own.status, own.needs) == ("skipped", None)  # transformers lacks it
    # Under emulation, the borrowed binaries are older than the release.
    assert "only with no-prefix-cache" in hybrid.detail or "another version" in hybrid.needs
    assert "PASS: of 5 twins" in done.output


def test_weights_that_the_engine_cannot_load_are_seeded_for_a_baseline_to_judge(newest_vllm):
    flags = (f"--target={newest_vllm}", f"--baseline={newest_vllm}", "--output=r.json")
    invoke("check", "architectures", "--model=twin:DoryForCausalLM", *flags)
    [found] = stored().findings
    assert found.status == "passed"
    assert "agree with the baseline's" in found.detail
    assert "runs only with seeded-weights, since otherwise it crashed" in found.detail
