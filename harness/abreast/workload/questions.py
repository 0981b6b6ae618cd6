"""A task's rows as questions: with their instruction, context and choices, and their answers."""

import json
import re
import string
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from abreast.errors import BadInput
from abreast.workload.fields import Fields
from abreast.workload.headers import plain

FINAL = "####"  # in GSM8K, between the working and the answer
_CONTEXTS = ("system", "instruction", "context", "ctx", "passage", "article", "paragraph", "story")
_QUESTIONS = ("prompt", "input", "sentence", "goal", "problem", "query", "question")
ASKED = ("instruction", "ctx", *_QUESTIONS)
ANSWERS = ("answer", "answers", "answerkey", "answerindex", "target", "output", "label", "gold")
_CHOICES = ("choices", "options", "endings", "answerchoices")
_CHOICE_COLUMN = re.compile(r"(?:choice|option|answer|ending|sol|op)([a-j]|\d)|([a-j])")


class Question(NamedTuple):
    """One row of a task."""

    text: str
    worked: str  # the answer as a few-shot prompt shows it
    accepted: tuple[str, ...]
    choices: int = 0  # if it has any, the answers are their letters


class Entry(NamedTuple):
    """A row as it stands. What its answers refer to depends on the other rows too."""

    where: str
    text: str
    choices: dict[str, Any]  # by the file's own labels
    answers: list[Any]


def read_entry(fields: Fields, where: str) -> Entry:
    """Takes from a row all that its question needs. Raises BadInput."""
    parts = [fields.take(name) for name in (*_CONTEXTS, *_QUESTIONS)]
    listed = fields.take(*_CHOICES)
    if isinstance(stem := parts[-1], dict):  # as ARC was first published
        parts[-1], listed = stem.get("stem", stem), stem.get("choices", listed)
    texts = [text for part in parts for text in (part if isinstance(part, list) else [part])]
    texts = [text for text in texts if text not in (None, "")]
    given = next((each for name in ANSWERS if (each := fields.take(name)) not in (None, "")), None)
    given = given.get("text") if isinstance(given, dict) else given  # as in SQuAD
    given = int(given) if isinstance(given, float) and given.is_integer() else given  # by pandas
    answers = given if isinstance(given, list) else [given]
    are_answers = answers and all(isinstance(each, str | int | float) for each in answers)
    if not (are_answers and texts and all(isinstance(each, str) for each in texts)):
        raise BadInput(
            f'{where} is not a question with its answer; write it like {{"question": "2 + 3?", '
            '"answer": "5"}.'
        )
    choices = _columns(fields) if listed in (None, "") else _choices(listed, where)
    return Entry(where, "\n\n".join(map(_tidy, texts)), choices, answers)


def _columns(fields: Fields) -> dict[str, Any]:
    """Returns the choices of a row that has a field for each, such as A or option_1."""
    names = [plain(name) for name in fields.unread]
    found = {m[1] or m[2]: name for name in names if (m := _CHOICE_COLUMN.fullmatch(name))}
    return {label: fields.take(found[label]) for label in sorted(found)} if len(found) > 1 else {}


def _choices(listed: Any, where: str) -> dict[str, Any]:
    if isinstance(listed, str):  # a cell of a table
        with suppress(ValueError, RecursionError):
            listed = json.loads(listed)
    match listed:
        case {"text": list(texts), "label": list(labels)}:
            listed = dict(zip(map(str, labels), texts, strict=False))
        case [{"text": _, "label": _}, *_] if all(isinstance(each, dict) for each in listed):
            listed = {str(each.get("label")): each.get("text") for each in listed}
        case list() if len(listed) <= len(string.ascii_uppercase):
            listed = dict(zip(string.ascii_uppercase, listed, strict=False))
    if isinstance(listed, dict) and all(isinstance(v, str | int | float) for v in listed.values()):
        return listed
    raise BadInput(f'{where} has choices that cannot be read; write them like ["iron", "wood"].')


# Each gives what a file would call a choice, from its place, its label and its text.
_WAYS: dict[str, Callable[[int, str, Any], object]] = {
    "label": lambda place, label, text: label,
    "text": lambda place, label, text: text,
    "place from 0": lambda place, label, text: place,
    "place from 1": lambda place, label, text: place + 1,
    "letter": lambda place, label, text: string.ascii_uppercase[place],
}


def questions_of(entries: Sequence[Entry]) -> list[Question]:
    """Returns them with one reading for all the answers to choices. Raises BadInput."""
    way = _way_of([entry for entry in entries if entry.choices])
    return [_multiple_choice(entry, way) if entry.choices else _open(entry) for entry in entries]


def _way_of(entries: Sequence[Entry]) -> str:
    ways = list(_WAYS)
    for entry in entries:
        if not (ways := [way for way in ways if _chosen(entry, way)]):
            raise BadInput(
                f"{entry.where}: the answer is none of the choices, read as the rows before name "
                "theirs; give every answer as its choice's letter."
            )
    # A place in JSON is a number, as in MMLU, whose choices are often numerals too.
    are_places = all(
        type(entry.answers[0]) is int and isinstance(text, str)
        for entry in entries
        for text in entry.choices.values()
    )
    if "text" in ways and len(ways) > 1:
        other = next(way for way in ways if way != "text")
        if are_places and other != "place from 1":
            return other
        for entry in (each for each in entries if _chosen(each, "text") != _chosen(each, other)):
            raise BadInput(
                f"{entry.where}: the answer may be a choice's text or its {other}; give every "
                "answer as a JSON number that counts its choices from 0."
            )
    return ways[0]


def _chosen(entry: Entry, way: str) -> list[int]:
    """Returns the places of a row's answers, or none unless each is a choice in this reading."""
    choices = enumerate(entry.choices.items())
    names = [_key(_WAYS[way](place, label, text)) for place, (label, text) in choices]
    keys = list(map(_key, entry.answers))
    return [names.index(key) for key in keys] if set(keys) <= set(names) else []


def _key(value: object) -> str:
    return _tidy(value).casefold().strip("().")


def _multiple_choice(entry: Entry, way: str) -> Question:
    choices = zip(string.ascii_uppercase, entry.choices.values(), strict=False)
    text = entry.text + "".join(f"\n{letter}. {_tidy(choice)}" for letter, choice in choices)
    letters = tuple(string.ascii_uppercase[place] for place in _chosen(entry, way))
    return Question(text, letters[0], letters, len(entry.choices))


def _open(entry: Entry) -> Question:
    spelled = list(map(_tidy, entry.answers))
    if isinstance(entry.answers[0], bool):  # as in BoolQ
        spelled.insert(0, "yes" if entry.answers[0] else "no")
    accepted = tuple(each.rpartition(FINAL)[2].strip() for each in spelled)
    return Question(entry.text, spelled[0], accepted)


def _tidy(value: object) -> str:
    return str(value).replace("\r\n", "\n").strip()
