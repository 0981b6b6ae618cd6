"""With `checks.score_afterwards`, as on a GPU, the engine and the reference take turns."""

import pytest

from abreast.targets.handle import Worker
from support import SMALL, checks, invoke, stored

pytestmark = pytest.mark.engine


def test_they_are_never_loaded_together_and_faults_are_still_told_apart(monkeypatch):
    loaded, sizes, send, close = set(), [], Worker._send, Worker.close

    def sending(worker, message, **named):
        if message["command"] in ("start", "score"):
            loaded.add(worker)
            sizes.append((len(loaded), message.get("setup", {}).get("engines_loaded", 1)))
        send(worker, message, **named)

    monkeypatch.setattr(Worker, "_send", sending)
    monkeypatch.setattr(Worker, "close", lambda worker: (loaded.discard(worker), close(worker)))
    only = ["--only=logprobs", "--only=batch-repeatability", "--only=prefix-cache-invariance"]
    target = "--target=builtin,fault=seed-ignored"
    done = invoke("check", *SMALL, target, *only, "--set=checks.score_afterwards=true")
    assert done.exit_code == 1
    assert set(sizes) == {(1, 1)}
    found = {name: check.status for (name, _), check in checks(stored()).items()}
    assert found == {
        "logprobs": "passed",
        "batch-repeatability": "failed",
        "prefix-cache-invariance": "failed",
    }
