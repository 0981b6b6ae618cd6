"""Where a result lies, writing and reading it, and taking cases over from another."""

import contextlib
import itertools
import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import orjson
from pydantic import BaseModel, ValidationError

from abreast.errors import BadInput
from abreast.redaction import hidden, hidden_in_data, may_hold_secrets
from abreast.results.findings import MATCHES, OF_TRIALS, Finding
from abreast.results.records import Notice, Trial
from abreast.results.result import FORMAT, UNFINISHED_RUN, VERSION, Kind, Result
from abreast.system.files import (
    locked,
    make_writable_folder,
    open_text,
    protect_foreign_file,
    write_atomically,
)
from abreast.system.paths import portable
from abreast.system.text import counted


@dataclass(frozen=True)
class ResultFiles:
    """A result's path, and what lies beside it."""

    result: Path

    @classmethod
    def claim(cls, output: Path | None, suite: str) -> "ResultFiles":
        """Checks `output`. With none, it reserves a new name against a run of the same second."""
        if output:
            protect_foreign_file(output, FORMAT)
            make_writable_folder(output.parent, "--output")
            return cls(output)
        make_writable_folder(Path("results"), "--output")
        stem = f"{suite}-{datetime.now():%Y%m%d-%H%M%S}"
        for attempt in itertools.count(1):
            files = cls(Path("results", stem + (f"-{attempt}.json" if attempt > 1 else ".json")))
            with contextlib.suppress(FileExistsError):
                files.logs.mkdir()
                break
        return files

    @property
    def logs(self) -> Path:
        """The folder of the engines' output."""
        return self.beside(".logs")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other commands from these files. Raises BadInput if one has them.

        Engines write their logs themselves, so secrets are hidden there only on the way out.
        """
        with locked(self.logs, self.result):
            try:
                yield
            finally:
                with contextlib.suppress(OSError):
                    self._hide_secrets_in_logs()

    def _hide_secrets_in_logs(self) -> None:
        for log in self.logs.glob("*.log"):
            text = log.read_bytes().decode(errors="surrogateescape")
            if (clean := hidden(text)) != text:
                write_atomically(log, clean.encode(errors="surrogateescape"))

    def set_aside(self, why: str) -> Notice:
        """Moves the result to a name that is free, and returns the notice that says so."""
        names = (self.beside(f".kept-{number}.json") for number in itertools.count(1))
        kept = self.result.resolve().replace(next(n for n in names if not n.exists()).absolute())
        return Notice(text=f"The earlier result {why}, and is now {portable(kept)}.")

    def beside(self, suffix: str) -> Path:
        """Returns the result's path with this in place of `.json`."""
        return self.result.with_name(self.result.name.removesuffix(".json") + suffix)


def save(result: BaseModel, path: Path) -> bool:
    """Writes a result, a calibration or a bisection, and replaces the old file in one step.

    Returns whether it may have left secrets out.
    """
    text = result.model_dump_json()
    has_secrets = may_hold_secrets(text)
    content = orjson.dumps(hidden_in_data(json.loads(text))) if has_secrets else text.encode()
    write_atomically(path, content + b"\n")
    return has_secrets


def load(path: Path) -> Result:
    """Reads a result of this or any earlier release. Raises BadInput for anything else."""
    stranger = BadInput(
        f"{path} is not an abreast result; give a file that `run` or `compare` wrote."
    )
    with open_text(path) as file:
        text = file.read()
    try:
        data = json.loads(text, object_hook=_trial_at_once)
    except (ValueError, RecursionError):
        if FORMAT in text[:1024]:
            raise BadInput(f"{path} is cut short or damaged; copy it again.") from None
        raise stranger from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise stranger
    if isinstance(data.get("version"), int) and data["version"] > VERSION:
        raise BadInput(
            f"{path} is in result format {data['version']}, and this abreast reads up to "
            f"{VERSION}; upgrade abreast."
        )
    try:
        result = Result.model_validate({"kind": _kind(data)} | data)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        where = ".".join(map(str, error["loc"]))
        raise BadInput(f"{path} is damaged at {where} ({error['msg']}); copy it again.") from None

    if "kind" not in data:
        _recover_records(result)
    firsts: dict[tuple[str, str], Trial] = {}
    for trial in result.trials:
        first = firsts.setdefault((trial.case, trial.target), trial)
        trial.outputs = first.outputs if trial.outputs_left_out else trial.outputs
    return result


def _trial_at_once(data: dict[str, Any]) -> Any:
    """Left as lists until the whole file is parsed, trials would take five times the memory."""
    if "round" in data and "launch" in data:
        with contextlib.suppress(ValidationError):  # the result's own validation says where
            return Trial.model_validate(data)
    return data


def _kind(data: dict[str, Any]) -> Kind:
    """The first releases did not store it."""
    if data.get("checks_only"):
        return "check"
    return "compare" if data.get("gate") else "run" if data.get("launches") else "import"


def _recover_records(result: Result) -> None:
    """The first releases kept these records in the summary alone."""
    summary = result.summary
    result.capacities = list(summary.capacities)
    result.notices = [warning for warning in summary.warnings if warning != UNFINISHED_RUN]
    if result.status in ("failed", "interrupted") and result.notices:
        result.error = result.notices.pop()
    sampled = {case.name for case in result.cases if case.settings.sampling.temperature}
    for check in summary.checks:
        finding = Finding(**check.model_dump())
        if (check.excuse or "").startswith("already there"):
            finding.exemption = "already there"
        if check.name == MATCHES and check.evidence:
            finding.agreement = "wrong"
        elif check.name == MATCHES and check.status == "passed" and ";" in check.detail:
            finding.agreement = "new stream" if check.case in sampled else "within rounding"
        if result.kind == "check" or check.name not in OF_TRIALS or finding.agreement:
            result.findings.append(finding)


def resume(result: Result, stored: Result) -> Notice | None:
    """Takes over the work of an unfinished result of the same plan, if it is a matrix."""
    if len(result.cases) == 1 or stored.kind != result.kind:
        return None
    if stored.kind == "compare":
        _drop_what_is_redone(stored)
    else:
        _drop_open_blocks(stored, set(stored.finished))
    if not (cases := {*stored.finished, *(block.case for block in stored.blocks)}):
        return None
    absorb(result, stored, cases)
    return Notice(
        text=f"Resumed with {len(cases)} of {len(result.cases)} cases from the unfinished "
        f"run of {stored.started}; to start afresh, delete the result."
    )


def continue_from(result: Result, stored: Result) -> Notice:
    """Takes over the blocks of an earlier comparison of the same plan, and its passed checks."""
    _drop_what_is_redone(stored)
    stored.findings = [f for f in stored.findings if f.status == "passed" and f.name != MATCHES]
    stored.pictures, stored.checks_left_out = [], []
    absorb(result, stored, [case.name for case in result.cases])
    return Notice(
        text=f"Continued the comparison of {stored.started}, with its "
        f"{counted(len(stored.blocks), 'block')} of rounds."
    )


def _drop_what_is_redone(stored: Result) -> None:
    stored.skips = [] if stored.has_scenarios else stored.skips  # they are surveyed again
    stored.fidelities, stored.accuracies, stored.unjudged = [], [], []
    _drop_open_blocks(stored)


def _drop_open_blocks(stored: Result, finished: Collection[str] = ()) -> None:
    closed = {(block.case, block.index) for block in stored.blocks}
    stored.trials = [t for t in stored.trials if (t.case, t.block) in closed or t.case in finished]


def absorb(result: Result, other: Result, cases: Collection[str]) -> None:
    """Adds the other result's records of these cases. The summary is left as it was."""
    shift = len(result.launches)
    result.checks_left_out = list(dict.fromkeys(result.checks_left_out + other.checks_left_out))
    result.launches += [each.model_copy(update={"id": each.id + shift}) for each in other.launches]
    for made in (*other.warmups, *other.profiles, *other.trials):
        if made.case in cases:
            result.add(made.model_copy(update={"launch": made.launch + shift}))
    for record in (
        *other.blocks,
        *other.usual_noise,
        *other.skips,
        *other.findings,
        *other.pictures,
        *other.fidelities,
        *other.accuracies,
        *other.unjudged,
    ):
        if record.case in cases:
            result.add(record)
    result.finished += [n for n in other.finished if n in cases and n not in result.finished]
    result.notices += [notice for notice in other.notices if notice not in result.notices]
    result.judges = result.judges or other.judges
    if result.cases[-1].name in cases:
        result.capacities = other.capacities
    hosts = {case.name: case.host for case in other.cases if case.name in cases}
    for case in result.cases:
        case.host = hosts.get(case.name, case.host)
