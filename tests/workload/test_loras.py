import json
import shutil
from pathlib import Path

import pytest

from abreast.errors import BadInput
from abreast.plan.scenarios import plan_scenarios, read_suite
from abreast.worker.scored import Scored
from support import compare, invoke, repeat, stored, write_rows

FOUR = ["random:8", "random:4", "random:16", "random:8"]


def planned(loras, **keys):
    keys = {f"workload.{key}": value for key, value in keys.items()}
    given = {"model": "tiny", "targets": ["transformers"], "workload.loras": loras} | keys
    return plan_scenarios(read_suite("throughput", {"workload.dataset": "random"} | given))[0][0]


def adapters(case):
    return [request.lora for request in sorted(case.workload.requests, key=lambda r: r.row or 0)]


def test_requests_take_the_adapters_in_turn_and_a_conversation_keeps_its_own():
    case = planned(["random:8", "none", "b=random:4"], num_prompts=4, turns=2)
    assert adapters(case) == ["random-1"] * 2 + [None] * 2 + ["b"] * 2 + ["random-1"] * 2
    assert [(lora.name, lora.rank) for lora in case.checkpoint.loras] == [("random-1", 8), ("b", 4)]


def test_rows_that_name_an_adapter_get_it_and_the_others_get_none():
    rows = [{"prompt": "a", "model": " SQL."}, {"prompt": "b", "model": "base"}]
    rows += [{"prompt": "c", "LoRA": "chat"}, {"prompt": "d", "lora": "unknown"}]
    file = str(write_rows("a.jsonl", rows))
    case = planned(["chat=random:8", "sql=random:8"], dataset=file, num_prompts=3)
    assert adapters(case) == ["sql", None, "chat"]
    assert case.workload.filtered == {"an adapter that --lora does not name": 1}


def test_a_folder_is_known_by_its_last_part_and_a_change_to_it_by_the_models_fingerprint():
    shutil.copytree(planned(FOUR).checkpoint.loras[1].folder, "adapters/my sql")
    before = planned(["adapters/my sql/"]).checkpoint
    assert [(lora.name, lora.rank) for lora in before.loras] == [("my sql", 4)]
    known = before.fingerprint()
    Path("adapters/my sql/adapter_model.safetensors").write_bytes(b"other")
    assert before.fingerprint() != known


@pytest.mark.parametrize(
    ("loras", "cause"),
    [
        (["a/x", "b/x"], "2 adapters called x"),
        (["random:0"], "give a rank from 1 to 512"),
        (["random:many"], "give a rank"),
        (["./missing"], "is not a folder"),
        (["empty"], "no adapter_config.json of a LoRA adapter"),
        (["bare"], "no adapter_model.safetensors"),
    ],
)
def test_what_is_no_adapter_is_refused_with_its_cause(loras, cause):
    Path("empty").mkdir()
    Path("bare").mkdir()
    Path("bare/adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 8}))
    with pytest.raises(BadInput, match=cause):
        planned(loras)


def test_an_engine_without_adapters_never_runs_the_requests_without_them():
    done = compare("fake", "fake", ["--lora=random:8"])
    assert (done.exit_code, stored().trials) == (2, [])
    assert "fake cannot be asked for lora" in done.stderr


@pytest.mark.engine
@pytest.mark.filterwarnings("ignore:Already found a `peft_config`")
def test_the_reference_gives_the_logits_of_the_model_with_each_adapter_merged():
    import numpy as np
    import peft
    import torch
    import transformers

    from abreast.worker.reference import write_logits

    model, tokens = planned(FOUR).checkpoint, list(range(2, 12))
    names = [*(lora.name for lora in model.loras), None]
    texts = [Scored(tokens, 1, name) for name in names]
    write_logits(str(model.folder), "cpu", "float64", False, list(model.loras), texts, "rows")
    rows = np.fromfile("rows", np.float32).reshape(len(names), -1)
    for lora, row in zip([*model.loras, None], rows, strict=True):
        merged = transformers.AutoModelForCausalLM.from_pretrained(model.folder, dtype="float64")
        if lora:
            merged = peft.PeftModel.from_pretrained(merged, lora.folder).merge_and_unload()
            assert np.abs(row - rows[-1]).max() > 0.1
        expected = merged(torch.tensor([tokens[:-1]])).logits[0, -1].detach().numpy()
        assert row == pytest.approx(expected, abs=1e-4)


@pytest.mark.engine
def test_a_cache_that_forgets_the_adapter_fails_the_gate_and_can_be_repeated(vllm_clone):
    Path("suite.toml").write_text(
        Path("suite.toml").read_text()
        + f"""
        [scenarios.lora]
        workload = {{ num_prompts = 4, input_len = 40, output_len = 2, loras = {FOUR} }}
        options.vllm = {{ max_loras = 2, enable_prefix_caching = true, block_size = 32 }}
        gate = {{ words = "lora", proof = "lora_requests" }}
        checks.shrink = "1ms"
        """
    )
    keys = "lora_request.lora_name, lora_request.lora_path"
    vllm_clone.edit("v1/core/kv_cache_utils.py", keys, "lora_request.base_model_name")
    assert invoke("compare", "suite.toml", "--output=r.json", "--budget=1ms").exit_code == 1
    failures = stored().summary.failures
    assert [(each.case, each.name) for each in failures] == [
        ("lora", "lora"),
        ("lora", "lora-and-none"),
    ]
    assert "WRONG OUTPUTS in lora:" in Path("r.md").read_text()
    assert repeat(failures[0].evidence.command).exit_code == 1


@pytest.mark.engine
@pytest.mark.thorough
@pytest.mark.parametrize("engine", ["vllm", "vllm-serve"])
def test_vllm_is_right_with_more_adapters_than_slots(vllm_target, engine):
    target = f"--target={vllm_target.replace('vllm', engine, 1)},max_loras=2"
    flags = "--model=tiny", "--only=lora", "--output=r.json"
    assert invoke("check", target, *flags, *(f"--lora={each}" for each in FOUR)).exit_code == 0
