"""A comparison leaves a core to busy neighbours."""

import os
import subprocess
import sys

import pytest

from abreast.system import machine
from support import compare, journal

FAKE = "fake,virtual=true,journal=journal"


@pytest.fixture(autouse=True)
def _four_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("abreast.system.machine.usable_cores", lambda: 4)


def threads(monkeypatch, load, *flags, target=FAKE):
    monkeypatch.setattr("abreast.gate.spare_core.load_on_our_cores", lambda _: load)
    done = compare(target, target, ["--budget=1ms", *flags])
    [count] = {entry["variables"]["OMP_NUM_THREADS"] for entry in journal("start")}
    return count, "timed on 3 of the 4 cores" in done.stderr


@pytest.mark.parametrize(("load", "expected"), [(0.2, ("3", True)), (0.01, ("4", False))])
def test_it_does_so_unasked_and_says_so(monkeypatch, load, expected):
    assert threads(monkeypatch, load) == expected


def test_it_says_so_once_and_before_the_first_launch(monkeypatch):
    monkeypatch.setattr("abreast.gate.spare_core.load_on_our_cores", lambda _: 1)
    before, after = compare(FAKE, FAKE, ["--budget=1ms"]).stderr.split("launch 1:")
    assert [text.count("3 of the 4 cores") for text in (before, after)] == [1, 0]


def test_the_users_own_number_stands(monkeypatch):
    assert threads(monkeypatch, 1, target=f"{FAKE},env.OMP_NUM_THREADS=4") == ("4", False)
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    assert threads(monkeypatch, 1) == ("4", False)


def test_a_comparison_that_is_continued_keeps_its_number(monkeypatch):
    threads(monkeypatch, 0)
    assert threads(monkeypatch, 1, "--continue=r.json", "--budget=2ms") == ("4", False)


def test_a_neighbour_counts_only_where_it_has_no_core_of_its_own(monkeypatch):
    cores = len(os.sched_getaffinity(0))
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        loads = []
        for usable in (cores, cores - 1):
            monkeypatch.setattr(machine, "usable_cores", lambda usable=usable: usable)
            loads.append(machine.load_on_our_cores(0.2))
        neighbour.kill()
    assert loads[0] > 0.05 > loads[1]
