import json
import math
import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast import api
from abreast.stats.drift import Link, chain, change_points, worst_drift
from support import RELEASED, invoke

GATE = json.loads((RELEASED / "compare.json").read_text())


def comparison(day, old, new, speedup, value=100.0, processor="Test CPU", reach=1.005, **more):
    """A stored comparison, as if it had been of two other states of the code."""
    result = json.loads(json.dumps(GATE)) | {"started": f"2026-03-{day:02}T12:00:00+00:00"} | more
    result["host"]["processor"] = processor
    for target in result["targets"]:
        target["text"] = "fake"
    codes = dict(zip((target["name"] for target in result["targets"]), (old, new), strict=True))
    for launch in result["launches"]:
        launch["source_digest"] = launch["commit"] = f"code-{codes[launch['target']]}"
    for metric in result["summary"]["metrics"]:
        ratios = [speedup * noise for noise in (0.996, 1.004, 0.998, 1.002, 1)]
        metric.update(speedup=speedup, launch_speedups=ratios, candidate=value)
        metric["interval"] = [speedup / reach, speedup * reach]
    Path("h").mkdir(exist_ok=True)
    text = json.dumps(result, **({"separators": ",:"} if day % 5 else {"indent": 1}))
    Path("h", f"{processor}-{day}.json").write_text(text)


def history(*flags):
    done = invoke("history", "h", "--json", *flags)
    return done.exit_code, json.loads(done.stdout)


@pytest.mark.plots
def test_ten_slowdowns_of_one_percent_add_up():
    for day in range(1, 11):
        comparison(day, day - 1, day, 0.99)
    code, found = history()
    [trend] = found["trends"]
    assert (code, trend["drift"]) == (1, pytest.approx(0.99**10, rel=1e-3))
    assert invoke("history", "h").stdout.startswith("SLOWER: over 10 comparisons")
    assert history("--since=2026-03-09")[0] == 0
    invoke("history", "h", "--output=h.html")
    page = Path("h.html").read_text("utf-8")
    assert "data:image/png;base64,iVBOR" in page
    assert ">output throughput (tok/s)<" in page


@pytest.mark.parametrize(("reach", "code"), [(1.16, 1), (1.6, 0)])
def test_one_comparisons_interval_is_as_wide_in_a_history(reach, code):
    comparison(1, 0, 1, 0.69, reach=reach)
    found, trends = history()
    assert trends["trends"][0]["drift_interval"] == pytest.approx(
        [0.69 / reach, 0.69 * reach], 1e-3
    )
    assert found == code


def test_ten_branches_off_one_commit_do_not():
    for day in range(1, 11):
        comparison(day, 0, day, 0.99)
    code, found = history()
    assert (code, found["trends"][0]["drift"]) == (0, pytest.approx(0.99, rel=1e-3))


def test_machines_stay_apart_and_a_step_is_dated():
    for day in range(1, 13):
        comparison(day, day, day, 1, value=100 if day < 8 else 80)
        comparison(day, day, day, 1, value=50, processor="Other CPU")
    comparison(13, 0, 0, 1, status="failed")
    Path("h/notes.json").write_text("{}")
    Path("h/cut.json").write_text(json.dumps(GATE)[:999])
    other, ours = (found := history()[1])["trends"]
    assert other["changes"] == []
    assert [(c["started"][:10], c["code"], round(c["ratio"], 3)) for c in ours["changes"]] == [
        ("2026-03-08", "code-8", 0.8)
    ]
    assert "Left out 2" in found["warnings"][0]
    assert "2 kinds of machine" in found["warnings"][1]
    assert list(api.history("h")["machine"].str[:4]) == ["Othe", "Test"]


def test_noise_with_odd_runs_has_few_change_points_and_a_step_is_found():
    generator, false, found = random.Random(0), 0, 0
    for _ in range(100):
        values = [
            math.exp(generator.gauss(0, 0.02) - (generator.random() < 0.02)) for _ in range(60)
        ]
        false += bool(change_points(values))
        stepped = values[:30] + [value * 0.9 for value in values[30:]]
        found += any(abs(place - 30) <= 2 for place, _ in change_points(stepped))
    assert false <= 5
    assert found >= 95


def test_a_chain_of_noise_rarely_drifts():
    generator = random.Random(0)
    chains = (
        [Link(n, n + 1, generator.gauss(0, 0.01), 1e-4) for n in range(30)] for _ in range(500)
    )
    assert sum(worst_drift(chain(links)[-1]).interval[1] < 1 for links in chains) <= 5


@given(st.lists(st.floats(-0.1, 0.1), min_size=1, max_size=20))
def test_an_earlier_gain_hides_no_later_loss(logs):
    drift = worst_drift(
        chain(Link(n, n + 1, log, 0) for n, log in enumerate([1.0, *logs, -0.05]))[-1]
    )
    assert drift.speedup <= math.exp(-0.05) + 1e-9
