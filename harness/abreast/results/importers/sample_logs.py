"""Two sample logs of lm-evaluation-harness (`--log_samples`), paired question by question."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import BaseModel, ValidationError

from abreast.errors import BadInput
from abreast.results.cases import CaseRecord
from abreast.results.head import TargetRecord
from abreast.results.host import Host
from abreast.results.quality import Accuracy, Flip
from abreast.results.records import Notice
from abreast.results.result import Result
from abreast.system.files import open_text
from abreast.system.json_rows import json_rows
from abreast.system.text import counted

TOOL = "lm-evaluation-harness"
_BEGINNING = 4096  # characters; `doc_id` is a sample's first key
_SHOWN = 500  # characters of a question or a reply


class _Sample(BaseModel, extra="allow"):
    doc_id: int
    doc: dict[str, Any]
    target: Any
    filtered_resps: list[Any]
    metrics: list[str]
    filter: str = "none"
    doc_hash: str = ""
    prompt_hash: str = ""

    def mark(self, metric: str) -> Any:
        return (self.model_extra or {}).get(metric)


Log = dict[tuple[str, int], _Sample]  # by filter and document


def is_sample_log(path: Path) -> bool:
    """Returns whether a file begins as one."""
    with open_text(path) as file:
        return '"doc_id"' in file.read(_BEGINNING)


def paired_logs(paths: Sequence[Path], names: Sequence[str], command: str, margin: float) -> Result:
    """Returns a case for each filter and each metric that is right or wrong. Raises BadInput."""
    if len(paths) != 2:
        raise BadInput(
            f"Sample logs of {TOOL} are read in pairs; give the baseline's and one more."
        )
    old, new = map(_read, paths)
    pairs = [(old[key], new[key]) for key in old if key in new]
    if not pairs or any(ours.doc_hash != theirs.doc_hash for ours, theirs in pairs):
        raise BadInput(
            f"{paths[0]} and {paths[1]} hold other questions; give two logs of one task."
        )
    task = re.sub(r"^samples_|_\d{4}-\d\d-\d\dT[\d.-]+$", "", paths[0].stem)
    kinds = dict.fromkeys((metric, ours.filter) for ours, _ in pairs for metric in ours.metrics)
    found = {kind: _accuracy(task, *kind, pairs) for kind in kinds}
    if not (accuracies := list(filter(None, found.values()))):
        raise BadInput(
            f"{paths[0]} and {paths[1]} share no metric that marks each answer with 0 or 1; "
            "give logs of a task that has one."
        )
    result = Result(
        kind="import",
        command=command,
        suite=task,
        shown_metrics=[],
        margin=margin,
        host=Host(),
        targets=[TargetRecord(name=name, text=name, engine=TOOL) for name in names],
        cases=[CaseRecord.of_figures(each.case, TOOL, TOOL) for each in accuracies],
        accuracies=accuracies,
    )
    for case in result.cases:  # a log does not say whose its questions are
        case.has_private_questions = True
    for text in _notices(old, new, [metric for (metric, _), each in found.items() if not each]):
        result.add(Notice(text=text))
    return result


def _read(path: Path) -> Log:
    log: Log = {}
    for line, row in json_rows(path):
        try:
            sample = _Sample.model_validate(row)
        except ValidationError:
            raise BadInput(
                f"{path}, line {line}: not a sample as {TOOL} logs it; give a samples_*.jsonl of "
                "--log_samples."
            ) from None
        if log.setdefault((sample.filter, sample.doc_id), sample) != sample:
            raise BadInput(
                f"{path}, line {line}: document {sample.doc_id} comes a second time; give the log "
                "of one run of one task."
            )
    return log


def _accuracy(
    task: str, metric: str, way: str, pairs: Sequence[tuple[_Sample, _Sample]]
) -> Accuracy | None:
    marked = [(a, b) for a, b in pairs if a.filter == way]
    if any(sample.mark(metric) not in (0, 1) for pair in marked for sample in pair):
        return None
    flips = [
        Flip(
            question=_shown(a.doc.get("question", a.doc)),
            expected=_shown(a.target),
            answers=(_reply(a), _reply(b)),
            is_lost=a.mark(metric) == 1,
            row=a.doc_id,
        )
        for a, b in marked
        if a.mark(metric) != b.mark(metric)
    ]
    return Accuracy(
        case=metric if way == "none" else f"{metric},{way}",
        task=task,
        method=f"as {TOOL} marked them",
        questions=len(marked),
        both_right=sum(a.mark(metric) == b.mark(metric) == 1 for a, b in marked),
        flips=flips,
        chance=fmean(1 / n if (n := len(a.filtered_resps)) > 1 else 0 for a, _ in marked),
    )


def _reply(sample: _Sample) -> str:
    """Of a multiple-choice task, it is the log-likelihood of each choice."""
    replies = (
        each[0] if each and isinstance(each, list) else each for each in sample.filtered_resps
    )
    return _shown(", ".join(map(str, replies)))


def _shown(value: object) -> str:
    return str(value).strip()[:_SHOWN]


def _notices(old: Log, new: Log, unmarked: Sequence[str]) -> Iterator[str]:
    if lone := {doc for _, doc in old.keys() ^ new.keys()}:
        yield f"Left out {counted(len(lone), 'question')} that only one log has."
    if other := {
        key[1] for key in old if key in new and old[key].prompt_hash != new[key].prompt_hash
    }:
        yield (
            f"The logs have other prompts for {counted(len(other), 'question')}, so their few-shot "
            "examples or templates differ, and the change in accuracy includes that."
        )
    if unmarked:
        yield f"Left out, as it is not just right or wrong: {', '.join(dict.fromkeys(unmarked))}."
