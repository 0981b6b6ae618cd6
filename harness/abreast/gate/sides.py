"""The gate's first step: its two targets, the scenarios that they could run, and its terms."""

from dataclasses import replace

from abreast.errors import BadInput
from abreast.gate.budget import TimeLimit
from abreast.plan.targets import locator_for
from abreast.recording.invocation import Invocation
from abreast.results.capabilities import Capabilities
from abreast.results.head import GateRecord
from abreast.results.records import Notice
from abreast.suite.load import Suite
from abreast.suite.settings import Settings
from abreast.targets.locate import engine_of
from abreast.targets.syntax import parse_targets
from abreast.worker.engine import OF_A_FRONT_END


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


def with_scenarios(suite: Suite, call: Invocation) -> tuple[Suite, list[Notice]]:
    """Returns the suite with its scenarios as its cases, or else a notice of why they are not."""
    targets = parse_targets(suite.settings.targets)
    if not Capabilities.of(target.engine for target in targets).has_front_end:
        own = [c for c in suite.scenarios if not c.settings.sampling.needs() & OF_A_FRONT_END]
        suite = replace(suite, scenarios=own)
    has_url = any(target.spec.takes_url for target in targets)
    if not (suite.scenarios and (has_url or call.ray)):
        return suite.with_scenarios(), []
    names = ", ".join(case.name for case in suite.scenarios[1:])
    why = "need a server whose flags abreast sets" if has_url else "do not run on a cluster"
    return suite, [Notice(text=f"Not covered, since scenarios {why}: {names}.")]


def as_asked(
    gate: GateRecord, call: Invocation, settings: Settings, limit: TimeLimit
) -> GateRecord:
    """Adds the terms that a suite cannot set. A time limit takes the default budget's place."""
    names = ("allow_inconclusive", "require_gain", "cases_in_all")
    terms = {name: getattr(call, name) for name in names} | {"time_limit_s": limit.seconds}
    budget_s = settings.budget or limit.seconds or gate.budget_s
    return gate.model_copy(update=terms | {"budget_s": budget_s})
