"""The cause of a comparison's verdict: the functions to blame, the first wrong layer, scripts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from abreast.report import text
from abreast.report.blocks import Bullets, FlameGraph, Paragraph, ReportBlock, Table, folded
from abreast.results.blame import Attribution, Blame
from abreast.results.result import Result
from abreast.system.text import first_few

_MOST_ITEMS = 3  # of each direction
_MOST_OF_IT = 0.5


def first_screen(result: Result) -> Iterator[Bullets]:
    """Yields the main cause of each change, with those that share one together."""
    causes = defaultdict[tuple[str, str, bool], list[Blame]](list)
    unexplained = []
    for found in result.attributions:
        if main := main_cause(found):
            causes[main.file, main.function, main.added_s < 0].append(main)
        elif found.calls:
            unexplained.append(found.case)
    items = [
        _sentence(result, alike)
        for saves in (False, True)
        for alike in [each for key, each in causes.items() if key[2] == saves][:_MOST_ITEMS]
    ]
    if unexplained:
        items.append(
            f"In {first_few(unexplained, 3)}, the time changed outside the changed functions and "
            "their callees."
        )
    items += (
        f"On {each.case}, the first output to depart from the baseline's is that of {each.layer}."
        for each in result.findings
        if each.layer
    )
    if items:
        yield Bullets(items)


def main_cause(found: Attribution) -> Blame | None:
    """Returns the function that has moved a case's time most in the way that it went."""
    alike = (each for each in found.functions if each.added_s * found.added_s >= 0)
    return max(alike, key=lambda each: abs(each.added_s), default=None)


def _sentence(result: Result, alike: Sequence[Blame]) -> str:
    first = alike[0]
    place = f"{first.function} ({first.file}:{first.line})"
    where = text.where(result, first.scenario)
    if first.is_alone and not first.added_s:
        return f"{place} is the only changed function that ran."
    verb, to = ("saves", "in") if first.added_s < 0 else ("adds", "to")
    sentence = f"{place} {verb} {_ms(abs(first.added_s))} ms"
    if not first.is_alone:
        total = next(each.added_s for each in result.attributions if each.case == first.scenario)
        sentence += f" of the {_ms(abs(total))} ms by which a trial changed{where}"
    elif first.inside_s is None:
        sentence += f"{where}, since no other changed function ran"
    elif first.inside_s / first.added_s < _MOST_OF_IT:
        sentence += f" {to} a trial{where}, mostly by changing how much other code does"
    else:
        sentence += f" {to} a trial{where}, in itself and its callees"
    others = [each.scenario for each in alike[1:]]
    return sentence + (f"; likewise in {', '.join(others)}." if others else ".")


def _ms(seconds: float) -> str:
    return text.number(seconds * 1000)


def details(result: Result) -> Iterator[ReportBlock]:
    """Yields a row for each function that is blamed, and the flame graphs."""
    rows = [
        [each.scenario, each.function, f"{each.file}:{each.line}", f"{each.added_s * 1000:+,.1f}"]
        for each in result.summary.blame
        if each.added_s
    ]
    headings = ["Case", "Changed function", "Line", "Added to a trial (ms)"]
    if len(rows) > 1:
        table = text.without_lone_case(result, Table(headings, rows, 3))
        yield from folded("The time of each changed function, with its callees", [table], False)
    for each in (each for each in result.attributions if each.calls):
        yield FlameGraph(
            f"Where the time of a trial changed{text.where(result, each.case)}", each.calls
        )


def about_scripts(result: Result) -> Iterator[Paragraph]:
    """Yields what each script shows, and why a regression has none."""
    for each in result.scripts:
        what = f"{text.metric_title(each.name)}{text.where(result, each.case)}"
        if each.file:
            yield Paragraph(
                f"For {what}, {each.file} needs no abreast. It is in the folder .scripts beside "
                "the result, and has not been run."
            )
        else:
            yield Paragraph(f"For {what} there is no script, since {each.obstacle}.")
