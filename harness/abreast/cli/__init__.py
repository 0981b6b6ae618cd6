"""The `abreast` command."""

import signal
from typing import Annotated

import typer

from abreast import __version__
from abreast.cli import exits, parameters
from abreast.cli.options import Subcommand
from abreast.system import stopwatch

app = typer.Typer(
    cls=exits.Sentences,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in parameters.COMMANDS:
    # Given no `short_help`, the list of commands would cut each sentence off.
    _name = _command.__name__.rstrip("_")
    app.command(_name, cls=Subcommand, short_help=_command.__doc__)(_command)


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
    signal.signal(signal.SIGCONT, stopwatch.on_continue)
    exits.outlive_readers()
    app(prog_name="abreast")
