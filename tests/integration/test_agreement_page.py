"""The agreement report in a browser."""

from agreement_reports import SOURCES, build_report, vote
from browsing import PHONE, chromium, overflows


def test_the_report_is_readable_on_a_phone(tmp_path):
    rows = [vote(query, "a-long-name-" * 6 + "x" * 60) for query in SOURCES[:2]]
    report = build_report(tmp_path, rows, ["tfidf", "random", "bm25"])
    with chromium() as browser:
        page = browser.new_page(viewport=PHONE)
        page.set_content(report.page)
        assert not overflows(page)
        label = page.locator("svg text", has_text="distinct items").first
        assert label.bounding_box()["height"] >= 10
