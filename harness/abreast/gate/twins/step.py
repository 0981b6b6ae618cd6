"""The gate's step for changes to models and layers. It comes first, since it fails soonest."""

import time
from dataclasses import replace

from abreast.checks.judges import Judges
from abreast.checks.twins import Examiner
from abreast.gate.budget import TimeLimit
from abreast.gate.change import Change
from abreast.gate.twins.catalogue import Catalogue
from abreast.gate.twins.goals import goals_of
from abreast.gate.twins.records import keep
from abreast.gate.twins.search import TwinSearch
from abreast.model.twins.checkpoints import class_in_transformers
from abreast.plan.architectures import architectures_in
from abreast.plan.plan import Plan
from abreast.plan.twins import record_of
from abreast.recording.recording import Recording
from abreast.report.progress import Bar
from abreast.results.findings import FORWARD_PASS
from abreast.results.records import Notice
from abreast.results.survey import Claim
from abreast.system.text import counted
from abreast.targets.releases import lacks_triton

_SHARE_OF_THE_LIMIT = 0.4  # of a command's time limit


def check_twins(
    plan: Plan, change: Change | None, recording: Recording, limit: TimeLimit
) -> TwinSearch:
    """Checks and records the twins that a change needs. Those that are owed are claimed first."""
    settings = plan.suite.settings
    is_free = plan.suite.has_scenarios and settings.gate.twins and not settings.gate.scenarios
    if not (change and is_free and plan.targets[1].spec.registry and plan.can.steps_when_told):
        return TwinSearch()
    search = search_for(change, _catalogue(plan, change, recording))
    if judges := plan.judges(FORWARD_PASS):
        recording.add_cases(record_of(plan.suite, twin, str(twin)) for twin in search.owed)
        recording.add(Claim(case=str(twin), name=FORWARD_PASS) for twin in search.owed)
    if search.owed or search.wishes():
        _run(search, replace(plan, is_eager=True, traced=change.paths), recording, limit)
    if search.settles and not search.tried.keys() >= set(search.owed):
        recording.result.checks_left_out.append(FORWARD_PASS)
    elif not search.settles and (left := len(search.wishes())):
        text = f"The time for twins ended with {counted(left, 'more twin')} to try"
        recording.add([Notice(text=f"{text}; raise gate.twin_search.")])
    # An upgrade changes many models that its user does not have, and that need another machine.
    unjudged = search.unjudged_models() if judges and not plan.is_upgrade else []
    recording.add(Claim(case=str(twin), name=FORWARD_PASS, is_required=True) for twin in unjudged)
    return search


def search_for(change: Change, catalogue: Catalogue) -> TwinSearch:
    """Returns the search that a change calls for. Twins that transformers can judge come first."""
    goals = goals_of(change, catalogue)
    owed = [*(twin for goal in goals for twin in goal.owners), *catalogue.moved()]
    if change.touches_all and change.packages[0] != change.packages[1]:  # such as a kernel
        owed += catalogue.panel
    owed.sort(key=lambda twin: not class_in_transformers(twin.architecture))
    return TwinSearch(goals, list(dict.fromkeys(owed)))


def _catalogue(plan: Plan, change: Change, recording: Recording) -> Catalogue:
    """A release drops old architectures on purpose, so an upgrade is only told of those."""
    spec = plan.targets[1].spec
    old, new = (architectures_in(package, spec) for package in change.packages)
    if plan.is_upgrade and (gone := [name for name in old if name not in new]):
        text = f"The candidate no longer has the architectures {', '.join(gone)}."
        recording.announce([Notice(text=text)])
        old = {name: each for name, each in old.items() if name in new}
    return Catalogue(
        change.packages[1].parent, spec, old, new, lacks_triton=lacks_triton(plan.targets[1])
    )


def _run(search: TwinSearch, plan: Plan, recording: Recording, limit: TimeLimit) -> None:
    settings, ends = plan.suite.settings, time.monotonic() + limit.left_s * _SHARE_OF_THE_LIMIT
    judges = plan.judges(FORWARD_PASS)  # or they only show which are to be timed, and which crash
    fails_fast = judges and plan.fails_fast_on(FORWARD_PASS)
    with recording.launcher(Bar(recording.log)) as launcher:
        old, new = plan.targets
        examiner = Examiner(plan, Judges(launcher), new, old, search.loaded_anew())
        for twin, found in search.run(examiner, settings.gate.twin_search, fails_fast):
            # One that no side runs was only a guess, unless it is owed.
            if found.has_crashed or (judges and (twin in search.owed or found.trace)):
                keep(twin, found, plan, recording)
            else:
                recording.add(found.launches)
            if time.monotonic() > ends:
                return
