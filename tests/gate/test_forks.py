"""Engines start in forks of a process that has imported them."""

import threading
from pathlib import Path

import pytest

from abreast.worker import forking
from support import is_alive, journal, stored
from toy_engine import PENALTY, gate, states

JOURNAL = "--set=options.all.journal=journal"
NOTED = "open('imports', 'a').write('.')\ntime.sleep(0.2)\n\n\nclass Toy"


@pytest.fixture
def toy(toy):
    toy.edit("__init__.py", "class Toy", NOTED)
    toy.commit()
    Path("toy.toml").write_text("gate.remember = false\n" + Path("toy.toml").read_text())  # no map
    return toy


def imports():
    return len(Path("imports").read_text())


def test_a_change_inside_a_feature_takes_one_import_a_side_and_a_process_for_each_start(toy):
    toy.edit("__init__.py", PENALTY, "1_000_001")
    done = gate(JOURNAL, '--set=scenarios.penalties.checks.only=["penalties"]')
    pids = [entry["pid"] for entry in journal("start")]
    assert (done.exit_code, imports()) == (0, 2)
    assert len(set(pids)) == len(pids) > 6
    assert not any(map(is_alive, pids))
    assert min(launch.startup_s for launch in stored().launches) > 0.2
    assert len({entry["variables"]["PYTHONHASHSEED"] for entry in journal("start")}) == 1


@pytest.mark.parametrize(
    ("old", "new", "flags", "untimed"),
    [
        ("10_000_000", "10_000_001", (), 0),  # the survey's import serves the first launch
        ("= 1000\n", "= 10**3\n", ["--scenario=penalties"], 2),
    ],
    ids=["a narrow margin", "a change of the start"],
)
def test_otherwise_each_launch_that_is_timed_has_an_import_of_its_own(
    toy, old, new, flags, untimed
):
    toy.edit("__init__.py", old, new)
    assert gate(*flags).exit_code == 0
    launches = max(block.index for block in stored().blocks) + 1
    assert (launches > 1, imports()) == (True, untimed + 2 * launches)


def test_a_crash_costs_one_fork(toy):
    toy.edit("__init__.py", "self.elapsed_ns += 1_000_000", "__import__('os')._exit(7)")
    done = gate()
    assert (done.exit_code, imports()) == (1, 2)
    assert "exit code 7" in done.stdout
    assert states()["penalties", "runs"] == "broken"


def test_a_side_that_starts_a_thread_as_it_is_imported_is_not_forked_nor_is_the_other(toy):
    thread = "__import__('threading').Thread(target=time.sleep, args=[9], daemon=True).start()"
    toy.edit("__init__.py", "class Toy", f"{thread}\n\n\nclass Toy")
    assert gate(JOURNAL, "--scenario=penalties").exit_code == 0
    assert imports() == len(journal("start"))


def test_no_fork_is_made_once_cuda_has_been_touched(monkeypatch):
    monkeypatch.setattr(threading, "active_count", lambda: 1)
    torch = pytest.importorskip("torch")
    assert forking.is_safe()
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    assert not forking.is_safe()


@pytest.mark.parametrize("freezes", ["", "as it starts", "on import"])
def test_trials_collect_among_the_imports_unless_the_engine_itself_has_frozen_them(toy, freezes):
    on_import, at_start = (
        "gc.freeze()" if word in freezes else "" for word in ("import", "starts")
    )
    seen = "self.note('seen', at=at, imports=any(each is Toy for each in gc.get_objects()))"
    toy.edit("__init__.py", "import time", "import gc\nimport time")
    toy.edit(
        "__init__.py", "self.kv_cap", f"self.look('start')\n        {at_start}\n        self.kv_cap"
    )
    toy.edit("__init__.py", "self.request = ", "self.look('trial')\n        self.request = ")
    toy.edit(
        "__init__.py",
        "return None",
        f"return None\n\n    def look(self, at):\n        {seen}\n{on_import}",
    )
    toy.commit()
    toy.edit("__init__.py", PENALTY, "1_000_001")
    assert gate(JOURNAL).exit_code == 0
    found = {(entry["at"], entry["imports"]) for entry in journal("seen")}
    assert found == {("start", False), ("trial", not freezes)}
