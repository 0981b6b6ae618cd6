import itertools
import random

from hypothesis import given
from hypothesis import strategies as st

from abreast.stats.signs import MOST_DRAWS, mostly_above


def rate(chance):
    draw = random.Random(0).random
    return sum(mostly_above(1 - chance, draw)[0] is True for _ in range(20_000)) / 20_000


def test_false_alarms_stay_within_the_bound_and_a_clear_lead_is_found():
    assert rate(0.35) <= (0.35 / 0.65) ** 8
    assert rate(0.9) > 0.999


def test_draws_that_never_lead_give_no_answer():
    answer, draws = mostly_above(1, itertools.cycle([0, 2]).__next__)
    assert (answer, len(draws)) == (None, MOST_DRAWS)


@given(st.lists(st.floats(0, 2), min_size=1))
def test_an_answer_is_the_side_of_most_draws(values):
    answer, draws = mostly_above(1, itertools.cycle(values).__next__)
    assert answer in (None, sum(each > 1 for each in draws) > len(draws) / 2)
