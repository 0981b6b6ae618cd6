"""The kinds of request that send a payload in the place of a prompt, and get one whole answer.

Each is a folder here, with its payload and a module for each adapter that runs it (parts.py).
"""

from collections.abc import Mapping
from typing import Any

from .pooling.payload import Pooling

Payload = Pooling  # the union of their classes
_PAYLOADS = {each.kind: each for each in (Pooling,)}


def payload_of(sent: Mapping[str, Any]) -> Payload:
    """Makes one of its fields as JSON has them."""
    return _PAYLOADS[sent["kind"]](**sent)
