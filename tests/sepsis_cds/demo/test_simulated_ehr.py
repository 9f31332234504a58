"""The simulation is only worth testing against if it is as strict as it claims."""

import re
from datetime import timedelta

import fhirkit
import httpx
import pytest

from cds_hooks.config import SANDBOX
from cds_hooks.prefetch import PREFETCH
from fhir_adapter.keys import SigningKey
from sepsis_cds.demo.ehr.tokens import CLIENT_ID
from sepsis_cds.demo.ward import synthetic_ward
from sepsis_engine import HOUR, utc_now
from tests.scripted_ehr import ScriptedEhr
from tests.simulation import ARRIVAL, BASE, NOW, SHOCK, STALE, TREATED, served, small_ward
from tests.support import FakeClock

VITALS = f"Observation?patient={SHOCK}&category=vital-signs"


class Caller:
    def __init__(self, folder):
        self.epic = ScriptedEhr(small_ward(), FakeClock(NOW), epic=True)
        self.key = SigningKey.load(self.epic.config(BASE, folder).auth.key_file)
        self.http = httpx.Client(base_url=BASE, transport=self.epic.transport())
        token = self.sign_in(jti="first").json()["access_token"]
        self.http.headers = {"Authorization": f"Bearer {token}", "Accept": "application/fhir+json"}

    def sign_in(self, **changes):
        claims = {"iss": CLIENT_ID, "sub": CLIENT_ID, "aud": f"{BASE}/oauth2/token", "jti": "new"}
        form = {
            "grant_type": "client_credentials",
            "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            "client_assertion": self.key.sign(claims | {"exp": NOW + HOUR / 15} | changes),
        }
        return self.http.post("oauth2/token", data=form)


@pytest.fixture
def caller(tmp_path):
    return Caller(tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        {"jti": "first"},
        {"jti": "j" * 152},
        {"aud": BASE},
        {"sub": "another"},
        {"exp": NOW + timedelta(minutes=6)},
        {"exp": NOW},
        {"iat": NOW + timedelta(seconds=5)},
        {"nbf": NOW - timedelta(minutes=2)},
    ],
)
def test_epic_refuses_an_assertion_that_breaks_a_rule(caller, change):
    assert caller.sign_in(**change).status_code == 400
    assert caller.sign_in().status_code == 200


def test_epic_wants_a_live_token_and_an_accept_header(caller):
    assert "xml" in caller.http.get("metadata", headers={"Accept": "*/*"}).headers["Content-Type"]
    assert caller.http.get(VITALS).status_code == 200
    caller.epic.clock.now += HOUR
    assert caller.http.get(VITALS).status_code == 401


@pytest.mark.parametrize("query", [f"patient={SHOCK}", "category=vital-signs"])
def test_epic_wants_a_patient_and_a_category(caller, query):
    reply = caller.http.get(f"Observation?{query}")
    assert (reply.status_code, "59108" in reply.text) == (400, True)


def test_epic_ignores_last_updated_and_says_so(caller):
    plain, asked = (caller.http.get(VITALS + more) for more in ("", "&_lastUpdated=gt2030"))
    assert plain.json()["total"] == asked.json()["total"] > 0
    assert ('"4122"' in asked.text, "lastUpdated" in plain.text) == (True, False)


def test_epics_pages_are_opaque_unordered_and_expire(caller):
    caller.epic.server.page_size = 100
    page = caller.http.get(VITALS).json()
    *observations, notice = (entry["resource"] for entry in page["entry"])
    times = [observation["effectiveDateTime"] for observation in observations]
    assert (page["total"], notice["resourceType"]) == (100, "OperationOutcome")
    assert sorted(times) != times != sorted(times, reverse=True)
    assert len(observations[0]["id"]) > 64
    assert observations[0]["code"]["coding"][0]["system"].startswith("urn:oid:")
    link = httpx.URL(page["link"][0]["url"])
    assert (list(link.params), caller.http.get(link).status_code) == (["sessionID"], 200)
    caller.epic.clock.now += HOUR / 4
    assert '"4113"' in caller.http.get(link).text


def test_the_generic_mode_writes_valid_fhir_and_finds_nothing_by_an_unknown_parameter():
    hospital = ScriptedEhr(small_ward(), lambda: NOW)
    hospital.order_lab(TREATED, "2524-7", "Lactate")
    kinds = ("Encounter", "Observation", "ServiceRequest", "MedicationRequest", "Condition")
    queries = [f"Patient/{TREATED}", "List/ward", "Group/ward"]
    for query in queries + [f"{kind}?patient={TREATED}" for kind in kinds]:
        assert list(map(str, fhirkit.validate(hospital.prefetch(query)))) == []
    assert hospital.prefetch(f"{VITALS}&colour=red")["total"] == 0


def test_the_open_address_serves_the_same_resources_to_the_sandbox_but_only_to_read():
    epic = ScriptedEhr(small_ward(), lambda: NOW, epic=True)
    context = {
        "patientId": SHOCK,
        "encounterId": epic.prefetch(VITALS)["entry"][-1]["resource"]["encounter"][
            "reference"
        ].partition("/")[2],
    }
    prefetch = [
        re.sub(r"{{context\.(\w+)}}", lambda m: context[m[1]], q) for q in PREFETCH.values()
    ]
    with served(epic) as base, httpx.Client(base_url=epic.open_url(base), trust_env=False) as http:
        for query in ("metadata", "Patient", f"Condition?patient={SHOCK}", *prefetch):
            reply = http.get(query, headers={"Origin": SANDBOX})
            assert (reply.status_code, reply.headers["Access-Control-Allow-Origin"]) == (
                200,
                SANDBOX,
            )
            assert reply.json().get("total") != 0
        newest = http.get(f"{VITALS}&_sort=-date").json()["entry"][0]["resource"]
        assert newest["id"] in {r.source for r in epic.truth(SHOCK) if r.time > NOW - 2 * HOUR}
        elsewhere = http.get("Patient", headers={"Origin": "https://elsewhere.invalid"})
        assert "Access-Control-Allow-Origin" not in elsewhere.headers
        assert http.get("Patient", headers={"Host": "elsewhere.invalid"}).status_code == 400
        assert http.post("Observation", json={}).status_code == 405


def test_nothing_shows_before_it_is_issued():
    hospital = ScriptedEhr(small_ward(), FakeClock(NOW))
    id = hospital.add(ARRIVAL, "crp", 80, NOW - HOUR, issued=NOW + HOUR)
    http = httpx.Client(base_url=BASE, transport=hospital.transport())
    assert max(reading.known for reading in hospital.truth(ARRIVAL)) <= NOW
    assert http.get(f"Observation/{id}").status_code == 404
    hospital.clock.now += HOUR
    assert http.get(f"Observation/{id}").json()["valueQuantity"]["value"] == 80


def test_an_ordered_lab_follows_the_patients_course():
    hospital = ScriptedEhr(small_ward(), FakeClock(NOW))
    for patient in (SHOCK, STALE):
        hospital.order_lab(patient, "2524-7", "Lactate", turnaround=HOUR / 6)

    def results(patient):
        return [
            r.value for r in hospital.truth(patient) if (r.variable, r.time) == ("lactate", NOW)
        ]

    assert results(SHOCK) == []
    hospital.clock.now += HOUR / 6
    assert results(STALE)[0] < 2 < 4 < results(SHOCK)[0]


def test_patients_have_the_given_and_family_names_that_the_official_sandbox_needs():
    (first,) = ward = synthetic_ward(utc_now(), size=1, future_hours=0)
    (name,) = ScriptedEhr(ward, utc_now).prefetch(f"Patient/{first.id}")["name"]
    assert (len(name["given"]) > 0, " ".join([*name["given"], name["family"]])) == (
        True,
        first.name,
    )
