"""Journeys through the page of a run, in Chromium."""

from dataclasses import replace

import numpy as np
import pytest
from support.browser import click_chart, in_view, peaks, reload
from support.gate import leak, project, run

import leaksim

pytestmark = pytest.mark.slow

BODY = ["nop", *leak(), *["nop"] * 8, *leak("r5", ("r2", "r3"))]
FIRST, SECOND = 2, 13
"""The steps that leak x and y, in the lines 3 and 14."""
CURRENT = "#findings [aria-current]"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return run(project(tmp_path_factory.mktemp("page"), BODY), timeline=True)


def saved(folder, result):
    leaksim.save_report(result, html=folder / "page.html")
    return folder / "page.html"


def chosen_line(page):
    return int(page.text_content("#source .chosen > :first-child"))


def listed(page):
    return page.locator(".finding .place").all_text_contents()


def test_a_click_on_a_peak_opens_its_finding_and_back_returns_from_the_first_value(report, tmp_path, opened):
    with opened(saved(tmp_path, report)) as page:
        assert page.text_content("#verdict") == "leaking"
        _, second = peaks(page)
        click_chart(page, second + 4)
        assert "y.share0 meets y.share1" in page.text_content("#explanation")
        assert "gadget.S:14" in page.text_content(CURRENT)
        assert page.text_content("#source .chosen") == "14mov r5, r3"
        assert "mov r5, r3register-overwrite" in page.text_content("#disassembly .chosen")
        assert page.locator("#source [data-kind=new].row").count() == 2
        page.click("#explanation p:has-text('first value from') .link")
        assert page.text_content("#source .chosen") == "13mov r5, r2"
        assert "No finding here" in page.text_content("#explanation")
        reload(page)
        assert chosen_line(page) == 13
        page.go_back()
        assert (chosen_line(page), "gadget.S:14" in page.text_content(CURRENT)) == (14, True)
        reload(page)
        assert "y.share0 meets y.share1" in page.text_content("#explanation")
        page.goto(page.url.replace("register-overwrite", "load-bus").split("&step")[0])
        assert "does not have what the link names" in page.text_content("#explanation")


def test_the_filter_counts_its_matches_and_keeps_the_highlight(report, tmp_path, opened):
    x, y = report.findings
    with opened(saved(tmp_path, report)) as page:
        page.click(".finding:has-text('gadget.S:14')")
        for words, lines in {
            f"{y.address:#010x}": [14],
            f"{x.address:x}": [3],
            "f": [3, 14],
            "x": [3],
            "Y.share0": [14],
            "gadget.S:3": [3],
            "overwrite r5": [14],
            "[(": [],
        }.items():
            page.fill("#filter", words)
            assert listed(page) == [f"gadget.S:{line}" for line in lines], words
            assert page.text_content("#matches") == f"{len(lines)} of 2 findings"
            assert (page.locator(CURRENT).count(), chosen_line(page)) == (14 in lines, 14)
        page.fill("#filter", "y")
        reload(page)
        assert listed(page) == ["gadget.S:14"]
        # The filter gives way to a click on what it hides.
        click_chart(page, peaks(page)[0] + 4)
        assert (page.input_value("#filter"), "gadget.S:3" in page.text_content(CURRENT)) == ("", True)


def test_the_keyboard_reaches_and_works_the_list_the_chart_and_the_code(report, tmp_path, opened):
    def tab_to(selector):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab does not reach {selector}")

    def lines_after(*keys):
        return [page.keyboard.press(key) or chosen_line(page) for key in keys]

    with opened(saved(tmp_path, report)) as page:
        tab_to(".cause")
        assert lines_after("Enter", "End", "Home") == [3, 14, 3]
        tab_to("#chart")
        assert lines_after("ArrowDown", "ArrowLeft", "ArrowUp", "ArrowRight", "Home") == [14, 13, 3, 4, 1]
        assert "step 0" in page.get_attribute("#chart", "aria-valuetext")
        page.keyboard.press("+")
        assert len(peaks(page)) == 1
        tab_to("#source")
        assert lines_after("ArrowDown", "ArrowDown", "PageDown") == [2, 3, 13]
        tab_to("#disassembly")
        assert lines_after("ArrowDown") == [14]
        assert "y.share0 meets y.share1" in page.text_content("#explanation")
        page.go_back()
        assert chosen_line(page) == 3


def test_values_stand_under_their_own_visit_of_a_loop(tmp_path, opened):
    # The first visit leaks x, the second y, and the third nothing.
    rotate = ["mov r0, r2", "mov r1, #0", "mov r1, r3", "mov r2, #0", "mov r3, #0"]
    body = ["mov r6, #3", "1:", *leak(), "mov r0, #0", *rotate, "subs r6, #1", "bne 1b"]
    names = {2: "x", 13: "y"}
    with opened(saved(tmp_path, run(project(tmp_path, body), timeline=True))) as page:
        for step in (2, 13, 24):
            page.evaluate("(step) => (location.hash = `step=${step}`)", step)
            page.wait_for_selector(f".remark:has-text('At step {step} (visit {step // 11 + 1} of 3)')")
            other = page.locator(".visit .link").all_text_contents()
            told = int(other[0].split()[1]) if other else step
            assert page.text_content("span.headline").startswith(f"{names[told]}.share0 meets")
        assert "This visit is below the threshold" in page.text_content(".remark")


def test_the_fix_the_source_line_and_a_macro_s_body_are_in_view(tmp_path, opened):
    macro = ".macro put to, from\n    mov \\to, \\from\n.endm\n"
    body = [*["nop"] * 40, "put r4, r0", f"put r4, r1 @ {'a long comment ' * 20}", "mov r4, #0"]
    name = "a_file_whose_name_is_much_too_long_for_any_list"
    with opened(
        saved(tmp_path, run(project(tmp_path, body, before=macro, name=name), timeline=True))
    ) as page:
        assert f"in a macro at {name}.S:2mov \\to, \\from" in page.text_content(".quote")
        assert page.text_content("#source .expanded") == "2    mov \\to, \\from"
        page.click(".finding")
        for selector in (".fix", ".quote", "#source .chosen", "#source .expanded", "#disassembly .chosen"):
            assert in_view(page, selector), selector
        page.set_viewport_size({"width": 900, "height": 800})
        page.evaluate("document.getElementById('source').scrollLeft = 500")
        for selector, text in {".finding .place > :last-child": ":45", "#source .chosen > *": "45"}.items():
            assert (page.locator(selector).first.text_content(), in_view(page, selector)) == (text, True)
        assert page.evaluate("document.documentElement.scrollWidth") == 900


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
    timeline = replace(short, addresses=addresses, t=t, keys=None)
    path = saved(
        tmp_path,
        replace(report, timeline=timeline, findings=report.findings[:1], baselined=report.findings[1:]),
    )
    assert path.stat().st_size < 3 * steps
    with opened(path) as page:
        _, middle, _ = peaks(page)
        click_chart(page, middle + 3)
        assert "step 654,321 (visit 2 of 3), order 1: |t| = 90.0" in page.text_content("#explanation")
        assert page.evaluate("document.querySelectorAll('*').length") < 1000
        box = page.locator("#chart").bounding_box()
        page.mouse.move(box["x"] + middle - 20, box["y"] + 100)
        page.mouse.down()
        page.mouse.move(box["x"] + middle + 20, box["y"] + 100)
        page.mouse.up()
        assert len(peaks(page)) == 1
        page.click("#zoom-all")
        assert len(peaks(page)) == 3


def test_each_run_has_a_link_even_without_findings_source_or_timeline(report, tmp_path, opened):
    leaksim.save_report(replace(report, scenario="loaded"), tmp_path / "report.json")
    empty = run(project(tmp_path, ["nop"], name="empty", flags="-g0"), timeline=True)
    review = leaksim.Review((empty, leaksim.load_report(tmp_path / "report.json")))
    with opened(saved(tmp_path, review)) as page:
        assert (page.is_visible("#chart"), page.locator(".finding").count()) == (False, 2)
        assert "not at hand" in page.text_content("#source")
        page.click("#runs a >> nth=0")
        reload(page)
        assert "inconclusive: with the masks off" in page.text_content("#summary")
        assert (page.is_visible("#chart"), peaks(page)) == (True, [])
        page.go_back()
        page.wait_for_selector("body[data-shown^=loaded]")


def test_too_few_traces_claim_no_power(tmp_path, opened):
    few = run(project(tmp_path, ["mov r4, r0"]), traces=8, budget=0, timeline=True)
    with opened(saved(tmp_path, few)) as page:
        assert page.text_content("#verdict") == "inconclusive"
        assert "no probe had enough traces" in page.text_content("#tested")
        assert "would detect" not in page.text_content("#tested")
        assert "only tested" not in page.text_content("#components")


def test_an_instruction_with_many_findings_stays_within_its_pane(tmp_path, opened):
    body = ["eor r4, r0, r1", "str r4, [sp, #-4]", "ldr r5, [sp, #-4]"]
    with opened(saved(tmp_path, run(project(tmp_path, body), model="cortex-m4", timeline=True))) as page:
        page.set_viewport_size({"width": 900, "height": 800})
        assert page.locator("#disassembly .row:has-text('ldr') .tag").count() >= 4
        assert page.locator("#disassembly").evaluate("(pane) => pane.scrollWidth <= pane.clientWidth")


def test_a_pass_lists_what_it_proved_and_what_it_only_tested(tmp_path, opened):
    path = project(tmp_path, ["mov r4, r0"])
    runs = (run(path, prove="mean", timeline=True), run(path, budget=0, timeline=True))
    with opened(saved(tmp_path, leaksim.Review(runs))) as page:
        for number, standing in enumerate(("proved", "only tested")):
            page.click(f"#runs a >> nth={number}")
            page.wait_for_selector(f"#components :text-is('register-overwrite') + :text-is('{standing}')")
            assert "Secretsx, y" in page.text_content("#tested")
            assert f"{runs[number].proof.probes} {standing}" in page.text_content("#outcome")
            assert ("would detect" in page.text_content("#tested")) == (standing != "proved")
            assert ("proved: uniform masks" in page.text_content("#explanation")) == (standing == "proved")
            assert ("proved" in page.text_content("#disassembly .chosen")) == (standing == "proved")


def test_a_proved_leak_without_a_peak_has_its_mark_and_counterexample(tmp_path, opened):
    # One bit of x shows only if twelve bits of m are set.
    rare = ["and r4, r2, r2, lsr #6", "and r4, r4, r4, lsr #3", "and r5, r4, r4, lsr #1"]
    rare += ["and r4, r5, r4, lsr #2", "and r4, r4, #1", "and r5, r4, r0", "mov r6, #0", "and r6, r4, r1"]
    inputs = {"x": ("secret", "r0 r1"), "m": ("random", "r2")}
    faint = run(project(tmp_path, [*rare, "mov r5, r6"], inputs=inputs), timeline=True)
    [finding] = faint.findings
    with opened(saved(tmp_path, faint)) as page:
        page.focus("#chart")
        for key in ("Home", "ArrowDown"):
            page.keyboard.press(key)
        assert (chosen_line(page), "too faint" in page.text_content(".remark")) == (9, True)
        assert page.text_content("#findings [aria-current]").endswith("exact")
        page.click(".counterexample summary")
        shown = page.text_content(".counterexample")
        assert f"{2**-12:.4g} higher" in shown
        assert f"x{finding.counterexample.first['x']}{finding.counterexample.second['x']}" in shown


def test_causes_lead_and_their_slices_are_links(tmp_path, opened):
    copies = [f"mov r{6 + n % 4}, r5" for n in range(14)]
    body = ["mov r4, r0", "eor r5, r4, r1", *copies, "eor r4, r2, r3"]
    with opened(saved(tmp_path, run(project(tmp_path, body), model="hw", timeline=True))) as page:
        assert (page.text_content("#listed"), listed(page)) == ("2 causes", [])
        assert page.locator(".heading > button").all_text_contents() == ["15 findings", "1 finding"]
        assert (chosen_line(page), in_view(page, "#cause .fix"), in_view(page, ".quote")) == (2, True, True)
        assert page.locator(".slice .link").all_text_contents() == ["gadget.S:1", "gadget.S:2"]
        page.click(".slice .link >> nth=0")
        assert chosen_line(page) == 1
        page.click(".cause >> nth=1")
        reload(page)
        assert (chosen_line(page), "exposes y" in page.text_content(CURRENT)) == (17, True)
        page.goto(f"{page.url.split('#')[0]}#step=9")
        assert (len(listed(page)), "gadget.S:10" in page.text_content(CURRENT)) == (15, True)
        page.click("#explanation .link:text('Cause 1')")
        assert chosen_line(page) == 2


def test_the_tallest_peaks_of_a_cipher_say_which_values_met(tmp_path, opened):
    cipher = leaksim.run("chacha20-jungk-fast", traces=8192, jobs=1, timeline=True)
    steps = np.argsort(-cipher.timeline.t[0])[:20].tolist()
    with opened(saved(tmp_path, cipher)) as page:
        for step in steps:
            page.evaluate("(step) => go({ step })", step)
            assert f"At step {step:,}" in page.text_content(".remark")
            headline = page.text_content("span.headline")
            assert (" meets " in headline, "the value in" in headline) == (True, False), headline
