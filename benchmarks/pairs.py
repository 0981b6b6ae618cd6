"""Paired measurements in a JSON Lines file, so that a long benchmark can be run in pieces."""

import json
from collections import defaultdict
from pathlib import Path

from abreast.stats.ratio import ratio_interval, typical


def append(path: Path, name: str, ours: float, theirs: float) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        print(json.dumps({"name": name, "abreast": ours, "other": theirs}), file=file)


def print_ratios(path: Path) -> None:
    pairs = defaultdict(list)
    for line in path.read_text().splitlines():
        row = json.loads(line)
        pairs[row["name"]].append((row["abreast"], row["other"]))
    for name, values in pairs.items():
        ours, theirs = zip(*values, strict=True)
        ratios = [a / b for a, b in values]
        bounds = ratio_interval(ratios)
        print(
            f"{name}: abreast {typical(ours):.4g}, other {typical(theirs):.4g}, "
            f"ratio {typical(ratios):.3f} over {len(values)} pairs"
            + (f" (95% interval {bounds[0]:.3f} to {bounds[1]:.3f})" if bounds else "")
        )
