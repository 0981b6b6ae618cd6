"""Writing and reading result files."""

import json
from pathlib import Path

from pydantic import ValidationError

from abreast.errors import BadInput
from abreast.results.schema import FORMAT, VERSION, Result
from abreast.system.files import open_text, write_atomically


def save(result: Result, path: Path) -> None:
    write_atomically(path, result.model_dump_json().encode() + b"\n")


def load(path: Path) -> Result:
    stranger = BadInput(
        f"{path} is not an abreast result; give a file that `run` or `compare` wrote."
    )
    with open_text(path) as file:
        text = file.read()
    try:
        data = json.loads(text)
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
        return Result.model_validate(data)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        where = ".".join(map(str, error["loc"]))
        raise BadInput(f"{path} is damaged at {where} ({error['msg']}); copy it again.") from None
