"""`--devices`: a set of GPUs or cores for each side, so that both can run at once."""

import os
from collections.abc import Sequence
from dataclasses import replace

from abreast.errors import BadInput
from abreast.system import machine
from abreast.targets.handle import Start
from abreast.targets.syntax import Target

_CORES = "cpu:"


def check_devices(devices: str, targets: Sequence[Target]) -> None:
    """Raises BadInput unless they are here, and make two equal sets that these targets can use."""
    numbers, on_cpu = _numbers(devices), devices.startswith(_CORES)
    here = os.sched_getaffinity(0) if on_cpu else range(len(machine.gpus()))
    if missing := set(numbers) - set(here):
        hint = "" if on_cpu or here else f", and cores are written like {_CORES}0-7"
        raise BadInput(
            f"--devices names the {'core' if on_cpu else 'GPU'} {min(missing)}, which is not "
            f"here{hint}; name others."
        )
    if len(numbers) % 2 or len(set(numbers)) < len(numbers):
        raise BadInput("--devices is cut into two halves; name an even number, each once.")
    for target in targets:
        if target.is_remote:
            raise BadInput(f"abreast does not start {target.text}; leave out --devices.")


def on_half(start: Start, devices: str, half: int) -> Start:
    """Returns a start that is kept to the first or the second half of the devices."""
    numbers = _numbers(devices)
    own = numbers[half * len(numbers) // 2 :][: len(numbers) // 2]
    if devices.startswith(_CORES):
        return start._replace(limits=replace(start.limits, cores=tuple(own)))
    visible = {"env.CUDA_VISIBLE_DEVICES": ",".join(map(str, own))}
    return start._replace(
        options={**start.options, **visible, "env.CUDA_DEVICE_ORDER": "PCI_BUS_ID"},  # nvidia-smi's
        setup=replace(start.setup, engines_loaded=1),
    )


def _numbers(devices: str) -> list[int]:
    ranges = (part.split("-") for part in devices.removeprefix(_CORES).split(","))
    return [number for ends in ranges for number in range(int(ends[0]), int(ends[-1]) + 1)]
