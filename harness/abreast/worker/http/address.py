"""Where a server is, and the untimed questions that are put to it there."""

import json
import os
import re
import ssl
import urllib.error
import urllib.request
from contextlib import suppress
from functools import cache
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ..engine import BadOption, Unavailable

KEY_VARIABLE = "OPENAI_API_KEY"
_PATIENCE_S = 10
_LONGEST_ANSWER = 2**24
_LONGEST_EXCERPT = 200


class Address(NamedTuple):
    base: str  # such as http://host:8000/v1
    chat: bool = False  # the URL named that endpoint
    query: str = ""  # with its question mark
    ca: str | None = None  # the file of a private authority

    @classmethod
    def of(cls, url: str, ca: object = None) -> "Address":
        """Reads a URL. Raises BadOption if it is none."""
        place, mark, query = url.partition("?")
        place = place.rstrip("/")
        base = place.removesuffix("/completions").removesuffix("/chat")
        try:
            parts = urlsplit(base)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or not url.isascii() or not url.isprintable() or {*" #"} & {*url}:
            raise BadOption("that is no URL; write it like openai@http://127.0.0.1:8000/v1")
        if "@" in parts.netloc:
            raise BadOption(f"a URL's password is not sent; export the key as {KEY_VARIABLE}")
        base = base if parts.path or base != place else f"{base}/v1"
        is_chat = place.endswith("/chat/completions")
        return cls(base, is_chat, mark + query, str(ca) if ca else None)

    def url(self, path: str) -> str:
        """Returns that of an endpoint. One that begins with a slash lies beside /v1."""
        parent = self.base.removesuffix("/v1") if path.startswith("/") else f"{self.base}/"
        return parent + path + self.query.replace("?", "&" if "?" in path else "?", 1)

    @property
    def tls(self) -> ssl.SSLContext | None:
        """Raises BadOption if the authority's file cannot be used."""
        return _tls(self.ca) if self.base.startswith("https") else None

    def fetch(
        self, path: str, body: object = None, patience_s: float = _PATIENCE_S
    ) -> tuple[int, bytes]:
        """Returns a status and a body, which is posted if given. Raises OSError."""
        handlers = [urllib.request.ProxyHandler({}), _NoRedirects()]
        handlers += [urllib.request.HTTPSHandler(context=self.tls)] if self.tls else []
        fields = headers() | ({} if body is None else {"Content-Type": "application/json"})
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url(path), data, fields)
        try:
            with urllib.request.build_opener(*handlers).open(request, timeout=patience_s) as reply:
                return 200, reply.read(_LONGEST_ANSWER)
        except urllib.error.HTTPError as refusal:
            return refusal.code, refusal.read(_LONGEST_ANSWER)
        except HTTPException:
            return 200, b""

    def facts(self, path: str) -> dict[str, Any]:
        """Returns the JSON object at an endpoint that a server need not have, or an empty one."""
        with suppress(OSError, ValueError, TypeError):
            status, body = self.fetch(path)
            return dict(json.loads(body)) if status == 200 else {}
        return {}


@cache
def _tls(ca: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca and os.path.expanduser(ca))  # noqa: PTH111
    except OSError:
        raise BadOption(f"ca={ca} is no file of certificates; give one in PEM format") from None


def headers() -> dict[str, str]:
    """Returns those of every request. A compressed stream would hold tokens back."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise BadOption(f"{KEY_VARIABLE} holds characters that no key has; export it again")
    return {"Accept-Encoding": "identity"} | ({"Authorization": f"Bearer {key}"} if key else {})


def excerpt(words: str) -> str:
    """Returns the start of a server's words. Half of a key would not be known, so none is cut."""
    if len(words) <= _LONGEST_EXCERPT:
        return words
    return re.sub(r"""[^\s"']*$""", "", words[:_LONGEST_EXCERPT]) + "..."


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any) -> None:
        """The key goes to the address that the user gave, and to no other."""


def served_models(address: Address) -> list[dict[str, Any]]:
    """Returns the models that a server lists, if any. Raises Unavailable."""
    try:
        listed = json.loads(address.fetch("models")[1])["data"]
        return [model for model in listed if isinstance(model["id"], str)]
    except OSError as error:
        reason = getattr(error, "reason", None) or error
        if isinstance(reason, ssl.SSLCertVerificationError):
            raise Unavailable(
                f"has a certificate that is not trusted ({reason.verify_message}); check the "
                "host's name, or add its authority's file to the target as ca=FILE"
            ) from None
        raise Unavailable(
            f"does not answer ({getattr(reason, 'strerror', None) or reason}); "
            "start the server, or correct the URL"
        ) from None
    except (ValueError, LookupError, TypeError):
        return []


def is_ready(address: Address, path: str = "models") -> bool:
    """Returns whether a server answers there, and has loaded its model."""
    try:
        return address.fetch(path)[0] != 503  # as llama.cpp and SGLang answer while they load
    except OSError as error:
        return isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError)
