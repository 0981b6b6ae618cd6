"""Giving both sides the same texts and questions, with only one of them loaded at a time."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from statistics import fmean
from typing import Any, NamedTuple

from abreast.checks.scorer import Scorer
from abreast.errors import Unsupported
from abreast.model.tokenizer import Vocabulary
from abreast.plan.plan import Plan
from abreast.plan.quality import Exam
from abreast.results.quality import Accuracy, Fidelity, Flip, Unjudged
from abreast.results.records import Notice, Record
from abreast.stats.logprobs import Listed, kl_divergences, likeliest
from abreast.system.text import counted
from abreast.targets.launcher import Launcher
from abreast.targets.syntax import Target
from abreast.workload.tasks import Task, is_right

TOP = 256  # tokens listed at each position; on a small model they hold 94% of the probability
_AT_ONCE = 64  # questions, between signs of progress


class _Paper(NamedTuple):
    """One side's. Each part is the reason why there is none, if there is none."""

    scores: list[list[Listed]] | Unsupported
    replies: list[str] | Unsupported


def measure_quality(
    plan: Plan, exam: Exam, sides: Sequence[Target], launcher: Launcher
) -> Iterator[Record]:
    """Yields how each side compares with the first, or why that could not be found."""
    papers = (_sit(Scorer(plan, side, exam.case, launcher, TOP), exam, launcher) for side in sides)
    old = next(papers)
    for side, new in zip(sides[1:], papers, strict=True):
        yield from _compared(exam, side.name, old, new)


def _compared(exam: Exam, target: str, old: _Paper, new: _Paper) -> Iterator[Record]:
    case = exam.case.name
    if isinstance(old.scores, list) and isinstance(new.scores, list):
        yield _fidelity(exam, old.scores, new.scores).model_copy(update={"target": target})
    else:
        lack = new.scores if isinstance(old.scores, list) else old.scores
        reason = f"The KL divergence was not measured, since {lack}."
        yield Unjudged(case=case, reason=reason) if exam.needs_kl else Notice(text=reason)
    if not (isinstance(old.replies, list) and isinstance(new.replies, list)):
        why = new.replies if isinstance(old.replies, list) else old.replies
        yield Unjudged(case=case, reason=f"Accuracy was not measured, since {why}.")
    elif exam.task:
        found = _accuracy(case, exam.task, old.replies, new.replies)
        yield found.model_copy(update={"target": target})


def _sit(scorer: Scorer, exam: Exam, launcher: Launcher) -> _Paper:
    scores: list[list[Listed]] | Unsupported
    lengths = [len(probe.prompt) + probe.max_tokens for probe in exam.probes]
    with closing(scorer):
        features = scorer.load(max([len(exam.texts[0]) + 1, *lengths])).features
        launcher.progress.announce(f"scoring text with {scorer.target.name}")
        try:
            scores = scorer.score(exam.texts)
        except Unsupported as lack:
            scores = lack
        try:
            return _Paper(scores, list(_replies(scorer, exam, "stop" in features, launcher)))
        except Unsupported as lack:
            return _Paper(scores, lack)


def _replies(scorer: Scorer, exam: Exam, stops: bool, launcher: Launcher) -> Iterator[str]:
    vocabulary = Vocabulary(exam.case.checkpoint)
    for start in range(0, len(exam.probes), _AT_ONCE):
        assert exam.task
        launcher.progress.announce(f"asking {scorer.target.name}: {start} of {len(exam.probes)}")
        probes = [p if stops else p.but(stop=()) for p in exam.probes[start : start + _AT_ONCE]]
        for probe, answer in zip(probes, scorer.generate(probes), strict=True):
            yield exam.task.reply(vocabulary.continuation(probe.prompt, answer.token_ids))


def _fidelity(exam: Exam, old: list[list[Listed]], new: list[list[Listed]]) -> Fidelity:
    def surprises(side: list[list[Listed]]) -> list[float]:
        texts = (
            zip(lists, text[1:], strict=True) for lists, text in zip(side, exam.texts, strict=True)
        )
        return [-fmean(listed[token] for listed, token in text) for text in texts]

    def agreement(ours: list[Listed], theirs: list[Listed]) -> float:
        return fmean(map(_agree, ours, theirs))

    return Fidelity(
        case=exam.case.name,
        dataset=exam.case.settings.quality.dataset,
        texts=exam.texts,
        kl=kl_divergences(old, new, TOP),
        top1=list(map(agreement, old, new)),
        surprise=(surprises(old), surprises(new)),
    )


def _agree(ours: Listed, theirs: Listed) -> bool:
    """In 16 bits the likeliest tokens often tie, and then any of them will do."""
    return ours.get(likeliest(theirs, 1)[0]) == max(ours.values())


def _accuracy(case: str, task: Task, old: list[str], new: list[str]) -> Accuracy:
    flips, both_right = [], 0
    for question, row, ours, theirs in zip(task.questions, task.rows, old, new, strict=True):
        was_right, stays_right = is_right(question, ours), is_right(question, theirs)
        both_right += was_right and stays_right
        if was_right != stays_right:
            asked = {"question": question.text, "expected": question.accepted[0]}
            flips.append(Flip(**asked, answers=(ours, theirs), is_lost=was_right, row=row))
    method = f"greedy, after {counted(len(task.shots), 'example')}"
    counts: dict[str, Any] = {"questions": len(task.questions), "both_right": both_right}
    return Accuracy(
        case=case, task=task.name, method=method, flips=flips, chance=task.chance, **counts
    )
