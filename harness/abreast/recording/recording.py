"""Keeping a result's files true, however its command ends."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from abreast.errors import AbreastError, BadInput, Interrupted, MeasurementFailed, explained
from abreast.plan.plan import Plan
from abreast.recording.earlier import continue_from, resume
from abreast.recording.invocation import Invocation
from abreast.recording.repeat import write_repeat_commands
from abreast.report.progress import Bar
from abreast.report.terminal import print_blocks, print_warnings
from abreast.report.text import MARK
from abreast.results import store
from abreast.results.cases import CaseRecord
from abreast.results.findings import Finding
from abreast.results.head import FORMAT, Kind
from abreast.results.points import read_head
from abreast.results.records import Block, Capacity, Finished, Launch, Notice, OfCase, Record, Trial
from abreast.results.result import UNFINISHED_RUN, Result
from abreast.results.sharing import for_reports
from abreast.results.store import ResultFiles
from abreast.results.summary import Summary
from abreast.results.survey import Skip
from abreast.system.files import has_mark, make_writable_folder, protect_foreign_file
from abreast.system.machine import interference
from abreast.system.paths import portable
from abreast.system.terminal import console
from abreast.system.text import counted, printable
from abreast.targets.launcher import Launcher
from abreast.targets.origins import Origins
from abreast.targets.releases import untested

_REPORTS = (".md", ".png", ".xml")
_SAVING_S, _SAVING_SHARE = 3.0, 0.05  # saves may take that long, and that share of the time so far


# It returns a result's summary, given the cases that have changed since the last, if that is known.
Decide = Callable[[Result, Collection[str] | None], Summary]


class Recording:
    """A context manager that keeps a result on disk as it grows, and reports it at the end.

    Whatever is raised inside comes out as an AbreastError, once the files say so too.
    """

    result: Result
    files: ResultFiles

    def __init__(self, kind: Kind, call: Invocation, decide: Decide) -> None:
        self._decide = decide
        self._kind, self._call, self.log = kind, call, console(stderr=True)
        self._plan: Plan | None = None
        self._bar: Bar | None = None
        self._shown: list[str] = []
        self._previous: Path | None = None
        self._spares_unfinished = False
        self._is_in_the_way = False  # an unfinished result, whose work is not taken over
        self._held, self._origins = ExitStack(), Origins()
        self._is_locked = False
        self._changed: set[str] = set()  # cases, since the last summary
        self._began, self._saving_s = time.perf_counter(), 0.0

    def __enter__(self) -> "Recording":
        return self

    def __exit__(self, _: object, exception: BaseException | None, __: object) -> None:
        self._origins.renew()
        error = self._explained(exception) if exception else None
        try:
            self._conclude(error)
        except Exception as failure:  # in summarising, saving or drawing
            error = error or explained(failure)
            with contextlib.suppress(Exception):
                self._conclude(error, summarising=False)
        self._held.close()
        if error:
            if hasattr(self, "result"):
                error.result = self.result
                error.figures = for_reports(self.result).summary.model_dump()
            raise error from None

    def claim(self, suite: str) -> ResultFiles:
        """Chooses the files, and refuses any that are not ours or cannot be written."""
        if self._call.profile and self._call.ray:
            raise BadInput("A node's profiles would be lost; leave out --profile or --ray.")
        if self._call.profile:
            make_writable_folder(self._call.profile, "--profile")
        return self._claim_files(suite)

    def _claim_files(self, suite: str) -> ResultFiles:
        self._lock(ResultFiles.claim(self._call.output, suite))
        for suffix in _REPORTS if self._kind in ("compare", "check") else _REPORTS[:2]:
            protect_foreign_file(self.files.beside(suffix), MARK)
        return self.files

    def _lock(self, files: ResultFiles) -> None:
        if not self._is_locked:
            self._held.enter_context(files.locked())
            self.files, self._is_locked = files, True

    def begin(self, result: Result, plan: Plan | None = None) -> Result:
        """Starts from this result, or from where the file has an unfinished one of its plan."""
        if plan and self._call.trees not in (None, [target.tree for target in plan.targets]):
            raise MeasurementFailed("it has another working tree; give all nodes the same files.")
        if self._kind != "check" and result.kind != "import" and not self._call.ray:
            result.notices += interference()
        self._take_over(result, plan)
        self.result, self._plan, self._shown = result, plan, list(result.notices)
        result.summary = self._decide(result, None)
        if result.is_gate:
            self._retire_earlier_verdict()
        print_warnings(self.log, self._shown)
        return result

    def _take_over(self, result: Result, plan: Plan | None) -> None:
        """Resumes or continues earlier work, and sees that none is written over."""
        path, continues = self.files.result, self._call.continues
        if plan and continues:
            result.add(continue_from(result, _to_continue(continues, result)))
            if path.exists() and path.samefile(continues):
                return
        stored = self._readable_result(result)
        if not stored or stored.status == "complete" or stored.is_empty:
            return
        may_resume = (
            plan and not (continues or stored.is_stripped) and stored.digest == result.digest
        )
        if notice := may_resume and result.kind != "check" and resume(result, stored):
            result.add(notice)
        self._is_in_the_way = not notice

    def _readable_result(self, new: Result) -> Result | None:
        """Returns the result that is at our path. One that cannot be read is set aside."""
        path = self.files.result
        if not has_mark(path, FORMAT):
            return None
        try:
            return store.load(path)
        except BadInput:
            new.add(self.files.set_aside("is damaged or from a newer abreast"))
            return None

    @contextmanager
    def launcher(self, bar: Bar) -> Iterator[Launcher]:
        """Yields a launcher that logs beside the result, while the bar follows the records."""
        launched = len(self.result.launches)
        with bar, Launcher(self.files.logs, bar, launched, self._origins) as launcher:
            self._bar = bar
            yield launcher
        self._bar = None

    def add(self, records: Iterable[Record]) -> None:
        """Keeps each record as it comes."""
        result = self.result
        for record in records:
            result.add(record)
            if isinstance(record, Launch):
                engine = next(each.engine for each in result.targets if each.name == record.target)
                self.add(Notice(text=text) for text in untested(engine, record.version))
            # A comparison is saved by the block: a small model finishes many trials in a second.
            is_step = isinstance(record, Trial) and result.kind == "run"
            if is_step or isinstance(record, Block | Finding | Finished | Capacity | Skip):
                self._changed |= {record.case} if isinstance(record, OfCase) else set()
                self._bring_up_to_date()
            if self._bar:
                self._bar.added(record)

    def add_cases(self, cases: Iterable[CaseRecord]) -> None:
        """Keeps cases that were not planned at first. They are saved with the next record."""
        for case in cases:
            self.result.add_case(case)
            self._changed.add(case.name)

    def follow(self, plan: Plan) -> None:
        """Goes on with a plan that has gained scenarios."""
        known, self._plan = {case.name for case in self.result.cases}, plan
        new = (case for case in plan.cases if case.name not in known)
        self.add_cases([case.record(plan.targets, self.result.gate) for case in new])

    def absorb(self, theirs: Result, cases: Collection[str]) -> None:
        """Keeps the records of these cases from a node's result. They are saved with the next."""
        self.result.absorb(theirs, cases)
        self._changed.update(cases)
        self.result.summary = self._decide(self.result, self._changed)

    def _bring_up_to_date(self) -> None:
        """The whole file is written each time, so a large one is written less often.

        The share is of the whole run, so that a long trial pays for all the records it ends with.
        """
        began = time.perf_counter()
        is_due = self._saving_s <= _SAVING_S + _SAVING_SHARE * (began - self._began)
        if is_due or self.result.kind != "run":  # the stopping rule reads the summary
            self.result.summary = self._decide(self.result, self._changed)
            self._changed = set()
        if is_due:
            self._save()
            self._saving_s += time.perf_counter() - began

    def announce(self, notices: Sequence[Notice]) -> None:
        """Keeps these and prints them now. Other notices wait for the end."""
        self.add(notices)
        texts = [notice.text for notice in notices if notice.text not in self._shown]
        print_warnings(self.log, texts)
        self._shown += texts

    def _explained(self, exception: BaseException) -> AbreastError:
        if not (isinstance(exception, KeyboardInterrupt) and hasattr(self, "result")):
            return explained(exception)
        result = self.result
        done = counted(len(result.trials), "trial")
        if result.kind == "check":
            done = counted(len(result.findings), "check")
        resumes = len(result.cases) > 1 and (result.finished or result.blocks)
        way = f"; to go on, run it again with --output {self.files.result}" if resumes else ""
        return Interrupted(f"Interrupted after {done}{way}.")

    def _retire_earlier_verdict(self) -> None:
        """From here on, however this command ends, no file gives the last one's verdict."""
        path, head = self.files.result, None
        with contextlib.suppress(AbreastError, OSError):
            head = read_head(path) if path.is_file() else None
        if head and head["status"] == "complete":
            protect_foreign_file(previous := self.files.beside(".previous.json"), FORMAT)
            self._previous = path.resolve().replace(previous)
        elif head:
            self._spares_unfinished = bool(head["summary"]["metrics"] or head["summary"]["checks"])
        if not self._spares_unfinished:
            self._remove_reports()

    def _remove_reports(self) -> None:
        for path in map(self.files.beside, _REPORTS):
            if has_mark(path, MARK):
                path.unlink()

    def _conclude(self, error: AbreastError | None, summarising: bool = True) -> None:
        if not hasattr(self, "result") and not self._record_refusal():
            return
        result = self.result
        result.status = "failed" if error else "complete"
        if isinstance(error, Interrupted):
            result.status = "interrupted"
        result.error = str(error) if error else None
        if not result.is_empty:
            self._make_way()
        if error and self._previous:
            result.add(Notice(text=f"The earlier result is now {portable(self._previous)}."))
        result.summary = self._decide(result, None) if summarising else _as_error(result)
        all_warnings = for_reports(result).summary.warnings
        warnings = [w for w in all_warnings if w not in (*self._shown, result.error)]
        print_warnings(self.log, warnings)
        self._shown += warnings
        if result.is_empty and (self._spares_unfinished or not result.is_gate):
            return
        self._save()
        self._remove_reports()
        self._report()
        if self._previous and not error:
            self._previous.unlink()

    def _record_refusal(self) -> bool:
        """A refused gate writes a result to its --output, so that CI has something to post."""
        if self._kind not in ("compare", "check") or not self._call.output:
            return False
        try:
            self._lock(ResultFiles(self._call.output))
        except (AbreastError, OSError):
            return False
        # The command line is left out, since a secret in it may be the cause.
        refusal = Result.refused(self._kind, f"abreast {self._kind}")
        self._readable_result(refusal)
        self._retire_earlier_verdict()
        try:
            self._claim_files("")
        except (AbreastError, OSError):  # they are another's, or cannot be written
            if not self._previous:
                return False
        self.result = refusal
        return True

    def _make_way(self) -> None:
        """Sets an unfinished result aside. A command that measures nothing leaves it be."""
        if self._is_in_the_way:
            self._is_in_the_way = False
            self.announce([self.files.set_aside("was unfinished and cannot be resumed")])

    def _save(self) -> None:
        self._make_way()
        if self._plan:
            write_repeat_commands(self.result, self._plan, self.files.result)
        store.save(self.result, self.files.result)

    def _report(self) -> None:
        from abreast.report import export  # matplotlib stays out of memory until now

        result, files = self.result, self.files
        written = [files.result, *export.write([result], "markdown", files.beside(".md"))]
        written += export.write([result], "junit", files.beside(".xml")) if result.is_gate else []
        if out := self._call.out:
            print_blocks(out, export.blocks(result))
            written += [files.scripts / each.file for each in result.scripts if each.file]
            for file in (*written, *(profile.path for profile in result.profiles if profile.path)):
                out.print(f"Wrote {printable(str(file))}", soft_wrap=True)


def _as_error(result: Result) -> Summary:
    """Returns the last summary as that of a failure, for when no new one can be made."""
    warnings = [*result.notices, result.error or UNFINISHED_RUN]
    return result.summary.model_copy(update={"verdict": "error", "warnings": warnings})


def _to_continue(path: Path, new: Result) -> Result:
    stored = store.load_whole(path)
    was_on_a_cluster = bool(stored.finished)
    if stored.kind != "compare" or was_on_a_cluster or stored.digest != new.digest:
        raise BadInput(
            f"{path} is not a comparison of these targets, with these settings and weights, on "
            "this machine; repeat its command, or leave out --continue."
        )
    return stored
