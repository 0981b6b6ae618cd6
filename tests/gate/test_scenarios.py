"""The gate's scenarios on git refs: of a toy engine on a virtual clock, and of real engines."""

import json
import os
from pathlib import Path

import pytest

from abreast.results.points import read_points
from repositories import Scratch
from support import ROOT, invoke, junit, stored
from toy_engine import IGNORED, PENALTY, TERMS, gate, states, timed


def test_comments_docs_and_tests_pass_at_once_and_other_files_are_named(toy):
    toy.edit("__init__.py", "# a step", "# one step")
    toy.edit("tests/test_it.py", "", "assert False")
    toy.edit("../README.md", "", "words")
    done = gate()
    assert (done.exit_code, stored().launches) == (0, [])
    assert done.stdout.startswith("PASS: the sides differ at most in comments, docstrings")
    toy.edit("../requirements.txt", "", "numpy")
    toy.git("add", "--all")
    assert "Changed outside the package, and not measured: requirements.txt." in gate().stdout
    assert gate("--require-gain").exit_code == 4


@pytest.mark.plots
def test_a_slow_feature_is_timed_alone_and_named(toy):
    slower = "5_000_000\n        time.sleep(0)"
    toy.edit("__init__.py", PENALTY, slower)
    done = gate()
    assert (done.exit_code, timed(), junit("failure")) == (1, ["penalties"], ["output_throughput"])
    headline, coverage = done.stdout.splitlines()[:2]
    assert headline.startswith("SLOWER in penalties: the candidate's output throughput")
    assert coverage == (
        "2 of 2 changed lines ran. Scenarios timed: 1 of 4. Not covered: logprobs, cache."
    )
    assert (
        "cache (excused): neither side has it: fake@git:main showed no tokens from" in done.stdout
    )
    assert f"main ({toy.git('rev-parse', 'HEAD')[:7]})  working tree" in done.stdout
    assert Path("r.png").read_bytes().startswith(b"\x89PNG")
    [(key, point)] = read_points(Path()).read
    assert (key.case, point.margin) == ("penalties", 0.1)


@pytest.mark.parametrize(
    ("old", "new", "code", "cases"),
    [
        (PENALTY, "1_550_000", 0, ["penalties"]),
        ("10_000_000", "10_500_000", 1, ["decoding", "penalties"]),
    ],
)
def test_five_percent_fails_the_main_scenario_and_no_other(toy, old, new, code, cases):
    toy.edit("__init__.py", old, new)
    assert (gate().exit_code, timed()) == (code, cases)


@pytest.mark.parametrize(
    ("new", "metric"),
    [
        ("900", "kv_capacity_tokens"),
        ("1000\n        self.buffer = b'x' * 50_000_000", "peak_memory_mib"),
        ("1000\n        time.sleep(0.7)", "startup_s"),
    ],
)
def test_a_cost_fails_the_gate(toy, new, metric):
    toy.edit("__init__.py", "1000", new)
    done = gate("--scenario=decoding", f'--set=scenarios.decoding.gate.costs=["{metric}"]')
    assert (done.exit_code, junit("failure")) == (1, [metric])
    assert done.stdout.startswith(("WORSE in decoding", "SLOWER in decoding"))
    trends = json.loads(invoke("history", ".", "--json").stdout)["trends"]
    assert [trend["metric"] for trend in trends if trend["crept"]] == [metric]


@pytest.mark.parametrize(
    ("old", "flag", "is_gated"),
    [
        (PENALTY, "--budget=1ms", False),
        (PENALTY, "--all", True),
        (PENALTY, "--set=options.all.eager=false", True),  # and so it compiles
        ("1000\n", "--budget=1ms", True),
    ],
)
def test_start_up_is_gated_unless_the_traces_show_that_no_start_runs_the_change(
    toy, old, flag, is_gated
):
    toy.edit("__init__.py", old, f"0 + {old}")
    done = gate(flag, "--budget=1ms", '--set=scenarios.penalties.gate.costs=["startup_s"]')
    assert ("startup_s" in {each.name for each in stored().summary.obligations}) == is_gated
    assert ("start-up (s)" in done.stdout) <= is_gated
    assert ("no changed line runs as an engine starts: start-up." in done.stdout) != is_gated


@pytest.mark.parametrize(("table", "code"), [("scenarios.logprobs", 4), ("setups.side", 0)])
def test_unrun_code_lies_in_a_missing_scenario_only_by_an_option_of_its_own(toy, table, code):
    toy.edit("__init__.py", PENALTY, "1_000_001")
    toy.edit("__init__.py", "return None", "return self.options['block_size']")
    assert gate(f"--set={table}.options.all.block_size=32").exit_code == code


def test_a_capacity_that_is_equal_on_both_sides_is_equal_at_once(toy):
    gate("--scenario=decoding", "--budget=1ms")
    [row] = (row for row in stored().summary.metrics if row.name == "kv_capacity_tokens")
    assert (row.baseline, row.interval, row.verdict) == (pytest.approx(1000), (1, 1), "equivalent")


def test_a_certain_cost_inside_its_margin_is_reported_and_does_not_hide_a_gain(toy):
    toy.edit("__init__.py", "1000", "980")
    toy.edit("__init__.py", PENALTY, "-6_000_000")
    done = gate()
    assert (done.exit_code, done.stdout.startswith("FASTER in penalties: ")) == (0, True)
    assert "Worse in decoding, but not shown to be past 3%: the candidate's KV" in done.stdout


def test_between_two_releases_the_checks_run_whatever_the_speed_did(toy):
    toy.git("tag", "v1.0")
    toy.edit("__init__.py", PENALTY, "5_000_000")
    toy.git("tag", "v1.1", toy.commit())
    flags = ["--set=gate.fail_fast=true", '--set=scenarios.penalties.checks.only=["penalties"]']
    for baseline, is_checked in (("v1.0", True), ("HEAD~", False)):
        gate(*flags, f"--baseline=fake@git:{baseline}", candidate="fake@git:v1.1")
        assert (stored().summary.verdict, bool(stored().findings)) == ("regression", is_checked)


def test_a_few_mebibytes_more_pass_however_small_the_process(toy):
    toy.edit("__init__.py", "1000", "1000\n        self.buffer = b'x' * 12_000_000")
    done = gate("--scenario=decoding", '--set=scenarios.decoding.gate.costs=["peak_memory_mib"]')
    [memory] = (row for row in stored().summary.metrics if row.name == "peak_memory_mib")
    assert (done.exit_code, memory.speedup < 1 / 1.1) == (0, True)


def test_code_that_no_scenario_runs_is_inconclusive_and_says_what_would_reach_it(toy):
    toy.edit("models/gemma.py", "", "def norm():\n    return 1\n")
    toy.commit()
    toy.edit("models/gemma.py", "return 1", "gain = 2\n    return gain")
    toy.edit("__init__.py", "import time", "import time\nimport math")  # which runs, and is idle
    done = gate("--json")
    assert (done.exit_code, timed(), states()["decoding", "coverage"]) == (4, [], "unknown")
    coverage = json.loads(done.stdout)["coverage"]
    assert (coverage["changed_lines"], coverage["run_lines"]) == (2, 0)
    missed = {"file": "toy/models/gemma.py", "lines": [2, 3], "needs": "the model gemma"}
    assert coverage["not_run"] == [missed | {"removed": False}]
    assert "INCONCLUSIVE: no changed line ran" in done.stderr
    assert "toy/models/gemma.py needs the model gemma" in done.stderr


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (["--allow-inconclusive"], 0),
        (["--set=gate.least_coverage=0%"], 0),
        (["--set=gate.least_coverage=50%", "--allow-inconclusive"], 4),
    ],
)
def test_code_that_nothing_runs_passes_only_where_the_user_says_so(toy, flags, code):
    toy.edit("__init__.py", "return None", "return 0")
    assert gate(*flags).exit_code == code


@pytest.mark.parametrize(
    ("flags", "candidate", "cases"),
    [
        (["--all"], "fake@git:.", ["decoding", "penalties"]),
        ([], "fake@git:.,tag=b", ["decoding", "penalties"]),
        (["--scenario=penalties"], "fake@git:.", ["penalties"]),
        (["--num-prompts=3"], "fake@git:.", ["default"]),
    ],
)
def test_the_same_code_is_timed_if_asked_or_under_other_options(toy, flags, candidate, cases):
    gate("--budget=1ms", *flags, candidate=candidate)
    assert timed() == cases


def test_a_file_that_cannot_be_traced_touches_everything(toy):
    toy.edit("tuning.json", "", "{}")
    gate("--budget=1ms")
    assert timed() == ["decoding", "penalties"]
    assert "toy/tuning.json differs" in stored().coverage.touches_all


def test_a_setting_that_the_engine_takes_and_ignores_is_not_covered(toy):
    gate("--scenario=penalties", "--scenario=decoding", "--budget=1ms", *IGNORED)
    assert timed() == ["decoding"]
    assert "no calls a step that the sampling settings add" in stored().skips[-1].reason
    assert states()["penalties", "feature"] == "unknown"  # since it was named


def test_only_the_checks_of_touched_scenarios_run(toy):
    toy.edit("__init__.py", PENALTY, "1_000_001")
    listed = {"decoding": "stopping", "penalties": "penalties"}
    gate(*(f'--set=scenarios.{name}.checks.only=["{check}"]' for name, check in listed.items()))
    names = [check.name for check in stored().summary.checks]
    assert ("penalties" in names, "stopping" in names) == (True, False)


def test_a_check_runs_if_it_alone_reaches_a_changed_function(toy):
    toy.edit(
        "__init__.py",
        "= request\n",
        "= request\n        len(request.prompt) == 61 and self.lora()\n",
    )
    toy.commit()
    toy.edit("__init__.py", "return None", "return 0")
    done = gate('--set=scenarios.penalties.checks.only=["batch-repeatability", "penalties"]')
    assert done.exit_code == 0
    assert stored().coverage.reached_by == ["batch-repeatability"]
    assert [finding.name for finding in stored().findings] == ["batch-repeatability"]
    assert "Only these checks run some of the changed lines: batch-repeatability." in done.stdout


@pytest.mark.parametrize(
    ("old", "new"),
    [("def penalise(self)", "def punish(self)"), ("penalise(self)", "penalise(self, rows)")],
)
def test_a_caller_that_was_missed_and_that_only_a_check_reaches_is_a_regression(toy, old, new):
    toy.edit("__init__.py", "= request\n", "= request\n        request.min_p and self.penalise()\n")
    toy.commit()
    toy.edit("__init__.py", old, new)
    call = "self.punish()" if "punish" in new else "self.penalise(1)"
    toy.edit("__init__.py", "            self.penalise()", f"            {call}")
    done = gate('--set=scenarios.logprobs.checks.only=["sampling"]')
    assert (done.exit_code, timed(), junit("failure")) == (1, ["penalties"], ["sampling"])


def test_an_import_that_is_deleted_and_still_used_is_a_regression(toy):
    toy.edit("__init__.py", "return None", "return time.time()")
    toy.commit()
    toy.edit("__init__.py", "import time\n", "")
    done = gate()
    assert done.exit_code == 1
    assert done.stdout.startswith("BROKEN CODE: toy/__init__.py:27 uses time, which is no longer")


def test_bisect_follows_the_scenario_that_got_slower(toy):
    good, commits = toy.git("rev-parse", "HEAD"), []
    for old, new in [("return None", "return 0"), (PENALTY, "9_000_000"), ("return 0", "return 1")]:
        toy.edit("__init__.py", old, new)
        commits.append(toy.commit())
    done = invoke("bisect", good, "HEAD", *TERMS, "--target=fake", "--json")
    [culprit] = json.loads(done.stdout)["culprits"]
    assert (culprit["scenario"], culprit["commits"]) == ("penalties", commits[1:2])


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--scenario=penalty", "no scenario 'penalty'; did you mean 'penalties'?"),
        ("--set=scenarios.ngram.setup=thick", "no set-up 'thick'"),
        ("--set=scenarios.ngram.budget=1m", "budget holds for the whole run"),
        ("--set=scenarios.ngram=1", "should be a table"),
        ("--set=scenarios.ngram.gate.proof=hits", "is not counted"),
        ('--set=scenarios.ngram.checks.only=["stoping"]', "did you mean 'stopping'?"),
        ("--set=sampling.json_schema=none", "is not a JSON object"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(flag, words):
    done = invoke("compare", "--baseline=fake", "--candidate=fake", flag)
    assert (done.exit_code, words in done.stderr) == (2, True)


@pytest.mark.engine
def test_the_built_in_engine_runs_each_unstructured_scenario_with_the_same_counts_on_both_sides():
    sides = ("--baseline=builtin", "--candidate=builtin", "--set=checks.only=[]")
    invoke("compare", "--model=tiny", *sides, "--budget=1ms", "--output=r.json")
    lacking = {skip.case for skip in stored().skips if not skip.by_choice}
    assert lacking == {"json-schema", "regex", "choice", "grammar"}
    assert len(timed()) == 19
    for work in stored().work:
        assert {"computed_tokens", "operator_calls", "allocated_bytes"} <= work.counts.keys()
        assert all(old == new for name, (old, new) in work.counts.items() if name != "python_calls")


@pytest.mark.engine
@pytest.mark.usefixtures("own_cache")
@pytest.mark.parametrize("table", ['sampling.stop = ["never"]', ""])
def test_a_fault_in_a_branch_or_function_that_no_scenario_takes_fails_its_check(table):
    repository = Scratch("harness/abreast", ROOT / "harness/abreast")
    repository.edit("engine/stopping.py", "seq.text[: min(found)[2]]", "seq.text[:]")
    Path("s.toml").write_text(
        'model = "tiny"\nworkload = { num_prompts = 2, input_len = 4, output_len = 4 }\n'
        'checks.shrink = "1ms"\n[scenarios.decoding]\n'
        f'[scenarios.text]\n{table}\nchecks.only = ["stopping"]\n'
    )
    done = invoke("compare", "s.toml", "--repo=repo", "--output=r.json")
    assert (done.exit_code, timed(), junit("failure")) == (1, [], ["stopping"])
    assert done.stdout.startswith("WRONG OUTPUTS")


@pytest.mark.engine
def test_vllm_shows_that_each_feature_of_the_shared_launch_ran(vllm_target):
    names = ["stop-strings", "json-schema", "long-prompts", "preemption", "shared-prefixes"]
    sides = (f"--baseline={vllm_target}", f"--candidate={vllm_target}", "--set=checks.only=[]")
    flags = (*(f"--scenario={name}" for name in names), "--budget=1ms", "--output=r.json")
    invoke("compare", "--model=tiny", *sides, *flags)
    assert (timed(), len(stored().launches)) == (names, 4)


def test_a_library_that_the_base_lacks_is_refused_if_only_the_change_asks_for_it(toy):
    toy.edit(
        "../needs.txt", "", "toy >= 1  # which it has\nabsent; python_version < '3'\nother>=2\n"
    )
    toy.commit()
    done = gate()
    assert (done.exit_code, "lacks other>=2, which" in done.stderr) == (0, True)
    toy.edit("../needs.txt", "toy >= 1", "toy >= 2")
    done = gate()
    assert (done.exit_code, "fake@git:. needs toy>=2" in done.stderr) == (2, True)


@pytest.mark.engine
@pytest.mark.parametrize(
    ("fault", "code"), [("", 0), (",fault=top-p-ignored-with-no-seed-in-the-batch", 1)]
)
def test_sampling_with_no_seeds_is_timed_and_judged_by_its_distribution(fault, code):
    flags = ["--scenario=unseeded", "--set=checks.only=[]", "--model=tiny", "--budget=1ms"]
    sides = ["--baseline=builtin", f"--candidate=builtin{fault}", "--allow-inconclusive"]
    done = invoke("compare", *flags, "--scenario=top-k", *sides, "--output=r.json")
    assert done.exit_code == code
    assert ("tokens fit their distribution" in done.stdout) == (not code)
    assert ("Outputs identical: 16 of 16" in done.stdout) == (not code)


@pytest.mark.engine
@pytest.mark.thorough
def test_a_cache_that_evicts_a_prompts_head_first_fails_the_scenario_of_agents(vllm_clone):
    blocks = "self.pop_blocks_for_free(request_id)"
    vllm_clone.edit("v1/core/single_type_kv_cache_manager.py", f"reversed({blocks})", blocks)
    flags = ("--model=tiny", "--repo=repo", f"--base-env={os.environ['ABREAST_TEST_VLLM']}")
    assert invoke("compare", *flags, "--scenario=agents", "--output=r.json").exit_code == 1
    broken = {(each.scenario, each.name) for each in stored().summary.that_are("broken")}
    assert ("agents", "cache_hit_rate") in broken
