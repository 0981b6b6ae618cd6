"""What on this machine would spoil a measurement. Each warning gives the figure and the fix."""

import os
from collections.abc import Iterator
from pathlib import Path

import psutil

from abreast.system import machine

_GIB = 2**30


def interference(watch_s: float = 0.5) -> list[str]:
    """Watches the machine for `watch_s` seconds, and returns a warning for each problem."""
    return [*_neighbours(watch_s), *_processor(), *_memory()]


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
    if users := machine.nvidia_smi("--query-compute-apps=pid"):
        yield (
            f"{len(users)} other process(es) hold a GPU; stop them, or pick a free one with "
            "CUDA_VISIBLE_DEVICES."
        )


def _processor() -> Iterator[str]:
    cores = machine.usable_cores()
    threads = os.environ.get("OMP_NUM_THREADS", "")
    if threads.isdigit() and int(threads) > cores:
        yield f"OMP_NUM_THREADS={threads} is more than the {cores} usable cores; unset it."
    if (quota := machine.cpu_quota()) and quota < (os.cpu_count() or 1):
        yield (
            f"The container has a CPU quota of {quota:g} cores, and is frozen whenever it uses "
            "more; give it whole cores (--cpuset-cpus) instead."
        )
    policy = Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")
    if (governor := machine.read_system_file(policy)) not in ("", "performance"):
        yield (
            f"The processor's clock follows the load (governor {governor}); "
            "steady it with `cpupower frequency-set -g performance`."
        )


def _memory() -> Iterator[str]:
    if (free := machine.available_memory()) < 4 * _GIB:
        yield (
            f"Only {free / _GIB:.1f} GiB of memory is free, and all targets are loaded at once; "
            "close other programs, or try --model tiny."
        )
