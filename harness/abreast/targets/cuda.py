"""Whether the NVIDIA driver is new enough for the CUDA that an environment was built with."""

import re
from collections.abc import Iterator
from pathlib import Path

from abreast.system import machine
from abreast.targets.overlay import Base
from abreast.targets.syntax import Target

_LEAST_DRIVERS = {11: 450, 12: 525, 13: 580}  # by major version, from CUDA's release notes
_HEAD = 2**23  # bytes; a binary names the libraries that it needs near its start


def driver_problems(target: Target) -> Iterator[str]:
    """Yields a sentence for the engine's wheel, or else torch's, if the driver is too old."""
    drivers = re.findall(r", (\d+)\.[\d.]+$", "\n".join(machine.gpus()), re.M)
    for package in dict.fromkeys([target.spec.package, "torch"]) if drivers else ():
        installed = Base.of(target.python, package) if package else None
        cuda = installed and _cuda_of(installed.package)
        if cuda and int(drivers[0]) < _LEAST_DRIVERS.get(cuda, 0):
            yield (
                f"The {package} of {target.text} is built for CUDA {cuda}, which needs driver "
                f"{_LEAST_DRIVERS[cuda]} or later, and this one is {drivers[0]}; update the "
                "driver, or install a wheel for an earlier CUDA."
            )
            return


def _cuda_of(package: Path) -> int | None:
    for binary in sorted([*package.glob("*.so"), *package.glob("lib/*cuda*.so")]):
        with binary.open("rb") as file:
            if needed := re.search(rb"libcudart[-\w]*\.so\.(\d+)", file.read(_HEAD)):
                return int(needed[1])
    return None
