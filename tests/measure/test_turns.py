"""How two workers share the machine, and the fallbacks for when they cannot."""

import itertools
import os
import signal
import subprocess
import sys

import pytest

from abreast.worker.clock import on_core
from support import SMALL, compare, is_alive, journal, stored, wait_until

pytestmark = pytest.mark.usefixtures("_few_steps_suffice")

A, B = (f"fake,journal=journal,tag={tag}" for tag in "ab")
STEADY = ",virtual=true,step_ms=10"
ONE_ROUND = ["--budget=1ms", "--set=measure.warmup_tokens=0"]


def turns():
    tags = (entry["tag"] for entry in journal("step"))
    return [(tag, len(list(steps))) for tag, steps in itertools.groupby(tags)]


def test_the_sides_keep_level_and_each_leads_half_of_the_time():
    compare(A + STEADY, B + STEADY, [*ONE_ROUND, "--output-len=41"])
    tags = [entry["tag"] for entry in journal("step")]
    assert all({*tags[index : index + 2]} == {"a", "b"} for index in range(0, 82, 2))
    assert tags[2::2].count("a") == 20


def test_short_steps_share_a_turn():
    quick = ",virtual=true,step_ms=2"
    compare(A + quick, B + quick, [*ONE_ROUND, "--output-len=20"])
    assert {steps for _, steps in turns()} <= {5, 10}


def test_a_long_step_takes_turns_between_its_layers_and_keeps_its_time():
    compare(f"{A}{STEADY},layers=30", f"{B}{STEADY},layers=30", ONE_ROUND)
    assert max(layers for _, layers in turns()) <= 6
    assert [t.duration_s for t in stored().trials] == pytest.approx([1.2, 1.2], abs=0.001)


def test_steps_stay_whole_if_one_side_shows_no_layers():
    compare(f"{A}{STEADY},layers=30", f"{B},virtual=true,step_ms=300", ONE_ROUND)
    assert {layers for tag, layers in turns() if tag == "a"} <= {30, 60}


def test_a_clock_stands_still_during_the_other_sides_turn():
    compare(A, f"{B},step_ms=200", [*ONE_ROUND, "--set=gate.slice=0.001ms"])
    quick, slow = sorted(stored().trials, key=lambda trial: trial.target.count("step_ms"))
    assert quick.counters["turns"] == 4
    assert slow.duration_s > 0.8 > 2 * quick.duration_s


def test_a_waiting_sides_threads_get_no_processor_time():
    sides = (f"{side},background=true,watch=true,step_ms=20" for side in (A, B))
    compare(*sides, ONE_ROUND)
    watches = journal("watch")[1:]
    assert len(watches) == 7
    for watch in watches:
        assert [state for state, _ in watch["after"]] == ["stopped"] * 2
        spent = sum(
            new[1] - old[1] for old, new in zip(watch["before"], watch["after"], strict=True)
        )
        assert spent < 10**6  # of the 20 ms that a spinning thread would take
        assert watch["cores"] == sorted(os.sched_getaffinity(0))


def test_a_thread_is_bound_for_the_moment_only_and_never_outside_its_own_cores():
    allowed = os.sched_getaffinity(0)
    with on_core(max(allowed)):
        assert os.sched_getaffinity(0) == {max(allowed)}
    with on_core(max(allowed) + 1):
        assert os.sched_getaffinity(0) == allowed


def test_an_engine_that_cannot_step_alternates_whole_trials_and_says_so():
    done = compare(A + STEADY, f"{B}{STEADY},can_step=false,fault=slow:5%")
    assert done.exit_code == 1
    assert "cannot pause between steps" in done.stderr
    assert all(steps % 4 == 0 for _, steps in turns())


def test_engines_that_do_not_fit_together_are_launched_in_alternation_and_say_so():
    done = compare(A + STEADY, f"{B},virtual=true,step_ms=11,fault=needs-all-memory,watch=true")
    assert done.exit_code == 1
    assert "do not fit in memory together" in done.stderr
    assert [block.interleave for block in stored().blocks] == ["launches"] * 2
    assert [entry["engines_loaded"] for entry in journal("start")][-4:] == [1] * 4
    assert all(watch["after"] == [] for watch in journal("watch"))


def test_a_second_copy_is_not_started_if_the_first_leaves_no_room(monkeypatch):
    monkeypatch.setattr("abreast.system.machine.available_memory", lambda: 1000)
    done = compare(A + STEADY, B + STEADY, ["--set=measure.memory_limit=1GiB"])
    assert done.exit_code == 0
    assert [entry["engines_loaded"] for entry in journal("start")] == [2] + [1] * 4


@pytest.mark.parametrize(
    ("fault", "words"),
    [("segfault", "crashed"), ("raise", "on fire"), ("spin", "hung"), ("hang", "hung")],
)
def test_a_candidate_that_fails_in_its_turn_is_a_regression(fault, words):
    done = compare(A, f"{B},fault={fault},at_pass=2", ["--set=measure.timeout=0.5s"])
    headline = done.stdout.partition("\n")[0]
    assert (done.exit_code, headline.startswith("CANNOT RUN")) == (1, True)
    assert words in headline
    assert "tag=b" in headline
    assert not any(is_alive(entry["pid"]) for entry in journal("start"))


def test_a_baseline_that_fails_in_its_turn_gives_no_verdict():
    done = compare(f"{A},fault=raise,at_pass=2", B)
    assert (done.exit_code, "on fire" in done.stderr) == (3, True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_comparison_keeps_its_blocks_and_leaves_no_worker(number):
    sides = [f"--baseline={A}{STEADY}", f"--candidate={B}{STEADY},launch_factors=[0.5,2]"]
    command = [sys.executable, "-m", "abreast", "compare", *SMALL, *sides, "--set=gate.block=1ms"]
    with subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # as from a terminal
    ) as process:
        wait_until(lambda: len(journal("start")) >= 4)
        process.send_signal(number)
    assert process.returncode == (130 if number == signal.SIGINT else -number)
    assert stored().blocks
    assert stored().summary.verdict == "error"
    wait_until(lambda: not any(is_alive(entry["pid"]) for entry in journal("start")))
