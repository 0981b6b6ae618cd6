"""`compare --continue`: an inconclusive comparison goes on, and does not start again."""

import shutil
from pathlib import Path

import pytest

from abreast.results import store
from abreast.system.paths import site_packages
from support import compare, stored
from toy_engine import make_base

pytestmark = pytest.mark.usefixtures("_few_steps_suffice")

FAKE = "fake,virtual=true,step_ms=10"
SLOWER = f"{FAKE},fault=slow:5%"


@pytest.fixture
def first():
    done = compare(FAKE, SLOWER, ["--budget=1ms"])
    assert (done.exit_code, "Add --continue" in done.stdout) == (4, True)
    return stored()


def test_it_keeps_what_was_measured_and_reaches_a_verdict(first):
    assert compare(FAKE, SLOWER, ["--continue=r.json"]).exit_code == 1
    result = stored()
    assert [block.index for block in result.blocks] == [0, 1]
    assert result.trials[:2] == first.trials
    assert len(result.launches) == 4


def test_another_comparison_is_refused_and_loses_nothing(first):
    done = compare(FAKE, FAKE, ["--continue=r.json"])
    assert (done.exit_code, "is not a comparison of these targets" in done.stderr) == (2, True)
    assert store.load(Path("r.previous.json")).trials == first.trials


def test_changed_code_is_noticed_even_if_the_budget_is_spent(first):
    first.launches[0].source_digest = "that of other code"
    store.save(first, Path("old.json"))
    done = compare(FAKE, SLOWER, ["--continue=old.json", "--budget=1ms"])
    assert (done.exit_code, "has changed since its first launch" in done.stderr) == (3, True)


def test_a_check_that_has_passed_is_not_run_again():
    flags = ["--budget=1ms", "--set=checks.only=['batch-repeatability']"]
    assert "checking batch-repeatability" in compare(FAKE, SLOWER, flags).stderr
    done = compare(FAKE, SLOWER, [*flags, "--continue=r.json"])
    assert "checking" not in done.stderr
    assert "Output checks: 1 passed" in done.stdout


def test_an_earlier_pass_does_not_stand_if_there_is_no_time_to_launch(monkeypatch):
    assert compare(FAKE, FAKE).exit_code == 0
    monkeypatch.setattr("abreast.gate.budget.TimeLimit.launches", lambda _: [])
    assert compare(FAKE, FAKE, ["--continue=r.json", "--time-limit=10m"]).exit_code == 4


def test_it_refuses_once_a_local_models_weights_have_changed(tiny):
    shutil.copytree(tiny.folder, "model")
    compare(FAKE, SLOWER, ["--budget=1ms", "--model=model"])
    weights = Path("model/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-1] + b"!")
    done = compare(FAKE, SLOWER, ["--continue=r.json", "--model=model"])
    assert (done.exit_code, "these settings and weights" in done.stderr) == (2, True)


def test_it_refuses_once_a_binary_has_been_rebuilt(toy):
    make_base(Path())
    (binary := site_packages(Path("base")) / "toy/_kernels.so").write_text("old")
    shutil.copy(toy.package / "__init__.py", binary.parent)
    side = "fake@base,virtual=true"
    assert compare(side, side, ["--budget=1ms"]).exit_code == 4
    binary.write_text("new")
    done = compare(side, side, ["--continue=r.json", "--output=again.json"])
    assert (done.exit_code, "has changed since its first launch" in done.stderr) == (3, True)
    assert len(store.load(Path("again.json")).blocks) == 1
