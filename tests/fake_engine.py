"""An engine with no model, added through the entry point, in which faults are planted."""

import json
import os
import random
import signal
import subprocess
import sys
import time

__version__ = "1.0"


class FakeEngine:
    package = "fake_engine"
    device = "cpu"

    def __init__(self, options):
        self.options = options
        self.fault = options.get("fault")
        self.passes = 0

    def note(self, event, **facts):
        if journal := self.options.get("journal"):
            with open(journal, "a") as file:  # noqa: PTH123
                entry = {"event": event, "tag": self.options.get("tag"), "pid": os.getpid()}
                print(json.dumps(entry | facts), file=file)

    def start(self, setup):
        print("the fake engine starts")
        child = None
        if self.options.get("child"):
            child = subprocess.Popen(["sleep", "600"], close_fds=False).pid
        self.note("start", child=child, path=sys.path, variables=dict(os.environ))
        if self.fault == "hang-at-start":
            time.sleep(600)
        return {"dtype": "float32", **self.options}

    def reset(self, keep_prefix_cache):
        self.passes += 1
        self.running = {}
        self.note("reset", keep=keep_prefix_cache)

    def add_request(self, request):
        self.note("request", prompt=request.prompt, max_tokens=request.max_tokens)
        length = request.max_tokens - (self.fault == "short")
        generator = random.Random(None if self.fault == "unseeded" else request.seed)
        tokens = [generator.randrange(500) for _ in range(length)]
        if self.fault == "wrong" and request.id == 1:
            tokens[2] += 1
        self.running[request.id] = tokens

    def has_work(self):
        return any(self.running.values())

    def step(self, emit):
        if self.passes == self.options.get("at_pass", 1) and self.misbehave(emit):
            return
        if watch := self.options.get("watch"):
            self.note("watch", states=states_of_others(watch))
        time.sleep(self.options.get("step_ms", 0.1) / 1000)
        emit([(index, [tokens.pop(0)]) for index, tokens in self.running.items() if tokens])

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
        return {}


def states_of_others(journal):
    import psutil

    with open(journal) as file:  # noqa: PTH123
        pids = {json.loads(line)["pid"] for line in file} - {os.getpid()}
    return [psutil.Process(pid).status() for pid in pids]
