"""`abreast bisect`: the first commit that is slower, and the first that fails a check."""

import contextlib
import hashlib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from abreast.checks.catalog import CHECKS
from abreast.commands.check import check
from abreast.commands.compare import compare
from abreast.errors import AbreastError, BadInput, Interrupted
from abreast.plan.scenarios import read_suite
from abreast.plan.targets import locator_for
from abreast.recording.invocation import Invocation
from abreast.results import store
from abreast.results.experiments import BisectionState, Mark
from abreast.results.findings import SUBJECTS
from abreast.results.head import BISECT
from abreast.results.host import Host
from abreast.results.result import Result
from abreast.results.summary import RUNS, Summary
from abreast.stats.ratio import typical
from abreast.suite.load import Suite
from abreast.system.files import locked, make_writable_folder
from abreast.system.sealing import sealed_target
from abreast.system.terminal import console
from abreast.system.text import counted, printable
from abreast.targets.git import Repository
from abreast.targets.hunks import commit_by_hunk
from abreast.targets.locate import engine_of, own_environments

SLOWER, WRONG = "slower", "wrong outputs"
_ALONG = ("--first-parent", "--reverse")


class Culprit(BaseModel):
    """The first bad commit for one symptom."""

    symptom: str
    scenario: str | None = None  # in which it is slower
    commits: list[str]  # more than one, if those between had to be skipped
    subjects: list[str]


def first_bad(commits: Sequence[str], mark: Callable[[str], Mark]) -> list[str]:
    """Returns the first bad commit, or all that it may be.

    The last is known to be bad, and the parent of the first to be good.
    """
    good, bad, skipped = -1, len(commits) - 1, set()
    while untried := [place for place in range(good + 1, bad) if place not in skipped]:
        middle = (good + bad) / 2
        place = min((abs(each - middle), each) for each in untried)[1]
        match mark(commits[place]):
            case "good":
                good = place
            case "bad":
                bad = place
            case "skipped":
                skipped.add(place)
    return list(commits[good + 1 : bad + 1])


class Bisection:
    """A search between two ends, which saves each step under `folder` and resumes from there."""

    def __init__(
        self,
        ends: tuple[str, str],
        suite: str,
        overrides: Mapping[str, Any],
        target: str | None,
        folder: Path,
        by_hunk: bool = False,
    ) -> None:
        """With `by_hunk`, it searches the hunks of their diff in the place of their commits."""
        self._suite, self._overrides, self._log = suite, overrides, console(stderr=True)
        chosen = read_suite(suite, overrides, compare=True)
        self._margin, self._scenarios = chosen.settings.margin, [c.name for c in chosen.scenarios]
        self._repository = source = Repository(locator_for(chosen).repo)
        if by_hunk:
            ends = self._take_apart(ends, chosen)
        self._good, bad = map(self._repository.commit, ends)
        span = f"{self._good}..{bad}"
        self._commits = self._repository.run("rev-list", *_ALONG, span).split()
        if not self._commits or self._repository.commit(f"{self._commits[0]}^") != self._good:
            raise BadInput(
                f"{ends[0]} is not among the first parents of {ends[1]}; give GOOD first."
            )
        self._target = sealed_target(
            target or engine_of(source.root, bool(chosen.settings.serve_args)) or ""
        )
        if not self._target or "@" in self._target.partition(",")[0]:
            raise BadInput("Name the engine and its options, with no @, as in --target vllm.")
        settings = [case.settings.for_digest() for case in chosen.cases]
        plan = json.dumps([span, self._target, settings, Host.here().processor], sort_keys=True)
        self.folder = folder / f"bisect-{hashlib.sha256(plan.encode()).hexdigest()[:8]}"
        make_writable_folder(self.folder, "--output")
        self._file, self._state = self.folder / "state.json", BisectionState()

    def _take_apart(self, ends: tuple[str, str], suite: Suite) -> tuple[str, str]:
        """Goes on in a clone that has a commit for each hunk, and returns the ends there."""
        source = self._repository
        self._repository, good, bad = commit_by_hunk(source, ends)
        keys = {"git.repo": str(self._repository.root)}
        own = (python for python in own_environments(source.root) if python.exists())
        if not suite.settings.git.base_env and (python := next(own, None)):
            keys["git.base_env"] = str(python)
        self._overrides = {**self._overrides, **keys}
        return good, bad

    def culprits(self) -> list[Culprit]:
        """Returns one for each symptom of the bad end. Raises BadInput if it has none."""
        with locked(self.folder, self.folder):
            with contextlib.suppress(OSError, ValidationError):
                self._state = BisectionState.model_validate_json(self._file.read_bytes())
            state = self._state
            if not (state.speedup or state.checks):
                self._find_symptoms()
            slower = [self._culprit(SLOWER, self._speed)] if state.speedup else []
            return slower + ([self._culprit(WRONG, self._outputs)] if state.checks else [])

    def _culprit(self, symptom: str, test: Callable[[str], Mark]) -> Culprit:
        commits = first_bad(self._commits, lambda commit: self._mark(symptom, test, commit))
        subjects = [self._repository.run("log", "-1", "--format=%s", each) for each in commits]
        scenario = self._state.scenario if symptom == SLOWER else None
        return Culprit(symptom=symptom, scenario=scenario, commits=commits, subjects=subjects)

    def _find_symptoms(self) -> None:
        self._log.print(f"comparing the ends, {counted(len(self._commits), 'commit')} apart")
        summary = self._compare(self._commits[-1], "ends", {}).summary
        slower = [m for m in summary.metrics if m.gated and m.verdict == "slower"]
        if worst := min(slower, key=lambda m: typical(m.launch_speedups), default=None):
            self._state.speedup = typical(worst.launch_speedups)
            self._state.scenario = worst.case if worst.case in self._scenarios else None
        self._state.checks = sorted(_wrong(summary))
        if summary.verdict != "regression":
            raise BadInput(
                f"The comparison of the two ends gives {summary.verdict}, so there is nothing to "
                "look for; choose a suite that shows the fault, or raise --budget."
            )
        self._save()

    def _mark(self, symptom: str, test: Callable[[str], Mark], commit: str) -> Mark:
        marks, why = self._state.marks.setdefault(symptom, {}), " (as found before)"
        if marks.get(commit, "skipped") == "skipped":  # whatever stood in the way may have gone
            try:
                marks[commit], why = test(commit), ""
            except Interrupted:
                raise
            except AbreastError as error:
                marks[commit], why = "skipped", f" ({error})"
            self._save()
        line = f"{symptom}? {commit[:10]} is {marks[commit]}{why}"
        self._log.print(printable(line), style="bold")
        return marks[commit]

    def _speed(self, commit: str) -> Mark:
        # Only a slowdown of half the whole need be told from none, which takes fewer launches.
        margin = min(0.9, max(self._margin, 1 / math.sqrt(self._state.speedup or 1) - 1))
        only_speed: dict[str, Any] = {"gate.outputs": False, "margin": f"{margin:.4f}"}
        only_speed["gate.least_coverage"] = "0%"  # what the scenario does not run cannot slow it
        only_speed |= {"gate.scenarios": [name]} if (name := self._state.scenario) else {}
        summary = self._compare(commit, "speed", only_speed).summary
        if any(metric.gated and metric.verdict == "slower" for metric in summary.metrics):
            return "bad"
        return "good" if summary.verdict == "pass" else "skipped"

    def _outputs(self, commit: str) -> Mark:
        known = [name for name in self._state.checks if name in CHECKS or name in SUBJECTS]
        if names := [name for name in known if name in CHECKS and not CHECKS[name].extra]:
            suite = self._chosen([commit], {"checks.only": names, "checks.shrink": "1ms"})
            result = check(self._call(suite, commit, "check"))
        else:  # it shows on twins or parsers, or in trials, of which one block will do
            result = self._compare(commit, "outputs", {"checks.only": known, "budget": "1ms"})
        wrong, unknown = _wrong(result.summary), result.summary.that_are("unknown")
        if RUNS in wrong - set(self._state.checks):  # another fault is in the way
            return "skipped"
        if wrong:
            return "bad"
        return "skipped" if any(names or each.name == RUNS for each in unknown) else "good"

    def _compare(self, commit: str, purpose: str, more: Mapping[str, Any]) -> Result:
        suite = self._chosen([self._good, commit], more)
        return compare(self._call(suite, commit, purpose))

    def _chosen(self, commits: list[str], more: Mapping[str, Any]) -> Suite:
        engine, comma, options = self._target.partition(",")
        targets = [f"{engine}@git:{commit[:12]}{comma}{options}" for commit in commits]
        settings = {**self._overrides, **more, "targets": targets, "gate.blame": False}
        return read_suite(self._suite, settings, compare=True)

    def _call(self, suite: Suite, commit: str, purpose: str) -> Invocation:
        output = self.folder / f"{commit[:10]}-{purpose}.json"
        return Invocation(BISECT, output=output, loaded=suite)

    def _save(self) -> None:
        store.save(self._state, self._file)


def _wrong(summary: Summary) -> set[str]:
    return {each.name for each in summary.that_are("broken") if each.about not in ("speed", "cost")}
