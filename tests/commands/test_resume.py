import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from abreast.errors import BadInput
from abreast.recording import recording
from abreast.results import store
from support import SMALL, UNJUDGED, all_written, free_port, invoke, journal, stored, wait_until
from toy_engine import SUITE

MATRIX = (*SMALL, "--set=matrix.workload.seed=[0,1,2]", "--set=measure.warmup_tokens=0")
HOST = "127.0.0.2"  # Ray would swap 127.0.0.1 for an outside address
SLOW = "fake,step_ms=40,journal=journal"


def start(*arguments, **how):
    return subprocess.Popen([sys.executable, "-m", "abreast", *arguments], **how)


def so_far(key):
    with contextlib.suppress(BadInput):
        return getattr(stored(), key)
    return []


def test_a_killed_matrix_keeps_its_finished_cases_and_goes_on():
    command = ("run", f"--target={SLOW}", *MATRIX, "--repeats=2")
    with start(*command) as process:
        wait_until(lambda: len(so_far("trials")) >= 3)
        process.kill()
    before = stored()
    kept = [trial for trial in before.trials if trial.case in before.finished]
    assert before.status == "running"
    assert len(kept) >= 2
    Path("journal").unlink()
    _, said = start(*command, stderr=subprocess.PIPE, text=True).communicate()
    after = stored()
    assert (after.status, len(after.trials), after.trials[: len(kept)]) == ("complete", 6, kept)
    assert len(journal("reset")) == 6 - len(kept)
    assert [launch.id for launch in after.launches] == [0, 1]
    assert f"Resumed with {len(before.finished)} of 3 cases" in said


@pytest.mark.usefixtures("_few_steps_suffice")
def test_a_comparison_goes_on_from_its_blocks_but_not_with_other_settings_or_code():
    sides = ("--baseline=fake,virtual=true", "--candidate=fake,virtual=true,tag=1")
    command = ("compare", *sides, *MATRIX, *UNJUDGED, "--set=gate.block=1ms")
    assert invoke(*command, "--budget=1ms").exit_code == 4
    cut = json.loads(Path("r.json").read_text()) | {"status": "running"}

    Path("r.json").write_text(json.dumps(cut))
    assert invoke(*command).exit_code == 0
    assert stored().trials[0].model_dump() == cut["trials"][0]
    assert [block.index for block in stored().blocks] == [0, 0, 0, 1, 1, 1]

    Path("r.json").write_text(json.dumps(cut))
    assert "Resumed" not in invoke(*command, "--budget=1ms", "--output-len=2").stderr

    cut["launches"][0]["source_digest"] = "as it once was"
    Path("r.json").write_text(json.dumps(cut))
    assert "has changed since its first launch" in invoke(*command).stderr


def leave_unfinished(command):
    invoke(*command)
    cut = stored()
    cut.status, cut.finished = "interrupted", cut.finished[:2]
    store.save(cut, Path("r.json"))
    return Path("r.json").read_text()


def test_a_matrix_goes_on_with_a_longer_timeout_and_is_kept_under_other_settings():
    command = ("run", "--target=fake", *MATRIX, "--repeats=1", "--set=measure.timeout=1m")
    cut = leave_unfinished(command)
    assert "Resumed with 2 of 3" in invoke(*command, "--set=measure.timeout=9m").stderr
    Path("r.json").write_text(cut)
    assert "is now r.kept-1.json" in invoke(*command, "--output-len=2").stderr
    assert Path("r.kept-1.json").read_text() == cut


@pytest.mark.parametrize(
    "command", [("run", "--target=fake"), ("compare", "--baseline=nothing", "--candidate=fake")]
)
def test_a_result_that_cannot_be_read_is_kept(command):
    texts = [
        '{"format":"abreast-result","version":1,"ki',
        '{"format":"abreast-result","version":9}',
    ]
    for number, text in enumerate(texts, 1):
        Path("r.json").write_text(text)
        assert f"is now r.kept-{number}.json" in invoke(*command, *SMALL).stderr
        assert Path(f"r.kept-{number}.json").read_text() == text


@pytest.mark.parametrize("command", [("run",), ("compare", "--baseline=fake", "--candidate=fake")])
def test_a_second_command_is_refused_an_output_and_touches_nothing(command):
    invoke("run", "--target=fake", *SMALL)
    before = Path("r.json").read_text(), Path("r.md").read_text()
    with store.ResultFiles(Path("r.json")).locked():
        done = invoke(*command, *SMALL)
    assert (done.exit_code, "Another abreast is writing r.json" in done.stderr) == (2, True)
    assert (Path("r.json").read_text(), Path("r.md").read_text()) == before


def kill_with_children(process):
    with contextlib.suppress(psutil.Error):
        leader = psutil.Process(process.pid)
        for member in [leader, *leader.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                member.send_signal(signal.SIGKILL)
    process.wait()


def has_started(node, log):
    assert node.poll() is None
    return "runtime started" in log.read_text()


@pytest.fixture
def cluster(monkeypatch):
    """Two nodes on loopback. A dead proxy keeps Ray from asking cloud metadata addresses."""
    with contextlib.ExitStack() as stack:
        unheard = stack.enter_context(socket.socket())
        unheard.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        variables = {"RAY_USAGE_STATS_ENABLED": "0"}
        variables |= {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": f"{HOST},127.0.0.1"}
        variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
        variables["RAY_TMPDIR"] = stack.enter_context(tempfile.TemporaryDirectory())
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        address, nodes = f"{HOST}:{(port := free_port())}", []
        for role in (
            ["--head", f"--port={port}", "--include-dashboard=false"],
            [f"--address={address}"],
        ):
            command = [Path(sys.executable).with_name("ray"), "start", "--block", "--num-cpus=1"]
            command += [f"--node-ip-address={HOST}", "--object-store-memory=100000000", *role]
            log = Path(f"node-{len(nodes)}.log")
            output = stack.enter_context(log.open("w"))
            unbuffered = os.environ | {"PYTHONUNBUFFERED": "1"}
            nodes.append(
                subprocess.Popen(command, stdout=output, env=unbuffered, start_new_session=True)
            )
            stack.callback(kill_with_children, nodes[-1])
            wait_until(partial(has_started, nodes[-1], log))
        yield address, nodes


@pytest.mark.engine
def test_a_lost_nodes_case_runs_again_and_no_finished_case_is_lost(cluster):
    address, (_, second) = cluster
    targets = [f"--target={SLOW},tag={tag}" for tag in "ab"]
    seeds = "--set=matrix.workload.seed=[0,1,2,3,4]"

    def working_on_the_second():
        theirs = {child.pid for child in psutil.Process(second.pid).children(recursive=True)}
        return theirs & {entry["pid"] for entry in journal("request")}

    with start("run", *targets, *MATRIX, seeds, "--repeats=6", f"--ray={address}") as process:
        wait_until(lambda: len(so_far("finished")) >= 2 and working_on_the_second(), 120)
        before = stored()
        kill_with_children(second)
        assert process.wait(180) == 0
    after = stored()
    assert after.trials[: len(before.trials)] == before.trials
    assert (len(after.trials), sorted(after.finished)) == (60, [f"seed={n}" for n in range(5)])
    assert any("A node was lost" in warning for warning in after.summary.warnings)
    assert all(after.launches[trial.launch].target == trial.target for trial in after.trials)

    sides = ("--baseline=fake,virtual=true", "--candidate=fake,virtual=true,fault=slow:20%")
    sides += ("--set=options.fake={journal='journal',tells_all=true,env.A='madeUp-4711'}",)
    flags = (*MATRIX, *UNJUDGED, "--set=gate.block=1ms", "--set=matrix.workload.seed=[0,1]")
    assert start("compare", *sides, *flags, f"--ray={address}").wait(180) == 1
    assert {m.verdict for m in stored().summary.metrics if m.gated} == {"slower"}
    assert journal("start")[-1]["variables"]["A"] == "madeUp-4711"
    assert "madeUp-4711" not in all_written()

    Path("toy.toml").write_text(SUITE.partition("sampling.repetition_penalty")[0])
    sides = ("--baseline=fake", "--candidate=fake,tag=1", "--output=r.json")
    assert start("compare", "toy.toml", *sides, f"--ray={address}").wait(180) == 0
    assert (stored().finished, bool(stored().main.host)) == (["decoding", "penalties"], True)


def test_a_cluster_that_is_not_there_gets_a_sentence():
    pytest.importorskip("ray")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        done = invoke("run", "--target=fake", *SMALL, f"--ray=127.0.0.1:{unheard.getsockname()[1]}")
    assert done.exit_code == 3
    assert "No Ray cluster answers" in done.stderr


def finished_at_each_save(monkeypatch, costs_s, trial_s):
    """Runs the matrix by a clock that only trials and saves advance."""
    saves, now, costs_s = [], [0.0], iter(costs_s)

    def save(result, path, real=store.save):
        saves.append(len(result.finished))
        now[0] += next(costs_s)
        return real(result, path)

    def clock():
        return now[0] + trial_s * len(journal("reset"))

    monkeypatch.setattr(store, "save", save)
    monkeypatch.setattr(recording, "time", SimpleNamespace(perf_counter=clock))
    assert invoke("run", "--target=fake,journal=journal", *MATRIX, "--repeats=2").exit_code == 0
    return saves


@pytest.mark.parametrize(
    ("costs_s", "trial_s"), [(repeat(10), 600), (chain([1], repeat(0.03)), 1)], ids=["all", "one"]
)
def test_slow_saves_do_not_keep_a_finished_case_off_the_disk(monkeypatch, costs_s, trial_s):
    assert finished_at_each_save(monkeypatch, costs_s, trial_s) == [0, 0, 1, 1, 1, 2, 2, 2, 3, 3]


def test_saves_that_would_outlast_the_trials_are_left_out(monkeypatch):
    assert finished_at_each_save(monkeypatch, repeat(10), trial_s=1) == [0, 3]
