"""One side's parsers, in a process that has imported the engine and loaded no model."""

from collections.abc import Callable, Sequence
from typing import Any

from abreast.errors import CANNOT_RUN, AbreastError, one_line
from abreast.parsers.formats import Format
from abreast.parsers.names import Parser
from abreast.parsers.samples import WORDS, samples_in
from abreast.results.survey import LinesRun
from abreast.targets.handle import Start, Worker
from abreast.targets.launcher import Launcher
from abreast.worker.parsing import MARKER, Parse, Reading, Utterance


class Reader:
    """A parser that hangs or ends its process costs one answer, and the next gets a new fork."""

    def __init__(self, start: Start, launcher: Launcher, worker: Worker | AbreastError) -> None:
        self._start, self._launcher = start, launcher
        self._worker = worker if isinstance(worker, Worker) else None
        self._failure = None if isinstance(worker, Worker) else worker
        self.forced: str | None = None  # how the chosen parser has a forced call written
        self._choice: dict[str, Any] = {}
        self.names: dict[str, Any] = {"tool": [], "reasoning": [], "markers": []}
        try:
            self.names = self._ask("names")()
        except CANNOT_RUN as error:
            self._failure = error
        self.markers = set(self.names["markers"])  # the tokens that its parsers are given

    @classmethod
    def each(cls, starts: Sequence[Start], launcher: Launcher) -> list["Reader"]:
        """Returns one for each side, with the same tokens. Raises if the last cannot be asked."""
        sides = zip(starts, launcher.imported(starts), strict=True)
        readers = [cls(start, launcher, worker) for start, worker in sides]
        if failure := readers[-1]._failure:
            raise failure
        markers = set[str]().union(*(each.markers for each in readers))
        for each in readers:
            each.markers = markers
        return readers

    def has(self, parser: Parser) -> bool:
        """Returns whether it lists it. One that can list none is taken to have all."""
        parts = parser._asdict().items()
        return bool(self._failure) or all(not n or n in self.names[kind] for kind, n in parts)

    def choose(self, parser: Parser, form: Format) -> str | None:
        """Takes a parser for what follows. Returns why it cannot be made, if it cannot."""
        if not self.has(parser):
            return "it has no such parser"
        own = {each for sample in samples_in(form) for each in MARKER.findall(sample.text)}
        tokens = [*(form.tokens or sorted(self.markers | own)), *WORDS]
        self._choice = parser._asdict() | {"tokens": tokens, "tokenizer": form.tokenizer}
        try:
            answer = self._ask("choose", **self._choice)()
        except CANNOT_RUN as error:
            return _cause(error)
        self.forced = answer.get("forced")
        return f"it cannot be made ({one_line(answer['error'], 200)})" if not self.forced else None

    def read(self, utterances: list[Utterance]) -> Callable[[], list[Reading]]:
        """Begins to read them. The function that is returned waits for the readings."""
        answer = self._ask("read", utterances=utterances)

        def readings() -> list[Reading]:
            try:
                return list(answer()["readings"])
            except CANNOT_RUN as error:
                return [Reading(error=_cause(error))] * len(utterances)

        return readings

    def seconds(self, utterance: Utterance) -> float | None:
        """Returns the processor's time for one reading, or None if it gives none."""
        try:
            seconds: float | None = self._ask("time", utterance=utterance)()["seconds"]
        except CANNOT_RUN:
            return None
        return seconds

    def parse_of(self, utterance: Utterance) -> Parse:
        """Returns it with the parser that was last chosen."""
        return Parse(choice=self._choice, utterance=utterance)

    def lines(self) -> LinesRun:
        """Returns the traced lines since the last call."""
        return self._worker.lines()[0] if self._worker else {}

    def _ask(self, method: str, **arguments: Any) -> Callable[[], dict[str, Any]]:
        if not self._worker:
            worker = self._failure or self._launcher.imported([self._start])[0]
            if isinstance(worker, AbreastError):
                raise worker
            self._worker = worker
        worker, answer = self._worker, self._worker.parse_ahead(method, **arguments)

        def reply() -> dict[str, Any]:
            try:
                return answer()
            except CANNOT_RUN:
                self._launcher.stop([worker])
                self._worker = None
                raise

        return reply


def _cause(error: AbreastError) -> str:
    return one_line(error, 240).removeprefix("Target ")
