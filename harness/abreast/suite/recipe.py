"""A recipe of vllm-project/perf-eval, read as a suite: a server, its loads, and GSM8K."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from abreast.errors import BadInput, one_line

_Count = Annotated[int, Field(ge=1)]
_SHOWN = ["output_throughput", "median_ttft_ms", "median_tpot_ms", "p99_itl_ms", "median_e2el_ms"]
# The flags of `vllm bench serve` that a suite has a key for.
_KEYS = {name: f"workload.{name}" for name in ("request_rate", "burstiness", "seed")}
_KEYS |= {"random_prefix_len": "workload.prefix_len"}
_KEYS |= {name: f"sampling.{name}" for name in ("temperature", "top_p", "top_k", "min_p")}
_OF_NO_EFFECT = {"name", "nightly", "disable_tqdm", "ignore_eos"}  # on what is measured


class _Table(BaseModel, extra="allow"):
    def unread(self, prefix: str) -> list[str]:
        return [f"{prefix}{key}" for key in self.model_extra or () if key not in _OF_NO_EFFECT]


class _Server(_Table):
    model: str
    serve_args: str | None = None
    env: dict[str, Any] | None = None


class _Load(_Table):
    name: str
    backend: str | None = None
    dataset: str = "random"
    input_len: _Count
    output_len: _Count
    num_prompts: _Count | list[_Count]
    max_concurrency: _Count | Annotated[list[_Count], Field(min_length=1)]
    repetitions: _Count = 1
    args: dict[str, Any] | None = None


class _Loads(_Table):
    configs: list[_Load] = []


class _Task(_Table):
    name: str
    num_fewshot: int = 0


class _Tasks(_Table):
    tasks: list[_Task] = []


class _Recipe(_Table):
    vllm: _Server
    vllm_bench: _Loads | None = None
    lm_eval: _Tasks | None = None


def is_recipe(path: Path) -> bool:
    """Returns whether a suite's file is named as one."""
    return path.suffix.lower() in (".yaml", ".yml")


def read_recipe(text: str, source: str, notices: list[str]) -> dict[str, Any]:
    """Returns a suite's keys, and adds a notice on whatever they leave out. Raises BadInput."""
    recipe = _parse(text, source)
    loads = recipe.vllm_bench.configs if recipe.vllm_bench else []
    unread = recipe.unread("") + recipe.vllm.unread("vllm.")
    cases = [case for load in loads for case in _cases(load, source, unread)]
    keys: dict[str, Any] = {
        "model": recipe.vllm.model,
        "targets": ["vllm-serve"],
        "compare": {"targets": []},
        "serve_args": recipe.vllm.serve_args or "",
        "options": {"vllm-serve": {"env": recipe.vllm.env or {}}},
        "metrics": _SHOWN,
        "measure": {"start_timeout": "60m"},
    }
    if cases:
        keys["matrix"] = {"load": cases}
        keys["measure"]["repeats"] = max(load.repetitions for load in loads)
    else:
        notices.append(f"{source} has no load that can be run, so the default workload is timed.")
    for task in recipe.lm_eval.tasks if recipe.lm_eval else ():
        if task.name == "gsm8k":
            keys["quality"] = {"task": task.name, "shots": task.num_fewshot}
            unread += task.unread("lm_eval.gsm8k.")
        else:
            unread.append(f"the task {task.name}")
    unread += recipe.lm_eval.unread("lm_eval.") if recipe.lm_eval else []
    if unread:
        notices.append(f"Not honoured in {source}: {', '.join(dict.fromkeys(unread))}.")
    return keys


def _parse(text: str, source: str) -> _Recipe:
    import yaml

    try:
        return _Recipe.model_validate(yaml.safe_load(text))
    except ValidationError as invalid:
        error = invalid.errors()[0]
        where = ".".join(map(str, error["loc"][:4])) or "its top level"
        problem = "should be a table" if error["type"] == "model_type" else error["msg"].lower()
        raise BadInput(
            f"{source} is not a recipe of perf-eval ({where}: {problem}); correct it there."
        ) from None
    except yaml.MarkedYAMLError as error:  # its own message quotes the line, which may hold a key
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = str(error.problem).partition("'")[0].removesuffix(", but got ").strip()
        raise BadInput(f"{source} is not valid YAML{line} ({cause}); correct it.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise BadInput(f"{source} is not valid YAML ({one_line(error)}); correct it.") from None


def _cases(load: _Load, source: str, unread: list[str]) -> Iterator[dict[str, Any]]:
    """Yields one for each concurrency, under perf-eval's own name for it."""
    if load.dataset != "random" or load.backend not in (None, "vllm", "openai", "openai-chat"):
        unread.append(f"the load {load.name}, for its dataset or its backend")
        return
    args = {k.lstrip("-").replace("-", "_"): v for k, v in (load.args or {}).items()}
    unread += load.unread("vllm_bench.")
    unread += [f"vllm_bench.args.{name}" for name in args if name not in (*_KEYS, *_OF_NO_EFFECT)]
    # `vllm bench serve` sends no seed and no temperature, and a server then samples.
    keys: dict[str, Any] = {"sampling.temperature": 1.0, "sampling.seeded": False}
    keys |= {_KEYS[name]: value for name, value in args.items() if name in _KEYS}
    keys |= {"workload.input_len": load.input_len, "workload.output_len": load.output_len}
    keys |= {"sampling.chat_messages": 1} if load.backend == "openai-chat" else {}
    levels = (
        load.max_concurrency if isinstance(load.max_concurrency, list) else [load.max_concurrency]
    )
    counts = (
        load.num_prompts if isinstance(load.num_prompts, list) else [load.num_prompts] * len(levels)
    )
    if len(counts) != len(levels):
        raise BadInput(f"{source}: give {load.name} one num_prompts for each max_concurrency.")
    for level, count in zip(levels, counts, strict=True):
        sizes = {"workload.concurrency": level, "workload.num_prompts": count}
        yield {"name": f"{load.name}-conc-{level}"} | keys | sizes
