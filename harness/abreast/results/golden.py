"""A stored result as the baseline of a check."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from abreast.errors import BadInput
from abreast.results.findings import Golden, as_probes
from abreast.results.records import Launch, Trial
from abreast.results.schema import CaseRecord, Result


def of_trial(case: CaseRecord, trial: Trial) -> Golden:
    width, ids = case.settings.sampling.width, [list(o.token_ids) for o in trial.outputs]
    by_request = [ids[start : start + width] for start in range(0, len(ids), width)]
    probes = as_probes(case.workload, case.settings.sampling)
    return Golden(case=case.name, probes=probes, token_ids=by_request)


def golden_outputs(stored: Result, path: Path, now: Result) -> list[Golden]:
    """Those of a check, or of the first target of a measurement."""
    models = {case.model for case in stored.cases}
    if models != {case.model for case in now.cases}:
        raise BadInput(f"{path} holds outputs of {min(models)}; pass --model {min(models)}.")
    batches = stored.golden + [
        of_trial(case, trial)
        for case in stored.cases
        for trial in stored.trials_of(case.name, stored.targets[0].name)[:1]
    ]
    if not batches:
        raise BadInput(f"{path} holds no outputs; give the result of a check with no --only.")
    names = [case.name for case in now.cases]
    return [b if b.case in names else b.model_copy(update={"case": names[0]}) for b in batches]


def other_environment(stored: Result, now: Result) -> Iterator[str]:
    def facts(result: Result, launches: Sequence[Launch]) -> dict[str, object]:
        launch = launches[0]
        return {
            "processor": result.host.processor,
            "device": launch.device_name or launch.device,
            "dtype": launch.settings.get("dtype"),
            "threads": launch.threads,
            "model revision": result.cases[0].model_revision,
            "engine": f"{result.targets[0].engine} {launch.version}",
            "torch": launch.packages.get("torch"),
        }

    first = [launch for launch in stored.launches if launch.target == stored.targets[0].name]
    old, new = facts(stored, first), facts(now, now.launches)
    if changed := [
        f"{name}: {old[name]}, now {new[name]}" for name in old if old[name] != new[name]
    ]:
        yield (
            f"The golden outputs come from another environment ({'; '.join(changed)}), so near "
            "ties and the random stream may differ."
        )
