"""A script's text, made from a template, and the files that lie beside it."""

import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from pprint import pformat
from typing import Any

import jinja2

from abreast.system.files import write_atomically
from abreast.system.text import printable

FILES = ".files"  # the suffix of the folder in which a script works
_LONGEST_LITERAL = 2000  # characters
_WIDTH = 88


@dataclass(frozen=True)
class Source:
    """A script. Its files are by their names in its folder."""

    text: str
    literals: Mapping[str, str] = field(default_factory=dict)  # that are too long for the text
    copies: Mapping[str, Path] = field(default_factory=dict)  # of folders

    def save(self, path: Path) -> None:
        """Writes it, with its files."""
        files = path.with_suffix(FILES)
        for name, folder in self.copies.items():
            shutil.copytree(folder, files / name, dirs_exist_ok=True)
        for name, literal in self.literals.items():
            files.mkdir(exist_ok=True)
            write_atomically(files / name, literal.encode())
        write_atomically(path, self.text.encode())


def rendered(template: str, title: str, copies: Mapping[str, Path] = {}, **terms: Any) -> Source:
    """Returns the script that templates/ has for these terms."""
    literals = {}

    def data(value: object, name: str) -> str:
        if len(literal := repr(value)) <= _LONGEST_LITERAL:
            return _python(value)
        literals[f"{name}.txt"] = literal
        return f'ast.literal_eval(Path("{name}.txt").read_text("utf-8"))'

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"python": _python, "data": data, "runs": _runs, "used": _used}
    script = environment.get_template(f"{template}.py.jinja")
    return Source(script.render(title=printable(title), suffix=FILES, **terms), literals, copies)


def _runs(values: Iterable[Any]) -> list[tuple[int, Any]]:
    """Returns each value with the number of times that it comes in a row."""
    return [(len(list(run)), value) for value, run in groupby(values)]


def _used(modules: str, code: str) -> str:
    """Returns those that the code names, for an import."""
    return ", ".join(name for name in modules.split() if re.search(rf"(?<![\w.]){name}\.", code))


def _python(value: object) -> str:
    """Returns a literal whose lines are filled, where pprint would give each key its own."""
    lines = [""]
    for part in pformat(value, width=96, compact=True, sort_dicts=False).splitlines():
        if lines[-1] and len(lines[-1]) + len(part.strip()) > _WIDTH:
            lines.append("")
        lines[-1] += f" {part.strip()}" if lines[-1] else part.strip()
    return "\n    ".join(lines)
