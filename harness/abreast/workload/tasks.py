"""A file of questions and answers: its few-shot prompts, and marking a model's replies."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from statistics import fmean

from abreast.errors import BadInput, suggest
from abreast.system.paths import shipped_tasks, user_path
from abreast.workload import gsm8k
from abreast.workload.fields import Fields, Unused
from abreast.workload.questions import ANSWERS, ASKED, FINAL, Question, questions_of, read_entry
from abreast.workload.rows import Rows, Unusable

MAX_QUESTIONS = 100_000
_NUMBER = re.compile(r"(?<![\w)])-?\d+(?:,\d{3})*(?:\.\d+)?|\d+")
_LETTER = re.compile(r"\W*([A-Za-z])(?:[.):].*|\W*)")


@dataclass(frozen=True)
class Task:
    """The first rows of the file are its `shots`, which are shown and never asked."""

    name: str
    shots: list[Question]
    questions: list[Question]
    rows: list[int]  # the line of each question
    warnings: list[str]

    @property
    def chance(self) -> float:
        """The accuracy of guessing among a question's choices, or else among all the answers."""
        answers = len({each.accepted[0].casefold() for each in self.questions})
        options = (each.choices or answers for each in self.questions)
        return fmean(1 / count if count > 1 else 0 for count in options)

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
    if question.choices:
        letter = _LETTER.fullmatch(reply.strip().partition("\n")[0])
        return bool(letter and letter[1].upper() in question.accepted)
    _, mark, final = reply.partition(FINAL)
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
    rows, lines, unused = [], [], Unused()
    for line, row in Rows(path, lambda names: {*names} & {*ASKED} and {*names} & {*ANSWERS}):
        if isinstance(row, Unusable):
            raise BadInput(f"{path}, line {line} is no question ({row}); correct or remove it.")
        fields = Fields(row)
        rows.append(read_entry(fields, f"{path}, line {line}"))
        lines.append(line)
        unused.add(fields.unread)
        if len(rows) - shots == most:
            break
        if len(rows) > MAX_QUESTIONS:
            raise BadInput(f"{path} has over {MAX_QUESTIONS:,} questions; set quality.questions.")
    if len(rows) <= shots:
        raise BadInput(
            f"{path} has {len(rows)} question(s), and the first {shots} are only shown as "
            "examples; add more, or lower quality.shots."
        )
    questions = questions_of(rows)
    asked = questions[shots:], lines[shots:]
    return Task(Path(name).name, questions[:shots], *asked, unused.warnings(name))
