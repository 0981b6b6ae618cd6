from pathlib import Path
from types import SimpleNamespace

import pytest

from abreast.gate.change import between
from abreast.gate.reserves import called_for, in_front, not_needed
from abreast.gate.selection import select
from abreast.plan.scenarios import read_suite
from abreast.results.survey import Trace
from abreast.worker.registry import spec_of

PLAN = SimpleNamespace(targets=[SimpleNamespace(spec=spec_of("vllm"))] * 2)
STEP = "def step(request):\n    if request.pooling_params:\n        pass\n    return {}\n"


def scenarios(served):
    cases = read_suite("gate", {}, compare=True).scenarios
    return [case for case in cases if case.settings.gate.served == served]


def changed(file, source=STEP):
    for side, value in (("old", 1), ("new", 2)):
        (path := Path(side, "vllm", file)).parent.mkdir(parents=True)
        path.write_text(source.format(value))
    return between(Path("old/vllm").absolute(), Path("new/vllm").absolute())


def having_run(change):
    return Trace({}, {each.path: set(each.statement.triggers) for each in change.statements})


def called(change, traces):
    return called_for([c for c in scenarios(False) if c.settings.gate.words], change, traces, ())


def test_a_function_that_speaks_of_pooling_brings_reserves_only_for_what_nothing_else_ran():
    change = changed("v1/core/sched/scheduler.py")
    assert "embeddings" in called(change, {})
    assert not called(change, {"decoding": having_run(change)})


@pytest.mark.parametrize(
    ("file", "offline", "served"),
    [
        ("v1/sample/sampler.py", False, set()),
        ("model_executor/models/roberta.py", True, set()),
        ("entrypoints/pooling/embed/serving.py", False, {"served-embeddings"}),
        ("entrypoints/pooling/scoring/io_processor.py", True, {"served-reranking"}),
        ("entrypoints/openai/x.py", False, {"chat", "streaming", "completions", "tool-call"}),
    ],
)
def test_a_path_brings_its_own_reserves_and_no_other_server(file, offline, served):
    change = changed(file, "def step():\n    return {}\n")
    assert bool(called(change, {})) == offline
    assert in_front(scenarios(True), PLAN, change, {}) == served


def test_one_reserve_is_timed_for_lines_that_several_run_and_all_are_checked():
    change = changed("v1/pool/metadata.py")
    traces = dict.fromkeys(("embeddings", "reranking"), having_run(change))
    selection = select(change, traces)
    assert (not_needed(selection, traces), selection.checked) == ({"reranking"}, set(traces))
