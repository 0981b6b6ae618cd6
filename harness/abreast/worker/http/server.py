"""A server's address, starting one from a command, and asking what it serves."""

import json
import os
import shlex
import socket
import subprocess
import time
import urllib.error
import urllib.request
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ..engine import BadOption, Unavailable

KEY_VARIABLE = "OPENAI_API_KEY"
_PATIENCE_S = 10


class Address(NamedTuple):
    base: str  # such as http://host:8000/v1
    chat: bool  # the URL named that endpoint

    @classmethod
    def of(cls, url: str) -> "Address":
        """Reads a URL. Raises BadOption if it is none."""
        url = url.rstrip("/")
        base = url.removesuffix("/completions").removesuffix("/chat")
        try:
            parts = urlsplit(base)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or not url.isascii() or not url.isprintable() or " " in url:
            raise BadOption("that is no URL; write it like openai@http://127.0.0.1:8000/v1")
        return cls(
            base if parts.path or base != url else f"{base}/v1", url.endswith("/chat/completions")
        )


def headers() -> dict[str, str]:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise BadOption(f"{KEY_VARIABLE} holds characters that no key has; export it again")
    return {"Authorization": f"Bearer {key}"} if key else {}


def redacted(words: str) -> str:
    """Returns a server's words without our key, which it may quote in a refusal."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    return words.replace(key, "[the API key]") if key else words


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any) -> None:
        """The key goes to the address that the user gave, and to no other."""


def _models(address: Address) -> tuple[int, list[dict[str, Any]]]:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), _NoRedirects)
    request = urllib.request.Request(f"{address.base}/models", headers=headers())
    try:
        with opener.open(request, timeout=_PATIENCE_S) as reply:
            listed = json.loads(reply.read(2**24))["data"]
        return 200, [model for model in listed if isinstance(model["id"], str)]
    except urllib.error.HTTPError as refusal:
        return refusal.code, []
    except (ValueError, LookupError, TypeError, HTTPException):
        return 200, []


def served_models(address: Address) -> list[dict[str, Any]]:
    """Returns the models that a server lists, if any. Raises Unavailable."""
    try:
        return _models(address)[1]
    except OSError as error:
        reason = getattr(error, "reason", None) or error
        raise Unavailable(
            f"does not answer ({getattr(reason, 'strerror', None) or reason}); "
            "start the server, or correct the URL"
        ) from None


def start(command: str | list[str], url: str | None, model: str) -> Address:
    """Starts a server in the worker's process group, to be paused, capped and ended with it."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    if url is None and "{port}" not in str(command):
        raise BadOption("its command has no {port}; add that, or give the URL after @")
    address = Address.of(url or f"http://127.0.0.1:{port}/v1")
    if is_ready(address):
        raise BadOption(f"a server is already at {address.base}; stop it, or leave out command")
    try:
        words = shlex.split(command) if isinstance(command, str) else map(str, command)
        words = [w.replace("{port}", str(port)).replace("{model}", model) for w in words]
        variables = {name: value for name, value in os.environ.items() if name != KEY_VARIABLE}
        process = subprocess.Popen(words, env=variables)
    except (OSError, ValueError, IndexError, TypeError) as error:
        raise BadOption(f"its command cannot be run ({error}); correct it") from None
    while not is_ready(address):  # the harness bounds the wait
        if process.poll() is not None:
            raise Unavailable(
                f"exited with code {process.returncode} before it served; its log has the details"
            )
        time.sleep(0.1)
    return address


def is_ready(address: Address) -> bool:
    """Returns whether a server answers there, and has loaded its model."""
    try:
        return _models(address)[0] != 503  # llama.cpp's answer while it loads
    except OSError:
        return False
