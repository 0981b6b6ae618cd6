"""From what the user typed to a suite."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from abreast.errors import BadInput
from abreast.suite.load import Suite, load_suite
from abreast.system import machine
from abreast.system.paths import user_path
from abreast.workload.traces import Trace

# A trace brings its own load and lengths.
_OF_A_TRACE = ("workload.concurrency", "workload.output_len", "workload.request_rate")


def read_suite(name: str, overrides: Mapping[str, Any], *, compare: bool = False) -> Suite:
    dataset, dropped = overrides.get("workload.dataset"), {}
    if isinstance(dataset, str) and _is_trace(user_path(dataset)):
        dropped = dict.fromkeys(key for key in _OF_A_TRACE if f"matrix.{key}" not in overrides)
    return load_suite(name, dropped | dict(overrides), cuda=bool(machine.gpus()), compare=compare)


def _is_trace(path: Path) -> bool:
    return path.is_file() and Trace(path).format is not None


def goodput_keys(words: Sequence[str]) -> dict[str, float | None]:
    """From `vllm bench`'s KEY:MILLISECONDS."""
    keys = {}
    for pair in (pair for word in words for pair in re.split(r"[\s,]+", word.strip())):
        if not (match := re.fullmatch(r"(ttft|tpot|e2el):(\d+\.?\d*)(?:ms)?", pair.lower())):
            raise BadInput(f"--goodput {pair!r} is not ttft, tpot or e2el:MS; write ttft:500.")
        keys[f"goodput.{match[1]}"] = float(match[2])
    # Those typed are all that count, as in `vllm bench`.
    return dict.fromkeys(("goodput.ttft", "goodput.tpot", "goodput.e2el") if keys else ()) | keys
