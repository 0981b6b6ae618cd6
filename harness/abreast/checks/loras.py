"""The checks of LoRA adapters.

All adapters get the same prompts, so that a cache which forgets whose blocks it holds shows. They
end at different steps and come in a new order each time, which moves adapters between slots.
"""

import random

from abreast.checks.extras import right_twice
from abreast.checks.outcome import Outcome, Violation, failed
from abreast.checks.under_test import EngineUnderTest
from abreast.results.findings import Probe

_MOST = 12  # adapters
_PROMPTS = (70, 5, 33)  # tokens; the first fills whole blocks


def adapted(engine: EngineUnderTest) -> list[Probe]:
    """Returns requests for each adapter."""
    return [probe for probe in with_plain_ones(engine) if probe.lora]


def with_plain_ones(engine: EngineUnderTest) -> list[Probe]:
    """Returns the same, among requests for the model with no adapter."""
    prompts = engine.prompts("lora")
    names = [None, *(lora.name for lora in engine.case.checkpoint.loras[:_MOST])]
    draw = random.Random(prompts.probe(1, 1).seed)
    return [
        prompts.probe(prompt, draw.randint(2, 10), lora=name, logprobs=2)
        for prompt in map(prompts.text, _PROMPTS)
        for name in draw.sample(names, len(names))
    ]


def right_side_by_side(engine: EngineUnderTest, probes: list[Probe]) -> Outcome:
    """Passes if all are right. The faults of those with no adapter count as one.

    How such a request is wrong depends on which adapters were loaded before it, so a baseline with
    the same fault would not show it at the same tokens.
    """
    outcome = right_twice(engine, probes)
    own = [each for each in outcome.violations if probes[each.request or 0].lora]
    lead = "a request with no adapter is wrong once others have been loaded"
    others = (each for each in outcome.violations if each not in own)
    plain = [Violation("no-adapter", f"{lead}: {each.problem}") for each in others]
    return failed(*own, *plain[:1]) if outcome.violations else outcome
