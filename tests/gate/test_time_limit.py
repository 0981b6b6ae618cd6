"""`compare --time-limit`. A clock of the test's own decides when it ends, and not the machine."""

import signal
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

from abreast import api
from abreast.gate import budget as time_limit
from support import compare, is_alive, journal, stored, wait_until

pytestmark = pytest.mark.usefixtures("_few_steps_suffice")

FAKE = "fake,virtual=true,step_ms=10"
UNSTEADY = f"{FAKE},journal=journal,tag=b,launch_factors=[0.8,1.25]"
FLAGS = ["--time-limit=10m", "--allow-inconclusive"]
CHECK = "--set=checks.only=['batch-repeatability']"


@pytest.fixture
def _ends_when_the_engine_hangs():
    def ring():
        wait_until(lambda: journal("hang"))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGALRM)

    (watch := threading.Thread(target=ring)).start()
    yield
    watch.join()


def test_checks_come_first_and_no_launch_starts_that_would_overrun(monkeypatch):
    clock = types.SimpleNamespace(monotonic=lambda: 120 * len(journal("start")))
    monkeypatch.setattr(time_limit, "time", clock)
    done = compare(FAKE, UNSTEADY, [*FLAGS, CHECK])
    assert done.stderr.index("checking") < done.stderr.index("launch 1")
    assert (done.exit_code, len(stored().blocks), stored().gate.budget_s) == (0, 3, 600)
    assert "The time ended at a resolution of" in done.stderr


@pytest.mark.usefixtures("_ends_when_the_engine_hangs")
@pytest.mark.parametrize("flags", [[CHECK], []], ids=["in the checks", "in the timing"])
def test_an_engine_that_hangs_is_ended_with_it(flags, monkeypatch):
    clock = types.SimpleNamespace(monotonic=lambda: 590 * len(journal("hang")))
    monkeypatch.setattr(time_limit, "time", clock)
    done = compare(FAKE, f"{FAKE},journal=journal,fault=hang", [*FLAGS, *flags])
    assert done.exit_code == 4
    assert done.stdout.startswith("NO VERDICT (out of time)")
    assert not is_alive(journal("hang")[0]["pid"])


def test_outputs_that_it_leaves_unjudged_are_neither_right_nor_wrong(monkeypatch):
    def judging(*_):
        yield from ()
        signal.raise_signal(signal.SIGALRM)

    monkeypatch.setattr("abreast.gate.evidence.judge_trials", judging)
    done = compare(FAKE, f"{FAKE},fault=wrong", FLAGS)
    assert done.exit_code == 4
    assert done.stdout.startswith("INCONCLUSIVE: the time limit ended during the checks")
    assert "request 1 differs from token 2" in done.stdout


def test_a_limit_that_ends_before_anything_is_measured_is_a_failure():
    done = compare(FAKE, FAKE, ["--time-limit=1ms"])
    assert (done.exit_code, "before anything was measured" in done.stderr) == (3, True)


def test_a_limit_that_ends_inside_a_finaliser_still_ends_the_work():
    class Unlucky:
        def __del__(self):
            signal.raise_signal(signal.SIGALRM)

    def work():
        Unlucky()
        time.sleep(20)

    with pytest.raises(time_limit.OutOfTime), time_limit.TimeLimit("10m").enforced():
        work()


def test_what_cannot_keep_a_limit_is_refused():
    assert "should be a duration" in compare(FAKE, FAKE, ["--time-limit=soon"]).stderr
    assert compare(FAKE, FAKE, [*FLAGS, "--ray=auto"]).exit_code == 2
    with ThreadPoolExecutor() as pool, pytest.raises(api.AbreastError, match="main thread"):
        pool.submit(api.compare, "gate", FAKE, FAKE, time_limit="1m").result()
