from abreast.plan.plan import make_plan
from abreast.plan.scenarios import read_suite
from abreast.suite.load import load_suite


def test_the_digest_follows_what_is_measured_and_not_its_limits():
    def digest(**keys):
        keys |= {"model": "tiny", "targets": ["fake"], "workload.input_len": 4}
        return make_plan(load_suite("gate", keys)).digest()

    assert digest() == digest(**{"budget": "1m", "measure.timeout": "9s", "gate.fail_fast": False})
    assert digest() != digest(**{"measure.warmup_tokens": 3})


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
