import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.parsers.formats import Format, Message, format_named_for, formats_to_try
from abreast.parsers.names import parsers_among
from abreast.parsers.samples import (
    INSIDE_MARKERS,
    PLAIN_CALL,
    chunkings,
    long_messages,
    samples_in,
)

KNOWN = [*formats_to_try("tool", ()), *formats_to_try("reasoning", ())]
HERMES = format_named_for("tool", "hermes")
ARGUMENTS = st.dictionaries(st.text(), st.text() | st.integers() | st.lists(st.booleans()))


@pytest.mark.parametrize(
    ("parser", "text"),
    [
        ("pythonic", "[get_weather(city='New York', days=3)]"),
        ("mistral", '[TOOL_CALLS]get_weather[ARGS]{"city": "New York", "days": 3}'),
        ("gemma4", '<|tool_call>call:get_weather{city:<|"|>New York<|"|>,days:3}<tool_call|>'),
        ("olmo3", "<function_calls>get_weather(city='New York', days=3)</function_calls>"),
    ],
)
def test_a_call_is_written_in_the_format_of_its_parser(parser, text):
    assert format_named_for("tool", parser).written(PLAIN_CALL) == text


@given(ARGUMENTS)
def test_arguments_stay_as_they_are_even_if_they_look_like_a_template(arguments):
    arguments["$name"] = "$json"
    lines = HERMES.written(Message(calls=[("f", arguments)])).split("\n")
    assert json.loads(lines[1]) == {"name": "f", "arguments": arguments}


def test_no_format_leaves_a_placeholder_in_any_sample():
    assert not [s.text for form in KNOWN for s in samples_in(form) if "$" in s.text]


def test_a_new_pair_of_markers_is_tried_around_the_usual_shapes():
    markers = ["<|acme_begin|>", "<|acme_end|>", "<muse>", "</muse>"]
    calls = [each.written(PLAIN_CALL) for each in formats_to_try("tool", markers)]
    assert "<|acme_begin|>[get_weather(city='New York', days=3)]<|acme_end|>" in calls
    thoughts = [each.written(Message("a", "b")) for each in formats_to_try("reasoning", markers)]
    assert "<muse>a</muse>b" in thoughts


@given(st.lists(st.text(min_size=1) | st.just("<think>"), min_size=1), st.integers(0, 99))
def test_chunks_add_up_to_the_text_and_only_one_way_cuts_a_marker(parts, seed):
    text = " ".join(parts)
    for way, lengths in list(chunkings(Format(), text, seed))[1:]:
        assert sum(lengths) == len(text)
        assert min(lengths) > 0
        edges = {sum(lengths[:n]) for n in range(len(lengths))}
        inside = {n for m in re.finditer("<think>", text) for n in range(m.start() + 1, m.end())}
        assert way == INSIDE_MARKERS or not edges & inside


def test_a_long_message_has_about_the_tokens_that_were_asked_for():
    form = HERMES.after(Format(thought="<think>$text</think>"))
    for kind in long_messages(form):
        assert 1000 < len(form.lengths(form.written(kind.of_tokens(1024)))) < 1500


def test_parsers_are_paired_by_name_and_as_they_are_deployed():
    names = map(str, parsers_among(["hermes", "x"], ["qwen3", "x"]))
    pairs = [name for name in names if "+" in name]
    assert pairs == ["parser:tool=x+reasoning=x", "parser:tool=hermes+reasoning=qwen3"]
