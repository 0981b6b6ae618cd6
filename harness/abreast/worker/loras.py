"""LoRA adapters on a model of transformers', as PEFT applies them."""

from collections.abc import Sequence
from typing import Any

from .engine import Lora


class Adapted:
    """It adds the adapters' layers to a model, and has none of them switched on at first."""

    def __init__(self, model: Any, loras: Sequence[Lora]) -> None:
        # PEFT's own names may not have dots.
        self._keys = {lora.name: f"adapter{place}" for place, lora in enumerate(loras)}
        self._model = model
        for lora in loras:
            model.load_adapter(lora.folder, self._keys[lora.name])
        self.use(None)

    def use(self, name: str | None) -> None:
        """Makes later forward passes apply this adapter, or none."""
        if name:
            self._model.enable_adapters()
            self._model.set_adapter(self._keys[name])
        elif self._keys:
            self._model.disable_adapters()
