"""Against a server with known timing. A token cannot come early, so those bounds always hold."""

import json
import socket
import sys
from pathlib import Path

import pytest

from abreast.measure.capacity import next_rate
from abreast.results.records import RateTried, Trial
from support import ROOT, SMALL, checks, invoke, is_alive, stored
from timed_server import TimedServer

QUICK = (*SMALL, "--max-concurrency=2", "--set=measure.warmup_tokens=0")


def serve(target, *flags):
    return invoke("run", "serving", f"--target={target}", *QUICK, *flags)


def compare(baseline, candidate, *flags):
    sides = (f"--baseline={baseline.target}", f"--candidate={candidate.target}")
    return invoke("compare", "serving", *sides, *SMALL, "--set=gate.block=1ms", *flags)


@pytest.mark.parametrize(
    ("habits", "option", "chunks"),
    [
        ({}, ",endpoint=chat", 4),  # a role comes first, and at once
        ({"reasoning": 3}, ",endpoint=chat", 4),
        ({"chunk": 2}, "", 2),
        ({"chunk": 2, "usage": False}, "", 2),
        ({"messy": True}, "", 4),
    ],
    ids=["role", "reasoning", "two-a-chunk", "no-usage", "split-with-comments"],
)
def test_tokens_are_counted_and_timed_rightly(habits, option, chunks):
    with TimedServer(ttft=0.05, itl=0.01, **habits) as server:
        assert serve(server.target + option).exit_code == 0
    [trial] = stored().trials
    assert trial.counters["steps"] == 3 * chunks
    for output in trial.outputs:
        assert (output.count, output.text) == (4, "🙂🙂éa")
        assert output.times_us[0] - output.arrival_us >= 50_000
        assert output.times_us[-1] - output.arrival_us >= 80_000
    assert trial.metrics["output_throughput"] == 12 / trial.duration_s
    assert server.most_in_flight == 2


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("error", "error in the stream"),
        ("cut", "stream cut short"),
        ("empty", "empty stream"),
        (429, "HTTP 429"),
    ],
)
def test_a_failure_is_counted_by_cause_and_flatters_nothing(fault, cause):
    with TimedServer(fault=fault, every=3) as server:
        done = serve(server.target)
    result = stored()
    [trial], [point] = result.trials, result.summary.loads
    assert (done.exit_code, point.failures) == (0, {cause: 1})
    assert "1 of 3 requests to openai failed" in done.stderr
    assert trial.metrics["output_throughput"] == 8 / trial.duration_s
    assert trial.metrics["goodput_share"] <= 100 * 2 / 3
    assert trial.metrics["mean_ttft_ms"] > trial.duration_s * 1000 / 3


@pytest.mark.parametrize(
    ("habits", "words", "answered"),
    [
        ({"fault": 500}, "failed every request (HTTP 500", 0),
        ({"fault": 429}, "lower the load", 0),
        ({"fault": "hang", "after": 1}, "hung after answering 1 of 3", 1),
        ({"fault": "die", "after": 1}, "went down", 1),
    ],
)
def test_a_server_that_gives_out_leaves_what_was_measured(habits, words, answered):
    with TimedServer(**habits) as server:
        done = serve(server.target, "--max-concurrency=1", "--set=measure.timeout=0.4s")
    assert (done.exit_code, stored().status) == (3, "failed")
    assert words in done.stderr
    assert sum(not output.error for output in stored().trials[0].outputs) == answered


def test_a_server_that_is_down_is_said_to_be():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        done = serve(f"openai@http://127.0.0.1:{unheard.getsockname()[1]}")
    assert done.exit_code == 3
    assert "does not answer (Connection refused); start the server" in done.stderr


@pytest.mark.parametrize(("key", "code"), [("sk-right-one", 0), ("sk-wrong-one", 2)])
def test_the_key_reaches_the_server_and_no_file(key, code, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    with TimedServer(key="sk-right-one") as server:
        done = serve(server.target)
    assert done.exit_code == code
    files = [path.read_bytes() for path in Path().rglob("*") if path.is_file()]
    assert not any(key.encode() in content for content in [*files, done.output.encode()])


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("openai@http://me:hunter2@127.0.0.1:1", "password is not sent"),
        ("openai", "needs a server"),
    ],
)
def test_a_url_with_a_password_or_no_server_is_refused(target, words):
    done = serve(target)
    assert (done.exit_code, words in done.stderr) == (2, True)
    assert "hunter2" not in done.output


def test_a_server_is_started_from_a_command_and_stopped():
    script = f"echo $$ >pid; exec {sys.executable} {ROOT}/tests/timed_server.py {{port}}"
    assert serve(f"openai,command={json.dumps(['sh', '-c', script])}").exit_code == 0
    assert not is_alive(int(Path("pid").read_text()))
    done = serve("openai,command='false {port}'")
    assert done.exit_code == 3
    assert "exited with code 1 before it served" in done.stderr


def test_servers_that_abreast_starts_can_take_turns_on_clocks_of_their_own():
    command = json.dumps([sys.executable, f"{ROOT}/tests/timed_server.py", "{port}"])
    sides = [f"--{side}=openai,turns=true,command={command}" for side in ("baseline", "candidate")]
    invoke("compare", "serving", *sides, *SMALL, "--budget=1ms", "--set=gate.slice=1ms")
    result = stored()
    assert result.blocks[0].interleave == "steps"
    assert [[output.count for output in trial.outputs] for trial in result.trials] == [[4] * 3] * 2
    assert sum(trial.duration_s for trial in result.trials) < result.blocks[0].duration_s


@pytest.mark.parametrize("owner", ["tests", "vllm"])
def test_no_trial_meets_a_warm_prefix_cache(owner):
    with TimedServer(prefix_cache=True, ttft=0.03, owner=owner) as server:
        serve(server.target, f"--target={server.target}", "--repeats=2")
    assert len(server.prompts) == len(server.requests) == 12
    assert {len(request["prompt"]) for request in server.requests} == {5}
    assert min(trial.metrics["median_ttft_ms"] for trial in stored().trials) >= 30


@pytest.mark.parametrize("in_process", [False, True])
def test_latency_counts_from_when_a_request_was_due(in_process):
    with TimedServer(ttft=0.06) as server:
        target = "fake,step_ms=15" if in_process else server.target
        serve(target, "--request-rate=100", "--burstiness=inf", "--max-concurrency=1")
    outputs = stored().trials[0].outputs
    assert [output.arrival_us for output in outputs] == [10_000, 20_000, 30_000]
    assert outputs[0].times_us[0] >= 25_000
    assert outputs[2].times_us[-1] >= 190_000  # it waited for two others


def test_a_late_prompt_waits_for_the_others_tokens():
    with TimedServer(itl=0.02) as server:
        serve(server.target, "--max-concurrency=9", "--set=workload.late_prompts=[7]")
    *others, late = stored().trials[0].outputs
    assert sum(time <= late.arrival_us for output in others for time in output.times_us) >= 6


def test_a_later_turn_waits_for_the_one_before_and_repeats_it():
    with TimedServer() as server:
        serve(server.target, "--set=workload.turns=2", "--set=workload.prefix_len=6")
    outputs = stored().trials[0].outputs
    assert all(
        b.arrival_us >= a.times_us[-1] for a, b in zip(outputs[::2], outputs[1::2], strict=True)
    )
    prompts = [request["prompt"] for request in server.requests]
    assert len({tuple(prompt[:6]) for prompt in prompts}) == 1
    assert {tuple(p[:11]) for p in prompts if len(p) == 20} == {
        tuple(p) for p in prompts if len(p) == 11
    }


def test_goodput_is_spelled_as_in_vllm_bench_and_may_be_zero():
    with TimedServer(ttft=0.02) as server:
        done = serve(server.target, "--ignore-eos", "--json", "--goodput", "e2el:9000", "ttft:10")
    summary = json.loads(done.stdout)
    metrics = {metric["name"]: metric for metric in summary["metrics"]}
    assert (metrics["request_goodput"]["baseline"], metrics["p99_ttft_ms"]["samples"]) == (0, 3)
    assert any("Too few samples for p90_ttft_ms" in warning for warning in summary["warnings"])
    assert stored().cases[0].settings.goodput == {"ttft": 10, "tpot": None, "e2el": 9000}


def test_a_client_that_falls_behind_says_so():
    slow = "import time, abreast_worker.http.connection as c; m = c.Pool.message"
    Path("fake_site").mkdir()
    Path("fake_site/uvloop.py").write_text(
        f"from asyncio import run\n{slow}\nc.Pool.message = lambda *a: time.sleep(0.05) or m(*a)"
    )
    with TimedServer() as server:
        done = serve(f"{server.target},env.PYTHONPATH=fake_site")
    assert stored().trials[0].counters["client_lag_us"] >= 50_000
    assert "The client fell behind on openai" in done.stderr


@pytest.mark.parametrize("limit", [0.7, 3.0, 9.0])
def test_the_search_brackets_the_capacity_to_a_tenth(limit):
    tried, rate = [], 2.0
    while rate:
        tried.append(RateTried(rate=rate, requests=1, good_share=0, met=rate <= limit))
        rate = next_rate(tried)
    assert limit / 1.1 <= max(step.rate for step in tried if step.met) <= limit


@pytest.mark.plots
def test_the_sweep_ends_with_a_search_of_open_loop_rates(monkeypatch):
    monkeypatch.setattr(Trial, "client_is_behind", False)  # as it can be on a busy machine
    flags = ("--set=matrix.workload.concurrency=[1,2]", "--set=capacity.search=true")
    flags += ("--set=capacity.duration=1ms", "--goodput=ttft:10")
    with TimedServer(ttft=0.02) as server:
        done = invoke("run", "serving", f"--target={server.target}", *SMALL[1:], *flags)
    summary = stored().summary
    assert [point.case for point in summary.loads] == ["concurrency=1", "concurrency=2"]
    assert (summary.capacities[0].rate, len(summary.capacities[0].tried)) == (None, 4)
    assert summary.capacities[0].tried[0].requests >= 5  # over several latencies, not one batch
    assert "not met even at" in done.stdout
    assert stored().cases[0].model == "timed"


def test_more_failures_are_a_regression():
    with TimedServer() as old, TimedServer(fault=500, every=3, itl=0) as new:
        done = compare(old, new)
    assert done.exit_code == 1
    assert done.stdout.startswith("MORE FAILURES")
    assert not any(metric.verdict == "faster" for metric in stored().summary.metrics)


@pytest.mark.parametrize(
    ("flag", "code", "words"),
    [
        ("--exact", 1, "differs from character 0"),
        ("--set=checks.reference=false", 4, "3 of 3 outputs differ, and are unjudged, since"),
    ],
)
def test_both_servers_get_the_same_requests_and_unjudged_text_is_no_regression(flag, code, words):
    with TimedServer() as old, TimedServer(voice=1) as new:
        done = compare(old, new, "--request-rate=200", "--budget=1ms", flag)
    assert done.exit_code == code
    assert words in checks(stored())["matches-baseline", new.target].detail
    assert ("not all judged" in done.stdout.partition("\n")[0]) == (code == 4)
    assert sorted(r["prompt"] for r in old.requests) == sorted(r["prompt"] for r in new.requests)
    ours, theirs = ([o.arrival_us for o in trial.outputs] for trial in stored().trials)
    assert ours == theirs


def test_a_server_that_stops_early_cannot_win():
    with TimedServer() as old, TimedServer(most=2) as new:
        assert compare(old, new).exit_code == 1
    assert checks(stored())["token-counts", new.target].status == "failed"


def test_checks_that_a_server_cannot_answer_are_skipped():
    with TimedServer() as server:
        flags = ("--only=workload", "--only=beam-search", "--set=checks.reference=false")
        done = invoke("check", f"--target={server.target}", *SMALL, *flags)
    assert done.exit_code == 4
    assert "does not say which tokens" in checks(stored())["workload", "openai"].detail
