"""Where a run's files go."""

import contextlib
import itertools
import tempfile
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from abreast.errors import BadInput
from abreast.results.schema import FORMAT
from abreast.system.files import protect_foreign_file


@dataclass(frozen=True)
class RunPaths:
    result: Path

    @property
    def markdown(self) -> Path:
        return self._beside(".md")

    @property
    def plot(self) -> Path:
        return self._beside(".png")

    @property
    def junit(self) -> Path:
        return self._beside(".xml")

    @property
    def logs(self) -> Path:
        return self._beside(".logs")

    def _beside(self, suffix: str) -> Path:
        return self.result.with_name(self.result.name.removesuffix(".json") + suffix)


def claim(output: Path | None, suite: str) -> RunPaths:
    """Makes the log folder, which reserves the name against a run started in the same second."""
    if output:
        protect_foreign_file(output, FORMAT)
        paths = RunPaths(output)
        make_writable_folder(output.parent, "--output")
        paths.logs.mkdir(exist_ok=True)
        return paths
    make_writable_folder(Path("results"), "--output")
    stem = f"{suite}-{datetime.now():%Y%m%d-%H%M%S}"
    for attempt in itertools.count(1):
        paths = RunPaths(Path("results", stem + (f"-{attempt}.json" if attempt > 1 else ".json")))
        with contextlib.suppress(FileExistsError):
            paths.logs.mkdir()
            break
    return paths


def make_writable_folder(folder: Path, flag: str) -> None:
    """Found out now, not when the first trial ends."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise BadInput(
            f"Cannot write in {folder} ({error.strerror}); choose another place with {flag}."
        ) from None
