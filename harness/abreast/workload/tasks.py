"""A file of questions and answers: its few-shot prompts, and marking a model's replies."""

import re
import string
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from abreast.errors import BadInput, suggest
from abreast.system.paths import shipped_tasks, user_path
from abreast.workload import gsm8k
from abreast.workload.rows import Rows
from abreast.workload.table_rows import plain

MAX_QUESTIONS = 100_000
_QUESTION = ("question", "problem", "prompt", "input", "query")
_ANSWER = ("answer", "answers", "target", "output")
_FINAL = "####"  # in GSM8K, between the working and the answer
_NUMBER = re.compile(r"(?<![\w)])-?\d+(?:,\d{3})*(?:\.\d+)?|\d+")


class Question(NamedTuple):
    """One row of a task."""

    text: str
    worked: str  # the answer as a few-shot prompt shows it
    accepted: tuple[str, ...]


@dataclass(frozen=True)
class Task:
    """The first rows of the file are its `shots`, which are shown and never asked."""

    name: str
    shots: list[Question]
    questions: list[Question]

    @cached_property
    def stops(self) -> tuple[str, ...]:
        """What ends a reply: the next question, or the line if no answer has more than one."""
        has_lines = any("\n" in each.worked for each in (*self.shots, *self.questions))
        return ("Question:", "\n") if self.shots and not has_lines else ("Question:",)

    def prompt(self, question: Question) -> str:
        """Returns the text that a model is to continue."""
        shown = (f"Question: {shot.text}\nAnswer: {shot.worked}\n\n" for shot in self.shots)
        return f"{''.join(shown)}Question: {question.text}\nAnswer:"

    def reply(self, text: str) -> str:
        """Returns a continuation up to its stop."""
        return re.split("|".join(self.stops), text)[0].strip()


def is_right(question: Question, reply: str) -> bool:
    """Holds a number to the one after #### or else the last, and words to the first line."""
    _, mark, final = reply.partition(_FINAL)
    numbers = _NUMBER.findall(final)[:1] if mark else _NUMBER.findall(reply)[-1:]
    words = _words((final if mark else reply).strip().partition("\n")[0])
    return any(
        _value(each) in map(_value, numbers) if _NUMBER.fullmatch(each) else _words(each) == words
        for each in question.accepted
    )


def _value(number: str) -> Decimal:
    return Decimal(number.replace(",", ""))


def _words(text: str) -> list[str]:
    """Without case, punctuation or a leading article."""
    kept = (c for c in text.casefold() if not unicodedata.category(c).startswith("P"))
    words = unicodedata.normalize("NFKC", "".join(kept)).split() or text.split()
    return words[1:] if words[1:] and words[0] in ("a", "an", "the") else words


def read_task(name: str, relative_to: Path, shots: int, most: int | None = None) -> Task:
    """Reads a shipped task or a file. Raises BadInput, also for a single row that is unfit."""
    shipped = shipped_tasks()
    path = shipped.get(name) or relative_to / user_path(name)
    if name == gsm8k.NAME and not path.is_file():
        path = gsm8k.gsm8k_file(shots)
    if not path.exists():
        raise BadInput(f"The task {name!r} is neither a file nor shipped; {suggest(name, shipped)}")
    rows: list[Question] = []
    for line, row in Rows(path, lambda names: {*names} & {*_QUESTION} and {*names} & {*_ANSWER}):
        rows.append(_question(row, f"{path}, line {line}"))
        if len(rows) - shots == most:
            break
        if len(rows) > MAX_QUESTIONS:
            raise BadInput(f"{path} has over {MAX_QUESTIONS:,} questions; set quality.questions.")
    if len(rows) <= shots:
        raise BadInput(
            f"{path} has {len(rows)} question(s), and the first {shots} are only shown as "
            "examples; add more, or lower quality.shots."
        )
    return Task(Path(name).name, rows[:shots], rows[shots:])


def _question(row: Any, where: str) -> Question:
    fields = {plain(key): value for key, value in row.items()} if isinstance(row, dict) else {}
    text, given = (_first(fields, keys) for keys in (_QUESTION, _ANSWER))
    answers = given if isinstance(given, list) else [given]
    if not (isinstance(text, str) and all(isinstance(a, str | int | float) for a in answers)):
        raise BadInput(
            f'{where} is not a question with its answer; write it like {{"question": "2 + 3?", '
            '"answer": "5"}.'
        )
    if isinstance(choices := fields.get("choices"), list):  # as in MMLU
        letters = dict(zip(string.ascii_uppercase, choices, strict=False))
        text += "".join(f"\n{letter}. {choice}" for letter, choice in letters.items())
        known: dict[object, str] = {str(choice): letter for letter, choice in letters.items()}
        known |= enumerate(letters)
        answers = [known.get(each, each) for each in answers]
    spelled = [str(each).replace("\r\n", "\n").strip() for each in answers]
    accepted = tuple(each.rpartition(_FINAL)[2].strip() for each in spelled)
    return Question(text.replace("\r\n", "\n").strip(), spelled[0], accepted)


def _first(fields: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((fields[key] for key in keys if fields.get(key) not in (None, "", [])), None)
