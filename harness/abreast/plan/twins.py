"""Twins as scenarios. The gate adds them to a plan once it knows what a change needs."""

from functools import cache

from abreast.kinds import kind_of
from abreast.model.twins.checkpoints import twin_checkpoint
from abreast.model.twins.names import Twin
from abreast.plan.architectures import is_seeded
from abreast.plan.scenarios import Scenario
from abreast.results.cases import CaseRecord, StoredSettings
from abreast.results.workload import Workload
from abreast.suite.load import Suite, load_suite
from abreast.suite.settings import Settings, WorkloadSettings
from abreast.system import machine
from abreast.system.dotted import flatten, nest
from abreast.worker.engine import Sampling

SUITE = "architectures"
# By whether there is a GPU: a width and requests at which the layers take most of the time.
_WIDE = {False: (768, 4, 48, 12), True: (3072, 32, 512, 32)}
_MARGIN = 0.05  # a single matrix product of a layer takes more than this


def checked_twin(suite: Suite, twin: Twin) -> Scenario:
    """Returns the scenario in which its outputs are checked. Raises ModelUnfit."""
    return _scenario(twin, _for_checking(suite, twin))


def record_of(suite: Suite, twin: Twin, name: str) -> CaseRecord:
    """Returns the case of a twin that is checked, whether or not it can be made."""
    settings = StoredSettings(**_for_checking(suite, twin).model_dump())
    return CaseRecord(
        name=name,
        kind="text",
        model=str(twin),
        settings=settings,
        workload=Workload.of([], dataset="random"),
        is_main=False,
        is_timed=False,
    )


def widened(twin: Twin) -> Twin:
    """Returns the one on which its speed is timed."""
    return twin.but(f"width={_WIDE[bool(machine.gpus())][0]}")


def timed_twin(suite: Suite, twin: Twin) -> Scenario:
    """Returns the scenario in which it is timed. Raises ModelUnfit."""
    settings = suite.settings
    _, requests, prompt, output = _WIDE[bool(machine.gpus())]
    workload = WorkloadSettings(
        num_prompts=requests, input_len=prompt, output_len=output, seed=settings.workload.seed
    )
    timing = {
        "workload": workload,
        "margin": max(_MARGIN, settings.margin),
        "measure": settings.measure.model_copy(update={"warmup_tokens": 2}),
        "gate": settings.gate.model_copy(update={"costs": ["peak_memory_mib"], "proof": None}),
    }
    return _scenario(twin, _on(twin, settings).model_copy(update=timing))


def _scenario(twin: Twin, settings: Settings) -> Scenario:
    model, kind = twin_checkpoint(twin), kind_of(settings)
    if is_seeded(model):
        checks = settings.checks.model_copy(update={"reference": "baseline"})
        settings = settings.model_copy(update={"checks": checks})
    workload, _ = kind.workload(settings, model, None, True)
    return Scenario(str(twin), settings, kind, model, workload, is_main=False)


def _on(twin: Twin, settings: Settings) -> Settings:
    own = {"model": str(twin), "revision": None, "thin_model": False, "sampling": Sampling()}
    return settings.model_copy(update=own)


def _for_checking(suite: Suite, twin: Twin) -> Settings:
    """The shipped suite gives the work and the options, under those of the command line."""
    given, shipped = suite.settings, _shipped()
    typed = {k: v for k, v in flatten(given.options).items() if f"options.{k}" in suite.overridden}
    measure = given.measure if "measure.timeout" in suite.overridden else shipped.measure
    parts = {
        "workload": shipped.workload.model_copy(update={"seed": given.workload.seed}),
        "options": nest(flatten(shipped.options) | typed),
        "measure": given.measure.model_copy(update={"timeout": measure.timeout}),
        "checks": shipped.checks,
    }
    return _on(twin, given).model_copy(update=parts)


@cache
def _shipped() -> Settings:
    return load_suite(SUITE, {}).settings
