"""One figure for each case of each result, read without the trials that make up most of a file."""

import contextlib
import math
import os
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timezone
from enum import Enum
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import orjson
from scipy.special import ndtri

from abreast.errors import BadInput
from abreast.results import store
from abreast.results.head import BISECT, FORMAT, VERSION
from abreast.results.metrics import METRICS
from abreast.stats.drift import Link
from abreast.stats.sequential import ERROR_RATE
from abreast.system.files import open_text

_START = tuple(f'{{"format":"{FORMAT}","version":{n + 1},'.encode() for n in range(VERSION))
_TRIALS = b',"trials":['
_BLOCK = 2**16


class Key(NamedTuple):
    """What must be the same for figures to lie on one line."""

    machine: str
    suite: str
    case: str
    model: str
    engine: str
    metric: str
    work: str


class Point(NamedTuple):
    """One result's figure on a line."""

    started: datetime
    value: float
    interval: tuple[float, float] | None  # of the value
    unit: str
    code: str  # its commit or version
    margin: float
    link: Link | None  # from a comparison of two states of one engine


class LeftOut(Enum):
    """Why a result gives no points. The value is the noun by which such results are counted."""

    UNREAD = "unfinished or damaged result"
    BISECTION = "bisection step"  # which visit old commits, in no order
    UNTIMED = "emulated result"


class Points(NamedTuple):
    """What a folder holds."""

    read: list[tuple[Key, Point]]
    left_out: dict[LeftOut, list[Path]]


def read_points(folder: Path) -> Points:
    """Reads every result under a folder. Other files are passed over."""
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder; name the one that holds the results.")
    found = Points([], defaultdict(list))
    for parent, _, names in os.walk(folder):
        for name in sorted(name for name in names if name.lower().endswith((".json", ".json.gz"))):
            path = Path(parent, name)
            try:
                if not (result := read_head(path)):
                    continue
                if result["command"] == BISECT:
                    found.left_out[LeftOut.BISECTION].append(path)
                elif result["status"] != "complete":
                    found.left_out[LeftOut.UNREAD].append(path)
                elif result["summary"].get("emulated"):
                    found.left_out[LeftOut.UNTIMED].append(path)
                else:
                    found.read.extend(list(_points(result)))
            except (BadInput, OSError, ValueError, LookupError, TypeError):
                found.left_out[LeftOut.UNREAD].append(path)
    return found


def read_head(path: Path) -> dict[str, Any] | None:
    """Returns the keys of a result that precede its trials, or None for another kind of file."""
    with path.open("rb") as file:
        data = bytearray(file.read(_BLOCK))
        while data.startswith(_START):
            if (end := data.find(_TRIALS)) >= 0:
                with contextlib.suppress(ValueError):
                    return dict(orjson.loads(data[:end] + b"}"))
            if end >= 0 or not (more := file.read(len(data))):
                break
            data += more
    with open_text(path) as text:  # saved otherwise than we write it
        if FORMAT not in text.read(2**24):
            return None
    return store.load(path).model_dump(exclude={"trials"})


def _points(result: dict[str, Any]) -> Iterator[tuple[Key, Point]]:
    started = datetime.fromisoformat(result["started"].replace("Z", "+00:00"))
    started = started if started.tzinfo else started.replace(tzinfo=timezone.utc)
    gate = None if result.get("kind") == "import" else result.get("gate")
    cases = {case["name"]: case for case in result["cases"]}
    names = gate["metrics"] if gate else result["shown_metrics"][:1]
    targets = {target["name"]: target for target in result["targets"]}
    launches = {launch["target"]: launch for launch in result["launches"]}
    seen = set()
    for metric in (m for m in result["summary"]["metrics"] if m["name"] in names or m.get("gated")):
        case, roles = cases[metric["case"]], ["candidate"] if gate else ["baseline", "candidate"]
        margin = metric.get("margin") or result["margin"]
        for role in roles:
            name = metric.get(f"{role}_target")
            if not metric.get(role) or (case["name"], metric["name"], name) in seen:
                continue
            seen.add((case["name"], metric["name"], name))
            target, launch = targets[name], launches.get(name, {})
            key = Key(
                _machine(case.get("host") or result["host"]),
                result["suite"],
                case["name"],
                case["model"],
                target["engine"] if gate else target["text"],
                metric["name"],
                _work(case),
            )
            code = (launch.get("commit") or "")[:10] or launch.get("version") or ""
            link = _link(metric, targets, launches) if gate else None
            figure = float(metric[role]), _interval(metric, role, bool(gate)), metric["unit"]
            yield key, Point(started, *figure, code, margin, link)


def _interval(metric: dict[str, Any], role: str, is_paired: bool) -> tuple[float, float] | None:
    """That of a comparison is its ratio's, and that of a run is two standard errors."""
    value, speedup = metric[role], metric.get("speedup")
    if is_paired and speedup and metric["interval"] and metric["interval"][0]:
        known = METRICS.get(metric["name"])
        power = 1 if not known or known.higher_is_better else -1
        low, high = sorted(value * (end / speedup) ** power for end in metric["interval"])
        return low, high
    if is_paired or (spread := metric.get(f"{role}_spread")) is None:
        return None
    factor = math.exp(2 * spread / math.sqrt(metric["rounds"]))
    return value / factor, value * factor


def _machine(host: dict[str, Any]) -> str:
    memory = f"{round(host['memory_bytes'] / 2**30)} GiB"
    gpus = (gpu.partition(",")[0] for gpu in host["gpus"])  # without the driver
    return ", ".join([host["processor"], f"{host['cores']} cores", memory, *gpus])


def _work(case: dict[str, Any]) -> str:
    settings = case["settings"]
    sampling = {name: value for name, value in settings["sampling"].items() if value and value != 1}
    load, sampled = settings["workload"].get("concurrency"), settings["sampling"]["temperature"]
    options = settings.get("options") or {}
    return repr([case["workload"]["digest"], load, sampled, sampling, options])


def _link(metric: dict[str, Any], targets: dict[str, Any], launches: dict[str, Any]) -> Link | None:
    old, new = metric["baseline_target"], metric["candidate_target"]
    if targets[old]["engine"] != targets[new]["engine"] or not metric["interval"]:
        return None

    def identity(name: str) -> object:
        launch = launches.get(name, {})
        code = launch.get("source_digest") or launch.get("commit")
        packages = str(launch.get("packages"))
        return (code, packages, targets[name]["text"].partition(",")[2]) if code else None

    middle, (low, high) = fmean(map(math.log, metric["launch_speedups"])), metric["interval"]
    # As wide as the comparison's own interval, and reaching as far up.
    reach = max(math.log(high / max(low, 1e-9)) / 2, math.log(high) - middle)
    return Link(identity(old), identity(new), middle, (reach / ndtri(ERROR_RATE)) ** 2)
