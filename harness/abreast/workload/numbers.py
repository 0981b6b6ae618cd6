"""Numbers in users' files, which a spreadsheet writes in the manner of its locale."""

import re
import unicodedata
from contextlib import suppress

_LOCALES = ("en", "de", "en_IN")  # 123,456.7 and 123.456,7 and 1,23,456.7
_PLAIN_GROUPING = re.compile(r"[\s'\u2019_]")  # marks that can be nothing else


def read_number(value: object, whole: bool = False) -> float:
    """Reads a number with either decimal mark, or raises ValueError.

    Of the two readings of 1,234 or 1.234, a `whole` number takes the one in thousands.
    """
    if type(value) not in (str, int, float):
        raise ValueError(value)
    text = _PLAIN_GROUPING.sub("", unicodedata.normalize("NFKC", str(value)))
    is_marked = isinstance(value, str) and ("," in text or text.count(".") > (0 if whole else 1))
    found = (max if whole else min)(_readings(text), key=abs) if is_marked else float(text)
    if not abs(found) < 1e19:
        raise ValueError(value)
    return found


def _readings(text: str) -> list[float]:
    from babel.numbers import parse_decimal  # few files need it, and every command would load it

    found = []
    text = text.lstrip("+")
    if text.endswith((".", ",")):  # the format #,##0.## gives 1,234.
        text += "0"
    for locale in _LOCALES:
        with suppress(ValueError, ArithmeticError):
            found.append(float(parse_decimal(text, locale, strict=True)))
    return found
