"""Blame: on a toy engine that py-spy samples, and on stacks that are made by hand."""

import json
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.checks.layers import first_apart
from abreast.gate.blame.functions import ChangedFunctions, Function
from abreast.gate.blame.shares import blamed, calls_of
from abreast.gate.change import between
from abreast.measure.stacks import Frame, Stacks
from support import invoke, stored
from toy_engine import PENALTY, TERMS, gate

BLAMING = "--set=gate.blame=true", "--scenario=penalties"
SLOWER = "30_000_000\n        time.sleep(0.03)"
OLD = """
def outer():
    return inner()

class Layer:
    def inner(self):
        return 1
"""
NEW = """
def outer():
    return +inner()

class Layer:
    def inner(self):
        count = 1
        return helper(count)

def helper(count):
    return count
"""


@pytest.fixture
def functions():
    for side, source in (("old", OLD), ("new", NEW)):
        Path(side, "pkg").mkdir(parents=True)
        Path(side, "pkg", "a.py").write_text(source)
    return ChangedFunctions(between(Path("old/pkg"), Path("new/pkg")))


def stacks(side, counts):
    """Each stack is lines of the one file, and ends in torch."""

    def stack(lines):
        own = (Frame(f"line {line}", f"{side}/pkg/a.py", line) for line in lines)
        return (*own, Frame("__call__", "/site/torch/_ops.py", 1))

    return Stacks(Counter({stack(lines): n for lines, n in counts.items()}), sum(counts.values()))


def test_time_in_torch_and_in_a_new_helper_goes_to_the_innermost_changed_caller(functions):
    sides = stacks("old", {(3,): 900, (3, 7): 100}), stacks("new", {(3,): 450, (3, 8, 11): 550})
    [found] = blamed("case", functions, sides, (1, 2))
    assert (found.file, found.function, found.line) == ("pkg/a.py", "Layer.inner", 8)
    assert found.added_s == pytest.approx(1)


def test_a_gain_is_negative_and_a_change_within_the_noise_of_sampling_is_nobodys(functions):
    sides = stacks("old", {(3,): 50, (3, 7): 50}), stacks("new", {(3,): 100})
    assert [each.added_s for each in blamed("case", functions, sides, (2, 1))] == [-1]
    sides = stacks("old", {(3,): 50, (3, 7): 50}), stacks("new", {(3,): 46, (3, 8): 54})
    assert list(blamed("case", functions, sides, (1, 1.05))) == []


def test_the_only_function_that_ran_gets_the_time_that_it_costs_elsewhere(functions):
    sides = stacks("old", {(): 100}), stacks("new", {(): 100})
    [found] = blamed("case", functions, sides, (1, 3), Function("pkg/a.py", "outer"))
    assert (found.line, found.added_s, found.inside_s) == (3, 2, 0)


SAMPLES = st.dictionaries(
    st.lists(st.sampled_from([3, 7]), max_size=3).map(tuple), st.integers(1, 99), min_size=1
)


@given(SAMPLES, SAMPLES)
def test_no_call_takes_less_than_its_callees_and_callers_come_first(functions, old, new):
    calls = calls_of(functions, (stacks("old", old), stacks("new", new)), (1, 2))
    for place, call in enumerate(calls):
        assert call.caller is None or call.caller < place
        for side in (0, 1):
            below = sum(each.seconds[side] for each in calls if each.caller == place)
            assert below <= call.seconds[side] + 1e-4


def test_the_first_call_that_departs_is_named_and_one_that_only_a_side_makes_is_not():
    theirs = [("norm", [1, 0]), ("mlp", [2, 0]), ("norm", [3, 0]), ("mlp", [4, 0])]
    ours = [
        ("new", [9, 9]),
        ("norm", [1, 1e-6]),
        ("mlp", [2, 0]),
        ("norm", [3, 1]),
        ("mlp", [5, 0]),
    ]
    assert (first_apart(ours, theirs, 1e-4), first_apart(theirs, theirs, 1e-4)) == ("norm", None)


def test_a_slow_function_is_blamed_before_its_changed_caller_and_marked_in_the_diff(toy):
    toy.edit("__init__.py", PENALTY, SLOWER)
    toy.edit("__init__.py", "10_000_000", "10_000_001")
    toy.edit("__init__.py", "return None", "return 0")
    first = json.loads(gate(*BLAMING, "--json").stdout)["blame"][0]
    source = (toy.package / "__init__.py").read_text().splitlines()
    assert (first["scenario"], first["file"]) == ("penalties", "toy/__init__.py")
    assert (first["function"], "sleep" in source[first["line"] - 1]) == ("Toy.penalise", True)
    screen = Path("r.md").read_text().partition("<details>")[0]
    assert ("Toy.penalise" in screen, len(screen.splitlines()) < 25) == (True, True)
    marks = invoke("report", "r.json", "--format=github").stdout.splitlines()
    assert marks[0].startswith(f"::error file=toy/__init__.py,line={first['line']},")
    assert marks[-1].startswith(f"::warning file=toy/__init__.py,line={len(source)},")


def test_a_profiler_that_fails_changes_no_verdict(toy, monkeypatch):
    monkeypatch.setattr("abreast.measure.stacks._RATE", "no number")
    toy.edit("__init__.py", PENALTY, "30_000_000")
    done = gate(*BLAMING)
    assert (done.exit_code, "was not profiled: py-spy" in done.stderr) == (1, True)
    assert [(each.function, each.inside_s) for each in stored().summary.blame] == [
        ("Toy.penalise", None)
    ]


def test_bisect_finds_the_slow_hunk_of_a_working_tree_and_leaves_the_clone_alone(toy):
    toy.edit("__init__.py", "import time", "import os\nimport time")
    toy.edit("__init__.py", PENALTY, "30_000_000")
    toy.edit("later.py", "", "UNUSED = 1\n")
    before, flags = toy.fingerprint(), ("--hunks", "--target=fake", "--scenario=penalties")
    done = invoke("bisect", "main", ".", *TERMS, *flags)
    line = (toy.package / "__init__.py").read_text().split("30_000_000")[0].count("\n") + 1
    assert (done.exit_code, toy.fingerprint()) == (0, before)
    assert (
        f"bad hunk (slower in penalties) is:\n  the hunk at toy/__init__.py:{line}\n" in done.stdout
    )


def test_a_fault_in_explaining_changes_no_verdict(toy, monkeypatch):
    monkeypatch.setattr("abreast.gate.evidence.scripts", lambda *_: 1 / 0)
    toy.edit("__init__.py", PENALTY, "30_000_000")
    done = gate(*BLAMING)
    assert (done.exit_code, "could not be explained" in done.stderr) == (1, True)
