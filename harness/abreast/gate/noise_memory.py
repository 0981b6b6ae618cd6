"""The noise of this runner's earlier comparisons, kept in the cache."""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

from pydantic import PositiveFloat, PositiveInt, TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from abreast.analysis.stopping import launches_of
from abreast.plan.plan import Plan
from abreast.plan.scenarios import Scenario
from abreast.results.records import UsualNoise
from abreast.results.result import Result
from abreast.stats.launches import Launches, usual_noise
from abreast.suite.settings import REQUEST_TABLES
from abreast.system.cache import made_once
from abreast.system.files import write_atomically

_KEPT = 20  # comparisons of one kind
_TIMED = {*REQUEST_TABLES, "goodput"}


@dataclass(config={"allow_inf_nan": False})
class _Comparison:
    launches: list[tuple[PositiveFloat, PositiveInt]]  # the speed-up and the rounds of each
    round_noise: float

    def seen(self) -> Launches:
        return Launches(
            [r for r, _ in self.launches], [n for _, n in self.launches], self.round_noise
        )


_FILE = TypeAdapter(list[_Comparison])


def recall(plan: Plan, result: Result) -> Iterator[UsualNoise]:
    """Yields the usual noise of each gated metric, in the cases that have not begun."""
    begun = {record.case for record in (*result.blocks, *result.usual_noise)}
    gated = {case.name: result.gated_if_timed(case) for case in result.timed_cases}
    for case in (c for c in plan.cases if c.settings.gate.remember and c.name not in begun):
        for metric in gated.get(case.name, ()):
            earlier = _read(_name(plan, case, result, metric))
            if usual := usual_noise([each.seen() for each in earlier]):
                facts = usual._asdict() | {"comparisons": len(earlier)}
                yield UsualNoise(case=case.name, metric=metric, **facts)


def remember(plan: Plan, result: Result) -> None:
    """Adds a comparison's noise to the cache. It does no harm if that cannot be written."""
    cases = {case.name: case for case in plan.cases if case.settings.gate.remember}
    for row in (row for row in result.summary.metrics if row.gated and row.case in cases):
        if row.interval and (seen := launches_of(result, row)).has_ceiling:
            new = _Comparison(
                list(zip(seen.ratios, seen.rounds, strict=True)), row.round_noise or 0
            )
            name = _name(plan, cases[row.case], result, row.name)
            with contextlib.suppress(OSError):
                write_atomically(_folder() / name, _FILE.dump_json([*_read(name), new][-_KEPT:]))


def _read(name: str) -> list[_Comparison]:
    try:
        return [c for c in _FILE.validate_json((_folder() / name).read_bytes()) if c.launches[1:]]
    except (OSError, ValidationError):  # the runner is then a fresh one
        return []


def _folder() -> Path:
    return made_once("noise", "comparisons", lambda _: None, "the noise of earlier comparisons")


def _name(plan: Plan, case: Scenario, result: Result, metric: str) -> str:
    """Names all that noise depends on, bar the engines' code, which every comparison changes."""
    sides = [(target.engine, case.options_for(target)) for target in plan.targets]
    work = case.settings.model_dump(include=_TIMED, exclude_defaults=True), case.settings.gate.slice
    runner = result.host.processor, result.host.cores, result.host.gpus, plan.threads
    terms = [sides, work, case.checkpoint.name, case.workload.digest, metric, runner]
    digest = hashlib.sha256(json.dumps(terms, sort_keys=True, default=str).encode())
    return f"{digest.hexdigest()[:16]}.json"
