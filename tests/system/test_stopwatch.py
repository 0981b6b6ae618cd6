from types import SimpleNamespace

from abreast.measure.pacing import Allowance
from abreast.system import stopwatch


def test_a_suspension_spends_none_of_an_allowance(monkeypatch):
    now = [stopwatch.time.perf_counter()]
    monkeypatch.setattr(stopwatch, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    rounds = []
    for number in Allowance(5.5).numbers():
        rounds.append(number)
        now[0] += 1
        stopwatch.awake_s()
        if number == 1:
            now[0] += 600
            stopwatch.on_continue()
    assert rounds == [0, 1, 2, 3, 4]
