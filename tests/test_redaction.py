import json
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast import redaction
from abreast.redaction import HIDDEN, hidden, hidden_in_data, learn_secrets, may_hold_secrets
from support import ROOT, SMALL, UNJUDGED, invoke, journal, stored

WAYS = [
    "command='env VLLM_API_KEY={} vllm serve'",
    "command='vllm serve --api-key {} --port 1'",
    'command=["vllm","--hf-token","{}"]',
    "command='curl -H \"Authorization: Bearer {}\"'",
    "url=http://127.0.0.1:1/v1?a=b&key={}",
    "url=http://user:{}@127.0.0.1:1",
    "body.api-key={}",
    'body={{"apiKey":"{}"}}',
    'body.extra_headers.Authorization="Bearer {}"',
    "env.AZURE_OPENAI_KEY={}",
    "env.HTTPS_PROXY=http://me:{}@127.0.0.1:1",
]


@pytest.fixture(autouse=True)
def _nothing_known(monkeypatch):
    monkeypatch.setattr(redaction, "_known", set())


def all_written(done):
    files = (path for path in Path().rglob("*") if path.is_file() and path.name != "journal")
    return done.output + "".join(path.read_text(errors="replace") for path in files)


@pytest.mark.parametrize("spelling", ["hntr{}x", "sk_Made*up<{}>Key", "90210{}555"])
def test_no_secret_is_written_or_printed_and_each_reaches_the_engine(spelling):
    keys = [spelling.format(n) for n in range(len(WAYS))]
    targets = [f"fake,journal=journal,{w.format(k)}" for w, k in zip(WAYS, keys, strict=True)]
    done = invoke("run", *SMALL, "--repeats=1", *(f"--target={t}" for t in targets), "--json")
    assert done.exit_code == 0
    for format in ("html", "csv", "junit", "vllm-bench"):
        invoke("report", "r.json", f"--format={format}", f"--output=report.{format}")
    written = all_written(done).replace("\\", "")
    assert [key for key in keys if key in written] == []
    assert len({target.name for target in stored().targets}) == len(WAYS)
    assert keys[9] in [entry["variables"].get("AZURE_OPENAI_KEY") for entry in journal("start")]


def test_a_suites_secret_stays_out_of_a_gate_and_of_a_servers_log():
    script = f"env | grep _KEY; exec {sys.executable} {ROOT}/tests/timed_server.py {{port}}"
    command = ["env", "VLLM_API_KEY=madeUp-4711", "sh", "-c", script]
    Path("s.toml").write_text(f"[options.openai]\ncommand = {json.dumps(command)}")
    sides = ("--baseline=openai", "--candidate=openai", "--budget=1ms")
    done = invoke("compare", "s.toml", *sides, *SMALL, *UNJUDGED)
    Path("s.toml").unlink()
    assert stored().trials
    assert f"VLLM_API_KEY={HIDDEN}" in Path("r.logs/0-openai.log").read_text()
    assert "madeUp-4711" not in all_written(done)


def test_what_is_no_secret_is_left_alone(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "default")
    options = "vllm,max_num_batched_tokens=123456,eos_token=2,pad_token=<pad>,tokenizer=gpt2-large"
    learn_secrets([options, {"description": "the first token latency", "url": "http://a:80/v1"}])
    data = {"case": "default", "text": f"api_key=abcd1234 {options} token latency http://a:80/v1"}
    assert hidden_in_data(data) == data
    assert hidden("OPENAI_API_KEY=default") == f"OPENAI_API_KEY={HIDDEN}"


@given(st.text(st.characters(codec="utf-8"), min_size=1).map("k{}y".format))
def test_any_value_of_a_secret_name_is_hidden(secret):
    learn_secrets(data := {"env": {"HF_TOKEN": secret}})
    assert may_hold_secrets(json.dumps(data, ensure_ascii=False))
    assert hidden_in_data(data) == {"env": {"HF_TOKEN": HIDDEN}}
