"""The gate in shares. They run here, one after another; test_resume.py has a real cluster."""

import contextlib
import pickle
from pathlib import Path

import pytest

from abreast.cluster.nodes import answer_to, on_node
from abreast.errors import Interrupted
from support import stored
from toy_engine import PENALTY, gate, states, timed

CHECKED = '--set=scenarios.penalties.checks.only=["stopping"]'


class Nodes:
    def __init__(self):
        self.ran, self.before, self.lose = [], {}, set()

    def nodes(self):
        return [{}, {}]

    def run(self, todo):
        while todo:
            task = pickle.loads(pickle.dumps(todo.popleft()))
            self.before.pop(task.name, lambda: None)()
            self.ran.append(task.name)
            if task.name not in self.lose:
                yield answer_to(task, on_node(task, Path.cwd(), {}))


@pytest.fixture
def nodes(toy, monkeypatch):
    nodes = Nodes()
    for module in ("gate.shares", "cluster.cases"):
        monkeypatch.setattr(f"abreast.{module}.connected", lambda *_: contextlib.nullcontext(nodes))
    return nodes


def on_cluster(*flags):
    return gate("--ray=auto", *flags)


@pytest.mark.parametrize(
    ("old", "new", "code", "shares"),
    [
        (PENALTY, "1_000_001", 0, ["the checks", "penalties"]),
        (PENALTY, "3_000_000", 1, ["the checks", "penalties"]),
        (PENALTY, "1 // 0", 1, ["the checks"]),
        ("return None", "return 0", 4, []),
    ],
)
def test_a_cluster_answers_as_one_machine_does(toy, nodes, old, new, code, shares):
    toy.edit("__init__.py", old, new)
    alone = gate(CHECKED).exit_code, states(), timed(), stored().coverage
    assert (on_cluster(CHECKED).exit_code, states(), timed(), stored().coverage) == alone
    assert (alone[0], nodes.ran) == (code, ["the survey", *shares])


def test_a_regression_ends_the_handing_out(toy, nodes):
    toy.edit("__init__.py", "10_000_000", "20_000_000")
    assert (on_cluster().exit_code, nodes.ran) == (1, ["the survey", "decoding"])
    assert states()["penalties", "output_throughput"] == "unknown"


@pytest.mark.parametrize("share", ["the checks", "penalties"])
def test_a_share_that_never_comes_back_is_no_pass(toy, nodes, share):
    toy.edit("__init__.py", PENALTY, "1_000_001")
    nodes.lose.add(share)
    assert on_cluster(CHECKED).exit_code == 4


def test_a_node_with_other_code_in_the_same_place_is_refused(toy, toy_home, nodes):
    def spoil():
        for file in toy_home.glob("cache/**/site-packages/toy/__init__.py"):
            # No other test has this number. The cache would restore a file of another size.
            if "3_000_017" in (source := file.read_text()):
                file.write_text(source.replace("3_000_017", "3_000_018"))

    toy.edit("__init__.py", PENALTY, "3_000_017")
    nodes.before["penalties"] = spoil
    done = on_cluster()
    assert (done.exit_code, "The node of penalties has other code" in done.stderr) == (3, True)


def test_it_resumes_with_the_scenarios_that_have_not_come_back(toy, nodes):
    def interrupt():
        raise Interrupted("Interrupted.")

    toy.edit("__init__.py", "10_000_000", "10_000_001")
    nodes.before["penalties"] = interrupt
    on_cluster()
    nodes.ran.clear()
    assert (on_cluster().exit_code, nodes.ran) == (0, ["the survey", "penalties"])
    assert timed() == ["decoding", "penalties"]
    assert len(stored().skips) == len(set(map(repr, stored().skips)))


def test_trials_that_are_stored_without_their_outputs_come_back_whole(toy, nodes):
    toy.edit("__init__.py", PENALTY, "1_000_001")
    assert on_cluster("--set=gate.block=0.3s").exit_code == 0
    assert any(trial.outputs_left_out for trial in stored().trials)


@pytest.mark.parametrize(
    ("first", "flags"), [("the survey", ()), ("penalties", ()), ("default", ["--num-prompts=2"])]
)
def test_a_node_with_another_working_tree_than_ours_is_refused(toy, nodes, first, flags):
    toy.edit("__init__.py", PENALTY, "3_000_000")
    nodes.before[first] = lambda: toy.edit("__init__.py", "3_000_000", "1_000_001")
    done = on_cluster(*flags)
    assert (done.exit_code, "another working tree" in done.stderr) == (3, True)
