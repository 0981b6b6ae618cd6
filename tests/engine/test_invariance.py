"""A request's outputs depend on nothing but the request."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from abreast.engine.sequence import SamplingParams
from engines import DEVICES, generate, make_engine, random_ids

pytestmark = pytest.mark.engine

LIMITS = {
    "max_tokens": st.integers(1, 10),
    "min_tokens": st.sampled_from([0, 3]),
    "stop_token_ids": st.sampled_from([(), tuple(range(40))]),
    "stop": st.sampled_from([(), ("<3", "e")]),
    "logprobs": st.sampled_from([None, 0, 3]),
}
PARAMS = st.builds(SamplingParams, beam_width=st.integers(1, 3), **LIMITS) | st.builds(
    SamplingParams,
    temperature=st.sampled_from([0.0, 0.7, 1.3]),
    top_k=st.sampled_from([0, 5]),
    top_p=st.sampled_from([1.0, 0.6]),
    min_p=st.sampled_from([0.0, 0.1]),
    presence_penalty=st.sampled_from([0.0, -2.0]),
    frequency_penalty=st.sampled_from([0.0, 0.5, -2.0]),
    repetition_penalty=st.sampled_from([0.3, 1.0, 1.4]),
    n=st.integers(1, 3),
    seed=st.integers(0, 2**64 - 1),
    **LIMITS,
)
# Few beginnings, so that prefixes are shared, and blocks that are alike but for what precedes them.
PROMPTS = st.builds(
    lambda first, length, tail: [first, *random_ids(length, 0), *tail],
    st.sampled_from([7, 8]),
    st.integers(0, 36),
    st.lists(st.integers(2, 511), max_size=3),
)
REQUESTS = st.lists(st.tuples(PROMPTS, PARAMS), min_size=2, max_size=5)
LONGEST = 50
TIGHT = {"block_size": 4, "num_gpu_blocks_override": 3 * 13}


def speculation(method, **more):
    config = {"method": st.just(method), "num_speculative_tokens": st.integers(1, 63), **more}
    # Few at a time, so that later requests find the outputs of earlier ones.
    return st.fixed_dictionaries(
        {"speculative_config": st.fixed_dictionaries(config), "max_num_seqs": st.integers(1, 4)}
    )


EVIDENCE = {"preemption": "preemptions", "prefixes": "cached_prompt_tokens"}
EVIDENCE |= dict.fromkeys(["ngram", "lookahead", "all"], "accepted_tokens")
CHANGES = {
    "company": st.fixed_dictionaries({"max_num_seqs": st.integers(1, 8)}),
    "chunks": st.fixed_dictionaries(
        {"max_num_batched_tokens": st.integers(2, 30), "enable_chunked_prefill": st.booleans()}
    ),
    "preemption": st.just(TIGHT),
    "prefixes": st.fixed_dictionaries(
        {"enable_prefix_caching": st.just(True), "block_size": st.integers(1, 9)}
        | {"max_num_seqs": st.integers(1, 4)}
    ),
    "sampler": st.just({"sampler": "vectorized"}),
    "ngram": speculation(
        "ngram", prompt_lookup_min=st.just(1), prompt_lookup_max=st.integers(1, 4)
    ),
    "lookahead": speculation(
        "lookahead",
        branch_length=st.integers(1, 12),
        decoding_mode=st.sampled_from(["hier", "par", "one"]),
        max_trie_nodes=st.sampled_from([100, 10_000]),
    ),
}
CHANGES["all"] = st.tuples(*CHANGES.values()).map(
    lambda parts: {key: value for part in parts for key, value in part.items()} | TIGHT
)


def assert_same(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        assert [(s.output, s.finish_reason, s.text) for s in one] == [
            (s.output, s.finish_reason, s.text) for s in other
        ]
        for seq, twin in zip(one, other, strict=True):
            assert seq.cumulative_logprob == pytest.approx(twin.cumulative_logprob, abs=1e-4)
            assert [[t for t, _ in d.top] for d in seq.draws] == [
                [t for t, _ in d.top] for d in twin.draws
            ]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("change", CHANGES)
def test_outputs_are_those_of_each_request_alone(tiny, change, device):
    # In float64, so that no near tie can flip.
    plain = {"dtype": "float64", "sampler": "loop", "max_model_len": LONGEST, "device": device}
    alone = make_engine(tiny.folder, **plain)
    evidence = EVIDENCE.get(change)
    seen = []

    @settings(max_examples=20)
    @given(REQUESTS, CHANGES[change])
    def check(requests, options):
        requests.append(([9, 9, 8], SamplingParams(12, repetition_penalty=0.2)))  # a sure draft
        expected = [generate(alone, [request])[0] for request in requests]
        engine = make_engine(tiny.folder, **plain | options)
        assert_same(generate(engine, requests * 3), expected * 3)
        seen.append(engine.counters[evidence])

    check()
    assert not evidence or sum(map(bool, seen)) >= 3


def test_decodes_come_first_and_no_step_is_over_its_budget(tiny):
    engine = make_engine(tiny.folder, max_num_batched_tokens=512)
    schedule, steps = engine.scheduler.schedule, []
    engine.scheduler.schedule = lambda: steps.append(schedule()) or steps[-1]
    requests = [(random_ids(n, n), SamplingParams(6, ignore_eos=True)) for n in (5, 7, 1900)]
    chunked = generate(engine, requests)
    sizes = [[chunk.size for chunk in step] for step in steps]
    assert sizes[:5] == [[5, 7, 500], [1, 1, 510], [1, 1, 510], [1, 1, 380], [1, 1, 1]]
    whole = make_engine(tiny.folder, enable_chunked_prefill=False, max_num_batched_tokens=512)
    assert_same(chunked, generate(whole, requests))


def test_samples_share_their_prompts_blocks(tiny):
    engine = make_engine(tiny.folder, num_gpu_blocks_override=10 + 4)
    [samples] = generate(engine, [(random_ids(165, 0), SamplingParams(8, temperature=1.0, n=4))])
    assert len({tuple(seq.output) for seq in samples}) == 4
    assert not engine.counters["preemptions"]


def test_a_reset_forgets_prefixes_unless_they_are_kept(tiny):
    engine = make_engine(tiny.folder, enable_prefix_caching=True)
    hits = []
    for keep in (True, True, False):
        engine.reset(keep)
        generate(engine, [(random_ids(48, 0), SamplingParams(2))])
        hits.append(engine.counters["cached_prompt_tokens"])
    assert hits == [0, 32, 0]
