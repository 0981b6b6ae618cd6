"""Where a result lies, and how it is written and read."""

import contextlib
import itertools
import json
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from abreast.errors import BadInput
from abreast.results.head import FORMAT, VERSION
from abreast.results.migrations import migrate
from abreast.results.records import Notice, Trial
from abreast.results.result import Result
from abreast.system.files import (
    locked,
    make_writable_folder,
    open_text,
    protect_foreign_file,
    write_atomically,
)
from abreast.system.paths import portable

PRIVATE_LOGS = ".private"  # marks a folder of logs, which later runs add to, as one not to share


@dataclass(frozen=True)
class ResultFiles:
    """A result's path, and what lies beside it."""

    result: Path

    @classmethod
    def claim(cls, output: Path | None, suite: str) -> "ResultFiles":
        """Checks `output`. With none, it reserves a new name against a run of the same second."""
        if output:
            protect_foreign_file(output, FORMAT)
            make_writable_folder(output.parent, "--output")
            return cls(output)
        make_writable_folder(Path("results"), "--output")
        stem = f"{suite}-{datetime.now():%Y%m%d-%H%M%S}"
        for attempt in itertools.count(1):
            files = cls(Path("results", stem + (f"-{attempt}.json" if attempt > 1 else ".json")))
            with contextlib.suppress(FileExistsError):
                files.logs.mkdir()
                break
        return files

    @property
    def logs(self) -> Path:
        """The folder of the engines' output."""
        return self.beside(".logs")

    @property
    def scripts(self) -> Path:
        """The folder of the programs that repeat its regressions. They hold no private text."""
        return self.beside(".scripts")

    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Keeps other commands from these files. Raises BadInput if one has them."""
        return locked(self.logs, self.result)

    def set_aside(self, why: str) -> Notice:
        """Moves the result to a name that is free, and returns the notice that says so."""
        names = (self.beside(f".kept-{number}.json") for number in itertools.count(1))
        kept = self.result.resolve().replace(next(n for n in names if not n.exists()).absolute())
        return Notice(text=f"The earlier result {why}, and is now {portable(kept)}.")

    def beside(self, suffix: str) -> Path:
        """Returns the result's path with this in place of `.json`."""
        return self.result.with_name(self.result.name.removesuffix(".json") + suffix)


def save(result: BaseModel, path: Path) -> None:
    """Writes a result, a calibration or a bisection, and replaces the old file in one step."""
    write_atomically(path, result.model_dump_json().encode() + b"\n")


def load(path: Path) -> Result:
    """Reads a result of this or any earlier release. Raises BadInput for anything else."""
    stranger = BadInput(
        f"{path} is not an abreast result; give a file that `run` or `compare` wrote."
    )
    with open_text(path) as file:
        text = file.read()
    try:
        data = json.loads(text, object_hook=_trial_at_once)
    except (ValueError, RecursionError):
        if FORMAT in text[:1024]:
            raise BadInput(f"{path} is cut short or damaged; copy it again.") from None
        raise stranger from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise stranger
    if isinstance(data.get("version"), int) and data["version"] > VERSION:
        raise BadInput(
            f"{path} is in result format {data['version']}, and this abreast reads up to "
            f"{VERSION}; upgrade abreast."
        )
    try:
        if data.get("version", 1) in range(VERSION):
            migrate(data)
        result = Result.model_validate(data)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        where = ".".join(map(str, error["loc"]))
        raise BadInput(f"{path} is damaged at {where} ({error['msg']}); copy it again.") from None
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise BadInput(f"{path} is damaged ({error!r}); copy it again.") from None
    return result


def load_whole(path: Path) -> Result:
    """Reads a result whose prompts and outputs are to be used again. Raises BadInput."""
    if (result := load(path)).is_stripped:
        raise BadInput(f"{path} was shared without its prompts and outputs; give the local result.")
    return result


def _trial_at_once(data: dict[str, Any]) -> Any:
    """Left as lists until the whole file is parsed, trials would take five times the memory."""
    if "round" in data and "launch" in data:
        with contextlib.suppress(ValidationError):  # the result's own validation says where
            return Trial.model_validate(data)
    return data
