"""Files that guidellm and aiperf wrote, shortened, for a server with known timing.

It took 50 ms to the first of 8 tokens, and 10 ms for each further one. Prompts had 32 tokens.
"""

import json
from pathlib import Path

import pytest

from abreast.errors import BadInput
from abreast.results.importers.files import read_figures
from support import ROOT, invoke, stored

FILES = ROOT / "tests/data/peers"


@pytest.mark.parametrize(
    ("name", "cases", "failed_of_all"),
    [
        ("guidellm-0.8.1", ["load=concurrent@1", "load=concurrent@4"], (8, 40)),
        ("guidellm-0.5.3", ["load=constant@20"], (4, 20)),
        ("aiperf-0.13.0", ["default"], (4, 20)),
        ("aiperf-0.3.0", ["default"], (4, 20)),
    ],
)
def test_the_figures_are_the_servers_under_vllms_definitions(name, cases, failed_of_all):
    assert invoke("import", FILES / f"{name}.json", "--output=r.json").exit_code == 0
    result = stored()
    assert [case.name for case in result.cases] == cases
    assert (result.main.model, result.trials[0].failed_of_all) == ("m", failed_of_all)
    for trial in result.trials:
        figures = trial.metrics
        assert (trial.counters["input_len"], trial.counters["output_len"]) == (32, 8)
        latencies = [figures[f"median_{each}_ms"] for each in ("ttft", "tpot", "e2el")]
        assert latencies == pytest.approx([54, 10, 124], rel=0.05)
        rates = [figures[f"{each}_throughput"] for each in ("output", "total_token")]
        assert rates == pytest.approx([n * figures["request_throughput"] for n in (8, 40)], rel=0.1)
        assert ("p99_itl_ms" in figures) == name.startswith("aiperf")


def test_guidellms_first_layout_is_read():
    [(case, [run])] = read_figures(FILES / "guidellm-0.3.1.json").rounds.items()
    assert (case, run.metrics["mean_tpot_ms"]) == ("load=constant@20", pytest.approx(10, rel=0.01))


@pytest.mark.parametrize("name", ["guidellm-0.8.1-unstreamed-sweep", "aiperf-0.13.0-unstreamed"])
def test_what_was_not_measured_is_left_out(name):
    for [run] in read_figures(FILES / f"{name}.json").rounds.values():
        assert {name.split("_")[1] for name in run.metrics if name.endswith("_ms")} == {"e2el"}


def test_joined_exports_of_aiperf_are_rounds_and_cases():
    run = json.loads((FILES / "aiperf-0.13.0.json").read_text())
    texts = [json.dumps(run, indent=2)] * 2
    run["input_config"]["phases"][0]["concurrency"] = 8
    Path("all.json").write_text("".join([*texts, json.dumps(run, indent=2)]))
    rounds = read_figures(Path("all.json")).rounds
    assert {case: len(runs) for case, runs in rounds.items()} == {
        "concurrency=4": 2,
        "concurrency=8": 1,
    }


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("aiperf-0.13.0", '"unit": "ms"', '"unit": "sec"', "at time_to_first_token.unit"),
        ("aiperf-0.13.0", '"was_cancelled": false', '"was_cancelled": true', "was cancelled"),
        ("aiperf-0.13.0", '"input_config"', '"metadata"', "give the profile_export_aiperf.json"),
        ("guidellm-0.5.3", '"successful": 16', '"successful": 0', "no request succeeded"),
        ("guidellm-0.5.3", '"request_latency"', '"other"', "at benchmarks.0.metrics.request_lat"),
    ],
)
def test_a_file_that_cannot_be_read_rightly_is_refused(name, old, new, cause):
    Path("changed.json").write_text((FILES / f"{name}.json").read_text().replace(old, new))
    with pytest.raises(BadInput, match=cause):
        read_figures(Path("changed.json"))
