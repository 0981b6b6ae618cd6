"""Verdicts and exit codes in the situations where a wrong one is easiest to give."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support import SMALL, UNJUDGED, compare, invoke, junit, stored
from timed_server import TimedServer

pytestmark = pytest.mark.usefixtures("_few_steps_suffice")

FAKE = "fake,virtual=true,step_ms=10"


def compare_servers(baseline, candidate, *flags):
    sides = (f"--baseline={baseline.target}", f"--candidate={candidate.target}")
    return invoke("compare", "serving", *sides, *SMALL, "--set=gate.block=1ms", *flags)


@pytest.mark.parametrize("metric", ["request_goodput", "goodput_share"])
def test_a_candidate_that_meets_the_target_for_no_request_is_a_regression(metric):
    flags = ("--goodput=ttft:150", f"--set=gate.metrics=['{metric}']", "--allow-inconclusive")
    with TimedServer() as old, TimedServer(ttft=0.16) as new:
        done = compare_servers(old, new, *flags, "--set=measure.warmup_tokens=0")
    assert done.exit_code == 1, done.output
    assert done.stdout.startswith("SLOWER"), done.stdout
    [gated] = (metric for metric in stored().summary.metrics if metric.gated)
    assert (gated.candidate, gated.speedup) == (0, 0)


def test_a_target_that_neither_side_ever_meets_compares_nothing_and_is_never_allowed():
    flags = ["--goodput=ttft:1", "--set=gate.metrics=['request_goodput']", "--allow-inconclusive"]
    done = compare(FAKE, FAKE, flags)
    assert done.exit_code == 4, done.output
    assert "no request of either side met the latency targets" in done.stdout
    assert junit("failure") == ["measurement", "request_goodput"]


@pytest.mark.parametrize(
    ("baseline", "code"),
    [(f"{FAKE},fault=crash-at-start", 3), ("fake@nowhere", 2), ("fake,no_value", 2)],
)
def test_a_comparison_that_fails_leaves_no_file_that_says_pass(baseline, code):
    assert compare(FAKE, FAKE).exit_code == 0
    earlier = Path("r.json").read_bytes()
    assert compare(baseline, FAKE).exit_code == code
    assert stored().summary.verdict == "error"
    assert "### NO VERDICT" in Path("r.md").read_text()
    assert junit("error") == ["measurement"]
    assert not Path("r.png").exists()
    assert Path("r.previous.json").read_bytes() == earlier
    assert "hunter2" not in Path("r.json").read_text() + Path("r.md").read_text()


def four_comparisons_of_two_servers(folder):
    """Each on ports of its own, with the candidate 2% slower."""
    with TimedServer() as old, TimedServer() as new:
        compare_servers(old, new, "--budget=1ms", "--set=gate.metrics=['mean_e2el_ms']")
    result = json.loads(Path("r.json").read_text())
    for metric in result["summary"]["metrics"]:
        ratios = [0.98 * noise for noise in (0.999, 1.001, 1, 1, 1)]
        metric.update(speedup=0.98, interval=[0.975, 0.985], launch_speedups=ratios)
    Path(folder).mkdir(parents=True)
    for day in range(1, 5):
        text = json.dumps(result | {"started": f"2026-03-0{day}T12:00:00+00:00"})
        Path(folder, f"{day}.json").write_text(text.replace("127.0.0.1:", f"127.0.0.{day}:"))


def test_comparisons_of_code_that_is_not_known_do_not_add_up():
    four_comparisons_of_two_servers("h")
    done = invoke("history", "h", "--json")
    [trend] = json.loads(done.stdout)["trends"]
    assert (done.exit_code, trend["drift"]) == (0, pytest.approx(0.98, abs=1e-4))


def test_the_steps_of_a_bisection_are_no_history():
    four_comparisons_of_two_servers("h")
    step = json.loads(Path("h/4.json").read_text()) | {"command": "abreast bisect"}
    Path("h/4.json").write_text(json.dumps(step))
    history = json.loads(invoke("history", "h", "--json").stdout)
    assert len(history["trends"][0]["values"]) == 3
    assert "Left out 1 bisection step" in history["warnings"][0]


def test_an_answer_that_cannot_be_recorded_is_a_failed_measurement():
    done = compare(FAKE, f"{FAKE},counters.hit_rate=0.5", ["--json"])
    assert (done.exit_code, json.loads(done.stdout)["verdict"]) == (3, "error")
    assert "counters.hit_rate" in done.stderr


@pytest.mark.parametrize(
    ("broken", "command"),
    [
        ("statistics.geometric_mean", ["compare", f"--baseline={FAKE}", f"--candidate={FAKE}"]),
        ("statistics.geometric_mean", ["run", "--target=fake"]),
        ("tomli.loads", ["check"]),
        ("tomli.loads", ["calibrate"]),
    ],
)
def test_a_fault_of_our_own_gets_a_sentence_a_summary_and_exit_code_3(monkeypatch, broken, command):
    monkeypatch.setattr(broken, lambda *_: 1 / 0)
    done = invoke(*command, *SMALL, *UNJUDGED, "--set=gate.block=1ms", "--json")
    assert (done.exit_code, json.loads(done.stdout)["verdict"]) == (3, "error")
    error, log = done.stderr.splitlines()[-2:]
    assert "a fault of abreast's own (ZeroDivisionError" in error
    assert "Traceback" in Path(log.removeprefix("log: ")).read_text()


def test_a_reader_that_leaves_early_changes_neither_the_result_nor_the_exit_code():
    command = [sys.executable, "-m", "abreast", "compare", *SMALL, *UNJUDGED, "--output-len=400"]
    command += [f"--baseline={FAKE}", f"--candidate={FAKE}", "--set=gate.block=1ms"]
    line = f"set -o pipefail; {shlex.join(command)} 2>&1 | true"
    assert subprocess.run(["bash", "-c", line]).returncode == 0
    assert stored().summary.verdict == "pass"
    assert "### PASS" in Path("r.md").read_text()


def test_outputs_are_called_identical_only_as_far_as_they_were_compared():
    with TimedServer(fault=500, every=3) as old, TimedServer(fault=500, every=3) as new:
        done = compare_servers(
            old, new, "--budget=1ms", "--max-concurrency=1", "--set=measure.warmup_tokens=0"
        )
    assert "2 of 3 compared, as text" in done.stdout
    assert "token for token" not in done.stdout
