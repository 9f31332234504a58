import re
from datetime import UTC
from pathlib import Path

import pytest

from sepsis_cds.audit.report.figures import Group, figures
from sepsis_cds.store.read_only import examining
from sepsis_engine import HOUR
from tests.sepsis_cds.audit.scenes import shocked
from tests.sepsis_cds.harness import START, patient


def of(url, since=None, until=None):
    with examining(url) as db:
        return figures(db, since, until, UTC)


def test_the_page_stands_alone_names_nobody_and_keeps_text_as_text(cli, morning):
    assert cli("audit", "report", *morning.options).code == 0
    page = Path("audit-report.html").read_text()
    assert "The audit trail is intact" in page
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    assert not re.search("Name of|MRN-|Practitioner|HYPERLINK|<i>", page)
    assert "&lt;i&gt;Ward" in page


def test_a_report_of_a_tampered_trail_says_so_and_fails(cli, morning):
    morning.run("UPDATE cards SET silent = 1; DELETE FROM feedback; UPDATE cards SET orders = '{}'")
    assert cli("audit", "report", "--to", "2026-03-01 06:02", *morning.options).code == 1
    assert "do not rely on these figures" in Path("audit-report.html").read_text()
    assert (
        "the trail runs from" in cli("audit", "report", "--to", "2020-01-01", *morning.options).err
    )


def test_the_figures_are_those_of_the_morning(morning):
    found = of(morning.options[1])
    assert found.alerts.by_week[found.weeks[0]].total() == found.totals["alerts"] == 8
    assert [found.totals[kind] for kind in ("Red flag", "pages", "silent pages")] == [3, 3, 2]
    assert found.responses == {"accepted": 1, "overridden": 1}
    assert found.alerts.reasons == {"Not sepsis": 1}
    once = {"suggested": 1, "accepted": 1, "traced": 1, "resulted": 1}
    assert found.alerts.tests["Lactate", False] == once
    assert found.alerts.tests["Blood cultures", False] == {"suggested": 1}
    ((down, up),) = found.monitoring.downtime
    assert up - down == 3 * HOUR
    assert [(g.name, g.stays, g.warned) for g in found.groups] == [
        ("65 to 79", 3, 3),
        ("Male", 3, 3),
    ]


def test_all_downtime_counts_as_unmonitored_though_its_hours_were_filled_in(hospital, database):
    h = hospital(shocked(), database=database).run().run(10).skip(hours=3).run()
    assert of(database).hours == pytest.approx({"down": 3, "scored": 10 / 60})
    assert h.audit("assessment")[-2]["kind"] == "backfill"
    one_hour = of(database, START + 2 * HOUR, START + 3 * HOUR)
    assert (one_hour.hours, len(one_hour.monitoring.downtime)) == ({"down": 1}, 1)


def test_a_variable_far_from_the_training_data_is_noted_and_a_usual_one_is_not(hospital):
    h = hospital()
    facts = h.service.runner.scorer.model.manifest.variables
    usual, far = facts["resp_rate"].mean, facts["heart_rate"].mean + 2 * facts["heart_rate"].sd
    for number in range(8):
        h.ehr.admit(patient(f"p{number}", {"heart_rate": far, "resp_rate": usual}, hours=0))
    h.run().skip(hours=4).run()
    drift = {each.variable.name: each for each in of(h.table["database"]).drift}
    assert drift["heart_rate"].shift == pytest.approx(2, abs=0.05)
    assert [name for name, each in drift.items() if each.notable] == ["heart_rate"]
    assert (drift["resp_rate"].count, drift["wbc"].count) == (32, 0)


def test_the_interval_is_wilsons():
    assert Group("", 20, 3, 0, 0).interval == pytest.approx((0.0524, 0.3604), abs=1e-4)
