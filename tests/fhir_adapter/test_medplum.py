"""The adapter against Medplum's search and validation, which this project did not write."""

import uuid

import fhirkit
import httpx
import pytest

from fhir_adapter.config import EhrConfig
from fhir_adapter.ehr import Ehr
from fhir_adapter.write_back import WriteBack
from sepsis_cds.demo.ehr.queries import WARD_LIST
from sepsis_engine import HOUR
from sepsis_engine.assessment import Tier
from sepsis_engine.uncertainty import Band
from tests.medplum import load, medplum_server
from tests.scripted_ehr import ScriptedEhr
from tests.simulation import ARRIVAL, NOW, SEPTIC, TREATED, readings_in, small_ward

PATIENTS = {SEPTIC, TREATED, ARRIVAL}
SEARCHED = ("Encounter", "Observation", "ServiceRequest", "MedicationRequest", "Condition")


@pytest.fixture(scope="module")
def source():
    hospital = ScriptedEhr([p for p in small_ward() if p.id in PATIENTS], lambda: NOW)
    hospital.order_lab(TREATED, "2524-7", "Lactate")
    return hospital


@pytest.fixture(scope="module")
def base(source):
    reads = ["List/ward", "Group/ward", *(f"Patient/{id}" for id in PATIENTS)]
    entries = [entry for kind in SEARCHED for entry in source.prefetch(kind)["entry"]]
    with medplum_server() as base:
        load(base, [*map(source.prefetch, reads), *(entry["resource"] for entry in entries)])
        yield base


def connected(base, **settings):
    table = {"base_url": base, "zone": "UTC", "auth": {"kind": "none"}, "requests_per_second": 1e3}
    return Ehr(EhrConfig.model_validate(table | settings), clock=lambda: NOW)


@pytest.mark.parametrize(
    "census",
    [
        {"kind": "encounters"},
        {"kind": "list", "lists": [WARD_LIST]},
        {"kind": "group", "groups": ["ward"]},
    ],
)
def test_each_kind_of_census_is_read(base, census):
    with connected(base, census=census) as ehr:
        assert set(ehr.census()) == PATIENTS


def test_observations_are_read_across_pages_and_within_a_window(base, source):
    truth, since = sorted(source.truth(SEPTIC)), NOW - 3 * HOUR
    with connected(base) as ehr:
        whole, recent = ehr.observations(SEPTIC, None), ehr.observations(SEPTIC, since)
    assert whole.complete
    assert len(whole.resources) > 200
    assert readings_in(whole.resources) == truth
    assert readings_in(recent.resources) == [r for r in truth if r.time >= since]


def test_a_patients_admission_care_and_problems_are_read(base):
    with connected(base) as ehr:
        care = ehr.care(TREATED)
        assert (len(care.lab_orders), len(care.antimicrobials), care.vasopressors) == (1, 2, ())
        assert ehr.problems(TREATED) == ("Pneumonia",)
        assert (ehr.patient(TREATED).sex, ehr.admission(TREATED).bed) == ("female", "Bed 3")


def test_a_deleted_observation_is_confirmed_gone(base, source):
    id = source.truth(ARRIVAL)[0].source
    with connected(base) as ehr:
        assert ehr.observation(id)["id"] == id
        httpx.delete(f"{base}/Observation/{id}", trust_env=False).raise_for_status()
        assert ehr.observation(id) is None


@pytest.mark.parametrize("target", [{"kind": "risk-assessment"}, {"kind": "flowsheet", "row": "r"}])
def test_scores_are_stored_once_and_pass_two_validators(base, target):
    scores = [
        WriteBack(
            str(uuid.uuid4()), TREATED, "e", NOW, "0a1b", Tier.MEDIUM, 0.05, Band(0.02, 0.09)
        ),
        WriteBack(
            str(uuid.uuid4()), TREATED, "e", NOW + HOUR, "0a1b", Tier.UNKNOWN, reason="stale"
        ),
    ]
    with connected(base, write_back=target) as ehr:
        for score in scores * 2:
            ehr.write_back(score)
        kind = ehr.config.write_back.resource_type
        found = ehr.client.search_chart(kind, TREATED, [], ehr.deadline())
        stored = list(filter(ehr.is_own_output, found.resources))
    assert [list(map(str, fhirkit.validate(resource))) for resource in stored] == [[], []]
    # Medplum validated them on create: it refuses the same resource with a fault in it.
    broken = {name: value for name, value in stored[0].items() if name not in ("id", "status")}
    assert httpx.post(f"{base}/{kind}", json=broken, trust_env=False).status_code == 400
