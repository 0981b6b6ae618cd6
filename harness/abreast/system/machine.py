"""What this machine offers, within any container's limits, and what would spoil a measurement."""

import contextlib
import math
import os
import platform
import shutil
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

from abreast.errors import MeasurementFailed, one_line

_CGROUPS, _DEVICES = Path("/sys/fs/cgroup"), Path("/dev")


def read_system_file(path: str | Path) -> str:
    """Returns a file's text, or nothing if it cannot be read."""
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""


def _cgroup_files(name: str) -> list[list[str]]:
    """A control file's fields in our group and in each one above it: all their limits apply."""
    _, _, group = read_system_file("/proc/self/cgroup").rpartition("0::/")
    folder = _CGROUPS / group
    folders = [path for path in (folder, *folder.parents) if path.is_relative_to(_CGROUPS)]
    files = (read_system_file(path / name).split() for path in folders)
    return [fields for fields in files if fields and fields[0].isdigit()]


def _cpu_quota() -> float | None:
    """In cores."""
    quotas = (int(quota) / int(period) for quota, period in _cgroup_files("cpu.max"))
    return min(quotas, default=None)


def usable_cores() -> int:
    """Returns the physical cores that we may use. More threads only fight each other."""
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    with contextlib.suppress(AttributeError):  # not on macOS
        cores = min(cores, len(os.sched_getaffinity(0)))
    return max(1, min(cores, math.floor(_cpu_quota() or cores)))


def load_on_our_cores(watch_s: float) -> float:
    """Returns how many cores' worth of work others do meanwhile, or 0 if they have their own."""
    ours = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    if len(ours) != usable_cores():
        return 0
    times = psutil.cpu_times_percent(interval=watch_s, percpu=True)
    return (
        float(sum(t.user + t.nice + t.system for core, t in enumerate(times) if core in ours)) / 100
    )


def available_memory() -> int:
    """Returns the bytes that are free, within any container's limit."""
    limits = [int(fields[0]) for fields in _cgroup_files("memory.max")]
    return int(min([psutil.virtual_memory().available, *limits]))


def processor() -> str:
    for line in read_system_file("/proc/cpuinfo").splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def nvidia_smi(query: str) -> list[str]:
    """Returns the lines of its answer, or none if no GPU is visible.

    Raises MeasurementFailed if it fails beside a GPU, which must not pass for a machine with none.
    """
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return []
    is_lasting = query.startswith("--query-gpu")  # it takes a second or so, and wakes the GPU
    return (_cached_answer if is_lasting else _answer)(query).strip().splitlines()


def _answer(query: str) -> str:
    command = ["nvidia-smi", query, "--format=csv,noheader"]
    try:
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL, timeout=60)
    except (OSError, subprocess.SubprocessError) as error:
        if not any(_DEVICES.glob("nvidia[0-9]*")):  # as in an image that is meant for one
            return ""
        raise MeasurementFailed(
            f"This machine has a GPU, but nvidia-smi fails ({one_line(error, 120)}); mend the "
            "driver, or set CUDA_VISIBLE_DEVICES= to use the processor."
        ) from None


_cached_answer = cache(_answer)


def _others_on_our_gpus() -> int:
    """Returns the number of processes that hold a GPU which CUDA_VISIBLE_DEVICES leaves us."""
    uuids, visible = nvidia_smi("--query-gpu=uuid"), os.environ.get("CUDA_VISIBLE_DEVICES", "")
    names = [name.strip() for name in visible.split(",") if name.strip()]
    ours = [u for n, u in enumerate(uuids) if str(n) in names or u.startswith(tuple(names))]
    held = nvidia_smi("--query-compute-apps=gpu_uuid")
    return sum(uuid in ours for uuid in held) if names else len(held)


def gpus() -> list[str]:
    """Returns the name, memory and driver of each NVIDIA GPU."""
    return nvidia_smi("--query-gpu=name,memory.total,driver_version")


def has(need: str) -> bool:
    """Returns whether it is known to have what an engine's spec names as a need."""
    return "CUDA" in need and bool(gpus())


_GIB = 2**30


def interference(watch_s: float = 0.5) -> list[str]:
    """Watches the machine for `watch_s` seconds, and returns a warning for each problem."""
    return [*_neighbours(watch_s), *_clock_and_cores(), *_memory()]


def _neighbours(watch_s: float) -> Iterator[str]:
    times = psutil.cpu_times_percent(interval=watch_s)
    stolen = getattr(times, "steal", 0)
    busy = times.user + times.nice + times.system
    if busy > 20:
        yield (
            f"Other processes keep the processor {busy:.0f}% busy, which slows engines unevenly; "
            "stop them before measuring."
        )
    if stolen > 5:
        yield (
            f"The hypervisor takes {stolen:.0f}% of the processor's time; expect noise, "
            "and allow more --repeats or --budget."
        )
    if users := _others_on_our_gpus():
        yield (
            f"{users} other process(es) hold a GPU; stop them, or pick a free one with "
            "CUDA_VISIBLE_DEVICES."
        )


def _clock_and_cores() -> Iterator[str]:
    cores = usable_cores()
    threads = os.environ.get("OMP_NUM_THREADS", "")
    if threads.isdigit() and int(threads) > cores:
        yield f"OMP_NUM_THREADS={threads} is more than the {cores} usable cores; unset it."
    if (quota := _cpu_quota()) and quota < (os.cpu_count() or 1):
        yield (
            f"The container has a CPU quota of {quota:g} cores, and is frozen whenever it uses "
            "more; give it whole cores (--cpuset-cpus) instead."
        )
    policy = Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")
    if (governor := read_system_file(policy)) not in ("", "performance"):
        yield (
            f"The processor's clock follows the load (governor {governor}); "
            "steady it with `cpupower frequency-set -g performance`."
        )


def _memory() -> Iterator[str]:
    if (free := available_memory()) < 4 * _GIB:
        yield (
            f"Only {free / _GIB:.1f} GiB of memory is free, and all targets are loaded at once; "
            "close other programs, or try --model tiny."
        )
