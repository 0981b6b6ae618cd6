"""The built-in engine against transformers, and against itself."""

import json
import shutil
from pathlib import Path

import psutil
import pytest
import torch
import transformers

from abreast.engine.config import Refused
from abreast.engine.models import linear
from abreast.engine.sequence import SamplingParams
from abreast.model.checkpoint import find_checkpoint
from engines import DEVICES, generate, logits_of, make_engine, random_ids
from support import SMOLLM, run

pytestmark = pytest.mark.engine


def their_logits(model, tokens):
    with torch.inference_mode():
        return model(torch.tensor([tokens])).logits[0]


def their_outputs(model, prompt, **arguments):
    ids = torch.tensor([prompt])
    config = transformers.GenerationConfig(pad_token_id=0, do_sample=False, **arguments)
    model.generation_config = transformers.GenerationConfig()
    rows = model.generate(ids, attention_mask=torch.ones_like(ids), generation_config=config)
    rows = rows[:, len(prompt) :].tolist()
    stops = set(arguments.get("eos_token_id", ()))
    return [row[: next((i + 1 for i, t in enumerate(row) if t in stops), None)] for row in rows]


@pytest.fixture(scope="module")
def smollm():
    folder = find_checkpoint(SMOLLM, Path()).folder
    return make_engine(folder), transformers.AutoModelForCausalLM.from_pretrained(folder).float()


def test_smollm_logits_are_as_close_to_float64_as_transformers_own(smollm):
    engine, model = smollm
    tokens = engine.stopper.tokenizer.encode("The tide comes in twice a day, because " * 6).ids
    ours, theirs = logits_of(engine, tokens, prefilled=40), their_logits(model, tokens)[39:]
    exact = their_logits(model.double(), tokens)[39:]
    model.float()
    assert (ours - exact).abs().max() < 3 * (theirs - exact).abs().max() < 1e-3


@pytest.mark.parametrize("text", ["The capital of France is", "def fibonacci(n):\n"])
def test_smollm_greedy_and_beam_outputs_are_those_of_transformers(smollm, text):
    engine, model = smollm
    prompt = engine.stopper.tokenizer.encode(text).ids
    requests = [(prompt, SamplingParams(16, beam_width=width, ignore_eos=True)) for width in (0, 4)]
    greedy, beams = generate(engine, requests)
    assert [seq.output for seq in greedy] == their_outputs(model, prompt, max_new_tokens=16)
    assert [seq.output for seq in beams] == their_outputs(
        model, prompt, max_new_tokens=16, num_beams=4, num_return_sequences=4
    )


@pytest.mark.parametrize("length_penalty", [0.0, 0.8, 1.0])
@pytest.mark.parametrize("min_tokens", [0, 4])
def test_beams_that_stop_early_are_those_of_transformers(tiny, length_penalty, min_tokens):
    engine = make_engine(tiny.folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny.folder)
    stops, lengths = list(range(100, 140)), set()
    shared = {"length_penalty": length_penalty}
    for seed in range(4):
        prompt = random_ids(9, seed)
        params = SamplingParams(
            12, min_tokens, beam_width=3, stop_token_ids=stops, ignore_eos=True, **shared
        )
        [beams] = generate(engine, [(prompt, params)])
        assert [seq.output for seq in beams] == their_outputs(
            *(model, prompt),
            **{"max_new_tokens": 12, "min_new_tokens": min_tokens, "eos_token_id": stops},
            **{"num_beams": 3, "num_return_sequences": 3, **shared},
        )
        lengths |= {seq.output_len for seq in beams}
    assert min_tokens < min(lengths) < 12


def saved_model(kind="Llama", **changes):
    shape = {"vocab_size": 300, "hidden_size": 48, "intermediate_size": 80, "num_hidden_layers": 2}
    shape |= {"num_attention_heads": 6, "num_key_value_heads": 2, "max_position_embeddings": 128}
    config = getattr(transformers, f"{kind}Config")(**shape | changes)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for parameter in model.parameters():  # biases and norms too, which start out as 0 and 1
        parameter.data.normal_(0, 0.3)
    model.save_pretrained("model", max_shard_size="40KB")
    return model


def rope(kind, **more):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, "factor": 4.0, **more}}


ORIGINAL = {"original_max_position_embeddings": 32}
MODELS = {
    "grouped": {},
    "one head each": {"num_key_value_heads": 6},
    "tied": {"tie_word_embeddings": True},
    "head size 100": {"head_dim": 100},
    "biases": {"attention_bias": True, "mlp_bias": True},
    "linear": rope("linear"),
    "dynamic": rope("dynamic"),
    "llama3": rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **ORIGINAL),
    "yarn": rope("yarn", **ORIGINAL),
    "yarn, tuned": rope("yarn", beta_fast=4.0, mscale=1.0, mscale_all_dim=0.5, **ORIGINAL),
    "mistral": {"kind": "Mistral"},
    "qwen2": {"kind": "Qwen2"},
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("changes", MODELS.values(), ids=MODELS)
def test_logits_of_sharded_checkpoints_of_the_family(changes, device):
    model, tokens = saved_model(**changes), random_ids(70, 0, 300)
    assert len(list(Path("model").glob("*.safetensors"))) > 1
    engine = make_engine(Path("model"), device=device, max_num_batched_tokens=25)
    ours = logits_of(engine, tokens, prefilled=60)
    torch.testing.assert_close(ours, their_logits(model, tokens)[59:], atol=5e-5, rtol=0)


def test_a_config_as_transformers_4_wrote_it():
    model, tokens = saved_model(**rope("linear")), random_ids(30, 0, 300)
    config = json.loads(Path("model/config.json").read_text())
    del config["rope_parameters"]
    config |= {"rope_theta": 500.0, "rope_scaling": {"type": "linear", "factor": 4.0}}
    Path("model/config.json").write_text(json.dumps(config))
    ours = logits_of(make_engine(Path("model")), tokens, prefilled=30)
    torch.testing.assert_close(ours, their_logits(model, tokens)[29:], atol=5e-5, rtol=0)


@pytest.mark.parametrize("vendor", ["GenuineIntel", "AuthenticAMD", None])
def test_each_makers_packed_product_takes_any_number_of_rows(vendor, monkeypatch):
    monkeypatch.setattr(linear, "_vendor", lambda: vendor)
    weight, bias = torch.randn(333, 96), torch.randn(333)
    product = linear.linear(weight, bias, pack=True)
    for rows in (1, 2, 7, 32, 33, 700):
        x = torch.randn(rows, 96)
        torch.testing.assert_close(product(x), x @ weight.T + bias, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}, "GPT2LMHeadModel is not"),
        ({"quantization_config": {"bits": 4}}, "quantised"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"rope_scaling": {"rope_type": "longrope"}}, "longrope"),
        ({"intermediate_size": 64}, r"\[512, 256\] where config.json gives \[64, 256\]"),
        ({"num_hidden_layers": 3}, "no model.layers.2"),
        ({"model_type": "mistral", "sliding_window": 64}, "over the 64"),
    ],
)
def test_a_model_that_it_cannot_serve_is_refused_by_name(tiny, change, words):
    shutil.copytree(tiny.folder, "model")
    config = json.loads(Path("model/config.json").read_text())
    Path("model/config.json").write_text(json.dumps(config | change))
    with pytest.raises(Refused, match=words):
        make_engine(Path("model"), max_model_len=100)


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("max_num_seq=2", "did you mean 'max_num_seqs'?"),
        ("sampler=fast", "sampler=fast should be 'vectorized' or 'loop'"),
        ("device=cuda:99", "finds no cuda:99"),
        ("max_model_len=8", "a request of 9 tokens is over its context"),
        ("block_size=2,num_gpu_blocks_override=4", "needs 5 blocks"),
    ],
)
def test_a_bad_option(option, words):
    done = run(f"builtin,{option}")
    assert done.exit_code == 2
    assert words in done.stderr


def test_waiting_requests_take_no_memory_but_their_tokens(tiny):
    engine = make_engine(tiny.folder, max_num_seqs=16, num_gpu_blocks_override=64)
    params = SamplingParams(2, temperature=1.0, top_p=0.9, logprobs=1)

    def peak(requests):
        for index in range(requests):
            engine.add_request(index, [5] * 8, params)
        sizes = []
        while engine.has_work():
            engine.step()
            sizes.append(psutil.Process().memory_info().rss)
        return max(sizes)

    few = peak(64)
    # One request's keys and values alone would be 32 KiB.
    assert peak(4000) - few < 4000 * 2048
