"""A git ref's sources, read without writing to the clone."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from abreast.errors import BadInput, one_line
from abreast.worker.describe import git_variables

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

    @classmethod
    def create(cls, folder: Path) -> "Repository":
        """Makes a new one, with no commits, on the branch `main`."""
        _git(folder, ["init", "--initial-branch=main"], {})
        return cls(folder)

    def run(self, *arguments: str) -> str:
        """Returns the output of a git command. Raises BadInput if it fails."""
        return os.fsdecode(self.output(*arguments)).strip()

    def read(self, name: str) -> bytes:
        """Returns a file, which is named as in TREE:PATH. Raises BadInput if there is none."""
        return self.output("cat-file", "blob", name)

    def output(self, *arguments: str) -> bytes:
        """Returns the very bytes that a git command writes."""
        return _git(self.root, arguments, self._variables)

    def commit_index(self, parent: str, message: str) -> str:
        """Commits the index on no branch. The same files, parent and message give the same name."""
        who = {"NAME": "abreast", "EMAIL": "abreast@localhost", "DATE": "2000-01-01T00:00:00Z"}
        fixed = {f"GIT_{r}_{key}": v for r in ("AUTHOR", "COMMITTER") for key, v in who.items()}
        command = ["commit-tree", "--no-gpg-sign", "-p", parent, "-m", message]
        return _git(self.root, [*command, self.run("write-tree")], fixed).decode().strip()

    def find(self, name: str) -> str | None:
        """Returns the object that a name stands for, if there is one."""
        with contextlib.suppress(BadInput):
            return self.run("rev-parse", "--verify", "--end-of-options", name)
        return None

    def commit(self, ref: str) -> str:
        """Resolves a ref. `REF...` is its merge base with HEAD, and `...` that of main."""
        if ref.endswith("..."):
            other = ref[:-3] or self._main()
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

    def label(self, ref: str, commit: str) -> str:
        """Returns a ref as people name it, such as "main (a1b2c3d)" or "working tree"."""
        if ref == WORKING_TREE:
            return "working tree"
        if ref.endswith("..."):
            branch = self.run("rev-parse", "--abbrev-ref", ref[:-3] or self._main()) or ref[:-3]
            is_tip = self.commit(branch) == commit
            ref = ("" if is_tip else "merge base with ") + branch.removeprefix("origin/")
        return commit[:7] if commit.startswith(ref) else f"{ref} ({commit[:7]})"

    def fork_point(self, commit: str) -> str | None:
        """Returns where a commit left the main branch. For one on that branch, it is itself."""
        with contextlib.suppress(BadInput):
            return self.run("merge-base", self._main(), commit)
        return None

    def _main(self) -> str:
        return next((name for name in _MAINS if self.find(name)), "main")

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
        """Returns HEAD's tree with these paths or patterns as they are now. Needs `scratch`."""
        self.run("read-tree", "HEAD")
        files = ("ls-files", "--cached", "--others", "--exclude-standard", "--")
        if present := [path for path in paths if self.run(*files, path)]:
            self.run("add", "--all", "--", *present)
        return self.run("write-tree")

    def files(self, tree: str, paths: Sequence[str]) -> dict[str, str]:
        """Returns the object of each file of a tree under these paths. Needs `scratch`."""
        self.run("read-tree", tree)
        rows = self.run("ls-files", "--stage", "-z", "--", *paths).split("\0") if paths else []
        return {name: entry for entry, _, name in (row.partition("\t") for row in rows) if name}

    def write_out(self, tree: str, folder: Path) -> None:
        """Writes a tree's files into a folder. Needs `scratch`."""
        self.run("read-tree", tree)
        self.run("checkout-index", "--all", f"--prefix={folder}/")


def _git(root: Path, arguments: Sequence[str], variables: dict[str, str]) -> bytes:
    settings = (word for name in _SETTINGS for word in ("-c", f"{name}=false"))
    command = ["git", "--no-optional-locks", "-C", str(root), *settings, *arguments]
    try:
        done = subprocess.run(command, capture_output=True, env=git_variables() | variables)
    except OSError:
        raise BadInput("git is not installed; install it.") from None
    if done.returncode:
        raise BadInput(f"git {arguments[0]} says: {one_line(os.fsdecode(done.stderr))}.")
    return done.stdout
