import json
import shutil
from pathlib import Path

import pytest

from abreast.model.tokenizer import Tokenizer
from abreast.plan.scenarios import plan_scenarios, read_suite
from abreast.workload.description import describe
from support import invoke, stored, write_rows
from timed_server import TimedServer

TOOLS = [{"type": "function", "function": {"name": "tide", "parameters": {"type": "object"}}}]
CALL = {"id": "1", "type": "function", "function": {"name": "tide", "arguments": '{"port": 3}'}}
CALLED = [
    {"role": "user", "content": "When is high water?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": "At noon."},
]
BODIES = [
    {"prompt": "A gull", "max_tokens": 3, "temperature": 0.7, "top_k": -1, "seed": 11, "n": 2},
    {"prompt": "A list", "max_tokens": 4, "response_format": {"type": "json_object"}},
    {"messages": CALLED, "max_completion_tokens": 5, "tools": TOOLS, "tool_choice": "auto"},
]


def replay(*targets, rows=BODIES, flags=()):
    write_rows("log.jsonl", rows)
    quick = ("--repeats=1", "--set=measure.warmup_tokens=0", "--output=r.json", *flags)
    sides = (f"--target={target}" for target in targets)
    return invoke("run", "throughput", "--model=tiny", "--dataset=log.jsonl", *sides, *quick)


def planned(rows, suite="throughput", **keys):
    write_rows("log.jsonl", rows)
    [case], warnings = plan_scenarios(
        read_suite(suite, {"model": "tiny", "workload.dataset": "log.jsonl"} | keys)
    )
    return case, " ".join(warnings)


def test_a_server_gets_each_requests_own_length_sampling_format_and_tools():
    with TimedServer() as server:
        done = replay(server.target)
    assert done.exit_code == 0
    sampled, formatted, called = sorted(server.requests, key=lambda body: body["max_tokens"])
    assert (sampled["max_tokens"], sampled["temperature"], sampled["seed"]) == (3, 0.7, 11)
    assert (sampled["prompt"], sampled["n"]) == ("A gull", 2)
    assert (formatted["temperature"], formatted["response_format"]) == (0, {"type": "json_object"})
    assert (called["messages"], called["tools"], called["tool_choice"]) == (CALLED, TOOLS, "auto")
    paths = [first.split()[1] for first, _ in server.heads if first.startswith("POST")]
    assert sorted(paths) == ["/v1/chat/completions", "/v1/completions", "/v1/completions"]


def test_what_an_engine_cannot_honour_is_refused_until_it_is_dropped():
    done = replay("fake")
    assert (done.exit_code, "pass --drop n --drop response_format." in done.stderr) == (2, True)
    replay("fake", flags=["--drop=n", "--drop=response_format"])
    assert sorted(output.count for output in stored().trials[0].outputs) == [3, 4, 5]


def test_a_server_gets_token_ids_if_bodies_are_not_wanted():
    with TimedServer() as server:
        replay(server.target, rows=BODIES[:1], flags=["--set=workload.as_logged=false"])
    assert [type(token) for token in server.requests[0]["prompt"]][:1] == [int]


def test_sides_that_would_do_different_work_are_refused():
    with TimedServer() as server:
        done = replay("fake", server.target, flags=["--set=measure.turns=true"])
    assert (done.exit_code, "--drop response_format" in done.stderr) == (2, True)


def test_an_engine_gets_tools_and_calls_through_the_chat_template(tiny):
    folder = shutil.copytree(tiny.folder, "model")
    Path(folder, "chat_template.jinja").write_text(
        "{{ tools[0].function.name if tools }} "
        "{{ messages[1].tool_calls[0].function.arguments.port }}"
    )
    case, warnings = planned(BODIES[2:], model=folder)
    assert Tokenizer(case.checkpoint).decode(case.workload.requests[0].prompt) == "tide 3"
    assert "leaves tools out" not in warnings
    assert "leaves tools out" in planned(BODIES[2:])[1]


def test_timed_prompts_are_replayed_in_order_whatever_load_the_suite_has():
    rows = [
        {"created": at, "prompt": "x" * n, "max_tokens": n} for at, n in ((7, 2), (5, 1), (9, 3))
    ]
    case, warnings = planned(rows, "serving", **{"workload.num_prompts": 2})
    assert [(r.at_us, r.max_tokens) for r in case.workload.requests] == [(0, 1), (2_000_000, 2)]
    assert case.settings.workload.concurrency is None
    assert "read as seconds" in warnings
    assert "left unused: created" in planned(rows, **{"workload.time_scale": 0})[1]


@pytest.mark.parametrize("setting", [{"top_p": 0}, {"temperature": "warm"}, {"min_p": 2}])
def test_a_row_with_an_impossible_setting_is_counted(setting):
    facts = describe(write_rows("log.jsonl", [{"prompt": "a"}, {"prompt": "b"} | setting]))
    assert next(iter(setting)) in json.dumps(facts["reasons"])


@pytest.mark.engine
def test_vllm_runs_a_request_log_to_each_rows_length(vllm_target):
    done = replay(vllm_target, rows=[*BODIES, BODIES[1] | {"max_tokens": 40}])
    assert (done.exit_code, "cannot be asked" in done.stderr) == (0, False)
    assert sorted(output.count for output in stored().trials[0].outputs) == [3, 4, 5, 40]
    assert stored().trials[0].counters["further_tokens"] == 3


def test_a_category_stays_text_in_csv_and_mentions_nobody():
    rows = [{"prompt": "a", "max_tokens": 2, "category": c} for c in ("@ada \x1b[2J", "b")]
    replay("fake", rows=rows, flags=["--set=workload.category=each"])
    assert "category=@ada \\x1b[2J" in invoke("report", "r.json", "--format=csv").stdout
    assert "@\u2060ada" in (report := Path("r.md").read_text())
    assert "@ada" not in report
