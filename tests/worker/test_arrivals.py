from hypothesis import given
from hypothesis import strategies as st

from abreast.worker.arrivals import Arrivals, Timing, conversations_of
from abreast.worker.engine import Request


@st.composite
def conversations(draw):
    timings = []
    for place in range(draw(st.integers(1, 14))):
        follows = draw(st.none() | st.integers(0, place - 1)) if place else None
        if follows is None:
            timings.append(Timing())
            continue
        firsts = conversations_of(each.follows for each in timings)
        kin = [p for p in range(place) if firsts[p] == firsts[follows] and p != follows]
        joins = draw(st.sets(st.sampled_from(kin), max_size=2)) if kin else ()
        think, gap, overlaps = draw(st.tuples(st.integers(0, 9), st.integers(0, 9), st.booleans()))
        timings.append(Timing(think, gap, tuple(joins), overlaps, follows=follows))
    return timings


def played(timings, took, concurrency):
    requests = [Request(id=place, prompt=[], max_tokens=1) for place in range(len(timings))]
    arrivals, ends, now = Arrivals(requests, timings, concurrency), {}, 0
    while not arrivals.over:
        while arrivals.due:
            place = arrivals.due.popleft().id
            ends[place] = now + took[place]
        now += 1
        for place in (place for place, end in ends.items() if end == now):
            arrivals.close(requests[place], now)
        arrivals.release(0, now)
    return arrivals.times_us(), ends


@given(conversations(), st.lists(st.integers(1, 9), min_size=14, max_size=14), st.integers(1, 3))
def test_each_turn_comes_just_when_it_may_and_so_many_conversations_run(timings, took, concurrency):
    starts, ends = played(timings, took, concurrency)
    for start, timing in zip(starts, timings, strict=True):
        if (before := timing.follows) is not None:
            awaited = [starts[before] if timing.overlaps else ends[before]]
            ready = max(awaited + [ends[place] for place in timing.joins]) + timing.think_us
            assert start == max(ready, starts[before] + timing.gap_us)
    firsts = conversations_of(timing.follows for timing in timings)
    spans = [(starts[f], max(ends[p] for p in ends if firsts[p] == f)) for f in set(firsts)]
    for now in range(max(start for start, _ in spans)):
        assert sum(start <= now < end for start, end in spans) == min(concurrency, len(spans))
