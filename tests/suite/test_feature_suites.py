"""The suites about one feature: sampler, chunked prefill and speculation."""

import json
from pathlib import Path

import pytest

from abreast.checks.catalog import CHECKS
from abreast.errors import BadInput
from abreast.plan.scenarios import plan_scenarios
from abreast.suite.load import load_suite
from support import SMALL, SMOLLM, compare, invoke, run, stored, write_rows


def test_a_matrix_of_tables_can_be_pinned_by_name_and_overridden():
    suite = load_suite("sampler", {"sampling": "top-p", "sampling.top_p": 0.5})
    assert [case.name for case in suite.cases] == [
        f"sampling=top-p,num_prompts={n}" for n in (2, 8, 32)
    ]
    assert (suite.settings.sampling.temperature, suite.settings.sampling.top_p) == (0.8, 0.5)
    with pytest.raises(BadInput, match="did you mean 'top-p'"):
        load_suite("sampler", {"sampling": "topp"})
    with pytest.raises(BadInput, match=r"in the case sampling=beam4.*leave one out"):
        load_suite("sampler", {"sampling.temperature": 0.5})


@pytest.mark.parametrize(
    "target", ["builtin,speculative_config.method=ngram", "transformers,prompt_lookup_num_tokens=3"]
)
def test_targets_that_choose_the_feature_themselves_get_none_of_the_suites_choices(target):
    suite = load_suite("speculation", {"targets": [target.partition(",")[0], target]})
    assert [case.name for case in suite.cases] == ["dataset=repetitive", "dataset=open-ended"]
    assert not suite.settings.options


def test_late_prompts_arrive_at_even_marks_and_their_latency_counts_from_then():
    assert (
        run("fake,virtual=true,step_ms=10", flags=["--set=workload.late_prompts=[7, 9]"]).exit_code
        == 0
    )
    trial = stored().trials[0]
    assert [round(output.arrival_us / 10_000) for output in trial.outputs] == [0, 0, 0, 2, 3]
    assert trial.metrics["p99_ttft_ms"] == pytest.approx(10, abs=0.1)


def test_a_request_waits_for_room_under_a_concurrency():
    assert (
        run("fake,virtual=true,step_ms=10", flags=["--set=workload.concurrency=2"]).exit_code == 0
    )
    assert [round(output.arrival_us / 10_000) for output in stored().trials[0].outputs] == [0, 0, 4]


@pytest.mark.usefixtures("_few_steps_suffice")
def test_a_case_that_an_engine_cannot_run_is_skipped_and_never_passed():
    matrix = ["--set=matrix.sampling.min_p=[0.0, 0.1]"]
    done = run("fake", flags=matrix)
    assert done.exit_code == 0
    assert "fake cannot be asked for min_p" in done.stderr
    assert {trial.case for trial in stored().trials} == {"min_p=0.0"}
    assert compare("fake,virtual=true", "fake,virtual=true", matrix).exit_code == 4
    assert run("fake", flags=["--set=sampling.beam_width=2"]).exit_code == 2


def test_each_category_makes_a_case_and_a_history_holds_other_prompts():
    rows = [{"prompt": f"{kind} {n}", "Category": kind} for n in range(5) for kind in ("a", "b")]
    settings = {"model": "tiny", "workload.dataset": str(write_rows("d.jsonl", rows))}
    settings |= {"workload.num_prompts": 2, "workload.history": "other"}
    cases, _ = plan_scenarios(load_suite("latency", settings | {"workload.category": "each"}))
    assert [case.name for case in cases] == ["category=a", "category=b"]
    for case in cases:
        prompts = [list(r.prompt) for r in case.workload.requests + case.workload.history]
        assert len({tuple(prompt) for prompt in prompts}) == len(prompts) == 5
        assert len({prompt[0] for prompt in prompts}) == 1
    with pytest.raises(BadInput, match="no category 'c'; choose from a, b"):
        plan_scenarios(load_suite("latency", settings | {"workload.category": "c"}))


@pytest.mark.plots
def test_the_crossover_names_the_first_load_below_1():
    Path("s.toml").write_text(
        "[measure]\nturns = true\n[matrix]\nconcurrency = [\n"
        + "".join(
            f'{{name = "{load}", workload.concurrency = {load}, options.fake.step_ms = {ms}}},\n'
            for load, ms in ((1, 5), (2, 8), (3, 20))
        )
        + "]"
    )
    done = run("fake,virtual=true,step_ms=10", "fake,virtual=true", suite="s.toml")
    assert "The speed-up falls below 1 at a concurrency of 3" in done.stdout
    [curve] = stored().summary.crossovers
    assert curve.speedups == pytest.approx([2, 1.25, 0.5], rel=0.01)
    assert all(trial.counters["turns"] for trial in stored().trials)
    assert Path("r.png").stat().st_size


@pytest.mark.engine
def test_the_sampler_suite_gives_the_same_tokens_with_both_samplers():
    done = invoke("run", "sampler", *SMALL, "--repeats=1")
    assert done.exit_code == 0, done.stderr
    result = stored()
    assert [len(trial.outputs) for trial in result.trials[::2]] == [3, 3, 3, 3, 12, 12]
    assert [c.status for c in result.summary.checks if "matches" in c.name] == ["passed"] * 6
    assert all(0 < trial.metrics["sampler_share"] < 100 for trial in result.trials)


@pytest.mark.engine
def test_chunked_prefill_is_set_against_the_same_target_without_it():
    flags = ["--set=options.all.max_num_batched_tokens=512", "--repeats=1", "--output=r.json"]
    assert invoke("run", "chunked-prefill", "--model=tiny", *flags).exit_code == 0
    result = stored()
    assert [target.name for target in result.targets] == ["builtin off", "builtin on"]
    assert [trial.counters["prefill_steps"] for trial in result.trials] == [3, 1 + 4 + 2]
    assert result.summary.checks[-1].status == "passed"


def speculate(target, *flags):
    done = invoke(
        *("run", "speculation", f"--target={target}", "--set=workload.dataset=repetitive"),
        *("--num-prompts=2", "--output-len=24", "--output=r.json", "--json", *flags),
    )
    assert done.exit_code == 0, done.stderr
    summary = json.loads(done.stdout)
    assert {check["status"] for check in summary["checks"]} == {"passed"}
    return {row["case"].removeprefix("proposer="): row for row in summary["drafting"]}


@pytest.mark.engine
def test_the_trie_is_in_the_stated_state_at_the_start_of_every_trial():
    drafting = speculate("builtin", "--model=tiny")
    assert drafting["lookahead-empty"]["mean_accepted_length"] < 2
    assert drafting["lookahead-same-prompt-best-case"]["mean_accepted_length"] > 5
    result = stored()
    for case in result.cases:
        assert len({t.counters["steps"] for t in result.trials_of(case.name, "builtin on")}) == 1


@pytest.mark.engine
def test_lookahead_runs_inside_vllm_and_is_reset_between_trials(any_vllm):
    matrix = "--set=matrix.workload.history=['none', 'same']"
    target = f"{any_vllm},dtype=float32,speculative_config.method=lookahead"
    drafting = speculate(target, "--model=tiny", matrix)
    assert drafting["history=none"]["mean_accepted_length"] < 2
    assert drafting["history=same"]["mean_accepted_length"] > 5
    assert drafting["history=same"]["proposer_step_ms"] > 0


@pytest.mark.engine
def test_prompt_lookup_in_transformers_is_counted():
    [row] = speculate(
        "transformers,dtype=float32", f"--model={SMOLLM}", "--set=proposer=ngram"
    ).values()
    assert 0 < row["acceptance_rate"] < 1
    assert row["mean_accepted_length"] == pytest.approx(1 + sum(row["acceptance_by_position"]))


def test_the_gates_scenarios_bring_every_check_and_keep_the_wider_margin():
    suite = load_suite("gate", {"margin": "5%", "model": "tiny"}, compare=True).with_scenarios()
    named = {name for case in suite.cases for name in case.settings.checks.only}
    assert named == {name for name, check in CHECKS.items() if not check.extra}
    assert [case.settings.margin for case in suite.cases] == [0.05, *[0.1] * 55]
    models = {case.settings.model.partition(":")[0] for case in suite.cases}
    assert models == {"tiny", "llamagen", "twin"}
    assert {case.settings.margin for case in load_suite("gate", {"margin": "20%"}).scenarios} == {
        0.2
    }
