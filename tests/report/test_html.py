from pathlib import Path

import pytest

from support import RELEASED, SMALL, invoke, program
from timed_server import TimedServer

NASTY = "<img src=x onerror=document.title=1><script>document.title=2</script> &amp;"


@pytest.mark.engine
def test_the_report_shows_words_as_words_and_loads_nothing_in_light_or_dark():
    from playwright.sync_api import sync_playwright

    chromium = program("chromium")
    with TimedServer(words=[NASTY]) as old, TimedServer(words=["</td></table>**b**"]) as new:
        targets = (f"--target={old.target},model='{NASTY}'", f"--target={new.target}")
        invoke("run", "serving", *targets, *SMALL, "--max-concurrency=3")
    invoke("report", "r.json", RELEASED / "image.json", "--output=r.html")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=quiet)
        for scheme, paper in (("light", "rgb(255, 255, 255)"), ("dark", "rgb(13, 17, 23)")):
            page, fetched = browser.new_page(color_scheme=scheme), []
            page.on("request", fetched.append)
            page.goto(Path("r.html").absolute().as_uri())
            assert page.evaluate("getComputedStyle(document.body).backgroundColor") == paper
            assert page.title() == "abreast: serving, image"
            assert NASTY in page.inner_text("main")
            assert "</td></table>**b**" in page.inner_text("details")
            assert page.evaluate("[...document.images].map(i => i.naturalWidth)") == [1200, 1200]
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            assert len([each for each in fetched if not each.url.startswith("data:")]) == 1
