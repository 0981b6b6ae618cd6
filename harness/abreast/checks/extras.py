"""The test of requests that have an adapter or images, by which caches must be keyed too."""

from abreast.checks.outcome import Outcome, failed
from abreast.checks.rules import violations
from abreast.checks.under_test import EngineUnderTest
from abreast.errors import Unsupported
from abreast.results.findings import Probe, paired


def right_twice(engine: EngineUnderTest, probes: list[Probe]) -> Outcome:
    """Passes if tokens and log-probabilities are right, and again backwards on warm caches."""
    cold = engine.generate(probes)
    warm = engine.generate(probes[::-1], keep_prefix_cache=True)[::-1]
    if not engine.judge.has_model:
        raise Unsupported("only transformers can judge these requests, and it is not the reference")
    if found := violations(engine.judge, probes, cold) + violations(engine.judge, probes, warm):
        return failed(*found)
    tokens = sum(len(answer.token_ids) for _, answer in paired(probes, cold))
    return Outcome("passed", f"{tokens:,} tokens are right to within rounding, cached or not")
