"""The output of `pytest --benchmark-json`."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from abreast.errors import BadInput
from abreast.results.host import Host
from abreast.results.importers.figures import Figures, Run, validated

_Seconds = Annotated[float, Field(gt=1e-15, lt=1e9)]


class _Stats(BaseModel):
    mean: _Seconds
    median: _Seconds
    rounds: int


class _Benchmark(BaseModel):
    name: str
    fullname: str
    stats: _Stats


class _File(BaseModel):
    benchmarks: list[_Benchmark]
    machine_info: dict[str, Any] = {}
    datetime: str = ""

    def metrics(self) -> dict[str, dict[str, float]]:
        """Returns the runs by benchmark, under short names where those tell them apart."""
        short = len({each.name for each in self.benchmarks}) == len(self.benchmarks)
        return {
            each.name if short else each.fullname: {
                "median_call_ms": each.stats.median * 1000,
                "mean_call_ms": each.stats.mean * 1000,
            }
            for each in self.benchmarks
        }

    def host(self) -> Host:
        machine, cpu = self.machine_info, self.machine_info.get("cpu")
        cpu = cpu if isinstance(cpu, dict) else {}
        return Host(
            system=f"{machine.get('system', '')} {machine.get('machine', '')}".strip(),
            processor=str(cpu.get("brand_raw") or "unknown processor"),
            cores=cpu["count"] if isinstance(cpu.get("count"), int) else 0,
        )


def read_pytest_benchmark(data: dict[str, Any], path: Path) -> Figures:
    """Returns a case for each benchmark. Raises BadInput."""
    wanted = "the file of `pytest --benchmark-json`"
    parsed = validated(_File, data, path, "pytest-benchmark", wanted)
    if not parsed.benchmarks:
        raise BadInput(f"{path} holds no benchmark; run pytest again with some selected.")
    rounds = {name: [Run(metrics)] for name, metrics in parsed.metrics().items()}
    shown = ["median_call_ms", "mean_call_ms"]
    return Figures("pytest-benchmark", "micro", shown, rounds, parsed.datetime, host=parsed.host())
