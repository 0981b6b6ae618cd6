"""`abreast check architectures`, on real engines."""

import pytest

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
