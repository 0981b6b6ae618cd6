import types
from functools import cache
from pathlib import Path

import psutil
import pytest

from abreast.errors import MeasurementFailed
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


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """Two GPUs, of which another process holds the second."""
    (program := tmp_path / "nvidia-smi").write_text(
        '#!/bin/sh\necho "$1" >> calls\n[ -e broken ] && exit 9\n'
        'case "$1" in *apps*) echo GPU-b;; *) echo GPU-a; echo GPU-b;; esac\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(machine, "_DEVICES", tmp_path)
    monkeypatch.setattr(machine, "_cached_answer", cache(machine._answer))


@pytest.mark.usefixtures("nvidia_smi")
@pytest.mark.parametrize(("visible", "others"), [("0", 0), ("1", 1), ("GPU-a", 0), ("0,GPU-b", 1)])
def test_only_a_process_on_a_gpu_of_ours_is_in_the_way(monkeypatch, visible, others):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [machine._others_on_our_gpus() for _ in range(2)] == [others] * 2
    assert Path("calls").read_text().count("--query-gpu") == 1


@pytest.mark.usefixtures("nvidia_smi")
def test_a_driver_that_fails_beside_a_gpu_is_not_taken_for_no_gpu(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    Path("broken").touch()
    assert machine.nvidia_smi("--query-compute-apps=pid") == []
    Path("nvidia0").touch()
    with pytest.raises(MeasurementFailed, match="has a GPU, but nvidia-smi fails"):
        machine.nvidia_smi("--query-gpu=name")
