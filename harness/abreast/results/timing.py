"""The part of a result that timing fills. A long comparison's outputs are kept within bounds."""

from dataclasses import dataclass, field

from pydantic import BaseModel, PrivateAttr, model_validator

from abreast.results.records import Block, Capacity, Launch, Profile, Trial, UsualNoise, Warmup

Round = tuple[Trial, Trial]  # the baseline's, then the candidate's

WHOLE_TRIALS = 8  # of each side in a case
_MOST_TOKENS = 3_000_000
_TOKENS_OF_AN_OUTPUT = 40  # which take as much memory as the output's own record
NO_ROOM = (
    "The outputs differ from trial to trial, and the result has no room for more of them. Those of "
    "its later trials were held to their lengths, but were neither stored nor judged."
)


@dataclass
class _TrialIndex:
    """A list of trials by case and target. It follows the list as that grows or is replaced."""

    _trials: list[Trial] | None = field(default=None, compare=False)
    _count: int = field(default=0, compare=False)
    _tokens: int = field(default=0, compare=False)
    _by_side: dict[tuple[str, str], list[Trial]] = field(default_factory=dict, compare=False)

    def of(self, trials: list[Trial], case: str, target: str) -> list[Trial]:
        """Returns those of the trials that are of this case and target."""
        if trials is not self._trials or len(trials) < self._count:
            self._trials, self._count, self._tokens, self._by_side = trials, 0, 0, {}
        for trial in trials[self._count :]:
            self._by_side.setdefault((trial.case, trial.target), []).append(trial)
            own = () if trial.outputs_left_out else trial.outputs
            self._tokens += sum(output.count + _TOKENS_OF_AN_OUTPUT for output in own)
        self._count = len(trials)
        return self._by_side.get((case, target), [])

    def thin_out(self, trials: list[Trial], new: Trial) -> None:
        """Leaves out the outputs of a late trial that is about to join these, if it may."""
        earlier = self.of(trials, new.case, new.target)
        if new.outputs_left_out or len(earlier) < WHOLE_TRIALS:
            return
        if not new.has_lengths_of(first := earlier[0]):
            return
        if new.has_tokens_of(first):
            new.outputs, new.outputs_left_out = first.outputs, "repeated"
        elif self._tokens > _MOST_TOKENS:
            new.outputs, new.outputs_left_out = first.outputs, "no room"


class Timing(BaseModel):
    """The launches, and the passes that were made on them."""

    launches: list[Launch] = []
    warmups: list[Warmup] = []
    profiles: list[Profile] = []
    blocks: list[Block] = []
    usual_noise: list[UsualNoise] = []
    capacities: list[Capacity] = []
    trials: list[Trial] = []
    _index: _TrialIndex = PrivateAttr(default_factory=_TrialIndex)

    @model_validator(mode="after")
    def _restore_outputs(self) -> "Timing":
        """A trial that was stored without its outputs has those of its side's first."""
        firsts: dict[tuple[str, str], Trial] = {}
        for trial in self.trials:
            first = firsts.setdefault((trial.case, trial.target), trial)
            trial.outputs = first.outputs if trial.outputs_left_out else trial.outputs
        return self

    def trials_of(self, case: str, target: str) -> list[Trial]:
        """Returns one target's trials of a case, in the order in which they ran."""
        return list(self._index.of(self.trials, case, target))
