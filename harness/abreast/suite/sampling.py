"""A suite's [sampling] table: the short ways to write its keys, and which of them go together."""

import json
import re
from typing import Any

import regex

from abreast.worker.engine import Sampling

OPEN_TABLES = ("sampling.logit_bias.", "sampling.extra.")  # whose keys are the user's own
_MOST_ID, _MOST_BIAS = 2**20, 100
_IDS = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?", re.ASCII)
# A request's own length, text and streaming, and what has a key that the judge understands.
_OWN = {"max_tokens", "ignore_eos", "seed", "prompt", "messages", "stream", *vars(Sampling())}
_OWN -= {"regex", "choice", "grammar", "json_schema"}  # some servers have fields of these names


def as_sampling(table: object) -> object:
    """Reads the table. Raises ValueError with the end of a sentence."""
    if not isinstance(table, dict):
        return table
    read: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in table.items()}
    if isinstance(biases := table.get("logit_bias"), dict):
        by_id = {id: _bias(bias) for ids, bias in biases.items() for id in _ids(ids)}
        read["logit_bias"] = tuple(sorted(by_id.items()))
    elif biases:
        raise ValueError("should have logit_bias as a table, such as { 7 = -2.5, 10-19 = 1 }")
    if isinstance(allowed := table.get("allowed_token_ids"), list):
        read["allowed_token_ids"] = tuple(sorted({id for ids in allowed for id in _ids(ids)}))
    if isinstance(extra := table.get("extra"), dict):
        read["extra"] = json.dumps(extra, sort_keys=True)
    return Sampling(**read)


def conflict_in(sampling: Sampling) -> str | None:
    """Returns what is wrong with its keys taken together, or with the text of one."""
    if sampling.beam_width and (others := sampling.changed().keys() - {"beam_width"}):
        return f"sampling.beam_width does not go with sampling.{min(others)}; leave one out"
    if sampling.n > 1 and not sampling.temperature:
        return "greedy samples are all alike; give sampling.n a sampling.temperature above 0"
    if (forms := sampling.forms)[1:]:
        return f"sampling.{forms[0]} does not go with sampling.{forms[1]}; leave one out"
    for name in ("json_schema", "tool"):
        if (schema := getattr(sampling, name)) and not _is_json_object(schema):
            return f"sampling.{name} is not a JSON object; give the schema as quoted text"
    if sampling.extra and not _is_json_object(sampling.extra):
        return "sampling.extra should be a table; write it like sampling.extra.NAME = VALUE"
    if own := json.loads(sampling.extra or "{}").keys() & _OWN:
        return f"abreast sets {min(own)} itself; take it out of sampling.extra"
    if not all(word.strip() for word in sampling.bad_words):
        return "sampling.bad_words has an empty word; remove it"
    try:
        regex.compile(sampling.regex or "")
    except regex.error as error:
        return f"sampling.regex is no regular expression ({error}); correct it"
    return None


def _ids(given: object) -> range:
    match = _IDS.fullmatch(str(given))
    ids = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
    if not ids or ids.stop > _MOST_ID:
        raise ValueError(f'has {given!r} where a token\'s id belongs, or a range such as "10-19"')
    return ids


def _bias(given: object) -> float:
    if (
        isinstance(given, bool)
        or not isinstance(given, int | float)
        or not abs(given) <= _MOST_BIAS
    ):
        raise ValueError(
            f"has the bias {given!r}; give a number from -{_MOST_BIAS} to {_MOST_BIAS}"
        )
    return float(given)


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False
