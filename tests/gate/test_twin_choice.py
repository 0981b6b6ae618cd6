"""Which twins a change gets. A small package stands for the engine, and its code really runs."""

import json
import runpy
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from abreast.checks.twins import Examination
from abreast.gate.budget import TimeLimit
from abreast.gate.change import between, change_of
from abreast.gate.decision import decide
from abreast.gate.parsers import check_parsers
from abreast.gate.scope import scope_of
from abreast.gate.sides import open_comparison
from abreast.gate.twins.catalogue import Catalogue
from abreast.gate.twins.search import TwinSearch
from abreast.gate.twins.step import search_for
from abreast.gate.twins.timing import add_timed_twins, twins_to_time
from abreast.model.twins.names import Twin
from abreast.plan.architectures import architectures_in
from abreast.recording.invocation import Invocation
from abreast.recording.recording import Recording
from abreast.results.findings import Finding
from abreast.results.survey import Trace
from abreast.worker.registry import spec_of
from abreast.worker.tracing import LineTracer

MODELS, LAYERS = "model_executor/models", "model_executor/layers/shared.py"
REGISTRY = f"{MODELS}/registry.py"
FILES = {
    REGISTRY: """
_TEXT_GENERATION_MODELS = {
    "Qwen3ForCausalLM": ("qwen3", "Model"),
    "CohereForCausalLM": ("commandr", "Model"),
    "Cohere2ForCausalLM": ("commandr", "Model"),
    "MixtralForCausalLM": ("mixtral", "Model"),
    "JambaForCausalLM": ("jamba", "Model"),
    "CohereModel": ("commandr", "EmbeddingModel"),
}
""",
    LAYERS: """
def route_experts(renormalize):
    chosen = 1
    if renormalize:
        chosen = 2
    if is_rocm():
        chosen = 3
    if tp_size == 1:
        return
    chosen = 5

def rotate(config):
    if config.rope_parameters.get("rope_type") == "yarn":
        angle = 1

tp_size = 1

def is_rocm():
    return False
""",
    f"{MODELS}/qwen3.py": """
def run(config, cache_config, layers):
    layers["rotate"](config)
    gated = getattr(config, "use_gate", False)
    if gated:
        gate = 1
        if config.scoring == "sigmoid":
            score = 1
    if cache_config.fast_prefill:
        fast = 1
    bias = config.attention_bias
""",
    f"{MODELS}/commandr.py": "def run(config, cache_config, layers):\n    scale = 1\n",
    f"{MODELS}/mixtral.py": """
def run(config, cache_config, layers):
    layers["route_experts"](renormalize=config.norm_topk_prob)
""",
    f"{MODELS}/jamba.py": "def run(config, cache_config, layers):\n    scan = 1\n",
    "engine/arg_utils.py": "class EngineArgs:\n    fast_prefill: bool = False\n",
    "model_executor/layers/moe_output.py": "def combine():\n    total = 1\n",
    "lora/layers.py": "def reset():\n    rank = 1\n",
}
CONFIG = {
    "scoring": "softmax",
    "attention_bias": False,
    "norm_topk_prob": False,
    "rope_parameters": {},
}


class Engine:
    """It runs a twin on the candidate. Jamba needs a kernel, and `wrong` twins fail."""

    def __init__(self, change, registry, wrong):
        self.change, self.registry, self.wrong = change, registry, wrong

    def examine(self, twin):
        finding = Finding(
            case=str(twin), name="forward-pass", target="new", status="passed", detail=""
        )
        model, package = SimpleNamespace(folder=Path()), self.change.packages[1]
        if twin.architecture not in self.registry or twin.architecture == "JambaForCausalLM":
            lacks = {"status": "skipped", "needs": "the kernel scan"}
            return Examination(twin, finding.model_copy(update=lacks))
        Path("config.json").write_text(json.dumps(CONFIG))
        options = SimpleNamespace(**{"fast_prefill": False} | twin.options_for("vllm"))
        earlier, tracer = sys.gettrace(), LineTracer(self.change.paths[1])
        source = package.parent / self.registry[twin.architecture].source
        layers = runpy.run_path(str(package / LAYERS))
        runpy.run_path(str(source))["run"](SimpleNamespace(**CONFIG | twin.keys), options, layers)
        lines = {path: set(each) for path, each in tracer.take()["lines"].items()}
        LineTracer([], tracer)
        sys.settrace(earlier)
        finding.status = "failed" if twin.architecture in self.wrong else "passed"
        return Examination(twin, finding, Trace({}, lines), True, model)


def searched(*edits, wrong=(), seconds=60, touches_all=None):
    old, new = Path("old/vllm").absolute(), Path("new/vllm").absolute()
    for name, text in FILES.items():
        (old / name).parent.mkdir(parents=True, exist_ok=True)
        (old / name).write_text(text)
    shutil.copytree(old, new)
    for name, before, after in edits:
        assert before in FILES.get(name, "")
        (new / name).write_text(FILES.get(name, "").replace(before, after))
    change, spec = replace(between(old, new), touches_all=touches_all), spec_of("vllm")
    registries = [architectures_in(package, spec) for package in (old, new)]
    search = search_for(change, Catalogue(new.parent, spec, *registries))
    list(search.run(Engine(change, registries[1], wrong), seconds, fails_fast=True))
    return search


def names(twins):
    return [str(twin).removeprefix("twin:").replace("ForCausalLM", "") for twin in twins]


def test_a_model_file_brings_its_architectures_and_one_of_them_is_timed():
    search = searched((f"{MODELS}/commandr.py", "scale = 1", "scale = 2"))
    assert names(search.tried) == ["Cohere", "Cohere2"]
    assert names(twins_to_time(search, search.ran)) == ["Cohere+width=768"]
    assert twins_to_time(search, []) == []  # a scenario runs it


def test_a_model_that_a_change_adds_has_a_twin():
    entry = '    "NewForCausalLM": ("new", "Model"),\n}'
    search = searched((REGISTRY, "}", entry), (f"{MODELS}/new.py", "", FILES[f"{MODELS}/jamba.py"]))
    assert names(search.owed) == ["New"]
    assert any(each.file.endswith("new.py") and each.statement.owner for each in search.ran)


@pytest.mark.parametrize(
    ("file", "line", "twin"),
    [
        (LAYERS, "chosen = 1", "Mixtral"),
        (LAYERS, "chosen = 2", "Mixtral+norm_topk_prob=true"),
        (LAYERS, "angle = 1", "Qwen3+yarn"),
        (f"{MODELS}/qwen3.py", "gate = 1", "Qwen3+use_gate=true"),
        (f"{MODELS}/qwen3.py", "score = 1", "Qwen3+use_gate=true+scoring=sigmoid"),
        (f"{MODELS}/qwen3.py", "fast = 1", "Qwen3+option.fast_prefill=true"),
    ],
)
def test_keys_and_options_are_varied_until_the_line_runs(file, line, twin):
    search = searched((file, line, f"{line}0"))
    [goal] = search.goals
    assert sorted(names(goal.ran_by)[0].split("+")) == sorted(twin.split("+"))


def test_a_key_that_a_changed_line_reads_is_varied_though_the_line_ran():
    search = searched((f"{MODELS}/qwen3.py", "config.attention_bias", "False"))
    assert names(search.tried) == ["Qwen3", "Qwen3+attention_bias=true"]


@pytest.mark.parametrize(
    ("line", "needs", "tried"),
    [
        ("chosen = 3", "an AMD GPU (ROCm only)", []),
        ("chosen = 5", "several workers", ["Qwen3+two-workers"]),
    ],
)
def test_a_line_that_no_trace_here_can_see_says_what_it_needs(line, needs, tried):
    search = searched((LAYERS, line, f"{line}0"))
    assert (names(search.tried), set(search.needs().values())) == (tried, {needs})


def test_a_line_that_names_the_workers_gets_two_of_them_last():
    search = searched(
        (f"{MODELS}/qwen3.py", "config.attention_bias", "tp_size = config.attention_bias")
    )
    assert names(search.tried) == ["Qwen3", "Qwen3+attention_bias=true", "Qwen3+two-workers"]


def test_two_workers_wait_for_the_quick_twins_of_every_other_line():
    search = searched(
        (LAYERS, "chosen = 5", "chosen = 6\n    a = 1\n    b = 2\n    c = 3"),
        (f"{MODELS}/qwen3.py", "gate = 1", "gate = 2"),
    )
    assert names(search.tried) == ["Qwen3", "Qwen3+use_gate=true", "Qwen3+two-workers"]


def test_a_model_that_cannot_run_here_says_why_and_is_not_judged():
    search = searched((f"{MODELS}/jamba.py", "scan = 1", "scan = 2"))
    assert (search.ran, set(search.needs().values())) == (set(), {"the kernel scan"})
    assert names(search.unjudged_models()) == ["Jamba"]


def test_other_code_brings_no_twin():
    assert searched(("lora/layers.py", "rank = 1", "rank = 2")).tried == {}


def test_an_output_is_not_taken_for_a_tpu():
    assert searched(("model_executor/layers/moe_output.py", "total = 1", "total = 2")).tried


def test_other_binaries_bring_the_panel():
    assert "Qwen3Moe" in names(searched(touches_all="a kernel differs").tried)


def test_the_first_wrong_twin_ends_the_search():
    search = searched((f"{MODELS}/commandr.py", "= 1", "= 2"), wrong=["CohereForCausalLM"])
    assert (names(search.tried), search.settles) == (["Cohere"], True)


def test_the_budget_ends_the_search_but_not_what_is_owed():
    search = searched((f"{MODELS}/qwen3.py", "gate = 1", "gate = 2"), seconds=0)
    assert (names(search.tried), names(search.wishes())) == (["Qwen3"], ["Qwen3+use_gate=true"])


def test_a_wide_twin_that_cannot_be_made_leaves_its_speed_unknown():
    twin = Twin("OrionForCausalLM").but("gptq")
    call = Invocation(
        "compare",
        "gate",
        {"targets": ["fake"] * 2, "model": "tiny", "workload.num_prompts": 1},
        Path("r.json"),
    )
    with Recording("compare", call, decide) as recording:
        plan, _ = open_comparison(call, recording, TimeLimit(None))
        assert add_timed_twins(plan, [twin], recording) == plan
    assert str(twin) in {each.scenario for each in recording.result.summary.that_are("unknown")}


def test_a_twin_that_an_earlier_command_began_to_time_is_not_left_out(toy):
    toy.edit("__init__.py", "return None", "return 0")
    sides = ["fake@git:main", "fake@git:."]
    call = Invocation("compare", "toy.toml", {"targets": sides, "git.repo": "repo"}, Path("r.json"))
    with Recording("compare", call, decide) as recording:
        plan, _ = open_comparison(call, recording, TimeLimit(None))
        add_timed_twins(plan, [Twin("LlamaForCausalLM")], recording)  # as a resumed result has it
        change = change_of(plan)
        parsers = check_parsers(plan, change, recording)
        scope_of(plan, change, parsers, TwinSearch(), [], recording, everything=False)
    assert [case.name for case in recording.result.timed_cases] == ["twin:LlamaForCausalLM"]
