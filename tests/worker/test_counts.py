from types import SimpleNamespace

from abreast.worker.tracing import _of_events


def test_waits_and_graph_launches_are_counted_by_the_names_of_cudas_calls():
    names = ["cudaStreamSynchronize", "cudaDeviceSynchronize", "cudaGraphLaunch", "aten::mm"]
    counts = _of_events(SimpleNamespace(name=lambda name=name: name) for name in names)
    assert +counts == {"syncs": 2, "graph_launches": 1, "operator_calls": 1}
