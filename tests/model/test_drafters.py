import pytest

from abreast.errors import ModelUnfit
from abreast.model.twins.checkpoints import twin_checkpoint
from abreast.model.twins.names import Twin
from support import invoke, stored

pytestmark = pytest.mark.engine
_SLOW = pytest.mark.thorough


@pytest.mark.parametrize(
    "twin",
    [
        "LlamaForCausalLM+eagle",
        pytest.param("LlamaForCausalLM+eagle3", marks=_SLOW),
        pytest.param("LlamaForCausalLM+draft-model", marks=_SLOW),
        pytest.param("Glm4MoeForCausalLM+mtp", marks=_SLOW),
        pytest.param("DeepseekV3ForCausalLM+mtp+native-ops", marks=_SLOW),
    ],
)
def test_vllm_accepts_many_of_a_twins_drafts_and_rejects_others(vllm_target, twin):
    targets = f"--target={vllm_target},speculative_config=false", f"--target={vllm_target}"
    flags = "--input-len=8", "--num-prompts=4", "--output-len=32", "--repeats=1", "--output=r.json"
    assert invoke("run", *targets, f"--model=twin:{twin}", *flags).exit_code == 0
    plain, drafted = sorted(stored().trials, key=lambda trial: "drafts" in trial.counters)
    assert drafted.has_tokens_of(plain)
    assert 0.2 < drafted.counters["accepted_tokens"] / drafted.counters["draft_tokens"] < 0.9


def test_a_head_for_another_architecture_is_refused_with_its_cause():
    with pytest.raises(ModelUnfit, match="made only for LlamaForCausalLM"):
        twin_checkpoint(Twin.parse("twin:Qwen3ForCausalLM+eagle"))
