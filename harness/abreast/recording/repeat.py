"""The command that repeats a failed check, and reading back what it replays."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from abreast.errors import BadInput
from abreast.kinds import KINDS
from abreast.plan.plan import Plan
from abreast.plan.scenarios import Scenario
from abreast.results import store
from abreast.results.findings import MATCHES, SUBJECTS, Evidence, Finding, Golden
from abreast.results.result import Result
from abreast.results.workload import Workload
from abreast.suite.load import Suite
from abreast.system.dotted import flatten
from abreast.system.paths import portable
from abreast.system.text import command_line
from abreast.targets.serve_args import read_serve_args
from abreast.targets.syntax import Target

_FLAGS = {"workload.seed": "--seed", "git.repo": "--repo", "git.base_env": "--base-env"}
_FLAGS |= {"git.build": "--build"}
# These bear on timing, or on which checks run.
_NOT_REPEATED = {
    *("measure.repeats", "measure.warmup_tokens", "measure.turns", "checks.only", "checks.shrink")
}


class Replay(NamedTuple):
    """What a stored result holds for running its failures again."""

    evidence: dict[str, Evidence]  # by check
    workload: Workload  # of their case, which sizes the engine and measures rounding
    golden: list[Golden]  # the baseline's outputs in that case


def read_replay(path: Path, only: Collection[str] | None, number: int = 1) -> Replay:
    """Returns the `number`-th failure of each check named. Raises BadInput if there is none."""
    stored = store.load_whole(path)
    wanted = (each for each, nth in _numbered(stored) if nth == number)
    failures = [each for each in wanted if only is None or each.name in only]
    if not failures:
        raise BadInput(f"{path} holds no such failure to replay; leave out --replay or --only.")
    case = next(case for case in stored.cases if case.name == failures[0].case)
    matched = next((each.case for each in failures if each.name == MATCHES), None)
    batches = stored.baseline_golden if stored.kind == "check" else first_outputs(stored)
    evidence = {each.name: each.evidence for each in failures if each.evidence}
    return Replay(evidence, case.workload, [batch for batch in batches if batch.case == matched])


def first_outputs(stored: Result) -> list[Golden]:
    """Returns the first trial of the first target in each case, if its token ids are known."""
    first, cases = stored.targets[0].name, [c for c in stored.cases if KINDS[c.kind].has_tokens]
    cases = [case for case in cases if not case.workload.is_too_long_to_judge]
    trials = ((c, trial) for c in cases for trial in stored.trials_of(c.name, first)[:1])
    batches = (case.golden(trial) for case, trial in trials)
    return [batch for batch in batches if any(batch.token_ids)]


def write_repeat_commands(result: Result, plan: Plan, path: Path) -> None:
    """Gives each failure a command line that repeats it, without the suite file."""
    cases, targets = {c.name: c for c in plan.cases}, {t.name: t for t in plan.targets}
    for finding, number in (each for each in _numbered(result) if each[0].name not in SUBJECTS):
        case = cases[finding.case]
        terms = _terms(plan.suite, case, case.side(targets[finding.target]))
        if any(judge.replaces for judge in result.judges):  # it was the reference
            terms += [f"--baseline={t.text}" for t in plan.targets if t.name != finding.target]
        words = ["abreast", "check", *terms, "--replay", str(path), "--only", finding.name]
        assert finding.evidence
        which = ["--failure", str(number)] if number > 1 else []
        finding.evidence.command = command_line(words + which)


def command_for_one(plan: Plan, which: Sequence[str], target: str) -> str:
    """Returns a command line that checks one twin or parser again, beside any other side.

    `which` is the suite, and the words that name it there.
    """
    settings, words = plan.suite.settings, ["abreast", "check", *which]
    for side in sorted(plan.targets, key=lambda side: side.name != target):
        words += ["--target" if side.name == target else "--baseline", _located(plan.suite, side)]
    keys = flatten(settings.model_dump(include={"git", "options"}, exclude_defaults=True))
    keys = {k: v for k, v in keys.items() if k.startswith("git.") or k in plan.suite.overridden}
    return command_line(words + _assigned(plan.suite, settings.workload.seed, keys))


def _numbered(result: Result) -> Iterator[tuple[Finding, int]]:
    seen: Counter[str] = Counter()
    for finding in (each for each in result.findings if each.evidence):
        seen[finding.name] += 1
        yield finding, seen[finding.name]


def _from_here(suite: Suite, key: str, value: Any) -> Any:
    """A path in a suite file is relative to that file."""
    folder = suite.folder_of(key)
    is_path = isinstance(value, str) and folder != Path() and (folder / value).exists()
    return portable(folder / value) if is_path else value


def _located(suite: Suite, target: Target) -> str:
    if not target.where:
        return target.text
    return target.text.replace(
        f"@{target.where}", f"@{_from_here(suite, 'targets', target.where)}", 1
    )


def _terms(suite: Suite, case: Scenario, target: Target) -> list[str]:
    settings, checkpoint, text = case.settings, case.checkpoint, _located(suite, target)
    options = case.options_for(target).items()
    line = settings.serve_args if target.spec.command and not settings.has_stand_in else ""
    typed = {*target.options, *read_serve_args(line, target.spec)}
    text += "".join(f",{name}={json.dumps(v)}" for name, v in options if name not in typed)
    repeated: Any = {
        "measure": True,
        "checks": True,
        "git": True,
        "image": True,
        "quality": {"max_kl"},
    }
    tables = settings.model_dump(include=repeated, exclude_defaults=True)
    keys = {key: value for key, value in flatten(tables).items() if key not in _NOT_REPEATED}
    if case.wants_prefix_cache:
        keys["measure.reset_prefix_cache"] = False
    keys |= case.kind.repeated(settings, checkpoint)
    if settings.thin_model:  # which has no name of its own to be found by
        keys |= {"model": _from_here(suite, "model", settings.model), "thin_model": True}
    words = ["--target", text, "--model", keys.pop("model")]
    words += [f"--serve-args={line}"] if line else []
    words += ["--revision", settings.revision] if settings.revision else []
    return words + _assigned(suite, settings.workload.seed, keys)


def _assigned(suite: Suite, seed: int, keys: dict[str, Any]) -> list[str]:
    words = []
    for key, value in ({"workload.seed": seed or None} | keys).items():
        if value is not None:
            value = value if key == "git.build" else _from_here(suite, key, value)
            assignment = f"--set={key}={json.dumps(value)}"
            words += [_FLAGS[key], str(value)] if key in _FLAGS else [assignment]
    return words
