"""What the gate does where engines compile, shown without a GPU."""

import re

import pytest

from abreast.gate.forecast import forecast
from abreast.gate.scope import Scope, checks_of
from abreast.gate.sides import with_scenarios
from abreast.plan.plan import make_plan
from abreast.plan.scenarios import read_suite
from abreast.results.survey import Skip
from abreast.targets.syntax import parse_targets
from abreast.worker.vllm.defaults import keep_float32
from support import journal, stored
from toy_engine import PENALTY, gate, timed

NOTED = ("--set=options.all.journal=journal", "--set=options.all.tells_all=true")


@pytest.fixture(autouse=True)
def _with_a_gpu(monkeypatch):
    monkeypatch.setattr("abreast.system.machine.gpus", lambda: ["H100, 81559 MiB, 580.1"])


def test_a_change_inside_one_feature_of_vllm_takes_at_most_10_compiled_starts(vllm_target):
    suite = read_suite("gate", {"model": "tiny", "targets": [vllm_target] * 2}, compare=True)
    plan, starts = make_plan(with_scenarios(suite)[0]), {}
    for feature in (case.name for case in plan.cases if not (case.is_main or case.is_served)):
        result = plan.new_result("compare", "", plan.gate())
        for other in (case.name for case in plan.cases if case.name != feature):
            result.add(Skip(case=other, target="", reason="", by_choice=True))
        scope = Scope(None, checks_of(plan.suite, [feature]), [], set())
        starts[feature] = forecast(plan, scope, result).compiled_starts
    assert (min(starts.values()), max(starts.values()), len(starts)) == (6, 10, 41)


def test_the_survey_is_eager_and_chooses_and_the_timing_is_compiled_as_was_said(toy):
    toy.edit("__init__.py", PENALTY, "1_000_001")
    done = gate(*NOTED, '--set=scenarios.penalties.checks.only=["penalties"]')
    assert (done.exit_code, timed()) == (0, ["penalties"])
    launches = {launch.id: launch for launch in stored().launches}
    assert not any(launches[trial.launch].settings.get("eager") for trial in stored().trials)
    assert launches[0].settings["eager"]
    compiled = [each for each in journal("options") if not each["options"].get("eager")]
    [said] = re.findall(
        r"^plan: 1 scenario \(penalties\) and 1 check.* (\d+) of them", done.stderr, re.M
    )
    assert 0 < len(compiled) <= int(said) <= 8


def test_a_first_start_which_compiles_is_not_the_one_that_is_timed(toy):
    cache = "__import__('pathlib').Path(__import__('os').environ['TORCHINDUCTOR_CACHE_DIR'])"
    start = f"""graph = {cache} / str(self.options.get('eager'))
        was_cold = not graph.exists()
        graph.mkdir(parents=True, exist_ok=True)
        return super().start(setup) | {{'was_cold': was_cold}}"""
    toy.edit("__init__.py", "return super().start(setup)", start)
    toy.commit()
    toy.edit("__init__.py", PENALTY, "1_000_001")
    gate("--budget=1ms", '--set=scenarios.penalties.gate.costs=["startup_s"]')
    launches = {launch.id: launch for launch in stored().launches}
    assert {launches[each.launch].settings["was_cold"] for each in stored().trials} == {False}


def test_code_that_only_runs_compiled_has_the_main_scenario_timed(toy):
    toy.edit("graphs.py", "", "def capture(engine):\n    engine.elapsed_ns += 0\n")
    call = "self.options.get('eager') or __import__('toy.graphs').graphs.capture(self)"
    toy.edit("__init__.py", "  # a step", f"\n        {call}")
    toy.commit()
    toy.edit("graphs.py", "+= 0", "+= 2_000_000")
    assert (gate().exit_code, timed()) == (1, ["decoding"])


def test_both_sides_share_their_tuning_and_find_their_bases_programs(toy, toy_home):
    gate(*NOTED, "--scenario=penalties")
    variables = [entry["variables"] for entry in journal("start")]
    assert len({each["TUNED_IN"] for each in variables}) == 1
    assert all(str(toy_home / "base/bin") in each["PATH"].split(":") for each in variables)


@pytest.mark.parametrize(
    ("error", "need"),
    [
        ("ModuleNotFoundError: No module named 'cutlass'", "the package cutlass"),
        ("Sparse Attention Indexer CUDA op requires DeepGEMM support in", "the package DeepGEMM"),
        ("FLASHMLA: [dtype not supported], FLASHINFER_MLA: [No module named 'flashinfer']", None),
    ],
)
def test_no_twin_is_said_to_need_the_gpu_that_it_has(error, need):
    assert parse_targets(["vllm"])[0].need_in(error) == need


@pytest.mark.parametrize(("dtype", "products"), [("float32", "ieee"), ("bfloat16", None)])
def test_triton_keeps_float32_whole_only_where_that_is_the_type(monkeypatch, dtype, products):
    monkeypatch.setattr("os.environ", variables := {})
    keep_float32({"dtype": dtype})
    assert variables.get("TRITON_F32_DEFAULT") == products
