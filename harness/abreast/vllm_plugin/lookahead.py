"""Lookahead inside vLLM. It drafts one branch, since vLLM verifies chains."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from abreast.engine.proposers.config import SpeculativeConfig
from abreast.engine.proposers.draft import Drafter


class Lookahead:
    """What both of vLLM's interfaces share. Its options are `additional_config["lookahead"]`."""

    def __init__(self, vllm_config: Any) -> None:
        most = vllm_config.speculative_config.num_speculative_tokens
        options = (vllm_config.additional_config or {}).get("lookahead", {})
        chain = {"method": "lookahead", "decoding_mode": "one", "num_speculative_tokens": most}
        self._config = SpeculativeConfig(**{"branch_length": most} | options | chain)
        model = vllm_config.model_config
        eos = model.hf_config.eos_token_id
        self._eos_ids = frozenset([eos] if isinstance(eos, int) else eos or ())
        self._folder, self._context, self._most = Path(model.model), model.max_model_len, most
        self.reset()

    def reset(self) -> None:
        """Forgets all that it has learned."""
        self.proposer = self._config.proposer(self._folder, self._eos_ids)

    def _draft(self, drafter: Drafter, length: int) -> list[int]:
        return list(drafter.draft(self._most, max(0, self._context - length - 1)).tokens)


class LookaheadProposer(Lookahead):
    """The custom proposer of the V1 model runner, which vLLM has up to 0.33."""

    def reset(self) -> None:
        super().reset()
        self._drafters: dict[bytes, Drafter] = {}

    def propose(
        self,
        sampled_token_ids: Sequence[Sequence[int]],
        num_tokens_no_spec: Any,
        token_ids_cpu: Any,
        slot_mappings: object = None,
    ) -> list[list[int]]:
        """Returns a draft for each row. vLLM moves rows, so each is known by its tokens."""
        known, self._drafters = self._drafters, {}
        drafts: list[list[int]] = []
        for new, length, row in zip(
            sampled_token_ids, num_tokens_no_spec, token_ids_cpu, strict=False
        ):
            if not new:  # still in its prompt
                drafts.append([])
                continue
            before = row[: length - len(new)]
            drafter = known.pop(before.tobytes(), None) or self.proposer.open(before.tolist())
            drafter.extend(new)
            self._drafters[row[:length].tobytes()] = drafter
            drafts.append(self._draft(drafter, int(length)))
        return drafts

    def load_model(self, *_: object, **__: object) -> None:
        """There is none."""
