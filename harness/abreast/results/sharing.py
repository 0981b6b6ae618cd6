"""A result without the user's own prompts, questions and outputs, which stay on their machine."""

import json
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

from abreast.results.cases import CaseRecord
from abreast.results.findings import FORM, IMAGES, MATCHES, WORKLOAD, Evidence, Finding
from abreast.results.quality import Accuracy
from abreast.results.records import Output, Trial
from abreast.results.result import Result
from abreast.results.summary import Summary
from abreast.results.workload import Request, Workload
from abreast.worker.images import sources_of

_OF_THE_WORKLOAD = (WORKLOAD, MATCHES, FORM, IMAGES)  # the others bring their own prompts
_BREACHES = {
    "token": "it gave a token that is wrong by more than rounding",
    "logprob": "a log-probability is wrong by more than rounding",
    "vector": "its answer is wrong by more than rounding",
    "exact": "it gave another token than the baseline",
    "seed": "it gave another token under the same seed",
    "crash": "the engine crashed",
}


def for_reports(result: Result) -> Result:
    """Returns it with nothing private in any part that a report quotes."""
    if not result.is_private:
        return result
    private = {case.name for case in result.cases if case.workload.is_private}
    findings = [_finding(result.case(each.case), each) for each in result.findings]
    unquoted = dict.fromkeys(("shared", "baseline", "candidate"), "")
    parts = {
        "findings": findings,
        "summary": _summary(result, findings),
        "accuracies": [_accuracy(result.case(each.case), each) for each in result.accuracies],
        "differences": [
            each.model_copy(update=unquoted) if each.case in private else each
            for each in result.differences
        ],
    }
    return result.model_copy(update=parts)


def for_sharing(result: Result) -> Result:
    """Returns it with nothing private anywhere. It still gives the very same reports."""
    if not result.is_private:
        return result
    result = for_reports(result)
    private = {case.name for case in result.cases if case.workload.is_private}
    stand_ins = {name: _StandIns() for name in private}
    parts = {
        "is_stripped": True,
        "cases": [
            case.model_copy(update={"workload": _workload(case.workload)}) for case in result.cases
        ],
        "trials": [stand_ins[t.case].trial(t) if t.case in private else t for t in result.trials],
        "fidelities": [
            each.model_copy(update={"texts": [[0] * len(text) for text in each.texts]})
            for each in result.fidelities
        ],
        "golden": [],
        "baseline_golden": [],
    }
    return result.model_copy(update=parts)


def declare_public(result: Result) -> Result:
    """Marks all of its text as fit to quote, as the user has asked, and returns it."""
    for case in () if result.is_stripped else result.cases:
        case.workload.is_private = case.has_private_questions = False
    return result


def _finding(case: CaseRecord, finding: Finding) -> Finding:
    is_quoting = finding.status == "failed" and finding.name in (*_OF_THE_WORKLOAD, case.kind)
    if not (is_quoting and case.workload.is_private) or finding.is_withheld:
        return finding
    place, evidence = finding.request, finding.evidence
    problem = "its answer lacks the form that was asked for"
    if evidence:
        place = _place_in(case.workload, evidence)
        problem = _BREACHES.get(evidence.rule, f"it breaks the rule {evidence.rule!r}")
        evidence = evidence.model_copy(update={"probes": [], "context": None})
    where = "a request" if place is None else case.workload.request_name(place)
    where += f", token {evidence.position}" if evidence and evidence.position is not None else ""
    detail = f"{where}: {problem} (abreast report --share-prompts shows the private text)"
    return finding.model_copy(update={"detail": detail, "evidence": evidence, "is_withheld": True})


def _place_in(workload: Workload, evidence: Evidence) -> int | None:
    """A failing batch has been cut down, but each of its requests has kept its seed."""
    if evidence.request is None or not evidence.probes:
        return None
    probe = evidence.probes[evidence.request]
    alike = [place for place, each in enumerate(workload.requests) if each.seed == probe.seed]
    asked = set(probe.prompt)
    return max(alike, key=lambda p: len(asked & {*workload.requests[p].prompt}), default=None)


def _summary(result: Result, findings: Iterable[Finding]) -> Summary:
    """The summary's sentences are made from the findings, and from what servers said."""
    summary = result.summary.model_copy(deep=True)
    withheld = {(each.case, each.name, each.target): each for each in findings if each.is_withheld}
    for check in summary.checks:
        if found := withheld.get((check.case, check.name, check.target)):
            for obligation in summary.obligations:
                obligation.reason = obligation.reason.replace(check.detail, found.detail)
            check.detail, check.evidence = found.detail, found.evidence
    private = (trial for trial in result.trials if result.case(trial.case).is_private)
    for words in {words for trial in private for words in trial.failure_details.values() if words}:
        summary.warnings = [w.replace(repr(words), "what its log has") for w in summary.warnings]
    return summary


def _accuracy(case: CaseRecord, accuracy: Accuracy) -> Accuracy:
    unquoted = {"question": "", "expected": "", "answers": ("", "")}
    flips = [flip.model_copy(update=unquoted) for flip in accuracy.flips]
    return accuracy.model_copy(update={"flips": flips}) if case.has_private_questions else accuracy


def _workload(workload: Workload) -> Workload:
    def blank(request: Request) -> Request:
        own = {name: "{}" if isinstance(v, str) else v for name, v in request.sampling.items()}
        own |= {"stop": ("",) * len(own["stop"])} if "stop" in own else {}
        text: dict[str, Any] = {"prompt": [0] * len(request.prompt), "sampling": own}
        text["chat"] = request.chat and "{}"
        text["logged"] = request.logged and replace(request.logged, body="{}")
        if request.image_chat:
            images = [{"source": ""} for _ in sources_of(request.image_chat)]
            text["image_chat"] = json.dumps([{"content": images}])
        text["payload"] = request.payload and request.payload.blanked()
        return Request.model_validate(dict(request) | text)

    if not workload.is_private:
        return workload
    requests = {"requests": workload.requests, "history": workload.history}
    return workload.model_copy(update={name: [*map(blank, of)] for name, of in requests.items()})


class _StandIns:
    """Outputs for one case that tell only how long each is, and where any two of them part."""

    def __init__(self) -> None:
        self._trees: dict[Hashable, dict[Any, Any]] = {}

    def trial(self, trial: Trial) -> Trial:
        stored = [] if trial.outputs_left_out else trial.outputs
        outputs = [self._output(place, output) for place, output in enumerate(stored)]
        return trial.model_copy(update={"outputs": outputs, "failure_details": {}})

    def _output(self, place: int, output: Output) -> Output:
        letters = (chr(ord("a") + n % 26) for n in self._numbered((place, "text"), output.text))
        parts = {
            "token_ids": self._numbered((place, "ids"), output.token_ids),
            "text": output.text and "".join(letters),
            "calls": output.calls and [("", "")] * len(output.calls),
        }
        return Output.model_validate(dict(output) | parts)

    def _numbered(self, key: Hashable, items: Iterable[Hashable] | None) -> list[int]:
        """Numbers each item among those that have followed the same beginning."""
        node, numbers = self._trees.setdefault(key, {}), []
        for item in items or ():
            number, node = node.setdefault(item, (len(node), {}))
            numbers.append(number)
        return numbers
