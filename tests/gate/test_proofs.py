"""A scenario's proof counts what its feature adds, and nothing else."""

from pathlib import Path

import pytest

from abreast.measure.survey import without_feature
from abreast.plan.scenarios import plan_scenarios
from abreast.results.proofs import calls_of
from abreast.suite.load import load_suite
from support import stored
from toy_engine import PENALTY, gate, states


def test_a_feature_without_seeds_is_set_against_plain_sampling_without_seeds():
    keys = {"sampling.temperature": 0.9, "sampling.top_p": 0.9, "sampling.seeded": False}
    [case], _ = plan_scenarios(load_suite("gate", {"model": "tiny", **keys}))
    plain = without_feature(case).settings.sampling
    assert (plain.temperature, plain.top_p, plain.seeded) == (0.9, 1, False)


@pytest.mark.parametrize(
    ("proof", "calls"),
    [
        ("vllm/v1/sample/sampler.py:Sampler.forward", 3),
        ("sampler.py:forward", 3 + 5),
        ("sampler.py:ward", 0),
        ("pler.py:forward", 0),
        ("preemptions", None),
    ],
)
def test_a_function_is_named_by_the_end_of_its_path(proof, calls):
    profile = {"sample/sampler.py:Sampler.forward": (3, 0), "gpu/sampler.py:forward": (5, 0)}
    assert calls_of(proof, profile) == calls


def gate_with_a_proof(function):
    proof = f"--set=scenarios.penalties.gate.proof=toy/__init__.py:{function}"
    return gate(proof, "--set=gate.scenarios=['decoding', 'penalties']")


def test_a_function_shows_that_a_feature_ran(toy):
    toy.edit("__init__.py", PENALTY, "999_999")
    assert gate_with_a_proof("Toy.penalise").exit_code == 0
    assert "calls of toy/\\_\\_init\\_\\_.py:Toy.penalise" in Path("r.md").read_text()


def test_a_candidate_that_no_longer_calls_the_function_fails(toy):
    toy.edit("__init__.py", "self.penalise()", "pass")
    assert gate_with_a_proof("Toy.penalise").exit_code == 1
    assert states()["penalties", "feature"] == "broken"


def test_a_function_that_neither_side_calls_is_not_excused(toy):
    toy.edit("__init__.py", PENALTY, "999_999")
    proof = "--set=scenarios.cache.gate.proof=toy/__init__.py:misspelt"
    assert gate(proof, "--all").exit_code == 4
    assert states()["cache", "feature"] == "unknown"


def test_a_parameter_that_neither_side_has_is_not_excused(toy):
    toy.edit("__init__.py", PENALTY, "999_999")
    assert gate("--set=scenarios.logprobs.sampling.extra.misspelt=1", "--all").exit_code == 4
    assert list(states().values()).count("unknown") == 1


def test_a_line_that_names_a_setting_brings_its_checks_though_only_others_run_it(toy):
    plain = "self.penalise()\n        else:\n            self.repetition_penalty_rows = 0"
    toy.edit("__init__.py", "self.penalise()", plain)
    gate('--set=scenarios.penalties.checks.only=["penalties"]', "--set=gate.remember=false")
    assert "penalties" in {finding.name for finding in stored().findings}
    toy.edit("__init__.py", "repetition_penalty_rows", "rows")
    gate('--set=scenarios.penalties.checks.only=["penalties"]', "--set=gate.remember=false")
    assert "penalties" not in {finding.name for finding in stored().findings}
