"""Answers under a regular expression, a choice or a grammar."""

import re
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.errors import Unsupported
from abreast.kinds.patterns import of_pattern
from abreast.kinds.text import Text
from abreast.model.tokenizer import Vocabulary
from abreast.results.records import Output
from abreast.worker.engine import Sampling

SUMS = Sampling(
    grammar=r"""
# Sums, one to a line.
root ::= (a-sum ";\n"){2, 64}
a-sum ::= term ((" + " | " * ") term)*
term ::= [a-f #] | [1-9] [0-9]? | "(" a-sum ")" | "\"\\"
"""
)
TERMS = st.recursive(
    st.sampled_from(["a", "#", "7", "42", '"\\']),
    lambda terms: st.lists(terms, min_size=1, max_size=3).map(lambda t: f"({' + '.join(t)})"),
    max_leaves=5,
)


def rule(text, sampling, has_ended=False):
    return (of_pattern(text, has_ended, sampling) or [None])[0]


@given(st.lists(TERMS, min_size=2, max_size=3), st.data())
def test_every_start_of_a_sentence_of_the_grammar_passes_and_a_stray_letter_fails(terms, data):
    text = "".join(f"{term};\n" for term in terms)
    cut = data.draw(st.integers(0, len(text)))
    assert rule(text, SUMS, has_ended=True) is rule(text[:cut], SUMS) is None
    assert f"at character {cut}: 'z" in of_pattern(f"{text[:cut]}z{text[cut:]}", False, SUMS)[1]


@given(st.lists(st.text(min_size=1, max_size=4), min_size=1, max_size=3), st.text(max_size=4))
def test_a_choice_is_taken_letter_for_letter(choices, text):
    sampling = Sampling(choice=tuple(choices))
    assert (rule(text, sampling) is None) == any(each.startswith(text) for each in choices)
    assert (rule(text, sampling, has_ended=True) is None) == (text in choices)


@pytest.mark.parametrize(
    ("text", "has_ended", "broken"),
    [
        ("Ab 1", False, None),
        ("Ab 1", True, "regex ended"),
        ("Ab 1;", True, None),
        ("Ab x", False, "regex"),
        ("Ab 1;;", False, "regex"),
    ],
)
def test_a_regular_expression(text, has_ended, broken):
    assert rule(text, Sampling(regex=r"[A-Z][a-z]+ \d+;"), has_ended) == broken


@pytest.mark.parametrize(
    ("grammar", "why"), [("root ::= other", "cannot be applied"), ('start: "a"', "is not GBNF")]
)
def test_a_grammar_that_cannot_be_read_judges_nothing(grammar, why):
    with pytest.raises(Unsupported, match=re.escape(why)):
        of_pattern("a", False, Sampling(grammar=grammar))


@pytest.mark.parametrize(
    ("sampling", "before", "broken"),
    [
        (Sampling(choice=("yes", "no")), "yes", []),
        (Sampling(choice=("yes", "no")), "ye", ["choice ended"]),
        (Sampling(json_schema="{}"), "[1]", []),
        (Sampling(json_schema="{}"), "[1,", ["json"]),
    ],
)
def test_what_follows_an_ignored_end_is_free_if_it_was_due(tiny, sampling, before, broken):
    vocabulary = Vocabulary(tiny)
    first, rest = (vocabulary.tokenizer.encode(t, special_tokens=False) for t in (before, "zz"))
    ids = [*first, *vocabulary.eos_ids, *rest]
    case = SimpleNamespace(
        settings=SimpleNamespace(sampling=sampling),
        workload=SimpleNamespace(requests=[SimpleNamespace(sampling={})]),
    )
    output = Output(token_ids=ids, times_us=[1] * len(ids))
    assert [found[1] for found in Text().malformed(case, [output], tiny)] == broken
