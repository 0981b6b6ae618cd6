"""A pass is earned: what a side cannot run, what is excused, and evidence that goes missing."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from abreast.gate.decision import decide, exit_code
from abreast.results.findings import Finding
from abreast.results.survey import Skip
from support import SMALL, invoke, junit, stored
from toy_engine import PENALTY, gate, states, timed

STEP = "10_000_000  # a step"
ABSENT = {("logprobs", "runs"): "excused", ("cache", "feature"): "excused"}
# An engine is sized for all the scenarios of its launch.
TOO_LONG = "1000\n        assert setup.longest_request < 20"
LONG = (
    "--set=scenarios.penalties.workload.input_len=30",
    "--set=scenarios.penalties.workload.output_len=4",
)


@pytest.mark.parametrize(
    ("old", "new", "flags"),
    [
        (PENALTY, "1 // 0", ()),
        (PENALTY, "__import__('os')._exit(7)", ()),
        (PENALTY, "1_000_000 // bool(__import__('sys').gettrace())", ()),
        ("1000", TOO_LONG, LONG),
        ('"repetition_penalty", "min_p"', '"min_p"', ()),
    ],
    ids=["raises", "dies", "raises only when timed", "cannot start", "drops the setting"],
)
def test_a_scenario_that_only_the_candidate_cannot_run_is_named_and_the_rest_is_measured(
    toy, old, new, flags
):
    toy.edit("__init__.py", old, new)
    done = gate("--all", *flags)
    assert (done.exit_code, timed(), junit("failure")) == (1, ["decoding"], ["runs"])
    assert done.stdout.startswith("CANNOT RUN in penalties: ")
    assert states().items() >= (ABSENT | {("penalties", "runs"): "broken"}).items()


def test_a_candidate_that_refuses_a_scenarios_option_is_a_regression(toy):
    refusal = "1000\n        if self.options.get('tag'):\n            raise BadOption('no tags')"
    toy.edit("__init__.py", "1000", refusal)
    toy.edit(
        "__init__.py", "import time", "import time\nfrom abreast_worker.engine import BadOption"
    )
    done = gate("--set=scenarios.penalties.options.all.tag=a")
    assert (done.exit_code, timed(), states()["penalties", "runs"]) == (1, ["decoding"], "broken")


@pytest.mark.parametrize("is_mended", [True, False])
def test_a_scenario_that_the_baseline_cannot_run_is_unknown_and_no_other_is_lost(toy, is_mended):
    toy.edit("__init__.py", "1000", TOO_LONG)
    toy.commit()
    toy.edit("__init__.py", *((TOO_LONG, "1000") if is_mended else (STEP, "10_000_001")))
    assert (gate("--all", *LONG).exit_code, timed()) == (4, ["decoding"])
    assert states() == ABSENT | {("penalties", "runs"): "unknown"}


def test_the_candidate_too_must_show_that_the_feature_ran(toy):
    toy.edit("__init__.py", "!= 1:", "> 2:")
    done = gate("--set=gate.outputs=false")
    assert (done.exit_code, states()["penalties", "feature"]) == (1, "broken")
    assert done.stdout.startswith("FEATURE LOST in penalties")


@pytest.mark.parametrize(("setting", "code"), [("logprobs", 4), ("adapter", 0)])
def test_a_scenario_that_neither_side_has_is_excused_unless_the_change_lies_there(
    toy, setting, code
):
    toy.edit("__init__.py", PENALTY, "1_000_001")
    toy.edit("__init__.py", "return None", f"return self.request.{setting}")
    done = gate("--json")
    assert done.exit_code == code
    assert states() == ABSENT | ({("logprobs", "runs"): "unknown"} if code else {})
    listed = json.loads(done.stdout)["obligations"]
    own = {each["name"] for each in listed if each["scenario"] == "penalties" and each["reason"]}
    assert own >= {"runs", "feature", "output_throughput", "matches-baseline"}


FAULTS = {
    "slower": (PENALTY, "5_000_000"),
    "larger": ("1000", "800"),
    "crashes": (PENALTY, "1 // 0"),
    "ignores": ("!= 1:", "> 2:"),
    "unreached": ("return None", "return 0"),
    "other tokens": (
        PENALTY,
        "1_000_000\n        self.running[0][:1] = [7] * len(self.running[0][:1])",
    ),
    "fails a check": (
        "self.request = request",
        "self.request = request\n        assert not request.min_p",
    ),
}
EVIDENCE = ("launches", "blocks", "trials", "skips", "work", "findings", "judges")


def spoil(result, data):
    """Takes one piece of evidence away, or puts a crash or a skip in its place."""
    target = data.draw(st.sampled_from(result.targets)).name
    how = data.draw(st.sampled_from(["one record", "all of a sort", "coverage", "case", "check"]))
    name = data.draw(st.sampled_from([name for name in EVIDENCE if getattr(result, name)]))
    records = getattr(result, name)
    if how == "one record":
        del records[data.draw(st.integers(0, len(records) - 1))]
    elif how == "all of a sort":
        records.clear()
    elif how == "coverage":
        result.coverage = None
    elif how == "case":
        case = data.draw(st.sampled_from(result.cases)).name
        # That both sides lack a feature is the one skip that may pass.
        is_second = any(skip.case == case for skip in result.skips)
        cause = data.draw(
            st.sampled_from(["failed"] if is_second else ["failed", "lacking", "unproven"])
        )
        result.skips.insert(0, Skip(case=case, target=target, reason="planted", cause=cause))
    elif result.findings:
        old = data.draw(st.sampled_from(result.findings))
        status = data.draw(st.sampled_from(["skipped", "failed"]))
        result.add(
            Finding(
                case=old.case, name=old.name, target=old.target, status=status, detail="planted"
            )
        )
    result.trials = result.trials[:]  # so that they are indexed again


@pytest.mark.parametrize("fault", FAULTS)
def test_no_crash_skip_or_missing_evidence_turns_another_verdict_into_a_pass(toy, fault):
    toy.edit("__init__.py", *FAULTS[fault])
    done = gate('--set=scenarios.penalties.checks.only=["sampling"]')
    assert done.exit_code == (4 if fault == "unreached" else 1)
    original = stored()

    @settings(max_examples=40)
    @given(st.data())
    def holds(data):
        result = original.model_copy(update={n: getattr(original, n)[:] for n in EVIDENCE})
        result._index = copy.copy(original._index)
        for _ in range(data.draw(st.integers(1, 3))):
            spoil(result, data)
        summary = decide(result)
        assert (summary.verdict, exit_code(summary)) in [("regression", 1), ("inconclusive", 4)]

    holds()


def test_a_plain_workload_that_only_the_candidate_cannot_start_is_a_regression():
    sides = ("--baseline=fake", "--candidate=fake,fault=crash-at-start")
    done = invoke("compare", *SMALL, *sides)
    assert (done.exit_code, states()["default", "runs"]) == (1, "broken")
