"""Whether an answer has the form that was asked for, though it may have been cut off anywhere."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jsonschema
from pydantic_core import from_json
from referencing import Registry
from referencing.exceptions import Unresolvable

from abreast.errors import Unsupported, one_line

Misfit = tuple[str, str]  # the rule that is broken, and the end of a sentence on how

# What is left after the last whole token, if the text ends inside a literal or a number.
_UNFINISHED_TOKEN = re.compile(r"t(ru?)?|f(a(ls?)?)?|n(ul?)?|-|\.|[eE][+-]?|\\?u[\da-fA-F]{0,4}|")
# More text cannot mend these, even in a value that is still open.
_FINAL = {"type", "maxItems", "maxProperties", "additionalProperties"}


def of_json(text: str, schema: str) -> Misfit | None:
    """Returns why a text is not the start of JSON that fits a schema. Raises Unsupported."""
    text, is_whole = text.lstrip(), True
    try:
        value = json.JSONDecoder().raw_decode(text)[0]  # an engine that ignores its end goes on
    except json.JSONDecodeError as error:
        rest = text[error.pos :]
        if not (error.msg.startswith("Unterminated") or _UNFINISHED_TOKEN.fullmatch(rest)):
            return "json", f"its answer is not JSON from character {error.pos} on: {rest[:40]!r}"
        if text[:1] not in ("[", "{", '"'):
            return None  # too little to tell
        value, is_whole = "" if text[0] == '"' else from_json(text, allow_partial=True), False
    rules = json.loads(schema)
    # With a registry of its own, the validator fetches no remote reference.
    validator = jsonschema.validators.validator_for(rules)(rules, registry=Registry())
    try:
        errors = [e for e in validator.iter_errors(value) if is_whole or not _is_open(e, value)]
    except (Unresolvable, jsonschema.exceptions.UnknownType) as error:
        raise Unsupported(f"the schema cannot be applied ({one_line(error, 80)})") from None
    for each in errors:
        where = f"its answer does not fit the schema at {each.json_path}"
        return f"schema {each.validator}", f"{where}: {one_line(each.message, 120)}"
    return None


def of_calls(calls: Sequence[tuple[str, str]], offered: Mapping[str, str]) -> Misfit | None:
    """Returns why these names and arguments are no calls of the tools that were offered."""
    for name, arguments in calls:
        if name not in offered:
            return "tool", f"it calls {name[:40]!r}, which was not offered"
        if misfit := of_json(arguments, offered[name]):
            return misfit
    return None if calls else ("call", "it calls no tool, though one was required")


def _is_open(error: jsonschema.ValidationError, value: Any) -> bool:
    """Returns whether an error lies in the last values, where more text could mend it."""
    for step in error.absolute_path:
        if step != (len(value) - 1 if isinstance(value, list) else list(value)[-1]):
            return False
        value = value[step]
    is_closed = error.absolute_path and isinstance(value, str | bool)
    return error.validator not in _FINAL and not is_closed
