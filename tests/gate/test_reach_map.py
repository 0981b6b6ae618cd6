"""The map of what reaches what may cost time, and never a pass."""

import json
import re
from pathlib import Path

import pytest

from abreast.gate.effects import effect_of
from abreast.gate.statements import changed_statements
from support import journal, stored
from toy_engine import PENALTY, gate, timed

SLOW = "3_000_000"


@pytest.fixture
def toy(toy, tmp_path, monkeypatch):
    """With a map of its own, and only the scenarios that it can run."""
    monkeypatch.setattr("abreast.gate.reach_map._path", lambda key: tmp_path / "map" / key)
    suite = Path("toy.toml").read_text().partition("[scenarios.logprobs]")[0]
    Path("toy.toml").write_text(f'options.all.journal = "journal"\n{suite}')
    return toy


def doing(done, verb):
    return sorted(set(re.findall(rf"^{verb} (\S+)$", done.stderr, re.M)))


def test_only_what_may_meet_the_change_is_surveyed_and_the_map_is_made_once(toy):
    toy.edit("__init__.py", PENALTY, SLOW)
    for mapped in (["decoding", "penalties"], []):
        done = gate()
        assert (doing(done, "mapping"), doing(done, "surveying")) == (mapped, ["penalties"])
        assert (done.exit_code, timed()) == (1, ["penalties"])


def test_a_change_that_nothing_reaches_starts_no_engine(toy):
    checks = '--set=scenarios.penalties.checks.only=["penalties", "chunk-invariance"]'
    toy.edit("__init__.py", "return None", "return 0")
    first = gate(checks)
    Path("journal").unlink()
    second = gate(checks)
    assert (first.exit_code, second.exit_code, journal("start")) == (4, 4, [])
    assert stored().coverage.run_lines == 0


def test_it_outlives_a_commit_and_only_what_that_commit_met_is_mapped_again(toy):
    toy.edit("__init__.py", PENALTY, "1_000_001")
    gate()
    for old, new, mapped in [
        ("return None", "rows = []\n        return rows", []),
        ("import time", "# Moves every line.\n\nimport time", []),
        ("1_000_001", "1_000_002", ["penalties"]),
    ]:
        toy.edit("__init__.py", old, new)
        if not mapped:
            toy.edit("__init__.py", "1_000_001", PENALTY)
        toy.commit()
        toy.edit("__init__.py", "1_000_002" if mapped else PENALTY, "1_000_001")
        done = gate()
        assert (doing(done, "mapping"), timed()) == (mapped, ["penalties"])


def test_a_scenario_that_a_commit_has_led_into_a_function_is_not_left_out(toy):
    toy.edit("__init__.py", PENALTY, "1_000_001")
    gate()
    toy.edit("__init__.py", "!= 1:", "!= 1 or True:")
    toy.commit()
    toy.edit("__init__.py", "1_000_001", "1_500_000")  # within the margin of `penalties`
    done = gate("--set=scenarios.penalties.gate.proof=steps")
    assert (done.exit_code, "decoding" in done.stdout.splitlines()[0]) == (1, True)


def test_a_map_that_a_trace_belies_is_dropped_for_the_whole_survey(toy):
    toy.edit("__init__.py", PENALTY, SLOW)
    gate()
    one, other = Path("map").iterdir()
    texts = one.read_text(), other.read_text()
    other.write_text(texts[0]), one.write_text(texts[1])
    done = gate()
    assert (done.exit_code, doing(done, "surveying")) == (1, ["decoding", "penalties"])
    assert list(Path("map").iterdir()) == []


@pytest.mark.parametrize(
    "damage", [lambda text: text[:20], lambda text: text.replace('e":"', 'e":"0')]
)
def test_a_damaged_footprint_or_one_of_an_unknown_tree_is_made_again(toy, damage):
    toy.edit("__init__.py", PENALTY, SLOW)
    gate()
    for path in Path("map").iterdir():
        path.write_text(damage(path.read_text()))
    done = gate()
    assert (done.exit_code, doing(done, "mapping")) == (1, ["decoding", "penalties"])
    assert all(json.loads(path.read_text())["tells_all"] for path in Path("map").iterdir())


@pytest.mark.parametrize(
    ("old", "new"),
    [("def lora(self)", "def lora(self, rows: Missing)"), ("return None", "nonlocal missing")],
)
def test_an_import_that_now_fails_is_a_regression_though_no_function_is_entered(toy, old, new):
    toy.edit("__init__.py", old, new)
    assert gate().exit_code == 1


SOURCE = """
LIMIT = 3

def used():
    return len(helper())

class Sampler:
    @staticmethod
    def draw():
        def inner():
            return 1
"""


@pytest.mark.parametrize(
    ("old", "new", "functions", "on_import"),
    [
        ("return 1", "return 2", {"Sampler.draw"}, False),
        ("def used()", "def used(rows=None)", {"used"}, False),
        ("def used()", "def used(rows=list())", set(), True),
        ("class Sampler", "def fresh():\n    return 2\nclass Sampler", {"fresh"}, False),
        ("class Sampler", "def len(rows):\n    return 2\nclass Sampler", {"len"}, True),
        (
            "    @static",
            "    def other(self):\n        return 2\n    @static",
            {"Sampler.other"},
            True,
        ),
        ("def used():\n    return len(helper())", "", {"used"}, True),
        ("LIMIT = 3", "LIMIT = 4", set(), True),
        ("LIMIT = 3", "import math\nLIMIT = 3", set(), False),
    ],
)
def test_a_change_matters_to_those_that_enter_a_function_or_to_all_that_import(
    old, new, functions, on_import
):
    sources = SOURCE.encode(), SOURCE.replace(old, new).encode()
    sides = enumerate(changed_statements(*sources))
    effect = effect_of(sources, [(side, each) for side, found in sides for each in found])
    assert (effect.functions - {"used"}, effect.on_import) == (functions - {"used"}, on_import)
    assert effect.meets(sources[0], {0}) == on_import
    assert effect.enters(sources[0], {8}) == ("Sampler.draw" in functions)
