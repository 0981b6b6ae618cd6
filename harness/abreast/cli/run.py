"""abreast run"""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from abreast.cli import exits


def _option(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


def command(
    suite: Annotated[
        str, typer.Argument(metavar="SUITE", help="A shipped suite's name, or a TOML file.")
    ] = "throughput",
    target: Annotated[
        list[str] | None,
        _option(
            "ENGINE[@PATH][,option=value...]",
            "A target, once for each; the first is the baseline. Replaces the suite's targets.",
            "--target",
        ),
    ] = None,
    model: Annotated[
        str | None, _option("NAME_OR_PATH", "A Hugging Face name, a folder, or 'tiny'.")
    ] = None,
    dataset: Annotated[
        str | None, _option("NAME_OR_PATH", "'chat', 'random', or a ShareGPT or JSON Lines file.")
    ] = None,
    num_prompts: Annotated[int | None, _option("N", "Requests in a trial.")] = None,
    input_len: Annotated[int | None, _option("N", "Tokens in each random prompt.")] = None,
    output_len: Annotated[int | None, _option("N", "Tokens to generate for each request.")] = None,
    seed: Annotated[int | None, _option("N", "Seeds the prompts and the sampling.")] = None,
    repeats: Annotated[int | None, _option("N", "Rounds; each target runs once in each.")] = None,
    assignments: Annotated[
        list[str] | None,
        _option("KEY=VALUE", "Any suite key, such as sampling.temperature=0.8.", "--set"),
    ] = None,
    margin: Annotated[
        str | None, _option("3%", "A change smaller than this counts as equivalent.")
    ] = None,
    budget: Annotated[
        str | None, _option("5m", "The measuring time allowed, start-up not counted.")
    ] = None,
    output: Annotated[
        Path | None, _option("PATH", "The result file. Default: a new file under results/.")
    ] = None,
    profile: Annotated[
        Path | None, _option("DIR", "Save torch profiler traces, from a separate, untimed pass.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the summary, alone, on standard output.")
    ] = False,
) -> None:
    """Measure targets in alternation, and write the speed-up table."""
    with exits.sentences(summary=as_json):
        from abreast.dotted import parse_assignment
        from abreast.report.terminal import console
        from abreast.run import run

        flags = {
            "targets": target or None,
            "model": model,
            "workload.dataset": dataset,
            "workload.num_prompts": num_prompts,
            "workload.input_len": input_len,
            "workload.output_len": output_len,
            "workload.seed": seed,
            "measure.repeats": repeats,
            "margin": margin,
            "budget": budget,
        }
        overrides = dict(map(parse_assignment, assignments or []))
        overrides |= {key: value for key, value in flags.items() if value is not None}
        result, error = run(
            suite,
            overrides,
            command=shlex.join(["abreast", *sys.argv[1:]]),
            output=output,
            profiles=profile,
            out=console(stderr=as_json),
        )
    if as_json:
        print(json.dumps(result.summary.model_dump(), indent=2))
    if error:
        exits.fail(error)
