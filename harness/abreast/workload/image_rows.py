"""The images in a dataset's row: parts of its messages, or a field beside its prompt.

Each image is first replaced by a mark in the text, so that the row is read as any other.
"""

import base64
import json
import re
from pathlib import Path
from typing import Any

from abreast.system.paths import user_path
from abreast.worker.images import opened, sources_of
from abreast.workload.fields import Fields
from abreast.workload.prompts import Prompt, is_image
from abreast.workload.rows import Row, Unusable

_FIELDS = ("image", "images", "imagepath", "imagefile", "imagefiles", "imageurl")
_TAG = re.compile(r"\n?<image>\n?")  # by which LLaVA's datasets say where one stands
_MARK = "\0image\0"


class RowImages:
    """Those of one row. Files are looked for in the dataset's folder."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._inline = folder, list[Any]()

    def marked(self, row: Row) -> Row:
        """Returns the row with a mark in the place of each part that is an image."""
        if not isinstance(turns := row.get("messages"), list):
            return row
        return row | {"messages": [self._message(turn) for turn in turns]}

    def given_to(self, prompt: Prompt, fields: Fields) -> Prompt:
        """Returns it with an `image_chat`, if the row has any images. Raises Unusable."""
        beside = fields.take(*_FIELDS) or []
        beside = beside if isinstance(beside, list) else [beside]
        given = list(filter(None, self._inline)) or beside  # a part may only mark the place
        if not (given or self._inline):
            return prompt
        if prompt.chat:
            raise Unusable("a conversation with both images and tools")
        turns = [("user", prompt.content)] if isinstance(prompt.content, str) else prompt.content
        turns = [(role, text if self._inline else _TAG.sub(_MARK, text)) for role, text in turns]
        if not any(_MARK in text for _, text in turns):
            first = [role for role, _ in turns].index("user")
            turns[first] = "user", _MARK * len(given) + turns[first][1]
        if sum(text.count(_MARK) for _, text in turns) != len(given):
            raise Unusable("more or fewer images than its text has places for")
        sources = [self._source(each) for each in given]
        messages = [{"role": role, "content": _parts(text, sources)} for role, text in turns]
        return prompt._replace(image_chat=json.dumps(messages))

    def _message(self, turn: Any) -> Any:
        if not (isinstance(turn, dict) and isinstance(parts := turn.get("content"), list)):
            return turn
        return turn | {"content": [self._part(part) for part in parts]}

    def _part(self, part: Any) -> Any:
        if not is_image(part):
            return part
        names = ("image_url", "image", "url", "path")
        self._inline.append(next(filter(None, map(part.get, names)), None))
        return {"type": "text", "text": _MARK}

    def _source(self, given: Any) -> str:
        match given:
            case {"bytes": bytes(data)} | bytes(data):  # as a Parquet file of the hub has it
                return f"data:;base64,{base64.b64encode(data).decode()}"
            case {"url": str(text)} | {"path": str(text)} | str(text):
                if re.match(r"https?://", text := text.strip(), re.I):
                    raise Unusable("an image at a URL, which abreast does not fetch")
                if text.startswith("data:"):
                    return text
                return str((self._folder / user_path(text.removeprefix("file://"))).absolute())
        raise Unusable("an image that is neither a file's name nor a data URL")


def _parts(text: str, sources: list[str]) -> list[dict[str, str]]:
    """Each mark takes the first of the sources that are left."""
    pieces = filter(None, re.split(f"({_MARK})", text))
    return [
        {"type": "image", "source": sources.pop(0)}
        if each == _MARK
        else {"type": "text", "text": each}
        for each in pieces
    ]


def check_images(image_chat: str) -> None:
    """Raises Unusable unless each of its images can be read."""
    from PIL import Image

    for source in sources_of(image_chat):
        try:
            opened(source)
        except FileNotFoundError:
            raise Unusable("an image's file does not exist") from None
        except Image.DecompressionBombError:
            raise Unusable("an image has too many pixels") from None
        except (OSError, ValueError, SyntaxError):
            raise Unusable("an image cannot be read") from None
