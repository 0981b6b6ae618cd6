"""On a GPU, the peak is one that a regression can raise. Stand-ins play the device."""

from types import SimpleNamespace

import pytest
import torch

from abreast.worker.http.client import Client
from abreast.worker.http.started import StartedServer
from abreast.worker.vllm.devices import WorkerDevices


def peak(monkeypatch, allocated, **runner):
    """That of two workers."""
    worker = SimpleNamespace(model_runner=SimpleNamespace(**runner))
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda: allocated)
    return WorkerDevices(lambda call: [call(worker)] * 2, on_gpu=True).peak_memory()


@pytest.mark.parametrize("others", [100, 300])
def test_vllms_peak_leaves_out_a_cache_that_takes_what_is_left(monkeypatch, others):
    shared, state = (torch.zeros(size, dtype=torch.uint8) for size in (900 - others, 100))
    layers = [shared[:50], shared[50:], [state, shared]]  # views, and a Mamba layer's list
    assert peak(monkeypatch, 1000, kv_caches=layers) == 2 * others


def test_a_cache_that_torch_did_not_allocate_is_not_taken_off(monkeypatch):
    layers = [torch.zeros(900, dtype=torch.uint8)]
    assert peak(monkeypatch, 100, kv_caches=layers, extensible_kv_cache=object()) == 200


@pytest.mark.parametrize(("hardware", "expected"), [("cpu", 123), ("gpu", 0)])
def test_a_servers_host_memory_is_its_peak_only_on_a_cpu(monkeypatch, hardware, expected):
    monkeypatch.setattr(Client, "run_trial", lambda _: {"peak_memory_bytes": 123})
    server = StartedServer({"program": "serve"}, "vllm")
    server.hardware = hardware
    assert server.run_trial() == {"peak_memory_bytes": expected}
