"""How a parser's readings and times are judged."""

import pytest

from abreast.checks.parsing import Trial, judged
from abreast.checks.parsing_time import parsing_time
from abreast.parsers.formats import Format, Message
from abreast.parsers.samples import INSIDE_MARKERS, WHOLE, Sample

MEANT = Sample("a call", "", Message(answer="Hi.", calls=[("f", {"a": 1, "b": 2})]))
CUT_OFF = Sample("a call that is cut off", "")


def reading(answer="Hi.", arguments='{"a": 1, "b": 2}', **facts):
    return {"thought": "", "answer": answer, "calls": [("f", arguments)], "facts": facts}


OK, SPACED, BAD, WORSE = reading(), reading("Hi.\n"), reading("Hi"), reading("H")
CRASH = {"error": "KeyError: 'name'"}


def states(new, old, sample=MEANT, way="token by token"):
    trials = [Trial(sample, WHOLE, None), Trial(sample, way, [])]
    return " and ".join(each.state for each in judged(trials, new, old))


@pytest.mark.parametrize(
    ("new", "old", "expected"),
    [
        ([OK, OK], [OK, OK], "right and right"),
        ([OK, reading(arguments='{"b":2,"a":1}')], [OK, OK], "right and right"),
        ([OK, reading(arguments='{"a": "1", "b": 2}')], [OK, OK], "right and wrong"),
        ([OK, reading(arguments='{"a": 1, "b": 2')], [OK, OK], "right and wrong"),
        ([OK, BAD], [OK, OK], "right and wrong"),
        ([BAD, BAD], [OK, OK], "wrong and right"),
        ([OK, CRASH], [OK, OK], "right and wrong"),
        ([OK, BAD], [OK, BAD], "right and already wrong"),
        ([OK, WORSE], [OK, BAD], "right and wrong"),
        ([OK, OK], [OK, BAD], "right and fixed"),
        ([OK, SPACED], [BAD, reading("Hi\n")], "fixed and right"),
        ([OK, BAD], [BAD, BAD], "fixed and wrong"),
        ([OK, OK], [CRASH, CRASH], "fixed and fixed"),
        ([CRASH, CRASH], [CRASH, CRASH], "already wrong and already wrong"),
        ([OK, SPACED], [OK, SPACED], "right and right"),
        ([OK, SPACED], [OK, OK], "right and wrong"),
        ([OK, OK], [OK, SPACED], "right and right"),
        ([OK, SPACED], None, "right and right"),
        ([OK, BAD], None, "right and wrong"),
        ([CRASH, CRASH], None, "wrong and wrong"),
    ],
)
def test_a_reading_may_differ_from_the_baseline_only_by_coming_nearer(new, old, expected):
    assert states(new, old) == expected


@pytest.mark.parametrize("terms", [{"sample": CUT_OFF}, {"way": INSIDE_MARKERS}])
def test_what_no_parser_owes_is_held_to_the_baseline_alone(terms):
    assert states([OK, BAD], None, **terms) == "right and right"
    assert states([OK, BAD], [OK, BAD], **terms) == "right and right"
    assert states([OK, BAD], [OK, OK], **terms) == "right and wrong"


def test_a_cut_marker_that_the_baseline_cannot_take_holds_to_nothing():
    assert states([OK, WORSE], [OK, BAD], way=INSIDE_MARKERS) == "right and right"
    assert states([OK, WORSE], [OK, BAD], sample=CUT_OFF) == "right and wrong"


def test_what_the_server_takes_from_a_parser_may_only_become_safer():
    skips, keeps = (reading(skip_special_tokens=each) for each in (True, False))
    assert states([skips, OK], [keeps, OK]) == "wrong and right"
    assert states([keeps, OK], [skips, OK]) == "right and right"
    takes, refuses, none = (reading(grammar_takes_it=each) for each in (True, False, None))
    assert states([none, OK], [takes, OK]) == "wrong and right"
    assert states([none, OK], [refuses, OK]) == "right and right"


def test_a_difference_is_shown_from_near_where_it_begins():
    new, old = (reading("x" * 500 + end) for end in ("a", "b"))
    [found] = judged([Trial(CUT_OFF, WHOLE, None)], [new], [old])
    assert found.problem == (
        f"it gives the answer '...{'x' * 30}a', and the baseline gives '...{'x' * 30}b'"
    )


class Timed:
    """A side whose time is a stated function of the number of chunks."""

    def __init__(self, time_of):
        self.seconds = lambda utterance: time_of(len(utterance["chunks"]))

    def parse_of(self, utterance):
        return {"choice": {}, "utterance": utterance}


LINEAR, QUADRATIC = Timed(lambda n: 1e-5 * n), Timed(lambda n: 1e-5 * n + 1e-8 * n * n)


@pytest.mark.parametrize(
    ("sides", "status", "words"),
    [
        ([LINEAR, LINEAR], "passed", "1.00x for a long answer"),
        ([QUADRATIC, QUADRATIC], "passed", "1.00x"),
        ([QUADRATIC, LINEAR], "failed", "times the baseline's time"),
        ([Timed(lambda n: 1.4e-5 * n), LINEAR], "failed", "takes 1.40 times"),
        ([LINEAR], "passed", "to the power 1.0"),
        ([QUADRATIC], "failed", "as long as a quarter of it"),
        ([Timed(lambda n: None), LINEAR], "failed", "it cannot read a long answer"),
        ([LINEAR, Timed(lambda n: None)], "skipped", "the baseline reads no long message"),
    ],
)
def test_time_is_held_to_the_baseline_or_else_to_the_length(sides, status, words):
    outcome = parsing_time(Format(), *sides)
    assert outcome.status == status
    assert words in outcome.detail
