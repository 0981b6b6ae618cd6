"""Engines that need more than their share of the device."""

import pytest

from abreast.plan.plan import make_plan
from abreast.plan.scenarios import read_suite
from support import compare, journal, stored

FAKE = "fake,virtual=true,journal=journal"
ONE_LAUNCH = ["--budget=1ms"]


def loaded_together():
    return [entry["engines_loaded"] for entry in journal("start")]


@pytest.mark.parametrize(("concurrency", "loaded"), [(3, [2, 2, 1, 1]), (2, [2, 2])])
def test_a_starved_engine_gets_the_whole_device_in_turn(concurrency, loaded):
    side = f"{FAKE},cache_tokens=40"  # and a request takes 9
    done = compare(side, side, [*ONE_LAUNCH, f"--set=workload.concurrency={concurrency}"])
    assert loaded_together() == loaded
    said = "held 20 tokens, and the workload takes up to 27" in done.stderr
    assert said == (stored().blocks[0].interleave == "launches") == (concurrency == 3)
    assert "caches differ" not in done.stderr


def test_a_child_that_runs_out_of_memory_starts_the_fallback():
    done = compare(FAKE, f"{FAKE},fault=worker-needs-all-memory", ONE_LAUNCH)
    assert "ran out of memory while starting (MemoryError: CUDA out of memory)" in done.stderr
    assert stored().blocks[0].interleave == "launches"


def test_a_neighbour_on_the_gpu_is_no_fault_of_the_candidate():
    done = compare(FAKE, f"{FAKE},fault=disturbed", ONE_LAUNCH)
    assert done.exit_code == 3
    assert "another process freed memory on the GPU" in done.stderr


def test_preemptions_and_unlike_caches_get_warnings():
    done = compare(
        f"{FAKE},cache_tokens=200", f"{FAKE},cache_tokens=100,counters.preemptions=2", ONE_LAUNCH
    )
    assert "up to 2 preemptions in a trial" in done.stderr
    assert "100 tokens" in done.stderr
    assert "50 tokens), so one may run fewer" in done.stderr


@pytest.mark.parametrize(("share", "fits"), [(None, True), (0.4, True), (0.9, False)])
def test_two_engines_that_each_ask_for_most_of_a_gpu_run_apart(
    vllm_target, monkeypatch, share, fits
):
    monkeypatch.setattr("abreast.system.machine.gpus", lambda: ["H100, 81559 MiB, 580.1"])
    keys = {
        "model": "tiny",
        "targets": [vllm_target] * 2,
        "options.vllm.gpu_memory_utilization": share,
    }
    plan = make_plan(read_suite("gate", keys))
    assert plan.fits_together(plan.main) == fits
