import types

import psutil
import pytest

from abreast.system import machine
from abreast.system.machine import interference


@pytest.fixture
def system(monkeypatch):
    """A quiet machine with eight cores, whose facts a test may change."""
    facts = {"/proc/self/cgroup": "0::/job", "user": 1, "steal": 0, "free": 2**35, "apps": []}

    def times(interval):
        return types.SimpleNamespace(user=facts["user"], nice=0, system=0, steal=facts["steal"])

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(psutil, "cpu_times_percent", times)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 8)
    monkeypatch.setattr("os.cpu_count", lambda: 8)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(
        psutil, "virtual_memory", lambda: types.SimpleNamespace(available=facts["free"])
    )
    monkeypatch.setattr(machine, "read_system_file", lambda path: facts.get(str(path), ""))
    monkeypatch.setattr(machine, "nvidia_smi", lambda query: facts["apps"])
    return facts


@pytest.mark.parametrize(
    ("fact", "value", "words"),
    [
        ("user", 60, "60% busy"),
        ("steal", 12, "takes 12%"),
        ("apps", ["4242"], "hold a GPU"),
        ("free", 2**30, "Only 1.0 GiB"),
        ("/sys/fs/cgroup/job/memory.max", str(2**31), "Only 2.0 GiB"),
        ("/sys/fs/cgroup/cpu.max", "150000 100000", "quota of 1.5 cores"),
        ("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", "powersave", "powersave"),
    ],
)
def test_each_planted_hazard_is_found(system, fact, value, words):
    assert interference() == []
    system[fact] = value
    [warning] = interference()
    assert words in warning


def test_too_many_threads_are_found(system, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    assert interference() == ["OMP_NUM_THREADS=64 is more than the 8 usable cores; unset it."]


def test_a_containers_quota_limits_the_threads(system):
    system["/sys/fs/cgroup/job/cpu.max"] = "max 100000"
    assert machine.usable_cores() == 8
    system["/sys/fs/cgroup/job/cpu.max"] = "250000 100000"
    assert machine.usable_cores() == 2
