"""One judge for each model and precision, with its tolerance measured once."""

from collections.abc import Callable
from functools import cache

from abreast.checks.judge import Judge
from abreast.checks.prompts import Prompts
from abreast.checks.rounding import measure_rounding
from abreast.errors import BadInput, MeasurementFailed
from abreast.measure.reference import Reference, Scored
from abreast.measure.subject import Processes
from abreast.model.checkpoint import Checkpoint
from abreast.model.tokenizer import Vocabulary
from abreast.plan.cases import PlannedCase
from abreast.results.records import Launch

_DTYPES = ("float64", "float32", "float16", "bfloat16")
_vocabulary = cache(Vocabulary)


class Judges:
    def __init__(self, processes: Processes, warn: Callable[[str], None]) -> None:
        self._processes, self._warn = processes, warn
        self._references: dict[Checkpoint, Reference] = {}
        self.made: dict[object, Judge] = {}

    def of(self, case: PlannedCase, launch: Launch) -> Judge:
        device = launch.device if launch.device.startswith("cuda") else "cpu"
        dtype = launch.settings.get("dtype")
        if dtype not in _DTYPES:
            dtype = "float32" if launch.device == "cpu" else "bfloat16"
        key = (case.checkpoint, device, dtype)
        if key not in self.made:
            self.made[key] = self._judge(case, device, dtype)
        return self.made[key]

    def _judge(self, case: PlannedCase, device: str, dtype: str) -> Judge:
        vocabulary = _vocabulary(case.checkpoint)
        if case.settings.checks.reference:
            if case.checkpoint not in self._references:
                self._references[case.checkpoint] = Reference(case, self._processes)
            reference = self._references[case.checkpoint]
            try:
                rounding = measure_rounding(reference, _sample(case, vocabulary), device, dtype)
                return Judge(vocabulary, reference, device, dtype, rounding)
            except (BadInput, MeasurementFailed) as error:
                reference.close()
                self._warn(f"Outputs were judged with no reference model. {error}")
        return Judge(vocabulary, None, device, dtype)


def _sample(case: PlannedCase, vocabulary: Vocabulary) -> list[Scored]:
    """Text, noise and repetition, as outputs are, and the end of the workload's longest prompt."""
    prompts = Prompts(vocabulary, case.settings.workload.seed, "rounding")
    texts = [prompts.text(40) for _ in range(4)]
    texts += [tuple(prompts.text(1)[0] for _ in range(40)) for _ in range(2)]
    texts += [prompts.text(4) * 10, prompts.text(1) * 40]
    longest = max(case.workload.requests, key=lambda request: len(request.prompt))
    texts.append((*longest.prompt, *prompts.text(min(longest.max_tokens, 1024))))
    return [(text, min(len(text) - 1, 39)) for text in texts]
