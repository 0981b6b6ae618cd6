"""Bad input, and engines that crash, hang or run out of memory."""

import http.server
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from support import SMALL, is_alive, journal, run, stored, wait_until

ABREAST = [sys.executable, "-m", "abreast", "run", *SMALL]


def error_and_log(stderr):
    error, log = stderr.splitlines()[-2:]
    assert error.startswith("error: ")
    return error, Path(log.removeprefix("log: ")).read_text()


@pytest.mark.parametrize(
    ("fault", "cause", "in_log"),
    [
        ("exit", "crashed while generating (exit code 7)", "starts"),
        ("segfault", "Segmentation fault", "misbehave"),
        ("killed", "memory ran out", "starts"),
        ("raise", "RuntimeError: the kernel is on fire", "Traceback"),
        ("memory-error", "ran out of memory", "Traceback"),
        ("leak", "over its memory limit", "starts"),
        ("hang", "hung while generating", "misbehave"),
        ("spin", "hung while generating", "misbehave"),
    ],
)
def test_a_failing_engine_is_named_and_finished_trials_are_kept(fault, cause, in_log):
    target = f"fake,journal=journal,child=true,fault={fault},at_pass=3"
    limit = {"leak": "memory_limit=200MB"}.get(
        fault, "timeout=2s" if "hung" in cause else "timeout=1m"
    )
    done = run("fake", target, flags=[f"--set=measure.{limit}", "--json"])
    error, log = error_and_log(done.stderr)
    assert done.exit_code == 3
    assert target in error
    assert cause in error
    assert in_log in log
    assert json.loads(done.stdout)["verdict"] == "error"
    assert (stored().status, len(stored().trials)) == ("failed", 2)
    assert "Partial result (failed)" in Path("r.md").read_text()
    [start] = journal("start")
    wait_until(lambda: not is_alive(start["pid"]) and not is_alive(start["child"]))


def test_an_engine_that_hangs_at_start():
    done = run("fake,fault=hang-at-start", flags=["--set=measure.start_timeout=2s"])
    assert done.exit_code == 3
    assert "measure.start_timeout" in error_and_log(done.stderr)[0]


def test_an_engine_cannot_win_by_doing_less():
    done = run("fake", "fake,fault=short")
    assert done.exit_code == 3
    assert "gave 3 tokens for request 0, which asked for 4" in done.stderr


def test_a_run_that_measures_nothing_leaves_the_earlier_result():
    run("fake")
    before = Path("r.json").read_bytes()
    assert run("fake,fault=exit").exit_code == 3
    assert Path("r.json").read_bytes() == before


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--target=vlm"], "did you mean 'vllm'?"),
        (["--target=vllm@nowhere"], "no Python at nowhere"),
        (["--set=options.vlm.seed=1"], "did you mean 'vllm'?"),
        (["--set=workload.sed=1"], "did you mean 'workload.seed'?"),
        (["--set=nonsense"], "KEY=VALUE"),
        (["--dataset=caht"], "did you mean 'chat'?"),
        (["--dataset=missing.jsonl"], "does not exist"),
        (["--dataset=."], "mine.json, line 1 is cut short or is not JSON"),
        (["--dataset=chat", "--num-prompts=500"], "none is repeated"),
        (["--num-prompts=0"], "num_prompts"),
        (["--output=mine.json"], "abreast did not write it"),
        (["--output=notes.json"], "notes.md exists"),
        (["--output=mine.json/r.json"], "Cannot write in"),
        (["--profile=mine.json"], "--profile"),
    ],
)
def test_bad_input_is_refused_before_any_engine_starts(flags, words):
    for name in ("mine.json", "notes.md"):
        Path(name).write_text("precious")
    done = run("fake,journal=journal", flags=[*flags, "--json"])
    [error] = done.stderr.splitlines()
    assert done.exit_code == 2
    assert words in error
    assert json.loads(done.stdout)["verdict"] == "error"
    assert {p.name: p.read_text() for p in Path().iterdir()} == dict.fromkeys(
        ("mine.json", "notes.md"), "precious"
    )


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--model=./missing", "./missing is not a folder"),
        ("--model=.", "no config.json"),
        ("--input-len=9000", "over the 8,192-token context"),
    ],
)
def test_a_model_that_cannot_do_the_work(flag, words):
    done = run("fake", flags=[flag])
    error, log = error_and_log(done.stderr)
    assert done.exit_code == 2
    assert "Cannot start fake" in error
    assert words in error
    assert words in log


def test_a_model_that_the_hub_does_not_have():
    class NotFound(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), NotFound) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        variables = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
        command = [*ABREAST, "--target=fake", "--model=no/such"]
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        hub.shutdown()
    assert done.returncode == 2
    assert "no/such is not a folder and could not be fetched" in error_and_log(done.stderr)[0]
    assert "Traceback" not in done.stderr


def test_an_environment_without_the_engine():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "empty"], check=True)
    done = run("vllm@empty")
    assert done.exit_code == 2
    assert "vllm@empty: its environment has no module 'vllm'" in error_and_log(done.stderr)[0]


@pytest.mark.parametrize(
    ("number", "code", "status"),
    [
        (signal.SIGINT, 130, "interrupted"),
        (signal.SIGTERM, 130, "interrupted"),
        (signal.SIGKILL, -signal.SIGKILL, "running"),
    ],
)
def test_no_worker_outlives_the_harness_and_no_trial_is_lost(number, code, status):
    # When the signal comes, one worker is stopped and the other is stuck; each has a child.
    target = "--target=fake,journal=journal,child=true"
    command = [*ABREAST, target, f"{target},fault=hang,at_pass=3"]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # as from a terminal
    ) as harness:
        try:
            wait_until(lambda: journal("hang"))
        finally:
            os.killpg(harness.pid, number)
        stderr = harness.communicate()[1]
    assert harness.returncode == code
    assert "Traceback" not in stderr
    pids = [entry[key] for entry in journal("start") for key in ("pid", "child")]
    assert len(pids) == 4
    wait_until(lambda: not any(map(is_alive, pids)), seconds=10)
    result = stored()
    assert (result.status, result.summary.verdict, len(result.trials)) == (status, "error", 2)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_child_that_a_starting_server_has_detached_ends_with_the_harness(number):
    line = "(setsid sh -c 'echo $$ > child; exec sleep 100' &); exec sleep 100 # {port}"
    with subprocess.Popen(
        [*ABREAST, f"--target=openai,command={json.dumps(['sh', '-c', line])}"],
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as harness:
        try:
            wait_until(lambda: Path("child").exists() and Path("child").read_text())
        finally:
            os.killpg(harness.pid, number)
    wait_until(lambda: not is_alive(int(Path("child").read_text())), seconds=10)
