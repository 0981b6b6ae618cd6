"""Each kind of script, on both sides of a planted change. tests/gate/ runs the others."""

import os
from dataclasses import replace
from pathlib import Path

import pytest
import tomli

from abreast.gate.sides import plan_comparison
from abreast.recording.invocation import Invocation
from abreast.reproduction import vllm
from abreast.reproduction.regression import of_workload
from abreast.worker.engine import Request
from planted import changed
from scripts import assert_it_shows, run_on_both_sides
from support import ROOT

pytestmark = [pytest.mark.engine, pytest.mark.thorough]
PLANTED = tomli.loads((ROOT / "benchmarks/planted.toml").read_text("utf-8"))["vllm"]
SAID = {"outputs": "and is now", "time": "times as long", "memory_growth_mib": "MiB against"}
BEAMS = "entrypoints/generate/beam_search/offline.py"


def script_of(scenario, shows, model="tiny", **more):
    keys = {"model": model, "git.repo": "repo", "git.base_env": os.environ["ABREAST_TEST_VLLM"]}
    call = Invocation("compare", "gate", keys, Path("r.json"))
    plan = plan_comparison(call, lambda _: Path("logs"))[0].only([scenario])
    start = plan.start(plan.targets[1], plan.cases, 1, 0)
    found = replace(of_workload("A title.", *plan.cases, start.target), shows=shows, **more)
    vllm.script(found, start, "cpu").save(path := Path("script.py"))
    return path


@pytest.mark.parametrize(
    ("change", "scenario", "shows"),
    [
        ("pooling-begins-the-document-a-token-late", "reranking", "outputs"),
        ("lora-leaves-a-slot-dirty", "lora", "outputs"),
        ("images-restart-at-a-chunk", "images", "outputs"),
        ("load-scans-the-queue", "long-queue", "time"),
        ("load-keeps-finished-requests", "many-requests", "memory_growth_mib"),
    ],
)
def test_a_script_shows_a_planted_change(vllm_clone, change, scenario, shows):
    [planted] = (each for each in PLANTED if each["name"] == change)
    file = vllm_clone.root / planted["file"]
    file.write_text(changed(file.read_text("utf-8"), planted), "utf-8")
    assert_it_shows(vllm_clone, script_of(scenario, shows), SAID[shows])


def test_a_script_shows_a_sample_that_outlives_its_abort(vllm_clone):
    vllm_clone.edit("v1/engine/output_processor.py", "d(internal_ids)", "d(internal_ids[:1])")
    aborted = Request(id=0, prompt=[2], max_tokens=1, n=2, temperature=1.0, unread_tokens=20)
    script = script_of("many-samples", "outputs", requests=[aborted])
    assert_it_shows(vllm_clone, script, "['still held']['requests'] was 0")


@pytest.mark.parametrize(
    ("file", "line", "added", "shows", "words"),
    [
        ("cpu_worker.py", "    def init_device(self):", "time.sleep(10)", "startup_s", "as long"),
        (
            "gpu_worker.py",
            "        # Wait for the previous step's sends so this forward pass cannot",
            "torch.ones(2**26)",
            "peak_memory_mib",
            "MiB against",
        ),
    ],
    ids=["start", "peak"],
)
def test_a_script_shows_a_cost(vllm_clone, file, line, added, shows, words):
    vllm_clone.edit(f"v1/worker/{file}", line, f"{line}\n        import time; {added}")
    assert_it_shows(vllm_clone, script_of("decoding", shows), words)


@pytest.mark.parametrize(
    ("model", "old", "new"),
    [
        ("tiny", "beam.text = tok", "beam.cum_logprob /= 2; beam.text = tok"),
        ("tiny", "sorted_completed[:beam_width]", "sorted_completed[:2]"),
        ("twin:GPT2LMHeadModel", "sorted_completed[:beam_width]", "sorted_completed[:1]"),
    ],
    ids=["scores", "only the wider search", "on a twin"],
)
def test_a_script_shows_wrong_beams(vllm_clone, model, old, new):
    vllm_clone.edit(BEAMS, old, new)
    searches = [Request(id=0, prompt=[2, 3], max_tokens=3, beam_width=width) for width in (2, 3)]
    assert_it_shows(vllm_clone, script_of("decoding", "outputs", model, requests=searches))


def test_a_script_searches_with_each_requests_adapter(vllm_clone):
    vllm_clone.edit(BEAMS, "lora_request=lora_req,", "lora_request=None,")
    adapted = Request(id=0, prompt=[2, 3], max_tokens=3, beam_width=2, lora="random-1")
    assert_it_shows(vllm_clone, script_of("lora", "outputs", requests=[adapted]))


def test_a_script_times_only_its_second_start(vllm_clone):
    line = "    def init_device(self):"
    vllm_clone.edit("v1/worker/cpu_worker.py", line, f"{line}\n        print('Up.', flush=True)")
    _, later = run_on_both_sides(vllm_clone, script_of("decoding", "startup_s"))
    assert (later.stdout.count("Up.\n"), later.stdout.count("The start took")) == (2, 1)
