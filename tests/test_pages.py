"""Both pages, clicked through in a browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from edgewright import attention, profile
from edgewright.runtime.profiler.tables import duration

pytestmark = pytest.mark.slow
HOSTILE = "</script><b>北京"
INK = "(canvas) => canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data.filter(Boolean).length"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def opened(browser):
    """opened(html) gives a page. It must raise no error and ask for nothing."""
    page, faults = browser.new_page(offline=True), []
    for event in ("pageerror", "request"):
        page.on(event, lambda fault: faults.append(fault))
    page.on("console", lambda message: message.type == "error" and faults.append(message))
    yield lambda html: page.set_content(html) or page
    assert not faults
    page.close()


def figures(page, selector):
    return [float(text.removesuffix("%")) for text in page.locator(selector).all_inner_texts()]


def test_attention_views_show_the_arrays(saved, opened):
    found = attention(saved("t5").folder, HOSTILE, target="the canal was closed")
    page = opened(found.html())
    assert HOSTILE in page.inner_text("header") and not page.locator("b").count()
    assert page.locator(".token").all_inner_texts() == found.cross.queries
    assert page.locator(".key").all_inner_texts() == found.cross.keys

    page.click("#View-grid")
    assert page.locator(".all canvas").count() == 2 * 3
    page.click("#map-1-2")
    all_lines = page.locator(".lines canvas").evaluate(INK)
    page.hover("#token-3")
    assert 0 < page.locator(".lines canvas").evaluate(INK) < all_lines
    assert figures(page, ".lines .weight") == pytest.approx(100 * found.cross.weights[1, 2, 3], abs=0.06)
    page.locator(".matrix canvas").hover(position={"x": 2, "y": 2})
    assert f"{100 * found.cross.weights[1, 2, 0, 0]:.1f}%" in page.locator(".hint").last.inner_text()

    for button in ("#Kind-decoder", "#View-neurons", "#token-2"):
        page.click(button)
    own = found.decoder
    assert figures(page, ".dot") == pytest.approx(own.key[1, 2, :3] @ own.query[1, 2, 2], abs=0.02)
    assert figures(page, ".bias") == pytest.approx(own.bias[2, 2, :3], abs=0.01)
    assert figures(page, ".share .softmax") == pytest.approx(100 * own.weights[1, 2, 2, :3], abs=0.06)
    assert page.locator(".softmax").all_inner_texts()[3:] == ["masked"] * (len(own.keys) - 3)


def test_a_head_finds_the_keys_that_it_shares_in_a_notebook(saved, opened):
    found = attention(saved("llama").folder, "北京", layers=[1])
    frame, own = opened(found._repr_html_()).frame_locator("iframe"), found.decoder
    for button in ("#View-neurons", "#Head-2", f"#token-{len(own.keys) - 1}"):
        frame.locator(button).click()
    assert "Layer 1, head 2" in frame.locator("h2").first.inner_text()
    assert figures(frame, ".dot") == pytest.approx(own.key[0, 1] @ own.query[0, 2, -1], abs=0.02)


def test_the_profile_shows_each_case(saved, opened, tmp_path):
    bundle = shutil.copytree(saved("t5").bundle(), tmp_path / "<i>北京")
    report = profile(bundle, batch=[1, 4], requests=3, budget={"request": 1e-3}, stop_strings=HOSTILE)
    page = opened(report.html())
    assert page.inner_text("h1") == "<i>北京" and HOSTILE in page.inner_text("header")
    assert page.locator(".verdict:not(.kept)").count() == 2
    for index, case in enumerate(report.cases):
        page.click(f"#Case-{index}")
        assert milliseconds(page.locator(".tiles b").first.inner_text()) == pytest.approx(case.request.p50, rel=0.01)
    assert page.locator("title", has_text="decoder layer 1, cross-attention").count() == 1
    page.click("#Stage-encode")
    assert page.locator("title", has_text="encoder layer").count() and not page.get_by_text("decoder →").count()
    page.click("summary")
    assert duration(report.cases[1].token.p99) in page.inner_text("table") and "NaN" not in page.content()


def milliseconds(words):
    number, unit = words.split()
    return float(number) * {"ms": 1, "s": 1000}[unit]
