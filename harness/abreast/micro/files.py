"""Reading what `pytest --benchmark-json` writes."""

import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from abreast.errors import BadInput, one_line
from abreast.files import open_text
from abreast.results.schema import Host

MAX_CHARACTERS = 200_000_000
Seconds = Annotated[float, Field(gt=1e-15, lt=1e9)]


class _Stats(BaseModel):
    mean: Seconds
    median: Seconds
    rounds: int


class _Benchmark(BaseModel):
    name: str
    fullname: str
    stats: _Stats


class BenchmarkFile(BaseModel):
    benchmarks: list[_Benchmark]
    machine_info: dict[str, Any] = {}
    datetime: str = ""

    def metrics(self) -> dict[str, dict[str, float]]:
        """By benchmark, under the short names where those tell them apart."""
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
            memory_bytes=0,
            gpus=[],
        )


def read(path: Path) -> BenchmarkFile:
    with open_text(path) as file:
        text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise BadInput(f"{path} is over the 200 MB limit; write it with --benchmark-save instead.")
    try:
        parsed = BenchmarkFile.model_validate(json.loads(text))
    except ValidationError as invalid:
        where = ".".join(map(str, invalid.errors()[0]["loc"])) or "its top"
        raise BadInput(
            f"{path} is not as pytest-benchmark writes it (at {where}); give the file of "
            "`pytest --benchmark-json`."
        ) from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not JSON ({one_line(error)}); write it again.") from None
    if not parsed.benchmarks:
        raise BadInput(f"{path} holds no benchmark; run pytest again with some selected.")
    return parsed
