"""The reference model, on checkpoints that are not a plain causal language model."""

import json
import shutil
from pathlib import Path

import pytest

from support import invoke, stored

pytestmark = pytest.mark.engine

SHAPE = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
SHAPE |= {"num_attention_heads": 2, "num_key_value_heads": 2}
OWN_CODE = """
import transformers

class Config(transformers.LlamaConfig):
    model_type = "homemade"

class Model(transformers.LlamaForCausalLM):
    config_class = Config
"""


def check(target, *flags):
    only = ["--only=logprobs", "--only=divergence", "--output=r.json"]
    return invoke("check", f"--target={target}", "--model=m", *only, *flags)


def test_a_vision_language_checkpoint_spread_over_the_devices(tiny):
    import transformers

    text = transformers.LlamaConfig(vocab_size=512, **SHAPE)
    vision = transformers.CLIPVisionConfig(image_size=16, patch_size=8, **SHAPE)
    config = transformers.LlavaConfig(text_config=text, vision_config=vision, image_token_index=511)
    transformers.set_seed(0)
    transformers.LlavaForConditionalGeneration(config).save_pretrained("m")
    shutil.copy(tiny.folder / "tokenizer.json", "m")
    assert check("transformers", "--set=checks.reference_device=auto").exit_code == 0
    assert stored().judges[0].reference_dtype == "float64"


def test_a_models_own_code_runs_only_where_the_target_trusts_it(tiny, monkeypatch):
    monkeypatch.setenv("HF_MODULES_CACHE", str(Path("modules").absolute()))
    shutil.copytree(tiny.folder, "m")
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    config = json.loads(Path("m/config.json").read_text())
    Path("m/config.json").write_text(
        json.dumps(config | {"model_type": "homemade", "auto_map": classes})
    )
    Path("m/own.py").write_text(OWN_CODE)
    check("fake")
    assert "custom code" in stored().judges[0].failure
    assert check("transformers,trust_remote_code=true").exit_code == 0
    assert stored().judges[0].reference_dtype == "float64"


def test_no_kernel_is_fetched_from_the_hub_unless_asked(tiny):
    from abreast.worker.pretrained import language_model

    assert not language_model(str(tiny.folder)).use_kernels
