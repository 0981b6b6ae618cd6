"""Running checks on one target: as it was given, and then once under each variation."""

import random
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from abreast.checks import probes as ask
from abreast.checks.catalog import LONG, NEW_LAUNCH, Check, with_evidence
from abreast.checks.judges import Judges
from abreast.checks.outcome import Outcome, Violation, failed, shrink
from abreast.checks.under_test import EngineUnderTest, Replies
from abreast.errors import BadInput, Crashed, OutOfMemory, Unsupported, one_line
from abreast.plan.plan import Plan
from abreast.plan.scenarios import Scenario
from abreast.results.findings import Evidence, Finding, Golden, Probe
from abreast.results.survey import Trace
from abreast.targets.syntax import Target

MOST_SHRUNK = 3  # failures: one fault often fails many checks


class Checked(NamedTuple):
    """A check that has run, with the terms that it takes to repeat it."""

    case: str
    name: str
    target: Target
    probes: list[Probe]
    options: dict[str, Any]  # laid over the target's own
    longest: int  # the request that the engine had room for
    outcome: Outcome

    @property
    def crashed(self) -> bool:
        """Whether the engine did."""
        return any(each.rule == "crash" for each in self.outcome.violations)

    def finding(self) -> Finding:
        """Returns it as a record."""
        finding = Finding(
            case=self.case, name=self.name, target=self.target.name, **self.outcome._asdict()
        )
        if violations := self.outcome.violations:
            batch = {
                "probes": self.probes,
                "options": self.options,
                "longest_request": self.longest,
            }
            finding.evidence = Evidence.model_validate(vars(violations[0]) | batch)
            if all(each.rule in self.target.spec.known_differences for each in violations):
                finding.exemption = "known difference"
        return finding

    def is_among(self, failures: Sequence["Checked"]) -> bool:
        """Returns whether it is one of these failures again, perhaps on fewer probes."""
        alike = (each for each in failures if (each.case, each.name) == (self.case, self.name))
        rules = {found.rule for each in alike for found in each.outcome.violations}
        return bool(self.outcome.violation and self.outcome.violation.rule in rules)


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
        has_rival: bool = False,
        shrinks: int = MOST_SHRUNK,
    ) -> None:
        """Starts the engine, with room for the probes and for a request of `longest` tokens.

        With `has_rival`, the other side will show whose fault a crash is, so none is raised.
        """
        cases = [case.seen_by(target) for case in cases]
        self._cases, self._replay, self._shrinks_left = cases, replay or {}, shrinks
        self._first = cases[0]  # on which most checks run for all
        self._announce = judges.launcher.progress.announce
        loaded = 2 if self._first.settings.checks.score_afterwards is False else 1
        start = plan.start(target, cases, loaded, nonce=random.getrandbits(48))
        stored = [evidence.longest_request for evidence in self._replay.values()]
        self._longest = max(stored or [start.setup.longest_request, ask.LONGEST, longest])
        setup = replace(
            start.setup,
            num_requests=max(start.setup.num_requests, ask.MOST_AT_ONCE),
            longest_request=self._longest,
            total_tokens=max(start.setup.total_tokens, ask.MOST_AT_ONCE * 40, longest, *stored),
        )
        self.engine = EngineUnderTest(start._replace(setup=setup), self._first, judges)
        # A replay may ask nothing but what crashed it, after it had answered other requests.
        self.engine.has_answered = has_rival or any(
            e.rule == "crash" for e in self._replay.values()
        )
        if self.engine.takes_the_device:  # each try would load both the engine and the reference
            self._shrinks_left = 0

    def golden(self) -> Iterator[Golden]:
        """Yields outputs for a later check to compare with. Call it before `run`."""
        engine = self.engine
        for engine.case in self._cases if self._first.kind.has_tokens else ():
            batches = [ask.workload(engine.case)]
            batches += [ask.company(engine)] if engine.case is self._first else []
            for probes in filter(None, map(engine.usable, batches)):
                with self._leaving_crashes_to_checks():
                    yield Golden.of(engine.case.name, probes, engine.first(probes) or [])

    def run(self, checks: Sequence[Check]) -> Iterator[Checked]:
        """Yields each check that suits the cases as it ends, with as few restarts as can be."""
        engine = self.engine
        engine.case, checks = self._first, [c for c in checks if c.suits(self._first)]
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
        yield from self._each(
            lacking, Outcome("skipped", f"{engine.target.engine} has no option for that")
        )

    def rehearse(self, checks: Sequence[Check]) -> Iterator[tuple[str, Trace]]:
        """Yields what each check runs until it needs the reference, or crashes."""
        engine = self.engine
        at_start = engine.lines()
        for variation, each in self._by_variation(checks).items():
            engine.as_given = variation is None
            if variation == NEW_LAUNCH:  # a fork runs the same lines
                engine.start({})
            else:
                self._start_for(variation)
            at_start = engine.lines() or at_start
            for check in each:
                self._announce(f"surveying the check {check.name}")
                engine.last_crash, engine.has_lost_lines = None, False
                engine.ask_ahead(partial(self._one, check, variation))
                engine.answer_from(deque())
                lines = engine.lines()
                is_whole = engine.launch.is_traceable and not engine.has_lost_lines
                yield check.name, Trace(at_start, lines, is_whole, bool(engine.last_crash))

    def _by_variation(self, checks: Sequence[Check]) -> dict[str | None, list[Check]]:
        """Those that need no new start come first. One that the engine cannot run is left out."""
        target = self.engine.target
        offered = {*self.engine.variations, LONG}
        if not target.spec.takes_url or "command" in self._first.options_for(target):
            offered.add(NEW_LAUNCH)
        found: dict[str | None, list[Check]] = {None: [], "speculating": []}
        for check in checks:
            variation = next((name for name in check.variations if name in offered), None)
            if variation or not check.variations:
                found.setdefault(variation, []).append(check)
        return {variation: each for variation, each in found.items() if each}

    def _under(self, variation: str | None, checks: list[Check]) -> Iterator[Checked]:
        engine = self.engine
        engine.as_given = variation is None
        try:
            options = self._start_for(variation)
        except (BadInput, OutOfMemory) as refusal:  # our terms do not go with the target's own
            reason = f"the engine did not start with this check's options ({one_line(refusal)})"
            yield from self._each(checks, Outcome("skipped", reason))
            return
        except Crashed as crash:
            engine.last_crash = crash
            yield from self._each(checks, self._crashed(crash))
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
            yield Checked(
                engine.case.name, check.name, engine.target, probes, options, self._longest, outcome
            )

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
            return [], self._crashed(crash)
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
        """Returns the engine's fault. Raises if it has never answered, or the reference crashed."""
        if not self.engine.has_answered or crash is not self.engine.last_crash:
            raise crash
        return failed(Violation("crash", f"the engine crashed ({crash.cause})", way=crash.way))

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
        return self.engine.usable((stored and stored.probes) or check.probes(self.engine))

    def _each(self, checks: Sequence[Check], outcome: Outcome) -> Iterator[Checked]:
        """Yields these checks with one outcome, since none of them could begin."""
        case, target = self._first.name, self.engine.target
        return (
            Checked(case, check.name, target, [], {}, self._longest, outcome) for check in checks
        )
