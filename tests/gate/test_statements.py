"""Which statements differ between two files, held to what Python's own tracer then sees."""

import cProfile
import pstats
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.gate.change import between, with_callers
from abreast.gate.references import undefined
from abreast.gate.selection import select
from abreast.gate.statements import changed_statements
from abreast.results.survey import Trace
from abreast.worker.tracing import LineTracer

SOURCE = '''\
"""A module."""
import math

LIMIT = 3


def sample(logits, top_k=0):
    """Chooses."""
    if top_k:
        logits = sorted(
            logits,
            reverse=False,
        )
        logits = logits[-top_k:]
    return max(logits)


def penalise(logits):
    total: float
    return [logit / 2 for logit in logits]


def jit(function):
    return lambda: None


@jit
def kernel():
    return 1


def unused():
    return 2


def half(logit):
    return logit * 0.5


def halves(logits):
    return [half(logit) for logit in logits]


@jit
def fused(logits):
    return halves(logits)


def draft(logits):
    return fused()


def scale(logit):
    return logit * 4


scaled = jit(scale)
'''
CASES = {
    "greedy": lambda module: module["sample"]([1, 2]),
    "top-k": lambda module: module["sample"]([1, 2], 1),
    "penalties": lambda module: module["penalise"]([1, 2]),
    "drafts": lambda module: module["draft"]([1, 2]),
}


def traced(sources, case):
    at_start, in_trial, before = {}, {}, sys.gettrace()
    for path, source in sources.items():
        tracer, module = LineTracer([path]), {}
        try:
            exec(compile(source, path, "exec"), module)
            at_start |= tracer.take()["lines"]
            case(module)
            in_trial |= tracer.take()["lines"]
        finally:
            sys.settrace(before)
    return Trace(*({path: set(lines) for path, lines in t.items()} for t in (at_start, in_trial)))


def selection(old, new, is_whole=True):
    assert SOURCE.count(old) == 1
    sources = {"old/a.py": SOURCE, "new/a.py": SOURCE.replace(old, new)}
    for path, source in sources.items():
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(source)
    change = with_callers(between(Path("old"), Path("new")))
    traces = {n: traced(sources, case)._replace(is_whole=is_whole) for n, case in CASES.items()}
    return select(change, traces)


@pytest.fixture(autouse=True)
def _other_threads_stay_untraced(monkeypatch):
    monkeypatch.setattr("threading.settrace", lambda _: None)


@pytest.mark.parametrize(
    ("old", "new", "timed"),
    [
        ("reverse=False", "reverse=not True", {"top-k"}),
        ("        logits = logits[-top_k:]\n", "", {"top-k"}),
        ("        logits = logits[-top_k:]", "    logits = logits[-top_k:]", {"greedy", "top-k"}),
        ("if top_k:", "if top_k > 0:", {"greedy", "top-k"}),
        ("top_k=0", "top_k=None", {"greedy", "top-k"}),
        ("logit / 2", "logit / 3", {"penalties"}),
        ("total: float", "total: int", {"penalties"}),
        ("top_k=0", "top_k=int(0)", set(CASES)),
        ("LIMIT = 3", "LIMIT = 4", set(CASES)),
        ("import math", "from os import path as math", set(CASES)),
        ("def unused", "@jit\ndef unused", set(CASES)),
        ("return 1", "return 0", set(CASES)),
        ("import math", "import math\nimport time", set()),
        ("def unused", "def helper():\n    return 3\n\n\ndef unused", set()),
        ("return 2", "return 3", set()),
        ("return halves(logits)", "return halves(logits[:])", {"drafts"}),
        ("logit * 0.5", "logit * 0.25", {"drafts"}),
        ("logit * 4", "logit * 8", set(CASES)),
    ],
)
def test_a_change_touches_the_cases_that_run_it(old, new, timed):
    assert selection(old, new).timed == timed


def test_only_the_lines_whose_text_changed_are_counted():
    found = selection("reverse=False,", "# why\n            reverse=not True,").coverage()
    assert (found.changed_lines, found.run_lines, found.not_run) == (1, 1, [])


@pytest.mark.parametrize(
    ("old", "new", "lines", "removed"),
    [
        ("return 2", "x = 3\n    return x", [33, 34], False),
        ("def unused():\n    return 2", "", [32, 33], True),
    ],
)
def test_lines_that_nothing_runs_are_named(old, new, lines, removed):
    [missed] = selection(old, new).coverage().not_run
    assert (missed.file, missed.lines, missed.removed) == ("new/a.py", lines, removed)


def test_a_compiled_function_counts_as_run_only_where_a_trial_calls_it():
    assert selection("logit * 0.5", "logit * 0.25").coverage().run_lines == 1
    assert selection("return 1", "return 0").coverage().run_lines == 0


@pytest.mark.parametrize(
    ("old", "new", "uses"),
    [
        ("import os\ndef f(): return os.sep", "def f(): return os.sep", [(1, "os")]),
        (
            "def a(): ...\nclass C:\n  b = [a for _ in ()]",
            "def z(): ...\nclass C:\n  b = [a for _ in ()]",
            [(3, "a")],
        ),
        ("import os\ndef f(): return os.sep", "def f():\n  import os\n  return os.sep", []),
        ("from math import pow\npow(1, 2)", "pow(1, 2)", []),
        ("from os import sep\nsep", "from os import *\nsep", []),
        ("A = 1\nclass C:\n  B = A", "class C:\n  A = 1\n  B = A", []),
        ("import os\ndef f(a: 'os.PathLike'): ...", "def f(a: 'os.PathLike'): ...", []),
        ("def f(): return injected", "def f(): return injected + 1", []),
    ],
)
def test_a_name_that_is_gone_and_still_used_is_found(old, new, uses):
    assert undefined(old.encode(), new.encode()) == uses


def test_a_swap_of_two_statements_counts_as_a_change():
    old, new = b"a = 1\nb = 2\n", b"b = 2\na = 1\n"
    assert any(each.lines for side in changed_statements(old, new) for each in side)


def test_a_branch_that_no_case_takes_gets_the_checks_of_those_that_enter_its_function():
    found = selection("    return max(logits)", "    return max(logits)\n    print()")
    assert (found.timed, found.checked) == (set(), {"greedy", "top-k"})


def test_what_a_trace_could_have_missed_touches_every_case():
    assert selection("return 2", "return 3", is_whole=False).timed == set(CASES)
    assert selection("logit / 2", "logit / 3", is_whole=False).timed == {"penalties"}


@given(st.lists(st.tuples(st.integers(0, 33), st.sampled_from(["", "# a comment", "   "]))))
def test_comments_docstrings_and_layout_are_no_difference(insertions):
    lines = SOURCE.replace("Chooses.", "Picks.").replace("2 for", "2  for").splitlines()
    for place, line in insertions:
        lines.insert(place, line)
    assert changed_statements(SOURCE.encode(), "\r\n".join(lines).encode()) == ([], [])


def test_every_kind_of_block_is_read():
    source = textwrap.dedent("""\
        async def f(x):
            try:
                async with x as y:
                    match y:
                        case [a] if a: return 1
            except OSError:
                return 1
            else:
                while x: return 1
            finally:
                class C: z = lambda: 1
        """)
    _, added = changed_statements(source.encode(), source.replace("1", "2").encode())
    assert [list(each.lines) for each in added] == [[5], [7], [9], [11]]


def test_the_work_of_a_diff_grows_in_proportion_to_its_size():
    def calls(count):
        for side in ("old", "new"):
            Path(side).mkdir(exist_ok=True)
            functions = (
                f"def f{n}(x):\n    y = x + {n}\n    return y, {side!r}\n" for n in range(count)
            )
            Path(side, "a.py").write_text("".join(functions))
        with cProfile.Profile() as profile:
            change = with_callers(between(Path("old"), Path("new")))
        assert len(change.statements) == 2 * count
        return pstats.Stats(profile).total_calls

    assert calls(400) < 2.1 * calls(200)


def test_what_a_warm_up_calls_has_not_run_unless_it_is_an_import():
    sources = {
        "sampler.py": "def penalise():\n    return 1\n\ndef load():\n    return 2\n",
        "late.py": "def size():\n    return 3\n\nSIZE = size()\n",
        "start.py": "def warm_up():\n    penalise()\n    exec(late, {})\n    penalise()\n",
    }
    codes = {path: compile(source, path, "exec") for path, source in sources.items()}
    names, before = {"late": codes["late.py"]}, sys.gettrace()
    exec(codes["sampler.py"], names)
    exec(codes["start.py"], names)
    tracer = LineTracer(list(sources), warm_ups=["warm_up"])
    try:
        names["warm_up"]()
        names["load"]()
        at_start = tracer.take()["lines"]
        names["penalise"]()
    finally:
        sys.settrace(before)
    assert at_start == {"sampler.py": [5], "late.py": [1, 2, 4], "start.py": [2, 3, 4]}
    assert tracer.take()["lines"] == {"sampler.py": [2]}
