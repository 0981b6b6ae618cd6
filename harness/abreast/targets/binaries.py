"""Which binaries the git refs of an engine run on: their base environment's, or a build's."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from abreast.errors import BadInput
from abreast.targets.build import Sources, build
from abreast.targets.git import Repository
from abreast.targets.launcher import file_stem
from abreast.targets.overlay import Base

_BUILD_IT = "pass --build COMMAND, or build each side yourself and write ENGINE@PATH"


class Binaries(NamedTuple):
    """What one ref runs on, and what the user should know of that."""

    base: Base
    built: Path | None = None
    warning: str | None = None


class _Origin(NamedTuple):
    """The commit that a base environment was built from."""

    name: str
    compiled: Mapping[str, str]


def binaries_for(
    repository: Repository,
    refs: Sequence[Sources],
    paths: Sequence[str],
    beside_others: bool,
    command: str | None,
    logs: Path,
) -> list[Binaries]:
    """Returns those of each ref. Raises BadInput if a change to them would go unmeasured.

    `paths` hold the compiled sources. `beside_others` if the engine is also run from a path or a
    version. Needs `scratch`.
    """
    first, origins = refs[0], [_origin(repository, ref.base, paths) for ref in refs]
    unlike = [
        (r, o) for r, o in zip(refs, origins, strict=True) if not o or o.compiled != r.compiled
    ]
    if not (unlike and any(ref.compiled for ref in refs)):
        return [Binaries(ref.base) for ref in refs]
    other = next((ref for ref in refs if ref.compiled != first.compiled), None)
    is_shared = len(refs) > 1 and not (other or beside_others)
    if command:
        # Every side, so that none differs by its compiler or its flags.
        return list(_built(repository, refs, command, logs))
    if other:
        raise BadInput(
            f"The compiled sources of {first.target.text} and {other.target.text} differ, such "
            f"as {_changed(first.compiled, other.compiled)}, and nothing builds them; {_BUILD_IT}."
        )
    ref, origin = unlike[0]
    if origin and not is_shared and (beside_others or _changes_them(repository, ref, paths)):
        raise BadInput(
            f"Target {ref.target.text}: its compiled sources, such as "
            f"{_changed(ref.compiled, origin.compiled)}, are not those of {origin.name}, whose "
            f"binaries it would run; pass a --base-env with its own, or {_BUILD_IT}."
        )
    return [Binaries(first.base, warning=_borrowed(first, origins[0], is_shared))] * len(refs)


def _changes_them(repository: Repository, ref: Sources, paths: Sequence[str]) -> bool:
    fork = repository.fork_point(ref.commit.removesuffix("-dirty"))
    return not fork or repository.files(fork, paths) != ref.compiled


def _origin(repository: Repository, base: Base, paths: Sequence[str]) -> _Origin | None:
    known = (name for name in base.built_from() if repository.find(f"{name}^{{commit}}"))
    return next((_Origin(name, repository.files(name, paths)) for name in known), None)


def _changed(ours: Mapping[str, str], theirs: Mapping[str, str]) -> str:
    return min(name for name, _ in ours.items() ^ theirs.items())


def _borrowed(ref: Sources, origin: _Origin | None, is_shared: bool) -> str:
    who = "The sides have the same compiled sources, so both run" if is_shared else "The ref runs"
    if origin is None:
        doubt = "The repository lacks the commit that those were built from, so they may not match"
        return f"{who} the base environment's binaries. {doubt} its sources; fetch its tags."
    if origin.compiled == ref.compiled:
        return f"{who} the binaries of {origin.name}."
    return (
        f"{who} the base environment's binaries. Those are of {origin.name}, where "
        f"{_changed(ref.compiled, origin.compiled)} is different; if they do not fit the Python "
        "code, pass a nearer --base-env."
    )


def _built(
    repository: Repository, refs: Sequence[Sources], command: str, logs: Path
) -> Iterator[Binaries]:
    for ref in refs:
        log = logs / f"{file_stem(ref.target.position, ref.target.engine)}.build.log"
        folder = build(repository, ref, command, log)
        own, lent = (
            {p.relative_to(f) for p in f.rglob("*.so")} for f in (folder, ref.base.package)
        )
        warning = (
            f"The build did not make {', '.join(sorted(map(str, lent - own)))}, so those are the "
            "base environment's, and no change in them is being measured."
        )
        yield Binaries(ref.base, folder, warning if lent - own else None)
