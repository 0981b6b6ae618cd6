"""The check rows of a case: what its trials show, and which findings count."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from abreast.kinds import KINDS
from abreast.results.cases import CaseRecord
from abreast.results.findings import COUNTS, FAILURES, MATCHES, REPEATS, Agreement, Finding
from abreast.results.records import FURTHER_TOKENS, Status, Trial, Unit
from abreast.results.result import Result
from abreast.results.summary import CheckSummary
from abreast.results.workload import Workload
from abreast.stats.fit import at_least
from abreast.stats.sequential import ERROR_RATE

_ALTERED = "each trial's prompts begin differently, to keep the server's prefix cache cold"
_NO_PAIR = "no request has two outputs that can be compared"
_EXEMPTIONS = {
    "already there": "already there: the baseline fails it too",
    "on neither side": "the baseline cannot run it either",
    "known difference": "known difference: this engine defines it differently",
}


@dataclass(frozen=True)
class OutputMatch:
    """How the outputs of some trials compare with those of another."""

    agreement: Agreement
    total: int = 0  # outputs in a trial
    compared: int = 0
    unit: Unit = "token"  # "character" if any was compared as text
    differing: int = 0
    first: tuple[int, int, Unit] | None = None  # the output and the place where they first part
    obstacle: str = ""  # why none was compared


def output_match(result: Result, case: CaseRecord, target: str) -> OutputMatch:
    """Compares a candidate's first trial with the baseline's, and takes the judge's word if any.

    With `checks.exact`, all of the candidate's trials are compared.
    """
    ours, theirs = (result.trials_of(case.name, name) for name in (result.targets[0].name, target))
    if not (ours and theirs):
        return OutputMatch("unjudged", obstacle="a side has not finished any trial")
    match = compare_outputs(case, ours[0], theirs if case.settings.checks.exact else theirs[:1])
    finding = result.finding(case.name, MATCHES, target)
    return replace(match, agreement=finding.agreement) if finding and finding.agreement else match


def compare_outputs(case: CaseRecord, reference: Trial, others: Sequence[Trial]) -> OutputMatch:
    """Returns how the outputs of these trials compare with the reference's, with no judge."""
    total, others = len(reference.outputs), [o for o in others if o.salt == reference.salt]
    if not others:
        return OutputMatch("unjudged", total, obstacle=_ALTERED)
    if case.is_unseeded:
        return OutputMatch("unjudged", total, obstacle="the requests have no seeds")
    units: dict[int, Unit] = {}
    partings = []
    for other in others:
        for index, (ours, theirs) in enumerate(zip(reference.outputs, other.outputs, strict=True)):
            if found := KINDS[case.kind].compared(ours, theirs):
                units[index], place = found
                if place is not None:
                    partings.append((index, place, units[index]))
    if not units:
        return OutputMatch("unjudged", total, obstacle=_NO_PAIR)
    return OutputMatch(
        "unjudged" if partings else "identical",
        total,
        compared=len(units),
        unit="character" if "character" in units.values() else "token",
        differing=len({index for index, _, _ in partings}),
        first=min(partings, default=None),
    )


def check_rows(result: Result, case: CaseRecord) -> list[CheckSummary]:
    """Returns the rows that the trials give, and then those of the checks that ran apart."""
    rows: list[CheckSummary] = []
    if result.kind != "check" and any(result.trials_of(case.name, t.name) for t in result.targets):
        rows += _of_outputs(result, case) if KINDS[case.kind].has_tokens else []
        rows += _of_work(result, case)
    known = {(row.name, row.target) for row in rows}
    findings = (f for f in result.findings if f.case == case.name)
    rows += [_of_finding(f) for f in findings if (f.name, f.target) not in known]
    for row in rows:
        if row.counts and row.name in case.settings.waivers:
            row.gated, row.excuse = False, f"waived: {case.settings.waivers[row.name]}"
        elif row.counts and result.outputs_cut_short and not did_other_work([row]):
            row.gated, row.excuse = False, "the time limit ended before it was confirmed"
    return rows


def _of_finding(finding: Finding) -> CheckSummary:
    excuse = _EXEMPTIONS.get(finding.exemption or "")
    return CheckSummary(**dict(finding), gated=not excuse, excuse=excuse)


def _of_outputs(result: Result, case: CaseRecord) -> Iterator[CheckSummary]:
    """In a comparison, the candidate is held to whatever the baseline manages itself."""
    baseline, *candidates = result.targets
    is_gated = bool(result.gate and result.gate.outputs)
    greedy = not case.workload.is_sampled(case.settings.sampling.temperature)
    ours = result.trials_of(case.name, baseline.name)
    yield (steady := _repeatability(case, baseline.name, ours))
    for target in candidates:
        theirs = result.trials_of(case.name, target.name)
        repeats = _repeatability(case, target.name, theirs)
        repeats.gated = is_gated and steady.status == "passed"
        match = output_match(result, case, target.name)
        matches = _row(case, MATCHES, target.name, match, "outputs match the baseline's")
        if finding := result.finding(case.name, MATCHES, target.name):
            matches = _of_finding(finding)
            # Greedy outputs that are all right can differ only at near ties.
            repeats.gated &= not (greedy and finding.status == "passed")
            repeats.gated &= result.can.batches_alike and not case.is_served
        elif case.settings.checks.exact and match.differing:
            matches.gated = is_gated or KINDS[case.kind].is_always_judged
        elif case.unlike and match.differing:
            matches.status, repeats.gated = "skipped", False
            matches.detail += f" (as expected, since {case.unlike})"
        elif greedy:
            is_telling = steady.status != "failed" or _differs_where_steady(ours, theirs)
            matches.gated = is_gated and is_telling
        elif match.differing and target.engine != baseline.engine:
            matches.status = "skipped"
            matches.detail += " (different engines draw different random numbers)"
        yield from (repeats, matches)


def _repeatability(case: CaseRecord, target: str, trials: Sequence[Trial]) -> CheckSummary:
    match = OutputMatch("unjudged", obstacle="it takes two trials to tell")
    if len(trials) > 1:
        match = compare_outputs(case, trials[0], trials[1:])
    return _row(case, REPEATS, target, match, f"outputs are the same in all {len(trials)} trials")


def _row(case: CaseRecord, name: str, target: str, match: OutputMatch, claim: str) -> CheckSummary:
    status: Status = "failed" if match.differing else "passed" if match.compared else "skipped"
    detail = match.obstacle or f"{match.compared - match.differing:,} of {match.compared:,} {claim}"
    if match.first:
        output, place, unit = match.first
        request = case.workload.request_name(output // case.settings.sampling.width)
        detail += f"; {request} differs from {unit} {place}"
    return CheckSummary(case=case.name, name=name, target=target, status=status, detail=detail)


def _differs_where_steady(baseline: Sequence[Trial], candidate: Sequence[Trial]) -> bool:
    """Returns whether the baseline always answers some request as the candidate never does."""
    for index, output in enumerate(baseline[0].outputs):
        ours, theirs = (
            [trial.outputs[index].difference(output) is None for trial in trials]
            for trials in (baseline, candidate)
        )
        if all(ours) and not any(theirs):
            return True
    return False


def _of_work(result: Result, case: CaseRecord) -> Iterator[CheckSummary]:
    """Yields whether each candidate did all that was asked. If not, its speed does not count."""
    ours = result.trials_of(case.name, result.targets[0].name)
    for target in result.targets[1:] if result.kind != "run" and ours else ():
        theirs, found = result.trials_of(case.name, target.name), {}
        if theirs and KINDS[case.kind].has_tokens:
            found[COUNTS] = _token_counts(case.workload, ours, theirs)
            if not result.can_of(target, case).keeps_lengths:
                found[COUNTS] = "skipped", "the server has no ignore_eos, and chooses its lengths"
        if (
            (result.can.has_front_end or case.is_served or result.kind == "import")
            and failures(ours)[1]
            and failures(theirs)[1]
        ):
            found[FAILURES] = _more_failures(ours, theirs)
        for name, (status, detail) in found.items():
            row: dict[str, Any] = {"case": case.name, "name": name, "target": target.name}
            yield CheckSummary(**row, status=status, detail=detail, gated=result.is_gate)


def _token_counts(
    workload: Workload, baseline: Sequence[Trial], candidate: Sequence[Trial]
) -> tuple[Status, str]:
    if any(trial.wrong_length(workload) for trial in baseline):  # a server without ignore_eos
        return "skipped", "the baseline chooses its own lengths too"
    wanted = workload.output_tokens * len(candidate[0].outputs) // len(workload.requests)
    for trial in candidate:
        if wrong := trial.wrong_length(workload):
            index, asked, got = wrong
            total = sum(o.count for o in trial.outputs) + trial.counters.get(FURTHER_TOKENS, 0)
            return "failed", (
                f"{total:,} tokens where {wanted:,} were asked for; "
                f"{workload.request_name(index)} got {got:,} of {asked:,}"
            )
    return "passed", f"{wanted:,} tokens in every trial, as asked"


def failures(trials: Sequence[Trial]) -> tuple[int, int]:
    """Returns how many requests of these trials failed, and how many there were."""
    counts = [trial.failed_of_all for trial in trials]
    return sum(failed for failed, _ in counts), sum(total for _, total in counts)


def _more_failures(baseline: Sequence[Trial], candidate: Sequence[Trial]) -> tuple[Status, str]:
    """Fails if the baseline had no failure, or else if the excess is more than chance gives."""
    (old, old_total), (new, new_total) = failures(baseline), failures(candidate)
    chance = at_least(new, old + new, new_total / (old_total + new_total))
    detail = f"{new:,} of {new_total:,} requests failed, against {old:,} of {old_total:,}"
    return "failed" if new and (not old or chance < ERROR_RATE) else "passed", detail


def did_other_work(rows: Iterable[CheckSummary]) -> bool:
    """Returns whether the candidate gave other numbers of tokens, or failed more requests."""
    return any(row.name in (COUNTS, FAILURES) and row.status == "failed" for row in rows)
