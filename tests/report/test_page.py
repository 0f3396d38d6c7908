from dataclasses import replace

import numpy as np
import pytest
from support.gate import leak, project, run

import leaksim
from leaksim.report.html.page import to_html
from leaksim.report.html.series import Overlay

BODY = ["nop", *leak(), *["nop"] * 8, *leak("r5", ("r2", "r3"))]
FIRST, SECOND = 2, 13
"""The steps that leak x and y."""

COLUMNS_IN = """(name) => {
  const canvas = document.getElementById("chart");
  const hex = getComputedStyle(canvas).getPropertyValue(name);
  const wanted = [1, 3, 5].map((n) => parseInt(hex.slice(n, n + 2), 16));
  const { data } = canvas.getContext("2d").getImageData(0, canvas.height * 0.45, canvas.width, 1);
  const isWanted = (x) => wanted.every((value, n) => data[4 * x + n] === value);
  const xs = [...Array(canvas.width).keys()].filter(isWanted);
  return xs.filter((x) => !xs.includes(x - 1));
}"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return run(project(tmp_path_factory.mktemp("page"), BODY), timeline=True)


def saved(folder, result, overlay=None):
    review = result if isinstance(result, leaksim.Review) else leaksim.Review((result,))
    (folder / "page.html").write_text(to_html(review, overlay), encoding="utf-8")
    return folder / "page.html"


def peaks(page, colour="--leak"):
    """The left edge of each bar of that colour, from the pixels on the screen."""
    return page.evaluate(COLUMNS_IN, colour)


def click(page, x):
    page.click("#chart", position={"x": x, "y": 120})


def test_a_click_on_a_peak_opens_its_explanation_and_code(report, tmp_path, opened):
    with opened(saved(tmp_path, report)) as page:
        assert page.text_content("#verdict") == "leaking"
        assert "probing security" in page.text_content("#summary")
        _, second = peaks(page)
        click(page, second + 4)
        assert "y.share0 meets y.share1" in page.text_content("#explanation")
        assert page.text_content("#source .chosen") == "14mov r5, r3"
        assert "mov r5, r3register-overwrite" in page.text_content("#disassembly .chosen")
        assert page.locator("#source [data-kind=new].row").count() == 2
        page.click("#explanation .link")
        assert page.text_content("#source .chosen") == "13mov r5, r2"
        assert "No finding here" in page.text_content("#explanation")
        page.fill("#filter", "r4")
        assert page.locator(".finding").count() == 1


def test_a_million_steps_lose_no_peak(report, tmp_path, opened):
    steps, short = 1_000_000, report.timeline
    addresses = np.full(steps, short.addresses[0])
    t = np.abs(np.random.default_rng(1).normal(size=(1, steps))).astype(np.float32).clip(0, 3.9)
    # The last new finding shares its pixel with a higher one that is baselined.
    for step, source, height in (
        (0, FIRST, 90),
        (654_321, FIRST, 90),
        (999_998, SECOND, 99),
        (999_999, FIRST, 60),
    ):
        addresses[step], t[0, step] = short.addresses[source], height
    timeline = replace(short, addresses=addresses, t=t)
    path = saved(
        tmp_path,
        replace(report, timeline=timeline, findings=report.findings[:1], baselined=report.findings[1:]),
    )
    assert path.stat().st_size < 3 * steps
    with opened(path) as page:
        _, middle, _ = peaks(page)
        click(page, middle + 3)
        assert "step 654,321, order 1: |t| = 90.0" in page.text_content("#explanation")
        assert page.evaluate("document.querySelectorAll('*').length") < 1000
        box = page.locator("#chart").bounding_box()
        page.mouse.move(box["x"] + middle - 20, box["y"] + 100)
        page.mouse.down()
        page.mouse.move(box["x"] + middle + 20, box["y"] + 100)
        page.mouse.up()
        assert len(peaks(page)) == 1
        page.click("#zoom-all")
        assert len(peaks(page)) == 3


def test_a_second_series_and_a_status_for_each_finding(report, tmp_path, opened):
    t = np.ones(len(report.timeline.addresses))
    t[[FIRST, 7]], t[SECOND] = -40, np.nan
    keys = [(finding.address, finding.component, finding.order) for finding in report.findings]
    overlay = Overlay("board", t, 4.5, dict(zip(keys, ("confirmed", "not-captured"), strict=True)))
    with opened(saved(tmp_path, report, overlay)) as page:
        assert page.locator("#findings [data-kind=overlay]").all_text_contents() == [
            "confirmed",
            "not-captured",
        ]
        first, second = peaks(page)
        click(page, first + (second - first) * (7 - FIRST) / (SECOND - FIRST) + 4)
        assert "board: |t| = 40.0" in page.text_content("#explanation")
        click(page, second + 4)
        assert "board" not in page.text_content("#explanation")
    with pytest.raises(ValueError, match="each step"):
        saved(tmp_path, report, replace(overlay, t=t[1:]))


def test_runs_without_findings_source_or_timeline(report, tmp_path, opened):
    leaksim.save_report(replace(report, scenario="loaded"), tmp_path / "report.json")
    empty = run(project(tmp_path, ["nop"], name="empty", flags="-g0"), timeline=True)
    review = leaksim.Review((empty, leaksim.load_report(tmp_path / "report.json")))
    with opened(saved(tmp_path, review)) as page:
        assert (page.is_visible("#chart"), page.locator(".finding").count()) == (False, 2)
        assert "not at hand" in page.text_content("#source")
        page.click("#runs button >> nth=0")
        page.wait_for_selector("body[data-shown^=empty]")
        assert "inconclusive: with the masks off" in page.text_content("#summary")
        assert (page.is_visible("#chart"), peaks(page)) == (True, [])
