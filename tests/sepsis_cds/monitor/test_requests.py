"""What the monitor asks of the EHR, and when."""

import json

from tests.sepsis_cds.harness import START, septic, well


def asked_in_next_poll(h):
    h.requests.clear()
    h.skip(minutes=5).poll()
    return sorted(request.url.path.rpartition("/")[2] for request in h.requests)


def test_a_routine_poll_of_epic_makes_three_requests(hospital):
    assert asked_in_next_poll(hospital(well(), epic=True).run()) == ["Observation"] * 3


def test_an_extra_category_joins_each_poll_once_it_has_held_a_value_of_use(hospital):
    h = hospital(well(), epic=True)
    pulse = {
        "resourceType": "Observation",
        "id": "assessed",
        "status": "final",
        "category": [{"coding": [{"code": "survey"}]}],
        "code": {"coding": [{"system": "http://loinc.org", "code": "8867-4"}]},
        "effectiveDateTime": START.isoformat(),
        "valueQuantity": {"value": 70, "unit": "/min"},
    }
    h.ehr.add_resource("well", pulse)
    h.run().restart()
    assert asked_in_next_poll(h).count("Observation") == 4


def test_a_category_that_the_site_names_is_in_every_poll(hospital):
    h = hospital(well(), epic=True, ehr={"extra_categories": ["survey"]}).run()
    assert asked_in_next_poll(h) == ["Observation"] * 4


def test_a_patient_with_a_warning_has_their_care_and_place_read_at_each_poll(hospital):
    others = set(asked_in_next_poll(hospital(septic(), epic=True).run())) - {"Observation"}
    assert others == {"Encounter", "MedicationRequest", "ServiceRequest"}


def test_a_first_warning_reads_the_medications_at_once(hospital):
    h = hospital(well(), epic=True).run()
    h.ehr.start_medication("well", "vancomycin 1 g IV")
    assert h.run(5).state("well").care.antimicrobials == ()
    h.ehr.add("well", "lactate", 9.0, START)
    assert len(h.run(5).state("well").care.antimicrobials) == 1


def test_a_first_page_names_where_the_patient_is_now(hospital):
    h = hospital(well(), epic=True, paging=True).run()
    h.ehr.transfer("well", "4 West", "Bed 9")
    h.ehr.add("well", "lactate", 9.0, START)
    h.skip(minutes=5).poll()
    assert h.service.pages.send_next()
    (page,) = (json.loads(request.content) for request in h.pages)
    assert (page["unit"], page["bed"]) == ("4 West", "Bed 9")
    assert h.audit("page")[-1]["payload"] == page


def test_a_well_patients_transfer_is_seen_by_the_next_sweep(hospital):
    h = hospital(well(), epic=True).run()
    h.ehr.transfer("well", "4 West")
    assert h.run(60).state("well").unit == "4 West"


def test_a_discharge_is_seen_as_soon_as_the_list_drops_the_patient(hospital):
    h = hospital(well(), epic=True).run()
    h.ehr.discharge("well")
    assert h.run(5).state("well").encounter is None
    assert h.run(10).gauge("patients_omitted") == h.gauge("duty_failing") == 0
