"""What a comparison takes from earlier ones on its runner, under the stopping rule as it is."""

from pathlib import Path

import pytest

from abreast.gate import noise_memory
from abreast.measure.pacing import Allowance, FreshLaunches
from abreast.targets.handle import Worker
from support import compare, stored

FAKE = "fake,virtual=true,step_ms=10"
SLOWER = f"{FAKE},fault=slow:5%"


@pytest.fixture(autouse=True)
def _three_rounds_on_a_launch(monkeypatch):
    monkeypatch.setattr(FreshLaunches, "allowance", lambda *_: Allowance(60, 3))


def launches(candidate, *flags):
    assert compare(FAKE, candidate, flags).exit_code == 1
    return len(stored().blocks)


def recalls(*flags):
    compare(FAKE, SLOWER, ["--budget=1ms", *flags])
    return stored().usual_noise


def test_a_fresh_runner_settles_a_large_change_in_two_launches():
    assert launches(f"{FAKE},fault=slow:50%") == 2
    assert "between launches is at most 6%" in Path("r.md").read_text()


def test_a_runner_that_is_known_to_be_quiet_needs_fewer_launches():
    assert [launches(SLOWER) for _ in range(3)] == [4, 4, 2]
    assert [row.basis for row in stored().summary.metrics if row.gated] == ["remembered"]
    assert "3 times as much as in 2 earlier comparisons" in Path("r.md").read_text()

    assert recalls() != []
    assert recalls("--set=gate.remember=false") == recalls("--input-len=6") == []
    for file in noise_memory._folder().iterdir():
        file.write_text(file.read_text()[:-5])
    assert recalls() == []


def test_sides_that_have_fitted_on_this_runner_start_together(monkeypatch):
    launches(SLOWER), launches(SLOWER)
    monkeypatch.setattr(Worker, "own_memory", lambda _: 2**60)  # asked only between two starts
    recalls()
    assert {block.interleave for block in stored().blocks} == {"steps"}
    recalls("--set=gate.remember=false")
    assert {block.interleave for block in stored().blocks} == {"launches"}
