"""The options that the measuring commands share, and the suite that they make."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from abreast.suite.load import Suite

TARGET = "ENGINE[@PATH][,option=value...]"


def option(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


SuiteName = Annotated[
    str, typer.Argument(metavar="SUITE", help="A shipped suite's name, or a TOML file.")
]
Model = Annotated[str | None, option("NAME_OR_PATH", "A Hugging Face name, a folder, or 'tiny'.")]
Dataset = Annotated[
    str | None, option("NAME_OR_PATH", "'chat', 'random', or a ShareGPT or JSON Lines file.")
]
NumPrompts = Annotated[int | None, option("N", "Requests in a trial.")]
InputLen = Annotated[int | None, option("N", "Tokens in each random prompt.")]
OutputLen = Annotated[int | None, option("N", "Tokens to generate for each request.")]
Seed = Annotated[int | None, option("N", "Seeds the prompts and the sampling.")]
Assignments = Annotated[
    list[str] | None,
    option("KEY=VALUE", "Any suite key, such as sampling.temperature=0.8.", "--set"),
]
Margin = Annotated[str | None, option("3%", "The slowdown that must not pass as equivalent.")]
Budget = Annotated[str | None, option("5m", "The measuring time allowed, start-up not counted.")]
Output = Annotated[
    Path | None, option("PATH", "The result file. Default: a new file under results/.")
]
Exact = Annotated[
    bool, typer.Option("--exact", help="Demand identical tokens, near ties included.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the summary, alone, on standard output.")]

GptModel = Annotated[str | None, option("GPT-B", "LlamaGen's size, in the suite image.")]
GptCkpt = Annotated[str | None, option("PATH_OR_NAME", "LlamaGen's transformer.")]
VqCkpt = Annotated[str | None, option("PATH_OR_NAME", "LlamaGen's VQ decoder.")]
ImageSize = Annotated[int | None, option("256|384", "Pixels along an image's side.")]
CfgScale = Annotated[float | None, option("4.0", "The strength of guidance; 1 is none.")]
FromFsdp = Annotated[
    bool, typer.Option("--from-fsdp", help="Accepted, and not needed: every layout is recognised.")
]

_SUITE_KEYS = {
    **{name: f"image.{name}" for name in ("gpt_model", "gpt_ckpt", "vq_ckpt")},
    **{name: f"image.{name}" for name in ("image_size", "cfg_scale")},
    "model": "model",
    "dataset": "workload.dataset",
    "num_prompts": "workload.num_prompts",
    "input_len": "workload.input_len",
    "output_len": "workload.output_len",
    "seed": "workload.seed",
    "repeats": "measure.repeats",
    "margin": "margin",
    "budget": "budget",
}


def suite_from(given: Mapping[str, Any], targets: Sequence[str] | None) -> "Suite":
    """`given` holds a command's parameters by name."""
    from abreast import machine
    from abreast.dotted import parse_assignment
    from abreast.suite.load import load_suite

    overrides = dict(map(parse_assignment, given["assignments"] or []))
    overrides |= {
        key: given[name] for name, key in _SUITE_KEYS.items() if given.get(name) is not None
    }
    if given.get("exact"):
        overrides["checks.exact"] = True
    if given.get("only"):
        overrides["checks.only"] = list(given["only"])
    if targets:
        overrides["targets"] = list(targets)
    return load_suite(given["suite"], overrides, cuda=bool(machine.gpus()))


def command_line() -> str:
    return shlex.join(["abreast", *sys.argv[1:]])
