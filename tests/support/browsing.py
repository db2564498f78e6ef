"""Drive the review page in headless Chromium, with a clock that the test advances."""

import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
PHONE = {"width": 390, "height": 700}


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("google-chrome")
    if path is None:
        pytest.skip("Chromium is not on the PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


def open_review(browser, url, name, **options):
    """Open the page and sign in.

    Its clock is paused, so that load cannot change a test's timing.
    """
    page = browser.new_context(**options).new_page()
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    page.goto(url)
    page.get_by_label("Your name").fill(name)
    page.keyboard.press("Enter")
    expect(page.locator("#task")).to_be_visible()
    read(page)
    return page


def read(page, seconds=1):
    """Advance the page's clock past the pause in which it ignores input."""
    page.clock.run_for(1000 * seconds)


def expect_done(page, count):
    expect(page.locator("#count")).to_have_text(re.compile(f"^{count} of"))


def answer(page, key, count):
    """Press a key, wait until that makes `count` answers, and read the next task."""
    page.keyboard.press(str(key))
    expect_done(page, count)
    read(page)


def overflows(page):
    """Whether the page, or a table in it, has to be scrolled sideways."""
    return page.evaluate(
        "[...document.querySelectorAll('html, .wide')].some((x) => x.scrollWidth > x.clientWidth)"
    )
