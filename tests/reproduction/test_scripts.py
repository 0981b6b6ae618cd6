"""Scripts, as they are written. test_running.py runs them."""

import ast
import random
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.errors import Unsupported
from abreast.plan.scenarios import plan_scenarios, read_suite
from abreast.reproduction import vllm
from abreast.reproduction.regression import Regression
from abreast.targets.handle import Start
from abreast.targets.syntax import parse_targets
from abreast.worker.engine import Request, Setup

BLOCKS = st.lists(st.sampled_from([[2] * 16, [3] * 16, [4]]), min_size=1, max_size=4)
PROMPTS = st.lists(BLOCKS.map(lambda blocks: sum(blocks, [])), min_size=1, max_size=6)  # noqa: RUF017


@pytest.fixture
def case():
    return plan_scenarios(read_suite("latency", {"model": "tiny"}))[0][0]


def asking(prompt, **more):
    return Request(id=0, prompt=prompt, max_tokens=1, **more)


def written(case, requests, engine="vllm", **more):
    [target] = parse_targets([engine])
    start = Start(target, {}, None, Setup(str(case.checkpoint.folder), 0, 1, 1, 1, False, 1))
    return vllm.script(replace(Regression("A title.", case, requests), **more), start, "cpu")


def values(source):
    """Runs its constants, but for what takes vLLM."""
    for name, literal in source.literals.items():
        Path(name).write_text(literal, "utf-8")
    body = (n for n in ast.parse(source.text).body if isinstance(n, ast.Assign | ast.For))
    names = {"ast": ast, "random": random, "Path": Path, "__file__": "script.py"}
    exec(compile(ast.Module(list(body), []), "script.py", "exec"), names)
    return names


@given(PROMPTS)
def test_drawn_prompts_share_their_beginnings_as_the_real_ones_do(case, prompts):
    requests = list(map(asking, prompts))
    again = list(map(asking, values(written(case, requests, shows="time"))["PROMPTS"]))
    assert Regression("", case, again).shapes() == Regression("", case, requests).shapes()


@given(st.text(min_size=1), st.sampled_from([60, 6000]))
def test_any_text_stays_text_and_a_long_one_goes_to_a_file(case, text, length):
    request = asking([2], stop=(text, " a " * length))
    source = written(case, [request], title=text)
    assert values(source)["SETTINGS"][0][1]["stop"] == list(request.stop)
    assert len(source.text) < 6000


def test_a_private_prompt_is_in_no_script(case):
    request = asking([411, 412, 413])
    assert "412" in written(case, [request]).text
    assert "412" not in written(case, [request], is_private=True).text
    assert "412" in written(case, [request], "vllm-serve").text
    chat = replace(request, messages=(("user", "Hi"),))
    for asked, engine in ((request, "vllm-serve"), (chat, "vllm")):
        with pytest.raises(Unsupported, match="your own requests"):
            written(case, [asked], engine, is_private=True)
