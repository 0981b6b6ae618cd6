"""The output of `llama-bench -o json` or `-o jsonl`, with a row for each test."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from abreast.results.host import Host
from abreast.results.importers.figures import Figures, Run, by_case, validated

_Rate = Annotated[float, Field(gt=0, lt=1e15)]
_OUTCOMES = ("avg_ns", "stddev_ns", "stddev_ts", "samples_ns")
_OF_THE_FILE = ("model_size", "model_n_params")  # they follow from its name


class _Test(BaseModel, extra="allow"):
    n_prompt: int
    n_gen: int
    avg_ts: _Rate
    samples_ts: list[_Rate] = []
    test_time: str = ""

    def runs(self) -> Iterator[Run]:
        """Yields one for each repetition. The tool's rate counts prompt and output tokens alike."""
        parts = (f"{name}{n}" for name, n in (("pp", self.n_prompt), ("tg", self.n_gen)) if n)
        others = (self.model_extra or {}).items()
        settings = {"test": "+".join(parts)}
        settings |= {k: str(value) for k, value in others if k not in (*_OUTCOMES, *_OF_THE_FILE)}
        names = ["total_token_throughput"] + ([] if self.n_prompt else ["output_throughput"])
        for rate in self.samples_ts or [self.avg_ts]:
            yield Run(dict.fromkeys(names, rate), settings)


def read_llama_bench(rows: list[dict[str, Any]], path: Path) -> Figures:
    """Returns a case for each test and setting. Raises BadInput."""
    wanted = "the output of `llama-bench -o json`"
    tests = [validated(_Test, row, path, "llama-bench", wanted) for row in rows]
    rounds = by_case((run for test in tests for run in test.runs()), always="test")
    host = Host(processor=str(rows[0].get("cpu_info") or "unknown processor"))
    shown = ["total_token_throughput"]
    return Figures("llama-bench", "llama-bench", shown, rounds, tests[0].test_time, host=host)
