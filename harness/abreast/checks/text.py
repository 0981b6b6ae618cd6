"""Checks at the engine's two ends: ids become text, and a conversation becomes ids."""

import unicodedata
from collections.abc import Iterator
from datetime import date

from abreast.checks.outcome import Outcome, Violation, failed
from abreast.checks.rules import HALF_A_CHARACTER
from abreast.checks.under_test import EngineUnderTest
from abreast.errors import Unsupported
from abreast.model.tokenizer import UNFINISHED, ChatRejected, Tokenizer
from abreast.results.findings import Answer, Probe, paired
from abreast.results.records import first_difference

_WORDS = (
    *(" Größe año", " νερό", " вода", " ماء", " מים", " पानी", " น้ำ", "水鑫", "みず", " 물결"),
    *("🙂", "👩‍🚀", " 🇧🇷", " 𝔘𝔫", " it 's , ok ."),  # noqa: RUF001
)
_CHARACTERS = "ǆԱअ鑫🦩"  # of two to four bytes, and too rare for a token of their own
_OUTPUT, _LONGEST = 16, 48
_EAGER = 0.02  # a repetition penalty under which any model says only the tokens of its prompt
_CONVERSATIONS = (
    (("user", "Name a river."),),
    (("system", "Answer briefly."), ("user", " Wie groß ist 水? 🙂\n")),
    (("user", "Hello."), ("assistant", "Hello!\n\nWhat now?"), ("user", "Add 2 and 3.")),
)


def text_probes(engine: EngineUnderTest) -> list[Probe]:
    """Returns prompts that repeat themselves, which a trained model continues, and eager ones."""
    if not engine.judge.vocabulary.has_text:
        raise Unsupported("the model has no tokenizer")
    tokenizer, make = engine.judge.vocabulary.tokenizer, engine.prompts("text").probe
    words, characters = (
        [tuple(tokenizer.encode(each, special_tokens=False)) for each in texts]
        for texts in (_WORDS, _CHARACTERS)
    )
    special = tuple(sorted(tokenizer.special_ids())[:3])
    probes = [make((word * 4)[-_LONGEST:], _OUTPUT) for word in words]
    eager = [*characters, *(character + special for character in characters[:2])]
    probes += [make(each, 2 * _OUTPUT, repetition_penalty=_EAGER) for each in eager]
    probes += [make((special + words[1]) * 4, _OUTPUT)]
    probes += [make((each * 5)[:-1], _OUTPUT) for each in characters[2:] if each[1:]]
    return probes + [probe.but(streamed=False) for probe in probes[::3]]


def text(engine: EngineUnderTest, probes: list[Probe]) -> Outcome:
    """Passes only if some output had a character that spans tokens."""
    answers = engine.generate(probes)
    if breach := engine.breach(probes, answers, {"once", "vocabulary", "text", HALF_A_CHARACTER}):
        return breach
    tokenizer = engine.judge.vocabulary.tokenizer
    pairs = [
        (probe, answer) for probe, answer in paired(probes, answers) if answer.text is not None
    ]
    if not pairs:
        return Outcome("skipped", f"{engine.target.engine} gives ids, and no text")
    spanning = sum(_spans_tokens(tokenizer, answer) for _, answer in pairs)
    if not spanning:
        return Outcome("skipped", "the model wrote no character that spans tokens")
    special = sum(not tokenizer.special_ids().isdisjoint(a.token_ids) for _, a in pairs)
    cut = sum(tokenizer.decode(probe.prompt).endswith(UNFINISHED) for probe, _ in pairs)
    scripts = sorted({script for _, answer in pairs for script in _scripts(answer.text or "")})
    both = "" if all(probe.streamed for probe in probes) else ", streamed and final,"
    return Outcome(
        "passed",
        f"{len(pairs)} texts{both} are the decoding of their ids: {spanning} with characters that "
        f"span tokens, {special} with special tokens, and {cut} after a prompt that ends inside a "
        f"character ({', '.join(scripts)})",
    )


def _spans_tokens(tokenizer: Tokenizer, answer: Answer) -> bool:
    apart = "".join(tokenizer.decode([token]) for token in answer.token_ids)
    return apart.count(UNFINISHED) > tokenizer.decode(answer.token_ids).count(UNFINISHED)


def _scripts(text: str) -> Iterator[str]:
    for character in text.replace(UNFINISHED, ""):
        if character.isalpha():
            yield unicodedata.name(character, "other").split()[0].lower()
        elif unicodedata.category(character) == "So":
            yield "emoji"


def chat_probes(engine: EngineUnderTest) -> list[Probe]:
    """Returns the conversations that the model's template takes."""
    vocabulary, make = engine.judge.vocabulary, engine.prompts("chat").probe
    if not (vocabulary.has_text and vocabulary.tokenizer.has_template):
        raise Unsupported("the model has no chat template")
    ids = {messages: _expected(engine, messages) for messages in _CONVERSATIONS}
    probes = [make(prompt, 1, messages=messages) for messages, prompt in ids.items() if prompt]
    if not (fitting := [probe for probe in probes if len(probe.prompt) < engine.reach - 1]):
        raise Unsupported("the model's template takes none of the conversations")
    return fitting


def chat_template(engine: EngineUnderTest, probes: list[Probe]) -> Outcome:
    """Passes if each conversation became the template's ids, or as many where none are told."""
    answers, show = engine.generate(probes), engine.judge.vocabulary.show
    if breach := engine.breach(probes, answers, {"once"}):
        return breach
    wrong = []
    for request, (probe, [answer]) in enumerate(zip(probes, answers, strict=True)):
        expected, given = list(_expected(engine, probe.messages)), answer.prompt_token_ids
        if given is None and answer.prompt_tokens != len(expected):
            problem = (
                f"it became {answer.prompt_tokens} tokens, and the template gives {len(expected)}"
            )
            wrong.append(Violation("template", problem, request=request, way=answer.prompt_tokens))
        if given is not None and (at := first_difference(expected, given)) is not None:
            ours, theirs = (show(ids[max(0, at - 4) : at + 4]) for ids in (expected, given))
            problem = f"around token {at} its prompt is {theirs}, and the template gives {ours}"
            wrong.append(Violation("template", problem, request=request, way=tuple(given)))
    if wrong:
        return failed(*wrong)
    is_told = all(answer.prompt_token_ids for [answer] in answers)
    what = "the ids" if is_told else "as many tokens (it returns no ids) as those"
    return Outcome("passed", f"{len(probes)} conversations became {what} that the template gives")


def _expected(engine: EngineUnderTest, messages: tuple[tuple[str, str], ...]) -> tuple[int, ...]:
    try:
        tokenizer = engine.judge.vocabulary.tokenizer
        return tuple(tokenizer.encode_chat(messages, template=True, today=date.today()))
    except ChatRejected:  # some take no system message
        return ()
