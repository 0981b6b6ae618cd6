"""Released versions of an engine, each installed once into an environment of its own."""

import contextlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib import metadata
from itertools import takewhile
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from abreast import vllm_plugin
from abreast.errors import BadInput, one_line
from abreast.system import machine
from abreast.system.cache import made_once
from abreast.system.paths import site_packages
from abreast.targets.git import Repository
from abreast.targets.overlay import Base
from abreast.targets.syntax import Target
from abreast.worker.registry import EngineSpec, shipped_engines, spec_of

VERSION = re.compile(r"v?(\d+\.\d+[0-9a-z.]*)")
_EMULATION = Path(vllm_plugin.__file__).with_name("emulation.py")
_EMULATION_REVISION = 2  # part of the environment's name: raise it with any change to its files


def release_python(engine: str, version: str) -> tuple[Path, list[str]]:
    """Installs the release unless it is cached. Returns its interpreter, and any warning."""
    spec, on_cpu = spec_of(engine), not machine.gpus()
    if not spec.release:
        able = ", ".join(name for name, each in shipped_engines().items() if each.release)
        raise BadInput(f"Only {able} can be installed by version; write {engine}@PATH.")
    try:
        number = Version(version)
    except InvalidVersion:
        raise BadInput(f"{version} is not a version; write it like {engine}@1.2.3.") from None
    community, _, last = spec.cpu_release.partition("==") if on_cpu else ("", "", "")
    is_emulated = bool(community) and number > Version(last)
    wanted = [f"{spec.release if is_emulated else community or spec.release}=={version}"]
    if spec.shares_torch:
        wanted.append(f"torch=={metadata.version('torch').partition('+')[0]}")

    def fill(folder: Path) -> None:
        print(f"installing {' and '.join(wanted)}, once", file=sys.stderr)
        environment = _Environment(folder, wanted[0], _python_for(spec, number), on_cpu)
        if is_emulated:
            _emulate(environment, spec, wanted[0])
            return
        environment.install(wanted)
        if community and spec.not_on_cpu:
            environment.pip("uninstall", *spec.not_on_cpu)

    kind = f"emulated{_EMULATION_REVISION}" if is_emulated else "cpu" if on_cpu else "cuda"
    name = "-".join([*wanted, f"{kind}-py{sys.version_info.minor}"])
    folder = made_once("environments", name, fill, f"{engine}@{version}")
    what = "runs on the binaries of" if is_emulated else "is"
    note = (
        f"With no GPU, {engine}@{version} {what} the community wheel {community}, which does not "
        f"come from the engine's makers; for a build of your own, write {engine}@PATH."
    )
    return folder / "bin" / "python", [note] if community else []


def lacks_triton(target: Target) -> bool:
    """Returns whether it runs on a CPU, and so never runs the engine's code for GPUs unaided."""
    return bool(target.spec.emulated_with) and not (machine.gpus() or is_emulated(target))


def is_emulated(target: Target) -> bool:
    """Returns whether a located target runs in an environment that emulates a GPU."""
    return bool(target.spec.emulated_with and Base.of(target.python, "abreast_emulation"))


def lent_triton(target: Target) -> Path:
    """Returns a folder that makes a build for CPUs emulate a GPU, as its PYTHONPATH.

    It is installed once for each version of Python. Raises BadInput.
    """
    wanted = next(each for each in target.spec.emulated_with if each.startswith("triton"))
    tag = "import sys; print(sys.implementation.cache_tag)"
    python = subprocess.check_output([target.python, "-c", tag], text=True).split()[-1]

    def fill(folder: Path) -> None:
        print(f"installing {wanted}, once", file=sys.stderr)
        where = f"--python={target.python}", f"--target={folder}", *_find_links()
        _uv(wanted, "pip", "install", "--no-deps", "--compile-bytecode", *where, wanted)
        _add_the_plugin(folder)
        shutil.copyfile(_EMULATION.with_name("lent_triton.py"), folder / "sitecustomize.py")

    return made_once("environments", f"{wanted}-lent{_EMULATION_REVISION}-{python}", fill, wanted)


def nearest_release(
    repository: Repository, place: str, commit: str, spec: EngineSpec
) -> str | None:
    """Returns the release that a commit is nearest to, by its tags or its `__version__`."""
    with contextlib.suppress(BadInput, InvalidVersion):
        tag = Version(repository.run("describe", "--tags", "--abbrev=0", "--match=v[0-9]*", commit))
        if not tag.is_prerelease:
            return tag.base_version
        # Releases are cut on branches, so main has only their candidates, some not yet released.
        tags = re.findall(r"^v(\d+\.\d+\.\d+)$", repository.run("tag", "--list"), re.M)
        known = map(Version, [*tags, *(f"{minor}.0" for minor in spec.tested)])
        candidate = Version(tag.base_version)
        return str(max((each for each in known if each <= candidate), default=candidate))
    files = [f"{place}/_version.py", f"{place}/__init__.py"]
    with contextlib.suppress(BadInput):
        line = repository.run("grep", "-h", "^__version__ = ", commit, "--", *files)
        return next(iter(re.findall(r"\d+\.\d+\.\d+", line)), None)
    return None


def untested(engine: str, version: str | None) -> list[str]:
    """Returns a warning if this version is of a later release than the adapter is known to fit."""
    tested = spec_of(engine).tested
    with contextlib.suppress(InvalidVersion):
        if tested and Version(version or "").release[:2] > Version(tested[-1]).release:
            return [
                f"{engine} {version} is newer than {tested[-1]}, the last release that abreast was "
                "tested with; if a figure is missing or looks wrong, update abreast."
            ]
    return []


def _python_for(spec: EngineSpec, version: Version) -> str:
    """Our own interpreter if the release takes it, or else a range for uv to find or fetch."""
    ranges = [wanted for since, wanted in spec.pythons.items() if version >= Version(since)]
    is_fit = not ranges or platform.python_version() in SpecifierSet(ranges[-1])
    return sys.executable if is_fit else ranges[-1]


class _Environment:
    """A new virtual environment, filled by uv. Its failures name the release that it is for."""

    def __init__(self, folder: Path, release: str, python: str, on_cpu: bool) -> None:
        self.folder, self._release, self._backend = folder, release, "cpu" if on_cpu else "auto"
        try:
            _uv(release, "venv", "--allow-existing", f"--python={python}", str(folder))
        except BadInput:
            if python == sys.executable:
                raise
            raise BadInput(
                f"{release} needs Python {python}, which uv could neither find nor fetch; "
                "install one, and put it on PATH."
            ) from None

    def pip(self, command: str, *arguments: str) -> None:
        _uv(self._release, "pip", command, f"--python={self.folder / 'bin' / 'python'}", *arguments)

    def install(self, wanted: Sequence[str]) -> None:
        # Compiled now, or the first run would report it as the engine's start-up.
        arguments = ["--compile-bytecode", *wanted]
        if links := _find_links():
            self.pip("install", *arguments, *links)
            return
        try:
            self.pip("install", *arguments, f"--torch-backend={self._backend}")
        except BadInput:  # PyTorch's own index may be out of reach
            self.pip("install", *arguments)


def _find_links() -> list[str]:
    """Returns pip's setting as flags, since uv does not read it."""
    return [f"--find-links={link}" for link in os.environ.get("PIP_FIND_LINKS", "").split()]


def _uv(wanted: str, *arguments: str) -> None:
    url = os.getenv("PIP_INDEX_URL")
    variables = ({"UV_DEFAULT_INDEX": url} if url else {}) | os.environ
    # Away from the current folder, whose project must not choose what is installed.
    command = [sys.executable, "-m", "uv", "--quiet", "--directory=/", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=variables)
    if done.returncode:
        reason = one_line(re.sub(r"\S+://\S+|[^ -~\n]", "", done.stderr), 240)
        raise BadInput(
            f"Cannot install {wanted} ({reason}); check the version, or build an "
            "environment and give its path."
        )


def _emulate(environment: _Environment, spec: EngineSpec, release: str) -> None:
    """Lays the official Python files, unedited, over the community's binaries for a CPU."""
    environment.pip("install", "--no-deps", release)
    site = site_packages(environment.folder)
    [official] = metadata.distributions(name=spec.release, path=[str(site)])
    # The list goes on from torch with what only CUDA needs.
    needs = takewhile(lambda line: not line.startswith("torch=="), official.requires or ())
    environment.install([*needs, *spec.emulated_with])
    for binary in (site / spec.package).rglob("*.so"):
        binary.unlink()
    with tempfile.TemporaryDirectory(dir=environment.folder) as lender:
        environment.pip("install", "--no-deps", f"--target={lender}", spec.cpu_release)
        for binary in Path(lender, spec.package).glob("_C*.so"):
            shutil.move(binary, site / spec.package)
    # In the environment itself, so that it holds for every process that the engine starts.
    (site / "abreast_emulation.pth").write_text("import abreast_emulation as e; e.choose_cpu()\n")
    _add_the_plugin(site)


def _add_the_plugin(site: Path) -> None:
    shutil.copyfile(_EMULATION, site / "abreast_emulation.py")
    (info := site / "abreast_emulation-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: abreast_emulation\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[vllm.general_plugins]\nabreast_emulation = abreast_emulation:behave_as_on_a_gpu\n"
    )
