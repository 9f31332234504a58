"""What the audit says of pages, answers, time and approvals is what happened."""

import html
import re
from datetime import UTC

import pytest

from sepsis_cds.audit.report.figures import figures
from sepsis_cds.audit.report.page import as_html
from sepsis_engine import HOUR
from tests.sepsis_cds.audit.scenes import shocked
from tests.sepsis_cds.dashboard.visitors import Visitor, text_of
from tests.sepsis_cds.harness import START, septic, well


def report(h, since=None, until=None):
    with h.service.database.reading() as db:
        return figures(db, since, until, UTC, h.clock())


def timeline_of(h, name):
    return f"/app/audit/patients/{h.state(name).key}"


@pytest.mark.parametrize(
    ("settings", "kind"), [({"paging": True}, "pages"), ({"mode": "silent"}, "silent pages")]
)
def test_pages_are_alerts_and_silent_mode_gives_their_number_by_unit(site, settings, kind):
    found = report(site(shocked(), shocked("other", unit="4 West"), well(), **settings).run(5))
    assert [found.alerts.by_unit[unit][kind] for unit in ("ICU", "4 West")] == [1, 1]
    assert (found.groups[0].stays, found.groups[0].warned) == (3, 2)
    assert "2 alerts: 2 by page and 0 by card" in text_of(as_html(found, None, START))


@pytest.mark.parametrize("via", ["in the app", "by pager"])
def test_an_answer_from_elsewhere_is_the_response_to_the_card_before_it(site, via):
    h = site(shocked(), paging=True)
    card, auditor, nurse = h.cards("shocked")[0], Visitor(h, "audit"), Visitor(h)
    pages = (timeline_of(h, "shocked"), f"/app/audit/cards/{card['uuid']}")
    assert "None was recorded" in auditor.read(pages[1])
    assert "No response was recorded" in auditor.read(pages[0])
    h.skip(seconds=20)
    if via == "by pager":
        h.answer_page(h.pages[0], "not_sepsis")
    else:
        nurse.answer("shocked", "not_sepsis")
    for text in (*map(auditor.read, pages), nurse.read(nurse.page_of("shocked"))):
        assert re.search(f"At 12:02, .{{,30}} dismissed the warning {via}", text)
        assert not re.search("(None|No response) was recorded", text)
    assert (report(h).responses, report(h).alerts.reasons) == ({"overridden": 1}, {"Not sepsis": 1})


def test_each_warning_needs_its_own_answer_and_one_that_is_undone_is_none(site):
    h = site(septic(), paging=True)

    def answered():
        counts = report(h).episodes.overall.counts
        return counts["answered"], counts["warnings"]

    h.answer_page(h.pages[0], "acknowledged")
    h.ehr.add("septic", "lactate", 6, h.clock())
    h.run(5).answer_page(h.pages[0], "suspected_sepsis")
    assert answered() == (1, 2)
    h.skip(minutes=1).answer_page(h.pages[-1], "not_sepsis")
    assert answered() == (2, 2)
    h.skip(minutes=1).answer_page(h.pages[-1], "resume")
    assert answered() == (1, 2)


def test_a_period_inside_a_downtime_has_its_stays_whether_or_not_the_downtime_has_ended(site):
    h = site(shocked(), well()).skip(hours=5)
    for is_over in (False, True):
        found = report(h.run() if is_over else h, START + 2 * HOUR, START + 3 * HOUR)
        assert (len(found.monitoring.stays), found.hours) == (2, {"down": 2})
        assert (found.down_since is None) is is_over


def test_the_report_runs_on_past_the_last_assessment_and_counts_the_views_since(site):
    h = site(well()).run(30)
    Visitor(h.skip(minutes=1)).ward()
    found = report(h)
    assert found.monitoring.views["shown"] == 1
    assert found.hours == pytest.approx({"scored": 31 / 60})


@pytest.mark.parametrize(("seconds", "gaps"), [(20, 0), (45, 1), (150, 1)])
def test_a_stop_shorter_than_a_polling_interval_is_a_gap(site, seconds, gaps):
    h = site(well()).skip(seconds=50).run()
    h.close()
    h.skip(seconds=seconds).restart()
    stops = report(h.run()).monitoring.downtime
    assert [(end - start).seconds for start, end in stops] == [seconds] * gaps


def test_a_rolling_restart_is_no_gap(site):
    h = site(well()).skip(seconds=50).run()
    new = h.skip(seconds=1).replica()
    assert report(new.run()).monitoring.downtime == []
    new.close()


def test_the_export_of_a_clinicians_timeline_is_in_who_looked_for_their_patients_alone(site):
    h = site(shocked(), well())
    h.cards("shocked", user="Practitioner/doc")
    auditor = Visitor(h, "audit")
    person = auditor.post("/app/audit", text="doc").url.path
    auditor.get(f"{person}/export.csv").raise_for_status()
    looked = [auditor.read(timeline_of(h, name), show="views") for name in ("shocked", "well")]
    assert ["viewed an export" in text for text in looked] == [True, False]


def test_paging_through_a_growing_timeline_gives_each_entry_once(site):
    h = site(well())
    for _ in range(230):
        h.cards("well")
    auditor, pages, address = Visitor(h, "audit"), [], timeline_of(h, "well")

    def read(address):
        markup = auditor.get(address).raise_for_status().text
        links = dict(each[::-1] for each in re.findall(r'href="([^"]*)">(Older|Newer)<', markup))
        return re.findall(r"<tr class=.*?</tr>", markup, re.S), links, markup

    while address:
        rows, links, markup = read(html.unescape(address))
        pages.append((rows, int(re.search(r"(\d+) entries", markup)[1])))
        address = links.get("Older")
    listed = [row for rows, _ in pages for row in rows]
    assert (len(listed), len(set(listed)), len(pages)) == (pages[0][1], pages[0][1], 3)
    assert read(html.unescape(links["Newer"]))[0] == pages[1][0]


def test_an_approval_counts_for_its_own_change_alone(site):
    approval = {"approver": "The committee", "reason": "Go live"}
    h = site(well(), mode="silent")
    h.restart(mode="live", change=approval)
    h.restart(mode="off")
    h.restart(mode="live")
    approvers = [each["approver"] for each in h.audit("change")]
    assert approvers == [None, "The committee", None, None]
