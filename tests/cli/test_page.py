"""The HTML report, in headless Chromium."""

import itertools
import json
import math
import shutil

import pytest

from caffe_cli.terminal import printable
from tests.cli.odd_names import NAMES, odd_net
from tests.cli.timings import ROW_MS, saved, timing
from tests.support import ROOT, dense, inputs, layer

LENET = [ROOT / "examples" / "lenet.prototxt", "--iterations", 2]
OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", *OFFLINE])


@pytest.fixture
def opened(browser, cli, in_tmp, with_ceilings):
    """Runs a command, and gives its page and its JSON. The page must ask for no other file, and raise no error."""
    page, events, path = browser.new_page(offline=True), [], in_tmp / "report.html"
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", events.append)

    def open_report(*arguments):
        document = json.loads(cli(*arguments, "--html", path, "--json", "-").stdout)
        page.goto(path.as_uri())
        return page, document

    yield open_report
    page.close()
    assert events == [path.as_uri()]


def names(page, within=".steps"):
    return page.locator(f"{within} td:first-child").all_text_contents()


def test_the_table_sorts_by_figures_and_by_words_and_returns_to_the_nets_order(opened):
    page, _ = opened("time", *LENET)
    in_order, steps = names(page), page.locator(".steps")
    steps.get_by_role("button", name="MACs").click()
    assert names(page)[:4] == ["conv2", "hidden + relu", "conv1", "scores"]  # 102M, 25.6M, 18.4M, 320k
    steps.get_by_role("button", name="MACs").press("Enter")
    assert names(page)[-2:] == ["hidden + relu", "conv2"]
    steps.get_by_role("button", name="MACs").click()
    assert names(page) == in_order
    steps.get_by_role("button", name="Layers").click()
    assert [name for name in names(page) if name[0] != "("] == sorted(name for name in in_order if name[0] != "(")


def test_the_charts_draw_the_figures_and_lead_to_the_rows(opened):
    page, document = opened("time", *LENET)
    bars, roofline = page.locator("svg:visible").all()
    heights = [float(bar.get_attribute("height")) for bar in bars.locator("rect.forward").all()]
    medians = [step["forward_ms"]["median"] for step in document["steps"]]
    assert heights == pytest.approx([ms * max(heights) / max(medians) for ms in medians], rel=1e-4)

    index, step = next(each for each in enumerate(document["steps"]) if each[1]["layers"] == ["conv2"])
    dot = roofline.locator(f"[data-row='{index}'] circle")
    ten, hundred = (float(roofline.locator(f"text.middle:text-is('{n}')").get_attribute("x")) for n in (10, 100))
    decades = math.log10(step["flops_per_second"] / step["bytes_per_second"] / 10)
    assert float(dot.get_attribute("cx")) == pytest.approx(ten + decades * (hundred - ten), rel=1e-4)
    assert roofline.locator("circle").count() == 4 and "compute 100 GFLOP/s" in roofline.text_content()
    dot.hover()
    assert names(page, "tr.lit") == ["conv2"] and page.locator("svg:visible .mark.lit").count() == 2


def test_names_stay_text(opened, model):
    page, _ = opened("time", model(*odd_net()), "--iterations", 1)
    assert names(page)[1:-1] == list(map(printable, NAMES))
    assert page.title().startswith(NAMES[2]) and page.locator("script, img").count() == 1


def test_a_sweep_has_one_table_and_each_run_behind_it(opened):
    page, _ = opened("time", *LENET, "--batch-size", "1,2")
    assert names(page, "body > .scroller") == ["1", "2"] and not page.get_by_text("2x20x24x24").is_visible()
    page.locator("summary").last.click()
    assert page.get_by_text("2x20x24x24").is_visible()


def test_a_comparison_marks_what_changed(opened, in_tmp):
    page, _ = opened("compare", *saved(in_tmp, a=timing(), b=timing(ROW_MS | {"layer0": 0.4}, seed=1)))
    assert names(page, "tr.bad") == ["layer0"]


def test_a_comparisons_chart_leads_with_the_largest_change(opened, in_tmp):
    slower = timing(ROW_MS | {"layer3": 3.0, "new": 1.0}, seed=1)
    page, document = opened("compare", *saved(in_tmp, a=timing(), b=slower))
    lines = page.locator(".changes > div:has(svg)")
    assert lines.locator("span:first-child").all_text_contents()[:3] == ["the forward pass", "layer3", "new"]
    row = next(row for row in document["rows"] if row["layers"] == ["layer3"])
    a, b = (bar.bounding_box()["width"] for bar in lines.nth(1).locator("rect").all())
    assert b / a == pytest.approx(row["ratio"], rel=0.01)
    assert lines.nth(1).locator(".range").bounding_box()["x"] > lines.nth(1).locator(".leader").bounding_box()["x"]
    assert lines.nth(2).locator("rect").count() == 1 and "added" in lines.nth(2).text_content()


def test_the_roofline_names_its_dots(opened):
    page, _ = opened("time", *LENET)
    shown = page.locator("svg[aria-label=Roofline]:visible .name").all_text_contents()
    assert sorted(shown) == ["conv1", "conv2", "hidden", "scores"]


def test_among_hundreds_of_dots_the_names_are_legible_at_any_width(opened, model):
    layers = [dense(f"block{index}", f"block{index + 1}", 2 + index * 7 % 90) for index in range(200)]
    page, _ = opened("time", model(inputs(block0=(8, 4)), *layers), "--forward-only", "--iterations", 1)
    boxes = "all => all.map(each => each.getBoundingClientRect().toJSON())"
    for width in (390, 700, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        roofline = page.locator("svg[aria-label=Roofline]:visible")
        texts, dots = (roofline.locator(kind).evaluate_all(boxes) for kind in (".name", "circle"))
        assert len(dots) == 200 and len(texts) >= 3
        assert all(text["height"] >= 10 and text["left"] >= 0 and text["right"] <= width for text in texts)
        for a, b in [*itertools.combinations(texts, 2), *itertools.product(texts, dots)]:
            across = min(a["right"], b["right"]) - max(a["left"], b["left"])
            assert min(across, min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])) < 2


def test_steps_that_are_only_aliases_have_no_row(opened, model):
    net = model(inputs(x=(2, 3, 1)), layer("Flatten", "x", "flat"), dense("flat", "y", 2))
    page, document = opened("time", net, "--forward-only", "--iterations", 1)
    assert ["flat"] in [step["layers"] for step in document["steps"]]
    assert [name for name in names(page) if name[0] != "("] == ["y"]
