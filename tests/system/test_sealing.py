import json
import os
import pickle
import shlex
import string
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.errors import BadInput
from abreast.private.vault import HIDDEN, SECRETS, Secret, hidden
from abreast.system import sealing
from abreast.system.dotted import parse_value
from abreast.system.logs import LogPipe
from abreast.system.sealing import opened, sealed_script, sealed_settings, sealed_target
from abreast.targets.serve_args import read_serve_args
from abreast.targets.syntax import parse_targets
from abreast.worker.registry import spec_of

KEY = "madeUp4711x"
AWKWARD = st.text(string.printable + "é\u201c", max_size=12).map(f"k{{}}{KEY}".format)


@pytest.mark.parametrize(
    "script",
    [
        "serve --api-key first {} --port 1",
        "serve --api-key={}",
        "serve --api-key -{}",
        "serve --api-key \\\n  {}",
        "serve --api-key \u201ca {}\u201d",
        "serve --password 'a,{}'",
        "serve -hft {}",
        "# --api-key {}\nserve",
        "docker run -e anything={} image",
        "ANYTHING='a b {}' serve",
        "proxy -H 'Cookie: a=b; c={}'",
        "proxy --header X-Anything:{}",
        "curl -u me:{} there",
        "sh -c 'ANYTHING={} exec serve'",
        'sh -c "proxy -H \\"X-Anything: {}\\" && serve"',
        """serve --kv-transfer-config '{{"extra": {{"apiKey": "{}"}}}}'""",
        """serve --config {{"env":{{"ANYTHING":"{}"}}}}""",
        "pip install --index-url https://me:{}@127.0.0.1/simple .",
        "serve --upstream 'http://127.0.0.1/?anything={}&b=1'",
    ],
)
def test_a_commands_private_words_are_sealed_and_open_to_what_was_typed(script):
    safe = sealed_script(typed := script.format(KEY))
    assert KEY not in safe + hidden(typed)
    assert (opened(safe), sealed_script(safe)) == (typed, safe)


@given(st.text(string.printable))
def test_any_script_opens_to_what_was_typed(tail):
    assert opened(sealed_script(script := f"A={tail} b --api-key {tail}")) == script


@given(AWKWARD)
def test_any_value_reaches_its_option_whole_and_is_in_no_text(value):
    [target] = parse_targets([f"fake,env.X={json.dumps(value)},body.headers.Y={json.dumps(value)}"])
    assert opened(target.options) == {"env.X": value, "body.headers.Y": value}
    assert KEY not in repr(target) + hidden(f"{value} {value!r} {json.dumps(value)}")
    assert parse_targets([target.text]) == [target]
    line = sealed_script(shlex.join([f"X={(plain := value.replace('“', ''))}", "serve"]))
    options = read_serve_args(line, spec_of("vllm-serve"))
    assert KEY not in line + repr(options)
    assert opened(options) == {"env.X": plain}


@pytest.mark.parametrize(
    "text",
    [
        "vllm,max_num_batched_tokens=123456,eos_token_id=128001,pad_token=<pad>,tokenizer=gpt2",
        "vllm@git:main,env.OMP_NUM_THREADS=16,env.VLLM_ATTENTION_BACKEND=FLASH_ATTN,env.ANY=1",
        "vllm,env.HF_HOME=/tmp/not-yet-made,hf_overrides.num_key_value_heads=65536",
        "openai@http://127.0.0.1:80/v1?api-version=2026-01-01,body.stop_token_ids=[128001]",
        "openai,command='vllm serve {model} --port {port} --served-model-name some/name'",
    ],
)
def test_settings_stay_as_they_were_written(text):
    assert sealed_target(text) == text


def test_a_user_can_say_that_a_variable_is_harmless(monkeypatch):
    assert HIDDEN in sealed_target(text := "vllm,env.MY_KERNEL=fused")
    monkeypatch.setenv("ABREAST_PUBLIC_VARIABLES", "OTHER, MY_KERNEL")
    assert sealed_target(text) == text


def test_a_schema_and_a_label_are_no_secrets():
    keys = {"sampling.json_schema": {"options": {"x": {"env": {"api_key": "a string"}}}}}
    keys |= {"matrix.options.vllm.env": [{"name": "the-first", "OMP_PLACES": "cores"}]}
    assert sealed_settings(keys) == keys


def test_a_value_with_a_hash_is_not_cut_short():
    assert parse_value("12#34") == "12#34"


@pytest.mark.parametrize("text", ["fake,env.X=first,{}", "openai@http://me:a,{}@127.0.0.1:1,b"])
def test_the_rest_of_a_password_with_a_bare_comma_is_not_quoted(text):
    with pytest.raises(BadInput) as refusal:
        parse_targets([text.format(KEY)])
    assert KEY not in str(refusal.value)


def test_seals_tell_values_apart_and_last_as_long_as_the_machines_salt(own_cache):
    def afresh(value):
        SECRETS.clear()
        sealing._salt.cache_clear()
        return sealed_target(f"fake,env.X={value}")

    first = afresh("one-value")
    assert afresh("one-value") == first != afresh("another")
    assert (own_cache / "salt").stat().st_mode & 0o777 == 0o600
    (own_cache / "salt").unlink()
    assert afresh("one-value") != first


def test_a_secret_cannot_be_printed_or_stored():
    secret = Secret(KEY)
    assert f"{secret} {secret!r}" == f"{HIDDEN} {HIDDEN}"
    for store in (pickle.dumps, json.dumps, vars):
        with pytest.raises(TypeError):
            store(secret)


def test_an_inherited_variable_is_hidden_unless_it_is_a_word_or_a_setting(monkeypatch):
    for name, value in {"ANYTHING": KEY, "USER": "root", "A_KEY": "abc", "B": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    assert hidden(f"{KEY} root abc abcd 127.0.0.1") == f"{HIDDEN} root {HIDDEN} abcd 127.0.0.1"


@pytest.mark.parametrize("before", [b"", b"\xff" * (2**20 - 5)], ids=["short", "endless line"])
def test_a_secret_that_arrives_in_pieces_never_reaches_the_log(before):
    sealed_target(f"fake,env.X={KEY}")
    pipe = LogPipe(log := Path("log"))
    for piece in (before, *(bytes([byte]) for byte in KEY.encode()), b" end"):
        os.write(pipe.inlet, piece)
        pipe.catch_up()
    pipe.catch_up(is_over=True)
    os.close(pipe.inlet)
    assert log.read_bytes() == before + f"{HIDDEN} end".encode()
