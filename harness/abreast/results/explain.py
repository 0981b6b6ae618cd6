"""Where two sides' times differ, and how noisy their rounds were."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

from abreast.results.records import Profile, Trial
from abreast.results.schema import CaseRecord, CaseSummary, Hotspot, Phase, Result, Round
from abreast.stats.ratio import noise

_HOTSPOTS = 5  # of each kind


def _count(trial: Trial, name: str) -> int:
    return trial.counters.get(name, 0)


def explain(result: Result, case: CaseRecord, blocks: Sequence[Sequence[Round]]) -> CaseSummary:
    def means(figure: Callable[[Trial], float]) -> tuple[float, float]:
        ours, theirs = (
            fmean(fmean(figure(pair[side]) for pair in block) for block in blocks)
            for side in (0, 1)
        )
        return ours, theirs

    closed = [block for block in result.blocks if block.case == case.name]
    scatter = noise([[old.duration_s / new.duration_s for old, new in block] for block in blocks])
    prefill = Phase(
        name="prefill",
        steps=means(lambda trial: _count(trial, "prefill_steps")),
        ms=means(lambda trial: _count(trial, "prefill_us") / 1000),
    )
    decode = Phase(
        name="decode",
        steps=means(lambda trial: _count(trial, "steps") - _count(trial, "prefill_steps")),
        ms=means(lambda trial: trial.duration_s * 1000 - _count(trial, "prefill_us") / 1000),
    )
    in_process = all("prefill_steps" in trial.counters for trial in blocks[0][0])
    return CaseSummary(
        case=case.name,
        interleave=closed[-1].interleave if closed else None,
        launches=len(blocks),
        rounds=sum(map(len, blocks)),
        measured_s=sum(block.duration_s for block in closed),
        round_noise=scatter.rounds,
        launch_noise=scatter.launches,
        phases=[prefill, decode] if in_process else [],
        peak_memory_bytes=means(lambda trial: trial.peak_memory_bytes * in_process),
        peak_device_memory_bytes=means(lambda trial: trial.peak_device_memory_bytes or 0),
        hotspots=list(_hotspots(result, case)),
    )


def _hotspots(result: Result, case: CaseRecord) -> Iterator[Hotspot]:
    profiles: dict[str, Profile] = {p.target: p for p in result.profiles if p.case == case.name}
    if len(profiles) < 2:
        return
    ours, theirs = (profiles[target.name].own_times_s for target in result.targets)
    for kind in sorted(ours.keys() | theirs.keys(), reverse=True):
        old, new = ours.get(kind, {}), theirs.get(kind, {})
        spots = [
            Hotspot(kind=kind, name=name, ms=(old.get(name, 0) * 1000, new.get(name, 0) * 1000))
            for name in sorted(old.keys() | new.keys())
        ]
        yield from sorted(spots, key=lambda spot: -abs(spot.ms[1] - spot.ms[0]))[:_HOTSPOTS]
