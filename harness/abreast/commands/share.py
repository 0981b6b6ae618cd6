"""`abreast share`: a folder with all of a result that may leave the machine."""

import shutil
from pathlib import Path

from abreast.errors import BadInput
from abreast.report import export
from abreast.reproduction.source import FILES
from abreast.results import store
from abreast.results.result import Result
from abreast.results.sharing import for_sharing
from abreast.results.store import PRIVATE_LOGS, ResultFiles
from abreast.system.files import make_writable_folder


def share(result: Result, path: Path, folder: Path) -> list[Path]:
    """Writes the result that was read from `path`, its reports, and its logs if they are fit.

    An engine may log any prompt, so the logs stay behind if any is private. Returns what it wrote.
    """
    if folder.is_dir() and any(folder.iterdir()):
        raise BadInput(f"{folder} is not empty, and all of it would be shared; name a new folder.")
    make_writable_folder(folder, "FOLDER")
    ours, theirs = ResultFiles(path), ResultFiles(folder / path.name)
    store.save(for_sharing(result), theirs.result)
    written = [theirs.result, *export.write([result], "markdown", theirs.beside(".md"))]
    written += export.write([result], "html", theirs.beside(".html"))
    written += export.write([result], "junit", theirs.beside(".xml")) if result.is_gate else []
    if ours.logs.is_dir() and not (result.is_private or (ours.logs / PRIVATE_LOGS).exists()):
        written.append(shutil.copytree(ours.logs, theirs.logs))
    if result.scripts and ours.scripts.is_dir():
        theirs.scripts.mkdir()
        for name in {Path(script.file).name for script in result.scripts if script.file}:
            if (file := ours.scripts / name).is_file():
                written.append(Path(shutil.copy(file, theirs.scripts)))
            if (files := file.with_suffix(FILES)).is_dir():
                written.append(shutil.copytree(files, theirs.scripts / files.name))
    return written
