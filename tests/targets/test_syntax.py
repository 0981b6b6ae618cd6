import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.errors import BadInput
from abreast.targets.syntax import parse_targets


def parse(text):
    return parse_targets([text])[0]


def test_engine_place_and_options():
    target = parse("vllm@my envs/[pr,speculative_config.method=ngram,sizes=[1,2],eager=true,")
    assert (target.engine, target.where) == ("vllm", "my envs/[pr")
    assert target.options == {"speculative_config.method": "ngram", "sizes": [1, 2], "eager": True}


def test_a_table_is_the_same_as_dotted_keys():
    dotted = parse("vllm,a.b=1,a.c=x,y=2").options
    assert parse("vllm,a={b=1, c='x'},y=2").options == dotted
    assert parse('vllm,a={"b": 1, "c": "x"},y=2').options == dotted


words = st.text("ab,=[]{}'\"\\ @#", max_size=8)


@given(st.dictionaries(st.sampled_from("xyz"), st.integers(-9, 9) | words | st.lists(words)))
def test_any_quoted_options_come_back(options):
    text = "vllm" + "".join(f",{key}={json.dumps(value)}" for key, value in options.items())
    assert parse(text).options == options


@pytest.mark.parametrize("text", ["", "@env", "vllm@", "vllm,eager", "vllm,=3", "vllm,a..b=1"])
def test_bad_syntax_shows_the_right_one(text):
    with pytest.raises(BadInput, match="write it like"):
        parse(text)


def test_names_are_short_and_distinct():
    targets = parse_targets(["transformers@a", "vllm@a", "vllm@b", "vllm@b"])
    assert [t.name for t in targets] == ["transformers", "vllm@a", "vllm@b", "vllm@b #2"]
