"""The stretches of a change that twins are to reach, and the twins that each of them asks for."""

import ast
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from abreast.checks.twins import Examination
from abreast.gate.change import Change, Changed
from abreast.gate.selection import running
from abreast.gate.twins.catalogue import Catalogue
from abreast.gate.twins.clues import Place, Setting, settings_behind, source_at
from abreast.model.checkpoint import read_json
from abreast.model.twins.names import OPTION, Twin, as_part, tables
from abreast.system import machine

Tried = Mapping[Twin, Examination]

_OPINIONS = 3  # twins that are to run a shared line, since it may matter to only some
_MOST_LIKELY, _MOST_RANKED = 5, 10  # twins that are judged, and that are tried, before the panel
_MOST_VARIED = 5
_MOST_PARTS = 3  # in the name of a twin that is varied further


@dataclass
class Goal:
    """Changed statements of one function, under the same conditions."""

    file: str
    place: Place
    statements: list[Changed]
    owners: list[Twin]  # of the architectures whose own file it is
    catalogue: Catalogue
    ran_by: list[Twin] = field(default_factory=list)  # any of its statements
    entered_by: list[Twin] = field(default_factory=list)  # its function
    not_run: list[Changed] = field(init=False)

    def __post_init__(self) -> None:
        self.not_run = self.statements[:]

    @cached_property
    def code(self) -> str:
        """Its file's name, its functions, its conditions and its own text, old and new."""
        tests = (guard.test for guard in self.place.guards if guard.holds)
        nodes = (*tests, *(each.statement.node for each in self.statements))
        return " ".join([self.file, *self.place.scopes, *map(ast.unparse, nodes)])

    @cached_property
    def needs(self) -> str | None:
        """What this machine lacks to run it, as its own conditions or its function's name show."""
        tests = (f"{'' if holds else 'not '}{ast.unparse(t)}" for t, holds in self.place.guards)
        signs = [*self.place.scopes[-1:], *tests]
        found = self.catalogue.spec.guards.items()
        needs = (need for sign, need in found if any(re.fullmatch(sign, each) for each in signs))
        return next((need for need in needs if not machine.has(need)), None)

    def note(self, twin: Twin, found: Examination) -> None:
        """Takes in what a twin ran."""
        if trace := found.trace:
            ran = [each for each in self.statements if running(each, {"": trace})]
            self.not_run = [each for each in self.not_run if each not in ran]
            self.ran_by += [twin] if ran else []
            if any(trace.meets(each.path, each.statement.function) for each in self.statements):
                self.entered_by.append(twin)

    def wish(self, tried: Tried) -> Twin | None:
        """Returns the twin that it would try next."""
        wishes = self._wishes(tried)
        if self.catalogue.needs_emulation(self.file):
            wishes = iter(self._emulated if self.not_run else self._emulated[:_OPINIONS])
        if self.needs:  # what no trace can see into may still run
            wishes = (twin for twin in self.with_traits(self.needs) if twin.is_slow)
        return next((twin for twin in wishes if twin not in tried), None)

    def _wishes(self, tried: Tried) -> Iterator[Twin]:
        yield from self.owners
        if any(tried[twin].is_wrong for twin in self.ran_by):
            return
        if self.owners and not any(tried[twin].trace for twin in self.owners):
            return
        if not self.owners and self.place.scopes and (self.not_run or len(self.ran_by) < _OPINIONS):
            for twin in self._likely:
                if sum(bool(tried[t].trace) for t in self._likely if t in tried) < _MOST_LIKELY:
                    yield twin
        yield from (twin for twin in self._by_traits if not twin.is_slow)
        varied = (self._varied(base, tried[base]) for base in self._bases())
        yield from itertools.islice(itertools.chain.from_iterable(varied), _MOST_VARIED)
        if self.not_run and not self.owners:
            yield from self.catalogue.panel
            for twin in self.entered_by[:_OPINIONS]:
                yield from self.catalogue.siblings(twin)
        elif self.not_run and not self.entered_by:  # a class that only another file builds on
            yield from self._likely[:_OPINIONS]
        # A slow one is tried once, so it goes on a twin that is known to run these lines.
        for twin in (twin for twin in self._by_traits if twin.is_slow):
            yield self.ran_by[0].but(twin.parts[-1]) if self.ran_by else twin

    @cached_property
    def _emulated(self) -> list[Twin]:
        named = tables()["emulated"].items()
        return [Twin.parse(name) for name, words in named if re.search(words, self.code, re.I)]

    def _bases(self) -> list[Twin]:
        """Returns the twins to vary. A line may need two keys, so a varied one is varied again."""
        if not self.not_run:
            return self.ran_by[: 1 if self.owners else 2]
        near = dict.fromkeys([*self.entered_by[:2], *self.entered_by[::-1]] or self.owners)
        return [twin for twin in near if len(twin.parts) < _MOST_PARTS and not twin.is_slow]

    @cached_property
    def _likely(self) -> list[Twin]:
        sharing = [] if self.owners else self.catalogue.sharing(self.file)
        return (sharing or [*map(Twin, self.catalogue.likeness.ranked(self.code))])[:_MOST_RANKED]

    def with_traits(self, text: str) -> list[Twin]:
        """Returns a twin with each trait that these words call for."""
        usual, traits = str(self.catalogue.panel[0]), tables()["traits"].items()
        return [
            [*self.owners, Twin.parse(trait.get("on", usual))][0].but(name)
            for name, trait in traits
            if "words" in trait and re.search(trait["words"], text, re.I)
        ]

    @cached_property
    def _by_traits(self) -> list[Twin]:
        return self.with_traits(self.code)

    def _varied(self, base: Twin, found: Examination) -> Iterator[Twin]:
        """Yields it with another value of each setting that the statements depend on."""
        if not (found.trace and found.model):
            return
        config = read_json(found.model.folder / "config.json")
        paths = [*(each.path for each in self.statements), self.catalogue.path_of(base)]
        sources = list(map(source_at, dict.fromkeys(paths)))
        nodes: list[ast.AST] = [each.statement.node for each in self.statements]
        if self.not_run:  # its function may be called only under some condition
            names = map(ast.Name, self.place.scopes[::-1])
            nodes = [*(guard.test for guard in self.place.guards[::-1]), *names, *nodes]
        taken = {part.partition("=")[0] for part in base.parts}
        for setting, texts in settings_behind(nodes, sources, depth=3 if self.not_run else 2):
            key = OPTION + setting.name if setting.is_option else setting.name
            if key not in taken and (self.not_run or not setting.is_option):
                taken.add(key)
                values = self._other_values(setting, texts, config)[:2]
                yield from map(base.but, filter(None, (as_part(key, each) for each in values)))

    def _other_values(
        self, setting: Setting, texts: list[str], config: dict[str, Any]
    ) -> list[Any]:
        if setting.is_option:
            kind = self.catalogue.options.get(setting.name)
            return [] if kind is None else [True, False] if "bool" in kind else [*texts]
        value = config.get(setting.name, setting.default)
        if isinstance(value, bool):
            return [not value]
        others = tables()["alternatives"].get(setting.name, texts if isinstance(value, str) else ())
        return [each for each in others if each != value]


def goals_of(change: Change, catalogue: Catalogue) -> list[Goal]:
    """Returns those in models' own files, in shared layers, and in code that speaks of them."""
    by_file = defaultdict[str, list[Changed]](list)
    for changed in (each for each in change.statements if not each.statement.is_inert):
        by_file[changed.file].append(changed)
    goals, spec = list[Goal](), catalogue.spec
    for file, statements in by_file.items():
        owners = catalogue.owners(file)
        is_whole = owners or catalogue.sharing(file) or catalogue.needs_emulation(file)
        if is_whole or not re.match(spec.not_layers, file):
            own = (Goal(file, *each, owners, catalogue) for each in _by_place(statements))
            goals += (goal for goal in own if is_whole or re.search(spec.layers, goal.code))
    return goals


def _by_place(statements: list[Changed]) -> Iterable[tuple[Place, list[Changed]]]:
    groups: dict[object, tuple[Place, list[Changed]]] = {}
    for changed in statements:
        line = getattr(changed.statement.node, "lineno", changed.statement.triggers.start)
        place = source_at(changed.path).places.get(line, Place())
        guards = [(ast.dump(guard.test), guard.holds) for guard in place.guards]
        groups.setdefault((place.scopes, *guards), (place, []))[1].append(changed)
    return groups.values()
