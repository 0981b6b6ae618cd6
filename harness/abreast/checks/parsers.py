"""Putting one parser to the test: finding its format, and having each side read the samples."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from abreast.checks import parsing
from abreast.checks.outcome import Outcome, Violation, failed
from abreast.checks.parsing import Judged, Trial
from abreast.checks.parsing_time import parsing_time
from abreast.checks.readers import Reader
from abreast.parsers.formats import Format, format_named_for, formats_to_try
from abreast.parsers.names import Parser, parsers_among
from abreast.parsers.samples import PLAIN_CALL, PLAIN_THOUGHT, Sample, chunkings, samples_in
from abreast.results.findings import PARSING, PARSING_TIME, Finding
from abreast.results.survey import LinesRun, Trace, joined
from abreast.system.text import counted
from abreast.targets.handle import Start
from abreast.targets.launcher import Launcher
from abreast.worker.parsing import Reading, Utterance

_NO_FORMAT = "it reads none of the formats that abreast knows or can guess"


@dataclass
class Parsed:
    """What became of a parser."""

    parser: Parser
    finding: Finding
    trace: Trace  # its start is the making of the parser
    form: Format | None = None  # if it was judged

    @property
    def is_wrong(self) -> bool:
        """Whether the candidate has a fault that the baseline lacks."""
        return self.finding.status == "failed" and not self.finding.exemption


class ParserExaminer:
    """It examines one parser after another on a candidate, and on a baseline if there is one."""

    def __init__(self, starts: Sequence[Start], launcher: Launcher, seed: int) -> None:
        """The first start is the candidate's. Raises if no side can list its parsers."""
        self._starts, self._launcher, self._seed = starts, launcher, seed
        self._readers = Reader.each(starts, launcher)
        self.imported = self._lines()
        self._glanced: dict[Parser, LinesRun] = {}
        self._untraced: list[Reader] = []
        self._formats: dict[Parser, Format | None] = {}

    @property
    def parsers(self) -> list[Parser]:
        """Those that either side has."""
        kinds = ({n for r in self._readers for n in r.names[kind]} for kind in Parser._fields)
        return parsers_among(*kinds)

    def is_dropped(self, parser: Parser) -> bool:
        """Returns whether the candidate no longer lists it."""
        return not self._readers[0].has(parser)

    def glance(self, parser: Parser) -> set[str]:
        """Returns the traced files that it runs as it is made, and for one plain stream."""
        form = self._format(parser) or Format()
        text = form.written(PLAIN_CALL if form.call else PLAIN_THOUGHT)
        able = [reader for reader in self._readers if not reader.choose(parser, form)]
        _read(able, [Sample("", text).sent(form, form.lengths(text))])
        self._glanced[parser] = self._lines()
        return set(self._glanced[parser])

    def examine(self, parser: Parser) -> Parsed:
        """Returns whether it reads its format rightly."""
        self._launcher.progress.announce(f"checking {parser}")
        form = self._format(parser)
        errors = [reader.choose(parser, form or Format()) for reader in self._readers]
        at_start = joined(self._glanced.get(parser, {}), self._lines())
        if errors[0] or not form:
            return Parsed(parser, self._not_run(parser, errors), Trace(at_start, {}))
        able = [reader for reader, error in zip(self._readers, errors, strict=True) if not error]
        samples = (s for s in samples_in(form) if all(s.forced in (None, r.forced) for r in able))
        ways = ((each, chunkings(form, each.text, self._seed)) for each in samples)
        trials = [Trial(sample, *way) for sample, own in ways for way in own]
        utterances = [each.sample.sent(form, each.chunks) for each in trials]
        ours, *theirs = _read(able, utterances)
        states = list(parsing.judged(trials, ours, next(iter(theirs), None)))
        finding = self._weighed(parser, form, states)
        return Parsed(parser, finding, Trace(at_start, self._lines()), form)

    def time(self, found: Parsed) -> Finding:
        """Returns whether a parser that was judged is as quick as it should be."""
        assert found.form
        self._launcher.progress.announce(f"timing {found.parser}")
        if not self._untraced:
            starts = [start._replace(traced=()) for start in self._starts]
            self._untraced = Reader.each(starts, self._launcher)
        errors = [reader.choose(found.parser, found.form) for reader in self._untraced]
        if errors[0]:
            return self._finding(found.parser, PARSING_TIME, Outcome("skipped", errors[0]))
        able = [reader for reader, error in zip(self._untraced, errors, strict=True) if not error]
        return self._finding(found.parser, PARSING_TIME, parsing_time(found.form, *able))

    def _lines(self) -> LinesRun:
        return joined(*(each.lines() for each in self._readers))

    def _format(self, parser: Parser) -> Format | None:
        if parser.tool and parser.reasoning:
            parts = Parser(tool=parser.tool), Parser(reasoning=parser.reasoning)
            calls, thoughts = map(self._format, parts)
            return calls.after(thoughts) if calls and thoughts else None
        if parser not in self._formats:
            self._formats[parser] = self._first_read(parser)
        return self._formats[parser]

    def _first_read(self, parser: Parser) -> Format | None:
        """The baseline is asked first, since a broken candidate may read another format."""
        kind, meant = ("tool", PLAIN_CALL) if parser.tool else ("reasoning", PLAIN_THOUGHT)

        def first(reader: Reader, forms: Iterable[Format]) -> Format | None:
            own = [replace(f, thought="") if parser.tool else f.of_thoughts() for f in forms]
            if not own or reader.choose(parser, own[0]):  # all are tried with the first's tokens
                return None
            [readings] = _read([reader], [Sample("", f.written(meant)).sent(f) for f in own])
            pairs = zip(own, readings, strict=True)
            return next((f for f, reading in pairs if parsing.is_as_meant(reading, meant)), None)

        named = [*filter(None, [format_named_for(kind, getattr(parser, kind))])]
        readers = self._readers[::-1]
        tries = chain(
            (first(each, named) for each in readers),
            (first(each, formats_to_try(kind, each.markers)) for each in readers),
        )
        return next(filter(None, tries), None)

    def _weighed(self, parser: Parser, form: Format, states: Sequence[Judged]) -> Finding:
        def of(state: str) -> list[Judged]:
            return sorted(
                (s for s in states if s.state == state), key=lambda s: not s.trial.sample.meant
            )

        total, fixed = counted(len(states), "reading"), len(of("fixed"))
        if not (bad := of("wrong") or of("already wrong")):
            mended = f", {fixed} of which the baseline got wrong" if fixed else ""
            outcome = Outcome("passed", f"{total} hold{mended}")
            return self._finding(parser, PARSING, outcome, is_fix=bool(fixed))
        (sample, way, chunks), state, problem = bad[0]
        detail = f"for {sample.name}, {way}, {problem} ({len(bad)} of {total})"
        parse = self._readers[0].parse_of(sample.sent(form, chunks))
        outcome = failed(Violation("reading", detail, context=repr(sample.text), parse=parse))
        is_old = state == "already wrong"
        terms = {"exemption": "already there", "is_fix": bool(fixed)} if is_old else {}
        return self._finding(parser, PARSING, outcome, **terms)

    def _not_run(self, parser: Parser, errors: Sequence[str | None]) -> Finding:
        if errors[0] and errors[1:] and not errors[1]:
            problem = f"the baseline runs it, but {errors[0]}"
            parse = self._readers[1].parse_of(Sample("", "").sent(Format()))
            return self._finding(parser, PARSING, failed(Violation("crash", problem, parse=parse)))
        needs = errors[0] and self._starts[0].target.need_in(errors[0])
        detail = f"it needs {needs}" if needs else errors[0] or _NO_FORMAT
        exemption = "on neither side" if errors[1:] else None
        outcome = Outcome("skipped", detail)
        return self._finding(parser, PARSING, outcome, needs=needs, exemption=exemption)

    def _finding(self, parser: Parser, name: str, outcome: Outcome, **more: Any) -> Finding:
        terms = {"case": str(parser), "name": name, "target": self._starts[0].target.name}
        more["evidence"] = outcome.unshrunk_evidence()
        return Finding.model_validate(terms | outcome._asdict() | more)


def _read(readers: Sequence[Reader], utterances: list[Utterance]) -> list[list[Reading]]:
    """Returns each side's readings. The sides work at once."""
    return [readings() for readings in [each.read(utterances) for each in readers]]
