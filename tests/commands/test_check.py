"""`abreast check`, the checks inside `compare`, and the pytest plug-in, on real engines."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from abreast.results import store
from support import RELEASED, ROOT, SMALL, SMOLLM, checks, invoke, stored

pytestmark = pytest.mark.engine


def check(target, *flags):
    return invoke("check", "--model=tiny", f"--target={target}", "--output=r.json", *flags)


def test_a_failure_is_shrunk_and_its_command_repeats_it():
    done = check("builtin,fault=position-off-by-one-at-chunk", "--only=chunk-invariance", "--json")
    assert done.exit_code == 1
    summary = json.loads(done.stdout)
    [failure] = summary["checks"]
    assert (summary["verdict"], failure["status"]) == ("regression", "failed")
    [probe] = failure["evidence"]["probes"]
    assert (len(probe["prompt"]), probe["max_tokens"]) == (24 + 1, 1)
    for text in (done.stderr, Path("r.md").read_text(), Path("r.xml").read_text()):
        assert failure["evidence"]["command"] in text
        assert "probability" in text
    command = shlex.split(failure["evidence"]["command"])[1:]
    again = invoke(*command, "--json")
    assert json.loads(again.stdout)["checks"][0]["detail"] == failure["detail"]
    assert invoke(*command, "--target=builtin").exit_code == 0


def test_waivers_and_faults_that_were_already_there():
    fault = "builtin,fault=min-tokens-ignored"
    flags = ["--only=stopping", "--only=logprobs", "--set=checks.reference=false"]
    waivers = ["--set=waivers.stopping=being mended", "--set=waivers.logprobs=old"]
    done = check(fault, *flags, *waivers)
    assert done.exit_code == 0
    assert "(waived: being mended)" in done.stdout
    assert "The waiver for logprobs no longer applies" in done.stderr
    assert "judged by the engine's own log-probabilities" in done.stdout
    done = check(fault, *flags, f"--baseline={fault}")
    assert done.exit_code == 0
    assert "1 already there" in done.stdout
    assert check(fault, *flags, "--baseline=builtin").exit_code == 1


def test_a_stored_result_serves_as_golden_outputs():
    assert (
        invoke("run", *SMALL, "--output-len=40", "--target=builtin", "--repeats=1").exit_code == 0
    )
    Path("r.json").rename("old.json")
    flags = ["--baseline=old.json", "--only=matches-baseline"]
    done = check("builtin,dtype=bfloat16", *flags)
    assert done.exit_code == 0
    assert "dtype: float32, now bfloat16" in done.stderr
    assert check("builtin,dtype=bfloat16", *flags, "--exact").exit_code == 1
    assert stored().summary.checks[0].evidence.rule == "exact"


@pytest.mark.parametrize(
    ("candidate", "flags", "code", "words"),
    [
        ("dtype=bfloat16", [], 0, "right to within rounding"),
        ("dtype=bfloat16", ["--exact"], 1, "OUTPUTS DIFFER"),
        ("fault=chunk-blind-to-earlier-ones,max_num_batched_tokens=3", [], 1, "WRONG OUTPUTS"),
        # The workload is greedy, so only the suite's checks can see this one.
        (
            "fault=top-p-drops-crossing-token",
            ["--set=checks.only=['sampling']"],
            1,
            "sampling failed",
        ),
    ],
)
def test_compare_judges_outputs_whatever_the_speed(candidate, flags, code, words):
    done = invoke(
        *("compare", *SMALL, "--output-len=40", "--budget=1ms", "--allow-inconclusive"),
        *("--baseline=builtin", f"--candidate=builtin,{candidate}", "--set=checks.only=[]", *flags),
    )
    assert done.exit_code == code
    assert words in done.stdout
    assert store.load(Path("r.json")).summary.verdict == ("regression" if code else "inconclusive")


def test_an_engine_that_crashes_fails_that_check_and_goes_on():
    flags = ["--set=checks.reference=false", "--set=checks.shrink=1ms", "--json"]
    done = check("fake,fault=raise,at_pass=3", *flags, "--only=stopping", "--only=batch-invariance")
    details = [check["detail"] for check in json.loads(done.stdout)["checks"]]
    assert done.exit_code == 1
    assert "crashed (RuntimeError: the kernel is on fire)" in details[0] + details[1]
    assert check("fake,fault=raise", *flags).exit_code == 3


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--only=beam-serch", "did you mean 'beam-search'?"),
        ("--set=waivers.stoping=why", "did you mean 'stopping'?"),
        ("--set=waivers.stopping=true", "with a reason"),
        ("--baseline=gone.json", "gone.json"),
        (f"--replay={ROOT}/tests/data/result-v1.json", "no such failure"),
        (f"--baseline={RELEASED}/import.json", "pass --model vllm bench"),
        ("--target=builtin,fault=seed-ignord", "did you mean 'seed-ignored'?"),
    ],
)
def test_bad_input(flag, words):
    done = check("builtin", flag)
    assert done.exit_code == 2
    assert words in done.stderr


def test_the_pytest_plug_in_makes_a_test_of_each_check():
    command = [sys.executable, "-m", "pytest", "-rA", "-k", "stopping and not spec or logprobs"]
    command += ["--abreast-target=builtin,fault=min-tokens-ignored"]
    command += ["--abreast-args=--model tiny --set checks.reference=false"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "PASSED abreast::logprobs" in done.stdout
    assert "FAILED abreast::stopping" in done.stdout
    assert "--replay" in done.stdout


def test_a_mixture_of_experts_in_float32_has_a_reference(tiny):
    import transformers

    shape = {"hidden_size": 32, "intermediate_size": 32, "moe_intermediate_size": 16}
    shape |= {"num_attention_heads": 2, "num_key_value_heads": 2, "num_hidden_layers": 2}
    config = transformers.Qwen3MoeConfig(
        vocab_size=512, num_experts=4, num_experts_per_tok=2, **shape
    )
    transformers.set_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained("moe")
    shutil.copy(tiny.folder / "tokenizer.json", "moe")
    done = invoke(
        "check", "--target=transformers", "--model=moe", "--only=logprobs", "--output=r.json"
    )
    assert done.exit_code == 0, done.output
    assert stored().judges[0].reference_dtype == "float64"


@pytest.mark.parametrize(("flags", "code"), [([], 4), (["--set=checks.reference=false"], 0)])
def test_a_check_whose_reference_cannot_be_loaded_is_no_pass(tiny, monkeypatch, flags, code):
    Path("site").mkdir()
    Path("site/transformers.py").write_text("raise ImportError('not today')")
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()), prepend=":")
    done = invoke("check", "--model=tiny", "--only=logprobs", "--output=r.json", *flags)
    assert done.exit_code == code, done.output
    assert ("the reference model could not be loaded" in done.stdout.splitlines()[0]) == bool(code)


@pytest.mark.thorough
def test_prompt_lookup_of_transformers_5_12_is_measured_and_its_overshoot_is_reported():
    target = "--target=transformers@5.12.0,prompt_lookup_num_tokens=3"
    done = invoke("run", target, *SMALL, "--dataset=repetitive", "--repeats=1")
    assert done.exit_code == 0, done.output
    invoke("check", target, "--model=tiny", "--only=stopping", "--output=r.json")
    assert "tokens, with max_tokens=" in checks(stored())["stopping", "transformers"].detail


def test_a_stop_string_that_began_in_the_prompt_is_a_known_difference_of_transformers():
    flags = ("--target=transformers", f"--model={SMOLLM}", "--only=stopping", "--output=r.json")
    done = invoke("check", *flags)
    assert "a stop string that began in the prompt" in done.stdout
    assert "1 known difference" in done.stdout.splitlines()[0]
    assert done.exit_code == 0


def test_a_batch_invariant_mode_allows_prefill_no_difference_from_decode():
    flags = ["--only=prefill-decode", "--set=checks.reference=false", "--set=checks.shrink=1ms"]
    assert check("builtin", *flags).exit_code == 0
    assert check("builtin", *flags, "--set=checks.batch_invariant=true").exit_code == 1
    assert "allows no difference" in stored().findings[0].detail


@pytest.mark.parametrize(
    ("target", "flag", "words"),
    [
        ("builtin", "checks.context_time=1ms", "272 tokens (checks.context_time"),
        ("builtin", "checks.longest_context=600", "600 tokens (checks.longest_context"),
        ("builtin,max_model_len=500", "checks.reference=true", "500 tokens (the model or"),
    ],
)
def test_the_longest_context_tried_is_given_with_the_reason(target, flag, words):
    assert check(target, "--only=long-context", f"--set={flag}").exit_code == 0
    assert f"the longest context tried has {words}" in stored().findings[0].detail
