"""What a parser is given: messages that are usual, awkward, cut off or long, and their chunks."""

import json
import random
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any, NamedTuple

from abreast.parsers.formats import Call, Format, Message, type_of
from abreast.worker.parsing import Utterance

WHOLE, INSIDE_MARKERS = "whole", "cut inside its markers"
WORDS = (" red", " green", " blue", " grey")  # of long messages, in which each is one token

_PROMPT = "<|im_start|>user\nPlan my day.<|im_end|>\n<|im_start|>assistant\n"
_THOUGHT, _ANSWER = "The user wants a plan. Rain is likely.", "Take a coat, and leave at nine."
_AWKWARD = 'If a < b and x[0] = {y}, say "né 東京 🌧".\n\n    Then <b>stop</b> at C:\\temp <t'
_WEATHER: Call = "get_weather", {"city": "New York", "days": 3}
_CLOCK: Call = "read_clock", {}
_NOTE: Call = (
    "save_note",
    {"title": "007", "body": 'Say "hi" {now}, 5" }] < b\n\tat C:\\n 東京 🌧\\'},
)
_SPACED: Call = "get_weather", {"city": "  indented\n", "days": 0}
_BOOKING: Call = (
    "book_trip",
    {"price": -12.5, "paid": False, "seat": None, "stops": ["Oslo", "Rome"], "who": {"name": "Al"}},
)
_THINKING = {"enable_thinking": True, "thinking": True, "reasoning_effort": "high"}
_NOT_THINKING = {"enable_thinking": False, "thinking": False}

PLAIN_CALL, PLAIN_THOUGHT = Message(calls=[_WEATHER]), Message(_THOUGHT, _ANSWER)


@dataclass(frozen=True)
class Sample:
    """A model's output, and the request that it answers."""

    name: str
    text: str
    meant: Message | None = None  # None if nothing says how it is to be read
    request: Mapping[str, Any] = field(default_factory=dict)  # over the usual one
    prompt: str = _PROMPT
    forced: str | None = None  # it is only for parsers that have a forced call written so

    def sent(self, form: Format, chunks: list[int] | None = None) -> Utterance:
        """Returns it for a worker, to be read whole or in chunks of these lengths."""
        usual = {"chat_template_kwargs": _THINKING} | ({"tools": _tools()} if form.call else {})
        request = usual | dict(self.request)
        return Utterance(text=self.text, prompt=self.prompt, request=request, chunks=chunks)


class Long(NamedTuple):
    """A kind of message that can have any length."""

    name: str
    of_tokens: Callable[[int], Message]


def samples_in(form: Format) -> list[Sample]:
    """Returns those for a parser that reads this format."""
    thought = _THOUGHT if form.thought else None

    def sample(name: str, answer: str = "", *calls: Call, thought: str | None = thought) -> Sample:
        return Sample(name, form.written(meant := Message(thought, answer, calls)), meant)

    samples = [sample("an answer", _ANSWER), sample("an awkward answer", _AWKWARD + ".")]
    samples.append(Sample("an answer that ends like a marker", sample("", _AWKWARD).text))
    if form.call:
        samples += [
            sample("one call", "", _WEATHER),
            sample("a call with no arguments", "", _CLOCK),
            sample("two calls", "", _WEATHER, _CLOCK),
            sample("three calls, two of one function", "", _CLOCK, _WEATHER, _WEATHER),
            sample("an answer and a call", _ANSWER, _WEATHER),
            sample("arguments of each type", "", _BOOKING),
            sample("awkward text as arguments", "", _NOTE),
            sample("white space around an argument", "", _SPACED),
        ]
        samples += _irregular_calls(form, thought)
    if form.thought:
        samples += [
            sample("an awkward thought", _ANSWER, thought=_AWKWARD + "."),
            sample("an empty thought", _ANSWER, thought=""),
            sample("a thought alone"),
        ]
        samples += _irregular_thoughts(form)
    return samples


def _irregular_calls(form: Format, thought: str | None) -> Iterator[Sample]:
    before, two = form.written(Message(thought)), form.written(Message(calls=[_WEATHER, _NOTE]))
    one, unknown = (form.written(Message(calls=[c])) for c in (_WEATHER, ("unknown", {"x": 1})))
    for where, word in (("name", "_weather"), ("first call", "York"), ("second call", "now}")):
        yield Sample(f"output cut off in the {where}", before + two[: two.index(word)])
    yield Sample("a call that is never closed", before + re.sub(r"[^\w}]*\w*\W*$", "", one))
    yield Sample("text after a call", f"{before}{one} {_ANSWER}")
    yield Sample("a call that was not offered", before + unknown)
    named = {"type": "function", "function": {"name": _WEATHER[0]}}
    listed = [{"name": name, "parameters": arguments} for name, arguments in (_WEATHER, _NOTE)]
    for what, choice, plain in (("required", "required", listed), ("named", named, _WEATHER[1])):
        for how, text in (("as usual", one), ("as JSON", json.dumps(plain))):
            yield Sample(
                f"a {what} call", before + text, request={"tool_choice": choice}, forced=how
            )
    yield Sample("a call where none is wanted", before + one, request={"tool_choice": "none"})


def _irregular_thoughts(form: Format) -> Iterator[Sample]:
    text, opened = form.written(PLAIN_THOUGHT), _PROMPT + form.opening
    answer, closed = form.written(Message(answer=_ANSWER)), _PROMPT + form.written(Message(""))
    rest = text.removeprefix(form.opening)
    yield Sample("a thought that the prompt opened", rest, PLAIN_THOUGHT, prompt=opened)
    yield Sample("output cut off in the thought", text[: text.index("Rain")])
    yield Sample("an answer with no thought", answer)
    yield Sample("a second thought", text + text)
    yield Sample("a thought that is not wanted", text, request={"include_reasoning": False})
    yield Sample("a thought in an earlier turn", text, prompt=_PROMPT + text + _PROMPT)
    off = {"chat_template_kwargs": _NOT_THINKING}
    yield Sample("an answer with thinking off", answer, request=off, prompt=closed)
    if form.call:
        call = form.written(PLAIN_CALL)
        yield Sample("a call inside the thought", form.opening + _THOUGHT + call)


def long_messages(form: Format) -> list[Long]:
    """Returns the kinds that are timed."""
    thought = _THOUGHT if form.thought else None

    def words(tokens: int) -> str:
        return "".join(islice(cycle(WORDS), tokens)).strip()

    def call(tokens: int) -> Message:
        return Message(thought, calls=[(_WEATHER[0], {"city": words(tokens)})])

    kinds = [Long("answer", lambda tokens: Message(thought, words(tokens)))]
    if form.thought:
        kinds.append(Long("thought", lambda tokens: Message(words(tokens), _ANSWER)))
    if form.call:
        kinds.append(Long("argument", call))
        kinds.append(Long("list of calls", lambda n: Message(thought, "", [_WEATHER] * (n // 32))))
    return kinds


def chunkings(form: Format, text: str, seed: int) -> Iterator[tuple[str, list[int] | None]]:
    """Yields each way to give it, and the lengths of its chunks. The first is not streamed."""
    draw, tokens = random.Random(f"{seed} {text}"), form.lengths(text)

    def joined(lengths: list[int], most: int) -> list[int]:
        chunks, start = [], 0
        while start < len(lengths):
            chunks.append(sum(lengths[start : (start := start + draw.randint(1, most))]))
        return chunks

    yield WHOLE, None
    yield "token by token", tokens
    yield "letter by letter", form.lengths(text, letters=1)
    for most in (3, 6, 12):  # as after accepted drafts, or under a stream interval
        yield f"in chunks of up to {most} tokens", joined(tokens, most)
    yield "in one chunk", [len(text)]
    # A search for stop strings holds text back, though not its tokens.
    yield INSIDE_MARKERS, joined([1] * len(text), 4)


def _tools() -> list[dict[str, Any]]:
    def schema(arguments: Mapping[str, Any]) -> dict[str, Any]:
        types = {key: {"type": type_of(value)} for key, value in arguments.items()}
        return {"type": "object", "properties": types}

    functions = (
        {"name": n, "parameters": schema(a)} for n, a in (_WEATHER, _CLOCK, _NOTE, _BOOKING)
    )
    return [{"type": "function", "function": function} for function in functions]
