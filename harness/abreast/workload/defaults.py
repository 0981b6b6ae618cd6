"""The sampling of logged requests that set none: a server's own, and not the suite's."""

import json
from dataclasses import replace
from typing import Any

from abreast.model.checkpoint import Checkpoint, read_json
from abreast.results.workload import Workload
from abreast.worker.engine import Sampling

_OPENAIS: dict[str, Any] = {"temperature": 1.0, "top_p": 1.0, "top_k": 0, "min_p": 0.0}
_OPENAIS |= {"repetition_penalty": 1.0}


def with_servers_defaults(workload: Workload, suite: Sampling, model: Checkpoint) -> Workload:
    """Returns it with what vLLM's server would use, wherever a request names its model.

    Such a request has come from a real client. A server is not sent these values; an engine is,
    and the judge reads them.
    """
    given = read_json(model.folder / "generation_config.json")
    own = {name: given[name] for name in _OPENAIS if isinstance(given.get(name), int | float)}
    usual = {k: v for k, v in (_OPENAIS | own).items() if k not in suite.changed()}
    requests = [request.model_copy() for request in workload.requests]
    for request in requests:
        if request.logged and "model" in json.loads(request.logged.body):
            left = {k: v for k, v in usual.items() if k not in request.sampling}
            request.logged = replace(request.logged, defaults=tuple(left))
            request.sampling = Sampling(**left).changed() | request.sampling
    return workload.having(requests).model_copy(update={"history": workload.history})
