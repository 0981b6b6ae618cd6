"""The order of work in checking: the target as given, then once under each variation."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from abreast.checks import probes as ask
from abreast.checks.bench import Bench
from abreast.checks.catalog import NEW_LAUNCH, Check, with_evidence
from abreast.checks.judges import Judges
from abreast.checks.outcome import Outcome, Violation, failed
from abreast.checks.shrink import shrink
from abreast.errors import BadInput, Crashed, Unsupported, one_line
from abreast.measure.lineup import setup_for
from abreast.measure.subject import Processes, Subject
from abreast.plan.cases import PlannedCase, PlannedTarget
from abreast.results.findings import CheckSummary, Evidence, Golden, Probe
from abreast.worker.engine import Setup

_MOST_SHRUNK = 3  # failures: one fault often fails many checks


@dataclass
class Inspection:
    """One target on cases that share their engine options."""

    entry: PlannedTarget
    position: int
    cases: Sequence[PlannedCase]
    processes: Processes
    judges: Judges
    announce: Callable[[str], None]
    replay: Mapping[str, Evidence] = field(default_factory=dict)
    longest: int = 0  # of requests from elsewhere
    shrinks_left: int = _MOST_SHRUNK

    def __enter__(self) -> "Inspection":
        self._setup = self._sized()
        self._subject = Subject(
            self.entry, self.position, self.cases[0], self._setup, self.processes
        )
        self.announce(f"starting {self.entry.target.name}")
        self._subject.start({})
        self.launch = self._subject.launch
        self.announce("measuring how much is rounding")
        judge = self.judges.of(self.cases[0], self.launch)
        self.benches = [Bench(self._subject, judge, case) for case in self.cases]
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error is None:
            self._subject.stop()

    def golden(self) -> Iterator[Golden]:
        """Before `run`, while the target is loaded as it was given."""
        for bench in self.benches:
            batches = [ask.workload(bench.case)]
            batches += [ask.company(bench)] if bench is self.benches[0] else []
            for probes in filter(None, map(bench.usable, batches)):
                with self._leaving_crashes_to_checks():
                    yield Golden.of(bench.case.name, probes, bench.first(probes) or [])

    def run(self, checks: Sequence[Check]) -> Iterator[CheckSummary]:
        target = self.entry.target
        restarts = not target.spec.is_server or "command" in self.cases[0].options_for(target)
        offered = dict(self._subject.variations)
        offered.update({NEW_LAUNCH: {}} if restarts else {})
        by_variation: dict[str | None, list[Check]] = {None: []}
        lacking = []
        for check in checks:
            variation = next((name for name in check.variations if name in offered), None)
            if check.variations and not variation:
                lacking.append(check)
                continue
            by_variation.setdefault(variation, []).append(check)
            if check.prepare and variation:
                self.announce(f"preparing {check.name}")
                with self._leaving_crashes_to_checks():
                    check.prepare(self.benches[0], self._probes(check, self.benches[0]))
        # Those that need no new start come first.
        for variation in sorted(by_variation, key=lambda name: name not in (None, "speculating")):
            yield from self._under(
                variation, offered.get(variation or "", {}), by_variation[variation]
            )
        skipped = Outcome("skipped", f"{self.entry.target.engine} has no option for that")
        yield from (self._summary(check, self.benches[0], skipped) for check in lacking)

    def _under(
        self, variation: str | None, options: dict[str, Any], checks: list[Check]
    ) -> Iterator[CheckSummary]:
        self.benches[0].as_given = variation is None
        if options or variation == NEW_LAUNCH:
            self.announce(f"starting {self.entry.target.name} for {variation}")
            try:
                self._subject.start(options, new_process=variation == NEW_LAUNCH)
            except BadInput as refusal:  # our options do not go with the target's own
                skipped = Outcome("skipped", f"it would not start for that ({one_line(refusal)})")
                yield from (self._summary(check, self.benches[0], skipped) for check in checks)
                return
        for check in checks:
            for bench in self.benches if check.each_case else self.benches[:1]:
                yield self._one(check, bench, variation, options)

    def _one(
        self, check: Check, bench: Bench, variation: str | None, options: dict[str, Any]
    ) -> CheckSummary:
        self.announce(f"checking {check.name}")
        try:
            probes = self._probes(check, bench)
        except Crashed as crash:  # in a first run that the probes are made from
            return self._summary(check, bench, self._crashed(crash))
        except Unsupported as lack:
            return self._summary(check, bench, Outcome("skipped", str(lack)))
        if not probes:
            reason = f"{self.entry.target.engine} has no {check.needs or 'setting for that'}"
            return self._summary(check, bench, Outcome("skipped", reason))
        self._subject.counters.clear()
        outcome = with_evidence(self._test(check, bench, probes), variation, bench)
        settings = bench.case.settings
        known = check.name in self.replay or check.name in settings.waivers
        if outcome.violation and self.shrinks_left and not known:
            self.shrinks_left -= 1
            self.announce(f"shrinking the failure of {check.name}")
            test = partial(self._test, check, bench)
            probes, outcome = shrink(probes, outcome, test, settings.checks.shrink)
        evidence = evidence_of(outcome, probes, options, self._setup.longest_request)
        return self._summary(check, bench, outcome, evidence)

    def _test(self, check: Check, bench: Bench, probes: list[Probe]) -> Outcome:
        try:
            return check.test(bench, probes)
        except Crashed as crash:
            return self._crashed(crash)
        except Unsupported as lack:
            return Outcome("skipped", str(lack))

    def _crashed(self, crash: Crashed) -> Outcome:
        """A fault of the engine, unless it answers nothing at all or the reference crashed."""
        if not self._subject.has_answered or self._subject.is_loaded:
            raise crash
        return failed(Violation("crash", f"the engine crashed ({crash.cause})"))

    @contextmanager
    def _leaving_crashes_to_checks(self) -> Iterator[None]:
        try:
            with suppress(Unsupported):
                yield
        except Crashed as crash:
            self._crashed(crash)

    def _probes(self, check: Check, bench: Bench) -> list[Probe]:
        if check.needs and not bench.has(check.needs):
            return []
        stored = self.replay.get(check.name)
        return bench.usable(stored.probes if stored else check.probes(bench))

    def _summary(
        self, check: Check, bench: Bench, outcome: Outcome, evidence: Evidence | None = None
    ) -> CheckSummary:
        return CheckSummary(
            case=bench.case.name,
            name=check.name,
            status=outcome.status,
            detail=outcome.detail,
            target=self.entry.target.name,
            gated=True,
            evidence=evidence,
        )

    def _sized(self) -> Setup:
        # The reference model counts as a second engine.
        own = setup_for(self.cases, engines_loaded=2)
        stored = [evidence.longest_request for evidence in self.replay.values()]
        return replace(
            own,
            num_requests=max(own.num_requests, ask.MOST_AT_ONCE),
            longest_request=max(stored or [own.longest_request, ask.LONGEST, self.longest]),
            total_tokens=max(own.total_tokens, ask.MOST_AT_ONCE * 40, self.longest, *stored),
        )


def evidence_of(
    outcome: Outcome, probes: list[Probe], options: dict[str, Any], longest_request: int
) -> Evidence | None:
    if not (violation := outcome.violation):
        return None
    return Evidence(
        rule=violation.rule,
        probes=probes,
        request=violation.request,
        position=violation.position,
        context=violation.context,
        options=options,
        longest_request=longest_request,
    )
