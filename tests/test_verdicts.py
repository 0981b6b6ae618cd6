"""Verdicts and exit codes in the situations where a wrong one is easiest to give."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from repositories import Scratch
from support import ROOT, SMALL, SMOLLM, UNJUDGED, checks, compare, invoke, stored, write_rows
from timed_server import TimedServer

pytestmark = pytest.mark.usefixtures("_few_steps_suffice")

FAKE = "fake,virtual=true,step_ms=10"
BENCHMARK = """
import pytest
from pkg import COST

now = 0.0

@pytest.mark.benchmark(timer=lambda: now)
def test_work(benchmark):
    def work():
        global now
        now += COST

    benchmark.pedantic(work, rounds=3)
"""


def junit(tag):
    tests = ElementTree.parse("r.xml").iter("testcase")
    return [test.get("name").split()[0] for test in tests if test.find(tag) is not None]


def compare_servers(baseline, candidate, *flags):
    sides = (f"--baseline={baseline.target}", f"--candidate={candidate.target}")
    return invoke("compare", "serving", *sides, *SMALL, "--set=gate.block=1ms", *flags)


def environment(name, cost):
    """One that has `pkg` installed, and borrows all else from the tests' own."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", name], check=True)
    [site] = Path(name).glob("lib/*/site-packages")
    (site / "base.pth").write_text(str(Path(pytest.__file__).parents[1]))
    (site / "pkg").mkdir()
    (site / "pkg/__init__.py").write_text(f"COST = {cost}")
    return f"builtin@{name}"


@pytest.mark.engine
def test_a_benchmark_inside_a_clones_package_times_each_environments_own_copy():
    Path("pkg/tests").mkdir(parents=True)
    Path("pkg/__init__.py").write_text("COST = 5.0")
    Path("pkg/tests/__init__.py").touch()
    Path("pkg/tests/test_cost.py").write_text(BENCHMARK)
    sides = (f"--baseline={environment('old', 1.0)}", f"--candidate={environment('new', 2.0)}")
    done = invoke("compare", "pkg/tests/test_cost.py", *sides, "--output=r.json")
    assert done.exit_code == 1, done.output
    metric = stored().summary.metrics[0]
    assert (metric.baseline, metric.candidate) == pytest.approx((1000, 2000))
    assert {launch.source.partition("/")[0] for launch in stored().launches} == {"old", "new"}


def repeat(command):
    return invoke(*shlex.split(command)[1:], "--json")


@pytest.mark.engine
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


@pytest.mark.parametrize("metric", ["request_goodput", "goodput_share"])
def test_a_candidate_that_meets_the_target_for_no_request_is_a_regression(metric):
    flags = ("--goodput=ttft:150", f"--set=gate.metrics=['{metric}']", "--allow-inconclusive")
    with TimedServer() as old, TimedServer(ttft=0.16) as new:
        done = compare_servers(old, new, *flags, "--set=measure.warmup_tokens=0")
    assert done.exit_code == 1, done.output
    assert done.stdout.startswith("SLOWER"), done.stdout
    [gated] = (metric for metric in stored().summary.metrics if metric.gated)
    assert (gated.candidate, gated.speedup) == (0, 0)


def test_a_target_that_neither_side_ever_meets_compares_nothing_and_is_never_allowed():
    flags = ["--goodput=ttft:1", "--set=gate.metrics=['request_goodput']", "--allow-inconclusive"]
    done = compare(FAKE, FAKE, flags)
    assert done.exit_code == 4, done.output
    assert "No request of either side met the latency targets" in done.stderr
    assert junit("failure") == ["measurement"]


@pytest.mark.parametrize(
    ("candidate", "code"),
    [(f"{FAKE},fault=crash-at-start", 3), ("fake@nowhere", 2), ("fake,hf_token=hunter2", 2)],
)
def test_a_comparison_that_fails_leaves_no_file_that_says_pass(candidate, code):
    assert compare(FAKE, FAKE).exit_code == 0
    earlier = Path("r.json").read_bytes()
    assert compare(FAKE, candidate).exit_code == code
    assert stored().summary.verdict == "error"
    assert "### NO VERDICT" in Path("r.md").read_text()
    assert junit("error") == ["measurement"]
    assert not Path("r.png").exists()
    assert Path("r.previous.json").read_bytes() == earlier
    assert "hunter2" not in Path("r.json").read_text() + Path("r.md").read_text()


def four_comparisons_of_two_servers(folder):
    """Each on ports of its own, with the candidate 2% slower."""
    with TimedServer() as old, TimedServer() as new:
        compare_servers(old, new, "--budget=1ms", "--set=gate.metrics=['mean_e2el_ms']")
    result = json.loads(Path("r.json").read_text())
    for metric in result["summary"]["metrics"]:
        ratios = [0.98 * noise for noise in (0.999, 1.001, 1, 1, 1)]
        metric.update(speedup=0.98, interval=[0.975, 0.985], launch_speedups=ratios)
    Path(folder).mkdir(parents=True)
    for day in range(1, 5):
        text = json.dumps(result | {"started": f"2026-03-0{day}T12:00:00+00:00"})
        Path(folder, f"{day}.json").write_text(text.replace("127.0.0.1:", f"127.0.0.{day}:"))


def test_comparisons_of_code_that_is_not_known_do_not_add_up():
    four_comparisons_of_two_servers("h")
    done = invoke("history", "h", "--json")
    [trend] = json.loads(done.stdout)["trends"]
    assert (done.exit_code, trend["drift"]) == (0, pytest.approx(0.98, abs=1e-4))


def test_the_steps_of_a_bisection_are_no_history():
    four_comparisons_of_two_servers("h")
    step = json.loads(Path("h/4.json").read_text()) | {"command": "abreast bisect"}
    Path("h/4.json").write_text(json.dumps(step))
    history = json.loads(invoke("history", "h", "--json").stdout)
    assert len(history["trends"][0]["values"]) == 3
    assert "Left out 1 step of a bisection" in history["warnings"][0]


def test_an_answer_that_cannot_be_recorded_is_a_failed_measurement():
    done = compare(FAKE, f"{FAKE},counters.hit_rate=0.5", ["--json"])
    assert (done.exit_code, json.loads(done.stdout)["verdict"]) == (3, "error")
    assert "counters.hit_rate" in done.stderr


@pytest.mark.parametrize(
    ("broken", "command"),
    [
        ("statistics.geometric_mean", ["compare", f"--baseline={FAKE}", f"--candidate={FAKE}"]),
        ("statistics.geometric_mean", ["run", "--target=fake"]),
        ("tomli.loads", ["check"]),
        ("tomli.loads", ["calibrate"]),
    ],
)
def test_a_fault_of_our_own_gets_a_sentence_a_summary_and_exit_code_3(monkeypatch, broken, command):
    monkeypatch.setattr(broken, lambda *_: 1 / 0)
    done = invoke(*command, *SMALL, *UNJUDGED, "--set=gate.block=1ms", "--json")
    assert (done.exit_code, json.loads(done.stdout)["verdict"]) == (3, "error")
    error, log = done.stderr.splitlines()[-2:]
    assert "a fault of abreast's own (ZeroDivisionError" in error
    assert "Traceback" in Path(log.removeprefix("log: ")).read_text()


@pytest.mark.parametrize("streams", ["", "2>&1"])
def test_a_reader_that_leaves_early_changes_neither_the_result_nor_the_exit_code(streams):
    command = [sys.executable, "-m", "abreast", "compare", *SMALL, *UNJUDGED, "--output-len=400"]
    command += [f"--baseline={FAKE}", f"--candidate={FAKE}", "--set=gate.block=1ms"]
    line = f"set -o pipefail; {shlex.join(command)} {streams} | true"
    assert subprocess.run(["bash", "-c", line]).returncode == 0
    assert stored().summary.verdict == "pass"
    assert "### PASS" in Path("r.md").read_text()


def test_outputs_are_called_identical_only_as_far_as_they_were_compared():
    with TimedServer(fault=500, every=3) as old, TimedServer(fault=500, every=3) as new:
        done = compare_servers(
            old, new, "--budget=1ms", "--max-concurrency=1", "--set=measure.warmup_tokens=0"
        )
    assert "2 of 3 compared, as text" in done.stdout
    assert "token for token" not in done.stdout


def test_two_files_get_a_headline_about_their_failures_the_margin_and_junit():
    row = {"num_prompts": 100, "completed": 100, "request_throughput": 2, "output_throughput": 200}
    write_rows("old.json", [row])
    write_rows("new.json", [row | {"completed": 80, "output_throughput": 300}])
    sides = ("--baseline=old.json", "--candidate=new.json")
    done = invoke("compare", *sides, "--margin=20%", "--output=r.json")
    assert done.exit_code == 1
    assert done.stdout.startswith("MORE FAILURES: 20 of 100 requests failed"), done.stdout
    assert stored().margin == 0.2
    assert "20%" in done.stdout
    assert junit("failure") == ["failed-requests"]


@pytest.mark.engine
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


@pytest.mark.engine
@pytest.mark.parametrize(("flags", "code"), [([], 4), (["--set=checks.reference=false"], 0)])
def test_a_check_whose_reference_cannot_be_loaded_is_no_pass(tiny, monkeypatch, flags, code):
    Path("site").mkdir()
    Path("site/transformers.py").write_text("raise ImportError('not today')")
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()), prepend=":")
    done = invoke("check", "--model=tiny", "--only=logprobs", "--output=r.json", *flags)
    assert done.exit_code == code, done.output
    assert ("the reference model could not be loaded" in done.stdout.splitlines()[0]) == bool(code)


@pytest.mark.engine
@pytest.mark.usefixtures("own_cache")
def test_a_commit_that_failed_to_start_once_is_tried_again():
    repository = Scratch("harness/abreast", ROOT / "harness/abreast")
    flaky = f"import os, random\nassert not os.path.exists({str(Path('outage').absolute())!r})\n"
    step = "        chunks = self.scheduler.schedule()\n"
    repository.edit("engine/core.py", "import random\n", flaky)
    repository.commit()
    repository.edit("engine/core.py", flaky, "import random\n")
    repository.edit("engine/core.py", step, f"        time.sleep(0.02)\n{step}")
    culprit = repository.commit()
    command = ("bisect", repository.first, "HEAD", "--model=tiny", "--repo=repo", "--margin=50%")
    command += ("--set=gate.outputs=false", "--set=gate.block=0.5s", "--json")
    Path("outage").touch()
    assert invoke(*command).exit_code == 4
    Path("outage").unlink()
    done = invoke(*command)
    assert done.exit_code == 0, done.output
    assert json.loads(done.stdout)["culprits"][0]["commits"] == [culprit]


@pytest.mark.engine
@pytest.mark.parametrize(
    "flags", [["--comparisons=0"], ["--comparisons=11", "--time-limit=0.001s"]]
)
def test_how_much_is_calibrated_does_not_change_what_is(flags):
    done = invoke("calibrate", "--model=tiny", "--json", *flags)
    assert json.loads(done.stdout).keys() >= {"faults", "counts"}, done.output


@pytest.mark.engine
def test_prompt_lookup_of_transformers_5_12_is_measured_and_its_overshoot_is_reported():
    target = "--target=transformers@5.12.0,prompt_lookup_num_tokens=3"
    done = invoke("run", target, *SMALL, "--dataset=repetitive", "--repeats=1")
    assert done.exit_code == 0, done.output
    invoke("check", target, "--model=tiny", "--only=stopping", "--output=r.json")
    assert "tokens, with max_tokens=" in checks(stored())["stopping", "transformers"].detail


@pytest.mark.engine
def test_a_stop_string_that_began_in_the_prompt_is_a_known_difference_of_transformers():
    flags = ("--target=transformers", f"--model={SMOLLM}", "--only=stopping", "--output=r.json")
    done = invoke("check", *flags)
    assert "a stop string that began in the prompt" in done.stdout
    assert "1 known difference" in done.stdout.splitlines()[0]
    assert done.exit_code == 0
