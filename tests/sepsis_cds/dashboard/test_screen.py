"""A positive screen, as every part of the service tells it."""

import json
from datetime import date

import pytest

from sepsis_engine.stays import ON_A_WARD, UnitContext
from tests.sepsis_cds.dashboard.visitors import Visitor
from tests.sepsis_cds.harness import FEVERISH, patient, well


def screened(**rest):
    return patient("p", FEVERISH | {"gcs": 13}, **rest)


@pytest.mark.parametrize(
    ("unit", "warns"),
    [
        ({}, False),
        ({"kind": "icu"}, False),
        ({"kind": "icu", "screen": "warn"}, True),
        ({"kind": "ward"}, True),
        ({"kind": "emergency"}, True),
        ({"kind": "ward", "screen": "info"}, False),
    ],
)
def test_it_warns_and_pages_on_wards_and_in_emergency_unless_the_unit_says_otherwise(
    hospital, unit, warns
):
    young = screened(unit="4 West", born=date(2000, 1, 1))
    h = hospital(young, units={"4 West": unit}, paging=True).run(10)
    (card,) = h.cards("p")
    assert card["indicator"] == ("warning" if warns else "info")
    assert h.audit("hook")[0]["rule"] == "screen_positive"
    assert [json.loads(page.content)["status"] for page in h.pages] == ["screen_positive"] * warns


def test_list_page_card_and_trail_agree(site, database):
    h = site(screened(), well(), database=database)
    nurse = Visitor(h)
    assert [row.split(" Name")[0] for row in nurse.ward().values()] == ["Screen positive", "Low"]
    for told in (nurse.read(nurse.page_of("p")), h.cards("p")[0]["detail"]):
        assert "Glasgow coma score 13" in told
    assert h.latest("p").result.screen == ("temperature", "pulse", "consciousness")
    assert h.latest("p").result.status == "screen_positive"


def test_the_icus_context_comes_from_the_encounter_and_ends_when_the_patient_leaves(hospital):
    h = hospital(well(unit="4 West"), units={"Seven": {"kind": "surgical_icu"}}).run()
    inputs = [h.latest("well").inputs]
    for unit in ("Medical ICU", "4 West", "Seven"):
        h.skip(minutes=58).ehr.transfer("well", unit)
        inputs.append(h.skip(minutes=2).run(60).latest("well").inputs)
    contexts = [UnitContext(each.icu_kind, each.hours_before_icu) for each in inputs]
    assert contexts == [ON_A_WARD, UnitContext("medical", 4), ON_A_WARD, UnitContext("surgical", 8)]


def test_the_chart_is_told_of_a_positive_screen_and_not_of_a_low_risk(hospital):
    (filed,) = hospital(screened(), epic=True, ehr={"write_back": True}).run().ehr.written
    assert (filed["valueString"], "valueQuantity" in filed) == ("Sepsis screen positive", False)
