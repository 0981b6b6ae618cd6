"""Which engines exist, what the harness knows of each, and loading their adapters."""

import ast
import importlib
import importlib.util
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import cast

from .engine import Engine, UnknownName

ENTRY_POINTS = "abreast.engines"
_ADAPTERS = Path(__file__).with_name("adapters")


@dataclass(frozen=True)
class EngineSpec:
    """What is known of an engine before it starts.

    A file in adapters/ is an engine if it assigns one of these to `SPEC`. The arguments must be
    literals, since the harness reads them without importing the file, and so the engine.
    """

    adapter: str = ""  # the class in that file
    like: str = ""  # an engine whose spec gives whatever this one leaves out
    package: str = ""  # the engine's, or else one that the adapter imports
    is_server: bool = False
    command: str = ""  # of a server that abreast starts, as people type it
    program: str = ""  # its file's name, if it is no Python package
    aliases: Mapping[str, str] = field(default_factory=dict)  # of flags that abreast reads
    takes_gguf: bool = False
    sleeps: bool = False  # on a GPU, it can free the device between trials
    cases: tuple[str, ...] = ("text", "image")  # the kinds that it can run
    takes: tuple[str, ...] = ()  # of "loras", "images" and "drafter", which the gate then plans for
    variables: Mapping[str, str] = field(default_factory=dict)  # the defaults of its workers
    eager: Mapping[str, object] = field(default_factory=dict)  # options that compile nothing
    compiling: str = "(?!)"  # the files that never run under those
    warm_ups: tuple[str, ...] = ()  # functions that try every feature at each start
    memory_share: str = ""  # the option that gives it a share of a GPU
    # A kernel that one side has tuned well by luck, and cached, would favour it on every launch.
    tuning: Mapping[str, str] = field(default_factory=dict)  # variables; {shared} is a folder
    has_faults: bool = False  # it takes fault=NAME itself
    known_differences: tuple[str, ...] = ()  # rules of the checks that it breaks by design
    sources: str = ""  # where the package lies in its repository, if it comes by git ref
    compiled: tuple[str, ...] = ()  # the sources of its binaries there
    requirements: str = ""  # the file there that lists its libraries
    built: str = r".*\.so(\.|$)"  # the files that a git ref borrows from a build
    needs: Mapping[str, str] = field(default_factory=dict)  # to run the files that match a pattern
    registry: str = ""  # the file, in its package, whose tables name its architectures
    text_models: tuple[str, ...] = ()  # the tables there of those that generate text
    options_file: str = ""  # the file, in its package, that declares its options
    layers: str = "(?!)"  # in the path or the text of code that only some architectures may run
    not_layers: str = "(?!)"  # files that no twin runs, whatever their words
    server: str = ""  # the engine that is its server
    front_end: str = "(?!)"  # the files of which that server runs more than it does itself
    parsers: str = ""  # the files of its tool and reasoning parsers, if its adapter runs those
    # What it takes to run a function, or a block, whose name or condition matches a pattern.
    guards: Mapping[str, str] = field(default_factory=dict)
    lacks: Mapping[str, str] = field(default_factory=dict)  # likewise a twin, by its error's words
    caches: tuple[str, ...] = ()  # variables that place what it caches as it runs
    release: str = ""  # the distribution, if it comes by version
    shares_torch: bool = False  # each release gets abreast's torch, so that only it differs
    tested: tuple[str, ...] = ()  # the releases that the adapter is known to fit, oldest first
    pythons: Mapping[str, str] = field(default_factory=dict)  # what they need, from each on
    cpu_release: str = ""  # NAME==VERSION: the community's last build for a machine with no GPU
    not_on_cpu: tuple[str, ...] = ()  # dependencies of its builds to remove
    emulated_with: tuple[str, ...] = ()  # what a later release needs to run on its binaries
    needs_triton: str = "(?!)"  # the files that a build for CPUs runs only if it is lent that

    @property
    def takes_url(self) -> bool:
        """Whether it is a server that the user starts, or gives the whole command of."""
        return self.is_server and not self.command


@cache
def _shipped(name: str) -> EngineSpec | None:
    path = _ADAPTERS / f"{_module(name)}.py"
    for node in ast.parse(path.read_bytes()).body if path.is_file() and "_" not in name else ():
        match node:
            case ast.Assign([ast.Name("SPEC")], ast.Call(keywords=given)):
                fields = {str(word.arg): ast.literal_eval(word.value) for word in given}
                return replace(_shipped(fields.get("like", "")) or EngineSpec(), **fields)
    return None


def _module(name: str) -> str:
    return name.replace("-", "_")


def shipped_engines() -> dict[str, EngineSpec]:
    """Returns the spec of each engine in adapters/, by name."""
    names = sorted(path.stem.replace("_", "-") for path in _ADAPTERS.glob("*.py"))
    return {name: spec for name in names if (spec := _shipped(name))}


def spec_of(name: str) -> EngineSpec:
    """Returns an engine's spec. One from an entry point is taken to run whatever it is given."""
    return _shipped(name) or EngineSpec(has_faults=True)


def engine_names() -> list[str]:
    """Returns the shipped engines and those of this environment's entry points."""
    return sorted({*shipped_engines(), *entry_points(group=ENTRY_POINTS).names})


def is_installed(name: str) -> bool:
    """Returns whether this environment has the engine, without importing it."""
    if not _shipped(name):
        return name in engine_names()
    if program := spec_of(name).program:
        return shutil.which(program) is not None
    found = importlib.util.find_spec(spec_of(name).package)
    return found is not None and found.origin is not None  # a bare folder of that name has none


def load_adapter(name: str) -> type[Engine]:
    """Imports the engine, and returns its adapter. Raises UnknownName if there is none."""
    if spec := _shipped(name):
        # The built-in engine's adapter changes with it, so each version brings its own.
        package = "abreast.worker" if spec.package == "abreast" else __package__
        module = importlib.import_module(f".adapters.{_module(name)}", package)
        return cast(type[Engine], getattr(module, spec.adapter))
    for entry in entry_points(group=ENTRY_POINTS, name=name):
        return cast(type[Engine], entry.load())
    raise UnknownName("engine", name, engine_names())
