"""Beam search, by the rules of transformers' `generate` with `early_stopping=False`."""

from abreast.engine.sequence import Draw, Sequence
from abreast.engine.stopping import Stopper


class BeamSearch:
    def __init__(self, prompt: Sequence, stopper: Stopper) -> None:
        self.width, self._stopper = prompt.params.beam_width, stopper
        self.beams = [prompt]
        self.finished: list[Sequence] = []  # the best first
        self.offers: dict[Sequence, Draw] = {}

    @property
    def ready(self) -> bool:
        """The scheduler may spread the beams over steps, or preempt one that has made its offer."""
        return not any(beam.pending for beam in self.beams)

    def advance(self) -> None:
        """Replaces the beams by their best continuations, or by none if the search is over."""
        candidates = self.candidates()
        self.beams, self.offers = [], {}
        for rank, (parent, draw) in enumerate(candidates):
            if len(self.beams) == self.width:
                break
            if rank >= self.width and parent.output_len + 1 == parent.params.max_tokens:
                break
            child = parent.fork(len(self.beams))
            self._stopper.append(child, draw)
            if not child.finish_reason:
                self.beams.append(child)
            elif rank < self.width:
                self.finished.append(child)
        self.finished = sorted(self.finished, key=score, reverse=True)[: self.width]
        for index, beam in enumerate(self.finished):
            beam.index = index
        full = len(self.finished) == self.width
        if self.beams and full and score(self.beams[0]) <= score(self.finished[-1]):
            self.beams = []

    def candidates(self) -> list[tuple[Sequence, Draw]]:
        """Returns the continuations of the beams, the likeliest first."""
        pairs = [
            (beam, Draw(token, logprob, self.offers[beam].top[: beam.params.logprobs or 0]))
            for beam in self.beams
            for token, logprob in self.offers[beam].top
            if token not in beam.banned
        ]
        return sorted(pairs, key=lambda pair: -pair[0].cumulative_logprob - (pair[1].logprob or 0))


def score(beam: Sequence) -> float:
    return float(beam.cumulative_logprob / beam.output_len**beam.params.length_penalty)
