import gzip
import hashlib
import json
from pathlib import Path

import pandas
import pytest

from abreast.plan.scenarios import plan_scenarios, read_suite
from abreast.worker.arrivals import Pause
from abreast.worker.engine import Logged, Request
from abreast.worker.http.connection import Transfer
from abreast.worker.http.logged import body_of
from abreast.worker.http.reply import read_reply
from abreast.workload.dataset import Dataset
from abreast.workload.description import describe
from support import all_written, invoke, stored, write_rows
from timed_server import TimedServer

ASKED = [{"role": "user", "content": "Which ferry leaves first?"}]
AGAIN = [*ASKED, {"role": "assistant", "content": "The red one."}, *ASKED]
SEEN = [
    {"type": "text", "text": "A buoy?"},
    {"type": "image_url", "image_url": {"url": "data:;base64,AA=="}},
]
# When each came, its session, its body, and its outcome.
TRAFFIC = [
    (0.0, "a", {"model": "big", "messages": ASKED, "max_tokens": 90, "colour": "red"}, 20, {}),
    (0.01, "b", {"model": "sql", "prompt": "SELECT", "n": 2, "stop": [";"]}, 6, {}),
    (0.02, "a", {"model": "big", "messages": AGAIN, "cache_salt": "x", "priority": 2}, 4, {}),
    (0.03, "c", {"model": "big", "messages": ASKED, "max_tokens": 500}, 5, {"status": 499}),
    (0.04, "d", {"model": "big", "messages": [{"role": "user", "content": SEEN}]}, 2, {}),
    (0.05, "e", {"model": "big", "messages": ASKED, "stream": False}, 3, {}),
]
ADDED = {
    "stream",
    "stream_options",
    "seed",
    "ignore_eos",
    "max_tokens",
    "path",
    "at",
    "ended",
    "sent",
}


def flat(at, session, body, tokens, outcome):
    noted = {"timestamp": 1.8e9 + at, "session_id": session, "api_key": "sk-hush"}
    return noted | body | {"status": 200, "usage": {"completion_tokens": tokens}} | outcome


def nested(at, session, body, tokens, outcome):
    response = {"status": 200, "usage": {"completion_tokens": tokens}} | outcome
    noted = {"timestamp": 1.8e9 + at, "session_id": session, "region": "north"}
    return noted | {"request": body | {"api_key": "sk-hush"}, "response": response}


def as_text(*row):
    return {k: json.dumps(v) if isinstance(v, dict) else v for k, v in nested(*row).items()}


def replay(target, rows, *flags):
    write_rows("mine.jsonl", rows)
    quick = ("--model=tiny", "--set=measure.warmup_tokens=0", "--output=r.json", *flags)
    return invoke("run", "serving", "--dataset=mine.jsonl", f"--target={target}", *quick)


def requests_of(rows, **keys):
    write_rows("mine.jsonl", rows)
    dotted = {f"workload.{key}": value for key, value in keys.items()}
    suite = read_suite("serving", {"model": "tiny", "workload.dataset": "mine.jsonl"} | dotted)
    return plan_scenarios(suite)[0][0].workload.requests


@pytest.mark.parametrize("layout", [flat, nested, as_text])
def test_a_log_arrives_as_it_was_logged(layout):
    with TimedServer(itl=0.01) as server:
        assert replay(server.target, [layout(*row) for row in TRAFFIC]).exit_code == 0
    *others, second_turn = server.requests
    got = [*others[:2], second_turn, *others[2:]]
    for body, (*_, logged, _, _) in zip(got, TRAFFIC, strict=True):
        assert {k: v for k, v in body.items() if k not in ADDED} == {
            k: v for k, v in logged.items() if k not in ADDED
        }
    assert [body["max_tokens"] for body in got] == [20, 3, 4, 500, 2, 3]
    assert [body["path"] for body in got[:2]] == ["/v1/chat/completions", "/v1/completions"]
    assert (second_turn["at"] > got[0]["ended"], got[5]["stream"]) == (True, False)
    assert 5 <= got[3]["sent"] < 500
    [trial] = stored().trials
    assert [output.count for output in trial.outputs] == [20, 3, 4, 5, 2, 3]
    assert trial.metrics["output_throughput"] * trial.duration_s == pytest.approx(40)
    assert "sk-hush" not in all_written()


def test_a_request_that_was_cancelled_before_any_token_is_cancelled_by_the_clock():
    row = flat(0, "a", {"messages": ASKED, "max_tokens": 900}, 0, {"cancelled_after_ms": 30})
    with TimedServer(itl=0.05) as server:
        done = replay(server.target, [row, flat(*TRAFFIC[5])])
    assert (done.exit_code, stored().summary.loads[0].failures) == (0, {})
    assert server.requests[0].get("sent", 0) < 900
    assert "--drop cancellation" in replay("fake", [row]).stderr


def test_later_passes_begin_otherwise_so_that_no_cache_has_seen_them():
    with TimedServer() as server:
        replay(server.target, [flat(*TRAFFIC[4])], "--repeats=3")
    passes = [body["messages"][0]["content"] for body in server.requests]
    assert passes[0] == SEEN
    assert [len(set(map(str, parts))) for parts in zip(*passes, strict=True)] == [3, 3]


def test_vllm_keeps_tenants_apart_and_is_asked_for_the_model_that_it_has():
    with TimedServer(owner="vllm") as server:
        replay(server.target, [flat(*TRAFFIC[2])], "--repeats=2")
    first, second = server.requests
    assert (first["model"], first["cache_salt"], second["cache_salt"][:2]) == ("timed", "x", "x-")


def test_a_field_that_a_server_refuses_is_named_with_the_flag_that_drops_it():
    rows = [flat(*row) for row in TRAFFIC]
    with TimedServer(refuses="colour") as server:
        done = replay(server.target, rows)
        assert (done.exit_code, "--drop colour" in done.stderr) == (2, True)
        assert replay(server.target, rows, "--drop=colour").exit_code == 0


def test_a_field_that_a_server_would_ignore_is_refused_before_any_request():
    with TimedServer(owner="llamacpp") as server:
        done = replay(server.target, [flat(*row) for row in TRAFFIC])
    assert "pass --drop cache_salt --drop model --drop priority." in done.stderr
    assert (done.exit_code, server.requests) == (2, [])


def test_an_engine_does_the_logged_work_once_what_needs_a_server_is_dropped():
    rows = [flat(*row) for row in TRAFFIC]
    drops = ["--drop=cache_salt", "--drop=images", "--drop=model", "--drop=priority"]
    assert " ".join(drops).replace("=", " ") in replay("builtin", rows).stderr
    done = replay("builtin", rows, *drops)
    [trial] = stored().trials
    assert [output.count for output in trial.outputs] == [20, 3, 4, 5, 2, 3]
    assert (trial.counters["further_tokens"], trial.counters["aborts"]) == (3, 1)
    assert trial.outputs[2].arrival_us >= trial.outputs[0].times_us[-1]
    assert "left unused on builtin: colour." in done.stderr


def test_a_clients_request_samples_as_a_server_would_and_a_bare_prompt_as_the_suite():
    named, bare = requests_of([flat(*TRAFFIC[0]), flat(1, "b", {"messages": ASKED}, 2, {})])
    assert (named.sampling, bare.sampling) == ({"temperature": 1.0}, {})


def test_failed_requests_are_counted_and_a_dataset_that_names_a_model_is_no_log():
    rows = [flat(*TRAFFIC[0]), flat(*TRAFFIC[0]) | {"status": 429}]
    assert describe(write_rows("a", rows))["reasons"] == {"it had failed when it was logged": 1}
    assert requests_of([{"model": "teacher", "messages": ASKED}])[0].logged is None


def test_a_log_reads_the_same_however_it_was_saved():
    rows = [flat(*row) for row in (TRAFFIC[0], TRAFFIC[3])]
    Path("b.gz").write_bytes(gzip.compress(json.dumps(rows, indent=1).encode("utf-16")))
    pandas.DataFrame(rows).to_parquet("c.parquet")
    exported = [
        dict(reversed(row.items())) | {"max_tokens": str(row["max_tokens"])} for row in rows
    ]
    files = (write_rows("a", rows), Path("b.gz"), Path("c.parquet"), write_rows("d", exported))
    bodies = [[json.loads(p.logged.body) for _, p in Dataset(file).prompts()] for file in files]
    assert bodies == [bodies[0]] * len(files)
    assert len({describe(file)["digest"] for file in files}) == 1


def turn(at, session, took_ms=None, parent=None):
    noted = {"session_id": session, "latency_ms": took_ms, "parent_session_id": parent}
    return {"timestamp": 1.8e9 + at, "messages": ASKED} | noted


def test_turns_think_overlap_branch_and_join_as_their_times_show():
    rows = [turn(0.5, "a", 1000), turn(2, "x", 3000, "a"), turn(2.5, "y", 1000, "a")]
    rows += [turn(7, "a", 2000), turn(8, "a"), turn(20, "a")]
    assert [(r.follows, r.pause) for r in requests_of(rows)] == [
        (None, None),
        (0, Pause(think_us=500_000)),
        (0, Pause(think_us=1_000_000)),
        (2, Pause(think_us=2_000_000, joins=(0, 1))),
        (3, Pause(gap_us=1_000_000, overlaps=True)),
        (4, Pause(gap_us=12_000_000, joins=(3,))),
    ]


def test_idle_time_is_compressed_and_the_report_says_by_how_much():
    rows = [turn(0.5, "a", 500), turn(601, "a"), turn(3600, "b")]
    with TimedServer() as server:
        replay(server.target, rows, "--max-idle=50ms", "--output-len=2")
    assert [r.at_us for r in stored().main.workload.requests] == [0, None, 50_000]
    assert "whose 600.0 s between turns are replayed as 0.1 s" in Path("r.md").read_text()


def test_load_is_set_in_conversations():
    rows = [turn(at, session) for at, session in enumerate("abcabc")]
    requests = requests_of(rows, conversations=2, concurrency=1)
    assert [(r.row, r.at_us, r.follows) for r in requests] == [
        (1, None, None),
        (2, None, None),
        (4, None, 0),
        (5, None, 1),
    ]
    assert (
        "has 3 of the 4 conversations"
        in replay("fake", rows, "--conversations=4", "--time-scale=0").stderr
    )
    at_a_rate = requests_of(rows, request_rate=2, burstiness="inf")
    assert [r.at_us for r in at_a_rate] == [500_000, 1_000_000, 1_500_000, None, None, None]


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("https://elsewhere.invalid/openai/deployments/x/chat/completions?v=1", "chat/completions"),
        ("POST /v1/messages HTTP/1.1", "messages"),
        ("/v1/messages/count_tokens", "messages/count_tokens"),
        ("/v1/../sleep", "chat/completions"),
    ],
)
def test_only_the_endpoint_of_a_logged_url_is_used(url, path):
    [request] = requests_of([{"url": url, "body": {"messages": ASKED}}])
    assert request.logged.path == path


def test_each_endpoint_is_held_to_its_length_in_its_own_words():
    def sent(path, body):
        request = Request(id=0, prompt=[], max_tokens=7, logged=Logged(path, json.dumps(body)))
        return body_of(request, {"max_tokens": 7, "ignore_eos": True, "stream": True}, None)

    held = {"ignore_eos": True, "stream": True}
    assert sent("responses", {"input": "a"}) == {"input": "a", "max_output_tokens": 7} | held
    assert sent("messages", {"max_tokens": 99}) == {"max_tokens": 7, "stream": True}
    chat = sent("chat/completions", {"max_completion_tokens": 99, "min_tokens": 50})
    assert chat == {"max_completion_tokens": 7, "min_tokens": 7} | held
    assert sent("/tokenize", {"prompt": "a"}) == {"prompt": "a"}


@pytest.mark.parametrize(
    ("path", "events"),
    [
        (
            "responses",
            [
                {"type": "response.created", "response": {"status": "in_progress", "output": []}},
                {"type": "response.output_text.delta", "delta": "Hi"},
                {"type": "response.output_item.done", "item": {"status": "completed"}},
                {"response": {"status": "incomplete", "output": [], "usage": {"output_tokens": 2}}},
            ],
        ),
        (
            "messages",
            [
                {"type": "message_start", "message": {}},
                {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "Hi"}},
                {"type": "content_block_stop"},
                {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 2}},
            ],
        ),
    ],
)
def test_the_other_protocols_streams_are_read_and_fail_if_cut_short(path, events):
    def read(events):
        reads = [(at, b"data: %s\n\n" % json.dumps(e).encode()) for at, e in enumerate(events)]
        request = Request(id=0, prompt=[], max_tokens=2, logged=Logged(path, "{}"))
        return read_reply(Transfer(b"", print, status=200, reads=reads), request, None)

    whole = read(events)
    assert (whole.totals, whole.samples[0].pieces, whole.failure) == ([2], ["Hi"], None)
    assert read(events[:-1]).failure == "stream cut short"


def test_a_shared_result_has_none_of_a_logs_text():
    with TimedServer() as server:
        replay(server.target, [flat(*row) for row in TRAFFIC])
    invoke("share", "r.json", "--output=out/r.json")
    assert "ferry" in Path("r.json").read_text()
    assert not any(text in all_written("out") for text in ("ferry", "SELECT", '";"'))


def test_a_clients_extra_body_is_unpacked_and_a_misspelt_drop_is_noticed():
    row = {"request": {"messages": ASKED, "extra_body": {"top_k": 5}}}
    [request] = requests_of([row])
    assert json.loads(request.logged.body) == {"messages": ASKED, "top_k": 5}
    assert "field topk1, which" in invoke("dataset", "mine.jsonl", "--drop=topk1").stdout


@pytest.mark.engine
def test_vllms_server_takes_each_endpoint_of_the_shipped_log(vllm_target):
    options = "enable_auto_tool_choice=true,tool_call_parser=hermes,enable_scale_out=true"
    target = f"--target={vllm_target.replace('vllm', 'vllm-serve', 1)},{options}"
    flags = ("--model=tiny", "--dataset=endpoints", "--max-concurrency=1", "--output=r.json")
    assert invoke("run", "serving", target, *flags).exit_code == 0
    [trial], workload = stored().trials, stored().main.workload
    assert (trial.failed_of_all, trial.wrong_length(workload)) == ((0, 16), None)


def test_a_log_needs_no_tokenizer_to_go_to_a_server():
    write_rows("mine.jsonl", [flat(*row) for row in TRAFFIC])
    with TimedServer() as server:
        done = invoke("run", "serving", "--dataset=mine.jsonl", f"--target={server.target}")
    assert (done.exit_code, "lengths of its prompts are estimated" in done.stderr) == (0, True)


def test_a_table_and_a_log_of_the_same_requests_share_their_released_digest():
    Path("a.csv").write_text("prompt,max_tokens,temperature\nHi,3,0.5\n")
    log = write_rows("b", [{"model": "m", "prompt": "Hi", "max_tokens": 3, "temperature": 0.5}])
    released = hashlib.sha256(b'["Hi", null, 3, null, {"temperature": 0.5}, null]').hexdigest()
    assert describe(Path("a.csv"))["digest"] == describe(log)["digest"] == released
