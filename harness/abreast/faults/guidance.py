"""A fault that only an image model can show."""

from abreast.engine.models import guidance
from abreast.faults.planting import GUIDANCE, Patches, fault


@fault(GUIDANCE)
def guidance_swapped() -> Patches:
    yield guidance, "mix", lambda real, streams, scales: real(streams.flip(1), scales)
