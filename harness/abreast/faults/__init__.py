"""Faults of the kinds that engines have shipped, planted in the built-in engine from outside.

`builtin,fault=NAME` plants one. They are there to show that the checks can fail.
"""

from abreast.faults import attention, drawing, guidance, reporting
from abreast.faults.planting import FAULTS, plant

__all__ = ["FAULTS", "attention", "drawing", "guidance", "plant", "reporting"]
