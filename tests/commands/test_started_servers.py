"""Servers that abreast starts, played by fake_server.py."""

import json
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from fake_server import install
from support import ROOT, SMALL, UNJUDGED, invoke, is_alive, journal, stored

QUICK = (*UNJUDGED, "--budget=1ms", "--set=gate.block=1ms", "--set=measure.warmup_tokens=0")


@pytest.fixture
def vllm():
    return f"vllm-serve@{sys.executable},{install(Path('site'))}"


def compare(baseline, candidate, *flags):
    return invoke(
        "compare", f"--baseline={baseline}", f"--candidate={candidate}", *SMALL, *QUICK, *flags
    )


def habits(**given):
    return f"--serve-args=--habits '{json.dumps(given)}'"


def test_a_pasted_line_reaches_both_sides_under_their_own_options(vllm):
    line = "--serve-args=vllm serve tiny --port 8000 --max-num-seqs 4 -O3"
    done = compare(vllm, f"{vllm},max_num_seqs=64", line)
    lines = sorted(" ".join(entry["words"]) for entry in journal("serve"))
    assert [line.partition("--max-num-seqs ")[2].split()[:2] for line in lines] in (
        [["4", "-O3"], ["64", "-O3"]],
        [["64", "-O3"], ["4", "-O3"]],
    )
    assert "Left unused, since each server gets a free port on loopback: port." in done.stderr
    result = stored()
    assert result.blocks[0].interleave == "steps"
    assert result.trials[0].metrics.keys() >= {"startup_s", "peak_memory_mib"}


def test_sglang_is_started_with_its_own_flags():
    target = f"sglang-serve@{sys.executable},{install(Path('site'))},tp=2"
    assert invoke("run", f"--target={target}", *SMALL, "--repeats=1").exit_code == 0
    assert {"--model-path", "--enable-metrics", "--tp-size"} <= set(journal("serve")[0]["words"])


@pytest.mark.parametrize(
    ("option", "flag", "words"),
    [
        (",bogus=true", "--seed=0", "refuses its flags (error: unrecognized arguments: --bogus)"),
        (",bogus=true", "--serve-args=HF_TOKEN=hunter2 vllm serve --api-key hunter2", "its flags"),
        ("", f"--devices=cpu:{min(os.sched_getaffinity(0))}", "an even number"),
        ("", "--devices=0,1", "cores are written like cpu:0-7"),
    ],
)
def test_bad_flags_get_a_sentence(vllm, option, flag, words):
    done = compare(vllm + option, vllm + option, flag)
    assert (done.exit_code, words in " ".join(done.stderr.split())) == (2, True)
    assert "hunter2" not in done.output + Path("r.json").read_text()


def test_serve_arguments_need_a_server():
    done = compare("fake", "fake", "--serve-args=-tp 2")
    assert (done.exit_code, "No target takes serve arguments" in done.stderr) == (2, True)


@pytest.mark.parametrize(("sleepless", "way"), [(False, "trials"), (True, "launches")])
def test_servers_that_do_not_fit_sleep_or_else_alternate_by_launches(
    vllm, monkeypatch, sleepless, way
):
    monkeypatch.setattr("abreast.system.machine.gpus", lambda: ["one"])
    done = compare(vllm, vllm, habits(fills_the_device=True, sleepless=sleepless))
    assert (stored().status, stored().blocks[0].interleave) == ("complete", way)
    assert ("each slept" in done.stderr) == (not sleepless)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it takes two cores")
def test_sides_run_at_once_on_devices_that_they_swap(vllm, monkeypatch):
    def twice(result):
        return ["default"] if len(result.blocks) < 2 else []

    monkeypatch.setattr("abreast.gate.budget.cases_wanted", twice)
    cores = sorted(os.sched_getaffinity(0))[:2]
    flags = ("--devices=cpu:{},{}".format(*cores), habits(ttft=0.3))
    compare(vllm, f"{vllm},side=2", *flags)
    ours = [entry["cores"] for entry in journal("serve") if "--side" in entry["words"]]
    theirs = [entry["cores"] for entry in journal("serve") if "--side" not in entry["words"]]
    assert [*ours[:1], *theirs[:1]] in ([cores[:1], cores[1:]], [cores[1:], cores[:1]])
    assert ours == theirs[::-1]
    result = stored()
    assert result.blocks[0].interleave == "devices"
    assert sum(b.duration_s for b in result.blocks) < sum(t.duration_s for t in result.trials)


def test_a_child_in_a_session_of_its_own_is_stopped_and_ended_too():
    """Each side's daemon ticks as often as it can. Run together, their ticks would alternate."""
    tick = "os.write(1, b'%d ' % os.getpid()); time.sleep(0.002)"
    Path("daemon.py").write_text(f"import os, time\nwhile True: {tick}")
    server = f"{sys.executable} {ROOT}/tests/timed_server.py {{port}} '{{\"itl\": 0.1}}'"
    line = f"(setsid {sys.executable} daemon.py >>ticks &); exec {server}"
    target = f"openai,turns=true,command={json.dumps(['sh', '-c', line])}"
    compare(target, target, "--set=gate.slice=50ms")
    pids = Path("ticks").read_text().split()
    assert len(set(pids)) == 2
    assert sum(a != b for a, b in pairwise(pids)) < len(pids) / 8
    assert not any(is_alive(int(pid)) for pid in set(pids))


@pytest.mark.engine
def test_llama_server_is_built_from_git_and_takes_short_flags(monkeypatch):
    install(Path("clone"))
    Path("clone/tools/server").mkdir(parents=True)
    Path("clone/tools/server/CMakeLists.txt").touch()
    Path("clone/llama-server").rename("clone/source")
    git = ["git", "-C", "clone", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for command in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "first"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    flags = ("compare", *SMALL, *QUICK, "--repo=clone", "--serve-args=-np 4 -ub 8 --no-mmap")
    assert "has to be built; pass --build" in invoke(*flags).stderr
    monkeypatch.setenv("GIT_DIR", "elsewhere")  # as in a hook; the build must not get it
    invoke(*flags, '--build=test -z "$GIT_DIR" && mkdir bin && cp source bin/llama-server')
    assert (stored().status, stored().targets[1].label) == ("complete", "working tree")
    assert "--parallel 4 -ub 8 --no-mmap" in " ".join(journal("serve")[0]["words"])
    done = invoke("run", "--target=llama-server@clone/source,paralel=2", *SMALL)
    assert "did you mean 'parallel'?" in done.stderr


def test_a_recipe_runs_as_it_is(vllm, monkeypatch):
    def offline(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    load = {"name": "a", "input_len": 5, "output_len": 3, "num_prompts": 2, "max_concurrency": 2}
    recipe = {"vllm": {"model": "tiny", "serve_args": "--max-num-seqs 7"}, "gpu": "H200"}
    recipe |= {"vllm_bench": {"configs": [load]}, "lm_eval": {"tasks": [{"name": "gsm8k"}]}}
    Path("recipe.yaml").write_text(json.dumps(recipe))
    invoke(
        "compare",
        "recipe.yaml",
        f"--baseline={vllm}",
        f"--candidate={vllm}",
        *QUICK,
        "--output=r.json",
    )
    result = stored()
    assert [(t.case, len(t.outputs)) for t in result.trials] == [("load=a-conc-2", 2)] * 2
    assert result.launches[0].settings["max_num_seqs"] == 7
    assert "Not honoured in recipe.yaml: gpu." in result.notices
    assert any("accuracy is not compared" in notice for notice in result.notices)
