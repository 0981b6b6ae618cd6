"""abreast cache"""

import time
from typing import Annotated

import typer

from abreast.cli import exits
from abreast.cli.options import option
from abreast.system.text import counted, printable


def command(
    prune: Annotated[bool, typer.Option("--prune", help="Remove what no run is using.")] = False,
    unused_for: Annotated[float, option("DAYS", "Only what has not been used for so long.")] = 0,
) -> None:
    """List or prune the cached environments and LlamaGen weights."""
    with exits.sentences():
        from abreast.report import terminal, text
        from abreast.report.tables import Table
        from abreast.system import cache
        from abreast.system.paths import cache_dir, portable

        rows, out = [], terminal.console()
        for entry in cache.entries():
            if (days := (time.time() - entry.used) / 86_400) >= unused_for:
                name = f"{entry.folder.parent.name}/{entry.folder.name}"
                rows.append([name, entry.label, text.size(entry.size()), f"{days:.1f} days ago"])
                rows[-1] += ["removed" if cache.remove(entry) else "in use"] if prune else []
        out.print(printable(f"{portable(cache_dir())}: {counted(len(rows), 'folder')}"))
        if rows:
            headings = ["Folder", "Holds", "Size", "Last used", *([""] if prune else [])]
            terminal.print_table(out, Table(headings, rows, 2))
