from dataclasses import replace
from pathlib import Path

from abreast.plan.cases import read_suite
from abreast.plan.plan import make_plan
from abreast.results.result import Host
from abreast.suite.load import load_suite


def test_the_digest_is_that_of_the_first_release_so_that_its_unfinished_runs_resume(monkeypatch):
    monkeypatch.setattr(Host, "here", Host)
    Path("suite.toml").write_text('model = "tiny"\ntargets = ["fake"]\n')
    plan = make_plan(load_suite("suite.toml", {"workload.input_len": 4, "workload.output_len": 2}))
    [case] = plan.cases
    anywhere = replace(case, checkpoint=replace(case.checkpoint, folder=Path("/model")))
    assert replace(plan, cases=[anywhere]).new_result("run", "").digest[:16] == "18b9e647174631de"


def test_an_engine_is_sized_for_the_longer_prompts_that_a_search_of_loads_draws():
    keys = {"model": "tiny", "workload.dataset": "chat", "workload.num_prompts": 4}
    plan = make_plan(read_suite("serving", keys | {"targets": ["builtin"]}))
    case = plan.cases[-1]
    drawn = case.rebuild(case.settings.workload.model_copy(update={"num_prompts": 150}))
    few, many = (
        max(len(request.prompt) + request.max_tokens for request in workload.requests)
        for workload in (case.workload, drawn)
    )
    assert few < many <= plan.start(plan.targets[0], [case], 1, 0).setup.longest_request
