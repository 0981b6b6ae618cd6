"""Microbenchmarks: the shipped ones, importing their files, and gating on them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.errors import BadInput
from abreast.exchange.read import read
from support import ROOT, invoke, stored

# Its clock is a counter, so that no verdict in a test depends on the machine.
BENCHMARK = """
import os, pytest

now = 0.0

@pytest.mark.benchmark(timer=lambda: now)
def test_work(benchmark):
    def work():
        global now
        now += float(os.environ["COST"])
    benchmark.pedantic(work, rounds=3)
"""


def write(name, **seconds):
    stats = {name: {"mean": s, "median": s / 2, "rounds": 5} for name, s in seconds.items()}
    listed = [{"name": n, "fullname": f"t.py::{n}", "stats": own} for n, own in stats.items()]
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
        read(Path("f.json"))


@pytest.mark.engine
@pytest.mark.parametrize(("cost", "code", "word"), [(1.0, 0, "PASS"), (1.1, 1, "SLOWER")])
def test_the_gate_on_a_microbenchmark(cost, code, word):
    Path("test_cost.py").write_text(BENCHMARK)
    sides = ["--baseline=builtin,env.COST=1", f"--candidate=builtin,env.COST={cost}"]
    done = invoke("compare", "test_cost.py", *sides, "--output=r.json")
    assert (done.exit_code, done.stdout.split(":")[0]) == (code, word), done.stderr
    assert stored().summary.cases[0].launches == 3


@pytest.mark.engine
def test_a_microbenchmark_that_fails_gives_no_verdict():
    Path("test_cost.py").write_text(BENCHMARK)
    done = invoke("compare", "test_cost.py", "--baseline=builtin", "--candidate=builtin")
    assert (done.exit_code, "gave no benchmarks" in done.stderr) == (3, True)


@pytest.mark.engine
def test_the_shipped_microbenchmarks_run_and_import():
    command = [sys.executable, "-m", "pytest", ROOT / "suites/micro", "--benchmark-json=b.json"]
    command += ["-k", "ngram or 32000-1-", "--num-req=4", "--num-token=300", "--num-iteration=5"]
    table = subprocess.check_output([*command, "--max-ngram", "5", "9"], text=True)
    assert (
        "|   # Request |   # Token |   Min Ngram |   Max Ngram |   Avg (us) |   Max (us) |" in table
    )
    assert invoke("import", "b.json", "--output=r.json").exit_code == 0
    assert "test_ngram[300-9-ours]" in [case.name for case in stored().cases]
