"""Targets as users write them: ENGINE[@WHERE][,option=value...], planted slowdowns included."""

import re
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from abreast.errors import BadInput
from abreast.results.result import TargetRecord
from abreast.system.dotted import flatten, parse_assignment
from abreast.worker.describe import SECRET
from abreast.worker.registry import EngineSpec, spec_of

# A quoted string or one character: commas inside quotes do not end an option.
_PIECE = re.compile(r""""(?:\\.|[^"\\])*"|(?<=[=\[,{ ])'[^']*'|.""", re.S)
_KEY_FLAG = re.compile(r"--(api[-_]key|hf[-_]token)(?![-\w])")


@dataclass(frozen=True)
class Target:
    """An engine, where it lives, and its options."""

    text: str
    name: str  # its heading in tables
    engine: str
    where: str | None
    options: dict[str, Any]  # under dotted keys
    position: int = 0  # among the targets of one command
    # Known once it is located:
    python: Path = Path(sys.executable)
    commit: str | None = None  # of a git ref
    label: str | None = None  # of a git ref, as people name it
    home: Path | None = None  # the environment that such a target must import its engine from

    def record(self) -> TargetRecord:
        """Returns what a result keeps of it."""
        known = {"commit": self.commit, "label": self.label}
        return TargetRecord(name=self.name, text=self.text, engine=self.engine, **known)

    @property
    def spec(self) -> EngineSpec:
        """What is known of its engine."""
        return spec_of(self.engine)


def parse_targets(texts: Sequence[str]) -> list[Target]:
    """Parses targets, and gives each the shortest name that tells it from the others."""
    targets = [_parse(text.strip()) for text in texts]
    engines = Counter(target.engine for target in targets)
    seen: Counter[str] = Counter()
    named: list[Target] = []
    for target in targets:
        name = target.engine if engines[target.engine] == 1 else target.text
        if target.spec.is_server and "command" in target.options and name != target.engine:
            name = "server"  # a command is too long for a heading
        seen[name] += 1
        name += f" #{seen[name]}" if seen[name] > 1 else ""
        named.append(replace(target, name=name, position=len(named)))
    return named


def refuse_secrets(options: Mapping[str, Any]) -> None:
    """Raises BadInput for an option that would put a secret into the result."""
    for key, value in flatten(options).items():
        name = key.rpartition(".")[2]
        if SECRET.search(name) or (name == "command" and _KEY_FLAG.search(str(value))):
            raise BadInput(
                f"The option {key} would be written to the result; "
                "export it as an environment variable, such as HF_TOKEN or OPENAI_API_KEY, instead."
            )


def _parse(text: str) -> Target:
    head, *assignments = _split(text)
    engine, at, where = (part.strip() for part in head.partition("@"))
    if not re.fullmatch(r"[\w.-]+", engine) or (at and not where):
        raise BadInput(
            f"The target {head!r} is not ENGINE[@WHERE][,option=value...]; "
            "write it like vllm@.venv,max_num_seqs=8."
        )
    options: dict[str, Any] = {}
    if spec_of(engine).is_server and where:
        if re.search("[@?#]", where):
            raise BadInput(
                "A URL with a password or a query would be written to the result; leave that out, "
                "and export the key as OPENAI_API_KEY."
            )
        options["url"], where = where, ""
    for assignment in filter(str.strip, assignments):
        if "=" not in assignment:
            raise BadInput(
                f"Target {head}: the option {assignment!r} has no value; "
                f"write it like {assignment.strip()}=true."
            )
        key, value = parse_assignment(assignment)
        options[key] = value
    refuse_secrets(options)
    return Target(text, text, engine, where or None, flatten(options))


def _split(text: str) -> list[str]:
    parts, depth = [""], 0
    for piece in _PIECE.findall(text):
        if piece == "," and depth <= 0:
            parts.append("")
            continue
        if len(parts) > 1:  # a path may hold any bracket
            depth += (piece in ("[", "{")) - (piece in ("]", "}"))
        parts[-1] += piece
    return parts


class Slowdown(NamedTuple):
    share: float = 0.0
    rare: bool = False

    def __str__(self) -> str:
        return f"slow:{self.share * 100:g}%" + (":rare" if self.rare else "")


def is_slowdown(fault: object) -> bool:
    """Returns whether the worker plants this fault. Any other is the engine's business."""
    return str(fault).lower().startswith("slow")


def parse_slowdown(fault: object) -> Slowdown:
    """Reads slow:N% or slow:N%:rare. Raises BadInput for anything else."""
    match = re.fullmatch(r"slow:(\d{1,3}(?:\.\d+)?)%(:rare)?", str(fault).lower().replace(" ", ""))
    if not match:
        raise BadInput(
            f"The fault {fault!r} is not a slowdown of under 1000%; "
            "write it like slow:5% or slow:5%:rare."
        )
    return Slowdown(float(match[1]) / 100, bool(match[2]))
