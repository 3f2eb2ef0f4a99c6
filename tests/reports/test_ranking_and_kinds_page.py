import pytest
from playwright.sync_api import expect

import shinpan
from tests.reports.samples import HOSTILE
from tests.support.suites import cases, suite
from tests.support.teachers import explaining


@pytest.mark.parametrize("language", ["en", "ja"])
def test_a_ranking_is_plotted_with_its_costs_and_fits_a_phone(language, show, tmp_path):
    systems = {HOSTILE: (5, 0.09), "cheap": (5, 0.001), "poor": (2, 0)}
    rows = [
        {"id": n, "system": name, "score": score, "cost": cost}
        for n in range(40)
        for name, (score, cost) in systems.items()
    ]
    rows = [row | {"measure_cost": row.pop("cost")} for row in rows]
    shinpan.analyze(rows, scale=(1, 5), measures=["cost"], language=language, out=tmp_path / "out")
    page = show((tmp_path / "out/report.html").read_text())
    ranking, against_cost = page.locator("#results .wide svg").all()[:2]
    expect(ranking).to_contain_text("recommended" if language == "en" else "推奨")
    expect(ranking).to_contain_text("2. cheap")
    expect(against_cost).to_contain_text("$0.0")
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_a_kind_of_failure_filters_the_cases(show, judge_server, tmp_path):
    judge_server.answer = explaining
    rows = cases(20, new=lambda n: 1 if n < 8 else 4)
    rows = [row | {"v2": row["v2"] + " RUDE" * (n < 8) + " VAGUE" * (n == 19)} for n, row in enumerate(rows)]
    shinpan.run(
        suite(rows, judge_server.judge()), explain=True, store=tmp_path / "store", out=tmp_path / "out"
    )
    page = show((tmp_path / "out/report.html").read_text())
    page.locator("#results").get_by_role("link", name="RUDE").first.click()
    expect(page.get_by_role("status")).to_have_text("8 of 20 cases")
    expect(page.locator(".case").first).to_be_in_viewport()
    page.locator("#kind").select_option("VAGUE")
    expect(page.locator(".case th").first).to_contain_text("v2: VAGUE")
    expect(page.locator(".case-id")).to_have_text(["c019"])
