"""Scripts, as they are written. tests/gate/test_twins.py runs one on both sides."""

import ast
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.errors import Unsupported
from abreast.plan.scenarios import plan_scenarios, read_suite
from abreast.reproduction import vllm
from abreast.reproduction.regression import Regression
from abreast.results.findings import Probe
from abreast.targets.handle import Start
from abreast.targets.syntax import parse_targets
from abreast.worker.engine import Setup

PROMPTS = st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=6), min_size=1, max_size=6)


@pytest.fixture
def case():
    return plan_scenarios(read_suite("latency", {"model": "tiny"}))[0][0]


def written(case, probes, **more):
    [target] = parse_targets(["vllm"])
    start = Start(target, {}, None, Setup(str(case.checkpoint.folder), 0, 1, 1, 1, False, 1))
    return vllm.script(replace(Regression("A title.", case, probes), **more), start, "cpu")[0]


def values(text):
    """Runs its constants, but for what takes vLLM."""
    body = (n for n in ast.parse(text).body if isinstance(n, ast.Assign | ast.For))
    names = {"random": __import__("random"), "Path": Path, "__file__": "script.py"}
    exec(compile(ast.Module(list(body), []), "script.py", "exec"), names)
    return names


@given(PROMPTS)
def test_drawn_prompts_share_their_beginnings_as_the_real_ones_do(case, prompts):
    probes = [Probe(prompt=tuple(each), max_tokens=1) for each in prompts]
    drawn = values(written(case, probes, is_timed=True))["PROMPTS"]
    again = [Probe(prompt=tuple(each), max_tokens=1) for each in drawn]
    assert Regression("", case, again).shapes() == Regression("", case, probes).shapes()


@given(st.text(min_size=1))
def test_any_text_stays_text(case, text):
    probe = Probe(prompt=(2,), max_tokens=1, stop=(text, " a " * 60))
    assert values(written(case, [probe], title=text))["SETTINGS"][0][1]["stop"] == list(probe.stop)


def test_a_private_prompt_is_not_in_it_and_what_it_cannot_ask_is_refused(case):
    probe = Probe(prompt=(411, 412, 413), max_tokens=1)
    assert "412" in written(case, [probe])
    assert "412" not in written(case, [probe], is_private=True)
    with pytest.raises(Unsupported, match="messages"):
        written(case, [probe.but(messages=(("user", "Hi"),))])
