"""A backlog, aborts, and the memory that finished requests leave behind."""

import pytest

from support import compare, invoke, run, stored

FAKE, GROWTH = "fake,virtual=true", "memory_growth_mib"
GATED = [f'--set=gate.metrics=["{GROWTH}"]', "--num-prompts=200"]


@pytest.mark.usefixtures("_few_steps_suffice")
@pytest.mark.parametrize(("kept", "code", "growth"), [(0, 0, (1, 1)), (100_000, 1, (18, 22))])
def test_memory_that_each_request_leaves_behind_fails_the_gate(kept, code, growth):
    assert compare(FAKE, f"{FAKE},keeps={kept}", GATED).exit_code == code
    [row] = (row for row in stored().summary.metrics if row.name == GROWTH)
    assert row.baseline == 1
    assert growth[0] <= row.candidate <= growth[1]


def test_with_no_warm_up_the_first_trial_is_not_charged_all_that_the_engine_holds():
    flags = [f'--set=metrics=["{GROWTH}"]', "--set=measure.warmup_tokens=0", "--repeats=1"]
    assert run(FAKE, flags=flags).exit_code == 0
    assert stored().trials[0].metrics[GROWTH] == 1


def test_memory_is_weighed_only_where_that_is_asked_for():
    assert run(FAKE).exit_code == 0
    assert GROWTH not in stored().trials[0].metrics


@pytest.mark.parametrize(
    ("target", "flag", "cause"),
    [
        ("openai@http://127.0.0.1:9/v1", "--seed=0", "a server does not allow"),
        ("fake", "--max-concurrency=2", "send them all at once"),
    ],
)
def test_a_backlog_that_cannot_wait_behind_all_is_refused(target, flag, cause):
    done = run(target, flags=["--set=workload.backlog=9", flag])
    assert (done.exit_code, cause in done.stderr) == (2, True)


@pytest.mark.engine
def test_a_backlog_and_unread_tokens_change_no_output_and_leave_nothing_behind():
    assert run("builtin", flags=["--repeats=1"]).exit_code == 0
    [plain] = stored().trials
    loaded = ["--set=workload.backlog=50", "--set=sampling.unread_tokens=20", "--repeats=1"]
    assert run("builtin,max_num_seqs=4", flags=loaded).exit_code == 0
    [trial] = stored().trials
    assert trial.has_tokens_of(plain)
    counts = {"aborts": 3, "waiting_requests": 49, "held_requests": 0, "held_cache_ppm": 0}
    assert counts.items() <= trial.counters.items()


@pytest.mark.engine
def test_a_scheduler_that_never_hears_of_an_abort_fails_the_check(vllm_clone):
    abort = "self.scheduler.finish_requests(request_ids, RequestStatus.FINISHED_ABORTED)"
    vllm_clone.edit("v1/engine/core.py", abort, "pass")
    flags = "--target=vllm@git:.", "--only=aborts", "--output=r.json"
    assert invoke("check", "suite.toml", *flags).exit_code == 1
    assert "were aborted, it still holds" in stored().summary.failures[0].detail


@pytest.mark.engine
@pytest.mark.thorough
def test_a_real_server_lets_go_of_requests_whose_client_has_left(vllm_target):
    target = f"--target={vllm_target.replace('vllm', 'vllm-serve', 1)}"
    assert (
        invoke("check", target, "--model=tiny", "--only=aborts", "--output=r.json").exit_code == 0
    )
    assert "5 requests were aborted" in stored().findings[0].detail


@pytest.mark.usefixtures("_few_steps_suffice")
@pytest.mark.parametrize(("before", "verdict"), [(2, "equivalent"), (9, "faster")])
def test_growth_that_falls_by_a_single_mebibyte_is_no_gain(before, verdict, monkeypatch):
    def growth(_, side):
        return {GROWTH: 1 if side.target.position else before}

    monkeypatch.setattr("abreast.measure.passes._growth", growth)
    assert compare(FAKE, FAKE, GATED).exit_code == 0
    assert [row.verdict for row in stored().summary.metrics if row.name == GROWTH] == [verdict]
