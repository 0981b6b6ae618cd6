"""The model of a server, where the user names none."""

import contextlib
import json
from pathlib import Path

from abreast.errors import BadInput, MeasurementFailed, ModelUnfit
from abreast.model.checkpoint import Checkpoint, find_checkpoint
from abreast.system.cache import made_once
from abreast.worker.engine import BadOption, Unavailable
from abreast.worker.http.server import Address, served_models

UNKNOWN = "unknown"  # as a revision
_SAFE_IDS = 256  # every vocabulary has these


def served_checkpoint(url: str, weights: bool = False) -> tuple[Checkpoint, list[str]]:
    try:
        model = [*served_models(Address.of(url)), {"id": "default"}][0]
    except Unavailable as error:
        raise MeasurementFailed(f"Target openai@{url} {error}.") from None
    except BadOption as error:
        raise BadInput(f"Target openai@{url}: {error}.") from None
    name = str(model.get("root") or model["id"])
    if "/" in name:
        with contextlib.suppress(ModelUnfit, OSError):
            return find_checkpoint(name, Path(), weights), []

    def fill(folder: Path) -> None:
        (folder / "config.json").write_text(json.dumps({"vocab_size": _SAFE_IDS}))

    folder, context = made_once("models", UNKNOWN, fill), model.get("max_model_len")
    note = (
        f"The tokenizer of the server's model, {model['id']}, is not known, so prompts are random "
        f"ids below {_SAFE_IDS}; for text and for output checks, pass --model."
    )
    context = context if isinstance(context, int) else None
    return Checkpoint(model["id"], folder, UNKNOWN, _SAFE_IDS, context), [note]
