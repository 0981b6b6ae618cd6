"""The keys of [sampling] that take tokens, patterns and an engine's own parameters."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.errors import BadInput
from abreast.suite.load import load_suite
from abreast.suite.sampling import as_sampling
from abreast.worker.engine import numbered
from support import invoke, run, stored


def sampling(text, overrides=None):
    Path("mine.toml").write_text(f"[sampling]\n{text}")
    return load_suite("mine.toml", overrides or {}).settings.sampling


def test_tokens_are_given_singly_or_in_ranges():
    read = sampling(
        'logit_bias = { 9 = 1, 3-4 = -0.5 }\nallowed_token_ids = [7, "2-3", 3]',
        {"sampling.logit_bias.5": 2.0},
    )
    assert read.logit_bias == ((3, -0.5), (4, -0.5), (5, 2.0), (9, 1.0))
    assert read.allowed_token_ids == (2, 3, 7)


@given(st.lists(st.tuples(st.integers(0, 500), st.integers(0, 9)), min_size=1))
def test_ranges_hold_both_their_ends(ranges):
    read = as_sampling({"allowed_token_ids": [f"{first}-{first + n}" for first, n in ranges]})
    meant = {first + step for first, n in ranges for step in range(n + 1)}
    assert read.allowed_token_ids == tuple(sorted(meant))


def test_any_other_parameter_is_kept_whole():
    read = sampling("extra.repetition_detection = { min_count = 3 }\nextra.ids = [1, 2]")
    assert json.loads(read.extra) == {"repetition_detection": {"min_count": 3}, "ids": [1, 2]}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("logit_bias = { word = 1 }", "'word' where a token's id belongs"),
        ("logit_bias = { 9-3 = 1 }", "'9-3' where"),
        ("logit_bias = { 3 = 101 }", "from -100 to 100"),
        ("logit_bias = [3]", "as a table"),
        ('allowed_token_ids = ["0-999999999"]', "where a token's id belongs"),
        ("allowed_token_ids = [-1]", "where a token's id belongs"),
        ('bad_words = [" "]', "an empty word"),
        ('bad_words = "one"', "sampling.bad_words = 'one'"),
        ('regex = "("', "no regular expression"),
        ('regex = "a"\nchoice = ["a"]', "sampling.regex does not go with sampling.choice"),
        ("extra.top_p = 0.5", "abreast sets top_p itself"),
        ('extra = "fast"', "should be a table"),
    ],
)
def test_a_mistake_gets_a_sentence(text, words):
    with pytest.raises(BadInput, match=words):
        sampling(text)


def test_a_token_that_the_model_lacks_is_refused_before_an_engine_starts():
    done = run("fake", flags=["--set=sampling.logit_bias.512=1"])
    assert (done.exit_code, "has the token 512" in done.stderr) == (2, True)


def test_a_request_that_is_cut_short_keeps_no_more_least_tokens_than_it_has():
    [request] = numbered([{"prompt": [1], "max_tokens": 2, "min_tokens": 8}])
    assert request.min_tokens == 2


@pytest.mark.engine
@pytest.mark.parametrize("engine", ["builtin", "transformers"])
def test_an_ignored_end_is_held_back_until_the_least_tokens(engine):
    Path("p.jsonl").write_text('{"prompt": "</s></s>", "output_len": 6}\n')
    eager = ["--set=sampling.repetition_penalty=0.02", "--set=sampling.min_tokens=3"]
    eager.append("--set=workload.chat_template=false")
    terms = ["--model=tiny", "--dataset=p.jsonl", "--num-prompts=1", "--output=r.json"]
    invoke("run", "throughput", f"--target={engine}", *terms, "--repeats=1", *eager)
    ids = list(stored().trials[0].outputs[0].token_ids)
    assert 1 not in ids[:3]
    assert 1 in ids[3:]
