"""Where abreast's shipped files are, and how paths are read and shown."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the shipped files inside the package; a checkout has them at its top level.
_SHIPPED = _PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parents[1]


def shipped_suites() -> dict[str, Path]:
    return {path.stem: path for path in sorted((_SHIPPED / "suites").glob("*.toml"))}


def micro_folder() -> Path:
    return _SHIPPED / "suites" / "micro"


def shipped_datasets() -> dict[str, Path]:
    return {path.stem: path for path in sorted((_SHIPPED / "datasets").glob("*.jsonl"))}


def shipped_tasks() -> dict[str, Path]:
    return {path.stem: path for path in sorted((_SHIPPED / "datasets" / "tasks").glob("*.jsonl"))}


def site_packages(environment: Path) -> Path:
    """Returns the folder of a virtual environment's packages."""
    return next(environment.glob("lib/python*/site-packages"))


def user_path(text: str) -> Path:
    """Expands a `~`, which shells leave alone after `@` or `=`, and TOML always does."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path.expanduser raises on "~nobody"


def portable(path: str | Path) -> str:
    """Spells a path from the current or home folder, since results get pasted in public."""
    absolute = Path(path).absolute()
    for base, prefix in ((Path.cwd(), ""), (Path.home(), "~/")):
        if absolute.is_relative_to(base):
            return prefix + str(absolute.relative_to(base))
    return str(absolute)


def names_a_file(side: str) -> bool:
    """Returns whether a word is a file, where a target may stand too."""
    named_like_one = side.lower().endswith((".json", ".jsonl", ".gz")) and not {
        "@",
        ",",
        "=",
    } & set(side)
    return named_like_one or (len(side) < 255 and user_path(side).is_file())


def are_shipped(*names: str | None) -> bool:
    """Returns whether each of these datasets and tasks, if named at all, is ours or public."""
    return {*names} <= {None, "random", "gsm8k", *shipped_datasets(), *shipped_tasks()}
