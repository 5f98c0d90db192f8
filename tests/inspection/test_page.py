"""The HTML page, as a browser shows it."""

import importlib
import os
import runpy
import shutil

import pytest
from engine.harness import given

import aakaar
import aakaar.nn.functional as F
from aakaar import nn
from aakaar.importers.watching import LeftOp
from aakaar.inspection import page
from aakaar.ir.graph import Line

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
MARKUP = "</script><img src=x onerror=window.broken=1> & {{data}} <!--<script>"


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if not os.environ.get("CI"):
        pytest.importorskip("playwright", reason='needs Playwright: pip install ".[browser]"')
        if path is None:
            pytest.skip("needs Chromium on PATH")
    assert path is not None
    with importlib.import_module("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report or some HTML from a file. The page must fetch nothing and log no error."""
    tab, path = browser.new_page(viewport={"width": 1360, "height": 800}), tmp_path / "page.html"
    faults = []
    tab.on("pageerror", faults.append)
    tab.on("console", faults.append)
    tab.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))

    def open_page(content):
        if isinstance(content, str):
            path.write_text(content, encoding="utf-8")
        else:
            content.save_html(path)
        tab.goto(path.as_uri())
        return tab

    yield open_page
    tab.close()
    assert faults == []


def softmax_of_a_product():
    x, w = given(64, 32), given(32, 48, seed=1)
    with aakaar.options(source_lines=True):
        result = x @ w
        result = result.softmax(-1)
    return aakaar.explain(result)


def test_a_click_on_a_kernel_shows_its_code_its_lines_and_its_reasons(show):
    report = softmax_of_a_product()
    product, rows = report.kernels
    tab = show(report)
    boxes = tab.locator(".kernel")
    assert boxes.locator(".name").all_text_contents() == [product.name, rows.name]
    assert boxes.nth(1).locator(".node.op text, .node.write text").all_text_contents() == [
        *("max", "sub", "exp", "sum", "div", "mul 64\N{MULTIPLICATION SIGN}48")
    ]
    upper, lower = (box.bounding_box() for box in boxes.all())
    assert upper["y"] + upper["height"] < lower["y"]
    assert tab.locator("#lines code").all_text_contents() == ["result = x @ w"]
    assert f"{rows.name} reads its result, and stands apart: {rows.reason}" in tab.inner_text(
        "#end"
    )

    boxes.nth(1).click()
    assert tab.locator("#lines code").all_text_contents() == ["result = result.softmax(-1)"]
    assert "test_page.py:" in tab.inner_text("#lines")
    assert "output0" in tab.inner_text("#end")
    for name, text in (("Loops", rows.loops), ("Source", rows.source), ("Assembly", rows.asm)):
        tab.get_by_role("tab", name=name).click()
        assert tab.text_content("pre") == text
    tab.click("#start .link")
    assert tab.text_content("pre") == product.asm
    tab.click("#whole")
    assert tab.text_content("pre") == report.dump("graph")


def test_a_transformers_training_step_folds_its_layers(show):
    with aakaar.options(source_lines=True):
        layers = [nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True) for _ in range(6)]
        model = nn.Sequential(*layers)
        parameters = model.parameters()
        aakaar.realize(*parameters)
        F.mse_loss(model(given(2, 8, 16)), given(2, 8, 16, seed=1)).backward()
        report = aakaar.explain(*(p.detach() - 0.1 * p.grad for p in parameters))
    tab = show(report)
    names = tab.locator(".kernel .name").all_text_contents()
    counts = [int(name.partition("\N{MULTIPLICATION SIGN}")[2] or 1) for name in names]
    assert sum(counts) == len(report.kernels) > 3 * len(names)

    tab.fill("#filter", "\N{NABLA}layer_norm")
    assert 0 < tab.locator("#list button:visible").count() < len(names)
    tab.locator("#list button:visible").last.click()
    assert "F.mse_loss(model(" in tab.inner_text("#lines")
    chosen, view = (
        tab.locator(".kernel.chosen").bounding_box(),
        tab.locator("#canvas").bounding_box(),
    )
    assert view["y"] <= chosen["y"] < view["y"] + view["height"]
    assert tab.locator(".kernel.chosen .node").count() == tab.locator(".node").count() > 0
    tab.uncheck("#fold")
    assert tab.locator(".kernel").count() == len(report.kernels)


def test_the_users_text_is_never_markup(show, tmp_path):
    script = tmp_path / "<b>'s.py"
    script.write_text(f"y = x.exp()  # {MARKUP}\n")
    with aakaar.options(source_lines=True):
        report = aakaar.explain(runpy.run_path(str(script), {"x": given(4)})["y"])
    tab = show(page.render(MARKUP, [(MARKUP, report), ("other", report)]))
    assert tab.text_content("#lines code") == f"y = x.exp()  # {MARKUP}"
    assert "<b>'s.py:1" in tab.inner_text("#lines")
    assert tab.title() == tab.text_content("h1") == MARKUP
    assert tab.text_content("option").startswith(MARKUP)
    assert tab.locator("img").count() == 0
    assert tab.evaluate("window.broken") is None


def test_a_notebook_can_show_two_reports_side_by_side(show):
    first, second = softmax_of_a_product(), aakaar.explain(given(4).exp(), target="cuda:sm_90")
    tab = show(f"<meta charset=utf-8>{first._repr_html_()}{second._repr_html_()}")
    upper, lower = (tab.frame_locator("iframe").nth(n) for n in range(2))
    upper.locator(".kernel").nth(1).click()
    lower.get_by_role("tab", name="Source").click()
    assert upper.locator("h2").text_content() == first.kernels[1].name
    assert "__global__" in lower.locator("pre").text_content()
    assert "source_lines=True" in lower.locator("#lines").inner_text()


def test_a_report_with_no_kernels_says_so(show):
    assert "Nothing is left to compute" in show(aakaar.explain(given(4))).inner_text("#details")


@pytest.mark.parametrize("has_plans", [True, False])
def test_what_is_left_to_pytorch_is_listed_as_text(show, tmp_path, has_plans):
    (script := tmp_path / "model.py").write_text(f"qr(x)  # {MARKUP}\n")
    left = [LeftOp("aten.linalg_qr", MARKUP, (Line(str(script), 1, "forward"),))] * 2
    tab = show(page.render("", [("graph 1", softmax_of_a_product())] * has_plans, left))
    tab.click("text=Left to PyTorch: 2")
    assert tab.inner_text("#left-ops p") == f"aten.linalg_qr \N{MULTIPLICATION SIGN}2: {MARKUP}"
    assert tab.text_content("#left-ops code") == f"qr(x)  # {MARKUP}"
    assert "model.py:1 in forward" in tab.inner_text("#left-ops small")
