"""Wall time from command to verdict on vLLM, and against an earlier release in alternation.

python benchmarks/verdicts.py slowdown --target vllm@ENV --earlier CHECKOUT

Each comparison is one line of the output, and the same command goes on where it stopped.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple


class Kind(NamedTuple):
    baseline: str = ""  # options
    candidate: str = ""
    arguments: tuple[str, ...] = ()


KINDS = {
    "slowdown": Kind(candidate=",fault=slow:10%"),
    "no-change": Kind(),
    "throughput": Kind(candidate=",fault=slow:5%", arguments=("throughput", "--budget=2m")),
    "gain": Kind(baseline=",fault=slow:2%", arguments=("--require-gain", "--time-limit=10m")),
    "resolution": Kind(arguments=("--margin=0.1%", "--budget=5m", "--set=checks.only=[]")),
}


def compare(kind: Kind, target: str, checkout: Path | None) -> dict[str, Any]:
    """Runs one comparison, with the harness of a checkout or else with this one."""
    sides = f"--baseline={target}{kind.baseline}", f"--candidate={target}{kind.candidate}"
    variables = os.environ | ({"PYTHONPATH": str(checkout / "harness")} if checkout else {})
    # A workload that is named, here as the suite's own, takes the place of the gate's scenarios.
    arguments = (*kind.arguments, "--set=workload.turns=1")
    with tempfile.TemporaryDirectory() as folder:
        path, began = Path(folder, "result.json"), time.perf_counter()
        command = [sys.executable, "-m", "abreast", "compare", *arguments, *sides]
        subprocess.run([*command, f"--output={path}"], env=variables, check=False)
        wall_s, result = time.perf_counter() - began, json.loads(path.read_bytes())
    metric = next(row for row in result["summary"]["metrics"] if row["gated"])
    return {
        "verdict": result["summary"]["verdict"],
        "wall_s": round(wall_s, 1),
        "measured_s": round(sum(block["duration_s"] for block in result["blocks"]), 1),
        "threads": result["launches"][0]["threads"],
        **{key: metric.get(key) for key in ("interval", "basis", "launch_speedups", "round_noise")},
    }


def read(path: Path) -> dict[tuple[str, str], list[dict[str, Any]]]:
    rows = defaultdict(list)
    for row in map(json.loads, path.read_text().splitlines() if path.exists() else ()):
        rows[row["kind"], row["release"]].append(row)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--target", default="vllm")
    parser.add_argument("--earlier", type=Path, help="a checkout of the release to alternate with")
    parser.add_argument("--comparisons", type=int, default=5, help="in all, of each release")
    parser.add_argument("--output", type=Path, default=Path("results/verdicts.jsonl"))
    asked = parser.parse_args()
    releases = [("this", None), *([("earlier", asked.earlier)] if asked.earlier else [])]
    asked.output.parent.mkdir(parents=True, exist_ok=True)
    for number in range(asked.comparisons):
        for release, checkout in releases[:: -1 if number % 2 else 1]:
            if len(read(asked.output)[asked.kind, release]) <= number:
                row = compare(KINDS[asked.kind], asked.target, checkout)
                with asked.output.open("a") as file:
                    print(json.dumps({"kind": asked.kind, "release": release} | row), file=file)
    for (kind, release), rows in read(asked.output).items():
        verdicts = dict(Counter(row["verdict"] for row in rows))
        wall_s = statistics.median(row["wall_s"] for row in rows)
        print(f"{kind}, {release} release: {verdicts}, in a median of {wall_s:.0f} s")


if __name__ == "__main__":
    main()
