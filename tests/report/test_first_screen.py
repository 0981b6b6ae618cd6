"""What a reviewer sees before the first fold, on stored results of real engines."""

import gzip
import json
from pathlib import Path

from support import ROOT, invoke

REFERENCE = ROOT / "results/reference"
CRASH = "Expected reduction dim"  # of the one check that fails the upgrade


def first_screen(result):
    return invoke("report", result).stdout.partition("<details")[0]


def test_the_failure_in_the_headline_is_not_said_again():
    headline, rest = first_screen(REFERENCE / "upgrade.json.gz").split("\n\n", 1)
    assert (CRASH in headline, CRASH in rest) == (True, False)


def test_a_second_failure_is_still_said():
    result = json.loads(gzip.decompress((REFERENCE / "upgrade.json.gz").read_bytes()))
    [failed] = (c for c in result["summary"]["checks"] if c["status"] == "failed" and c["gated"])
    result["summary"]["checks"].append(failed | {"name": "another"})
    Path("two.json").write_text(json.dumps(result))
    assert "in the check another: the engine crashed" in first_screen("two.json")


def test_the_cases_of_a_matrix_are_not_called_scenarios():
    assert "Cases timed: 18 of 18." in first_screen(REFERENCE / "sampler.json.gz")
    assert "Scenarios timed: 2 of 56." in first_screen(REFERENCE / "gate.json.gz")
