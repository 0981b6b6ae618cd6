"""llama.cpp's server."""

import re
import subprocess
from pathlib import Path
from typing import Any

from ..engine import BadOption, Setup, UnknownName
from ..fingerprint import fingerprint
from ..http.started import StartedServer
from ..registry import EngineSpec

SPEC = EngineSpec(
    adapter="LlamaServer",
    is_server=True,
    command="llama-server",
    program="llama-server",
    cases=("text",),
    takes_gguf=True,
    sources="tools/server",
    aliases={
        "m": "model",
        "np": "parallel",
        "c": "ctx_size",
        "t": "threads",
        "ctk": "cache_type_k",
        "ctv": "cache_type_v",
    },
)
_FLAG = r"--?[a-zA-Z][\w-]*"


class LlamaServer(StartedServer):
    is_traceable = False

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__(options, "llamacpp", also=["dtype"])
        self._known = _flags_of(self._program)
        self._flags = self._spelled(_with_own_speculation(self._flags))
        self.identity = {"source_digest": _digest(Path(self._program).resolve())}
        self.hardware = "cpu" if self.threads else "gpu"
        if type(asked := self._flags.get("--threads")) is int:
            self.threads = asked
        self.identity["threads"] = self.threads

    def _connect(self, setup: Setup) -> dict[str, Any]:
        # It would go on saving every old prompt, though no request looks for one.
        ours = {"cache_ram": None if setup.prefix_caching else 0, "threads": self.threads}
        known = {n: v for n, v in ours.items() if n in self._known and v is not None}
        flags = self._spelled(known) | self._flags
        self._serve(["--model", str(setup.gguf)], flags)
        chunks = {"batch_size": 32, "ubatch_size": 32}
        self.variations = {"chunks": chunks}
        # Its cache is in float16 whatever the weights are.
        dtype = "bfloat16" if "bf16" in Path(str(setup.gguf)).name.lower() else "float16"
        recorded = {name.lstrip("-").replace("-", "_"): value for name, value in flags.items()}
        return recorded | {"dtype": self._options.get("dtype", dtype)}

    def _spelled(self, options: dict[str, Any]) -> dict[str, Any]:
        """Returns them under the flags that its help lists. Raises UnknownName for any other."""
        flags = {}
        for name, value in options.items():
            if value is False:  # not every flag has both forms
                name, value = f"no_{_key(name)}", True
            if _key(name) not in self._known:
                raise UnknownName("option", name, self._known)
            flags[self._known[_key(name)]] = value
        return flags


def _key(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")


def _flags_of(program: str) -> dict[str, str]:
    """Returns the flag for each name, short or long."""
    try:
        usage = subprocess.check_output([program, "--help"], text=True, timeout=120)
    except (OSError, subprocess.SubprocessError) as error:
        raise BadOption(f"its --help fails ({error}); check the build") from None
    lines = re.findall(rf"^{_FLAG}(?:, +{_FLAG})*", usage, re.M)
    return {_key(flag): flag for line in lines for flag in re.findall(_FLAG, line)}


def _with_own_speculation(options: dict[str, Any]) -> dict[str, Any]:
    """Turns vLLM's n-gram settings, which suites give to every engine, into llama.cpp's."""
    config = options.get("speculative_config")
    if not (isinstance(config, dict) and config.get("method") == "ngram"):
        return options
    return {name: value for name, value in options.items() if name != "speculative_config"} | {
        "spec_type": "ngram-simple",
        "spec_ngram_simple_size_n": config.get("prompt_lookup_max"),
        "spec_ngram_simple_size_m": config.get("num_speculative_tokens"),
    }


def _digest(program: Path) -> str:
    """Returns that of the program, and of the libraries that were built or installed with it."""
    installed = (
        file
        for name in ("llama", "ggml", "mtmd")
        for file in program.parent.glob(f"../lib*/lib{name}*")
    )
    return fingerprint([program, *program.parent.glob("lib*.so*"), *installed])
