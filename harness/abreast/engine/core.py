"""The engine: requests go in, and each step schedules, runs the model, samples and stops."""

import random
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from abreast.engine.beam import BeamSearch
from abreast.engine.blocks import BlockPool
from abreast.engine.config import EngineConfig, Refused
from abreast.engine.models.checkpoint import Weights, read_shape
from abreast.engine.models.llama import Llama
from abreast.engine.models.llamagen import LlamaGen
from abreast.engine.runner import Runner
from abreast.engine.samplers import loop, vectorized
from abreast.engine.samplers.steering import spellings
from abreast.engine.scheduler import Chunk, Scheduler
from abreast.engine.sequence import Draw, SamplingParams, Sequence
from abreast.engine.speculation import Speculator, Walk
from abreast.engine.stopping import Stopper


@dataclass
class Step:
    prefill: bool
    # By request and sample. A beam's tokens are provisional until its search is over.
    new: list[tuple[int, int, list[int]]] = field(default_factory=list)
    finished: list[Sequence] = field(default_factory=list)


class Engine:
    def __init__(self, folder: Path, config: EngineConfig) -> None:
        self.config, self.shape = config, read_shape(folder)
        self.max_model_len = config.max_model_len or self.shape.context
        if self.max_model_len > self.shape.context:
            raise Refused(
                f"{self.max_model_len:,} tokens are over the {self.shape.context:,} that builtin "
                "can give this model; lower max_model_len, --input-len or --output-len"
            )
        model: Llama | LlamaGen
        if self.shape.image:
            model = LlamaGen(self.shape, Weights(folder), config)
        else:
            model = Llama(self.shape, Weights(folder), config, self.max_model_len)
        block_bytes = config.block_size * self.shape.cached_per_token * config.cache_dtype.itemsize
        blocks = config.num_gpu_blocks_override or config.kv_cache_memory_bytes // block_bytes
        self.runner = Runner(model, config, blocks)
        self.pool = BlockPool(blocks, config.block_size, config.enable_prefix_caching)
        self.counters: Counter[str] = Counter()
        self.scheduler = Scheduler(config, self.pool, self.counters)
        self.stopper = Stopper(folder)
        self._searches: dict[int, BeamSearch] = {}
        self._seeds = random.Random(config.seed)
        self._folder = folder
        self.speculator: Speculator | None = None
        self.reset()

    def add_request(self, request_id: int, prompt: list[int], params: SamplingParams) -> None:
        """Queues a request. Raises Refused if it could never be served."""
        self._check(prompt, params)
        eos_ids = frozenset() if params.ignore_eos else self.shape.eos_ids
        seed = self._seeds.getrandbits(64) if params.seed is None else params.seed
        stop_ids = eos_ids.union(params.stop_token_ids)
        seq = Sequence(request_id, params, seed, stop_ids, len(prompt), list(prompt))
        seq.held_back = stop_ids | self.shape.eos_ids  # as in vLLM, even under `ignore_eos`
        if params.bad_words:
            seq.bad_ids = tuple(spellings(params.bad_words, self.stopper.tokenizer))
        if params.beam_width:
            self._searches[request_id] = BeamSearch(seq, self.stopper)
        self.scheduler.waiting.append(seq)

    def reset(self, keep_prefix_cache: bool = False) -> None:
        """Forgets earlier runs. Call it when there is no work."""
        self.counters.clear()
        if not keep_prefix_cache:
            self.pool.forget_prefixes()
        if speculation := self.config.speculative_config:
            proposer = speculation.proposer(self._folder, self.shape.eos_ids)
            self.speculator = Speculator(proposer, self.pool, self.counters)

    def has_work(self) -> bool:
        return bool(self.scheduler.running or self.scheduler.waiting)

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def step(self) -> Step:
        """Runs one forward pass, and returns its new tokens and finished sequences."""
        chunks = self.scheduler.schedule()
        if self.speculator:
            chunks = self.speculator.with_drafts(chunks, self.config.max_num_batched_tokens)
        step = Step(prefill=any(chunk.start < chunk.seq.prompt_len for chunk in chunks))
        self.runner.copy_blocks(self.pool.copies)
        self.pool.copies.clear()
        logits = self._score_prompts(chunks, self.runner.forward(chunks))
        self.scheduler.advance(chunks)
        walks = self._walks([chunk for chunk in chunks if chunk.samples])
        self._draw(walks, logits)
        self._report([walk for walk in walks if not walk.seq.params.beam_width], step)
        for request_id in dict.fromkeys(w.seq.request_id for w in walks if w.seq.params.beam_width):
            self._advance_search(request_id, step)
        return step

    def sample(self, logits: Tensor, rows: list[Sequence]) -> list[Draw]:
        sample = loop.sample if self.config.sampler == "loop" else vectorized.sample
        return sample(logits, rows)

    def _score_prompts(self, chunks: list[Chunk], logits: Tensor) -> Tensor:
        """Takes the prompts' rows from the end of the logits, and returns the rest."""
        for seq, places in [(chunk.seq, chunk.scored) for chunk in chunks[::-1] if chunk.scored]:
            logits, own = logits[: -len(places)], logits[-len(places) :].float().log_softmax(1)
            tokens = seq.tokens[places.start + 1 : places.stop + 1]
            top = own.topk(min(seq.params.prompt_logprobs or 0, own.shape[1]))
            tops = map(tuple, map(zip, top.indices.tolist(), top.values.tolist()))
            chosen = own[range(len(tokens)), tokens].tolist()
            seq.prompt_draws[places.start : places.stop] = map(Draw, tokens, chosen, tops)
        return logits

    def _walks(self, chunks: list[Chunk]) -> list[Walk]:
        """A prompt is computed once, and forks into its `n` samples here."""
        walks, row = [], 0
        for chunk in chunks:
            seq, samples = chunk.seq, [chunk.seq]
            if seq.params.n > 1 and not seq.output_len:
                samples = [seq.fork(index) for index in range(seq.params.n)]
                self.scheduler.replace([seq], samples)
            walks += [Walk(sample, chunk, row) for sample in samples]
            row += 1 + len(chunk.draft.tokens)
        return walks

    def _draw(self, walks: list[Walk], logits: Tensor) -> None:
        """A token for every sequence, then one more for each whose draft has agreed so far."""
        while walks:
            began = time.perf_counter_ns()
            rows = [walk.row for walk in walks]
            chosen = logits if rows == list(range(len(logits))) else logits[rows]
            draws = self.sample(chosen, [walk.seq for walk in walks])
            self.counters["sampler_us"] += (time.perf_counter_ns() - began) // 1000
            going_on = []
            for walk, draw in zip(walks, draws, strict=True):
                if walk.seq.params.beam_width:
                    self._searches[walk.seq.request_id].offers[walk.seq] = draw
                else:
                    self.stopper.append(walk.seq, draw)
                    going_on += [walk] if walk.follow(draw.token) else []
            walks = going_on

    def _report(self, walks: list[Walk], step: Step) -> None:
        if self.speculator:
            self.runner.copy_slots([move for w in walks for move in self.speculator.settle(w)])
        for walk in walks:
            seq = walk.seq
            step.new.append((seq.request_id, seq.index, seq.tokens[walk.chunk.end :]))
            if seq.finish_reason:
                self.scheduler.replace([seq], [])
                step.finished.append(seq)

    def _advance_search(self, request_id: int, step: Step) -> None:
        search = self._searches[request_id]
        if search.ready:
            parents = search.beams
            search.advance()
            self.scheduler.replace(parents, search.beams)
            leading = search.beams or search.finished
            step.new += [(request_id, beam.index, beam.tokens[-1:]) for beam in leading]
            if not search.beams:
                step.finished += self._searches.pop(request_id).finished

    def _check(self, prompt: list[int], params: SamplingParams) -> None:
        length, vocabulary = len(prompt) + params.max_tokens, self.shape.vocab_size
        ids = [*prompt, *params.stop_token_ids, *params.allowed_token_ids, *dict(params.logit_bias)]
        if not prompt or params.max_tokens < 1 or min(ids) < 0 or max(ids) >= vocabulary:
            raise Refused(f"a request needs a prompt of ids below {vocabulary:,}, and an output")
        if length > self.max_model_len:
            raise Refused(
                f"a request of {length:,} tokens is over its context of "
                f"max_model_len={self.max_model_len}; raise that, or ask for fewer tokens"
            )
        if params.beam_width and (params.n > 1 or params.penalized or not params.greedy):
            raise Refused("beam search takes no n, temperature or penalty; leave them out")
        # After a preemption beams share nothing, and they all have to fit at once.
        if (needed := self.pool.blocks_for(length) * (params.beam_width or 1)) > self.pool.size:
            raise Refused(
                f"a request needs {needed:,} blocks, and the KV cache has {self.pool.size:,}; "
                "raise kv_cache_memory_bytes or num_gpu_blocks_override"
            )
