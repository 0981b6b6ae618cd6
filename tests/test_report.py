import csv
import gzip
import io
import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from matplotlib.image import imread

from abreast.report.markdown import bullets, escape
from abreast.results import store
from abreast.results.schema import Summary
from abreast.results.summarize import case_checks, case_metrics
from abreast.system.files import write_atomically
from abreast.system.text import printable
from abreast.worker.engine import Sampling
from support import ROOT, assert_holds, run, stored

DATA = Path(__file__).with_name("data")
V1 = DATA / "result-v1.json"  # as the first release wrote it: never edit or regenerate
GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def test_a_version_1_result_opens_whole():
    assert_holds(json.loads(store.load(V1).model_dump_json()), json.loads(V1.read_text()))


def test_the_markdown_of_a_stored_result(abreast):
    assert abreast("report", V1).stdout == (DATA / "result-v1.md").read_text("utf-8")


@pytest.mark.parametrize(
    "result", sorted(ROOT.glob("results/reference/*.json")), ids=lambda p: p.stem
)
def test_the_reference_reports_are_those_of_the_reference_results(abreast, result):
    name = f"{result.stem}.md"
    abreast("report", result, "--output", name)
    assert Path(name).read_bytes() == (ROOT / "reports" / name).read_bytes()


def with_figures(baseline, candidate):
    """The first case of the stored result, with these values of two metrics in its rounds."""
    result = store.load(V1)
    template = result.trials[0]
    result.trials = [
        template.model_copy(
            update={
                "target": target.name,
                "round": index,
                "metrics": {"output_throughput": value, "mean_e2el_ms": 1000 / value},
            }
        )
        for target, values in zip(result.targets, (baseline, candidate), strict=True)
        for index, value in enumerate(values)
    ]
    return list(case_metrics(result, result.cases[0]))


def test_a_better_candidate_is_above_1_for_throughput_and_latency_however_the_machine_drifts():
    for metric in with_figures([10, 40, 20], [20, 80, 40]):
        assert metric.speedup == pytest.approx(2)
        assert metric.interval == pytest.approx((2, 2))
        assert metric.verdict == "faster"


def test_an_unfinished_round_does_not_count():
    throughput, _ = with_figures([10, 999], [5])
    assert (throughput.baseline, throughput.speedup) == pytest.approx((10, 0.5))


@pytest.mark.parametrize(
    ("temperature", "engine", "status"),
    [(0, "other", "failed"), (1, "other", "skipped"), (1, None, "failed")],
)
def test_sampled_outputs_need_match_only_within_one_engine(temperature, engine, status):
    result = store.load(V1)
    case, (baseline, candidate) = result.cases[0], result.targets
    case.settings.sampling = Sampling(temperature=temperature)
    candidate.engine = engine or baseline.engine
    result.trials_of(case.name, candidate.name)[0].outputs[0].token_ids[0] += 1
    assert list(case_checks(result, case))[-1].status == status


@pytest.mark.plots
def test_markdown_gets_a_plot_beside_it_for_each_result(abreast):
    assert abreast("report", V1, V1, "--output", "out/my report.md").exit_code == 0
    for number in (1, 2):
        assert f"(my%20report-{number}.png)" in Path("out/my report.md").read_text("utf-8")
        assert imread(f"out/my report-{number}.png").std() > 0.05


def test_csv_and_json_carry_the_summarys_figures(abreast):
    summary = json.loads(V1.read_text())["summary"]
    printed = abreast("report", V1, "--format=json").stdout
    assert Summary.model_validate_json(printed) == Summary(**summary)
    abreast("report", V1, "--output=r.csv")
    rows = csv.DictReader(io.StringIO(Path("r.csv").read_text()))
    assert [float(row["speedup"]) for row in rows] == [m["speedup"] for m in summary["metrics"]]


@given(st.text("\\`*_[]<>|&#~$!-+.():=1a \n\x1b", min_size=1).filter(str.strip))
def test_any_text_stays_text_in_markdown(text):
    source = f"{bullets([text])}\n\n| a |\n|---|\n| {escape(text)} |"
    inlines = [token for token in GITHUB.parse(source) if token.type == "inline"]
    bullet, _, cell = ([(part.type, part.content) for part in t.children] for t in inlines)
    assert bullet == cell == [("text", printable(text).strip())]


def test_a_hostile_name_stays_text_everywhere(abreast):
    name = "=cmd|[bold]<b>$\\frac$```\x1b[2J"
    Path(f"{name}.toml").touch()
    done = run("fake", f"fake,tag={json.dumps(name)}", suite=f"{name}.toml")
    assert done.exit_code == 0
    assert "[bold]" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr
    assert "<b>" not in GITHUB.render(Path("r.md").read_text("utf-8"))
    row = next(csv.DictReader(io.StringIO(abreast("report", "r.json", "--format=csv").stdout)))
    assert row["suite"] == f"'{name}"
    assert stored().suite == name


def test_a_result_saved_again_opens(abreast):
    pretty = json.dumps(json.loads(V1.read_text()), indent=2).replace("\n", "\r\n")
    Path("saved").write_bytes(gzip.compress(pretty.encode("utf-16")))
    assert abreast("report", "saved").stdout == abreast("report", V1).stdout


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: text[:500], "cut short"),
        (lambda text: "[1]", "not an abreast result"),
        (lambda text: text.replace('"version":1', '"version":2', 1), "upgrade abreast"),
        (lambda text: text.replace('"token_ids":[', '"token_ids":["x",', 1), "damaged at trials.0"),
        (lambda text: json.dumps(json.loads(text) | {"targets": []}), "damaged at targets"),
        (lambda text: text.replace('"sampling"', '"gone"'), "damaged at cases.0"),
    ],
)
def test_a_bad_result_gets_a_sentence(abreast, spoil, words):
    Path("bad.json").write_text(spoil(V1.read_text()))
    done = abreast("report", "bad.json")
    assert done.exit_code == 2
    assert words in done.stderr


def test_a_report_never_replaces_a_result_or_a_strangers_picture(abreast):
    Path("r.json").write_bytes(V1.read_bytes())
    Path("photo.png").write_text("precious")
    assert abreast("report", "r.json", "--output=r.json").exit_code == 2
    assert abreast("report", "r.json", "--output=photo.md").exit_code == 2
    assert Path("r.json").read_bytes() == V1.read_bytes()
    assert Path("photo.png").read_text() == "precious"


def test_a_write_that_fails_leaves_the_old_file(monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    write_atomically(Path("file"), b"old")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        write_atomically(Path("file"), b"new")
    assert [path.read_bytes() for path in Path().iterdir()] == [b"old"]
