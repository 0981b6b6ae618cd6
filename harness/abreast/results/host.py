"""The machine that a result or a calibration was measured on."""

import platform

import psutil
from pydantic import BaseModel

from abreast.system import machine


class Host(BaseModel):
    """A machine, without its name."""

    system: str = ""
    processor: str = "unknown processor"
    cores: int = 0
    memory_bytes: int = 0
    gpus: list[str] = []

    @classmethod
    def here(cls) -> "Host":
        """Describes this machine."""
        return cls(
            system=f"{platform.system()} {platform.machine()}",
            processor=machine.processor(),
            cores=machine.usable_cores(),
            memory_bytes=psutil.virtual_memory().total,
            gpus=machine.gpus(),
        )
