"""A git ref's sources, read without writing to the clone and laid over an environment."""

import contextlib
import filecmp
import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from abreast.errors import BadInput, one_line
from abreast.system.paths import made_once, site_packages
from abreast.worker.registry import EngineSpec

WORKING_TREE = "."
_MAINS = ("origin/HEAD", "origin/main", "origin/master", "main", "master")
# Each of these could write into the repository, or leave files out.
_SETTINGS = ("core.splitIndex", "core.fsmonitor", "core.sparseCheckout", "core.untrackedCache")


class Repository:
    def __init__(self, path: Path) -> None:
        self.root, self._variables = path, dict[str, str]()
        try:
            self.root = Path(self.run("rev-parse", "--show-toplevel"))
        except BadInput as error:
            raise BadInput(
                f"Cannot read {path} ({one_line(error)}); name a clone with --repo."
            ) from None

    def run(self, *arguments: str) -> str:
        """Returns the output of a git command. Raises BadInput if it fails."""
        settings = (word for name in _SETTINGS for word in ("-c", f"{name}=false"))
        command = ["git", "--no-optional-locks", "-C", str(self.root), *settings, *arguments]
        try:
            done = subprocess.run(command, capture_output=True, env=os.environ | self._variables)
        except OSError:
            raise BadInput("git is not installed; install it.") from None
        if done.returncode:
            raise BadInput(f"git {arguments[0]} says: {one_line(os.fsdecode(done.stderr))}.")
        return os.fsdecode(done.stdout).strip()

    def find(self, name: str) -> str | None:
        """Returns the object that a name stands for, if there is one."""
        with contextlib.suppress(BadInput):
            return self.run("rev-parse", "--verify", "--end-of-options", name)
        return None

    def commit(self, ref: str) -> str:
        """Resolves a ref. `REF...` is its merge base with HEAD, and `...` that of main."""
        if ref.endswith("..."):
            other = ref[:-3] or next((name for name in _MAINS if self.find(name)), "main")
            ends = self.commit(other), self.commit("HEAD")
            try:
                return self.run("merge-base", *ends)
            except BadInput:
                raise BadInput(
                    f"HEAD shares no commit with {other}; fetch the whole history."
                ) from None
        if not (commit := self.find(f"{'HEAD' if ref == WORKING_TREE else ref}^{{commit}}")):
            raise BadInput(f"{self.root} has no commit {ref!r}; fetch it, or check --repo.")
        return commit

    @contextlib.contextmanager
    def scratch(self) -> Iterator[None]:
        """Makes git write to an index and an object store of our own meanwhile."""
        objects = self.root / self.run("rev-parse", "--git-path", "objects")
        with tempfile.TemporaryDirectory(prefix="abreast-") as folder:
            Path(folder, "info").mkdir()
            Path(folder, "info", "alternates").write_bytes(os.fsencode(objects))
            self._variables = {"GIT_INDEX_FILE": f"{folder}/index", "GIT_OBJECT_DIRECTORY": folder}
            try:
                yield
            finally:
                self._variables = {}

    def working_tree(self, paths: Sequence[str]) -> str:
        """Returns HEAD's tree with these paths as they are now. Needs `scratch`."""
        self.run("read-tree", "HEAD")
        if present := [path for path in paths if (self.root / path).exists()]:
            self.run("add", "--all", "--", *present)
        return self.run("write-tree")

    def write_out(self, tree: str, folder: Path) -> None:
        """Writes a tree's files into a folder. Needs `scratch`."""
        self.run("read-tree", tree)
        self.run("checkout-index", "--all", f"--prefix={folder}/")


_PROBE = """
import importlib.util, json, sys
spec = importlib.util.find_spec(sys.argv[1])
sites = [path for path in sys.path if path.endswith("-packages")]
print(json.dumps([sites, spec and spec.origin]))
"""


class Base(NamedTuple):
    python: Path
    sites: list[str]
    package: Path  # the installed copy

    @classmethod
    def of(cls, python: Path, package: str) -> "Base | None":
        """Returns this interpreter's environment, if it has the package."""
        with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
            answer = subprocess.check_output([python, "-I", "-c", _PROBE, package], timeout=60)
            sites, origin = json.loads(answer.splitlines()[-1])
            return cls(python, sites, Path(origin).parent) if origin else None
        return None

    def built_from(self) -> list[str]:
        """Returns the names that its commit may have in a clone."""
        file = self.package / "_version.py"
        text = file.read_text() if file.is_file() else ""
        commits = re.findall(r"['+]g([0-9a-f]{7,40})", text)
        versions = re.findall(r"version = '([\d.]+)['+]", text)
        return commits or [f"v{version}" for version in versions]


def overlay(repository: Repository, tree: str, spec: EngineSpec, base: Base, label: str) -> Path:
    """Returns a virtual environment with the ref's code, so that subprocesses import it too."""

    def fill(folder: Path) -> None:
        if subprocess.call([base.python, "-I", "-m", "venv", "--without-pip", folder]):
            raise BadInput(f"{base.python} cannot make environments; pass another --base-env.")
        site = site_packages(folder)
        lines = (f"import site; site.addsitedir({path!a})\n" for path in base.sites)
        (site / "base.pth").write_text("".join(lines))
        repository.write_out(tree, site / spec.package)
        _borrow(base.package, site / spec.package, spec.built)

    binaries = [(path.name, path.stat().st_mtime_ns) for path in sorted(base.package.glob("*.so"))]
    key = hashlib.sha256(repr([tree, base, binaries]).encode()).hexdigest()[:16]
    return made_once("environments", f"{spec.package}-git-{key}", fill, label)


def _borrow(installed: Path, ours: Path, built: str) -> None:
    for theirs in installed.rglob("*"):
        name = theirs.relative_to(installed)
        if "__pycache__" in name.parts or not theirs.is_file():
            continue
        if (copy := ours / name).is_file():
            if name.suffix == ".py" and filecmp.cmp(theirs, copy, shallow=False):
                _borrow_bytecode(theirs, copy)
        elif built and re.match(built, name.as_posix()):  # any other, the ref has deleted
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.symlink_to(theirs)


def _borrow_bytecode(theirs: Path, copy: Path) -> None:
    """It is valid for a source of the same size and time, and saves most of a first import."""
    if copy.is_symlink():
        return
    os.utime(copy, ns=(theirs.stat().st_mtime_ns,) * 2)
    (copy.parent / "__pycache__").mkdir(exist_ok=True)
    for compiled in theirs.parent.glob(f"__pycache__/{theirs.stem}.*.pyc"):
        shutil.copyfile(compiled, copy.parent / "__pycache__" / compiled.name)
