"""An engine with no model, added through the entry point, in which faults are planted."""

import gc
import hashlib
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

__version__ = "1.0"


class FakeEngine:
    package = "fake_engine"
    device = "cpu"

    def __init__(self, options):
        self.options = options
        self.fault = options.get("fault")
        self.passes = 0
        self.can_step = options.get("can_step", True)
        self.step_ms = options.get("step_ms", 0.1)
        self.elapsed_ns = 0
        self.on_layer = None
        self.kept = []
        if "features" in options:
            self.features = set(options["features"])
        if options.get("layers"):
            self.before_layers = self.calling_before_layers
        if options.get("virtual"):
            sys.modules["abreast_worker.clock"].Clock.now = lambda _: self.read_virtual_clock()

    def read_virtual_clock(self):
        """Steps take exactly `step_ms`, so that no verdict in a test depends on the machine."""
        self.elapsed_ns += 1000
        return self.elapsed_ns

    @contextmanager
    def calling_before_layers(self, call):
        self.on_layer = call
        yield
        self.on_layer = None

    def note(self, event, **facts):
        if journal := self.options.get("journal"):
            with open(journal, "a") as file:  # noqa: PTH123
                entry = {"event": event, "tag": self.options.get("tag"), "pid": os.getpid()}
                file.write(json.dumps(entry | facts) + "\n")

    def _take_memory(self, setup):
        if self.fault == "needs-all-memory" and setup.engines_loaded > 1:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        if self.fault == "worker-needs-all-memory" and setup.engines_loaded > 1:
            subprocess.run([sys.executable, "-c", "raise MemoryError('CUDA out of memory')"])
            raise Exception("WorkerProc initialization failed. See stack trace for root cause.")
        if self.fault == "disturbed":
            raise AssertionError("Error in memory profiling. Initial free memory 67.62 GiB")
        if tokens := self.options.get("cache_tokens"):
            self.kv_capacity_tokens = tokens // setup.engines_loaded
            self.cache_is_rationed = setup.engines_loaded > 1

    def start(self, setup):
        print("the fake engine starts")
        if self.options.get("tells_all"):
            print(self.options, dict(os.environ), sep="\n")
            self.note("options", options=self.options)
        child = None
        if self.options.get("child"):
            child = subprocess.Popen(["sleep", "600"], close_fds=False).pid
        if self.options.get("background"):
            threading.Thread(target=work_for_ever, daemon=True).start()
        if factors := self.options.get("launch_factors"):
            launches = {e["pid"] for e in self.entries() if e["tag"] == self.options["tag"]}
            self.step_ms *= factors[len(launches) % len(factors)]
        self.note(
            "start",
            child=child,
            path=sys.path,
            variables=dict(os.environ),
            engines_loaded=setup.engines_loaded,
        )
        self._take_memory(setup)
        if self.fault == "crash-at-start":
            os._exit(7)
        if self.fault == "hang-at-start":
            time.sleep(600)
        return {"dtype": "float32", **self.options}

    def reset(self, keep_prefix_cache):
        self.passes += 1
        self.running = {}
        self.elapsed_ns = 0
        self.note("reset", keep=keep_prefix_cache, collector=[gc.isenabled(), *gc.get_threshold()])

    def add_request(self, request):
        self.note("request", prompt=request.prompt, max_tokens=request.max_tokens)
        if self.fault == "raise-on-long-prompts" and len(request.prompt) > 50:
            raise RuntimeError("too long")
        if self.fault == "quote-the-prompt":
            raise ValueError(f"cannot take {request.prompt}")
        self.kept.append(b"x" * self.options.get("keeps", 0))
        length = request.max_tokens - (self.fault == "short")
        generator = random.Random(None if self.fault == "unseeded" else request.seed)
        tokens = [generator.randrange(500) for _ in range(length)]
        if self.fault == "wrong" and request.id == 1:
            tokens[2] += 1
        if says := self.options.get("says"):
            tokens = (says if isinstance(says, list) else json.loads(Path(says).read_text()))[
                :length
            ]
        for size, fault in self.options.get("on_prompts", {}).items():  # by their length
            if len(request.prompt) == int(size):
                tokens = self.spoilt(tokens, fault)
        self.running[request.id] = tokens

    def spoilt(self, tokens, fault):
        if isinstance(fault, int):
            return [fault, *tokens[1:]]
        raise RuntimeError(fault)

    def has_work(self):
        return any(self.running.values())

    def step(self, emit):
        if self.passes == self.options.get("at_pass", 1) and self.misbehave(emit):
            return
        before = self.others() if self.options.get("watch") else None
        for _ in range(self.options.get("layers", 1)):  # of `step_ms` each
            if self.on_layer:
                self.on_layer()
            self.forward()
        if before is not None:
            cores = sorted(os.sched_getaffinity(0))
            self.note("watch", before=before, after=self.others(), cores=cores)
        emit([(index, [tokens.pop(0)]) for index, tokens in self.running.items() if tokens])

    def forward(self):
        self.note("step")
        if self.options.get("virtual"):
            self.elapsed_ns += round(self.step_ms * 1e6)
        else:
            time.sleep(self.step_ms / 1000)
        if self.options.get("detour"):
            detour()

    def entries(self):
        with open(self.options["journal"], "a+") as file:  # noqa: PTH123
            file.seek(0)
            return [json.loads(line) for line in file if line.endswith("\n")]

    def others(self):
        """The state and the nanoseconds on a processor of each thread of the other workers."""
        import psutil

        pids = {entry["pid"] for entry in self.entries()} - {os.getpid()}
        return [
            [psutil.Process(thread.id).status(), on_processor_ns(thread.id)]
            for pid in sorted(filter(psutil.pid_exists, pids))
            for thread in psutil.Process(pid).threads()
        ]

    def misbehave(self, emit):
        hoard = []
        match self.fault:
            case "exit":
                os._exit(7)
            case "segfault" | "killed":
                os.kill(os.getpid(), signal.SIGSEGV if self.fault == "segfault" else signal.SIGKILL)
            case "raise":
                raise RuntimeError("the kernel\nis on fire")
            case "memory-error":
                raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
            case "hang":
                self.note("hang")
                time.sleep(600)
            case "spin":
                time.sleep(0.01)
                emit([])
                return True
            case "leak":
                for _ in range(20):
                    hoard.append(b"x" * 20_000_000)
                time.sleep(600)
            case "spike":
                hoard.append(b"x" * 100_000_000)
        return False

    def counters(self):
        return self.options.get("counters", {})


def on_processor_ns(thread):
    return int(Path(f"/proc/{thread}/schedstat").read_text().split()[0])


def work_for_ever():
    while True:
        hashlib.sha256(bytes(100_000))


def detour():
    time.sleep(0.02)
