"""The emergency risk in the running service: where it applies, and what each part says of it."""

import json
from dataclasses import replace
from datetime import date

import pytest

from sepsis_cds.demo.ehr import dialect
from tests.hl7v2 import FEED, adt
from tests.sepsis_cds.dashboard.visitors import Visitor
from tests.sepsis_cds.harness import FEVERISH, WELL, patient

AT_TRIAGE = {"temperature": 38.1, "heart_rate": 104, "resp_rate": 20, "spo2": 96}
AT_TRIAGE |= {"sys_bp": 112, "dias_bp": 60}
OLD = date(1941, 6, 1)


def arrival(vitals=AT_TRIAGE, unit="Emergency", **rest):
    return patient("p", vitals, hours=1, unit=unit, **{"born": OLD} | rest)


@pytest.fixture
def by_class_alone(monkeypatch):
    """The simulated EHR gives the class EMER on a unit whose name says nothing."""
    monkeypatch.setattr(dialect, "EMERGENCY", "Pod B")


@pytest.mark.parametrize("epic", [False, True])
def test_every_part_says_which_question_the_number_answers(site, by_class_alone, epic):
    h = site(arrival(unit="Pod B"), epic=epic, paging=True, ehr={"write_back": True}).run()
    page, (card,), nurse = json.loads(h.pages[0].content), h.cards("p"), Visitor(h)
    assert page["question"] == "this_visit"
    assert "% this visit" in nurse.ward()["p"]
    told = (page["warnings"], card["summary"], card["detail"], h.ehr.written[0])
    for text in (*map(str, told), nurse.read(nurse.page_of("p"))):
        assert "that this visit is for sepsis" in text
        assert not any(words in text for words in ("within 4 h", "4-hour", "whenPeriod", " 1 in "))


def test_a_units_kind_decides_before_the_class(hospital, by_class_alone):
    units = {"Pod B": {"kind": "ward"}, "Resus": {"kind": "emergency"}}
    ward = (replace(arrival(unit=unit), id=unit[:3], mrn=unit) for unit in (*units, "West"))
    h = hospital(*ward, units=units).run()
    asked = [h.latest(name).result.question for name in ("Pod", "Res", "Wes")]
    assert asked == ["within_4_hours", "this_visit", "within_4_hours"]


def test_the_feeds_class_applies_until_it_changes(hospital):
    h = hospital(arrival(unit="Pod B"), feed=FEED).run()
    asked = []
    for event, kind in (("A04", "E"), ("A08", ""), ("A06", "I")):
        h.send(adt(event, "MRN-p", h.skip(minutes=1).clock(), "Pod B^1", "90000", kind)).run(70)
        asked.append(h.latest("p").result.question)
    assert asked == ["this_visit", "this_visit", "within_4_hours"]


def test_a_positive_screen_pages_without_any_setting(hospital, by_class_alone):
    young = arrival(WELL | {"heart_rate": 95, "resp_rate": 22}, "Pod B", born=date(1999, 1, 1))
    h = hospital(young, paging=True).run()
    h.ehr.add("p", "creatinine", 2.6, h.clock())
    assert [json.loads(page.content)["status"] for page in h.run(5).pages] == ["screen_positive"]


@pytest.mark.parametrize("unit", ["Emergency", "4 West"])
def test_a_well_patient_is_offered_no_lab_and_no_chance_is_stated_outside_the_icu(site, unit):
    young = {"born": date(1999, 1, 1), "unit": unit}
    ill = patient("q", FEVERISH | {"temperature": 37, "resp_rate": 22}, **young)
    h = site(arrival(WELL, **young), ill, units={"4 West": {"kind": "ward"}})
    nurse = Visitor(h)
    assert (h.latest("p").result.orders, h.cards("p")) == ((), [])
    assert "No further test is suggested" in nurse.read(nurse.page_of("p"))
    assert "lactate" in h.latest("q").result.orders
    for text in (nurse.read(nurse.page_of("q")), str(h.cards("q"))):
        assert not any(words in text for words in ("bout 1 in", " in 10"))
    assert "Could show organ dysfunction" in nurse.read(nurse.page_of("q"))


@pytest.mark.parametrize("minutes_between", [None, 0, 90])
def test_an_open_episode_follows_the_patient_upstairs(hospital, minutes_between):
    """The same Encounter may move, or a new one may open at once or after a gap."""
    units = {"4 West": {"kind": "ward", "paging": {"url": "https://pager.example/west"}}}
    h = hospital(arrival(), paging=True, units=units).run().run()
    (card,), episode = h.cards("p"), h.state("p").episode.id
    if minutes_between is None:
        h.skip(minutes=1).ehr.transfer("p", "4 West")
    else:
        h.skip(minutes=1).ehr.discharge("p")
        h.run(minutes_between) if minutes_between else None
        h.ehr.admit(replace(arrival(unit="4 West"), admitted=h.clock(), readings=[]))
    h.run(15)
    assert (h.state("p").episode.id, h.latest("p").result.question) == (episode, "within_4_hours")
    assert [page.url.path for page in h.pages] == ["/in", "/west"]
    h.respond(card, reason="suspected_sepsis")
    assert h.state("p").episode.confirmed


def test_a_second_visit_on_the_same_day_starts_afresh(hospital):
    h = hospital(arrival(), paging=True).run().run()
    h.answer_page(h.pages[0], "not_sepsis")
    h.skip(minutes=1).ehr.discharge("p")
    h.run(90).ehr.admit(replace(arrival(), admitted=h.clock(), readings=[]))
    assert len(h.run(15).pages) == 2
