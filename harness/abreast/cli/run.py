"""abreast run"""

from pathlib import Path
from typing import Annotated

import typer

from abreast.cli import exits, options
from abreast.cli.options import option


def command(
    context: typer.Context,
    suite: options.SuiteName = "throughput",
    target: Annotated[
        list[str] | None,
        option(
            options.TARGET,
            "A target, once for each; the first is the baseline. Replaces the suite's targets.",
            "--target",
        ),
    ] = None,
    model: options.Model = None,
    dataset: options.Dataset = None,
    num_prompts: options.NumPrompts = None,
    input_len: options.InputLen = None,
    output_len: options.OutputLen = None,
    seed: options.Seed = None,
    repeats: Annotated[int | None, option("N", "Rounds; each target runs once in each.")] = None,
    gpt_model: options.GptModel = None,
    gpt_ckpt: options.GptCkpt = None,
    vq_ckpt: options.VqCkpt = None,
    from_fsdp: options.FromFsdp = False,
    image_size: options.ImageSize = None,
    cfg_scale: options.CfgScale = None,
    assignments: options.Assignments = None,
    margin: options.Margin = None,
    budget: options.Budget = None,
    output: options.Output = None,
    profile: Annotated[
        Path | None, option("DIR", "Save torch profiler traces, from a separate, untimed pass.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Measure targets in alternation, and write the speed-up table."""
    with exits.sentences(summary=as_json):
        from abreast.report.terminal import console
        from abreast.run import run

        result, error = run(
            options.suite_from(context.params, target),
            command=options.command_line(),
            output=output,
            profiles=profile,
            out=console(stderr=as_json),
        )
    exits.conclude(result.summary, error, as_json=as_json)
