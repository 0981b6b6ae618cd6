"""Opening what this and earlier releases wrote."""

import gzip
import json
from pathlib import Path

import pytest

from abreast import api
from abreast.gate.decision import decide
from abreast.results import store
from abreast.results.experiments import BisectionState
from abreast.results.points import read_head
from abreast.system.files import open_text
from support import RELEASED, ROOT, assert_holds, compare, stored

V1 = ROOT / "tests/data/result-v1.json"  # as the first release wrote it: never edit or regenerate
STORED = [V1, *sorted([*RELEASED.glob("*.json"), *RELEASED.glob("*/*.json.gz")])]


def test_a_result_saved_again_opens(abreast):
    pretty = json.dumps(json.loads(V1.read_text()), indent=2).replace("\n", "\r\n")
    Path("saved").write_bytes(gzip.compress(pretty.encode("utf-16")))
    assert abreast("report", "saved").stdout == abreast("report", V1).stdout


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: text[:500], "cut short"),
        (lambda text: "[1]", "not an abreast result"),
        (lambda text: text.replace('"version":1', '"version":4', 1), "upgrade abreast"),
        (lambda text: text.replace('"token_ids":[', '"token_ids":["x",', 1), "damaged at trials.0"),
        (lambda text: json.dumps(json.loads(text) | {"targets": []}), "damaged at targets"),
        (lambda text: text.replace('"sampling"', '"gone"'), "damaged at cases.0"),
    ],
)
def test_a_bad_result_gets_a_sentence(abreast, spoil, words):
    Path("bad.json").write_text(spoil(V1.read_text()))
    done = abreast("report", "bad.json")
    assert done.exit_code == 2
    assert words in done.stderr


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.name)
def test_a_released_result_opens_whole(path):
    with open_text(path) as file:
        written, result = json.load(file), store.load(path)
    # These two have become each result's kind, and each case's role.
    assert written.pop("checks_only", False) == (result.kind == "check")
    assert (written.get("gate") or {}).pop("has_scenarios", False) == result.has_scenarios
    assert_holds(json.loads(result.model_dump_json()), written)


@pytest.mark.parametrize(
    ("name", "kind", "case"),
    [
        ("compare", "compare", "text"),
        ("compare-judged", "compare", "text"),
        ("check", "check", "text"),
        ("image", "run", "image"),
        ("import", "import", "figures"),
    ],
)
def test_a_released_result_gets_its_kind_and_its_records_give_the_same_rows(name, kind, case):
    result = store.load(RELEASED / f"{name}.json")
    assert (result.kind, result.cases[0].kind) == (kind, case)
    again = decide(result)
    assert again.checks == result.summary.checks
    of_the_stopping_rule = {"interval", "verdict", "basis", "launch_rounds", "round_noise"}
    left_out = of_the_stopping_rule if kind == "compare" else set()
    for ours, theirs in zip(again.metrics, result.summary.metrics, strict=True):
        assert ours.model_dump(exclude=left_out) == theirs.model_dump(exclude=left_out)


@pytest.mark.parametrize(
    ("name", "verdict", "code"),
    [
        ("repeated", "pass", 0),
        ("unreached", "pass", 0),
        ("allowed", "inconclusive", 0),
        ("scenarios", "regression", 1),
    ],
)
def test_a_released_result_keeps_its_verdict_and_its_exit_code(name, verdict, code):
    result = api.load(RELEASED / f"99b5e67/{name}.json.gz")
    assert (result.verdict, result.exit_code) == (verdict, code)


def test_a_released_bisection_opens_whole():
    written = (RELEASED / "99b5e67/state.json").read_text()
    assert BisectionState.model_validate_json(written).model_dump() == json.loads(written)


def test_repeated_outputs_are_stored_once_and_others_are_all_kept():
    flags = ("--set=gate.block=1s", "--budget=2s")
    compare("fake,virtual=true", "fake,virtual=true,fault=unseeded", flags)
    written, result = json.loads(Path("r.json").read_text()), stored()
    steady, unseeded = (
        [bool(trial["outputs"]) for trial in written["trials"] if trial["target"] == target.name]
        for target in result.targets
    )
    assert (written["version"], sum(steady), all(unseeded)) == (3, 8, True)
    first, *_, last = result.trials_of("default", result.targets[0].name)
    assert (last.outputs_left_out, last.outputs) == ("repeated", first.outputs)
    assert decide(result) == result.summary
    assert read_head(Path("r.json"))["status"] == "complete"


def test_outputs_that_never_repeat_fill_a_result_only_so_far(monkeypatch):
    monkeypatch.setattr("abreast.results.timing._MOST_TOKENS", 5000)
    flags = ("--set=gate.block=1s", "--budget=2s")
    done = compare("fake,virtual=true", "fake,virtual=true,fault=unseeded", flags)
    assert (done.exit_code, "neither stored nor judged" in " ".join(done.stderr.split())) == (
        1,
        True,
    )
    assert sum(not trial.outputs_left_out for trial in stored().trials) < 40
