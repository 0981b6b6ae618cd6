import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from abreast.analysis.calibration import tally
from abreast.commands.calibrate_gate import busy_neighbour
from abreast.plan.plan import calibration_digest
from abreast.plan.scenarios import plan_scenarios
from abreast.results.experiments import Calibration, load_calibration
from abreast.results.host import Host
from abreast.suite.load import load_suite
from support import RELEASED, ROOT, SMALL, invoke, is_alive, journal, wait_until

pytestmark = pytest.mark.usefixtures("_few_steps_suffice")

FAKE = "fake,virtual=true,step_ms=10,journal=journal"


def calibrate(*flags, target=FAKE):
    return invoke("calibrate", *SMALL, "--set=gate.block=1ms", f"--target={target}", *flags)


def saved():
    return load_calibration(Calibration, Path("r.json"))


def test_it_counts_each_kind_and_resumes():
    first = calibrate("--comparisons=1", "--output-len=100")
    assert first.stdout.startswith("0 false alarms in 1 self-comparisons; 0 of 2 slowdowns")
    earlier = saved().comparisons
    done = calibrate("--comparisons=2", "--output-len=100", "--json")
    assert saved().comparisons[:3] == earlier
    assert len(journal("start")) == 2 * 4
    counts = {row["fault"]: row for row in json.loads(done.stdout)["counts"]}
    assert [counts[fault]["regression"] for fault in ("none", "slow:3%:rare")] == [0, 2]
    assert counts["slow:3%"]["slowdown"] == pytest.approx(0.03, abs=0.001)
    assert counts["slow:3%"]["slower_by_one_run"] == counts["slow:3%"]["slower_by_t_test"] == 2
    assert counts["none"]["slower_by_one_run"] == counts["none"]["slower_by_t_test"] == 0


@pytest.mark.parametrize(
    ("verdict", "clears", "words"),
    [("slower", False, "1 false alarm in 1"), ("equivalent", True, "1 of 1 slowdowns")],
)
def test_a_broken_gate_shows(monkeypatch, verdict, clears, words):
    monkeypatch.setattr("abreast.stats.sequential.verdict", lambda *_: verdict)
    monkeypatch.setattr("abreast.stats.sequential.clears", lambda *_: clears)
    assert words in calibrate("--comparisons=1", "--fault=slow:10%").stdout


def test_busy_comparisons_are_counted_apart_and_a_time_limit_ends_a_piece():
    calibrate("--comparisons=1", "--fault=none")
    done = calibrate("--comparisons=1000", "--fault=none", "--busy", "--time-limit=1s")
    assert "run the same command to go on" in done.stdout
    quiet, busy = tally(saved())
    assert (quiet.comparisons, quiet.busy, busy.busy) == (1, False, True)


def test_other_settings_or_a_foreign_file_are_refused_and_nothing_is_lost():
    calibrate("--comparisons=1", "--fault=none")
    for content, words in (
        (Path("r.json").read_text(), "other settings"),
        ("{}", "no calibration"),
    ):
        Path("r.json").write_text(content)
        done = calibrate("--margin=5%")
        assert done.exit_code == 2
        assert words in done.stderr
        assert Path("r.json").read_text() == content


@pytest.mark.parametrize(
    ("flags", "target", "words"),
    [
        (["--fault=fast"], FAKE, "write it like slow:5%"),
        (["--time-limit=soon"], FAKE, "should be a duration"),
        ([], "fake,fault=slow:5%", "pass --fault instead"),
    ],
)
def test_bad_usage(flags, target, words):
    done = calibrate(*flags, target=target)
    assert done.exit_code == 2
    assert words in done.stderr


def test_the_busy_neighbour_works_and_ends():
    with busy_neighbour() as pid:
        wait_until(lambda: psutil.Process(pid).cpu_times().user > 0.1)
    assert not is_alive(pid)


def test_the_busy_neighbour_dies_with_a_killed_harness():
    script = """
import os
from abreast.commands.calibrate_gate import busy_neighbour
with busy_neighbour() as pid:
    print(pid, flush=True)
    os.kill(os.getpid(), 9)
"""
    pid = int(subprocess.run([sys.executable, "-c", script], capture_output=True).stdout)
    wait_until(lambda: not is_alive(pid))


@pytest.mark.parametrize(
    "path",
    [RELEASED / "calibration/vllm.json", *sorted(ROOT.glob("results/reference/gate/calib*.json"))],
    ids=lambda path: path.stem,
)
def test_released_and_reference_calibrations_open_whole(path):
    opened = load_calibration(Calibration, path).model_dump_json(exclude_unset=True)
    assert json.loads(opened) == json.loads(path.read_text())


@pytest.mark.parametrize(
    ("suite", "start"), [("gate", "afe0ba5253ef"), ("throughput", "6507d3234d4e")]
)
def test_a_calibration_of_an_earlier_release_still_resumes(suite, start):
    cases, _ = plan_scenarios(load_suite(suite, {"model": "tiny"}))
    host = Host(system="s", processor="p", cores=2, memory_bytes=1, gpus=[])
    assert calibration_digest("vllm", cases, host).startswith(start)


@pytest.mark.engine
@pytest.mark.parametrize(
    "flags", [["--comparisons=0"], ["--comparisons=11", "--time-limit=0.001s"]]
)
def test_how_much_is_calibrated_does_not_change_what_is(flags):
    done = invoke("calibrate", "--model=tiny", "--json", *flags)
    assert json.loads(done.stdout).keys() >= {"faults", "counts"}, done.output


@pytest.mark.engine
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
