import pytest

from sepsis_cds.store import stays
from sepsis_engine import HOUR
from tests.fhir_adapter.samples import observation
from tests.sepsis_cds.harness import START, septic, well


def stored_stays(h):
    with h.service.database.reading() as db:
        return {stays.patient_of(db, v).id: stays.stay_of(db, v) for v in stays.watched(db)}


def test_a_stored_stay_scores_as_the_service_did_though_a_result_came_late(hospital, database):
    h = hospital(septic(), well(), mode="silent", database=database).run()
    h.skip(hours=1).run()
    # Dated before two scores were made, with nothing to say when it was issued.
    drawn = (START - HOUR).isoformat()
    late = observation("lactate", 7, "mmol/L", id="late", effectiveDateTime=drawn)
    late["subject"] = {"reference": "Patient/septic"}
    late["category"] = [{"coding": [{"code": "laboratory"}]}]
    h.ehr.add_resource("septic", late)
    h.skip(hours=1).run()

    found = stored_stays(h)
    assert 7 in found["septic"].chart.value
    for name, stay in found.items():
        hourly = [a for a in h.assessments(name) if a.kind != "update"]
        again = h.service.runner.scorer.model.assess_many(
            [stay.case(hour) for hour in range(stay.hours)]
        )
        assert (stay.id, stay.hours) == (h.state(name).encounter_id, 5)
        assert [a.estimate.risk for a in again] == pytest.approx(
            [a.result.risk for a in hourly], abs=1e-5
        )
