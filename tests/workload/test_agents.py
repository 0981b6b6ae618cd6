import json
import re
import tracemalloc
from itertools import takewhile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.checks import excerpts
from abreast.errors import BadInput
from abreast.measure.capacity import next_count
from abreast.plan.scenarios import plan_scenarios, read_suite
from abreast.results.conversations import best_hit_rate, conversation_metrics, steady_state
from abreast.results.records import Output, RateTried, Trial
from abreast.results.workload import Request, Workload
from abreast.worker.arrivals import Pause
from abreast.workload.prefixes import TracePrompts, note_reuse
from support import UNJUDGED, invoke, stored, write_rows
from timed_server import TimedServer


def call(blocks, think=0, **more):
    return {"in": 16 * len(blocks) + 3, "out": 4, "hash_ids": blocks, "think_time": think} | more


def trace(*requests, **more):
    return {"block_size": 16, "requests": list(requests)} | more


def helper(*requests):
    return {"type": "subagent", "duration_ms": 30, "requests": list(requests)}


BRANCHING = trace(
    call([1, 2]),
    call([1, 2, 3], 0.02),
    helper(call([7, 8]), call([7, 8, 9], 0.01)),
    helper(call([7, 10])),
    call([1, 2, 3, 4], 0.05),
)


def workload(*traces, **keys):
    Path("traces").mkdir(exist_ok=True)
    for number, each in enumerate(traces):
        Path(f"traces/{number}.json").write_text(json.dumps(each, indent=number or None))
    dotted = {f"workload.{key}": value for key, value in keys.items()}
    suite = read_suite("serving", {"model": "tiny", "workload.dataset": "traces"} | dotted)
    return plan_scenarios(suite)[0][0].workload


def shared(one, other):
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))))


def test_sub_agents_branch_and_join_and_their_time_is_not_thought_twice():
    assert [(r.follows, r.pause) for r in workload(BRANCHING).requests] == [
        (None, None),
        (0, Pause(think_us=20_000)),
        (1, Pause()),
        (2, Pause(think_us=10_000)),
        (1, Pause()),
        (1, Pause(think_us=20_000, joins=(3, 4))),
    ]


@pytest.mark.parametrize(("scope", "across"), [("local", 0), ("global", 32)])
def test_hashes_are_shared_across_conversations_only_if_they_are_global(scope, across):
    each = trace(call([1, 2]), call([1, 2, 3]), hash_id_scope=scope)
    first, second, other, _ = (request.prompt for request in workload(each, each).requests)
    assert (shared(first, second), shared(first, other)) == (32, across)


@given(
    st.lists(st.lists(st.integers(0, 2), max_size=6), min_size=1, max_size=8),
    st.sampled_from([3, 6.4, 16]),
)
def test_prompts_share_just_what_their_hashes_do_at_any_scale(tiny, rows, size):
    maker = TracePrompts(tiny, seed=0)
    prompts = [maker.prompt(int(len(blocks) * size) + 2, blocks, size) for blocks in rows]
    note_reuse(requests := [Request(prompt=each, max_tokens=1, seed=0) for each in prompts])
    for place, request in enumerate(requests):
        due = [int(shared(rows[place], blocks) * size) for blocks in rows[:place]]
        found = [shared(request.prompt, other) for other in prompts[:place]]
        assert all(0 <= tokens - least <= 2 for tokens, least in zip(found, due, strict=True))
        assert request.reusable == max(due, default=0)


def test_a_scale_keeps_the_best_hit_rate_and_a_refusal_names_one_that_fits():
    long = trace(call([*range(600)]), call([*range(900)]))
    with pytest.raises(BadInput, match=r"1\.76 times") as refusal:
        workload(long)
    scale = float(re.findall(r"input_scale=([\d.]+)", str(refusal.value))[0])
    for each in (scale, 0.02):
        assert best_hit_rate(workload(long, input_scale=each)) == pytest.approx(40, abs=0.2)


def test_conversations_that_are_replayed_again_share_nothing_with_the_first():
    once, thrice = workload(BRANCHING), workload(BRANCHING, conversations=3)
    assert best_hit_rate(thrice) == best_hit_rate(once)
    assert (thrice.requests[-1].follows, thrice.requests[-1].pause.joins) == (13, (15, 16))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (json.dumps(BRANCHING)[:-9], "is cut short"),
        (json.dumps(trace({"in": "many", "out": 1})), "requests.0.in: Input should be"),
        ('{"name": "a manifest"}', "leave the file out"),
    ],
)
def test_a_damaged_trace_is_refused_by_name(text, words):
    workload(BRANCHING)
    Path("traces/other.json").write_text(text)
    with pytest.raises(BadInput, match=f"other.json.*{words}"):
        workload()


def test_a_workload_takes_no_more_memory_for_longer_contexts(tiny):
    def held(block_size):
        tracemalloc.start()
        made = workload(
            BRANCHING | {"block_size": block_size, "requests": turns(block_size)}, conversations=100
        )
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return size, made

    def turns(size):
        return [call([*range(count)]) | {"in": size * count} for count in range(1, 9)]

    (short, _), (long, made) = held(10), held(1000)
    assert long < 1.5 * short
    assert (made.is_too_long_to_judge, len(excerpts.of_workload(made).requests)) == (True, 16)


def replay(command, *flags):
    write_rows("mine.jsonl", [BRANCHING])
    return invoke(
        *command.split(), "--model=tiny", "--dataset=mine.jsonl", "--output=r.json", *flags
    )


@pytest.mark.plots
def test_an_engine_with_room_hits_all_that_its_blocks_allow():
    flags = ("--target=builtin,block_size=16", "--conversations=6", "--max-concurrency=2")
    assert replay("run serving", *flags).exit_code == 0
    [figures] = stored().summary.conversations
    assert figures.cache_hit_rate == pytest.approx(figures.best_in_blocks, abs=6)
    assert [(band.first, band.last, band.requests) for band in figures.ttft_by_turn] == [
        (1, 1, 6),
        (2, 2, 6),
        (3, 4, 24),
    ]
    assert "Without ramp-up and drain" in Path("r.md").read_text()
    assert Path("r.png").stat().st_size > 5000


def test_a_server_gets_no_turn_before_its_think_time_is_over():
    with TimedServer() as server:
        replay("run serving", f"--target={server.target}", "--set=measure.warmup_tokens=0")
    first, second, *helpers, last = server.requests
    assert [len(body["prompt"]) for body in (first, second, last)] == [35, 51, 67]
    assert second["at"] - first["ended"] > 0.019
    assert last["at"] - max(body["ended"] for body in helpers) > 0.019
    assert "not told" in Path("r.md").read_text()


def test_the_search_finds_how_many_conversations_meet_the_targets():
    write_rows("mine.jsonl", [trace(call([1]), call([1, 2]), call([1, 2, 3]))])
    flags = ("--model=tiny", "--dataset=mine.jsonl", "--goodput=ttft:99999")
    with TimedServer() as server:
        done = invoke(
            "run", "serving", *flags, f"--target={server.target}", "--set=capacity.tries=3"
        )
    assert "at least 4 conversations at once" in done.stdout
    assert server.most_in_flight == 4


@given(st.integers(0, 300), st.integers(1, 64))
def test_a_search_ends_within_a_tenth_of_the_most_that_fit(most, count):
    tried = []
    while count:
        tried.append(RateTried(rate=count, requests=1, good_share=0, met=count <= most))
        count = next_count(tried)
    assert most / 1.1 <= max((step.rate for step in tried if step.met), default=0) <= most


def on_paper(*exchanges):
    """Each has the place that it follows, and the seconds of its arrival and of its two tokens."""
    requests = [Request(prompt=[1], max_tokens=2, seed=0, follows=each[0]) for each in exchanges]
    outputs = [
        Output(token_ids=[], arrival_us=at * 10**6, times_us=[t * 10**6 for t in times])
        for _, at, *times in exchanges
    ]
    terms = {"case": "", "target": "", "launch": 0, "round": 0, "counters": {}, "metrics": {}}
    return Trial(**terms, duration_s=99, outputs=outputs), Workload.of(requests, dataset="")


def test_a_wait_holds_no_think_time_and_counts_sub_agents_once():
    metrics = conversation_metrics(*on_paper((None, 0, 1, 2), (0, 5, 6, 8), (0, 5, 7, 9)))
    assert metrics == pytest.approx({"conversation_wait_s": 6, "median_conversation_s": 9})


def test_the_steady_state_leaves_out_the_cold_start_and_the_drain():
    opening = [(None, 0, 9, 10), (None, 0, 8, 14), (0, 10, 12, 13)]
    state = steady_state(*on_paper(*opening, (None, 13, 15, 16), (3, 16, 17, 18)), {"ttft": 1500})
    assert (state.from_s, state.to_s, state.requests) == (9, 14, 2)
    assert (state.metrics["median_ttft_ms"], state.metrics["goodput_share"]) == (2000, 0)
    assert steady_state(*on_paper(*opening[:2]), {}) is None


@pytest.mark.usefixtures("_few_steps_suffice")
def test_a_comparison_pairs_conversations_and_gates_their_wait_and_the_cache():
    sides = ("--baseline=builtin", "--candidate=builtin,enable_prefix_caching=false")
    done = replay("compare", *sides, *UNJUDGED, "--time-scale=0", "--budget=1s", "--margin=50%")
    owed = {each.name: each.state for each in stored().summary.obligations}
    assert (done.exit_code, owed["cache_hit_rate"], "conversation_wait_s" in owed) == (
        1,
        "broken",
        True,
    )
    assert "Of 1 paired conversation" in done.stdout


@pytest.mark.engine
def test_a_fault_is_found_in_a_sample_of_a_trace_that_is_too_long_to_judge(monkeypatch):
    monkeypatch.setattr("abreast.results.workload._MOST_JUDGED", 1000)
    long = (call([*range(start, start + 100)]) | {"out": 16} for start in (0, 100))
    write_rows("mine.jsonl", [trace(call([1]), *long)])
    sides = ("--baseline=builtin", "--candidate=builtin,fault=attention-forgets-beyond-512")
    flags = ("--model=tiny", "--dataset=mine.jsonl", "--budget=1ms", "--set=checks.only=[]")
    done = invoke("compare", *sides, *flags, "--output=r.json")
    [failure] = stored().summary.failures
    assert (done.exit_code, failure.detail.endswith("numbered from 0 here: 1, 2)")) == (1, True)
    assert [len(probe.prompt) for probe in failure.evidence.probes] == [1603, 1603]
