"""The texts and questions by which two sides' quality is compared, as token ids."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from abreast.errors import BadInput
from abreast.model.tokenizer import Tokenizer
from abreast.plan.plan import Plan
from abreast.plan.scenarios import Scenario
from abreast.results.findings import Probe
from abreast.workload.dataset import Dataset, find_dataset
from abreast.workload.gsm8k import NotFetched
from abreast.workload.tasks import Task, read_task

_SCORED, _FEWEST_TEXTS = 128, 8  # tokens of each text
_SHORTEST_REPLY, _LONGEST_REPLY = 16, 256


@dataclass(frozen=True)
class Exam:
    """What both sides are given in one case."""

    case: Scenario
    texts: list[list[int]]
    task: Task | None
    probes: list[Probe]  # one for each question
    needs_kl: bool  # or nothing would tell a right side from a wrong one


def plan_exams(plan: Plan) -> list[Exam]:
    """Returns one for each set of engine options under which quality is to be compared.

    That is wherever a task is named, or the sides' outputs need not be equal. Raises BadInput.
    """
    exams = []
    for case, *_ in plan.on_own_model().groups():
        wanted, is_unlike = case.settings.quality, bool(case.why_unlike(plan.targets))
        is_unlike &= case.settings.gate.outputs
        if not (wanted.task or is_unlike):
            continue
        tokenizer, task = Tokenizer(case.checkpoint), None
        if wanted.task:
            folder = plan.suite.folder_of("quality.task")
            try:
                task = read_task(wanted.task, folder, wanted.shots, wanted.questions)
                plan.warnings.extend(text for text in task.warnings if text not in plan.warnings)
            except NotFetched as error:
                if not plan.suite.is_recipe or "quality.task" in plan.suite.overridden:
                    raise
                plan.warnings.append(f"The recipe's accuracy is not compared. {error}")
                if not is_unlike:
                    continue
        dataset = find_dataset(wanted.dataset, plan.suite.folder_of("quality.dataset"))
        probes = _probes(task, tokenizer, case.checkpoint.context) if task else []
        exams.append(Exam(case, _texts(dataset, tokenizer, wanted.tokens), task, probes, is_unlike))
    return exams


def _texts(path: Path, tokenizer: Tokenizer, tokens: int) -> list[list[int]]:
    """The dataset's text is cut into equal lengths, each after any start token of the model's."""
    start, ids = tokenizer.encode("")[:1], list[int]()
    size = _SCORED + 1 - len(start)
    for text in _passages(path):
        ids += tokenizer.encode(f"{text}\n\n", special_tokens=False)
        if len(ids) // size >= tokens // _SCORED:
            break
    if (count := min(len(ids) // size, tokens // _SCORED)) < _FEWEST_TEXTS:
        raise BadInput(
            f"{path} has {len(ids):,} tokens, and quality takes {_FEWEST_TEXTS * size:,}; give "
            "quality.dataset a longer file."
        )
    return [start + ids[index * size : (index + 1) * size] for index in range(count)]


def _passages(path: Path) -> Iterator[str]:
    for _, (content, reply, *_) in Dataset(path).prompts():
        yield from [content] if isinstance(content, str) else (text for _, text in content)
        yield from filter(None, [reply])


def _probes(task: Task, tokenizer: Tokenizer, context: int | None) -> list[Probe]:
    longest = max(len(tokenizer.encode(each.worked)) for each in (*task.shots, *task.questions))
    most = min(2 * longest + _SHORTEST_REPLY, _LONGEST_REPLY) if task.shots else _LONGEST_REPLY
    prompts = [tuple(tokenizer.encode(task.prompt(question))) for question in task.questions]
    if context and (needed := max(map(len, prompts)) + most) > context:
        raise BadInput(
            f"A question of {task.name} takes {needed:,} tokens with its examples and its reply, "
            f"and the model's context is {context:,}; lower quality.shots."
        )
    return [Probe(prompt=p, max_tokens=most, ignore_eos=False, stop=task.stops) for p in prompts]
