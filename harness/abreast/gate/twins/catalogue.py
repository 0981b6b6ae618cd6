"""The architectures of the two sides, and which of them a file belongs to."""

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from abreast.gate.twins.likeness import Likeness
from abreast.model.twins.names import Twin, tables
from abreast.plan.architectures import Architecture
from abreast.worker.registry import EngineSpec

Registry = Mapping[str, Architecture]

_MOST_OWNERS = 8  # a source that more architectures share is a layer, such as a back end


class Catalogue:
    """What the gate can choose twins from."""

    def __init__(
        self,
        root: Path,
        spec: EngineSpec,
        old: Registry,
        new: Registry,
        *,
        lacks_triton: bool = False,
    ) -> None:
        """`root` is the folder that holds the candidate's package."""
        self._lacks_triton = lacks_triton
        self.spec, self._root, self._old, self._new = spec, root, old, new
        self.panel = [Twin.parse(name) for name in tables()["panel"]]

    @cached_property
    def likeness(self) -> Likeness:
        """The index of the candidate's architectures."""
        return Likeness(self._root, self._new)

    @cached_property
    def options(self) -> dict[str, str]:
        """The candidate's options, each with the text of its type."""
        path = self._root / self.spec.package / self.spec.options_file
        source = path.read_text("utf-8", "replace") if path.is_file() else ""
        return dict(re.findall(r"^    (\w+): ([^=\n]+)=", source, re.M))

    def path_of(self, twin: Twin) -> str:
        """Returns that of its architecture's source, on the candidate's side."""
        known = self._new.get(twin.architecture)
        return str(self._root / known.source) if known else ""

    def needs_emulation(self, file: str) -> bool:
        """Returns whether the sides run this file only under Triton's interpreter."""
        return self._lacks_triton and bool(re.match(self.spec.needs_triton, file))

    def owners(self, file: str) -> list[Twin]:
        """Returns the twins of the architectures whose own file this is, on either side."""
        sides = (_holding(side, file) for side in (self._old, self._new))
        names = (name for side in sides if len(side) <= _MOST_OWNERS for name in side)
        return list(map(Twin, dict.fromkeys(names)))

    def siblings(self, twin: Twin) -> list[Twin]:
        """Returns the twins of the architectures that have the same file as its own."""
        known = self._new.get(twin.architecture)
        return self.owners(known.source) if known else []

    def sharing(self, file: str) -> list[Twin]:
        """Returns the twins of all that have this file in common, with their classes in turn."""
        by_class = defaultdict[str, list[str]](list)
        for name in _holding(self._new, file):
            by_class[self._new[name].class_name].append(name)
        return [Twin(n) for turn in itertools.zip_longest(*by_class.values()) for n in turn if n]

    def moved(self) -> list[Twin]:
        """Returns the twins of those that the registry adds, drops or sends to other code."""
        old, new = self._old, self._new
        return [Twin(name) for name in {**old, **new} if old.get(name) != new.get(name)]


def _holding(registry: Registry, file: str) -> list[str]:
    return [name for name, architecture in registry.items() if architecture.holds(file)]
