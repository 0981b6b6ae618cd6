"""The kinds of request. A new kind is a module here, and its part in the adapters."""

from abreast.kinds.base import RequestKind
from abreast.kinds.images import ImageCodes
from abreast.kinds.text import Text
from abreast.suite.settings import Settings

KINDS = {kind.name: kind for kind in (ImageCodes(), Text(), RequestKind())}


def kind_of(settings: Settings) -> RequestKind:
    """Returns the first kind that a case's settings ask for."""
    return next(kind for kind in KINDS.values() if kind.is_asked_by(settings))
