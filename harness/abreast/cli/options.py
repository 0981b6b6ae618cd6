"""The options that the measuring commands share, and the suite that they make."""

import functools
import inspect
import itertools
import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from inspect import Parameter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import typer
from typer.core import TyperCommand

from abreast.errors import BadInput
from abreast.system.text import command_line

if TYPE_CHECKING:
    from abreast.recording.invocation import Invocation

TARGET = "ENGINE[@WHERE][,option=value...]"
Command = Callable[..., None]


def option(metavar: str, help: str, *names: str, default: object = None) -> Any:
    """Returns a typer option that shows no default."""
    return typer.Option(default, *names, metavar=metavar, help=help, show_default=False)


def suite(default: str) -> Any:
    """Returns the argument that names a suite."""
    return typer.Argument(default, metavar="SUITE", help="A shipped suite's name, or a TOML file.")


OUTPUT = option("PATH", "The result file. Default: a new file under results/.")
RAY = option("ADDRESS", "Spread the cases over this Ray cluster.")
SCENARIO = option("NAME", "Time this scenario, once for each, and no other; see `abreast list`.")
JSON = typer.Option(False, "--json", help="Print the summary, alone, on standard output.")


class Shared(NamedTuple):
    """An option that stands for a key of the suite."""

    key: str | None
    kind: Any
    metavar: str
    help: str
    flag: str = ""


WORKLOAD = {
    "model": Shared(
        "model",
        str,
        "NAME_OR_PATH",
        "A Hugging Face name, a folder, 'tiny', or 'twin:ARCHITECTURE'.",
    ),
    "revision": Shared("revision", str, "REF", "The model's branch, tag or commit on the hub."),
    "dataset": Shared(
        "workload.dataset",
        str,
        "NAME_OR_PATH",
        "'chat', 'random', a file of prompts, a log or a trace.",
    ),
    "prompt_column": Shared(
        "workload.prompt_column", str, "NAME", "The dataset's column or field of prompts."
    ),
    "num_prompts": Shared("workload.num_prompts", int, "N", "Requests in a trial."),
    "drop": Shared(
        "workload.drop", list[str], "FIELD", "Leave this out of a log's requests, once for each."
    ),
    "input_len": Shared("workload.input_len", int, "N", "Tokens in each random prompt."),
    "output_len": Shared("workload.output_len", int, "N", "Tokens to generate for each request."),
    "lora": Shared(
        "workload.loras", list[str], "[NAME=]PATH", "A LoRA adapter, once for each; or 'random:8'."
    ),
    "image": Shared(
        "workload.images", list[str], "WxH", "Give each random prompt such an image, once for each."
    ),
    "seed": Shared("workload.seed", int, "N", "Seeds the prompts and the sampling."),
    "assignments": Shared(
        None, list[str], "KEY=VALUE", "Any suite key, such as sampling.temperature=0.8.", "--set"
    ),
    "margin": Shared("margin", str, "3%", "The slowdown that must not pass as equivalent."),
    "budget": Shared("budget", str, "5m", "The measuring time allowed, start-up not counted."),
}
LOAD = {
    "request_rate": Shared("workload.request_rate", float, "N", "Arrivals a second, or inf."),
    "burstiness": Shared("workload.burstiness", float, "1.0", "1 is Poisson, and inf is even."),
    "max_concurrency": Shared(
        "workload.concurrency", int, "N", "The most requests, or conversations, under way."
    ),
    "conversations": Shared("workload.conversations", int, "N", "Replay so many, each whole."),
    "time_scale": Shared("workload.time_scale", float, "1.0", "Multiplies a trace's times."),
    "max_idle": Shared("workload.max_idle", str, "10s", "Cuts each longer pause of a replay."),
    "goodput": Shared(None, list[str], "ttft:MS tpot:MS", "Latency targets; also e2el:MS."),
    "ignore_eos": Shared(None, bool, "", "Accepted, and always so.", "--ignore-eos"),
}
IMAGE = {
    "gpt_model": Shared("image.gpt_model", str, "GPT-B", "LlamaGen's size, in the suite image."),
    "gpt_ckpt": Shared("image.gpt_ckpt", str, "PATH_OR_NAME", "LlamaGen's transformer."),
    "vq_ckpt": Shared("image.vq_ckpt", str, "PATH_OR_NAME", "LlamaGen's VQ decoder."),
    "from_fsdp": Shared(None, bool, "", "Accepted; every layout is recognised.", "--from-fsdp"),
    "image_size": Shared("image.image_size", int, "256|384", "Pixels along an image's side."),
    "cfg_scale": Shared("image.cfg_scale", float, "4.0", "The strength of guidance; 1 is none."),
}
GIT = {
    "repo": Shared("git.repo", str, "PATH", "The repository of git: targets. Default: this one."),
    "base_env": Shared(
        "git.base_env", str, "PATH_OR_VERSION", "Lends git: targets its libraries and binaries."
    ),
    "build": Shared("git.build", str, "COMMAND", "Builds git: targets whose kernels differ."),
}
SERVER = {
    "serve_args": Shared("serve_args", str, "'FLAGS'", "For each server, as you would type them.")
}
DEVICES = {
    "devices": Shared("gate.devices", str, "0-7", "Run both sides at once, each on half of these.")
}
EXACT = {"exact": Shared("checks.exact", bool, "", "Demand identical tokens.", "--exact")}
QUALITY = {
    "quality": Shared("quality.task", str, "TASK", "Compare accuracy on facts, gsm8k or this file.")
}
REPEATS = {"repeats": Shared("measure.repeats", int, "N", "Rounds; each target runs once in each.")}
_ALL = WORKLOAD | LOAD | IMAGE | GIT | SERVER | DEVICES | EXACT | QUALITY | REPEATS
_SEALED_AS = dict.fromkeys(("--target", "--baseline", "--candidate"), "targets")
_SEALED_AS |= {"--serve-args": "serve_args", "--build": "git.build"}
_GROUPS = {
    "Model and requests": WORKLOAD.keys() - {"assignments", "margin", "budget"},
    "Load": LOAD.keys(),
    "Outputs and quality": (EXACT | QUALITY).keys(),
    "Git refs, servers and devices": (GIT | SERVER | DEVICES).keys(),
    "LlamaGen (the suite image)": IMAGE.keys(),
}


def taking(shared: Mapping[str, Shared]) -> Callable[[Command], Command]:
    """Adds options to the signature that typer reads. The command finds them in its context."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def without_shared(**given: Any) -> None:
            command(**{name: value for name, value in given.items() if name not in shared})

        parameters = list(inspect.signature(command).parameters.values())
        for name, each in shared.items():
            info = option(each.metavar, each.help, *filter(None, [each.flag]))
            kind, hint = Parameter.KEYWORD_ONLY, each.kind | None
            parameters.append(Parameter(name, kind, default=info, annotation=hint))
        without_shared.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        without_shared.__annotations__ = {each.name: each.annotation for each in parameters}
        return without_shared

    return decorate


class Subcommand(TyperCommand):
    """A command whose help is in groups, and that reads --goodput as `vllm bench` does."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Lists the command's own options first."""
        rows: dict[str, list[Any]] = {title: [] for title in ("Arguments", "Options", *_GROUPS)}
        for parameter in self.get_params(ctx):
            own = "Arguments" if parameter.param_type_name == "argument" else "Options"
            title = next((t for t, names in _GROUPS.items() if parameter.name in names), own)
            rows[title] += filter(None, [parameter.get_help_record(ctx)])
        for title in filter(rows.get, rows):
            with formatter.section(title):
                formatter.write_dl(rows[title])

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Takes `--goodput ttft:500 tpot:50` as two options."""
        words: list[str] = []
        for word in args:
            follows = words[-2:-1] == ["--goodput"] and re.fullmatch(r"\w+:[\d.]+", word)
            words += ["--goodput", word] if follows else [word]
        return super().parse_args(ctx, words)


def settings_from(given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the suite keys that a command's parameters stand for."""
    from abreast.system.dotted import parse_assignment

    settings = dict(map(parse_assignment, given.get("assignments") or []))
    for name, each in _ALL.items():
        if each.key and (value := given.get(name)) not in (None, (), []):
            settings[each.key] = list(value) if isinstance(value, tuple) else value
    if given.get("only"):
        settings["checks.only"] = list(given["only"])
    if given.get("scenario"):
        settings["gate.scenarios"] = list(given["scenario"])
    return settings | _goodput_keys(given.get("goodput") or ())


def invocation(given: Mapping[str, Any], targets: Sequence[str] | None) -> "Invocation":
    """Returns what a command's parameters, by name, ask for."""
    from abreast.recording.invocation import Invocation
    from abreast.system.terminal import console

    paths = {n: Path(given[n]) for n in ("output", "profile", "continues") if given.get(n)}
    return Invocation(
        command=command_line(["abreast", *_sealed(sys.argv[1:])]),
        suite=given.get("suite", ""),
        settings=settings_from(given) | ({"targets": list(targets)} if targets else {}),
        out=console(stderr=given["as_json"]),
        output=paths.get("output"),
        profile=paths.get("profile"),
        continues=paths.get("continues"),
        ray=given.get("ray"),
        allow_inconclusive=given.get("allow_inconclusive", False),
        everything=given.get("everything", False),
        time_limit=given.get("time_limit"),
        require_gain=given.get("require_gain", False),
    )


def _sealed(arguments: Sequence[str]) -> Iterator[str]:
    """Yields the command's arguments, each sealed as the suite key that it stands for."""
    from abreast.system.dotted import parse_value
    from abreast.system.sealing import sealed_settings

    for before, argument in itertools.pairwise(["", *arguments]):
        joined = re.match(r"(--[\w-]+)=", argument)
        flag, lead = (joined[1], joined[0]) if joined else (before, "")
        key, typed = _SEALED_AS.get(flag, ""), argument.removeprefix(lead)
        value: Any = typed
        if flag == "--set":
            key, equals, typed = typed.partition("=")
            lead, value = lead + key + equals, parse_value(typed)
        safe = sealed_settings(value, key.strip())
        written = safe if isinstance(safe, str) else json.dumps(safe)
        yield argument if safe == value else lead + written


def _goodput_keys(words: Sequence[str]) -> dict[str, float | None]:
    """From `vllm bench`'s KEY:MILLISECONDS."""
    keys = {}
    for pair in (pair for word in words for pair in re.split(r"[\s,]+", word.strip())):
        if not (match := re.fullmatch(r"(ttft|tpot|e2el):(\d+\.?\d*)(?:ms)?", pair.lower())):
            raise BadInput(f"--goodput {pair!r} is not ttft, tpot or e2el:MS; write ttft:500.")
        keys[f"goodput.{match[1]}"] = float(match[2])
    # Those typed are all that count, as in `vllm bench`.
    return dict.fromkeys(("goodput.ttft", "goodput.tpot", "goodput.e2el") if keys else ()) | keys
