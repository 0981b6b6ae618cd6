import json
from pathlib import Path

import pytest

from abreast.results import store
from support import SMALL, invoke, journal, stored

COMMAND = ("run", "--target=fake,virtual=true,journal=journal", *SMALL)


def tune(*flags, **axes):
    sets = (f"--set=matrix.{key}={json.dumps(values)}" for key, values in axes.items())
    return invoke(*COMMAND, *sets, *flags)


def engine(name, **options):
    return {"name": name, "options": {"fake": {"tag": name, **options}}}


@pytest.mark.plots
def test_the_best_is_the_fastest_that_meets_the_targets():
    axes = {"options.fake.step_ms": [4, 2], "workload.concurrency": [1, 3]}
    done = tune("--goodput=tpot:3", **axes)
    [ranking] = stored().summary.rankings
    assert [
        (row.case, round(row.speedup), row.meets_targets) for row in ranking.configurations
    ] == [
        ("step_ms=2,concurrency=3", 6, True),
        ("step_ms=4,concurrency=3", 3, False),
        ("step_ms=2,concurrency=1", 2, True),
        ("step_ms=4,concurrency=1", 1, False),
    ]
    assert (ranking.best, ranking.tied, ranking.launches) == ("step_ms=2,concurrency=3", [], 3)
    assert "within TPOT 3 ms is step_ms=2,concurrency=3." in done.stdout
    assert done.stdout.count("fake, step_ms=4") == done.stdout.count("fake, step_ms=2") == 1
    assert Path("r.png").exists()


def test_configurations_alternate_and_noise_leaves_a_tie():
    noisy = engine("b", step_ms=1, launch_factors=[0.8, 1.1, 1.0])
    done = tune(setup=[engine("a", step_ms=1), noisy, engine("c", step_ms=9, fault="wrong")])
    assert "".join(entry["tag"] for entry in journal("start")) == "abccbaabc"
    [ranking] = stored().summary.rankings
    assert (ranking.best, ranking.tied) == ("setup=b", ["setup=a"])
    low, high = ranking.configurations[0].interval
    assert low < 1 < high
    assert [row.outputs_differing for row in ranking.configurations] == [0, 0, 1]
    assert "It cannot be told from setup=a." in done.stdout
    assert "1 of 3 DIFFER" in done.stdout


@pytest.mark.parametrize(("order", "code"), [(1, 0), (-1, 3)], ids=["later", "first"])
def test_a_configuration_that_cannot_start_is_left_out_unless_it_is_the_first(order, code):
    setups = [engine("a", step_ms=2), engine("b", step_ms=1), engine("c", fault="crash-at-start")]
    done = tune(setup=setups[::order])
    starts = "".join(entry["tag"] for entry in journal("start"))
    assert (done.exit_code, starts) == (code, "c" if code else "abcbaab")
    if not code:
        assert [(r.best, r.launches) for r in stored().summary.rankings] == [("setup=b", 3)]
        assert "could not be run, and are not ranked: setup=c." in done.stdout
        assert "code 7" in Path("r.md").read_text()


def test_other_work_is_ranked_apart_and_one_launch_proves_nothing():
    axes = {"options.fake.step_ms": [4, 2], "workload.seed": [0, 1]}
    done = tune("--repeats=1", **axes)
    assert [(r.best, r.tied) for r in stored().summary.rankings] == [
        (f"step_ms=2,seed={seed}", [f"step_ms=4,seed={seed}"]) for seed in (0, 1)
    ]
    assert "the order may be noise" in done.stdout
    done = tune("--repeats=1", "--goodput=tpot:1", **axes)
    assert "No configuration has 90% of requests within TPOT 1 ms." in done.stdout


def test_it_goes_on_from_the_pass_that_was_cut():
    setups = [engine("a"), engine("b")]
    tune("--repeats=2", setup=setups)
    cut = stored()
    cut.status, cut.finished = "interrupted", ["setup=b"]
    store.save(cut, Path("r.json"))
    Path("journal").unlink()
    tune("--repeats=2", setup=setups)
    assert [entry["tag"] for entry in journal("start")] == ["a"]
    assert [(t.case[-1], t.block) for t in stored().trials] == [
        *zip("abba", (0, 0, 1, 1), strict=True)
    ]
