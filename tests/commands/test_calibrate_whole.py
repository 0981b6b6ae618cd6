"""`calibrate` puts harmless changes through the whole gate, and counts what goes wrong."""

import ast
import json
from pathlib import Path

import pytest

from abreast.gate.harmless import changed, choose_place
from abreast.results.experiments import Calibration, load_calibration
from support import invoke
from toy_engine import SUITE


@pytest.fixture
def toy(toy, tmp_path, monkeypatch):
    monkeypatch.setattr("abreast.gate.reach_map._path", lambda key: tmp_path / "map" / key)
    Path("toy.toml").write_text(Path("toy.toml").read_text().partition("[scenarios.logprobs]")[0])
    return toy


def calibrate(*flags, target="fake@git:main"):
    terms = ("toy.toml", "--set=git.repo=repo", f"--target={target}", "--output=c.json")
    return invoke("calibrate", *terms, *flags)


def gates():
    return load_calibration(Calibration, Path("c.json")).whole_gates


def test_by_default_scenarios_take_turns_with_changes_that_run_and_it_resumes(toy):
    first = calibrate("--comparisons=1")
    assert "The whole gate gave 0 false alarms in 1 run; 0 inconclusive." in first.stdout
    assert "self-comparisons" in first.stdout
    done = calibrate("--comparisons=2", "--fault=harmless", "--json")
    [count] = json.loads(done.stdout)["whole_gate"]
    assert (count["passed"], count["changes_that_ran"], count["scenarios"]) == (2, 2, 2)
    assert [each.scenarios for each in gates()] == [["penalties"], ["decoding", "penalties"]]
    assert "(penalise)" in gates()[0].change
    assert not toy.git("status", "--porcelain")


def test_a_false_alarm_in_a_scenario_is_counted_and_its_result_is_kept(toy, monkeypatch):
    monkeypatch.setattr("abreast.gate.harmless._STATEMENT", b"self.elapsed_ns += 5_000_000\n")
    done = calibrate("--comparisons=1", "--fault=harmless")
    assert "The whole gate gave 1 false alarm in 1 run" in done.stdout
    assert "penalties, output_throughput" in done.stdout
    assert list(Path().glob("c*/gate-1.md"))


@pytest.mark.usefixtures("_few_steps_suffice")
def test_an_engine_with_no_sources_is_compared_with_itself_in_every_scenario():
    Path("toy.toml").write_text(SUITE.partition("sampling.repetition_penalty")[0])
    calibrate("--comparisons=1", "--fault=harmless", target="fake")
    [only] = gates()
    assert (only.change, only.verdict, only.scenarios) == (None, "pass", ["decoding", "penalties"])


@pytest.mark.parametrize(
    ("source", "is_taken"),
    [
        ("def f():\n\treturn 1\n", True),
        ('def f(\n    a=1,\n):\n    """Says."""\n    # Why.\n    return a', True),
        ("def f(): return 1\n", False),
        ('def f():\n    """Says."""\n', False),
        ("def f():\n    return locals()\n", False),
        ("def f():\n    @staticmethod\n    def g(): ...\n", False),
        ("f = lambda: 1\n", False),
    ],
)
def test_a_change_leaves_a_function_as_it_behaves(source, is_taken):
    Path("a.py").write_text(source)
    place = choose_place(Path(), {"main": {"a.py": {1}}}, 0, ())
    assert bool(place) == is_taken
    if place:
        with changed(Path(), place):
            [old], [new] = (ast.parse(text).body for text in (source, Path("a.py").read_text()))
        assert ast.get_docstring(new) == ast.get_docstring(old)
        assert ast.dump(new.body[-1]) == ast.dump(old.body[-1])
        assert (len(new.body), Path("a.py").read_text()) == (len(old.body) + 1, source)
        assert not choose_place(Path(), {"main": {"a.py": {1}}}, 1, [str(place)])
