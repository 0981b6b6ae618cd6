"""A request as a server is sent it: its endpoint and its body."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import orjson

from ..engine import Request
from ..images import as_openai
from ..kinds.parts import of_servers
from . import logged
from .completions import Tokens
from .dialects import Dialect, Fields
from .prompts import conversation, salted


@dataclass(frozen=True)
class Bodies:
    """How one server is asked."""

    settings: Mapping[str, Any]  # its `model`, `endpoint` and `prompts`, and any `body`
    dialect: Dialect
    tokens: Tokens
    listed: Collection[str] = ()  # the models that it has
    is_named: bool = False  # the user has said which of them is meant

    def path(self, request: Request) -> str:
        """Returns its endpoint, as `Address.url` takes it."""
        if request.logged:
            return request.logged.path
        if request.payload:
            return of_servers(request.payload.kind).path_of(request.payload)
        return logged.CHAT if self._is_chat(request) else logged.COMPLETIONS

    def of(
        self, requests: Sequence[Request], salt: int, marks: int | None = None
    ) -> Callable[[Request], bytes]:
        """Makes them now, off the clock, except a trace's, which would not all fit in memory.

        With a salt in `marks`, the prompts begin otherwise, for a server that takes no cache salt.
        """
        prompts = [request.spans or request.prompt for request in requests]
        prompts = prompts if marks is None else salted(prompts, marks)
        by_id = {request.id: prompt for request, prompt in zip(requests, prompts, strict=True)}
        alias = self._alias(requests)

        def made(request: Request) -> bytes:
            own = replace(request, prompt=list(by_id[request.id]), spans=None)
            body = self._body(own, alias, salt, marks)
            return orjson.dumps(body) if request.spans else json.dumps(body).encode()

        ready = {r.id: made(r) for r in requests if not r.spans or r is requests[0]}
        return lambda request: ready.get(request.id) or made(request)

    def _is_chat(self, request: Request) -> bool:
        asks = request.messages or request.chat_messages or request.tool or request.chat
        return bool(self.settings["endpoint"] == "chat" or asks or request.image_chat)

    def _alias(self, requests: Sequence[Request]) -> str | None:
        """Returns the name by which a log knows the model that is served, if that is plain."""
        own = (json.loads(r.logged.body) for r in requests if r.logged and not r.lora)
        names = {str(body["model"]) for body in own if "model" in body}
        is_ours = self.dialect.knows_its_models or self.is_named
        unlisted = names.difference(self.listed)
        is_plain = len(unlisted) == 1 and self.settings["model"] not in names
        return unlisted.pop() if is_ours and is_plain else None

    def _body(self, request: Request, alias: str | None, salt: int, marks: int | None) -> Fields:
        if request.logged:
            ours = self.dialect.fields(request, request.logged.path == logged.CHAT, salt)
            own = logged.body_of(request, ours, marks)
            if request.is_salted:
                logged.salt_images(own, salt)
            if request.lora or own.get("model") == alias:
                own.pop("model", None)
        elif payload := request.payload:
            own = of_servers(payload.kind).fields_of(payload, self.dialect.name, salt)
        else:
            own = self._to_generate(request, salt)
        model = {"model": request.lora or self.settings["model"]}
        typed = self.settings.get("body", {})
        return {k: v for k, v in (model | own | typed).items() if typed.get(k) != "omit"}

    def _to_generate(self, request: Request, salt: int) -> Fields:
        chat = self._is_chat(request)
        body = self.dialect.fields(request, chat, salt)
        if request.chat:
            body |= json.loads(request.chat)
        elif request.image_chat:
            body["messages"] = as_openai(request.image_chat, salt)
        elif chat:
            text = self.tokens.text(request.prompt)
            turns = request.messages or conversation(text, request.chat_messages)
            body["messages"] = [{"role": role, "content": content} for role, content in turns]
        else:
            as_text = self.settings["prompts"] == "text"
            body["prompt"] = self.tokens.text(request.prompt) if as_text else request.prompt
        return body
