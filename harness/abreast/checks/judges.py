"""Choosing each engine's judge: its reference, and how much rounding it is allowed."""

from collections.abc import Callable
from contextlib import closing
from functools import cache
from itertools import filterfalse

from abreast.checks.judge import OWN_TOP, Judge
from abreast.checks.prompts import Prompts
from abreast.checks.reference import BaselineEngine, PlainModel, Reference, ScoringProcess
from abreast.checks.rounding import Rounding, engine_rounding, measure_rounding, usual_rounding
from abreast.checks.scorer import Scorer
from abreast.errors import BadInput, MeasurementFailed
from abreast.model.checkpoint import Checkpoint
from abreast.model.tokenizer import Vocabulary
from abreast.plan.plan import Plan
from abreast.plan.scenarios import Scenario
from abreast.results.findings import JudgeRecord
from abreast.results.records import Launch
from abreast.targets.launcher import Launcher
from abreast.targets.syntax import Target
from abreast.worker.scored import Scored

_DTYPES = ("float64", "float32", "float16", "bfloat16")
_vocabulary = cache(Vocabulary)


class Judges:
    """One judge for each model and precision, with its tolerance measured once."""

    def __init__(
        self, launcher: Launcher, baseline: tuple[Plan, Target] | None = None, scores: bool = True
    ) -> None:
        """A `baseline` is the reference where transformers cannot be.

        Without `scores`, no reference is started until something asks it.
        """
        self.launcher, self._baseline, self._scores = launcher, baseline, scores
        self._models: dict[Checkpoint, PlainModel] = {}
        self._process = ScoringProcess(launcher)
        self._engines: list[Reference] = []
        self.made: dict[object, Judge] = {}
        # Called before a reference scores anything, with whether it is an engine.
        self.make_room: Callable[[bool], None] = lambda _: None

    def of(self, case: Scenario, target: Target, launch: Launch) -> Judge:
        """Returns the judge of this launch's outputs. It may have no reference."""
        device = launch.device if launch.device.startswith("cuda") else "cpu"
        dtype = launch.settings.get("dtype")
        if dtype not in _DTYPES:
            dtype = "float32" if launch.device == "cpu" else "bfloat16"
        case, quantisation = case.seen_by(target), case.quantisation(target)
        key = (case.checkpoint, device, dtype, quantisation)
        if key not in self.made and case.kind.check:  # which measures its own rounding
            has_one = case.settings.checks.reference is True and not quantisation
            model, unmeasured = self.plain(case, target) if has_one else None, Rounding(0, 0, 0)
            self.made[key] = Judge(_vocabulary(case.checkpoint), model, device, dtype, unmeasured)
        elif key not in self.made:
            self.made[key] = judge = self._judge(case, target, device, dtype)
            if quantisation:  # which turns the least rounding into a whole step
                own = Judge(judge.vocabulary, None, device, dtype, usual_rounding("bfloat16"))
                self.made[key], own.unquantised, own.quantisation = own, judge, quantisation
        return self.made[key]

    def expect(self, case: Scenario, target: Target) -> None:
        """Starts the case's reference, if it is to have one, beside whatever starts next."""
        wanted = self._scores and case.settings.checks.reference is True
        if wanted and case.checkpoint not in self._models:
            self.plain(case, target)
            self._process.start_early(case)

    def leave_the_device(self, stays: Callable[[Reference], bool]) -> None:
        """Unloads the other references. Each loads again when it is next needed."""
        for reference in filterfalse(stays, (*self._models.values(), *self._engines)):
            reference.close()

    def records(self) -> list[JudgeRecord]:
        """Returns one for each judge that was made."""
        return [judge.record() for judge in self.made.values()]

    def plain(self, case: Scenario, target: Target) -> PlainModel:
        """Returns the case's model under transformers."""
        trusted = case.options_for(target).get("trust_remote_code") is True
        fresh = PlainModel(case, self._process, lambda: self.make_room(False), trusted)
        return self._models.setdefault(case.checkpoint, fresh)

    def _judge(self, case: Scenario, target: Target, device: str, dtype: str) -> Judge:
        vocabulary, wanted = _vocabulary(case.checkpoint), case.settings.checks.reference
        if not wanted:
            return Judge(vocabulary, None, device, dtype)
        model, why = self.plain(case, target), "checks.reference asks for the baseline."
        if not self._scores:
            return Judge(vocabulary, model, device, dtype)
        if wanted is True:
            try:
                rounding = measure_rounding(model, _sample(case, vocabulary), device, dtype)
                return Judge(vocabulary, model, device, dtype, rounding)
            except (BadInput, MeasurementFailed) as error:
                model.close()
                why = str(error)
        try:
            judge = self._by_baseline(case, vocabulary, device, dtype)
        except (BadInput, MeasurementFailed) as error:
            failure = f"{why} Nor can a baseline be the reference: {str(error).rstrip('.')}."
            return Judge(vocabulary, None, device, dtype, failure=failure)
        judge.replaces = why
        return judge

    def _by_baseline(
        self, case: Scenario, vocabulary: Vocabulary, device: str, dtype: str
    ) -> Judge:
        if not self._baseline:
            raise BadInput("there is none; pass --baseline TARGET")
        plan, target = self._baseline
        planned = next(each for each in plan.cases if each.name == case.name)
        if planned.seen_by(target).checkpoint != case.checkpoint:
            raise BadInput("it has other weights")
        make = Prompts(vocabulary, case.settings.workload.seed, "rounding").probe
        with closing(Scorer(plan, target, planned, self.launcher, OWN_TOP)) as scorer:
            engine = BaselineEngine(scorer, vocabulary.size, lambda: self.make_room(True))
            coarser = max(dtype, engine.dtype, key=lambda each: usual_rounding(each).tolerance)
            sample = [make(16, 32, logprobs=OWN_TOP) for _ in range(8)]
            rounding = engine_rounding(scorer, sample, coarser)
        self._engines.append(engine)
        return Judge(vocabulary, engine, device, coarser, rounding)


def _sample(case: Scenario, vocabulary: Vocabulary) -> list[Scored]:
    """Text, noise and repetition, as outputs are, and the end of the workload's longest prompt."""
    prompts = Prompts(vocabulary, case.settings.workload.seed, "rounding")
    texts = [prompts.text(40) for _ in range(4)]
    texts += [tuple(prompts.text(1)[0] for _ in range(40)) for _ in range(2)]
    texts += [prompts.text(4) * 10, prompts.text(1) * 40]
    longest = max(case.workload.requests, key=lambda request: len(request.prompt))
    own = (*longest.prompt, *prompts.text(min(longest.max_tokens, 1024)))
    last = Scored(own, min(len(own) - 1, 39), longest.lora, longest.image_chat)
    return [*(Scored(text, len(text) - 1) for text in texts), last]
