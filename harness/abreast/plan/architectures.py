"""The text architectures of an engine, read from its registry's source without importing it."""

import ast
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from abreast.errors import ModelUnfit, suggest
from abreast.model.checkpoint import Checkpoint, architecture_of, read_json
from abreast.model.twins.checkpoints import causal_models
from abreast.targets.overlay import Base
from abreast.targets.syntax import Target
from abreast.worker.registry import EngineSpec
from abreast.worker.twins import MARK, SEEDED

_NOT_TEXT_ALONE = re.compile("MultiModal|Embedding|Classification")  # in the name of a class


class Architecture(NamedTuple):
    """Where an engine implements one."""

    source: str  # a file, or a folder with its slash, from the package's name on
    class_name: str

    def holds(self, file: str) -> bool:
        """Returns whether this file is its own."""
        return file == self.source or (self.source.endswith("/") and file.startswith(self.source))


def architectures_in(package: Path, spec: EngineSpec) -> dict[str, Architecture]:
    """Returns them by name. There are none if the engine has no registry that can be read."""
    try:
        nodes = ast.parse((package / spec.registry).read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return {}
    found: dict[str, Architecture] = {}
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(table)], ast.Dict() as given) | ast.AnnAssign(
                ast.Name(table), _, ast.Dict() as given
            ) if table in spec.text_models:
                found |= _entries(given, package, spec)
    return found


def _entries(table: ast.Dict, package: Path, spec: EngineSpec) -> dict[str, Architecture]:
    found = {}
    for pair in zip(table.keys, table.values, strict=True):
        match pair:
            case ast.Constant(str(name)), ast.Tuple(
                [ast.Constant(str(module)), ast.Constant(str(kind))]
            ) if not _NOT_TEXT_ALONE.search(kind):
                is_whole = module.startswith(f"{package.name}.")
                folder = Path() if is_whole else Path(package.name, spec.registry).parent
                path = folder / module.replace(".", "/")
                ending = "/" if (package.parent / path).is_dir() else ".py"
                found[name] = Architecture(path.as_posix() + ending, kind)
    return found


def architectures_of(target: Target) -> dict[str, Architecture]:
    """Returns those of a located target."""
    base = Base.of(target.python, target.spec.package) if target.spec.registry else None
    return architectures_in(base.package, target.spec) if base else {}


def is_seeded(model: Checkpoint) -> bool:
    """Returns whether it is a twin with no weights, since transformers lacks its architecture."""
    return read_json(model.folder / "config.json").get(MARK) == SEEDED


def check_seeded(models: Iterable[Checkpoint], targets: Sequence[Target]) -> None:
    """Raises ModelUnfit for a twin with no weights, unless the targets can make those up."""
    for name in (str(architecture_of(model)) for model in models if is_seeded(model)):
        known = {each for target in targets for each in architectures_of(target)}
        if name not in known:
            near = suggest(name, known or causal_models().values())
            raise ModelUnfit(f"no text architecture {name} is known to it or transformers; {near}")
        if not all(target.spec.registry and target.can.steps_when_told for target in targets):
            raise ModelUnfit(
                f"transformers lacks {name}, so only the engine vllm can make up its weights; "
                "name another twin."
            )
