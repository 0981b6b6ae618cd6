"""What differs between CPU and CUDA: precision, synchronising and peak memory."""

import contextlib
import ctypes
import json
import os
import re
import resource
import sys
from pathlib import Path
from typing import Any, Protocol

from .engine import BadOption, Engine, UnknownName

GPU_SHARE = 0.9  # of all engines together; the rest is for CUDA contexts and graphs
_SELF = Path("/proc/self")
_MKL_FUNCTIONS = "acos asin atan cos erf erfc erfinv exp log log10 log2 sin sqrt tan tanh trunc"


def _cuda(device: str) -> Any:
    """torch.cuda, if the engine runs there. An engine that needs no torch never imports it."""
    torch = sys.modules.get("torch")
    return torch.cuda if torch and device.startswith("cuda") else None


def model_config(folder: str) -> dict[str, Any]:
    config = json.loads(Path(folder, "config.json").read_bytes())
    return dict(config | (config.get("text_config") or {}))


def choose_device(options: dict[str, Any]) -> str:
    """Returns the `device` option, checked, or the default. torch must be imported."""
    gpus = _cuda("cuda").device_count()
    device = str(options.get("device", "cuda" if gpus else "cpu"))
    if not (match := re.fullmatch(r"cpu|cuda(?::(\d+))?", device)):
        raise UnknownName("device", device, ("cpu", "cuda"))
    if device != "cpu" and int(match[1] or 0) >= gpus:
        raise BadOption(f"torch finds no {device} here; choose another device, or leave it out")
    return device


def choose_dtype(device: str, folder: str) -> str:
    """Returns one default for all engines, whose "auto" disagree on float32 checkpoints."""
    cuda = _cuda(device)
    if cuda is None:
        return "float32"  # most processors only emulate 16-bit arithmetic
    config = model_config(folder)
    stored = config.get("dtype") or config.get("torch_dtype")
    has_bfloat16 = cuda.get_device_capability(device)[0] >= 8
    return "bfloat16" if has_bfloat16 and stored != "float16" else "float16"


def settle_math_kernels() -> None:
    """Calls each of MKL's vector functions once on one thread, if torch is imported.

    A first call on several threads can run a kernel with errors of 1e-4 (pytorch#188792). In a
    rotary table that lasts for the whole launch, and checks would blame the engine.
    """
    if not (torch := sys.modules.get("torch")):
        return
    for name in _MKL_FUNCTIONS.split():
        for dtype in (torch.float32, torch.float64):
            getattr(torch.ones(1, dtype=dtype, device="cpu"), name)()


def cache_share(device: str, engines_loaded: int) -> int:
    """Returns the most bytes for one engine's KV cache: all together get a third."""
    if cuda := _cuda(device):
        total = cuda.get_device_properties(device).total_memory
    else:
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return int(total // (3 * engines_loaded))


def device_name(device: str) -> str | None:
    cuda = _cuda(device)
    return str(cuda.get_device_name(device)) if cuda else None


class Devices(Protocol):
    """Where an engine's work is queued and its memory is held."""

    def synchronize(self) -> None:
        """Waits until nothing is queued."""

    def reset_peak_memory(self) -> None: ...

    def peak_memory(self) -> int | None:
        """Returns the bytes on all of them together, or None if that is not known."""


class OwnDevice:
    """The one device of this process."""

    def __init__(self, name: str) -> None:
        self._name, self._cuda = name, _cuda(name)

    def synchronize(self) -> None:
        if self._cuda:
            self._cuda.synchronize(self._name)

    def reset_peak_memory(self) -> None:
        if self._cuda:
            self._cuda.reset_peak_memory_stats(self._name)

    def peak_memory(self) -> int | None:
        return int(self._cuda.max_memory_allocated(self._name)) if self._cuda else None


def devices_of(engine: Engine) -> Devices:
    """Returns the engine's own `devices`, or else the one that this process uses."""
    return getattr(engine, "devices", None) or OwnDevice(engine.device)


def reset_peak_host_memory(process: Path = _SELF) -> None:
    with contextlib.suppress(OSError):
        (process / "clear_refs").write_text("5")


def release_free_heap() -> None:
    """How much of what a start has freed glibc keeps is luck, and would count as peak memory."""
    with contextlib.suppress(AttributeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)


def high_water_mark(process: Path) -> int | None:
    """Returns the most bytes that a process has held, from its folder in /proc."""
    return status_bytes(process, "VmHWM")


def status_bytes(process: Path, name: str) -> int | None:
    """Returns one of the sizes in a process's status."""
    with contextlib.suppress(OSError):
        for line in (process / "status").read_text(errors="replace").splitlines():
            if line.startswith(f"{name}:"):
                return int(line.split()[1]) * 1024
    return None


def peak_host_memory() -> int:
    if known := high_water_mark(_SELF):
        return known
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
