"""The gate's first step: its two targets, the scenarios that they could run, and its terms."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from abreast.errors import BadInput
from abreast.gate.budget import TimeLimit
from abreast.gate.scope import checks_of
from abreast.kinds import kind_of
from abreast.model.twins.names import twin_named
from abreast.plan.plan import Plan, make_plan
from abreast.plan.quality import Exam, plan_exams
from abreast.plan.targets import locator_for
from abreast.recording.invocation import Invocation
from abreast.recording.recording import Recording
from abreast.results.capabilities import Capabilities
from abreast.results.head import GateRecord
from abreast.results.records import Notice
from abreast.suite.load import Suite
from abreast.suite.settings import Settings
from abreast.targets.locate import engine_of
from abreast.targets.releases import is_emulated
from abreast.targets.syntax import Target, parse_targets
from abreast.worker.engine import OF_A_FRONT_END


def open_comparison(
    call: Invocation, recording: Recording, limit: TimeLimit
) -> tuple[Plan, list[Exam]]:
    """Plans the comparison and opens its result. Whatever can be refused is refused here."""
    if call.ray and limit.seconds:
        raise BadInput("A cluster's nodes keep no time limit; use --budget, or leave out --ray.")
    plan, notices = plan_comparison(call, lambda suite: recording.claim(suite).logs)
    exams, terms = plan_exams(plan), as_asked(plan.gate(), call, plan.suite.settings, limit)
    recording.begin(plan.new_result("compare", call.command, terms), plan)
    recording.announce(notices)
    return plan, exams


def plan_comparison(call: Invocation, logs_of: Callable[[str], Path]) -> tuple[Plan, list[Notice]]:
    """Returns the plan, and what it leaves out. `logs_of` gives a folder for a suite's name."""
    suite, notices = with_scenarios(with_two_sides(given := call.read_suite(compare=True)))
    checks_of(suite)
    plan = make_plan(suite, logs := logs_of(suite.name))
    if suite.has_scenarios and given.for_emulation and any(map(is_emulated, plan.targets)):
        suite, notices = with_scenarios(with_two_sides(given.for_emulation()))
        plan = make_plan(suite, logs)
    return plan, notices


def with_two_sides(suite: Suite) -> Suite:
    """Returns the suite with a baseline and a candidate. Raises BadInput if it has no such pair.

    In an engine's own clone, they default to its merge base and its working tree.
    """
    targets = suite.with_control().settings.targets
    as_server = bool(suite.settings.serve_args) or suite.is_recipe
    if not targets and (engine := engine_of(locator_for(suite).repo, as_server)):
        targets = [f"{engine}@git:...", f"{engine}@git:."]
        suite = replace(suite, overridden=suite.overridden | {"targets"})
    if len(targets) != 2:
        raise BadInput(
            f"A comparison takes two targets, and the suite {suite.name} names "
            f"{len(targets) or 'none'}; pass --baseline TARGET and --candidate TARGET."
        )
    return suite.with_targets(targets)


def with_scenarios(suite: Suite) -> tuple[Suite, list[Notice]]:
    """Returns the suite with its scenarios as its cases, or else a notice of why they are not."""
    targets = parse_targets(suite.settings.targets)
    can = Capabilities.of(target.engine for target in targets)
    # Nothing is lost with a reserve that the sides could never run, and its model need not be made.
    reserves = (case for case in suite.scenarios[1:] if case.settings.gate.words)
    idle = [case for case in reserves if not _could_run(case.settings, targets)]
    suite = replace(suite, scenarios=[case for case in suite.scenarios if case not in idle])
    if not can.has_front_end:
        has_one = len({each.engine for each in targets}) == 1 and bool(targets[0].spec.server)
        own = [case for case in suite.scenarios if _suits_an_engine(case.settings, has_one)]
        suite = replace(suite, scenarios=own)
    if not (suite.scenarios and any(target.spec.takes_url for target in targets)):
        return suite.with_scenarios(), []
    names = ", ".join(case.name for case in suite.scenarios[1:])
    text = f"Not covered, since scenarios need a server whose flags abreast sets: {names}."
    return suite, [Notice(text=text)]


def _could_run(settings: Settings, targets: Sequence[Target]) -> bool:
    can = Capabilities.of(target.engine for target in targets)
    twin, workload = twin_named(settings.model), settings.workload
    drafter = twin and twin.keys.get("drafter")
    asked = {"loras": workload.loras, "images": workload.images, "drafter": drafter}
    needs = {name for name, value in asked.items() if value}
    for spec in (target.spec for target in targets):
        if needs - {*spec.takes} or (settings.is_on_a_twin and spec.takes_gguf):
            return False
    is_queued = can.steps_when_told or not settings.workload.backlog
    return is_queued and kind_of(settings).name in can.kinds


def _suits_an_engine(settings: Settings, has_a_server: bool) -> bool:
    return has_a_server if settings.gate.served else not settings.sampling.needs() & OF_A_FRONT_END


def as_asked(
    gate: GateRecord, call: Invocation, settings: Settings, limit: TimeLimit
) -> GateRecord:
    """Adds the terms that a suite cannot set. A time limit takes the default budget's place."""
    names = ("allow_inconclusive", "require_gain", "cases_in_all")
    terms = {name: getattr(call, name) for name in names} | {"time_limit_s": limit.seconds}
    budget_s = settings.budget or limit.seconds or gate.budget_s
    return gate.model_copy(update=terms | {"budget_s": budget_s})
