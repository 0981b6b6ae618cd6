"""The gate on changes to the tool and reasoning parsers of a real vLLM."""

from pathlib import Path

import pytest

from abreast.gate.budget import TimeLimit
from abreast.gate.change import change_of
from abreast.gate.decision import decide
from abreast.gate.parsers import check_parsers
from abreast.gate.sides import open_comparison
from abreast.recording.invocation import Invocation
from abreast.recording.recording import Recording
from scripts import assert_it_shows, first_script
from support import invoke, repeat, stored

HERMES = "tool_parsers/hermes_tool_parser.py"
NO_HOLDING_BACK = "len(current_text) - overlap_length", "len(current_text)"
HARMLESS = "        super().__init__(", "        _ = 1\n        super().__init__("
NEW_PARSER = """
import regex
from vllm.tool_parsers.hermes_tool_parser import Hermes2ProToolParser

class Acme(Hermes2ProToolParser):
    tool_call_start_token, tool_call_end_token = "<|acme_begin|>", "<|acme_end|>"
    tool_call_regex = regex.compile(r"<.acme_begin.>(.*?)<.acme_end.>|<.acme_begin.>(.*)", regex.S)

    def _compute_args_diff(self, index, tc_json, is_complete):
        return super()._compute_args_diff(0, tc_json, is_complete)
"""
# By parser: a file, an edit, and what is to become of the parser.
EDITS = {
    "tool=acme": ("tool_parsers/acme.py", ("", NEW_PARSER), "broken"),
    "tool=longcat": ("tool_parsers/longcat_tool_parser.py", HARMLESS, "held"),
    "tool=jamba": ("tool_parsers/jamba_tool_parser.py", HARMLESS, "excused"),
    "tool=cohere_command3": (
        "parser/cohere_command.py",
        ("        self._model_config =", "        _ = 1\n        self._model_config ="),
        "unknown",
    ),
    "tool=dots": ("tool_parsers/dots_tool_parser.py", ("import json", "import json("), "broken"),
    "tool=lfm2": (
        "tool_parsers/lfm2_tool_parser.py",
        (HARMLESS[0], f"        while tools: pass\n{HARMLESS[0]}"),
        "broken",
    ),
    "tool=qwen3_coder": (
        "parser/qwen3.py",
        ("value = value[:-1]", "value = value.strip()"),
        "broken",
    ),
    "reasoning=deepseek_r1": (
        "reasoning/deepseek_r1_reasoning_parser.py",
        ("end_index + len(self.end_token) :", "end_index + len(self.end_token) + 1 :"),
        "broken",
    ),
}


@pytest.mark.engine
@pytest.mark.thorough
def test_each_parser_is_judged_on_both_sides(vllm_clone):
    for file, edit, _ in EDITS.values():
        vllm_clone.edit(file, *edit)
    registry = "_TOOL_PARSERS_TO_REGISTER = {\n"
    vllm_clone.edit("tool_parsers/__init__.py", registry, f'{registry}"acme": ("acme", "Acme"),\n')
    terms = {"measure.timeout": "8s", "gate.fail_fast": False}
    call = Invocation("compare", "suite.toml", terms, Path("r.json"))
    with Recording("compare", call, decide) as recording:
        plan, _ = open_comparison(call, recording, TimeLimit(None))
        check_parsers(plan, change_of(plan), recording)
    owed = stored().summary.obligations
    found = {o.scenario.removeprefix("parser:"): o for o in owed if o.name == "parsing"}
    assert {name: found[name].state for name in EDITS} == {n: e[2] for n, e in EDITS.items()}
    assert "needs the package cohere_melody" in found["tool=cohere_command3"].reason
    assert "the baseline runs it, but it cannot be made (SyntaxError" in found["tool=dots"].reason
    assert "two calls" in found["tool=acme"].reason


AND_ITS_SCRIPT = pytest.mark.parametrize(
    "tries_script", [False, pytest.param(True, marks=pytest.mark.thorough)]
)


@pytest.mark.engine
@AND_ITS_SCRIPT
def test_a_marker_that_leaks_fails_at_once_with_a_command_that_repeats_it(vllm_clone, tries_script):
    vllm_clone.edit(HERMES, *NO_HOLDING_BACK)
    assert invoke("compare", "suite.toml", "--output=r.json").exit_code == 1
    result = stored()
    assert (result.coverage.run_lines, result.launches) == (1, [])
    assert "WRONG OUTPUTS: on parser:tool=" in Path("r.md").read_text()
    assert repeat(result.summary.failures[0].evidence.command).exit_code == 1
    if tries_script:
        assert_it_shows(vllm_clone, first_script(result))


@pytest.mark.engine
@AND_ITS_SCRIPT
def test_a_parser_that_scans_its_whole_text_at_each_token_is_slower(vllm_clone, tries_script):
    line = "        results: list[tuple[str, bool]] = []\n"
    vllm_clone.edit(HERMES, line, f"        sum(map(ord, text))\n{line}")
    assert invoke("compare", "suite.toml", "--output=r.json").exit_code == 1
    assert [each.name for each in stored().summary.that_are("broken")] == ["parsing-time"]
    assert "SLOWER: on parser:" in Path("r.md").read_text()
    if tries_script:
        assert_it_shows(vllm_clone, first_script(stored()), "times as long")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--target=builtin"], "has no parsers to check; pass --target vllm"),
        (["--only=parsing", "--only=logprobs"], "run with no other check"),
        (["--baseline=r.json"], "take no stored result"),
    ],
)
def test_what_the_suite_cannot_do_is_refused(words, said):
    ran = invoke("check", "parsers", *words)
    assert ran.exit_code == 2
    assert said in " ".join(ran.output.split())
