"""SGLang's server."""

from typing import Any

from ..describe import describe_environment
from ..engine import Setup
from ..http.started import MAIN, StartedServer
from ..registry import EngineSpec

SPEC = EngineSpec(
    adapter="SglangServe",
    package="sglang",
    is_server=True,
    command="sglang serve",
    cases=("text",),
    sources="python/sglang",
    compiled=("rust",),
    memory_share="mem_fraction_static",
    release="sglang",
    aliases={"model_path": "model", "tp": "tp_size", "tensor_parallel_size": "tp_size"},
)


class SglangServe(StartedServer):
    is_traceable = False  # it captures graphs

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__(options, "sglang")
        self.identity = describe_environment(self._program, "sglang")

    def _connect(self, setup: Setup) -> dict[str, Any]:
        flags: dict[str, Any] = {"enable_metrics": True, "random_seed": setup.seed}
        if setup.engines_loaded > 1:
            # Its fraction is of the memory that is free as it starts, so the sides' would differ.
            flags["mem_fraction_static"] = round(0.85 / setup.engines_loaded, 3)
            flags["max_total_tokens"] = setup.total_tokens + 2 * setup.longest_request + 4096
        self.cache_is_rationed = "max_total_tokens" in flags.keys() - self._flags.keys()
        flags |= self._flags
        self._serve([MAIN, "sglang.launch_server", "--model-path", setup.model], flags)
        return flags
