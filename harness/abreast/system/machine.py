"""What this machine offers: cores, memory and GPUs, within any container's limits."""

import contextlib
import math
import os
import platform
import subprocess
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")


def read_system_file(path: str | Path) -> str:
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


def cpu_quota() -> float | None:
    """In cores."""
    quotas = (int(quota) / int(period) for quota, period in _cgroup_files("cpu.max"))
    return min(quotas, default=None)


def usable_cores() -> int:
    """Physical cores that we may use. Threads beyond that only fight each other."""
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    with contextlib.suppress(AttributeError):  # not on macOS
        cores = min(cores, len(os.sched_getaffinity(0)))
    return max(1, min(cores, math.floor(cpu_quota() or cores)))


def available_memory() -> int:
    limits = [int(fields[0]) for fields in _cgroup_files("memory.max")]
    return int(min([psutil.virtual_memory().available, *limits]))


def processor() -> str:
    for line in read_system_file("/proc/cpuinfo").splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def nvidia_smi(query: str) -> list[str]:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return []
    command = ["nvidia-smi", query, "--format=csv,noheader"]
    try:
        output = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL, timeout=20)
    except (OSError, subprocess.SubprocessError):
        return []
    return output.strip().splitlines()


def gpus() -> list[str]:
    return nvidia_smi("--query-gpu=name,memory.total,driver_version")
