from dataclasses import replace
from pathlib import Path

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
