"""Checking the options that vLLM is started with in the worker's own process."""

import dataclasses
import inspect
from typing import Any

import vllm
import vllm.config
import vllm.envs

from ..engine import check_names
from .defaults import is_parallel


def in_one_process(options: dict[str, Any]) -> bool:
    """Returns whether the scheduler and the model will both run in the process that asks."""
    is_own = options.get("distributed_executor_backend") in (None, "uni")
    return is_own and not is_parallel(options) and not vllm.envs.VLLM_ENABLE_V1_MULTIPROCESSING


def check_options(options: dict[str, Any]) -> None:
    """Raises for an option that vLLM does not have, or would drop in silence."""
    valid = {field.name for field in dataclasses.fields(vllm.EngineArgs)}
    valid |= set(inspect.signature(vllm.LLM).parameters) - {"kwargs"}
    check_names(options, valid - {"model"})
    _check_nested(options, "")


def _check_nested(options: dict[str, Any], prefix: str) -> None:
    """LLM() drops unknown keys of compilation_config and its like without a word."""
    classes = {name.lower(): value for name, value in vars(vllm.config).items()}
    for name, value in options.items():
        config = classes.get(name.replace("_", ""))
        if isinstance(value, dict) and dataclasses.is_dataclass(config):
            fields = (field.name for field in dataclasses.fields(config) if field.init)
            check_names(value, fields, f"{prefix}{name}.")
            _check_nested(value, f"{prefix}{name}.")
