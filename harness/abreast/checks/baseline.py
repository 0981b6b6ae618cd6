"""A target against a baseline's outputs: those of a live engine, or of a stored result."""

from collections.abc import Sequence

from abreast.checks.bench import Bench
from abreast.checks.catalog import Check
from abreast.checks.differences import compare
from abreast.checks.outcome import Outcome
from abreast.results.findings import Answer, Golden, Probe

MATCHES = "matches-baseline"


def matches_baseline(golden: Sequence[Golden]) -> Check:
    expected: dict[Probe, list[Answer]] = {}
    for batch in golden:
        expected |= dict(zip(map(_key, batch.probes), batch.answers(), strict=True))

    def probes(bench: Bench) -> list[Probe]:
        return [
            probe for batch in golden if batch.case == bench.case.name for probe in batch.probes
        ]

    def test(bench: Bench, probes: list[Probe]) -> Outcome:
        old = [expected.get(_key(probe)) for probe in probes]
        new = bench.generate(probes)
        return compare(bench.judge, probes, old, new, exact=bench.exact, same_stream=False)

    return Check(MATCHES, probes, test, each_case=True)


def _key(probe: Probe) -> Probe:
    return probe.but(logprobs=None)
