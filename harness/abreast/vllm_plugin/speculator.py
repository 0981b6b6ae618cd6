"""Lookahead as a registered speculator of the V2 model runner, for vLLM 0.34 and later."""

from typing import Any

import torch
from torch import Tensor
from vllm.v1.worker.gpu.spec_decode.speculator import BaseSpeculator
from vllm.v1.worker.gpu.spec_decode.speculator_config import SpeculatorConfig

from abreast.engine.proposers.draft import Drafter
from abreast.vllm_plugin.lookahead import Lookahead


class LookaheadConfig(SpeculatorConfig):  # type: ignore[misc]
    speculator_class = f"{__name__}.LookaheadSpeculator"

    @classmethod
    def default_model(cls, spec: Any) -> str:
        return "lookahead"  # there is none, but vLLM wants a name


class LookaheadSpeculator(Lookahead, BaseSpeculator):  # type: ignore[misc]
    """The tries are on the host, so each step waits for its tokens to come from the device."""

    def __init__(self, vllm_config: Any, device: Any, req_states: Any) -> None:
        # If set, it gets each draft's length without padding, by request and its tokens so far.
        self.drafted: dict[tuple[str, int], int] | None = None
        super().__init__(vllm_config)
        self._device, self._states = device, req_states
        self._last = torch.arange(-self._most - 1, 0, device=device)  # the most that a step adds

    def reset(self) -> None:
        super().reset()
        self._drafters: dict[str, tuple[Drafter, int]] = {}  # each with the tokens it has seen
        if self.drafted:
            self.drafted.clear()

    def propose(
        self,
        input_batch: Any,
        attn_metadata: object,
        slot_mappings: object,
        last_hidden_states: object,
        aux_hidden_states: object,
        num_sampled: Tensor,
        *_: object,
        dummy_run: bool = False,
        **__: object,
    ) -> Tensor:
        """Returns [requests, draft tokens]. As in vLLM's n-gram drafts, the last token pads."""
        if dummy_run:
            return self._last.new_zeros(input_batch.num_reqs, self._most)
        slots, history = input_batch.idx_mapping.long(), self._states.all_token_ids.gpu
        lengths = self._states.total_len.gpu[slots]
        tails = history[slots[:, None], (lengths[:, None] + self._last).clamp(min=0)]
        rows = torch.column_stack([slots, lengths, num_sampled, tails]).tolist()
        drafts = []
        for name, (slot, length, new, *tail) in zip(input_batch.req_ids, rows, strict=True):
            draft = []
            if new:  # or it is still in its prompt
                drafter, seen = self._drafters.get(name, (None, 0))
                if drafter is None or seen != length - new:  # a preemption drops tokens in flight
                    drafter = self.proposer.open(history[slot, : length - new].tolist())
                drafter.extend(tail[-new:])
                self._drafters[name] = drafter, length
                draft = self._draft(drafter, length)
            if self.drafted is not None:
                self.drafted[name, length] = len(draft)
            drafts.append(draft + tail[-1:] * (self._most - len(draft)))
        return torch.tensor(drafts, device=self._device)

    def on_requests_finished(self, finished_req_ids: set[str]) -> None:
        for name in finished_req_ids:
            self._drafters.pop(name, None)

    def reset_state(self) -> None:
        self.reset()

    def init_cudagraph_manager(self, cudagraph_mode: object) -> None:
        """It has no graphs."""

    def capture(self) -> None:
        """It has no graphs."""
