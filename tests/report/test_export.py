import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from matplotlib.image import imread

from abreast.report.markdown import bullets, escape
from abreast.results.summary import Summary
from abreast.system.text import printable
from support import ROOT, run, stored

DATA = ROOT / "tests/data"
V1 = DATA / "result-v1.json"  # as the first release wrote it: never edit or regenerate
GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def test_the_markdown_of_a_stored_result(abreast):
    assert abreast("report", V1).stdout == (DATA / "result-v1.md").read_text("utf-8")


@pytest.mark.parametrize(
    "result", sorted(ROOT.glob("results/reference/*.json.gz")), ids=lambda p: p.stem
)
def test_the_reference_reports_are_those_of_the_reference_results(abreast, result):
    name = result.name.replace(".json.gz", ".md")
    abreast("report", result, "--output", name)
    assert Path(name).read_bytes() == (ROOT / "reports" / name).read_bytes()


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
    assert row["suite"] == "'" + name.replace("\x1b", "\\x1b")
    assert stored().suite == name


def test_a_report_never_replaces_a_result_or_a_strangers_picture(abreast):
    Path("r.json").write_bytes(V1.read_bytes())
    Path("photo.png").write_text("precious")
    assert abreast("report", "r.json", "--output=r.json").exit_code == 2
    assert abreast("report", "r.json", "--output=photo.md").exit_code == 2
    assert Path("r.json").read_bytes() == V1.read_bytes()
    assert Path("photo.png").read_text() == "precious"
