"""Twins as transformers runs them."""

import json
from pathlib import Path

import pytest

from abreast.errors import ModelUnfit
from abreast.model.checkpoint import architecture_of, find_checkpoint, read_json
from abreast.model.sources import Published, ThinTwin
from abreast.model.twins.checkpoints import reference_of, twin_checkpoint
from abreast.model.twins.names import Twin
from abreast.worker.pretrained import language_model
from support import SMALL, invoke, stored

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.engine
IDS = torch.randint(2, 512, (1, 200), generator=torch.Generator().manual_seed(0))


def twin(name):
    return Published(f"twin:{name}", Path()).find()


def loaded(checkpoint):
    return language_model(str(checkpoint.folder)).eval().requires_grad_(False)


# With their own initialisation, the first three give one token all the probability.
@pytest.mark.parametrize("name", ["CohereForCausalLM", "OPTForCausalLM", "Gemma2ForCausalLM"])
def test_no_weight_is_neutral_and_no_token_is_certain(name):
    model = loaded(twin(name))
    assert [key for key, weight in model.named_parameters() if weight.std() < 0.02] == []
    assert 0.05 < model(IDS).logits.softmax(-1).amax(-1).mean() < 0.6


def test_a_twin_keeps_the_structure():
    config = read_json(twin("DeepseekV3ForCausalLM").folder / "config.json")
    assert config["kv_lora_rank"] == 512
    assert config["n_routed_experts"] > config["n_group"] > config["topk_group"] > 1
    assert config["n_shared_experts"] == config["first_k_dense_replace"] == 1
    for name in ("Gemma3ForCausalLM", "Qwen3NextForCausalLM"):
        config = read_json(twin(name).folder / "config.json")
        assert len(set(config["layer_types"])) == 2
        assert config.get("sliding_window", 0) < 50


def test_routing_is_uneven():
    logits = loaded(twin("Qwen3MoeForCausalLM"))(IDS, output_router_logits=True).router_logits[0]
    tokens = logits.topk(3).indices.flatten().bincount(minlength=8)
    assert tokens.max() > 1.5 * tokens.min() > 0


def test_keys_and_traits_reach_the_configuration():
    config = read_json(
        twin("Qwen3ForCausalLM+yarn+attention_bias=true+width=512").folder / "config.json"
    )
    assert (config["rope_parameters"]["rope_type"], config["attention_bias"]) == ("yarn", True)
    assert (config["hidden_size"], config["num_attention_heads"]) == (512, 8)


def unpacked(words):
    return ((words[..., None] >> torch.arange(0, 32, 4)) & 15).flatten(-2)


def spread(scales):
    return scales.float().repeat_interleave(64, dim=1)


def in_awq_order(codes):
    return codes.unflatten(1, (-1, 8))[..., [0, 4, 1, 5, 2, 6, 3, 7]].flatten(1)


READERS = {
    "gptq": lambda t: (
        (unpacked(t("qweight").T) - spread(unpacked(t("qzeros")).T + 1)) * spread(t("scales").T)
    ),
    "awq": lambda t: (
        (in_awq_order(unpacked(t("qweight"))).T - spread(in_awq_order(unpacked(t("qzeros"))).T))
        * spread(t("scales").T)
    ),
    "w4a16": lambda t: (unpacked(t("weight_packed")) - 8) * spread(t("weight_scale")),
    "w8a8": lambda t: t("weight") * t("weight_scale"),
    "fp8": lambda t: t("weight").float() * t("weight_scale"),
}


@pytest.mark.parametrize("form", READERS)
def test_a_quantised_twin_holds_exactly_the_weights_of_its_reference(form):
    from safetensors.torch import load_file

    model, layer = twin(f"Qwen3ForCausalLM+{form}"), "model.layers.1.mlp.down_proj"
    files = (model, reference_of(model), twin("Qwen3ForCausalLM"))
    packed, meant, plain = (load_file(each.folder / "model.safetensors") for each in files)
    weight = READERS[form](lambda part: packed[f"{layer}.{part}"])
    assert torch.equal(weight, meant[f"{layer}.weight"])
    assert 0 < (weight - plain[f"{layer}.weight"]).std() < 0.15 * weight.std()


@pytest.mark.parametrize(("name", "step"), [("Qwen3MoeForCausalLM", 1), ("Gemma2ForCausalLM", 0)])
def test_the_thin_twin_of_a_model_has_its_architecture_and_repeats_itself(name, step):
    config = read_json(twin(name).folder / "config.json") | {
        "vocab_size": 1000,
        "hidden_size": 4096,
    }
    Path("config.json").write_text(json.dumps(config))
    thin = ThinTwin(find_checkpoint(".", Path())).find()
    assert (architecture_of(thin), thin.vocab_size) == (name, 1000)
    logits = loaded(thin)(torch.tensor([[16, 17, 18]])).logits[0]
    assert logits.argmax(-1).tolist() == [16 + step, 17 + step, 18 + step]
    assert 5 < logits.amax(-1).mean() < 12


def test_a_model_that_transformers_lacks_gets_a_thin_llama_and_a_warning(tiny):
    config = read_json(tiny.folder / "config.json") | {"architectures": ["OwnForCausalLM"]}
    Path("config.json").write_text(json.dumps(config))
    flags = ("--model=.", "--set=thin_model=true", "--target=fake")
    assert invoke("run", *SMALL, *flags).exit_code == 0
    assert any("is a Llama, since" in warning for warning in stored().summary.warnings)


def tensors_of(name):
    from safetensors.torch import load_file

    made = twin(name)
    return (load_file(each.folder / "model.safetensors") for each in (made, reference_of(made)))


def test_experts_in_another_layout_are_the_same_weights():
    paired, plain = tensors_of("Qwen3MoeForCausalLM+paired-experts")
    expert = "model.layers.1.mlp.experts.5"
    assert paired[f"{expert}.gate_up_proj.weight"][128:].equal(plain[f"{expert}.up_proj.weight"])
    split, stacked = tensors_of("Llama4ForCausalLM+split-experts")
    experts = "model.layers.1.feed_forward.experts"
    assert split[f"{experts}.5.down_proj.weight"].equal(stacked[f"{experts}.down_proj"][5].T)
    assert f"{experts}.down_proj" not in split
    with pytest.raises(ModelUnfit, match="no experts that can be paired"):
        twin("Qwen3ForCausalLM+paired-experts")


def test_a_twin_that_would_be_quantised_only_in_part_is_refused():
    with pytest.raises(ModelUnfit, match=r"it has .*fc1"):
        twin_checkpoint(Twin("OPTForCausalLM").but("w8a8"))
