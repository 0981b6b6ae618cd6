"""The check of aborts: the work stops, the cache is free again, and no other request is harmed."""

from abreast.checks.outcome import Outcome, Violation, failed
from abreast.checks.probes import LONGEST
from abreast.checks.under_test import EngineUnderTest
from abreast.errors import Unsupported
from abreast.results.findings import Probe

# Each is a prompt's length, the tokens that are read, and the tokens of the request that follows.
_ABORTED = ((4, 1, 20), (40, 3, 12), (9, 6, 16), (20, 6, 8))
_LEFT = {
    "tokens_after_aborts": "it went on, and gave {:,} more token(s)",
    "held_requests": "it still holds {:,} request(s)",
    "held_cache_ppm": "{:,} millionths of its KV cache are still in use",
}


def probes(engine: EngineUnderTest) -> list[Probe]:
    """Returns requests that are aborted beside others. Each is followed by one that is not.

    So an engine has taken steps since the last abort, however late that reached it, and too few for
    the aborted requests to have ended by themselves.
    """
    make, made = engine.prompts("aborts").probe, list[Probe]()
    for prompt, read, following in _ABORTED:
        unread = LONGEST - prompt - read
        made += [make(prompt, read, unread_tokens=unread), make(prompt + 3, following)]
    several = make(9, 4, unread_tokens=LONGEST - 13, n=2, temperature=1.0)
    return [*made, several, make(5, 12), make(12, 14), make(33, 9, repetition_penalty=1.3)]


def test(engine: EngineUnderTest, probes: list[Probe]) -> Outcome:
    """Passes if nothing is left of the aborted requests, and all that was read is right."""
    answers, counters = engine.generate(probes), engine.counters
    if "held_requests" not in counters:
        raise Unsupported("the engine does not tell what it holds, or is busy with other requests")
    lead = f"after {counters['aborts']} requests were aborted"
    left = [
        Violation("abort", f"{lead}, {problem.format(counters[name])}", way=name)
        for name, problem in _LEFT.items()
        if counters[name]
    ]
    breach = engine.breach(probes, answers, {"token", "vocabulary", "once", "ending"})
    if left:
        return failed(*left, *(breach.violations if breach else ()))
    return breach or Outcome("passed", f"{lead}, their work stopped and the cache was free")
