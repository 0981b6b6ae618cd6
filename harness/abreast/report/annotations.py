"""GitHub's workflow commands, which mark lines in a pull request's diff."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import PurePosixPath

from abreast.report import text
from abreast.report.scenarios import runs_of
from abreast.results.result import Result
from abreast.worker.registry import spec_of

_MOST = 10  # of each level, beyond which GitHub drops a step's
_IN_A_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_A_VALUE = _IN_A_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def as_annotations(results: Sequence[Result]) -> str:
    """Returns an error at each blamed line, and a warning at changed lines that did not run."""
    marks = (islice(each(result), _MOST) for result in results for each in (_blamed, _not_run))
    return "".join(line for lines in marks for line in lines)


def _blamed(result: Result) -> Iterator[str]:
    worse = {m.case for m in result.summary.metrics if m.gated and m.verdict == "slower"}
    for each in result.summary.blame:
        if each.scenario in worse and each.added_s >= 0:
            cost = f"adds {text.number(each.added_s * 1000)} ms" if each.added_s else "is to blame"
            message = f"{each.function} {cost} in {each.scenario}."
            yield _command(result, "error", each.file, [each.line], "Worse", message)


def _not_run(result: Result) -> Iterator[str]:
    for missed in result.coverage.not_run if result.coverage else ():
        needs = f" That needs {missed.needs}." if missed.needs else ""
        for lines in () if missed.removed else runs_of(missed.lines):
            message = f"Nothing ran this change, so the verdict says nothing of it.{needs}"
            yield _command(result, "warning", missed.file, lines, "Not run", message)


def _command(
    result: Result, level: str, file: str, lines: Sequence[int], title: str, message: str
) -> str:
    path = PurePosixPath(spec_of(result.targets[-1].engine).sources).parent / file
    values = {"file": path, "line": lines[0], "endLine": lines[-1], "title": f"abreast: {title}"}
    listed = ",".join(f"{key}={str(value).translate(_IN_A_VALUE)}" for key, value in values.items())
    return f"::{level} {listed}::{message.translate(_IN_A_MESSAGE)}\n"
