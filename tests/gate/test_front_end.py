"""The gate on changes to the front end of a real vLLM, whose targets are engines."""

from pathlib import Path

import pytest

from abreast.gate.change import change_of
from abreast.gate.reserves import in_front
from abreast.gate.sides import plan_comparison
from abreast.recording.invocation import Invocation
from abreast.results.survey import Trace
from scripts import assert_it_shows, first_script
from support import invoke, stored

SERVED = """
[scenarios.completions]
thin_model = true
gate.served = true
sampling.logprobs = 2
checks.only = ["logprobs"]
"""
SERVING = "entrypoints/openai/completion/serving.py"


def plan_of(suite, **keys):
    call = Invocation("compare", suite, keys, Path("r.json"))
    return plan_comparison(call, lambda _: Path("logs"))[0]


def test_only_an_engine_that_has_a_server_gets_the_served_scenarios(vllm_target):
    plan = plan_of("gate", model="tiny", targets=[vllm_target] * 2)
    engines = {c.name: plan.start(plan.targets[1], [c], 2, 0).target.engine for c in plan.cases}
    engines = {c.name: engines[c.name] for c in plan.cases if c.kind.has_tokens}
    served = [name for name, engine in engines.items() if engine == "vllm-serve"]
    reserves = ["served-aborts", "whole-answers", "responses", "messages", "token-endpoints"]
    reserves += ["served-lora", "served-images"]
    assert served == ["chat", "streaming", "completions", "tool-call", *reserves]
    without = plan_of("gate", model="tiny", targets=["builtin"] * 2)
    assert (
        {"decoding", "long-queue"} <= {c.name for c in without.cases} <= engines.keys() - {*served}
    )


@pytest.mark.engine
def test_the_server_is_wanted_for_what_the_engine_did_not_run_inside_a_function(vllm_clone):
    vllm_clone.edit("v1/engine/core.py", "self.log_stats = log_stats", "self.log_stats = False")
    vllm_clone.edit("v1/request.py", "self.priority = priority", "self.priority = 0")
    change = change_of(plan := plan_of("suite.toml"))
    ran = {each.path: set(each.statement.triggers) for each in change.within("vllm/v1/engine")}
    assert in_front(plan.cases, plan, change, {})
    assert not in_front(plan.cases, plan, change, {"decoding": Trace(ran, {})})


@pytest.mark.engine
@pytest.mark.thorough
def test_wrong_log_probabilities_in_the_server_fail_with_no_flag(vllm_clone):
    Path("suite.toml").write_text(Path("suite.toml").read_text() + SERVED)
    vllm_clone.edit(SERVING, "max(step_token.logprob, -9999.0)", "step_token.logprob - 0.1")
    flags = "--output=r.json", "--budget=1ms"
    assert invoke("compare", "suite.toml", *flags).exit_code == 1
    [failure] = stored().summary.failures
    assert (failure.case, failure.name) == ("completions", "logprobs")
    assert "--target vllm-serve@git:." in failure.evidence.command
    assert_it_shows(vllm_clone, first_script(stored()))


@pytest.mark.engine
@pytest.mark.thorough
def test_a_server_whose_every_answer_is_malformed_is_a_regression(vllm_clone):
    scenario = """
    [scenarios.reranking]
    model = "twin:BertForSequenceClassification+num_labels=1"
    pooling.texts = 4
    gate.served = true
    """
    Path("suite.toml").write_text(Path("suite.toml").read_text() + scenario)
    vllm_clone.edit("entrypoints/pooling/scoring/serving.py", ", reverse=True", "")
    assert invoke("compare", "suite.toml", "--output=r.json", "--budget=1ms").exit_code == 1
    [broken] = (each for each in stored().summary.obligations if each.state == "broken")
    assert (broken.scenario, "does not come first" in broken.reason) == ("reranking", True)
