"""Whether a text is the start of what a regular expression, a choice or a grammar allows."""

import ast
import re
from collections.abc import Iterator

import regex

from abreast.errors import Unsupported, one_line
from abreast.kinds.forms import Misfit
from abreast.worker.engine import Sampling

_MOST_SECONDS = 2
_PIECE = re.compile(
    r"""\s+|\#.*
    | (?P<rule>[A-Za-z_][\w.-]*)\s*::=
    | (?P<name>[A-Za-z_][\w.-]*)
    | (?P<text>"(?:\\.|[^"\\\n])*")
    | (?P<same>\[(?:\\.|[^]\\])*] | \{[\d, ]+} | [()|*+?])
    | (?P<unknown>.)""",
    re.VERBOSE,
)


def of_pattern(text: str, has_ended: bool, sampling: Sampling) -> Misfit | None:
    """Returns why a text is not one that the settings allow, or its start. Raises Unsupported."""
    [form] = sampling.forms
    try:
        pattern = regex.compile(_as_regex(sampling), regex.DOTALL)

        def fits(part: str, partial: bool = True) -> bool:
            return bool(pattern.fullmatch(part, partial=partial, timeout=_MOST_SECONDS))

        if fits(text, not has_ended):
            return None
        wrong = next((place for place in range(len(text)) if not fits(text[: place + 1])), None)
    except (regex.error, SyntaxError, TimeoutError, MemoryError) as error:
        why = one_line(error, 80) or "it calls itself before it reads anything"
        raise Unsupported(f"sampling.{form} cannot be applied ({why})") from None
    if wrong is None:
        return f"{form} ended", f"its answer ends before its {form} does, with {text[-40:]!r}"
    return form, f"its answer leaves its {form} at character {wrong}: {text[wrong:][:40]!r}"


def _as_regex(sampling: Sampling) -> str:
    if sampling.grammar:
        return "(?&rule_root)(?(DEFINE)(?:" + "".join(_rules(sampling.grammar)) + "))"
    return sampling.regex or "|".join(map(regex.escape, sampling.choice))


def _rules(grammar: str) -> Iterator[str]:
    """Yields GBNF's pieces as those of named groups, which can call each other."""
    for piece in _PIECE.finditer(grammar):
        given = piece[piece.lastgroup or 0]
        group = "rule_" + re.sub(r"\W", lambda sign: f"_{ord(sign[0])}_", given)
        match piece.lastgroup:
            case "rule":
                yield f")(?P<{group}>"
            case "name":
                yield f"(?&{group})"
            case "text":
                yield f"(?:{regex.escape(ast.literal_eval(given))})"
            case "same":
                yield {"(": "(?:"}.get(given, given if given[0] == "[" else given.replace(" ", ""))
            case "unknown":
                raise SyntaxError(f"{grammar[piece.start() :][:20]!r} is not GBNF")
