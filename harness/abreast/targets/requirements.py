"""Whether a base environment has the libraries that the git refs on it ask for."""

import contextlib
from collections.abc import Iterator, Sequence
from importlib import metadata

from packaging.requirements import InvalidRequirement, Requirement

from abreast.errors import BadInput
from abreast.system.text import first_few
from abreast.targets.build import Sources
from abreast.targets.git import Repository


def unmet_requirements(repository: Repository, refs: Sequence[Sources]) -> list[str]:
    """Returns a warning of what all refs lack. Raises BadInput if one lacks what another does not.

    Such a ref would be measured on a library that it says it cannot use. Needs `scratch`.
    """
    unmet = [set(_unmet(repository, ref)) for ref in refs]
    shared = set.intersection(*unmet)
    for ref, own in zip(refs, unmet, strict=True):
        if own - shared:
            raise BadInput(
                f"Target {ref.target.text} needs {first_few(sorted(own - shared), 3)}, which its "
                "base environment lacks; pass a --base-env that suits both sides, or write "
                "ENGINE@PATH for each."
            )
    warning = (
        f"The base environment lacks {first_few(sorted(shared), 3)}, which the sources ask for; if "
        "the engine fails, pass a nearer --base-env."
    )
    return [warning] if shared else []


def _unmet(repository: Repository, ref: Sources) -> Iterator[str]:
    file = ref.target.spec.requirements
    if not (file and repository.find(f"{ref.tree}:{file}")):
        return
    for line in repository.read(f"{ref.tree}:{file}").decode(errors="replace").splitlines():
        with contextlib.suppress(InvalidRequirement):  # such as a comment, or an option of pip's
            wanted = Requirement(line.partition("#")[0].strip())
            found = metadata.distributions(name=wanted.name, path=ref.base.sites)
            version = next((each.version for each in found), None)
            is_met = version and wanted.specifier.contains(version, prereleases=True)
            if not is_met and (not wanted.marker or wanted.marker.evaluate()):
                yield f"{wanted.name}{wanted.specifier}"
