"""Answers under a grammar: JSON fits its schema, and a call names a tool that was offered."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.errors import Unsupported
from abreast.kinds.forms import of_calls, of_json
from abreast.model.tokenizer import Tokenizer
from support import compare
from timed_server import TimedServer
from toy_engine import states

ITEM = {
    "type": "object",
    "properties": {"id": {"type": "integer", "minimum": 10}, "state": {"enum": ["open", "closed"]}},
    "required": ["id", "state"],
}
SCHEMA = json.dumps({"type": "array", "minItems": 2, "items": ITEM})
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | st.text(max_size=5)
VALUES = st.recursive(
    SCALARS,
    lambda v: st.lists(v, max_size=3) | st.dictionaries(st.text(max_size=3), v, max_size=3),
    max_leaves=6,
)
ITEMS = st.fixed_dictionaries(
    {"id": st.integers(10), "state": st.sampled_from(["open", "closed"]), "more": VALUES}
)


@given(st.lists(ITEMS, min_size=2, max_size=3), st.sampled_from([None, 1]), st.booleans())
def test_every_start_of_a_right_answer_passes(items, indent, is_ascii):
    text = json.dumps(items, indent=indent, ensure_ascii=is_ascii)
    assert not any(
        of_json(text[:end], SCHEMA) for end in range(0, len(text) + 1, 1 + len(text) // 150)
    )


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ("Sure! Here is", "json"),
        ('[{"id": 12 and so on', "json"),
        ('[{"id": 12,, ', "json"),
        ('{"id": 12', "schema type"),
        ('"a long sentence that never', "schema type"),
        ('[{"id": "x", "st', "schema type"),
        ('[{"id": 3, "state": "open", "mo', "schema minimum"),
        ('[{"id": 12, "state": "ajar"', "schema enum"),
        ('[{"id": 12}, {"id', "schema required"),
        ('[{"id": 12, "state": "open"}]', "schema minItems"),
    ],
)
def test_a_wrong_answer_is_found_though_it_is_cut_off(text, rule):
    assert of_json(text, SCHEMA)[0] == rule


def test_a_schema_that_points_elsewhere_is_not_fetched():
    with pytest.raises(Unsupported):
        of_json("[]", '{"$ref": "http://127.0.0.1:9/schema"}')


@pytest.mark.parametrize(
    ("calls", "rule"),
    [
        ([("report", '[{"id"')], None),
        ([("other", "[")], "tool"),
        ([("report", "no")], "json"),
        ([], "call"),
    ],
)
def test_a_call_parses_and_names_a_tool_that_was_offered(calls, rule):
    assert (of_calls(calls, {"report": SCHEMA}) or [None])[0] == rule


@pytest.mark.usefixtures("_few_steps_suffice")
@pytest.mark.parametrize(
    ("old", "new", "code", "state"),
    [
        ("[{", "[ {", 0, None),
        ("[{", "We think", 1, "broken"),
        ("We think", "We think", 0, "excused"),
    ],
)
def test_a_candidate_that_ignores_the_schema_fails_even_with_outputs_ungated(
    tiny, old, new, code, state
):
    def side(start):
        ids = Tokenizer(tiny).encode(start + '"id": 12, "state": "open"', special_tokens=False)
        return f'fake,virtual=true,features=["json_schema"],says={ids}'

    flags = [f"--set=sampling.json_schema='{SCHEMA}'", "--set=sampling.temperature=1.0"]
    done = compare(side(old), side(new), [*flags, "--set=gate.outputs=false"])
    assert (done.exit_code, states().get(("default", "well-formed"))) == (code, state)
    assert ("WRONG OUTPUTS: request 0: its answer is not JSON" in done.stdout) == bool(code)


def test_a_server_that_calls_another_tool_fails():
    with TimedServer(calls="report") as old, TimedServer(calls="erase") as new:
        done = compare(old.target, new.target, ["--set=sampling.tool='{}'", "--budget=1ms"])
    assert (done.exit_code, states()["default", "well-formed"]) == (1, "broken")
    assert "it calls 'erase', which was not offered" in done.stdout
