import json
from functools import partial

import pytest
from playwright.sync_api import expect, sync_playwright

from sepsis_cds.demo import ward as demo_ward
from tests.sepsis_cds.dashboard.browsers import running_demo, serious_findings
from tests.support import program

pytestmark = pytest.mark.slow


def test_a_missed_case_goes_from_the_list_to_a_verdict_that_evaluate_uses(
    cli, tmp_path, monkeypatch
):
    # `evaluate` needs ten stays with sepsis and ten without.
    caught, missed, false_alarm = demo_ward._PAST_SCRIPTS
    monkeypatch.setattr(demo_ward, "_PAST_SCRIPTS", (missed, *[caught, false_alarm] * 10))
    ward = partial(demo_ward.synthetic_ward, size=1, future_hours=0)
    with sync_playwright() as playwright, running_demo(ward, with_cases=True) as demo:
        settings = demo.service.settings
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        page = browser.new_page(base_url=settings.public_url)
        page.goto("/")
        page.get_by_role("link", name="Review").click()
        rows = page.locator("#cases tbody tr")
        expect(rows).to_contain_text(["Too few vital signs", "Caught", "False alarm"])
        assert serious_findings(page) == []

        rows.filter(has_text="Missed").get_by_role("link").click()
        expect(page.locator("#picture h3")).to_contain_text(["Risk", "Cultures", "Antimicrobials"])
        assert serious_findings(page) == []
        page.get_by_label("Was it sepsis?").select_option("No")
        page.get_by_label("Note").fill("A bleed, and no infection")
        page.get_by_role("button", name="Record the verdict").click()
        expect(page.locator("#verdicts")).to_contain_text("sepsis no. A bleed, and no infection")
        expect(page.locator("#outcome-heading")).to_have_text("Not septic")
        ran = cli("evaluate", "--database", settings.database, "-o", tmp_path / "after.html")
    assert ran.code == 0, ran.err
    cohort = json.loads((tmp_path / "after.json").read_text())["cohort"]
    assert (cohort["stays"], cohort["septic"], cohort["reviewed"]) == (21, 10, 1)
    assert "no random sample" in (tmp_path / "after.html").read_text()
