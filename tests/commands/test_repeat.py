"""Every "Repeat it" line that a report prints is run here, and must fail as the original did."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from faults_by_check import FAULTS_BY_CHECK
from repositories import Scratch
from support import RELEASED, ROOT, SMALL, invoke, repeat, stored

pytestmark = pytest.mark.engine

QUICK = ("--output=r.json", "--set=checks.shrink=0.5s")
OF_EACH_KIND = ("workload", "sampling", "divergence", "text", "chunk-invariance")


def assert_repeats(done, count=1):
    printed = re.findall(r"Repeat it: (.*)", done.stdout)
    failures = [check for check in stored().summary.checks if check.counts and check.evidence]
    assert len(printed) == len(failures) == count
    for command, failure in zip(printed, failures, strict=True):
        again = repeat(command)
        assert again.exit_code == 1
        [found] = json.loads(again.stdout)["checks"]
        assert (found["name"], found["evidence"]["rule"]) == (failure.name, failure.evidence.rule)
        assert found["evidence"]["probes"] == failure.evidence.model_dump(mode="json")["probes"]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in OF_EACH_KIND else pytest.mark.thorough)
        for name in FAULTS_BY_CHECK
    ],
)
def test_each_check(name):
    target = f"--target=builtin,fault={FAULTS_BY_CHECK[name][0]}"
    assert_repeats(invoke("check", "--model=tiny", target, f"--only={name}", *QUICK))


def test_a_live_baseline_under_exact():
    sides = ("--target=builtin,dtype=bfloat16", "--baseline=builtin", "--only=matches-baseline")
    assert_repeats(invoke("check", *SMALL, "--output-len=40", "--exact", *sides, *QUICK))


def test_each_case_of_a_suite_in_another_folder(tiny):
    shutil.copytree(tiny.folder, "suites/model", ignore=shutil.ignore_patterns("tokenizer*"))
    Path("suites/env").symlink_to(sys.prefix)
    Path("suites/s.toml").write_text(
        "model = 'model'\nbudget = '1ms'\nchecks.only = []\n"
        "targets = ['builtin', 'builtin@env,fault=chunk-blind-to-earlier-ones']\n"
        "workload = {num_prompts = 2, output_len = 20}\n"
        "options.all.max_num_batched_tokens = 3\nmatrix.workload.input_len = [5, 9]\n"
    )
    assert_repeats(invoke("compare", "suites/s.toml", *QUICK), count=2)


def test_an_image():
    sides = ("--target=llamagen", "--target=builtin,fault=guidance-swapped")
    assert_repeats(invoke("run", "image", "--model=tiny", "--repeats=1", *sides, *QUICK))


def test_a_crash_on_the_only_requests_that_are_replayed():
    flags = ("--set=checks.reference=false", "--only=workload", "--only=batch-invariance")
    target = "--target=fake,fault=raise-on-long-prompts"
    assert_repeats(invoke("check", *SMALL, target, *flags, *QUICK))


def test_the_line_that_an_earlier_release_printed():
    Path("fx").mkdir()
    shutil.copy(RELEASED / "image.json", "fx")
    checks = json.loads(Path("fx/image.json").read_text())["summary"]["checks"]
    [command] = (check["evidence"]["command"] for check in checks if check["evidence"])
    assert repeat(command).exit_code == 1


@pytest.mark.usefixtures("own_cache")
def test_a_failed_match_of_two_git_refs_fails_again_when_it_is_repeated():
    repository = Scratch("harness/abreast", ROOT / "harness/abreast")
    fault = "fault=chunk-blind-to-earlier-ones,max_num_batched_tokens=3"
    sides = ("--baseline=builtin@git:HEAD", f"--candidate=builtin@git:.,{fault}")
    flags = ("--output-len=40", "--budget=1ms", "--set=checks.only=[]", f"--repo={repository.root}")
    assert invoke("compare", *SMALL, *sides, *flags).exit_code == 1
    [failure] = (check for check in stored().summary.checks if check.evidence)
    again = repeat(failure.evidence.command)
    assert again.exit_code == 1, again.output
    assert json.loads(again.stdout)["checks"][0]["detail"] == failure.detail


def test_a_failure_on_a_thin_twin_is_repeated_on_that_twin():
    target = f"--target=builtin,fault={FAULTS_BY_CHECK['logprobs'][0]}"
    flags = ("--set=thin_model=true", "--only=logprobs")
    assert_repeats(invoke("check", *SMALL, target, *flags, *QUICK))
