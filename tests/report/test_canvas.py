import pytest
from matplotlib.figure import Figure

from abreast.report.plots.canvas import as_ratios


@pytest.mark.parametrize("limits", [(0.95, 1.05), (0.7, 1.5), (0.54, 2.05), (0.2, 3), (0.1, 40)])
def test_an_axis_of_ratios_is_logarithmic_and_has_ticks_on_both_sides_of_one(limits):
    axes = Figure().subplots()
    axes.set_ylim(limits)
    as_ratios(axes.yaxis)
    ticks = [tick for tick in axes.get_yticks() if limits[0] <= tick <= limits[1]]
    assert axes.get_yscale() == "log"
    assert min(ticks) < 0.999 < 1.001 < max(ticks)
