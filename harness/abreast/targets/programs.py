"""Finding a server that is a program of its own: on PATH, at a path, or built from a git ref."""

import hashlib
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from abreast.errors import BadInput
from abreast.system.cache import made_once
from abreast.system.paths import user_path
from abreast.targets.build import build_failed, run_build
from abreast.targets.git import WORKING_TREE, Repository
from abreast.targets.launcher import file_stem
from abreast.targets.syntax import Target
from abreast.worker.describe import git_variables


def find_program(target: Target, relative_to: Path) -> Path:
    """Returns it from its own path, or from that of a prefix, a clone or a build folder."""
    name = target.spec.program
    if target.where is None:
        if found := shutil.which(name):
            return Path(found).absolute()
        raise BadInput(f"Target {target.text}: {name} is not on PATH; write {name}@PATH.")
    path = (relative_to / user_path(target.where)).absolute()
    for program in (path, path / name, path / "bin" / name, path / "build" / "bin" / name):
        if _is_executable(program):
            return program
    raise BadInput(
        f"Target {target.text}: there is no {name} at {target.where}; after @, give the path of "
        "the program or of its build, or git:REF."
    )


def built_from_git(
    target: Target, repository: Repository, command: str | None, logs: Path
) -> Target:
    """Returns a git ref with its program, which `command` builds once for each tree."""
    ref, name = str(target.where).removeprefix("git:"), target.spec.program
    if not command:
        raise BadInput(
            f"Target {target.text} has to be built; pass --build "
            f"'cmake -B build && cmake --build build -j -t {name}', with your own flags."
        )
    log = logs / f"{file_stem(target.position, target.engine)}.build.log"

    def fill(folder: Path) -> None:
        print(f"building {target.text}, once; the log is {log}", file=sys.stderr)
        repository.write_out(tree, folder)  # it stays, since a program finds its libraries by path
        if code := run_build(command, folder, git_variables(), log):
            raise build_failed(target, f"ended with exit code {code}", log)
        if not _programs(folder, name):
            raise build_failed(target, f"left no program named {name}", log)

    with repository.scratch():
        commit = repository.commit(ref)
        committed = repository.run("rev-parse", f"{commit}^{{tree}}")
        tree = repository.working_tree(["."]) if ref == WORKING_TREE else committed
        commit += "" if tree == committed else "-dirty"
        key = hashlib.sha256(repr([tree, command]).encode()).hexdigest()[:16]
        folder = made_once("builds", f"{name}-{key}", fill, f"build of {name}@git:{commit}")
    label = repository.label(ref, commit)
    return replace(target, commit=commit, label=label, program=_programs(folder, name)[0])


def _programs(folder: Path, name: str) -> list[Path]:
    return sorted(filter(_is_executable, folder.rglob(name)))


def _is_executable(path: Path) -> bool:
    return path.is_file() and os.access(path, os.X_OK)
