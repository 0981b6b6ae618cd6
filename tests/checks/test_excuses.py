"""A failure is excused only if the baseline fails the same probe in the same way."""

from pathlib import Path

import pytest

from abreast.checks.outcome import Violation, unshared
from abreast.results.findings import Probe
from support import compare, invoke, stored
from toy_engine import states

pytestmark = pytest.mark.usefixtures("_few_steps_suffice")

FAKE = "fake,virtual=true"
# `sampling` has prompts of 6 tokens, `stopping` one of 12, and the invariance checks one of 61.
AFTER_AN_ANSWER = '--set=checks.only=["workload","stopping"]'
INVARIANCE = '--set=checks.only=["batch-invariance"]'


@pytest.mark.parametrize(
    ("baseline", "candidate", "state"),
    [
        ("61='no rope'", "61='no rope'", "excused"),
        ("61='no block 12'", "61='no block 977'", "excused"),
        ("61='no rope'", "61='no mask'", "broken"),
        ("999='no rope'", "61='no rope'", "broken"),
    ],
)
def test_a_crash_is_excused_only_by_the_same_crash(baseline, candidate, state):
    done = compare(
        f"{FAKE},on_prompts.{baseline}", f"{FAKE},on_prompts.{candidate},tag=b", [INVARIANCE]
    )
    assert (done.exit_code, states()) == (
        int(state == "broken"),
        {("default", "batch-invariance"): state},
    )
    fails_otherwise = state == "broken" and not baseline.startswith("999")
    assert ("the baseline fails this check too" in done.stdout) == fails_otherwise


@pytest.mark.parametrize(("faults", "state"), [("6=9000", "excused"), ("6=9001", "broken")])
def test_a_wrong_token_is_excused_only_by_the_same_token(faults, state):
    flags = ['--set=checks.only=["sampling"]', "--set=checks.shrink=1ms"]
    compare(f"{FAKE},on_prompts.6=9000", f"{FAKE},on_prompts.{faults},tag=b", flags)
    assert states() == {("default", "sampling"): state}


def test_a_fault_that_both_have_does_not_hide_a_later_one_of_the_same_rule():
    flags = ['--set=checks.only=["workload"]', "--set=workload.late_prompts=[7]"]
    shared = f"{FAKE},on_prompts.5=9000"
    compare(shared, f"{shared},on_prompts.7=9000", flags)
    [check] = (check for check in stored().summary.checks if check.name == "workload")
    assert (check.counts, check.evidence.request) == (True, 3)


@pytest.mark.parametrize(("baseline", "code"), [(FAKE, 1), (f"{FAKE},on_prompts.12='no rope'", 3)])
def test_a_crash_while_probes_are_built_is_an_error_unless_it_is_the_changes(baseline, code):
    assert compare(baseline, f"{FAKE},on_prompts.12='no rope'", [AFTER_AN_ANSWER]).exit_code == code


@pytest.mark.parametrize(("features", "state"), [('["logprobs"]', "unknown"), ("[]", "excused")])
def test_a_skipped_check_is_excused_only_if_the_baseline_cannot_run_it_either(features, state):
    sides = (f"--baseline={FAKE},features={features}", f"--candidate={FAKE},tag=b")
    terms = ["--model=tiny", "--num-prompts=1", "--set=checks.reference=false", "--budget=1ms"]
    Path("s.toml").write_text(
        'checks.only = ["logprobs"]\nworkload = { input_len = 4, output_len = 4 }'
    )
    invoke("compare", "s.toml", *sides, *terms, "--output=r.json")
    assert states()["default", "logprobs"] == state


PROBES = [
    Probe(prompt=(1,), max_tokens=4),
    Probe(prompt=(2,), max_tokens=4),
    Probe(prompt=(3,), max_tokens=4, temperature=1, top_p=0.5),
    Probe(prompt=(4,), max_tokens=4, temperature=1, top_p=0.5, seeded=False),
    Probe(prompt=(5,), max_tokens=4, temperature=1, top_k=2, seeded=False),
]


@pytest.mark.parametrize(
    ("ours", "theirs", "is_shared"),
    [
        ({"request": 0}, {"request": 0}, True),
        ({"request": 0}, {"request": 1}, False),
        ({"request": 0, "way": 1}, {"request": 0, "way": 2}, False),
        ({"size": 3}, {"size": 2}, True),
        ({"size": 5}, {"size": 2}, False),
        ({"size": float("nan")}, {"size": 2}, False),
        ({"request": 3, "way": 1}, {"request": 2, "way": 2}, True),
        ({"request": 4}, {"request": 3}, False),
        ({"request": 2}, {"request": 3}, False),
    ],
)
def test_what_makes_two_faults_the_same(ours, theirs, is_shared):
    found = ([Violation("token", "", **facts)] for facts in (ours, theirs))
    assert (not unshared(*found, PROBES)) == is_shared
