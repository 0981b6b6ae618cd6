import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.errors import BadInput
from abreast.results.importers.files import read_figures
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
        ('{"request_throughput": "1,234"}', "request_throughput is not a number"),
        ('{"request_throughput": 0}', "no request succeeded"),
        ('{"request_throughput": 1', "cut short"),
        ('{"other": 1}', "is not as `vllm bench`"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(6),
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


def cases(*rows):
    invoke("import", write_rows("runs.json", rows), "--output=r.json")
    result = stored()
    rates = (m for m in result.summary.metrics if m.name == result.shown_metrics[0])
    return {metric.case: (metric.baseline, metric.rounds) for metric in rates}


@pytest.mark.parametrize(
    ("change", "names"),
    [
        ({"model_id": "big"}, ["model_id=m", "model_id=big"]),
        ({"max_num_seqs": 8}, ["max_num_seqs=None", "max_num_seqs=8"]),
        ({"gpu": "H100"}, ["gpu=None", "gpu=H100"]),
        ({"total_input_tokens": 400_000}, ["input_len=128", "input_len=4000"]),
    ],
)
def test_runs_are_told_apart_by_any_setting_label_or_length(change, names):
    first = SERVE | {"total_input_tokens": 12_800}
    again = first | {"date": "20261202-101500", "total_input_tokens": 12_900, "std_itl_ms": 3}
    found = cases(first, again, first | change | {"output_throughput": 10})
    assert found == dict(zip(names, [(pytest.approx(200), 2), (pytest.approx(10), 1)], strict=True))


def test_sglangs_file_gives_its_end_to_end_latency_and_none_of_its_servers_keys():
    row = {"random_input_len": 64, "completed": 9, "output_throughput": 900, "accept_length": 2.5}
    row |= {"median_e2e_latency_ms": 700, "server_info": {"tp_size": 1, "api_key": "one"}}
    other = row | {"server_info": {"tp_size": 2, "api_key": "two", "random_seed": 5}}
    assert list(cases(row, other)) == ["tp_size=1", "tp_size=2"]
    metrics = stored().trials[0].metrics
    assert (metrics["median_e2el_ms"], metrics["mean_accepted_length"]) == (700, 2.5)
    assert "Timed by SGLang's bench_serving" in Path("r.md").read_text()


def test_probes_and_diffusion_are_outcomes_and_the_acceptance_length_is_kept():
    more = [
        {"probe_completed": n, "probe_p99_e2el_ms": n, "diffusion_denoising_steps": n}
        for n in (1, 2)
    ]
    rows = (SERVE | each | {"spec_decode_acceptance_length": 2.5} for each in more)
    assert [rounds for _, rounds in cases(*rows).values()] == [2]
    assert stored().trials[0].metrics["mean_accepted_length"] == 2.5


def test_a_secret_among_a_runs_labels_is_neither_written_nor_a_setting():
    labels = [("hf_one1One1One1", "a"), ("hf_two2Two2Two2", "a"), ("hf_two2Two2Two2", "b")]
    rows = (SERVE | {"hf_token": key, "url": f"http://me:{key}@{host}"} for key, host in labels)
    assert [rounds for _, rounds in cases(*rows).values()] == [2, 1]
    assert "hf_" not in Path("r.json").read_text() + Path("r.md").read_text()


def test_llama_benchs_tests_are_cases_and_its_repetitions_are_rounds():
    test = {"n_threads": 2, "n_prompt": 0, "n_gen": 16, "avg_ts": 20, "samples_ts": [20, 20]}
    prompt = test | {"n_prompt": 32, "n_gen": 0, "avg_ns": 7, "samples_ts": [90]}
    assert cases(prompt, test, test | {"n_threads": 1, "samples_ts": [11]}) == {
        "test=pp32,n_threads=2": (pytest.approx(90), 1),
        "test=tg16,n_threads=2": (pytest.approx(20), 2),
        "test=tg16,n_threads=1": (pytest.approx(11), 1),
    }


@pytest.mark.parametrize(
    "command", [["import", "a", "b"], ["compare", "--baseline=./a", "--candidate=./b"]]
)
def test_files_of_different_work_get_no_ratio(command):
    write_rows("a", [SERVE | {"total_input_tokens": 10_000, "total_output_tokens": 5000}])
    write_rows("b", [SERVE | {"total_input_tokens": 900_000, "total_output_tokens": 5100}])
    said = " ".join(invoke(*command, "--output=r.json").stdout.split())
    assert "a request had 100 prompt tokens in a, and 9,000 prompt tokens in b." in said
    assert not any(metric.speedup for metric in stored().summary.metrics)
    assert "as fast" not in said
