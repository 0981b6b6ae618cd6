"""The `abreast` command. Each command imports what it needs when it runs, to keep --help quick."""

import signal
import sys
from typing import Annotated

import typer

from abreast import __version__
from abreast.cli import (
    bisect,
    cache,
    calibrate,
    check,
    comment,
    compare,
    dataset,
    doctor,
    history,
    import_,
    list_,
    report,
    run,
)
from abreast.cli.options import WithGoodput

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("compare", cls=WithGoodput)(compare.command)
app.command("run", cls=WithGoodput)(run.command)
app.command("check")(check.command)
app.command("bisect")(bisect.command)
app.command("history")(history.command)
app.command("calibrate")(calibrate.command)
app.command("report")(report.command)
app.command("comment")(comment.command)
app.command("import")(import_.command)
app.command("list")(list_.command)
app.command("dataset")(dataset.command)
app.command("cache")(cache.command)
app.command("doctor")(doctor.command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"abreast {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Is it faster, and is it still right? Benchmarks for LLM inference engines."""


def main() -> None:
    # A cancelled CI job or a closed terminal ends a run as tidily as Ctrl-C does.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # nohup's choice stands
            signal.signal(number, signal.default_int_handler)
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
    app(prog_name="abreast")
