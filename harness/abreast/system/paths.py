"""Where abreast's own files are, and how paths are shown."""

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


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "abreast"


def user_path(text: str) -> Path:
    """Shells leave a `~` alone after `@` or `=`, and TOML always does."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path.expanduser raises on "~nobody"


def portable(path: str | Path) -> str:
    """A path relative to the current or home directory: results get pasted in public."""
    absolute = Path(path).absolute()
    for base, prefix in ((Path.cwd(), ""), (Path.home(), "~/")):
        if absolute.is_relative_to(base):
            return prefix + str(absolute.relative_to(base))
    return str(absolute)


def names_a_file(side: str) -> bool:
    """Where a target may stand too."""
    named_like_one = side.lower().endswith((".json", ".gz")) and not {"@", ",", "="} & set(side)
    return named_like_one or (len(side) < 255 and user_path(side).is_file())
