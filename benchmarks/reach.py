"""The reach of the gate on a large change: the share of its lines that run, by folder.

python benchmarks/reach.py vllm@0.31.0 vllm@0.32.0

It takes the gate's own steps up to the timing: the parsers, the twins and the survey. The gate's
checks then run once on each side, on the thin twin and unjudged.
"""

import argparse
import re
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from tabulate import tabulate

from abreast.checks.rehearsal import rehearse
from abreast.gate.budget import TimeLimit
from abreast.gate.change import change_of
from abreast.gate.decision import decide
from abreast.gate.parsers import check_parsers
from abreast.gate.scope import Scope, scope_of
from abreast.gate.selection import Selection
from abreast.gate.sides import open_comparison
from abreast.gate.twins.step import check_twins
from abreast.plan.plan import Plan
from abreast.recording.invocation import Invocation
from abreast.recording.recording import Recording
from abreast.report.progress import Bar
from abreast.results.survey import Coverage, Lines, Trace

_LEAST_LINES = 500  # of a folder that has a row of its own


def folder_of(file: str) -> str:
    """Returns the first folder below the package, or the first two where that says too little."""
    folders = Path(file).parts[1:-1]
    return "/".join(folders[: 2 if folders[:1] in (("model_executor",), ("v1",)) else 1]) or "."


def by_folder(lines: list[Lines]) -> Counter[str]:
    """Returns how many of these lines each folder has."""
    return Counter(folder_of(each.file) for each in lines for _ in each.lines)


def kind_of(need: str | None) -> str:
    """Returns a need without the name of its model, kernel or package."""
    words = re.sub(r"a \w+ model, given as --model", "a model that has no twin here", need or "?")
    return re.sub(r"the (kernel|package) \w+", r"a \1", words).partition(", which twin:")[0]


def with_the_checks(plan: Plan, scope: Scope, recording: Recording) -> Coverage:
    """Returns the coverage with the lines that the gate's checks run, on either side."""
    assert scope.selection
    traced = replace(plan, is_eager=True, traced=scope.selection.change.paths)
    traces: dict[str, Trace] = {}
    for target in plan.targets:
        with recording.launcher(Bar(recording.log)) as launcher:
            own = rehearse(scope.checks, traced, target, launcher) or {}
        traces |= {f"{name} on {target.name}": trace for name, trace in own.items()}
    return scope.selection.coverage(traces)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs=2)
    parser.add_argument("--output", type=Path, default=Path("results/reach.json"))
    parser.add_argument("--no-checks", action="store_true", help="they are slow under emulation")
    asked, began = parser.parse_args(), time.perf_counter()
    call = Invocation("benchmarks/reach.py", "gate", {"targets": asked.targets}, asked.output)
    with Recording("compare", call, decide) as recording:
        plan, exams = open_comparison(call, recording, limit := TimeLimit(None))
        if not (change := change_of(plan)):
            parser.error("the sources of these targets cannot be compared")
        parsers = check_parsers(plan, change, recording)
        twins = check_twins(plan, change, recording, limit)
        scope = scope_of(plan, change, parsers, twins, exams, recording, everything=False)
        before = recording.result.coverage
        assert before
        print(f"Before the checks, {before.run_lines:,} lines ran.", end="\n\n", flush=True)
        recording.add([] if asked.no_checks else [with_the_checks(plan, scope, recording)])
    assert recording.result.coverage
    not_run = recording.result.coverage.not_run
    changed = by_folder(Selection(change, None, not_run=change.statements).coverage().not_run)
    missed = by_folder(not_run)
    groups = {name: [name] for name, count in changed.most_common() if count >= _LEAST_LINES}
    groups |= {"others": [name for name in changed if name not in groups], "all": [*changed]}
    rows = []
    for name, folders in groups.items():
        total = sum(changed[folder] for folder in folders)
        ran = total - sum(missed[folder] for folder in folders)
        rows.append([name, total, ran, f"{ran / max(1, total):.1%}"])
    needs = Counter(kind_of(each.needs) for each in not_run for _ in each.lines)
    print(tabulate(rows, ["folder", "changed lines", "ran", "reach"], "pipe"), end="\n\n")
    print(tabulate(needs.most_common(), ["the rest needs", "lines"], "pipe"), end="\n\n")
    print(f"{len(twins.tried)} twins, in {time.perf_counter() - began:.0f} s.")


if __name__ == "__main__":
    main()
