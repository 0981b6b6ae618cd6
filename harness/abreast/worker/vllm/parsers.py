"""vLLM's tool and reasoning parsers, called as its chat endpoint calls them, with no model."""

import gc
import inspect
import itertools
import json
import time
import traceback
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import tokenizers
import transformers
import vllm
import xgrammar
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.parser import ParserManager
from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParserManager

from ..parsing import MARKER, Reading, Utterance

_FOLDERS = ("parser", "tool_parsers", "reasoning")
_END = "<|endoftext|>"


class Parsers:
    """Each public method is a command."""

    def names(self) -> dict[str, Any]:
        """Answers with the parsers of each kind, and the markers that their sources speak of."""
        package = Path(inspect.getfile(vllm))
        files = (f for name in _FOLDERS for f in package.with_name(name).rglob("*.py"))
        markers = {each for file in files for each in MARKER.findall(file.read_text("utf-8"))}
        return {
            "tool": ToolParserManager.list_registered(),
            "reasoning": ReasoningParserManager.list_registered(),
            "markers": sorted(markers),
        }

    def choose(
        self, tool: str | None, reasoning: str | None, tokens: list[str], tokenizer: dict[str, Any]
    ) -> dict[str, Any]:
        """Takes these for later commands. It answers how a forced call is written, or an error."""
        self._tokenizer = _tokenizer(json.dumps([tokens, tokenizer]))
        try:
            self._kind = ParserManager.get_parser(tool, reasoning, enable_auto_tools=True)
            calls = self._kind(self._tokenizer).tool_parser
        except Exception as error:
            traceback.print_exc()
            return {"error": _said(error.__cause__ or error)}
        return {"forced": "as JSON" if calls and calls.supports_required_and_named else "as usual"}

    def read(self, utterances: list[Utterance]) -> dict[str, Any]:
        """Answers with a reading of each."""
        readings = []
        for utterance in utterances:
            try:
                readings.append(self._reader(utterance)())
            except Exception as error:
                readings.append(Reading(error=_said(error)))
        return {"readings": readings}

    def time(self, utterance: Utterance) -> dict[str, Any]:
        """Answers with the processor's seconds for one reading, or None if the parser raises."""
        gc.disable()  # a collection of vLLM's own objects would outlast the reading
        try:
            read, began = self._reader(utterance), time.thread_time()
            read()
            return {"seconds": time.thread_time() - began}
        except Exception:
            return {"seconds": None}
        finally:
            gc.enable()

    def _reader(self, utterance: Utterance) -> Callable[[], Reading]:
        """All that is not the parser's own work is done here, and not in the function returned."""
        text, chunks = utterance["text"], utterance["chunks"]
        fields = {"messages": [{"role": "user", "content": ""}], "stream": chunks is not None}
        request = ChatCompletionRequest(**fields | utterance["request"])
        prompt = self._tokenizer.encode(utterance["prompt"])
        encoded = self._tokenizer(text, return_offsets_mapping=True)
        ids, starts = encoded["input_ids"], [start for start, _ in encoded["offset_mapping"]]
        end = [self._tokenizer.eos_token_id]

        def parser() -> Any:
            terms = request.chat_template_kwargs
            return self._kind(self._tokenizer, request.tools, chat_template_kwargs=terms)

        if chunks is None:
            return lambda: _whole(
                parser(), parser().adjust_request(request), prompt, text, ids + end
            )
        edges = itertools.pairwise(itertools.accumulate(chunks, initial=0))
        deltas = [
            (text[a:b], ids[bisect_left(starts, a) : bisect_left(starts, b)]) for a, b in edges
        ]
        adjusted = parser().adjust_request(request)
        return lambda: _streamed(parser(), adjusted, prompt, [*deltas, ("", end)])


def _whole(parser: Any, request: Any, prompt: list[int], text: str, ids: list[int]) -> Reading:
    if hasattr(parser, "set_prompt_token_ids"):  # from 0.32
        parser.set_prompt_token_ids(prompt)
    thought, answer, calls = parser.parse(text, request, True, model_output_token_ids=ids)
    facts = {"skip_special_tokens": request.skip_special_tokens}
    if request.tool_choice not in (None, "none", "auto"):
        facts["grammar_takes_it"] = _takes(request.structured_outputs, text)
    if reasoning := parser.reasoning_parser:  # the engine holds a grammar back until these say so
        facts["reasoning_ended_in_prompt"] = bool(reasoning.is_reasoning_end(prompt))
        facts["reasoning_ended"] = bool(reasoning.is_reasoning_end(prompt + ids))
        facts["reasoning_tokens"] = reasoning.count_reasoning_tokens(ids)
    return Reading(
        thought=(thought or "") if request.include_reasoning else "",
        answer=answer or "",
        calls=[(call.name, call.arguments) for call in calls or ()],
        facts=facts,
    )


def _takes(asked: Any, text: str) -> bool | None:
    """Returns whether the engine would let a model write this, or None if it has no grammar."""
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]))
    if asked and asked.structural_tag:
        grammar = compiler.compile_structural_tag(asked.structural_tag)
    elif asked and asked.json:
        grammar = compiler.compile_json_schema(asked.json)
    else:
        return None
    return bool(xgrammar.GrammarMatcher(grammar).accept_string(text))


def _streamed(
    parser: Any, request: Any, prompt: list[int], deltas: Sequence[tuple[str, list[int]]]
) -> Reading:
    """It joins the chunks as OpenAI's clients do."""
    thought, answer, calls = list[str](), list[str](), defaultdict[int, list[Any]](list)
    for place, (text, ids) in enumerate(deltas, 1):
        if said := parser.parse_delta(text, ids, request, prompt, finished=place == len(deltas)):
            thought.append(said.reasoning or "")
            answer.append(said.content or "")
            for part in said.tool_calls or ():
                calls[part.index].append(part)
    if sorted(calls) != list(range(len(calls))):
        return Reading(error=f"its calls have the indices {sorted(calls)}")
    given = {next((part.id for part in parts if part.id), None) for parts in calls.values()}
    if len(given - {None}) < len(calls):
        return Reading(error="its calls do not each have an id of their own")
    functions = ([part.function for part in calls[n] if part.function] for n in range(len(calls)))
    return Reading(
        thought="".join(thought),
        answer="".join(answer),
        calls=[
            ("".join(f.name or "" for f in parts), "".join(f.arguments or "" for f in parts))
            for parts in functions
        ],
    )


@cache
def _tokenizer(terms: str) -> Any:
    """Returns one with a token for each byte. `terms` has its others and its keys, as JSON."""
    tokens, keys = json.loads(terms)
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    core = tokenizers.Tokenizer(tokenizers.models.BPE({b: n for n, b in enumerate(alphabet)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    core.add_tokens(tokens)
    made = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token=_END, **keys)
    vocabulary = dict(sorted(made.get_vocab().items()))  # its own order differs by process
    made.get_vocab = lambda: vocabulary  # as the server's tokenizer keeps it
    return made


def _said(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
