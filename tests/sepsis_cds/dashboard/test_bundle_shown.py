"""The bundle as the app and cards show it, with a working EHR and with one that fails."""

from dataclasses import replace

import httpx
import pytest

from tests.sepsis_cds.audit.scenes import shocked
from tests.sepsis_cds.dashboard.visitors import Visitor
from tests.sepsis_cds.harness import WELL, patient, septic, well

CEFEPIME = "Cefepime 2 g IV"


def confirmed(site, someone, **settings):
    h = site(someone, app={"session_minutes": 720}, **settings)
    nurse = Visitor(h)
    nurse.answer(someone.id, "suspected_sepsis").raise_for_status()
    return h.run(), nurse


def everywhere(h, nurse, name):
    """What the ward list, the patient's page and the card say."""
    return nurse.ward()[name], nurse.read(nurse.page_of(name)), h.cards(name)[0]["detail"]


@pytest.mark.parametrize(
    "someone", [shocked("p"), patient("p", WELL | {"temperature": 38.6}, labs={"wbc": 0.4})]
)
def test_antibiotics_are_due_at_once_in_shock_and_neutropenic_fever(site, someone):
    for text in everywhere(*confirmed(site, someone), "p"):
        assert "due at once, and by 13:02" in text.lower()


def test_the_volume_of_fluid_is_shown_against_the_weight(site):
    h, nurse = confirmed(site, replace(shocked(), weight=80))
    for name in ("amiodarone in sodium chloride 0.9% IV bolus", "Normosol-R bolus 1000 mL"):
        h.ehr.give("shocked", name)
    page = nurse.page_of("shocked")
    h.run(5)
    assert "Fluids Partly given, 1,000 of 2,400 mL (30 mL/kg)" in nurse.read(page)
    h.ehr.give("shocked", "LR bolus 1500 mL")
    h.run(5)
    assert "Fluids Done 12:07, 2,500 of 2,400 mL" in nurse.read(page)


@pytest.mark.parametrize("epic", [True, False])
def test_a_dose_that_the_ehr_may_not_show_is_never_called_overdue(site, epic):
    h, nurse = confirmed(site, shocked(), epic=epic)
    h.ehr.start_medication("shocked", CEFEPIME)
    if epic:
        h.ehr.give("shocked", CEFEPIME)
        h.ehr.give("shocked", "LR bolus", by_line=True)
    _, page, card = everywhere(h.run(70), nurse, "shocked")
    assert "Antibiotics Ordered, was due by 13:02 It may have been given" in page
    assert "Antibiotics: ordered, was due by 13:02. It may have been given" in card


def test_an_ehr_that_lists_doses_can_show_that_one_is_overdue(site):
    h, nurse = confirmed(site, shocked())
    h.ehr.start_medication("shocked", CEFEPIME)
    h.ehr.give("shocked", "paracetamol 1 g")
    assert "Antibiotics ordered, overdue since 13:02" in everywhere(h.run(70), nurse, "shocked")[0]


def test_no_active_order_is_not_called_no_antimicrobial(site):
    h = site(septic(), epic=True)
    for text in everywhere(h, Visitor(h), "septic")[1:]:
        assert "A dose may have been given already" in text


def test_the_page_never_both_asks_for_a_test_and_says_that_none_is_suggested(site):
    h = site(shocked())
    nurse = Visitor(h)
    for _ in range(2):
        page = nurse.read(nurse.page_of("shocked"))
        assert "Still to order: Lactate, Blood cultures." in page
        assert "No further test" not in page
        nurse.answer("shocked", "suspected_sepsis")
        h.run()


def test_while_the_ehr_withholds_orders_nothing_is_called_missing_or_overdue(site):
    h, nurse = confirmed(site, shocked(), epic=True)
    h.ehr.faults.withheld |= {"ServiceRequest", "MedicationRequest", "MedicationAdministration"}
    row, page, card = everywhere(h.run(200), nurse, "shocked")
    assert "overdue" not in row + page + card
    assert "Antibiotics Unknown, so look in the chart" in page
    assert "Active orders for antimicrobials Not read from the EHR" in page


def test_while_the_ehr_hangs_nobody_reads_low_and_the_bundle_keeps_what_was_done(site):
    h = site(shocked(), well(), app={"session_minutes": 720})
    nurse = Visitor(h)
    nurse.answer("shocked", "suspected_sepsis")
    h.ehr.give("shocked", CEFEPIME)
    h.run()

    def hang(request):
        raise httpx.ReadTimeout("simulated", request=request)

    h.ehr.transport = lambda: httpx.MockTransport(hang)
    h.run(20)
    rows, page = nurse.ward(), nurse.read(nurse.page_of("shocked"))
    assert rows["well"].startswith("Not monitored")
    assert rows["shocked"].startswith("Red flag")
    assert "Antibiotics Done 12:02" in page
    assert "results could not be read from the EHR" in page
    assert "Active problems Not read from the EHR" in page


def test_a_page_that_the_pager_refuses_shows_until_it_is_delivered(site):
    h = site(well(), paging=True)
    h.pager_status = 403
    h.ehr.add("well", "lactate", 6, h.clock())
    nurse = Visitor(h.run(5))
    assert all("has not been delivered since 12:07" in t for t in everywhere(h, nurse, "well")[:2])
    h.pager_status = 200
    assert "not been delivered" not in "".join(everywhere(h.run(5), nurse, "well"))
