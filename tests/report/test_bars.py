import pytest
from matplotlib.figure import Figure

from abreast.report.plots import canvas, runs
from abreast.results import store
from support import ROOT


@pytest.mark.parametrize(("name", "scale"), [("throughput", "linear"), ("micro", "log")])
def test_figures_too_far_apart_for_bars_get_a_logarithmic_axis(monkeypatch, name, scale):
    figure = Figure()
    monkeypatch.setattr(canvas, "png", lambda _title, _height, draw: draw(figure))
    runs.bars(store.load(ROOT / f"results/reference/{name}.json.gz"))
    axes = figure.axes[0]
    assert (axes.get_xscale(), bool(axes.patches)) == (scale, scale == "linear")
    low, high = axes.get_xlim()
    assert all(low < x < high for line in axes.lines for x in line.get_xdata())
