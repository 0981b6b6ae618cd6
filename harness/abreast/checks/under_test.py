"""An engine under check: started under one set of options after another, and asked untimed."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from abreast.checks.asking import answers_of, job_of
from abreast.checks.judge import OWN_TOP
from abreast.checks.judges import Judges
from abreast.checks.outcome import Outcome, failed
from abreast.checks.prompts import Prompts
from abreast.checks.rules import violations
from abreast.errors import Crashed, Unsupported
from abreast.model.checkpoint import UNKNOWN
from abreast.plan.scenarios import Scenario
from abreast.results.findings import Answer, Answers, Probe
from abreast.results.records import Launch
from abreast.results.survey import LinesRun, joined
from abreast.system import machine
from abreast.system.dotted import flatten
from abreast.targets.handle import Reply, Start
from abreast.targets.launcher import Side

Replies = deque[Reply | Crashed]
_LONGEST_CONTEXT = {False: 2304, True: 33_024}  # by whether it is on a GPU; past a power of two
_SHORT_TOKENS = 4096  # of the batches that run beside no long prompt


class _NotYet(Exception):
    """A test has come to its scoring, while the engine still has the device."""


class EngineUnderTest:
    """What a check works with: the engine, its judge, and its earlier answers."""

    launch: Launch  # the latest

    def __init__(self, start: Start, case: Scenario, judges: Judges) -> None:
        """Starts the target as it was given."""
        self.target, self.case = start.target, case  # the case whose requests are being checked
        self.as_given = True  # the loaded engine is the target itself, under no variation
        self.has_answered = False
        self.last_crash: Crashed | None = None
        self.has_lost_lines = False  # with a process that has died
        self.counters: Counter[str] = Counter()
        self._given, self._judges, self._launcher = start, judges, judges.launcher
        self._side: Side | None = None
        self._first: dict[tuple[Probe, ...], Answers] = {}
        self._ahead: Replies = deque()
        self._lines: LinesRun = {}
        self._is_asking_ahead = False
        self.busy_s = 0.0  # the time that it has taken to answer
        asked = case.settings.checks.score_afterwards
        is_shared = bool(machine.gpus()) and case.settings.checks.reference_device != "cpu"
        # If so, the engine and the reference are never loaded together.
        self.takes_the_device = is_shared if asked is None else asked
        self._launcher.progress.announce(f"starting {self.target.name}")
        if not self.takes_the_device:
            judges.expect(case, self.target)
        self.variations: dict[str, dict[str, Any]] = self.start({}).variations
        self.takes_the_device &= asked or self.launch.device.startswith("cuda")
        judges.make_room = self._make_room
        self._launcher.progress.announce("measuring how much is rounding")
        self.judge = judges.of(case, self.target, self.launch)
        reference = (self.judge.unquantised or self.judge).reference
        self.takes_the_device = bool(reference and self._excludes(reference.is_engine))
        default = _LONGEST_CONTEXT[self.launch.device.startswith("cuda")]
        self.longest_context = case.settings.checks.longest_context or default
        limits = (case.checkpoint.context, self.launch.context, start.options.get("max_model_len"))
        # The longest request that checks of long prompts may make.
        self.reach = min([self.longest_context, *(n for n in limits if type(n) is int and n > 0)])

    @property
    def exact(self) -> bool:
        """Whether two runs must give the very same tokens."""
        return self.case.settings.checks.exact

    @property
    def longest_request(self) -> int:
        """The most tokens that it has room for in one request, as it was given."""
        return self._given.setup.longest_request

    def start(
        self, changes: Mapping[str, Any], new_process: bool = False, is_long: bool = False
    ) -> Side:
        """Starts it again, with these options over the target's.

        With `is_long`, it has room for its whole `reach`, and by default a prefix cache.
        """
        self.stop()
        self._judges.leave_the_device(lambda reference: not self._excludes(reference.is_engine))
        self._start_again = partial(self.start, changes, is_long=is_long)
        start = self._given._replace(options={**self._given.options, **flatten(changes)})
        if is_long:
            start = start._replace(setup=start.setup.with_room(self.reach, _SHORT_TOKENS))
        self._side = self._launcher.relaunch(start, new_process)
        self.launch = self._side.launch
        return self._side

    def stop(self) -> None:
        """Ends it."""
        side, self._side = self._side, None
        if side:
            self._note_lines(side)
            self._launcher.stop([side.worker])

    def lines(self) -> LinesRun:
        """Returns the traced lines that it has run since the last call, in whichever launch."""
        if self._side:
            self._note_lines(self._side)
        lines, self._lines = self._lines, {}
        return lines

    def _note_lines(self, side: Side) -> None:
        if self._given.traced:
            try:
                self._lines = joined(self._lines, side.worker.lines()[0])
            except Crashed:
                self.has_lost_lines = True

    def has(self, feature: str) -> bool:
        """Returns whether the engine honours a setting."""
        return feature in self.launch.features

    def prompts(self, purpose: str) -> Prompts:
        """Returns a source of prompts that depends only on the seed and the purpose."""
        return Prompts(self.judge.vocabulary, self.case.settings.workload.seed, purpose)

    def usable(self, probes: Iterable[Probe]) -> list[Probe]:
        """Returns those that it can answer, without any log-probabilities or unseeding it lacks."""
        extras: dict[str, object] = {} if self.has("seeded") else {"seeded": True}
        if not self.has("logprobs"):
            extras["logprobs"] = None
        elif self.judge.reference is None:
            extras["logprobs"] = OWN_TOP
        fitted = (p.but(**extras | ({"logprobs": None} if p.beam_width else {})) for p in probes)
        able = [probe for probe in fitted if all(map(self.has, self._needs(probe)))]
        if self.has("retokenizes") and self.judge.vocabulary.has_text:
            able = list(map(self._as_its_text, able))
        return list(map(banning_eos, able)) if self.has("bans_eos") else able

    def _as_its_text(self, probe: Probe) -> Probe:
        """Returns it with the ids that a server will make of its prompt's text."""
        tokenizer = self.judge.vocabulary.tokenizer
        ids = tokenizer.encode(tokenizer.decode(probe.prompt))
        return (
            probe
            if probe.messages or probe.image_chat
            else probe.but(prompt=tuple(ids) or probe.prompt)
        )

    def generate(self, probes: Sequence[Probe], keep_prefix_cache: bool = False) -> Answers:
        """Returns its answers to one batch. Raises Crashed or Unsupported."""
        if self._ahead and not self._is_asking_ahead:
            reply = self._ahead.popleft()
        else:
            reply = self._reply(probes, keep_prefix_cache)
            if self._is_asking_ahead:
                self._ahead.append(reply)
        return self._answers(probes, reply)

    def breach(
        self, probes: Sequence[Probe], answers: Answers, rules: Collection[str]
    ) -> Outcome | None:
        """Returns a failure with every breach of these rules, if there is any."""
        found = violations(self.judge, probes, answers, rules)
        # A known difference must not hide a fault.
        found.sort(key=lambda violation: violation.rule in self.target.spec.known_differences)
        return failed(*found) if found else None

    def ask_ahead(self, test: Callable[[], object]) -> Replies:
        """Runs a test until it needs the reference, and returns what the engine replied to it."""
        self._ahead, self._is_asking_ahead = deque(), True
        with suppress(_NotYet):
            test()
        self._is_asking_ahead = False
        return self._ahead

    def answer_from(self, replies: Replies) -> None:
        """Makes `generate` give these first, as the same test runs again."""
        self._ahead = replies

    def _make_room(self, for_an_engine: bool) -> None:
        if self._is_asking_ahead:
            raise _NotYet
        if self._excludes(for_an_engine):
            self.stop()

    def _excludes(self, is_engine: bool) -> bool:
        """Whether it cannot be loaded beside a reference. By default, never beside an engine."""
        by_default = is_engine and self.case.settings.checks.score_afterwards is None
        return self.takes_the_device or by_default

    def _reply(self, probes: Sequence[Probe], keep_prefix_cache: bool = False) -> Reply | Crashed:
        if self.launch.settings.get("endpoint") == "chat" and not probes[0].messages:
            raise Unsupported("checks send their own prompts; leave out endpoint=chat")
        if self.case.checkpoint.revision == UNKNOWN:
            raise Unsupported("the server's model is not known; pass --model")
        job = job_of(probes, self.launch, self.case.settings.measure.timeout)
        job = replace(job, keep_prefix_cache=keep_prefix_cache, **self._arrivals(probes))
        try:
            return (self._side or self._start_again()).worker.trial(job)
        except Crashed as crash:
            self.stop()
            return crash

    def _answers(self, probes: Sequence[Probe], reply: Reply | Crashed) -> Answers:
        if isinstance(reply, Crashed):
            self.last_crash = reply
            raise reply
        self.has_answered = True
        self.counters.update(reply["counters"])
        self.busy_s += reply["duration_s"]
        return answers_of(probes, reply)

    def first(self, probes: Sequence[Probe]) -> Answers | None:
        """Returns the target's own answers to this very batch. None if it was not asked in time."""
        key = tuple(probes)
        if key not in self._first and self.as_given:
            self._first[key] = self._answers(probes, self._reply(probes))
        return self._first.get(key)

    def alone(self, probes: Sequence[Probe]) -> list[list[Answer] | None]:
        """Returns the target's own answers to each probe in a batch of its own."""
        return [answers[0] if (answers := self.first([probe])) else None for probe in probes]

    def _needs(self, probe: Probe) -> set[str]:
        banning = self.has("bans_eos") and probe.min_tokens == probe.max_tokens
        return probe.needs() - ({"min_tokens"} if banning else set())

    def _arrivals(self, probes: Sequence[Probe]) -> dict[str, Any]:
        """The workload's own batch arrives as in a trial, bar the clock: a fault may need that.

        In any other batch, the request after one that is aborted waits for that.
        """
        requests, settings = self.case.workload.requests, self.case.settings
        pairs = zip(probes, requests, strict=False)
        if len(probes) != len(requests) or any(p.prompt != tuple(r.prompt) for p, r in pairs):
            leaders = [place if p.unread_tokens else None for place, p in enumerate(probes)]
            return {"timings": [{"follows": each} for each in [None, *leaders][:-1]]}
        marks = [
            {"after_tokens": r.after_tokens * probes[0].width, "follows": r.follows}
            for r in requests
        ]
        return {"concurrency": settings.workload.concurrency, "timings": marks}


def banning_eos(probe: Probe) -> Probe:
    """llama.cpp's way to ignore end-of-sequence is never to draw it."""
    if not probe.ignore_eos:
        return probe
    # min_tokens would hold back a stop string too.
    return probe.but(ignore_eos=False, min_tokens=0 if probe.stop else probe.max_tokens)
