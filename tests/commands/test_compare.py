"""`abreast compare` with real worker processes, and a fake engine on a virtual clock."""

import gc
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from abreast.results.records import Block
from support import SMALL, checks, compare, journal, junit, run, stored

pytestmark = pytest.mark.usefixtures("_few_steps_suffice")

FAKE = "fake,virtual=true,step_ms=10"
TWO = ["--baseline=fake", "--candidate=fake"]
UNSTEADY = f"{FAKE},journal=journal,tag=b,launch_factors=[0.8,1.25]"


def gated(result):
    return [metric for metric in result.summary.metrics if metric.gated]


def charge_each_launch(monkeypatch, seconds):
    monkeypatch.setattr(
        "abreast.measure.schedule.Block", lambda **facts: Block(**facts | {"duration_s": seconds})
    )


@pytest.mark.plots
def test_an_unchanged_engine_passes_at_the_first_look(abreast):
    done = compare(FAKE, FAKE)
    assert done.exit_code == 0
    assert done.stdout.startswith("PASS: no slowdown of 3% or more")
    assert "Outputs identical: 3 of 3 requests" in done.stdout
    assert len(stored().launches) == 4
    assert junit("failure") == junit("error") == []
    assert Path("r.png").read_bytes().startswith(b"\x89PNG")
    assert abreast("report", "r.json", "--format=junit").stdout == Path("r.xml").read_text()


@pytest.mark.parametrize(("budget_in_launches", "launches"), [(100, 5), (4, 4)])
def test_a_pass_waits_for_enough_steps_or_warns(monkeypatch, budget_in_launches, launches):
    monkeypatch.setattr("abreast.stats.sequential.LEAST_CALM_STEPS", 20)
    charge_each_launch(monkeypatch, 300 / budget_in_launches)
    done = compare(FAKE, FAKE)
    assert (done.exit_code, len(stored().blocks)) == (0, launches)
    assert ("passed on 16 engine steps" in done.stderr) == (launches == 4)


def test_a_planted_slowdown_is_found_measured_and_explained():
    done = compare(FAKE, f"{FAKE},fault=slow:5%")
    assert done.exit_code == 1
    assert done.stdout.startswith("SLOWER: the candidate's output throughput is 4.8% lower")
    assert "decode +1.50 ms (as many steps, each +5.0%), prefill +0.5" in done.stdout
    assert gated(stored())[0].speedup == pytest.approx(1 / 1.05, abs=0.001)
    assert junit("failure") == ["output_throughput"]
    assert Path("r.md").read_text().splitlines()[1].startswith("### SLOWER")


@pytest.mark.parametrize(
    ("candidate", "flags", "is_checked"),
    [
        (f"{FAKE},fault=slow:5%", [], False),
        (f"{FAKE},fault=slow:5%", ["--set=gate.fail_fast=false"], True),
        (f"{FAKE},fault=slow:5%", ['--set=checks.only=["stopping"]'], True),
        (FAKE, [], True),
    ],
)
def test_the_gates_checks_are_left_out_after_a_slowdown_alone_and_it_says_so(
    abreast, candidate, flags, is_checked
):
    terms = ["--set=gate.block=1ms", "--set=checks.reference=false", *flags]
    done = abreast("compare", *SMALL, f"--baseline={FAKE}", f"--candidate={candidate}", *terms)
    assert bool(stored().findings) == is_checked
    assert ("Not run, since the verdict is settled" in done.stdout) != is_checked


def test_one_long_pause_in_a_hundred_steps_counts_in_full():
    done = compare(FAKE, f"{FAKE},fault=slow:5%:rare", ["--output-len=100", "--json"])
    assert done.exit_code == 1
    speedups = {m["name"]: m["speedup"] for m in json.loads(done.stdout)["metrics"]}
    assert speedups["output_throughput"] == pytest.approx(1 / 1.05, abs=0.001)
    assert speedups["median_itl_ms"] == pytest.approx(1, abs=0.001)


@pytest.mark.parametrize(("step_ms", "verdict"), [(10.1, "equivalent"), (5, "faster")])
def test_a_faster_candidate_passes_as_does_one_within_the_margin(step_ms, verdict):
    done = compare(FAKE, f"fake,virtual=true,step_ms={step_ms}", ["--json"])
    summary = json.loads(done.stdout)
    assert (done.exit_code, summary["verdict"]) == (0, "pass")
    assert summary == json.loads(Path("r.json").read_text())["summary"]
    assert gated(stored())[0].verdict == verdict


def test_launches_that_differ_widen_the_interval_until_they_settle_it():
    assert compare(FAKE, UNSTEADY.replace("0.8,1.25", "0.99,1.01")).exit_code == 0
    [metric] = gated(stored())
    assert len(metric.launch_speedups) == 7
    assert 1 / 1.03 < metric.interval[0] < 0.99


@pytest.mark.parametrize(
    ("flags", "code", "tag"), [([], 4, "failure"), (["--allow-inconclusive"], 0, "skipped")]
)
def test_a_budget_that_ends_first_is_inconclusive_and_says_what_would_do(flags, code, tag):
    done = compare(FAKE, UNSTEADY, ["--budget=1ms", *flags])
    assert done.exit_code == code
    assert done.stdout.startswith("INCONCLUSIVE")
    assert f"Next: --budget {stored().summary.budget_needed_s}s should settle it." in done.stdout
    assert "measurement" in junit(tag)


def test_an_inconclusive_verdict_gives_the_resolution_reached(monkeypatch):
    charge_each_launch(monkeypatch, 80)
    done = compare(FAKE, UNSTEADY)
    assert done.exit_code == 4
    assert "The budget ended at a resolution of ±" in done.stderr


def test_a_candidate_cannot_win_by_doing_less():
    done = compare(FAKE, f"{FAKE},fault=short", ["--set=gate.outputs=false"])
    assert done.exit_code == 1
    assert done.stdout.startswith("WRONG OUTPUTS")
    assert "9 tokens where 12 were asked for" in done.stdout
    assert gated(stored())[0].verdict == "inconclusive"


def test_a_baseline_that_does_less_is_a_failed_measurement():
    assert compare(f"{FAKE},fault=short", FAKE).exit_code == 3


@pytest.mark.parametrize(
    ("flags", "code"),
    [([], 1), (["--set=gate.outputs=false"], 0), (["--set=sampling.temperature=1.0"], 4)],
)
def test_outputs_that_differ_are_shown_and_fail_if_greedy_and_else_are_unknown(flags, code):
    done = compare(FAKE, "fake,virtual=true,step_ms=5,fault=wrong", flags)
    assert done.exit_code == code
    assert "request 1 differs from token 2" in done.stdout
    assert gated(stored())[0].verdict == "faster"


@pytest.mark.parametrize(("baseline", "code"), [(FAKE, 1), (f"{FAKE},fault=unseeded", 4)])
def test_the_candidate_must_repeat_its_outputs_if_the_baseline_does(baseline, code):
    assert compare(baseline, f"{FAKE},fault=unseeded").exit_code == code
    assert sum(check.status == "failed" for check in checks(stored()).values()) >= 2


def test_one_slow_case_fails_the_gate_and_is_named():
    done = compare(FAKE, "fake,virtual=true", ["--set=matrix.options.fake.step_ms=[10, 12]"])
    assert done.exit_code == 1
    assert [metric.verdict for metric in gated(stored())] == ["equivalent", "slower"]
    assert "step_ms=12" in done.stdout.splitlines()[0]


def test_every_gated_row_widens_the_others():
    unsteady, widths = UNSTEADY.replace("0.8,1.25", "2.0,2.02"), []
    for metrics in ('["output_throughput"]', '["output_throughput", "mean_ttft_ms"]'):
        Path("journal").write_text("")
        compare(FAKE, unsteady, [f"--set=gate.metrics={metrics}"])
        low, high = gated(stored())[0].interval
        widths.append(high / low)
    assert widths[0] < widths[1]


def test_the_profile_names_the_function_that_changed():
    done = compare(FAKE, f"{FAKE},detour=true", ["--profile=traces"])
    spots = stored().summary.cases[0].hotspots
    [spot] = (spot for spot in spots if spot.name.endswith("fake_engine.py:detour"))
    assert spot.ms[0] == 0 < spot.ms[1]
    assert spot.name in done.stdout


def test_both_sides_share_a_hash_seed_that_is_new_at_each_launch():
    compare(f"{FAKE},journal=journal", f"{FAKE},journal=journal")
    seeds = [entry["variables"]["PYTHONHASHSEED"] for entry in journal("start")]
    assert seeds[0::2] == seeds[1::2]
    assert len(set(seeds)) == 2


def test_a_comparison_steadies_the_heap_unless_told_otherwise_and_a_run_does_not():
    own = f"{FAKE},journal=journal,env.MALLOC_TRIM_THRESHOLD_=1"
    compare(f"{FAKE},journal=journal", own, ["--budget=1ms"])
    run(f"{FAKE},journal=journal")
    *compared, ran = (e["variables"].get("MALLOC_TRIM_THRESHOLD_") for e in journal("start"))
    assert (set(compared), ran) == ({"1", str(2**32)}, None)


def test_trials_run_with_pythons_usual_garbage_collector():
    compare(f"{FAKE},journal=journal", FAKE)
    assert {tuple(entry["collector"]) for entry in journal("reset")} == {
        (True, *gc.get_threshold())
    }


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "pass --baseline TARGET and --candidate TARGET"),
        (["--baseline=fake"], "pass both --baseline and --candidate"),
        (["--baseline=fake", "--candidate=fake,fault=slow:5"], "write it like slow:5%"),
        ([*TWO, "--margin=3"], 'such as "3%"'),
        ([*TWO, "--set=gate.interleave=step"], "'steps'"),
        (
            [*TWO, "--output-len=1", '--set=gate.metrics=["mean_tpot_ms"]'],
            "cannot be gated on outputs of one token",
        ),
    ],
)
def test_bad_usage(abreast, arguments, words):
    done = abreast("compare", *SMALL, *arguments)
    assert done.exit_code == 2
    assert words in done.stderr


def test_users_text_stays_text_in_junit():
    compare(FAKE, f'{FAKE},tag="<b>&]]>\\u0007"', ["--budget=1ms"])
    names = [test.get("name") for test in ElementTree.parse("r.xml").iter("testcase")]
    assert any("<b>&]]>" in name for name in names)
