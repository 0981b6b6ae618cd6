"""The commands that measure nothing: import, report, history, dataset, list and cache."""

import json
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from abreast.analysis.trends import History, trends_of
from abreast.checks.catalog import CHECKS
from abreast.gate.decision import decide
from abreast.recording.invocation import Invocation
from abreast.recording.recording import Recording
from abreast.report import dataset
from abreast.report.blocks import Paragraph, Table, Warnings
from abreast.report.terminal import print_blocks, print_warnings
from abreast.report.text import size
from abreast.results.findings import SUBJECTS
from abreast.results.importers.sides import imported
from abreast.results.points import read_points
from abreast.results.result import Result
from abreast.suite.load import load_suite
from abreast.suite.settings import Settings
from abreast.system.cache import cache_dir, cache_entries, prune
from abreast.system.paths import portable, shipped_datasets, shipped_suites, shipped_tasks
from abreast.system.terminal import console
from abreast.system.text import counted
from abreast.workload.dataset import find_dataset
from abreast.workload.description import describe


def import_files(paths: Sequence[Path], call: Invocation) -> Result:
    """Turns other tools' files into a result, and writes it with its report."""
    with Recording("import", call, decide) as recording:
        result = read_files(paths, call.command)
        recording.claim(result.suite)
        recording.begin(result)
    return recording.result


def read_files(paths: Sequence[Path], command: str) -> Result:
    """Returns other tools' files as a complete result."""
    result = imported(paths, command, Settings().margin)
    result.status = "complete"
    result.summary = decide(result)
    return result


def history(folder: Path, since: str | None) -> History:
    """Returns the trends of the results under a folder."""
    return trends_of(read_points(folder), since)


def deliver(reported: Sequence[Result | History], format: str | None, output: Path | None) -> None:
    """Writes a report to a file, or else to standard output. With no format, for the terminal."""
    from abreast.report import export

    if format is None:
        print_blocks(console(), blocks := export.blocks(reported[0]))
        print_warnings(console(), (w for b in blocks if isinstance(b, Warnings) for w in b.items))
        return
    if output is None:
        print(export.render(reported, format), end="")
    for file in export.write(reported, format, output) if output else ():
        print(f"Wrote {file}", file=sys.stderr)


def show_dataset(name: str, keys: Mapping[str, Any], as_json: bool) -> None:
    """Prints how a dataset is read under these suite keys."""
    settings = load_suite("throughput", keys).settings.workload
    facts = describe(find_dataset(name, Path()), settings)
    if as_json:
        print(json.dumps(facts))
    else:
        print_blocks(console(), dataset.blocks(facts))


_HOLDS = {
    "agents": "synthetic requests of agents and sub-agents",
    "endpoints": "model-written requests to a server's endpoints",
}


def list_shipped() -> None:
    """Prints the shipped suites, datasets and checks."""
    settings = {name: load_suite(name, {}).settings for name in shipped_suites()}
    suites = [[n, ", ".join(s.targets) or "yours", s.description] for n, s in settings.items()]
    datasets = [
        [name, f"{describe(path)['requests']} {_HOLDS.get(name, 'model-written prompts')}"]
        for name, path in shipped_datasets().items()
    ]
    datasets.append(["random", "seeded random token ids, of --input-len tokens"])
    print_blocks(out := console(), [Table(["Suite", "Targets", "Measures"], suites, 3)])
    print_blocks(out, [Table(["Dataset", "Holds"], datasets, 2)])
    out.print(
        f"Scenarios of the gate: {', '.join(c.name for c in load_suite('gate', {}).scenarios)}"
    )
    out.print(f"Checks: {', '.join(CHECKS)}; on twins and parsers, {', '.join(SUBJECTS)}")
    out.print(f"Tasks for --quality: {', '.join(shipped_tasks())}")


def list_cache(pruning: bool, unused_days: float) -> None:
    """Prints the cached folders that have lain unused for so long, and removes them if asked."""
    rows = []
    for entry in cache_entries():
        if (days := (time.time() - entry.used) / 86_400) >= unused_days:
            name = f"{entry.folder.parent.name}/{entry.folder.name}"
            rows.append([name, entry.label, size(entry.size()), f"{days:.1f} days ago"])
            rows[-1] += ["removed" if prune(entry) else "in use"] if pruning else []
    table = Table(["Folder", "Holds", "Size", "Last used", *([""] if pruning else [])], rows, 2)
    title = Paragraph(f"{portable(cache_dir())}: {counted(len(rows), 'folder')}")
    print_blocks(console(), [title, table])
