"""Any OpenAI-compatible server, at a URL or started from the user's own command."""

import shlex
import shutil
from pathlib import Path
from typing import Any

from ..engine import BadOption, Setup, check_names
from ..fingerprint import fingerprint
from ..http.address import Address
from ..http.client import CLIENT_OPTIONS, Client
from ..http.process import ServerProcess, free_port
from ..registry import EngineSpec

SPEC = EngineSpec(
    adapter="OpenAiEngine", package="httptools", is_server=True, cases=("text", "pooling")
)


class OpenAiEngine(Client):
    def __init__(self, options: dict[str, Any]) -> None:
        check_names(options, ("url", "command", "model", "ca", "dialect", "dtype", *CLIENT_OPTIONS))
        super().__init__(options)
        # Only the user knows that pausing the command's processes pauses all of its work.
        self.can_step = options.get("turns") is True
        if self.can_step and "command" not in options:
            raise BadOption("only a server that abreast starts can take turns; give it a command")

    def _connect(self, setup: Setup) -> dict[str, Any]:
        url, command = self._options.get("url"), self._options.get("command")
        if url is None and "{port}" not in str(command):
            raise BadOption("its command has no {port}; add that, or give the URL after @")
        port = free_port()
        self._address = Address.of(url or f"http://127.0.0.1:{port}/v1", self._options.get("ca"))
        if command is not None:
            try:
                words = shlex.split(command) if isinstance(command, str) else [*map(str, command)]
            except (ValueError, TypeError) as error:
                raise BadOption(f"its command cannot be run ({error}); correct it") from None
            words = [w.replace("{port}", str(port)).replace("{model}", setup.model) for w in words]
            self.identity["build_digest"] = fingerprint(
                [Path(shutil.which(words[0]) or "")] if words else []
            )
            self._process = ServerProcess(words, self._address)
        return {}
