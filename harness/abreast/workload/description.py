"""What `abreast dataset` shows of a file, without a model."""

import hashlib
import json
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from abreast.suite.settings import WorkloadSettings
from abreast.workload.agents import AgentTraces
from abreast.workload.dataset import Dataset, open_dataset
from abreast.workload.prompts import Prompt
from abreast.workload.traces import Call, Trace

_POINTS = {"least": 0, "median": 50, "p90": 90, "p99": 99, "most": 100}
_SHOWN_ROWS, _SHOWN_CHARACTERS = 3, 100


def describe(path: Path, settings: WorkloadSettings | None = None) -> dict[str, Any]:
    """Returns a file's format, counts and lengths, and a digest of its parsed requests alone."""
    dataset, digest = open_dataset(path, settings or WorkloadSettings()), hashlib.sha256()
    lengths = defaultdict[str, "array[float]"](lambda: array("d"))
    sample, own, times = list[dict[str, Any]](), Counter[str](), array("d")
    conversations, for_servers = set[str | None](), Counter[str]()
    for _, request in _requests(dataset):
        digest.update(json.dumps(_hashed(request), default=vars).encode())
        facts = _facts(request)
        for name in ("prompt_tokens", "prompt_characters", "output_tokens", "reply_characters"):
            lengths[name].extend([facts[name]] if name in facts else [])
        times.extend([facts["at_s"]] if "at_s" in facts else [])
        conversations.add(request.mark.session if request.mark else None)
        for_servers.update(request.needs if isinstance(request, Prompt) else ())
        own.update(facts.get("settings", {}).keys())
        sample += [facts] if len(sample) < _SHOWN_ROWS else []
    for_servers.update(dataset.for_servers.counts if isinstance(dataset, Dataset) else ())
    return {
        "format": dataset.format,
        "requests": dataset.usable,
        "sessions": len(conversations - {None}),
        "skipped": dataset.filtered.counts.total(),
        "digest": digest.hexdigest(),
        "reasons": dict(dataset.filtered.counts),
        "lengths": {name: _distribution(values) for name, values in lengths.items() if values},
        "duration_s": max(times) - min(times) if times else None,
        "settings": dict(own),
        "unused": dict(dataset.unused.counts),
        "for_servers": dict(for_servers),
        "notes": dataset.notes,
        "sample": sample,
    }


def _requests(dataset: AgentTraces | Trace | Dataset) -> Iterator[tuple[int, Call | Prompt]]:
    return dataset.prompts() if isinstance(dataset, Dataset) else dataset.calls()


def _hashed(request: Call | Prompt) -> tuple[Any, ...]:
    """Users record these digests, so a field that a prompt does not use must not change them."""
    if isinstance(request, Call):
        return request if request.mark else request[:4]
    # A body is left out, or a table would not share the digest of the same rows in JSON.
    parsed, unset = request._replace(logged=None, model=None), Prompt("")
    return next(parsed[:n] for n in (3, 6, len(parsed)) if parsed[n:] == unset[n:])


def _facts(request: Call | Prompt) -> dict[str, Any]:
    facts: dict[str, Any] = {"output_tokens": request.output_tokens}
    facts["at_s"] = None if request.at_us is None else request.at_us / 1e6
    if isinstance(request, Call):
        facts["prompt_tokens"] = request.prompt_tokens
    else:
        content = request.content
        texts = [content] if isinstance(content, str) else [text for _, text in content]
        facts["prompt"] = " ".join(text[:_SHOWN_CHARACTERS] for text in texts)[:_SHOWN_CHARACTERS]
        facts["prompt_characters"] = sum(map(len, texts))
        facts["reply_characters"] = request.reply and len(request.reply)
        tools = {"tools": len(json.loads(request.chat).get("tools", ()))} if request.chat else {}
        samples = {"n": request.samples} if request.samples > 1 else {}
        facts["settings"] = {**request.sampling, **samples, **tools} or None
    return {name: value for name, value in facts.items() if value is not None}


def _distribution(values: "array[float]") -> dict[str, int]:
    found = np.percentile(values, list(_POINTS.values()), method="inverted_cdf")
    return {"rows": len(values)} | dict(zip(_POINTS, map(int, found), strict=True))
