"""The order of work in checking: a target as it was given, then once under each variation."""

import random
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from abreast.checks import probes as ask
from abreast.checks.catalog import CHECKS, LONG, NEW_LAUNCH, Check, matches_baseline, with_evidence
from abreast.checks.judges import Judges
from abreast.checks.outcome import Outcome, Violation, failed, shrink
from abreast.checks.under_test import EngineUnderTest, Replies
from abreast.errors import BadInput, Crashed, OutOfMemory, Unsupported, one_line
from abreast.plan.plan import Plan
from abreast.plan.scenarios import Scenario
from abreast.plan.selection import LinesRun
from abreast.results.findings import Evidence, Finding, Golden, Probe
from abreast.results.records import Record
from abreast.targets.syntax import Target

_MOST_SHRUNK = 3  # failures: one fault often fails many checks


def check_target(
    plan: Plan,
    target: Target,
    checks: Sequence[Check],
    judges: Judges,
    baseline: Target | None = None,
    golden: Sequence[Golden] | None = None,
    replay: Mapping[str, Evidence] | None = None,
) -> Iterator[Record]:
    """Yields a finding for each check, and yields it again, exempted, if the baseline shares it.

    A failure is shrunk only once it is known to be the target's own.
    With `golden` outputs, matches-baseline comes first. `replay` gives checks their batches.
    """
    checks = [matches_baseline(golden), *checks] if golden is not None else checks
    longest = max((len(p.prompt) + p.max_tokens for b in golden or () for p in b.probes), default=0)
    for group in plan.groups() if checks else ():
        start = partial(Checker, plan, target, group, judges, replay, longest)
        checker, failures = start(shrinks=0) if baseline else start(), []
        if target is plan.targets[0]:  # not a comparison's candidate, which has its trials
            yield checker.engine.launch
            yield from checker.golden() if plan.suite.settings.checks.only is None else ()
        for finding in checker.run(checks):
            yield finding
            waived = finding.name in plan.suite.settings.waivers
            failures += [finding] if finding.evidence and not (waived or finding.exemption) else []
        checker.engine.stop()
        if not baseline:
            continue
        known = set[object]()
        if again := _behind(failures, list(CHECKS.values())):
            checker = Checker(plan, baseline, group, judges, shrinks=0)
            known = {_fault(finding) for finding in checker.run(again)}
            checker.engine.stop()
        for finding in (each for each in failures if _fault(each) in known):
            yield finding.model_copy(update={"exemption": "already there"})
        own = [each for each in failures if _fault(each) not in known]
        if own and not (replay or checker.engine.takes_the_device):
            checker, faults = start(), set(map(_fault, own))
            shrunk = checker.run(_behind(own, checks)[:_MOST_SHRUNK])
            yield from (finding for finding in shrunk if _fault(finding) in faults)
            checker.engine.stop()


def _behind(findings: Sequence[Finding], checks: Sequence[Check]) -> list[Check]:
    return [check for check in checks if any(each.name == check.name for each in findings)]


def outputs_of(plan: Plan, baseline: Target, judges: Judges) -> Iterator[Golden]:
    """Yields a live baseline's outputs, for matches-baseline."""
    for group in plan.groups():
        checker = Checker(plan, baseline, group, judges)
        yield from (batch.model_copy(update={"of_baseline": True}) for batch in checker.golden())
        checker.engine.stop()


def _fault(finding: Finding) -> object:
    return finding.case, finding.name, finding.evidence and finding.evidence.rule


class Checker:
    """Checks one target on a group of cases that share their engine options."""

    def __init__(
        self,
        plan: Plan,
        target: Target,
        cases: Sequence[Scenario],
        judges: Judges,
        replay: Mapping[str, Evidence] | None = None,
        longest: int = 0,
        shrinks: int = _MOST_SHRUNK,
    ) -> None:
        """Starts the engine, with room for the probes and for a request of `longest` tokens."""
        cases = [case.seen_by(target) for case in cases]
        self._cases, self._replay, self._shrinks_left = cases, replay or {}, shrinks
        self._announce = judges.launcher.progress.announce
        loaded = 2 if cases[0].settings.checks.score_afterwards is False else 1
        start = plan.start(target, cases, loaded, nonce=random.getrandbits(48))
        stored = [evidence.longest_request for evidence in self._replay.values()]
        self._longest = max(stored or [start.setup.longest_request, ask.LONGEST, longest])
        setup = replace(
            start.setup,
            num_requests=max(start.setup.num_requests, ask.MOST_AT_ONCE),
            longest_request=self._longest,
            total_tokens=max(start.setup.total_tokens, ask.MOST_AT_ONCE * 40, longest, *stored),
        )
        self.engine = EngineUnderTest(start._replace(setup=setup), cases[0], judges)
        if self.engine.takes_the_device:  # each try would load both the engine and the reference
            self._shrinks_left = 0

    def golden(self) -> Iterator[Golden]:
        """Yields outputs for a later check to compare with. Call it before `run`."""
        engine = self.engine
        for engine.case in self._cases:
            batches = [ask.workload(engine.case)]
            batches += [ask.company(engine)] if engine.case is self._cases[0] else []
            for probes in filter(None, map(engine.usable, batches)):
                with self._leaving_crashes_to_checks():
                    yield Golden.of(engine.case.name, probes, engine.first(probes) or [])

    def run(self, checks: Sequence[Check]) -> Iterator[Finding]:
        """Yields a finding for each check, with as few restarts as their variations allow."""
        engine = self.engine
        engine.case = self._cases[0]
        by_variation = self._by_variation(checks)
        able = [check for each in by_variation.values() for check in each]
        for check in able:
            if check.prepare and check.variations:
                self._announce(f"preparing {check.name}")
                with self._leaving_crashes_to_checks():
                    check.prepare(engine, self._probes(check))
        for variation, each in by_variation.items():
            yield from self._under(variation, each)
        lacking = [check for check in checks if check not in able]
        yield from self._skipped(lacking, f"{engine.target.engine} has no option for that")

    def rehearse(self, checks: Sequence[Check]) -> Iterator[tuple[Check, LinesRun]]:
        """Yields the traced lines that each check runs before it first needs the reference."""
        engine = self.engine
        for variation, each in self._by_variation(checks).items():
            engine.as_given = variation is None
            self._start_for(variation if variation != NEW_LAUNCH else None)
            for check in each:
                self._announce(f"surveying the check {check.name}")
                engine.ask_ahead(partial(self._one, check, variation))
                engine.answer_from(deque())
                yield check, engine.lines()

    def _by_variation(self, checks: Sequence[Check]) -> dict[str | None, list[Check]]:
        """Those that need no new start come first. One that the engine cannot run is left out."""
        target = self.engine.target
        offered = {*self.engine.variations, LONG}
        if not target.spec.takes_url or "command" in self._cases[0].options_for(target):
            offered.add(NEW_LAUNCH)
        found: dict[str | None, list[Check]] = {None: [], "speculating": []}
        for check in checks:
            variation = next((name for name in check.variations if name in offered), None)
            if variation or not check.variations:
                found.setdefault(variation, []).append(check)
        return {variation: each for variation, each in found.items() if each}

    def _under(self, variation: str | None, checks: list[Check]) -> Iterator[Finding]:
        engine = self.engine
        engine.as_given = variation is None
        try:
            options = self._start_for(variation)
        except (BadInput, OutOfMemory) as refusal:  # our terms do not go with the target's own
            reason = f"the engine did not start with this check's options ({one_line(refusal)})"
            yield from self._skipped(checks, reason)
            return
        work = [(c, case) for c in checks for case in self._cases[: None if c.each_case else 1]]
        ahead, early = list[Replies](), work if engine.takes_the_device else []
        for check, engine.case in early:
            self._announce(f"generating for {check.name}")
            ahead.append(engine.ask_ahead(partial(self._one, check, variation)))
        for check, engine.case in work:
            self._announce(f"checking {check.name}")
            engine.answer_from(ahead.pop(0) if ahead else deque())
            probes, outcome = self._one(check, variation)
            where = (engine.case.name, check.name, engine.target)
            yield outcome.finding(*where, probes, options, self._longest)

    def _start_for(self, variation: str | None) -> dict[str, Any]:
        """Starts the engine again if the variation needs that, and returns its options."""
        engine = self.engine
        options, is_long = engine.variations.get(variation or "", {}), variation == LONG
        if options or variation == NEW_LAUNCH or (is_long and not engine.target.spec.takes_url):
            self._announce(f"starting {engine.target.name} for {variation}")
            engine.start(options, new_process=variation == NEW_LAUNCH, is_long=is_long)
        return options

    def _one(self, check: Check, variation: str | None) -> tuple[list[Probe], Outcome]:
        engine, settings = self.engine, self.engine.case.settings
        try:
            probes = self._probes(check)
        except Crashed as crash:  # in a first run that the probes are made from
            return [], self._crashed(crash)._replace(violation=None)
        except Unsupported as lack:
            return [], Outcome("skipped", str(lack))
        if not probes:
            lacking = check.needs or "setting for that"
            return [], Outcome("skipped", f"{engine.target.engine} has no {lacking}")
        engine.counters.clear()
        outcome = with_evidence(self._test(check, probes), variation, engine)
        is_known = check.name in self._replay or check.name in settings.waivers
        if not (outcome.violation and self._shrinks_left) or is_known:
            return probes, outcome
        self._shrinks_left -= 1
        self._announce(f"shrinking the failure of {check.name}")
        return shrink(probes, outcome, partial(self._test, check), settings.checks.shrink)

    def _test(self, check: Check, probes: list[Probe]) -> Outcome:
        try:
            return check.test(self.engine, probes)
        except Crashed as crash:
            return self._crashed(crash)
        except Unsupported as lack:
            return Outcome("skipped", str(lack))

    def _crashed(self, crash: Crashed) -> Outcome:
        """A fault of the engine, unless it answers nothing at all or the reference crashed."""
        # A replay may ask nothing but what crashed it, after it had answered other requests.
        crashed_before = any(evidence.rule == "crash" for evidence in self._replay.values())
        if not (self.engine.has_answered or crashed_before) or crash is not self.engine.last_crash:
            raise crash
        return failed(Violation("crash", f"the engine crashed ({crash.cause})"))

    @contextmanager
    def _leaving_crashes_to_checks(self) -> Iterator[None]:
        try:
            with suppress(Unsupported):
                yield
        except Crashed as crash:
            self._crashed(crash)

    def _probes(self, check: Check) -> list[Probe]:
        if check.needs and not self.engine.has(check.needs):
            return []
        stored = self._replay.get(check.name)
        return self.engine.usable(stored.probes if stored else check.probes(self.engine))

    def _skipped(self, checks: Sequence[Check], reason: str) -> Iterator[Finding]:
        skipped, case = Outcome("skipped", reason), self._cases[0].name
        return (skipped.finding(case, c.name, self.engine.target, [], {}, 0) for c in checks)
