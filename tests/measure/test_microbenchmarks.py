"""Microbenchmarks: the shipped ones, importing their files, and gating on them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from abreast.targets.locate import Locator
from abreast.targets.syntax import parse_targets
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

def test_gone(benchmark):
    pytest.skip("it has moved")
"""


@pytest.mark.engine
@pytest.mark.parametrize(("cost", "code", "word"), [(1.0, 0, "PASS"), (1.1, 1, "SLOWER")])
def test_the_gate_on_a_microbenchmark(cost, code, word):
    Path("test_cost.py").write_text(BENCHMARK)
    sides = ["--baseline=builtin,env.COST=1", f"--candidate=builtin,env.COST={cost}"]
    done = invoke("compare", "test_cost.py", *sides, "--output=r.json")
    assert (done.exit_code, done.stdout.split(":")[0]) == (code, word), done.stderr
    assert stored().summary.cases[0].launches == 4
    assert "skipped 1 benchmark (it has moved)" in done.stderr


@pytest.mark.engine
def test_a_microbenchmark_that_fails_gives_no_verdict():
    Path("test_cost.py").write_text(BENCHMARK)
    done = invoke("compare", "test_cost.py", "--baseline=builtin", "--candidate=builtin")
    assert done.exit_code == 3
    assert "gave no benchmarks" in done.stderr


@pytest.mark.engine
def test_the_shipped_microbenchmarks_run_and_import():
    command = [sys.executable, "-m", "pytest", ROOT / "suites/micro", "--benchmark-json=b.json"]
    command += ["-k", "ngram or 32000-1-", "--num-req=4", "--num-token=300", "--num-iteration=5"]
    table = subprocess.check_output([*command, "--max-ngram", "5", "9"], text=True)
    assert (
        "|   # Request |   # Token |   Min Ngram |   Max Ngram |   Avg (us) |   Max (us) |" in table
    )
    assert "vLLM is not installed (5 benchmarks)" in table
    assert invoke("import", "b.json", "--output=r.json").exit_code == 0
    assert "test_ngram[300-9-ours]" in [case.name for case in stored().cases]


def environment(name, cost):
    """One that has `pkg` installed, and borrows all else from the tests' own."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", name], check=True)
    [site] = Path(name).glob("lib/*/site-packages")
    (site / "base.pth").write_text(str(Path(pytest.__file__).parents[1]))
    (site / "pkg").mkdir()
    (site / "pkg/__init__.py").write_text(f"COST = {cost}")
    return f"builtin@{name}"


@pytest.mark.engine
def test_a_benchmark_inside_a_clones_package_times_each_environments_own_copy():
    Path("pkg/tests").mkdir(parents=True)
    Path("pkg/__init__.py").write_text("COST = 5.0")
    Path("pkg/tests/__init__.py").touch()
    Path("pkg/tests/test_cost.py").write_text(
        BENCHMARK.replace('float(os.environ["COST"])', '__import__("pkg").COST')
    )
    sides = (f"--baseline={environment('old', 1.0)}", f"--candidate={environment('new', 2.0)}")
    done = invoke("compare", "pkg/tests/test_cost.py", *sides, "--output=r.json")
    assert done.exit_code == 1, done.output
    metric = stored().summary.metrics[0]
    assert (metric.baseline, metric.candidate) == pytest.approx((1000, 2000))
    assert {launch.source.partition("/")[0] for launch in stored().launches} == {"old", "new"}


@pytest.mark.engine
def test_the_shipped_microbenchmarks_time_the_code_of_each_model_runner(any_vllm):
    [target] = Locator().locate(parse_targets([any_vllm]))
    # pytest and abreast come from the tests' environment, behind all that vLLM's has.
    script = "import site, sys; site.addsitedir(sys.argv.pop(1)); import pytest; pytest.main()"
    command = [target.python, "-c", script, Path(pytest.__file__).parents[1], ROOT / "suites/micro"]
    command += ["-k", "vllm and (ngram or 32000-1-)", "--benchmark-json=b.json", "--max-ngram=5"]
    sizes = ["--num-req=4", "--num-token=300", "--num-iteration=5", "--vocab-size=4"]
    assert "4 passed" in subprocess.check_output([*command, *sizes], text=True)
    runners = {
        b["extra_info"]["model_runner"]
        for b in json.loads(Path("b.json").read_text())["benchmarks"]
    }
    assert runners == {"V1" if "/" in any_vllm else "V2"}
