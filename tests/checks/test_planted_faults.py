"""Every check on real engines: with a fault that it must catch, and with none."""

import pytest

from abreast.checks.catalog import CHECKS, matches_baseline
from abreast.checks.checker import Checker
from abreast.checks.judges import Judges
from abreast.commands.calibrate_checks import planted
from abreast.plan.plan import make_plan
from abreast.suite.load import load_suite
from abreast.targets.launcher import Launcher
from faults_by_check import FAULTS_BY_CHECK

pytestmark = pytest.mark.engine

FAULTS = [(name, fault) for name, faults in FAULTS_BY_CHECK.items() for fault in faults]


@pytest.fixture(scope="module")
def checker_of(tmp_path_factory):
    """All on the same few processes, as a calibration does."""
    suite = load_suite("determinism", {"model": "tiny"})
    with Launcher(tmp_path_factory.mktemp("logs")) as launcher:
        judges = Judges(launcher)

        def checker(target):
            plan = make_plan(suite.with_targets([target]))
            return Checker(plan, plan.targets[0], plan.cases, judges, shrinks=0)

        yield checker


def statuses(checker_of, target, checks=None):
    checker = checker_of(target)
    assert checker.engine.judge.reference, checker.engine.judge.failure
    ran = checker.run(list(checks or CHECKS.values()))
    found = {each.name: status(each.finding()) for each in ran}
    checker.engine.stop()
    return found


def status(finding):
    """vLLM's known fault in `text` must not stand for any other there."""
    is_vllms = finding.target == "vllm" and finding.evidence
    return finding.evidence.rule if is_vllms else finding.status


def test_every_check_has_a_fault_and_every_fault_a_check():
    # The others get faults in vLLM, in test_pooling.py, test_loras.py and test_images.py.
    assert FAULTS_BY_CHECK.keys() == {name for name, check in CHECKS.items() if not check.extra}
    assert {fault for _, fault in FAULTS} >= set(planted(None))


@pytest.mark.parametrize(("name", "fault"), FAULTS)
def test_a_planted_fault_is_caught(checker_of, name, fault):
    assert statuses(checker_of, f"builtin,fault={fault}", [CHECKS[name]]) == {name: "failed"}


@pytest.mark.parametrize(
    "options",
    [
        "dtype=bfloat16",
        "kernels=plain,sampler=loop,fault=other-random-stream",
        "speculative_config.method=lookahead",
    ],
)
def test_a_harmless_change_passes_every_check(checker_of, options):
    baseline = checker_of("builtin")
    checks = [matches_baseline(list(baseline.golden())), *CHECKS.values()]
    baseline.engine.stop()
    assert set(statuses(checker_of, f"builtin,{options}", checks).values()) == {"passed"}


def unpassed(found):
    return {name: status for name, status in found.items() if status != "passed"}


def test_vllm_fails_only_by_its_known_faults(checker_of, vllm_target):
    known = {"seeded-chunk-invariance", "speculation-invariance", "speculation-sampling"}
    checks = [CHECKS[name] for name in CHECKS.keys() - known - {"launch-repeatability"}]
    found = unpassed(statuses(checker_of, f"{vllm_target},dtype=float32", checks))
    assert found == {"text": "half-a-character"}


def test_transformers_fails_only_by_its_known_fault(checker_of):
    """A release is named, since a later one may mend the fault."""
    found = unpassed(statuses(checker_of, "transformers@5.27.1,dtype=float32"))
    lacking = ["seeded-chunk-invariance", "preemption-invariance", "prefix-cache-invariance"]
    lacking += ["text", "unseeded-sampling", "logit-bias", "allowed-tokens", "bad-words"]
    lacking += ["speculation-steering", "aborts"]
    assert found == dict.fromkeys(lacking, "skipped") | {"speculation-stopping": "failed"}


def test_the_newest_vllm_passes_its_quickest_checks(checker_of, newest_vllm):
    checks = [CHECKS[name] for name in ("logprobs", "chunk-invariance")]
    assert unpassed(statuses(checker_of, newest_vllm, checks)) == {}


@pytest.mark.thorough
@pytest.mark.timeout(1800)  # Triton's interpreter samples some ten tokens a second
@pytest.mark.parametrize("speculating", [False, True])
def test_the_newest_vllm_fails_only_by_its_known_fault(checker_of, newest_vllm, speculating):
    names = [
        name for name in CHECKS if name not in ("divergence", "long-context")
    ]  # too slow there
    checks = [CHECKS[name] for name in names if ("speculation" in name) == speculating]
    found = unpassed(statuses(checker_of, newest_vllm, checks))
    assert found == ({} if speculating else {"text": "half-a-character"})
