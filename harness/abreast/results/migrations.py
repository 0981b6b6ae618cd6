"""Bringing the data of an earlier release's result up to today's format."""

from typing import Any

from abreast.results.findings import MATCHES, OF_TRIALS
from abreast.results.result import UNFINISHED_RUN
from abreast.system.paths import are_shipped

Data = dict[str, Any]


def migrate(data: Data) -> None:
    """Changes a result of version 1 or 2 in place. Its verdict and its figures stay as stored."""
    if "kind" not in data:
        data["kind"] = _kind(data)
        _recover_records(data)
    _describe_cases(data)
    _mark_private_text(data)


def _kind(data: Data) -> str:
    if data.get("checks_only"):
        return "check"
    return "compare" if data.get("gate") else "run" if data.get("launches") else "import"


def _recover_records(data: Data) -> None:
    """The first releases kept these records in the summary alone."""
    summary, data["findings"] = data["summary"], []
    data["capacities"] = summary.get("capacities", [])
    data["notices"] = [warning for warning in summary["warnings"] if warning != UNFINISHED_RUN]
    if data["status"] in ("failed", "interrupted") and data["notices"]:
        data["error"] = data["notices"].pop()
    sampling = {case["name"]: case["settings"].get("sampling", {}) for case in data["cases"]}
    sampled = {name for name, settings in sampling.items() if settings.get("temperature")}
    for finding in map(dict, summary["checks"]):
        if (finding.get("excuse") or "").startswith("already there"):
            finding["exemption"] = "already there"
        if finding["name"] == MATCHES and finding.get("evidence"):
            finding["agreement"] = "wrong"
        elif (finding["name"], finding["status"]) == (MATCHES, "passed") and ";" in finding[
            "detail"
        ]:
            finding["agreement"] = "new stream" if finding["case"] in sampled else "within rounding"
        if data["kind"] == "check" or finding["name"] not in OF_TRIALS or "agreement" in finding:
            data["findings"].append(finding)


def _describe_cases(data: Data) -> None:
    """Each case's kind and gated metrics used to be worked out from the rest of the file."""
    gate = data.get("gate") or {}
    is_one_engine = len({target["engine"] for target in data["targets"]}) == 1
    for place, case in enumerate(data["cases"]):
        has_requests = case["workload"]["requests"]
        case["kind"] = "image" if case.get("image") else "text" if has_requests else "figures"
        case["is_main"] = not (place and gate.get("has_scenarios"))
        case["speeds"] = gate.get("metrics", []) if case["is_main"] else ["output_throughput"]
        costs = case["settings"].get("gate", {}).get("costs", []) if gate and is_one_engine else []
        case["costs"] = [name for name in costs if name not in case["speeds"]]


def _mark_private_text(data: Data) -> None:
    """Only a name tells whose a dataset was. A trace cannot be told from prompts."""
    tasks = {each["case"]: each["task"] for each in data.get("accuracies", ())}
    for case in data["cases"]:
        workload, texts = case["workload"], case["settings"].get("quality", {}).get("dataset")
        workload["is_private"] = case["kind"] == "text" and not are_shipped(workload["dataset"])
        case["has_private_questions"] = not are_shipped(tasks.get(case["name"]), texts)
