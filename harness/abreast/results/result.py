"""A result: what was planned, the records of what happened, and the summary drawn from them."""

import itertools
from collections.abc import Collection
from typing import Any, get_args

from pydantic import computed_field

from abreast.errors import BadInput, MeasurementFailed
from abreast.results.blame import Causes
from abreast.results.capabilities import Capabilities
from abreast.results.cases import CaseRecord
from abreast.results.findings import Golden, Outputs
from abreast.results.head import Head, Kind, TargetRecord
from abreast.results.host import Host
from abreast.results.metrics import METRICS
from abreast.results.records import Finished, Launch, Notice, OfCase, Pass, Record, Trial
from abreast.results.survey import Coverage, Reach, Skip
from abreast.results.timing import NO_ROOM, Round, Timing
from abreast.worker.engine import EXTRAS
from abreast.worker.registry import spec_of

UNFINISHED_RUN = "The run had not finished when this result was written."


class Result(Outputs, Timing, Causes, Reach, Head):
    """One result file. Each of its parts brings some of the keys."""

    @classmethod
    def refused(cls, kind: Kind, command: str) -> "Result":
        """Makes the result of a command that ended before it had a plan."""
        target = TargetRecord(name="none", text="none", engine="none")
        terms = {"suite": "none", "shown_metrics": [], "margin": 0, "host": Host.here()}
        parts = {"targets": [target], "cases": [CaseRecord.of_figures("default", "none", "none")]}
        return cls.model_validate({"kind": kind, "command": command} | terms | parts)

    @property
    def is_refusal(self) -> bool:
        """Whether `refused` made it, so that its target and its case stand for nothing."""
        return self.targets[0].engine == "none"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def unpaired(self) -> bool:
        """Whether it compares runs that were made apart."""
        return self.kind == "import" and len(self.targets) > 1

    @property
    def can(self) -> Capabilities:
        """What all of its targets can do."""
        return Capabilities.of([target.engine for target in self.targets], self.launches)

    def can_of(self, target: TargetRecord, case: CaseRecord | None = None) -> Capabilities:
        """Returns what one of them can do, in all cases or in one."""
        own = [launch for launch in self.launches if launch.target == target.name]
        is_served = case and case.is_served
        return Capabilities.of([spec_of(target.engine).server if is_served else target.engine], own)

    @property
    def is_empty(self) -> bool:
        """Whether nothing has been measured or checked, nor found to need neither."""
        known = self.trials or self.findings or self.fidelities or self.accuracies
        return not known and (self.kind != "compare" or bool(self.timed_cases))

    @property
    def timed_cases(self) -> list[CaseRecord]:
        """The cases that are to be timed, and are not skipped."""
        skipped = {skip.case for skip in self.skips}
        return [case for case in self.cases if case.is_timed and case.name not in skipped]

    def gated_in(self, case: CaseRecord) -> list[str]:
        """Returns the metrics that a case is held to. There are none if the timing is emulated."""
        return self.gated_if_timed(case) if self.can.is_timed else []

    def gated_if_timed(self, case: CaseRecord) -> list[str]:
        """Likewise, without a look at every launch, which a loop over the cases cannot afford."""
        return case.speeds + [name for name in case.costs if not self.is_spared(name)]

    def gates_the_start(self, cases: Collection[str]) -> bool:
        """Returns whether any of these cases is held to the time that its engine takes to start."""
        timed = (case for case in self.timed_cases if case.name in cases)
        return any("startup_s" in self.gated_if_timed(case) for case in timed)

    def is_spared(self, cost: str) -> bool:
        """Returns whether the traces show that the change has no part in a cost."""
        return cost == "startup_s" and bool(self.coverage and self.coverage.spares_the_start)

    def margin_of(self, case: str, metric: str) -> float:
        """Returns the margin of one row."""
        margin = self.case(case).settings.margin or self.margin
        if not (known := METRICS.get(metric)):
            return margin
        baseline = self.trials_of(case, self.targets[0].name) if known.trifle else []
        if value := next((trial.metrics.get(metric) for trial in baseline), None):
            margin = max(margin, round(known.trifle / value, 2))
        return max(margin, known.margin)

    def rounds_by_block(self, case: str) -> list[list[Round]]:
        """Returns a comparison's whole rounds. A block that was cut short counts only if alone."""
        ours, theirs = (
            {(trial.block, trial.round): trial for trial in self.trials_of(case, target.name)}
            for target in self.targets
        )
        closed = [block.index for block in self.blocks if block.case == case]
        blocks: dict[int, list[Round]] = {index: [] for index in closed or [0]}
        for place, trial in ours.items():
            if trial.block in blocks and place in theirs:
                blocks[trial.block].append((trial, theirs[place]))
        return [rounds for rounds in blocks.values() if rounds]

    def add(self, record: Record) -> None:
        """Keeps a record, in the place of any that it supersedes."""
        match record:
            case Notice(text=text):
                self.notices = list(dict.fromkeys([*self.notices, text]))
            case Finished(case=case):
                self.finished = list(dict.fromkeys([*self.finished, case]))
            case Coverage():
                self.coverage = record
            case Golden():
                (self.baseline_golden if record.of_baseline else self.golden).append(record)
            case Trial():
                self._add_trial(record)
            case Launch():
                self._add_launch(record)
            case Skip():
                self._add_skip(record)
            case _:
                kept = getattr(self, _LISTS[type(record)])
                place = next((n for n, old in enumerate(kept) if record.supersedes(old)), len(kept))
                kept[place : place + 1] = [record]

    def add_case(self, case: CaseRecord) -> None:
        """Keeps a case that was not planned at first, in the place of any of its name."""
        names = [each.name for each in self.cases]
        place = names.index(case.name) if case.name in names else len(names)
        self.cases[place : place + 1] = [case]

    def absorb(self, other: "Result", cases: Collection[str]) -> None:
        """Adds the other result's records of these cases. The summary is left as it was."""
        shift = len(self.launches)
        self.launches += [old.model_copy(update={"id": old.id + shift}) for old in other.launches]
        for record in (each for name in _LISTS.values() for each in getattr(other, name)):
            if isinstance(record, OfCase) and record.case in cases:
                moved = {"launch": record.launch + shift} if isinstance(record, Pass) else {}
                self.add(record.model_copy(update=moved))
        self.checks_left_out = list(dict.fromkeys(self.checks_left_out + other.checks_left_out))
        self.finished += [n for n in other.finished if n in cases and n not in self.finished]
        self.notices = list(dict.fromkeys(self.notices + other.notices))
        self.judges += [judge for judge in other.judges if judge not in self.judges]
        known = filter(None, (self.coverage, other.coverage))
        self.coverage = max(known, key=lambda each: each.run_lines, default=None)
        if self.cases[-1].name in cases:
            self.capacities = other.capacities
        hosts = {case.name: case.host for case in other.cases if case.name in cases}
        for case in self.cases:
            case.host = hosts.get(case.name) or case.host

    def drop_open_blocks(self) -> None:
        """Forgets the trials of blocks that were cut short, so that those can be measured again."""
        closed = {(block.case, block.index) for block in self.blocks}
        self.trials = [
            t for t in self.trials if (t.case, t.block) in closed or t.case in self.finished
        ]

    def _add_trial(self, trial: Trial) -> None:
        if self.kind == "compare":
            self._index.thin_out(self.trials, trial)
        if trial.outputs_left_out == "no room":
            self.add(Notice(text=NO_ROOM))
        self.trials.append(trial)

    def _add_skip(self, skip: Skip) -> None:
        self.skips.append(skip)
        if self.kind == "run":
            self.add(Finished(case=skip.case))
        # In a comparison, what only the candidate lacks is a regression.
        lacks = (s for s in self.skips if s.cause == "lacking" and not s.by_choice)
        lost = {s.case for s in lacks if not self.gate or s.target == self.targets[0].name}
        if len(lost) == len(self.cases):
            pairs = itertools.product(self.cases, self.launches)
            lacked = {n for c, e in pairs for n in c.workload.unhonoured(e.features, e.ignores)}
            own = sorted(lacked.difference(EXTRAS))
            fix = "ask without that"
            if own:
                fix = f"to replay without that, pass {' '.join(f'--drop {name}' for name in own)}"
            raise BadInput(f"Nothing can be measured, since {skip.reason}; {fix}.")

    def _add_launch(self, launch: Launch) -> None:
        def code(each: Launch) -> object:
            return each.source_digest, each.build_digest, each.version, each.packages

        alike = (
            e for e in self.launches if (e.target, e.is_lent) == (launch.target, launch.is_lent)
        )
        if any(code(each) != code(launch) for each in alike):
            raise MeasurementFailed(
                f"The code of {launch.target} has changed since its first launch in this result; "
                "delete the result, and measure afresh."
            )
        self.launches.append(launch)


# The key under which each class of record is kept.
_LISTS: dict[Any, str] = {
    held: name
    for name, field in Result.model_fields.items()
    for held in get_args(field.annotation)
    if held not in (Coverage, Golden) and isinstance(held, type) and issubclass(held, Record)
}
