from pathlib import Path

import pytest

from abreast.report import html
from abreast.report.blocks import FlameGraph
from abreast.results.blame import Call
from support import RELEASED, SMALL, invoke, program
from timed_server import TimedServer

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
NASTY = "<img src=x onerror=document.title=1><script>document.title=2</script> &amp;"


@pytest.mark.engine
def test_the_report_shows_words_as_words_and_loads_nothing_in_light_or_dark():
    from playwright.sync_api import sync_playwright

    chromium = program("chromium")
    with TimedServer(words=[NASTY]) as old, TimedServer(words=["</td></table>**b**"]) as new:
        targets = (f"--target={old.target},model='{NASTY}'", f"--target={new.target}")
        invoke("run", "serving", *targets, *SMALL, "--max-concurrency=3")
    invoke("report", "r.json", RELEASED / "image.json", "--output=r.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        for scheme, paper in (("light", "rgb(255, 255, 255)"), ("dark", "rgb(13, 17, 23)")):
            page, fetched = browser.new_page(color_scheme=scheme), []
            page.on("request", fetched.append)
            page.goto(Path("r.html").absolute().as_uri())
            assert page.evaluate("getComputedStyle(document.body).backgroundColor") == paper
            page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
            assert page.title() == "abreast: serving, image"
            assert NASTY in page.inner_text("main")
            assert "</td></table>**b**" in "".join(page.locator("details").all_inner_texts())
            assert page.evaluate("[...document.images].map(i => i.naturalWidth)") == [1200, 1200]
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            assert len([each for each in fetched if not each.url.startswith("data:")]) == 1


@pytest.mark.engine
def test_a_flame_graph_is_drawn_with_names_as_text_and_nothing_else_runs():
    from playwright.sync_api import sync_playwright

    calls = [
        Call(name="step", caller=None, seconds=(1, 3)),
        Call(name=NASTY, caller=0, seconds=(0, 2), is_changed=True),
    ]
    page_text = html.render("title", [([FlameGraph(NASTY, calls)], None)])
    Path("r.html").write_text(page_text + "<script>document.title = 3</script>", "utf-8")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        page, fetched = browser.new_page(), []
        page.on("request", fetched.append)
        page.goto(Path("r.html").absolute().as_uri())
        page.wait_for_selector(".slice")
        assert set(page.locator(".slicetext").all_text_contents()) == {"step", NASTY}
        assert (page.title(), len(fetched)) == ("title", 1)
