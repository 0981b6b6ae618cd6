"""What an imported file holds, whichever tool wrote it."""

from dataclasses import dataclass, field

from abreast.results.schema import Host

UNKNOWN_HOST = Host(system="", processor="unknown processor", cores=0, memory_bytes=0, gpus=[])


@dataclass
class Figures:
    tool: str
    suite: str
    shown: list[str]  # the metrics for tables
    rounds: dict[str, list[dict[str, float]]]  # by case, each run's metrics
    started: str = ""
    model: str = ""
    host: Host = field(default_factory=lambda: UNKNOWN_HOST)
    setting: dict[str, object] = field(default_factory=dict)  # what a comparison should share
    failed: int = 0
    requests: int = 0
