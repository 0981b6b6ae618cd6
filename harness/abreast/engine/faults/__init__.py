"""Faults of the kinds that engines have shipped, planted in the built-in engine from outside.

`builtin,fault=NAME` plants one. They are there to show that the checks can fail.
"""

from abreast.engine.faults import attention, drawing, numerics, reporting, text
from abreast.engine.faults.planting import FAULTS, plant

__all__ = ["FAULTS", "attention", "drawing", "numerics", "plant", "reporting", "text"]
