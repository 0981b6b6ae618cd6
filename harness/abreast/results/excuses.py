"""Failures that do not count: those that are waived, and those that the baseline has too."""

from collections.abc import Iterable, Iterator, Mapping

from abreast.results.findings import CheckSummary


def counts(check: CheckSummary) -> bool:
    return check.gated and check.status == "failed"


def waive(check: CheckSummary, waivers: Mapping[str, str]) -> None:
    if counts(check) and check.name in waivers:
        check.gated, check.excuse = False, f"waived: {waivers[check.name]}"


def stale_waivers(checks: Iterable[CheckSummary], waivers: Mapping[str, str]) -> Iterator[str]:
    checks = list(checks)
    for name in waivers:
        statuses = {check.status for check in checks if check.name == name}
        if "passed" in statuses and "failed" not in statuses:
            yield f"The waiver for {name} no longer applies, since the check passes; remove it."


def already_there(ours: Iterable[CheckSummary], baselines: Iterable[CheckSummary]) -> None:
    known = {(c.case, c.name, c.evidence.rule) for c in baselines if c.evidence}
    for check in ours:
        if check.evidence and (check.case, check.name, check.evidence.rule) in known:
            as_already_there(check)


def as_already_there(check: CheckSummary) -> None:
    check.gated, check.excuse = False, "already there: the baseline fails it too"
