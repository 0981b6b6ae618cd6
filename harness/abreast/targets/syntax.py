"""Targets as users write them: ENGINE[@WHERE][,option=value...], planted slowdowns included."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from abreast.errors import BadInput
from abreast.private.vault import HIDDEN
from abreast.results.capabilities import Capabilities
from abreast.results.head import TargetRecord
from abreast.system import machine
from abreast.system.dotted import flatten, parse_assignment, split_at_commas
from abreast.system.sealing import sealed_target
from abreast.targets.serve_args import as_named
from abreast.worker.registry import EngineSpec, spec_of

_LONGEST_NAME = 40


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
    program: Path | None = None  # of a server that is no Python package
    commit: str | None = None  # of a git ref
    label: str | None = None  # of a git ref, as people name it
    tree: str | None = None  # of such a target's package, in git
    lender: Path | None = None  # the interpreter of the environment that has its libraries
    home: Path | None = None  # the environment that such a target must import its engine from

    def record(self) -> TargetRecord:
        """Returns what a result keeps of it."""
        known = {"commit": self.commit, "label": self.label}
        return TargetRecord(name=self.name, text=self.text, engine=self.engine, **known)

    @property
    def spec(self) -> EngineSpec:
        """What is known of its engine."""
        return spec_of(self.engine)

    @property
    def can(self) -> Capabilities:
        """What it can do, as far as that is known before it starts."""
        return Capabilities.of([self.engine])

    @property
    def as_server(self) -> "Target":
        """The same code, under the same name, behind the engine's own server."""
        engine = self.spec.server or self.engine
        return replace(self, engine=engine, text=engine + self.text.removeprefix(self.engine))

    @property
    def is_remote(self) -> bool:
        """Whether it is a server that runs at a URL, and that abreast does not start."""
        return bool(self.options.get("url")) and "command" not in self.options

    def need_in(self, error: str) -> str | None:
        """Returns what this machine lacks, if the words of its engine's error show that."""
        found = ((re.search(sign, error), need) for sign, need in self.spec.lacks.items())
        needs = (match.expand(need) for match, need in found if match and not machine.has(need))
        return next(needs, None) or None


def parse_targets(texts: Sequence[str]) -> list[Target]:
    """Parses targets, and gives each the shortest name that tells it from the others."""
    texts = [sealed_target(text.strip()) for text in texts]
    targets = list(map(_parse, texts))
    engines = Counter(target.engine for target in targets)
    seen: Counter[str] = Counter()
    named: list[Target] = []
    for target in targets:
        name = target.engine if engines[target.engine] == 1 else target.text
        if "command" in target.options and not target.spec.command and name != target.engine:
            name = "server"  # a command is too long for a heading
        elif target.spec.command and (len(name) > _LONGEST_NAME or texts.count(name) > 1):
            name = _short_name(target, targets)
        seen[name] += 1
        name += f" #{seen[name]}" if seen[name] > 1 else ""
        named.append(replace(target, name=name, position=len(named)))
    return named


def _short_name(target: Target, targets: Sequence[Target]) -> str:
    """Its engine, with the ends of whatever tells it from that engine's other targets."""
    alike = [each for each in targets if each.engine == target.engine]
    name = target.engine
    if target.where and any(each.where != target.where for each in alike):
        name += "@" + (target.where if target.where.startswith("git:") else Path(target.where).name)
    for key, value in target.options.items():
        if any(each.options.get(key) != value for each in alike):
            name += f",{key}={Path(value).name if key == 'model' else value}"
    return name if len(name) <= 2 * _LONGEST_NAME else target.engine


def _parse(text: str) -> Target:
    head, *assignments = split_at_commas(text)
    engine, at, where = (part.strip() for part in head.partition("@"))
    if not re.fullmatch(r"[\w.-]+", engine) or (at and not where):
        raise BadInput(
            f"The target {head!r} is not ENGINE[@WHERE][,option=value...]; "
            "write it like vllm@.venv,max_num_seqs=8."
        )
    options: dict[str, Any] = {}
    if (spec := spec_of(engine)).command and "://" in where:
        raise BadInput(f"abreast starts {engine} itself; for a running server, write openai@URL.")
    if spec.takes_url and where:
        options["url"], where = where, ""
    for assignment in filter(str.strip, assignments):
        if assignment.startswith(HIDDEN):
            raise BadInput(
                f"Target {head}: what follows a private value is no option=value; if it is the "
                "rest of that value, put the whole value in quotes."
            )
        if "=" not in assignment:
            raise BadInput(
                f"Target {head}: the option {assignment!r} has no value; "
                f"write it like {assignment.strip()}=true."
            )
        key, value = parse_assignment(assignment)
        options[key] = value
    options = as_named(flatten(options), spec) if spec.command else flatten(options)
    return Target(text, text, engine, where or None, options)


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
