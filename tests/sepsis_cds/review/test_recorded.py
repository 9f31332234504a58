"""The cases that the service works out from its own records, and reviewers' verdicts on them."""

import csv
import json
from datetime import date

import pytest

from sepsis_cds.dashboard.review import stay_token
from sepsis_engine import HOUR
from tests.scripted_ehr import ScriptedEhr
from tests.sepsis_cds.audit.scenes import days_later, verified
from tests.sepsis_cds.dashboard.visitors import ROLES, Visitor, text_of
from tests.sepsis_cds.harness import EHR_URL, URL
from tests.sepsis_cds.review.stays import HOUR_0, ONSET, infected, staying, stored, to_the_end


@pytest.fixture
def site(hospital):
    def make(*ward, **settings):
        roles = ROLES | {"review": ["Practitioner/review"]}
        app = ScriptedEhr([], None).register_app(EHR_URL, URL) | {"roles": roles}
        made = hospital(*ward, app=app, paging=True, **settings)
        made.ehr.register_app(EHR_URL, URL)
        return made

    return make


def reviewed(cli, h, *more):
    file = h.folder / "cases.csv"
    file.unlink(missing_ok=True)
    ran = cli("review", "--database", h.table["database"], "--output", file, *more)
    assert ran.code == 0, ran.err
    return {row["patient"]: row for row in csv.DictReader(file.open(encoding="utf-8-sig"))}


def page_of(h, name):
    case = stored(h)[name]
    return f"/app/review/patients/{case.patient}/{stay_token(case)}"


def test_each_outcome_and_each_reason_follows_from_what_was_really_sent(cli, site):
    h = site(
        infected("caught", lactate_at=1),
        infected("late", lactate_at=5),
        infected("quiet"),
        infected("uncharted", until=-5, hours=7),
        infected("silent", "Pilot", lactate_at=1),
        infected("undelivered", "Broken", lactate_at=1),
        infected("ageless", born=None),
        staying("false", lactate_at=1),
        staying("well"),
        units={
            "Pilot": {"mode": "silent"},
            "Broken": {"paging": {"url": "https://nowhere.example/in"}},
        },
    )
    expected = {
        "caught": ("caught", ""),
        "late": ("late", "low_score"),
        "quiet": ("missed", "low_score"),
        "uncharted": ("missed", "no_vital_signs"),
        "silent": ("missed", "silent_unit"),
        "undelivered": ("missed", "not_delivered"),
        "ageless": ("missed", "no_adult_age"),
        "false": ("false_alarm", ""),
    }
    found = {name: (c.outcome, c.reason or "") for name, c in stored(to_the_end(h)).items()}
    assert found == expected | {"well": (None, "")}
    rows = reviewed(cli, h)
    assert {name: (row["outcome"], row["reason"]) for name, row in rows.items()} == expected
    assert stored(h)["caught"].first_warning == HOUR_0 + HOUR
    assert stored(h)["caught"].onset == stored(h)["caught"].first_antimicrobial == ONSET


def test_a_warning_dismissed_long_before_onset_is_no_catch_and_its_snooze_is_the_reason(site):
    h = site(infected("snoozed", hours=9), now=HOUR_0 - 5 * HOUR)
    h.ehr.add("snoozed", "lactate", 7, h.clock())
    h.run().answer_page(h.pages[0], "not_sepsis").raise_for_status()
    case = stored(to_the_end(h, 9))["snoozed"]
    assert (case.outcome, case.reason) == ("missed", "snoozed")


def test_a_verdict_outranks_the_rule_and_survives_a_copy_but_not_retention(cli, site, postgres):
    h = to_the_end(site(infected("missed"), staying("false", lactate_at=1)))
    reviewer, note = Visitor(h, "review"), "<b>Seen</b> in the notes"
    assert "Missed" in reviewer.read("/app/review", outcome="missed")
    early = reviewer.post(page_of(h, "false"), sepsis="yes", onset="2020-01-01 10:00")
    assert "was not recorded: the onset must fall in the stay" in text_of(early.text)
    given = reviewer.post(page_of(h, "false"), sepsis="yes", onset="2026-03-01 14:00", note=note)
    assert note in text_of(given.text)
    assert note not in given.text
    reviewer.post(page_of(h, "missed"), sepsis="no").raise_for_status()
    assert [(c.outcome, c.reviewed) for _, c in sorted(stored(h).items())] == [
        ("caught", True),
        (None, True),
    ]
    assert [each["user"] for each in h.audit("verdict")] == ["Practitioner/review"] * 2

    h.close()
    source, target = h.table["database"], postgres.new_database()
    assert cli("database", "copy", source, target).code == 0
    h.restart(database=target, audit=h.table["audit"] | {"retention_days": 30})
    rows = reviewed(cli, h)
    assert {n: (r["outcome"], r["reviewed"]) for n, r in rows.items()} == {
        "false": ("caught", "yes")
    }
    assert len(stored(h)) == 2

    days_later(h, 31).run()
    assert (stored(h), h.audit("verdict"), verified(h).problems) == ({}, [], [])


def test_only_a_reviewer_sees_cases_and_each_look_is_recorded(site):
    h = to_the_end(site(infected("missed")), 4)
    pages = ("/app/review", "/app/review/trend", page_of(h, "missed"))
    nurse, reviewer = Visitor(h, "ward"), Visitor(h, "review")
    assert [nurse.get(page).status_code for page in pages] == [403] * 3
    assert nurse.post(pages[2], sepsis="no").status_code == 403
    assert h.audit("verdict") == []
    assert [reviewer.get(page).status_code for page in pages] == [200] * 3
    assert reviewer.get(pages[2][:-1] + "x").status_code == 404
    seen = [each["page"] for each in h.audit("view") if each["user"] == "Practitioner/review"]
    assert seen == ["review", "trend", "case"]


def test_a_unit_goes_live_at_its_time_without_a_restart_and_the_report_compares(cli, site):
    later = infected("later", lactate_at=1, until=2)
    h = site(
        staying("first", lactate_at=-1),
        later,
        staying("well"),
        mode="silent",
        now=HOUR_0,
        units={"ICU": {"live_from": "2026-03-01T08:30:00"}},
        ehr={"zone": "America/Chicago"},
    )
    h.run().skip(hours=2, minutes=29).run()
    assert (h.pages, h.cards("first")) == ([], [])
    h.skip(minutes=1).run()
    assert sorted(json.loads(page.content)["patient"] for page in h.pages) == [
        "first",
        "later",
    ]
    assert h.cards("first")
    to_the_end(h, 2)
    report = h.folder / "report.html"
    assert cli("audit", "report", "--database", h.table["database"], "--output", report).code == 0
    assert "Before and after going live" in report.read_text()
    assert "not proof of benefit" in report.read_text()
    assert "ICU went live" in Visitor(h, "review").read("/app/review/trend")


def test_a_day_to_go_live_means_its_local_midnight_and_excludes_a_mode(hospital):
    h = hospital(units={"ICU": {"live_from": date(2026, 3, 2)}}, ehr={"zone": "America/Chicago"})
    assert h.service.settings.rollout.live_from("icu") == HOUR_0 + 18 * HOUR
    with pytest.raises(ValueError, match="either mode or live_from"):
        h.restart(units={"ICU": {"live_from": date(2026, 3, 2), "mode": "live"}})
