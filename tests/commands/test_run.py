"""`abreast run` with real worker processes and a fake engine."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from support import SMALL, checks, journal, run, stored, write_rows

A, B = "fake,journal=journal,tag=a", "fake,journal=journal,tag=b"


def test_a_run_prints_the_table_and_writes_the_result_the_markdown_and_the_plot(abreast):
    done = abreast("run", *SMALL[:-1], "--target=fake", "--target=fake")
    assert done.exit_code == 0
    assert "Speed-up" in done.stdout
    assert "3 of 3 outputs match" in done.stdout
    assert "left" in done.stderr
    suffixes = sorted(path.suffix for path in Path("results").iterdir())
    assert suffixes == [".json", ".logs", ".md", ".png"]


def test_targets_get_the_same_work_in_alternation_after_a_warm_up():
    run(A, B, flags=["--output-len=20"])
    assert "".join(entry["tag"] for entry in journal("reset")) == "ab" + "abbaab"
    assert not any(entry["keep"] for entry in journal("reset"))
    asked = {
        tag: [(e["prompt"], e["max_tokens"]) for e in journal("request") if e["tag"] == tag]
        for tag in "ab"
    }
    assert asked["a"] == asked["b"]
    assert [tokens for _, tokens in asked["a"]] == [8] * 3 + [20] * 9
    result = stored()
    assert (len(result.launches), len(result.warmups), len(result.trials)) == (2, 2, 6)


def test_a_suite_about_prefix_caches_keeps_them_after_the_warm_up():
    run(A, flags=["--set=measure.reset_prefix_cache=false"])
    assert [entry["keep"] for entry in journal("reset")] == [False, True, True, True]


def test_the_waiting_target_is_stopped():
    run(f"{A},watch=true,step_ms=20", B, flags=["--repeats=1"])
    assert [state for state, _ in journal("watch")[-1]["after"]] == ["stopped"]


def test_json_is_alone_on_standard_output_and_is_the_stored_summary():
    summary = json.loads(run("fake", "fake", "fake", flags=["--json"]).stdout)
    assert summary == json.loads(Path("r.json").read_text())["summary"]
    assert summary["verdict"] == "pass"
    contract = {"case", "name", "unit", "baseline", "candidate", "speedup", "interval", "verdict"}
    assert all(contract <= metric.keys() for metric in summary["metrics"])
    assert len(summary["metrics"]) == 2 * (3 + 4 * 5 + 2)  # rates, latencies, memory and start-up


def test_one_target_leaves_the_comparison_null():
    metric = json.loads(run("fake", flags=["--json"]).stdout)["metrics"][0]
    assert metric["baseline"] > 0
    assert [metric[key] for key in ("candidate", "speedup", "interval", "verdict")] == [None] * 4


def test_planted_output_faults_fail_their_checks_and_only_those():
    done = run("fake", "fake,fault=wrong", "fake,fault=unseeded", "fake,tag=sound")
    found = checks(stored())
    assert {key for key, check in found.items() if check.status != "passed"} == {
        ("matches-baseline", "fake,fault=wrong"),
        ("matches-baseline", "fake,fault=unseeded"),
        ("repeatability", "fake,fault=unseeded"),
    }
    assert found["matches-baseline", "fake,fault=wrong"].detail == (
        "2 of 3 outputs match the baseline's; request 1 differs from token 2"
    )
    assert "DOES NOT repeat itself" in done.stdout
    assert done.exit_code == 0  # run measures; it does not gate


def test_a_spent_budget_ends_the_rounds_and_claims_nothing_from_one():
    done = run("fake,step_ms=5", "fake", flags=["--budget=0.001s"])
    result = stored()
    assert len(result.trials) == 2
    assert "allowed 1 of 3 rounds" in done.stderr
    assert checks(result)["repeatability", "fake"].status == "skipped"
    assert {(m.interval, m.verdict) for m in result.summary.metrics} == {(None, "inconclusive")}


def test_a_matrix_restarts_engines_only_for_new_options(abreast):
    Path("suites").mkdir()
    write_rows("suites/mine.jsonl", [{"prompt": "one"}, {"prompt": "two"}])
    Path("suites/s.toml").write_text(
        "model = 'tiny'\ntargets = ['fake,journal=journal']\nmeasure.repeats = 1\n"
        "workload = {dataset = 'mine.jsonl', output_len = 2}\n"
        "[matrix]\noptions.fake.tag = ['x', 'y']\nworkload.num_prompts = [1, 2]\n"
    )
    assert abreast("run", "suites/s.toml", "--output=r.json").exit_code == 0
    assert [entry["tag"] for entry in journal("start")] == ["x", "y"]
    assert [(t.case, t.launch, len(t.outputs)) for t in stored().trials] == [
        ("tag=x,num_prompts=1", 0, 1),
        ("tag=x,num_prompts=2", 0, 2),
        ("tag=y,num_prompts=1", 1, 1),
        ("tag=y,num_prompts=2", 1, 2),
    ]


def test_unlike_precision_is_pointed_out():
    assert "differ in dtype" in run("fake", "fake,dtype=float16").stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can reset the peak")
def test_peak_memory_is_each_trials_own():
    run("fake,fault=spike,at_pass=3")
    first, second, third = (trial.peak_memory_bytes for trial in stored().trials)
    assert second - max(first, third) > 90_000_000


def test_variables_are_layered_and_recorded_without_secrets(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    monkeypatch.setenv("VLLM_API_KEY", "hunter2")
    run("fake", "fake,env.OMP_NUM_THREADS=3")
    assert [launch.variables["OMP_NUM_THREADS"] for launch in stored().launches] == ["7", "3"]
    assert "hunter2" not in Path("r.json").read_text()


def test_another_environment_sees_nothing_of_the_harness_or_the_current_folder(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "my env"], check=True)
    [site] = Path("my env").glob("lib/*/site-packages")
    (site / "fake.pth").write_text(os.environ["PYTHONPATH"].split(os.pathsep)[0])
    Path("fake_engine.py").write_text("raise SystemExit('the current folder was imported')")
    assert run("fake@my env,journal=journal").exit_code == 0
    [start] = journal("start")
    assert "PYTHONPATH" not in start["variables"]
    assert str(site.absolute()) in start["path"]
    assert not any(Path(entry, "abreast").exists() for entry in start["path"])
    assert not any(Path(entry, "pandas").exists() for entry in start["path"])


def test_a_missing_engine_is_skipped_only_where_the_suite_allows(abreast, monkeypatch):
    monkeypatch.setattr("abreast.worker.registry.importlib.util.find_spec", lambda name: None)
    Path("s.toml").write_text("targets = ['fake', 'vllm']\nskip_missing_engines = true")
    done = abreast("run", "s.toml", *SMALL)
    assert (done.exit_code, len(stored().targets)) == (0, 1)
    assert "Skipped vllm" in done.stderr
    assert run("fake", "vllm", suite="s.toml").exit_code == 2


def test_a_terminal_gets_a_bar_with_the_time_left():
    screen, tty = pty.openpty()
    command = [sys.executable, "-m", "abreast", "run", *SMALL, "--target=fake,step_ms=50"]
    variables = os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "utf-8"}
    with subprocess.Popen(command, stderr=tty, stdout=subprocess.DEVNULL, env=variables):
        os.close(tty)
        shown = b""
        while b" left" not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)
    assert "━".encode() in shown


def test_help_imports_nothing_heavy():
    code = "import sys, abreast.cli; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not imported & {"torch", "pandas", "numpy", "pydantic", "matplotlib", "rich"}


def test_list_shows_the_shipped_suites(abreast):
    assert {"throughput", "latency", "chat"} <= set(abreast("list").stdout.split())


def test_engines_that_do_not_fit_together_run_one_at_a_time_and_it_is_said():
    done = run("fake,fault=needs-all-memory", "fake,tag=b")
    assert done.exit_code == 0
    assert "do not fit in memory together" in done.stderr
    assert {metric.rounds for metric in stored().summary.metrics} == {3}


@pytest.mark.engine
def test_two_places_that_import_the_same_code_are_pointed_out():
    place = Path(sys.executable)
    assert "no change in it is being measured" not in run("fake", "fake,tag=b").stderr
    assert "no change in it is being measured" in run("builtin", f"builtin@{place}").stderr


def test_any_number_of_targets_take_turns_unless_told_not_to():
    targets = [f"fake,virtual=true,step_ms=60,journal=journal,tag={tag}" for tag in "abc"]
    flags = ["--repeats=1", "--output-len=12", "--set=measure.warmup_tokens=0"]
    run(*targets, flags=flags)
    assert "They take turns" in Path("r.md").read_text()
    steps = [step["tag"] for step in journal("step")]
    assert set(steps[:12]) == {"a", "b", "c"}
    assert len({trial.duration_s // 0.01 for trial in stored().trials}) == 1
    run(*targets, flags=[*flags, "--set=measure.turns=false"])
    assert "".join(step["tag"] for step in journal("step")[36:]) == "a" * 12 + "b" * 12 + "c" * 12
    assert "take turns" not in Path("r.md").read_text()
