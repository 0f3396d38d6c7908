"""Opens reports in headless Chromium."""

import shutil
from contextlib import contextmanager

import pytest

_QUIET = (
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
)


@contextmanager
def chromium():
    """Gives a function that opens a file. A script's error, or any other request, fails the test."""
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_QUIET)
        context = browser.new_context(viewport={"width": 1280, "height": 1400}, offline=True)

        @contextmanager
        def opened(path):
            page, problems = context.new_page(), []
            page.on("pageerror", problems.append)
            page.on("console", lambda message: message.type == "error" and problems.append(message.text))
            page.on("request", lambda r: r.url == path.as_uri() or problems.append(r.url))
            page.goto(path.as_uri())
            page.wait_for_selector("body[data-shown]")
            yield page
            page.close()
            assert problems == []

        yield opened
        browser.close()
