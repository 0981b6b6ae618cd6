import ast
import socket
import subprocess
import sys
import types
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from abreast import worker
from abreast.worker import clock, describe, device, serve, trial
from abreast.worker.adapters.transformers import static_batches
from abreast.worker.arrivals import Arrivals
from abreast.worker.engine import Request
from abreast.worker.trial import Slowdown


def request(index, prompt, output):
    return Request(
        id=index, prompt=[1] * prompt, max_tokens=output, seed=0, temperature=0, top_p=1, top_k=0
    )


def test_a_worker_imports_only_the_standard_library_and_engines():
    allowed = sys.stdlib_module_names | {"torch", "vllm", "transformers"}
    more = {
        "builtin": {"abreast"},  # its engine is the abreast of the target's environment
        "plugins": {"abreast"},  # vLLM's, for which it is made importable
        "microbenchmarks": {"pytest"},
        "llamagen": {"safetensors"},
        "pooling": {"safetensors"},
        "images": {"numpy", "PIL"},  # which any engine that takes images has
        "parsers": {"tokenizers", "xgrammar"},  # which vLLM requires
        "sampling": {"msgspec"},  # likewise
        # The client runs beside abreast.
        "http": {"httptools", "orjson", "tokenizers", "uvloop"},
    }
    more["http"] |= {"prometheus_client", "psutil", "pydantic_core"}
    for path in Path(worker.__file__).parent.rglob("*.py"):
        imported = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module)
        extra = more.get(path.parent.name) or more.get(path.stem, set())
        assert {name.partition(".")[0] for name in imported} <= allowed | extra, path


@given(st.lists(st.tuples(st.integers(1, 50), st.integers(1, 50))), st.integers(1, 6))
def test_batches_hold_each_request_once_and_fit(lengths, most_rows):
    requests = [request(index, *pair) for index, pair in enumerate(lengths)]
    batches = static_batches(requests, most_rows, step_cost=16, context=100)
    assert sorted(r.id for batch in batches for r in batch) == list(range(len(requests)))
    for batch in batches:
        assert len(batch) <= most_rows
        assert max(len(r.prompt) for r in batch) + max(r.max_tokens for r in batch) <= 100


def test_like_requests_share_a_batch_and_an_outlier_gets_its_own():
    requests = [request(0, 900, 20), *(request(index, 30, 20) for index in range(1, 9))]
    assert [len(batch) for batch in static_batches(requests, 32, 16, 8192)] == [8, 1]


class Gpu:
    """Stands for torch.cuda, the clock and an engine whose last work ends only when waited for."""

    device = "cuda"

    def __init__(self, capability=(9, 0)):
        self.now = 0
        self.queued_ms = 500  # left over from before the trial
        self.capability = capability

    def synchronize(self, _):
        self.now += self.queued_ms * 10**6
        self.queued_ms = 0

    def get_device_capability(self, _):
        return self.capability

    def reset_peak_memory_stats(self, _):
        self.peak = 0

    def max_memory_allocated(self, _):
        return self.peak

    def add_request(self, request):
        self.now += 10**6
        self.left = request.max_tokens

    def has_work(self):
        return self.left

    def step(self, emit):
        self.now += 10 * 10**6
        self.left, self.queued_ms, self.peak = self.left - 1, 4, 123
        emit([(0, [7])])

    def counters(self):
        return {}


def time_trial(engine, start_clock):
    slowdown = Slowdown()
    slowdown.begin_trial()
    requests = [request(0, 1, 3)]
    return trial.run_trial(
        engine, requests, Arrivals(requests, (), None), start_clock, slowdown, print
    )


def test_a_trial_times_all_of_its_own_work_and_no_other(monkeypatch):
    gpu = Gpu()
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(cuda=gpu))
    monkeypatch.setattr(clock, "time", types.SimpleNamespace(perf_counter_ns=lambda: gpu.now))
    measured = time_trial(gpu, clock.Clock)
    [output] = measured["outputs"]
    assert (output["token_ids"], output["times_us"]) == ([7, 7, 7], [11_000, 21_000, 31_000])
    assert measured["duration_s"] == 0.035
    assert measured["peak_device_memory_bytes"] == 123


def test_queued_kernels_end_within_their_own_turn_and_waiting_is_off_the_clock(monkeypatch):
    gpu, queued_at_hand_over = Gpu(), []
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(cuda=gpu))
    monkeypatch.setattr(clock, "time", types.SimpleNamespace(perf_counter_ns=lambda: gpu.now))

    def hand_over(position):
        queued_at_hand_over.append(gpu.queued_ms)
        gpu.now += 10**9  # the other side's turn
        return {"woken_ns": gpu.now, "slice_ns": 1, "inside_ns": 1, "position": position}

    measured = time_trial(gpu, lambda: clock.TurnClock(device.OwnDevice("cuda"), hand_over))
    assert queued_at_hand_over == [0, 0, 0]
    assert measured["outputs"][0]["times_us"] == [11_000, 25_000, 39_000]
    assert measured["duration_s"] == 0.043


@pytest.mark.parametrize(
    ("where", "capability", "stored", "chosen"),
    [
        ("cpu", (9, 0), "bfloat16", "float32"),
        ("cuda", (9, 0), "float32", "bfloat16"),
        ("cuda", (9, 0), "float16", "float16"),
        ("cuda:1", (7, 5), "bfloat16", "float16"),
    ],
)
def test_precision_suits_the_device(monkeypatch, where, capability, stored, chosen):
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(cuda=Gpu(capability)))
    Path("config.json").write_text(f'{{"torch_dtype": "{stored}"}}')
    assert device.choose_dtype(where, ".") == chosen


def test_the_commit_is_that_of_the_imported_source(monkeypatch):
    def git(*arguments):
        identity = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
        return subprocess.check_output(["git", *identity, *arguments], text=True).strip()

    def commit_of(name):
        module = types.SimpleNamespace(__file__=str(Path(name).absolute()))
        monkeypatch.setitem(sys.modules, "subject", module)
        describe._imported.cache_clear()
        return describe.describe(types.SimpleNamespace(package="subject", device="cpu"))["commit"]

    Path("tracked.py").touch()
    Path("installed.py").touch()
    git("init", "-q")
    git("add", "tracked.py")
    git("commit", "-qm", "first")
    assert commit_of("tracked.py") == git("rev-parse", "HEAD")
    assert commit_of("installed.py") is None
    Path("tracked.py").write_text("changed")
    assert commit_of("tracked.py") == git("rev-parse", "HEAD") + "-dirty"


def test_the_first_call_of_a_vector_function_is_too_small_to_be_split_among_threads():
    sizes = {}

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _, args=(), kwargs=None):
            made = function(*args, **kwargs or {})
            sizes.setdefault((function.__name__, made.dtype), made.numel())
            return made

    ours, theirs = socket.socketpair()
    with ours, theirs, Watch():
        serve._Worker(theirs).load("fake", {}, hurry=False)
    for name in ("cos", "sin", "exp", "log"):
        assert sizes[name, torch.float32] == sizes[name, torch.float64] == 1
