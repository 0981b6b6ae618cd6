"""A server whose command line abreast writes, from the target's options."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..engine import Setup
from .address import Address
from .client import CLIENT_OPTIONS, Client
from .flags import as_flags
from .process import ServerProcess, free_port

MAIN = str(Path(__file__).with_name("main.py"))


class StartedServer(Client):
    """`program` is its executable or its interpreter. Any option but the client's is a flag."""

    hardware = "gpu"  # or "cpu", on which two can start at once

    def __init__(self, options: dict[str, Any], dialect: str, also: Sequence[str] = ()) -> None:
        """`also` names more options that are no flags of this server."""
        ours = (*CLIENT_OPTIONS, *also)
        super().__init__({n: v for n, v in options.items() if n in ours} | {"dialect": dialect})
        self._program = options["program"]
        self._flags = {n: v for n, v in options.items() if n not in (*ours, "program")}
        self.can_step = options.get("turns") is not False
        # By default, abreast sets it only where there is no GPU.
        self.threads = int(n) if (n := os.environ.get("OMP_NUM_THREADS", "")).isdigit() else None

    def start(self, setup: Setup) -> dict[str, Any]:
        settings = super().start(setup)
        if self._process and self.hardware == "cpu" and self.threads and setup.engines_loaded > 1:
            self._process.keep_to_cores(self.threads)
        return settings

    def run_trial(self, *arguments: Any) -> dict[str, Any]:
        """On a GPU it gives no peak, since that of the host would be taken for the device's."""
        answer = super().run_trial(*arguments)
        return answer if self.hardware == "cpu" else answer | {"peak_memory_bytes": 0}

    def _serve(
        self, words: Sequence[str], flags: Mapping[str, Any], variables: Mapping[str, str] = {}
    ) -> None:
        place = {"host": "127.0.0.1", "port": free_port()}
        command = [self._program, *words, *as_flags({**flags, **place})]
        print("$", *command, flush=True)
        self._address = Address.of("http://{host}:{port}/v1".format_map(place))
        self._process = ServerProcess(command, self._address, variables, ready_at="/health")
