"""`compare --require-gain` exits with 0 only if a gain is proven."""

import pytest

from support import compare, junit, stored

pytestmark = pytest.mark.usefixtures("_few_steps_suffice")

FAKE = "fake,virtual=true,step_ms=10"
GAIN = ["--require-gain", "--allow-inconclusive"]


def test_a_small_gain_is_hinted_at_and_then_proven():
    faster = "fake,virtual=true,step_ms=9.8,journal=journal,tag=b,launch_factors=[0.995,1.005,1]"
    assert "Next: --require-gain" in compare(FAKE, faster, ["--margin=5.5%"]).stdout
    done = compare(FAKE, faster, ["--margin=5.5%", *GAIN, "--continue=r.json"])
    assert (done.exit_code, done.stdout[:6], len(stored().blocks)) == (0, "FASTER", 5)
    assert "at least 0.3% faster in output throughput, with 99% confidence" in done.stdout


def test_no_gain_is_neither_a_pass_nor_a_regression():
    done = compare(FAKE, FAKE, GAIN)
    assert (done.exit_code, junit("failure")) == (4, ["measurement", "gain"])
    assert done.stdout.splitlines()[0].endswith("which rules out a gain of 1%.")
    assert "Next:" not in done.stdout


def test_a_slowdown_is_still_a_regression():
    assert compare(FAKE, f"{FAKE},fault=slow:5%", GAIN).exit_code == 1


def test_emulated_timing_proves_no_gain():
    done = compare(FAKE, "fake,virtual=true,step_ms=5,env.TRITON_INTERPRET=1", GAIN)
    assert (done.exit_code, done.stdout[:34]) == (4, "INCONCLUSIVE: speed was not judged")
