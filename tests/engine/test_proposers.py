"""The n-gram index, the Lookahead trie, and vLLM's plug-in."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from abreast.engine.proposers.config import SpeculativeConfig
from abreast.engine.proposers.draft import ROOT
from abreast.engine.proposers.lookahead import Trie
from abreast.engine.proposers.ngram import NgramIndex, lookup
from abreast.vllm_plugin.lookahead import LookaheadProposer

TEXTS = st.integers(1, 4).flatmap(lambda size: st.lists(st.integers(0, size), max_size=70))
EOS = 99


@settings(max_examples=400)
@given(TEXTS, st.integers(1, 4), st.integers(0, 9), st.integers(1, 5))
def test_the_index_proposes_what_the_plain_search_does(tokens, shortest, more, most):
    index = NgramIndex(shortest, shortest + more)
    assert index.lookup(most) == []
    for count, token in enumerate(tokens, 1):
        index.extend([token])
        assert index.lookup(most) == lookup(tokens[:count], shortest, shortest + more, most)


@pytest.mark.parametrize(
    ("tokens", "longest", "draft"),
    [
        ([1, 2, 7, 0, 1, 2, 8, 0, 1, 2], 3, [8, 0]),  # the longest match
        ([1, 2, 7, 0, 1, 2, 8, 0, 1, 2], 2, [7, 0]),  # and of equal ones, the earliest
        ([5, 5, 5], 2, [5]),  # never past the end
        ([1, 2, 3, 2], 3, []),
    ],
)
def test_vllms_rule(tokens, longest, draft):
    assert lookup(tokens, 2, longest, 2) == draft


def lookahead(**options):
    return SpeculativeConfig(method="lookahead", **options).proposer(Path(), frozenset([EOS]))


def branches(draft):
    leaves = set(range(len(draft.tokens))) - set(draft.parents)
    return sorted([draft.tokens[node] for node in draft.path(leaf)] for leaf in leaves)


PROMPT = [1, 2, 3, 4, 0, 1, 2, 3, 5, 0, 1, 2, 3, 5, 0, 1, 2]


@pytest.mark.parametrize(
    ("mode", "expected", "size"),
    [("hier", [[3, 4], [3, 5]], 3), ("par", [[3, 4], [3, 5]], 4), ("one", [[3, 5]], 2)],
)
def test_the_shapes_of_a_draft(mode, expected, size):
    draft = lookahead(decoding_mode=mode, branch_length=2).open(PROMPT).draft(63, 99)
    assert (branches(draft), len(draft.tokens)) == (expected, size)


def test_outputs_outlive_their_request_and_prompts_do_not():
    proposer = lookahead()
    proposer.open([1, 2, 3, 4]).extend([5, 6, 7, EOS, 8])
    assert branches(proposer.open([1, 2]).draft(63, 99)) == []
    assert branches(proposer.open([5, 6]).draft(63, 99)) == [[7, EOS]]


def test_the_prompt_outweighs_past_outputs_which_keep_half_the_draft():
    proposer = lookahead()
    for _ in range(50):
        proposer.open([0]).extend([1, 2, 20, 21, 22, 23, 24])
    drafter = proposer.open([1, 2, 10, 11, 12, 13, 14, 1, 2])
    assert branches(drafter.draft(5, 99)) == [[10, 11, 12], [20, 21]]


@pytest.mark.parametrize(("stop_words", "expected"), [([], [[3, 7]]), ([2], [])])
def test_the_last_token_alone_is_a_query_unless_it_is_a_stop_word(stop_words, expected):
    drafter = lookahead(stop_words=stop_words).open([1, 2, 3, 7, 2])
    assert branches(drafter.draft(63, 2)) == expected


@given(TEXTS, TEXTS, st.sampled_from(["hier", "par", "one"]), st.integers(1, 20), st.integers(1, 6))
def test_a_draft_is_a_tree_within_its_bounds(prompt, output, mode, most, deepest):
    drafter = lookahead(decoding_mode=mode, branch_length=4).open([0, *prompt])
    drafter.extend(output)
    draft = drafter.draft(most, deepest)
    assert len(draft.tokens) <= most
    assert all(ROOT <= parent < node for node, parent in enumerate(draft.parents))
    assert all(len(branch) <= min(4, deepest) for branch in branches(draft))
    assert mode != "one" or len(branches(draft)) <= 1


def test_the_trie_keeps_to_its_bound_and_keeps_what_is_frequent():
    def size(node):
        return sum(1 + size(child) for child in node.children.values())

    trie = Trie(depth=4, most_nodes=200)
    for index in range(500):
        trie.add([1, 2, 3, 100 + index, 1000 + index], [])
        assert size(trie.root) <= trie.nodes <= 200
    assert trie.find([1, 2, 3]).hits > 1
    assert not trie.find([100]).hits


def test_the_plug_in_follows_rows_as_vllm_moves_them():
    model = SimpleNamespace(model=".", max_model_len=64, hf_config=SimpleNamespace(eos_token_id=9))
    config = SimpleNamespace(model_config=model, additional_config={})
    config.speculative_config = SimpleNamespace(num_speculative_tokens=3)
    plugin, opened = LookaheadProposer(config), []
    real = plugin.proposer.open
    plugin.proposer.open = lambda prompt: opened.append(prompt) or real(prompt)

    def propose(*rows):
        table = np.array([[*old, *new, *[0] * 16][:16] for old, new in rows], np.int32)
        lengths = np.array([len(old) + len(new) for old, new in rows])
        return plugin.propose([new for _, new in rows], lengths, table)

    first, second = [1, 2, 3, 4, 5, 6, 1], [11, 12, 13, 14, 15, 11]
    assert propose((first, [2]), (second, [12]), ([7, 7], [])) == [[3, 4, 5], [13, 14, 15], []]
    assert propose(([*second, 12], [13]), ([*first, 2], [3, 4])) == [[14, 15, 11], [5, 6, 1]]
    assert opened == [first, second]
