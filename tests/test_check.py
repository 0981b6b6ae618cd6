"""`abreast check`, the checks inside `compare`, and the pytest plug-in, on real engines."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from abreast.calibrate.output_faults import planted
from abreast.checks.baseline import matches_baseline
from abreast.checks.catalog import CHECKS
from abreast.checks.inspection import Inspection
from abreast.checks.judges import Judges
from abreast.measure.subject import Processes
from abreast.plan.cases import plan_cases, plan_targets
from abreast.results import store
from abreast.suite.load import load_suite
from support import ROOT, SMALL, invoke, stored

pytestmark = pytest.mark.engine

CALIBRATION = json.loads((ROOT / "results/reference/checks/calibration.json").read_text())
CAUGHT_BY = {run["change"]: run["failed"] for run in CALIBRATION["runs"] if run["failed"]}
# Faults for the checks that are never the first to catch one.
ALSO = [
    ("workload", "dtype=float32,fault=position-off-by-one-at-chunk,max_num_batched_tokens=2"),
    ("different-seeds", "fault=seed-constant"),
    ("order-invariance", "fault=top-k-from-wrong-row"),
    ("speculation-stopping", "fault=draft-runs-past-max-tokens"),
    ("independent-samples", "fault=shared-block-not-copied"),
]
FAULTS = [
    (next(name for name in CAUGHT_BY[fault] if name in CHECKS), f"fault={fault}")
    for fault in planted(None)
] + ALSO


@pytest.fixture(scope="module")
def inspect(tmp_path_factory):
    """All on the same few processes, as a calibration does."""
    suite = load_suite("determinism", {"model": "tiny"})
    with Processes(tmp_path_factory.mktemp("logs")) as processes:
        judges, cases = Judges(processes, pytest.fail), plan_cases(suite)[0]

        def inspection(target):
            [entry], _ = plan_targets(suite.with_targets([target]))
            return Inspection(entry, 0, cases, processes, judges, str, shrinks_left=0)

        yield inspection


def statuses(inspect, target, checks=None):
    with inspect(target) as inspection:
        return {
            check.name: check.status for check in inspection.run(list(checks or CHECKS.values()))
        }


def test_every_check_has_a_fault_that_fails_it():
    assert {name for name, _ in FAULTS} == set(CHECKS)


@pytest.mark.parametrize(("name", "options"), FAULTS)
def test_a_planted_fault_is_caught(inspect, name, options):
    assert statuses(inspect, f"builtin,{options}", [CHECKS[name]]) == {name: "failed"}


@pytest.mark.parametrize(
    "options",
    [
        "dtype=bfloat16",
        "kernels=plain,sampler=loop,fault=other-random-stream",
        "speculative_config.method=lookahead",
    ],
)
def test_a_harmless_change_passes_every_check(inspect, options):
    with inspect("builtin") as inspection:
        checks = [matches_baseline(list(inspection.golden())), *CHECKS.values()]
    assert set(statuses(inspect, f"builtin,{options}", checks).values()) == {"passed"}


def unpassed(found):
    return {name: status for name, status in found.items() if status != "passed"}


def test_transformers_fails_only_by_its_known_fault(inspect):
    found = unpassed(statuses(inspect, "transformers,dtype=float32"))
    assert found.pop("speculation-stopping", "failed") == "failed"  # a later release may mend it
    lacking = ["seeded-chunk-invariance", "preemption-invariance", "prefix-cache-invariance"]
    assert found == dict.fromkeys(lacking, "skipped")


def test_vllm_fails_only_by_its_known_faults(inspect, vllm_target):
    known = {"seeded-chunk-invariance", "speculation-invariance", "speculation-sampling"}
    checks = [CHECKS[name] for name in CHECKS.keys() - known - {"launch-repeatability"}]
    assert not unpassed(statuses(inspect, f"{vllm_target},dtype=float32", checks))


def check(target, *flags):
    return invoke("check", "--model=tiny", f"--target={target}", "--output=r.json", *flags)


def test_a_failure_is_shrunk_and_its_command_repeats_it():
    done = check("builtin,fault=position-off-by-one-at-chunk", "--only=chunk-invariance", "--json")
    assert done.exit_code == 1
    summary = json.loads(done.stdout)
    [failure] = summary["checks"]
    assert (summary["verdict"], failure["status"]) == ("regression", "failed")
    [probe] = failure["evidence"]["probes"]
    assert (len(probe["prompt"]), probe["max_tokens"]) == (24 + 1, 1)
    for text in (done.stderr, Path("r.md").read_text(), Path("r.xml").read_text()):
        assert failure["evidence"]["command"] in text
        assert "probability" in text
    command = shlex.split(failure["evidence"]["command"])[1:]
    again = invoke(*command, "--json")
    assert json.loads(again.stdout)["checks"][0]["detail"] == failure["detail"]
    assert invoke(*command, "--target=builtin").exit_code == 0


def test_waivers_and_faults_that_were_already_there():
    fault = "builtin,fault=min-tokens-ignored"
    flags = ["--only=stopping", "--only=logprobs", "--set=checks.reference=false"]
    waivers = ["--set=waivers.stopping=being mended", "--set=waivers.logprobs=old"]
    done = check(fault, *flags, *waivers)
    assert done.exit_code == 0
    assert "(waived: being mended)" in done.stdout
    assert "The waiver for logprobs no longer applies" in done.stderr
    assert "judged by the engine's own log-probabilities" in done.stdout
    done = check(fault, *flags, f"--baseline={fault}")
    assert (done.exit_code, "1 already there" in done.stdout) == (0, True)
    assert check(fault, *flags, "--baseline=builtin").exit_code == 1


def test_a_stored_result_serves_as_golden_outputs():
    assert (
        invoke("run", *SMALL, "--output-len=40", "--target=builtin", "--repeats=1").exit_code == 0
    )
    Path("r.json").rename("old.json")
    flags = ["--baseline=old.json", "--only=matches-baseline"]
    done = check("builtin,dtype=bfloat16", *flags)
    assert done.exit_code == 0
    assert "dtype: float32, now bfloat16" in done.stderr
    assert check("builtin,dtype=bfloat16", *flags, "--exact").exit_code == 1
    assert stored().summary.checks[0].evidence.rule == "exact"


@pytest.mark.parametrize(
    ("candidate", "flags", "code", "words"),
    [
        ("dtype=bfloat16", [], 0, "right to within rounding"),
        ("dtype=bfloat16", ["--exact"], 1, "OUTPUTS DIFFER"),
        ("fault=chunk-blind-to-earlier-ones,max_num_batched_tokens=3", [], 1, "WRONG OUTPUTS"),
        # The workload is greedy, so only the suite's checks can see this one.
        (
            "fault=top-p-drops-crossing-token",
            ["--set=checks.only=['sampling']"],
            1,
            "sampling failed",
        ),
    ],
)
def test_compare_judges_outputs_whatever_the_speed(candidate, flags, code, words):
    done = invoke(
        *("compare", *SMALL, "--output-len=40", "--budget=1ms", "--allow-inconclusive"),
        *("--baseline=builtin", f"--candidate=builtin,{candidate}", "--set=checks.only=[]", *flags),
    )
    assert (done.exit_code, words in done.stdout) == (code, True), done.stdout
    assert store.load(Path("r.json")).summary.verdict == ("regression" if code else "inconclusive")


def test_an_engine_that_crashes_fails_that_check_and_goes_on():
    flags = ["--set=checks.reference=false", "--set=checks.shrink=1ms", "--json"]
    done = check("fake,fault=raise,at_pass=3", *flags, "--only=stopping", "--only=batch-invariance")
    details = [check["detail"] for check in json.loads(done.stdout)["checks"]]
    assert done.exit_code == 1
    assert "crashed (RuntimeError: the kernel is on fire)" in details[0] + details[1]
    assert check("fake,fault=raise", *flags).exit_code == 3


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--only=beam-serch", "did you mean 'beam-search'?"),
        ("--set=waivers.stoping=why", "did you mean 'stopping'?"),
        ("--set=waivers.stopping=true", "with a reason"),
        ("--baseline=gone.json", "gone.json"),
        (f"--replay={ROOT}/tests/data/result-v1.json", "no such failure"),
        (f"--baseline={ROOT}/results/reference/throughput.json", "pass --model HuggingFaceTB"),
        ("--target=builtin,fault=seed-ignord", "did you mean 'seed-ignored'?"),
    ],
)
def test_bad_input(flag, words):
    done = check("builtin", flag)
    assert (done.exit_code, words in done.stderr) == (2, True), done.stderr


def test_the_pytest_plug_in_makes_a_test_of_each_check():
    command = [sys.executable, "-m", "pytest", "-rA", "-k", "stopping and not spec or logprobs"]
    command += ["--abreast-target=builtin,fault=min-tokens-ignored"]
    command += ["--abreast-args=--model tiny --set checks.reference=false"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "PASSED abreast::logprobs" in done.stdout
    assert "FAILED abreast::stopping" in done.stdout
    assert "--replay" in done.stdout


def test_calibrate_says_which_check_caught_a_fault_and_resumes():
    flags = ["--fault=running-sum-absurd", "--comparisons=1", "--output=c.json", "--json"]
    first, again = (invoke("calibrate", "determinism", *flags) for _ in range(2))
    assert first.stdout == again.stdout
    assert ", seed 0" not in again.stderr
    counts = json.loads(first.stdout)
    [fault] = counts["faults"]
    assert "logprobs" in fault["failed"]
    assert (fault["exact_alarm"], fault["top_5_alarm"]) == (False, False)
    assert (counts["right_runs"], counts["false_alarms"]) == (1, 0)
