import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.errors import BadInput
from abreast.results.importers import read_figures
from support import invoke, junit, run, stored, write_rows

SERVE = {
    "date": "20261201-101500",
    "model_id": "m",
    "num_prompts": 100,
    "request_rate": "inf",
    "completed": 100,
    "request_throughput": 2.0,
    "output_throughput": 200.0,
    "request_goodput": None,
    "median_ttft_ms": 50.0,
}


def figures(*names):
    done = invoke("import", *names, "--json", "--output=i.json")
    return {metric["name"]: metric for metric in json.loads(done.stdout)["metrics"]}


@pytest.mark.parametrize(
    ("row", "name", "value"),
    [
        (SERVE, "median_ttft_ms", 50),
        (
            {"avg_latency": 0.5, "latencies": [0.5], "percentiles": {"50": 0.4}},
            "median_e2el_ms",
            400,
        ),
        ({"requests_per_second": 3, "tokens_per_second": 90}, "total_token_throughput", 90),
    ],
)
def test_each_of_vllm_benchs_files_is_read_however_it_was_saved(row, name, value):
    text = json.dumps({key.upper(): entry for key, entry in row.items()}, indent=4)
    Path("saved.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    found = figures("saved.txt")
    assert found[name]["baseline"] == pytest.approx(value)
    assert ("output_throughput" in found) == (row is SERVE)


def test_two_files_compare_as_unpaired_and_get_no_verdict():
    write_rows("old.json", [SERVE, SERVE])
    write_rows(
        "new.json", [SERVE | {"output_throughput": v, "num_prompts": 100} for v in (300, 301)]
    )
    metric = figures("old.json", "new.json")["output_throughput"]
    assert (round(metric["speedup"], 1), metric["interval"]) == (1.5, None)
    invoke("import", "old.json", "--output=kept.json")
    done = invoke("compare", "--baseline=kept.json", "--candidate=new.json")
    assert done.exit_code == 4
    assert "Unpaired: new is 1.50x" in done.stdout


def test_more_failures_in_an_imported_file_are_a_regression():
    write_rows("old.json", [SERVE])
    write_rows("new.json", [SERVE | {"completed": 90, "median_ttft_ms": 5}])
    done = invoke("compare", "--baseline=old.json", "--candidate=new.json")
    assert done.exit_code == 1
    assert "10 of 100 requests of new failed" in done.stderr


def test_what_is_written_for_vllm_bench_reads_back():
    run("fake", flags=["--repeats=1"])
    invoke("report", "r.json", "--format=vllm-bench", "--output=bench.json")
    row, ours = json.loads(Path("bench.json").read_text()), stored().trials[0].metrics
    assert (row["completed"], row["total_output_tokens"], row["total_num_tokens"]) == (3, 12, 27)
    assert {
        name: entry["baseline"] for name, entry in figures("bench.json").items()
    } == pytest.approx(ours)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"request_throughput": "fast"}', "request_throughput is not a number"),
        ('{"request_throughput": 0}', "no request succeeded"),
        ('{"request_throughput": 1', "cut short"),
        ('{"other": 1}', "is not as `vllm bench`"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(5),
)
def test_a_bad_import_gets_a_sentence(text, words):
    Path("bad").write_text(text)
    done = invoke("import", "bad")
    assert done.exit_code == 2
    assert words in done.stderr


def test_two_files_get_a_headline_about_their_failures_the_margin_and_junit():
    row = {"num_prompts": 100, "completed": 100, "request_throughput": 2, "output_throughput": 200}
    write_rows("old.json", [row])
    write_rows("new.json", [row | {"completed": 80, "output_throughput": 300}])
    sides = ("--baseline=old.json", "--candidate=new.json")
    done = invoke("compare", *sides, "--margin=20%", "--output=r.json")
    assert done.exit_code == 1
    assert done.stdout.startswith("MORE FAILURES: 20 of 100 requests failed"), done.stdout
    assert stored().margin == 0.2
    assert "20%" in done.stdout
    assert junit("failure") == ["failed-requests"]
    assert "as fast as" not in done.stdout


def write(name, **seconds):
    stats = {name: {"mean": s, "median": s / 2, "rounds": 5} for name, s in seconds.items()}
    listed = [{"name": n, "fullname": f"t.py::{n}", "stats": entry} for n, entry in stats.items()]
    Path(name).write_text(json.dumps({"benchmarks": listed}))
    return name


def test_two_imported_files_are_compared_as_unpaired():
    old, new = write("old.json", a=0.004, b=1, gone=1), write("new.json", a=0.002, b=2)
    done = invoke("import", old, new, "--output=r.json")
    assert done.exit_code == 0
    assert "unpaired" in done.stderr
    assert "such as gone" in done.stderr
    medians = [m for m in stored().summary.metrics if m.name == "median_call_ms"]
    assert [(m.case, m.speedup, m.interval) for m in medians] == [
        ("a", pytest.approx(2), None),
        ("b", pytest.approx(0.5), None),
    ]
    assert medians[0].baseline == pytest.approx(2)
    assert invoke("report", "r.json", "--format=csv").exit_code == 0


JSON = st.recursive(
    st.none() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["benchmarks", "stats", "name", "mean"]), inner)
    ),
)


@given(JSON)
def test_any_other_json_is_refused_with_a_sentence(value):
    Path("f.json").write_text(json.dumps(value))
    with pytest.raises(BadInput, match=r"f\.json"):
        read_figures(Path("f.json"))
