"""abreast dataset"""

import json
from pathlib import Path
from typing import Annotated

import typer

from abreast.cli import exits


def command(
    path: Annotated[str, typer.Argument(help="A dataset file, or a shipped dataset's name.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the same as JSON.")] = False,
) -> None:
    """Show a dataset's format, its requests and the rows skipped."""
    with exits.sentences():
        from abreast.workload.dataset import describe, find_dataset

        facts = describe(find_dataset(path, Path()))
        if as_json:
            print(json.dumps(facts))
            return
        print(f"{facts['format']}: {facts['requests']:,} requests, {facts['skipped']:,} skipped")
        for reason, count in facts["reasons"].items():
            print(f"  {reason}: {count:,}")
        print(f"digest {facts['digest']}")
