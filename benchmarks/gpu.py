"""Runs every CUDA path on a small model, and packs all that it wrote into one file.

`nox -s gpu` calls it. It exits with 1 if a step failed or was not run.
"""

import argparse
import json
import shlex
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from tabulate import tabulate

from abreast.worker.registry import is_installed

Figures = dict[str, Any]  # what a command prints under --json
_TO_END_S = 20  # for an interrupted step to write what it has


class Step(NamedTuple):
    name: str
    arguments: list[str]
    expected: str = "exit code 0"
    holds: Callable[[Figures], bool] = lambda _: True


def steps(engine: str, model: str) -> list[Step]:
    """Only `run` pays for compiling and for CUDA graphs, since the others start so often."""
    quick = f"{engine},enforce_eager=true" if engine.startswith("vllm") else engine
    common = [f"--model={model}", "--num-prompts=8", "--output-len=32"]
    engines = [f"--target={each}" for each in dict.fromkeys(["transformers", engine])]
    gate = ["--fault=slow:30%", "--margin=10%", "--comparisons=1", "--set=gate.block=2s"]
    lookahead = "--set=proposer=lookahead-same-prompt-best-case"
    return [
        Step("run", ["run", *engines, *common, "--repeats=2"]),
        Step(
            "self-comparison and slowdown",
            ["calibrate", "gate", f"--target={quick}", *common, *gate],
            "a pass, and a regression",
            _has_both_verdicts,
        ),
        Step(
            "speculation",
            ["run", "speculation", f"--target={quick}", *common, lookahead, "--dataset=repetitive"],
            "accepted drafts",
            lambda figures: any(row["acceptance_rate"] for row in figures["drafting"]),
        ),
        Step(
            "images", ["run", "image", "--gpt-model=tiny", "--target=llamagen", f"--target={quick}"]
        ),
        Step(
            "checks in bfloat16", ["check", f"--target={quick},dtype=bfloat16", f"--model={model}"]
        ),
    ]


def _has_both_verdicts(figures: Figures) -> bool:
    unchanged, slowed = figures["counts"]
    return bool(unchanged["passed"] and slowed["regression"])


def attempt(step: Step, stem: Path, seconds: float) -> str:
    """Runs a step, with its files at `stem`, and returns how it went."""
    if seconds <= 0:
        return "not run: out of time"
    command = ["abreast", *step.arguments, "--json", f"--output={stem.name}.json"]
    with stem.with_suffix(".txt").open("w") as log:
        print("$", shlex.join(command), file=log, flush=True)
        process = subprocess.Popen(
            [sys.executable, "-m", *command], cwd=stem.parent, stdout=subprocess.PIPE, stderr=log
        )
        try:
            output, _ = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGTERM)
            process.communicate()
            return "cut short: out of time"
    if process.returncode:
        return f"failed: exit code {process.returncode}"
    return "passed" if step.holds(json.loads(output)) else f"failed: expected {step.expected}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="vllm" if is_installed("vllm") else "builtin")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--minutes", type=float, default=10, help="for all the steps together")
    parser.add_argument("--output", type=Path, default=Path("results/gpu.zip"))
    asked = parser.parse_args()
    deadline, rows = time.monotonic() + asked.minutes * 60 - _TO_END_S, []
    model = str(Path(asked.model).absolute()) if Path(asked.model).is_dir() else asked.model
    with tempfile.TemporaryDirectory(prefix="abreast-") as scratch:
        folder = Path(scratch)
        with (folder / "doctor.txt").open("w") as log:
            doctor = [sys.executable, "-m", "abreast", "doctor", f"--target={asked.target}"]
            subprocess.run(doctor, stdout=log, stderr=log)
        for number, step in enumerate(steps(asked.target, model), 1):
            began = time.monotonic()
            outcome = attempt(step, folder / f"{number}-{step.arguments[0]}", deadline - began)
            rows.append([step.name, outcome, round(time.monotonic() - began)])
            print(f"{step.name}: {outcome}", flush=True)
        table = tabulate(rows, [f"{asked.target} on {asked.model}", "outcome", "seconds"], "pipe")
        (folder / "README.md").write_text(f"{table}\n", "utf-8")
        asked.output.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(asked.output, "w", zipfile.ZIP_DEFLATED) as archive:
            for file in sorted(folder.rglob("*")):
                archive.write(file, file.relative_to(folder))
    print(f"\n{table}\n\nWrote {asked.output}. Its logs name paths of this machine.")
    return int(any(outcome != "passed" for _, outcome, _ in rows))


if __name__ == "__main__":
    sys.exit(main())
