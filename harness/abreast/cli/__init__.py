"""The `abreast` command. Each command imports what it needs when it runs, to keep --help quick."""

import signal
from typing import Annotated

import typer

from abreast import __version__
from abreast.cli import exits, measuring, reading
from abreast.cli.options import WithGoodput

app = typer.Typer(
    cls=exits.Sentences,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("compare", cls=WithGoodput)(measuring.compare)
app.command("run", cls=WithGoodput)(measuring.run)
app.command("check")(measuring.check)
app.command("bisect")(measuring.bisect)
app.command("history")(reading.history)
app.command("calibrate")(measuring.calibrate)
app.command("report")(reading.report)
app.command("comment")(reading.comment)
app.command("import")(reading.import_)
app.command("list")(reading.list_)
app.command("dataset")(reading.dataset)
app.command("cache")(reading.cache)
app.command("doctor")(measuring.doctor)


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
    """Runs the command line."""
    # A cancelled CI job or a closed terminal ends a run as tidily as Ctrl-C does.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # nohup's choice stands
            signal.signal(number, signal.default_int_handler)
    exits.outlive_readers()
    app(prog_name="abreast")
