import json
import ssl
from pathlib import Path

import pytest
import trustme

from abreast.worker.engine import BadOption, Request, Setup
from abreast.worker.http.address import Address
from abreast.worker.http.dialects import DIALECTS, dialect_of
from abreast.worker.http.prompts import conversation
from support import SMALL, invoke, stored
from timed_server import TimedServer

STREAM = {"max_tokens": 4, "stream": True, "stream_options": {"include_usage": True}}
IDS = {"return_token_ids": True}


def fields(name, chat=False, pages=None, **settings):
    with TimedServer(pages=pages or {}) as server:
        dialect = DIALECTS[name](Address.of(server.url), Setup(".", 0, 1, 9, 9, False, 1))
    return dialect.fields(Request(id=0, prompt=[5], max_tokens=4, **settings), chat, salt=7)


def serve(target, *flags):
    quick = ("--max-concurrency=2", "--set=measure.warmup_tokens=0")
    return invoke("run", "serving", f"--target={target}", *SMALL, *quick, *flags)


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("generic", {"ignore_eos": True}),
        ("vllm", {"ignore_eos": True, "cache_salt": "abreast-7", **IDS}),
        ("sglang", {"ignore_eos": True, "return_spec_tokens_details": True, **IDS}),
        ("llamacpp", {"ignore_eos": True, "cache_prompt": False}),
        ("ollama", {}),
    ],
)
def test_no_field_is_sent_at_its_default(name, more):
    assert fields(name) == STREAM | {"temperature": 0} | more


def test_steering_structures_and_extra_parameters_are_sent_as_the_server_names_them():
    steered = {"logit_bias": [[7, 1.5]], "allowed_token_ids": [3], "bad_words": ["no"]}
    sent = fields("vllm", **steered, choice=["a"], extra='{"priority": 2}')
    own = {"logit_bias": {"7": 1.5}, "structured_outputs": {"choice": ["a"]}, "priority": 2}
    assert sent.items() >= (steered | own).items()


def test_a_field_is_sent_where_the_server_has_another_default():
    assert "top_k" not in fields("vllm", temperature=1.0)
    assert fields("llamacpp", temperature=1.0).items() >= {"top_k": 0, "min_p": 0}.items()
    properties = {"default_generation_settings": {"params": {"repeat_penalty": 1.1, "top_k": 0}}}
    told = fields("llamacpp", pages={"/props": properties}, temperature=1.0)
    assert (told["repeat_penalty"], "top_k" in told) == (1, False)
    Path("generation_config.json").write_text('{"top_k": 20, "repetition_penalty": 1.05}')
    assert fields("vllm")["repetition_penalty"] == 1
    assert [fields(name, temperature=1.0)["top_k"] for name in ("vllm", "sglang")] == [0, -1]


def test_what_a_server_would_refuse_or_ignore_is_not_sent():
    assert "return_token_ids" not in fields("sglang", chat=True)
    assert fields("llamacpp", json_schema="{}")["json_schema"] == {}
    with pytest.raises(BadOption, match="Modelfile"):
        fields("ollama", temperature=1.0, top_k=5)


def test_ollama_is_known_under_any_namespace_and_gets_text():
    with TimedServer(owner="someone", pages={"/api/version": {"version": "0.24.0"}}) as server:
        assert dialect_of(Address.of(server.url), {"owned_by": "sglang"}) == "sglang"
        assert serve(server.target).exit_code == 0
    assert {(type(body["prompt"]), "ignore_eos" in body) for body in server.requests} == {
        (str, False)
    }
    assert stored().launches[0].version == "0.24.0"


def test_what_vllm_counts_is_read_for_each_trial():
    def metrics():
        n = len(server.requests) + 10
        return f"""\
# TYPE vllm:num_preemptions_total counter
vllm:num_preemptions_total{{engine="0"}} {n}.0
vllm:num_preemptions_total{{engine="1"}} {n}.0
vllm:spec_decode_num_drafts_total {2 * n}
vllm:spec_decode_num_accepted_tokens_total {3 * n}
vllm:spec_decode_num_accepted_tokens_per_pos_total{{position="0"}} {n}
vllm:cache_config_info{{block_size="16",kv_cache_size_tokens="4096"}} 1.0
"""

    pages = {"/metrics": metrics, "/version": {"version": "0.32.0"}}
    with TimedServer(owner="vllm", pages=pages) as server:
        done = serve(server.target)
    [trial], [launch] = stored().trials, stored().launches
    assert (launch.version, launch.kv_capacity_tokens) == ("0.32.0", 4096)
    assert (trial.counters["accepted_at_1"], trial.metrics["mean_accepted_length"]) == (3, 2.5)
    assert "up to 6 preemptions" in done.stderr
    assert not trial.metrics.keys() & {"startup_s", "peak_memory_mib"}  # it was not ours to start


def test_a_query_is_kept_a_private_authority_is_taken_and_chunks_are_noted():
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path("ca.pem")
    with TimedServer(tls=tls, chunk=2) as server:
        refused = serve(server.target)
        assert (refused.exit_code, "ca=FILE" in refused.stderr) == (3, True)
        assert serve(f"{server.target}?api-version=1,ca=ca.pem").exit_code == 0
    assert {first.split()[1].partition("?")[2] for first, _ in server.heads} == {"api-version=1"}
    assert {fields["accept-encoding"] for _, fields in server.heads} == {"identity"}
    assert "between chunks of 2 tokens" in Path("r.md").read_text()


def test_a_chat_and_a_tool_go_to_the_chat_endpoint():
    assert [role for role, _ in conversation("abcdef", 2)] == ["user", "assistant", "user"]
    tool = json.dumps('{"type": "object"}')
    with TimedServer() as server:
        serve(server.target, "--set=sampling.chat_messages=3", f"--set=sampling.tool={tool}")
    assert {(len(b["messages"]), b["tool_choice"]) for b in server.requests} == {(3, "required")}


@pytest.mark.parametrize("fault", ["endless", "one line"])
def test_a_response_without_end_fails_its_own_request(fault):
    with TimedServer(fault=fault, every=3) as server:
        serve(server.target)
    errors = [output.error for output in stored().trials[0].outputs]
    assert errors == [None, None, "response far longer than asked"]
