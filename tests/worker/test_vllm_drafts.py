"""The lengths of vLLM's n-gram drafts, which tests/measure also holds to its kernel."""

from hypothesis import given
from hypothesis import strategies as st

from abreast.worker.vllm.scheduling import ngram_draft_length


# 256 and 1 have the same bytes, one place apart.
@given(st.lists(st.sampled_from([0, 1, 256]), max_size=12), st.integers(1, 3), st.integers(0, 2))
def test_a_draft_is_what_follows_the_last_match_of_the_longest_suffix(tokens, shortest, more):
    matches = [
        (count, start)
        for count in range(shortest, shortest + more + 1)
        for start in range(len(tokens) - count)
        if tokens[start : start + count] == tokens[-count:]
    ]
    expected = len(tokens) - sum(max(matches)) if matches else 0
    assert ngram_draft_length(tokens, shortest, shortest + more) == expected
