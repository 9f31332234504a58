"""The whole service against a FHIR server and a CDS client that this project did not write."""

import csv
import json
import subprocess
from datetime import datetime, timedelta
from pathlib import Path

import fhirkit
import httpx
import pytest

from cds_hooks.requests import Hook
from sepsis_cds.config.settings import load_settings
from sepsis_cds.demo.ward import synthetic_ward
from sepsis_cds.monitor.schedule import run_once
from sepsis_cds.service import open_service
from sepsis_cds.store import assessments, patients
from sepsis_engine import HOUR, start_of_hour, utc_now
from tests.fhir_adapter.samples import location
from tests.issuer import Signer
from tests.medplum import installed, load, medplum_server
from tests.scripted_ehr import ScriptedEhr
from tests.sepsis_cds.audit.scenes import verified
from tests.sepsis_cds.harness import last_admission, well
from tests.sepsis_cds.monitor.test_bundles import ANTIBIOTIC, BOLUS, states
from tests.sepsis_cds.processes import free_port, site_file, started, stopped, until_answering
from tests.support import mimic_stays, program

CHARTED = ("Encounter", "Observation", "MedicationRequest", "MedicationAdministration")
NO_CAP = {"requests_per_second": 10_000}


@pytest.fixture(scope="module")
def base():
    with medplum_server() as address:
        yield address


def real_stays(admitted, now):
    """Three stays of about two days, moved so that each begins then and has not ended."""
    times = datetime.fromisoformat
    people, stays, observations = mimic_stays(3, 51, 56)
    shifts, encounters = {}, {}
    for stay in stays:
        start, end = times(stay["period"]["start"]), times(stay["period"]["end"])
        encounters[stay["subject"]["reference"]] = stay
        shifts[f"Encounter/{stay['id']}"] = admitted - start
        period = {"start": admitted.isoformat(), "end": (admitted + (end - start)).isoformat()}
        bed = {"location": {"reference": f"Location/bed-{len(encounters)}"}}
        stay.update(status="in-progress", period=period, location=[bed])
    for person in people:
        shift = shifts[f"Encounter/{encounters['Patient/' + person['id']]['id']}"]
        person["birthDate"] = (times(person["birthDate"]) + shift).date().isoformat()
    for observation in observations:
        shift = shifts[observation["encounter"]["reference"]]
        for field in {"effectiveDateTime", "issued"} & observation.keys():
            observation[field] = (times(observation[field]) + shift).isoformat()
    observations = [o for o in observations if times(o["effectiveDateTime"]) <= now]
    places = [location("micu", "Medical ICU", "wa"), location("room", "Room 1", "ro", "micu")]
    places += (location(f"bed-{n}", f"Bed {n}", "bd", "room") for n in (1, 2, 3))
    return [*places, *people, *encounters.values(), *observations]


def test_polling_real_stays_gives_the_scores_that_score_gives(base, cli, tmp_path):
    now = utc_now()
    admitted = start_of_hour(now) - 50 * HOUR
    resources = real_stays(admitted, now)
    load(base, resources)
    (tmp_path / "stays.ndjson").write_text("\n".join(map(json.dumps, resources)))
    assert cli("score", tmp_path / "stays.ndjson", "--output", tmp_path / "rows.csv").code == 0
    with (tmp_path / "rows.csv").open(encoding="utf-8-sig") as file:
        rows = {(row["stay"], int(row["hour"])): row for row in csv.DictReader(file)}

    settings = load_settings(site_file(tmp_path, base, more="polling.history_hours = 99"))
    with open_service(settings, lambda: now) as service:
        run_once(service.jobs)
        with service.database.reading() as db:
            polled = [
                each
                for patient in patients.tracked(db)
                for each in assessments.between(db, patient.key, admitted, start_of_hour(now))
            ]
    assert len(polled) == 3 * 50
    assert {(each.inputs.unit, each.inputs.icu_kind) for each in polled} == {
        ("Medical ICU", "medical")
    }
    assert sum(each.result.risk is not None for each in polled) > 140
    for each in polled:
        row, said = (
            rows[each.inputs.encounter_id, (each.inputs.at - admitted) // HOUR - 1],
            each.result,
        )
        assert (row["status"], row["orders"]) == (said.status, " ".join(said.orders))
        numbers = [float(row[name]) if row[name] else None for name in ("risk", "low", "high")]
        assert numbers == pytest.approx([said.risk, said.low, said.high], abs=1e-5)


def test_medplums_client_drives_all_three_hooks_and_the_orders_pass_two_validators(base, tmp_path):
    patient = synthetic_ward(utc_now() - timedelta(minutes=1), size=2, future_hours=0)[1]
    ehr = ScriptedEhr([patient], utc_now)
    found = [ehr.prefetch(f"{kind}?patient={patient.id}") for kind in ("Encounter", "Observation")]
    resources = [entry["resource"] for bundle in found for entry in bundle["entry"]]
    load(base, [ehr.prefetch(f"Patient/{patient.id}"), *resources])

    port, signer = free_port(), Signer()
    url = f"http://127.0.0.1:{port}"
    paths = ["/cds-services", *(f"/cds-services/{hook}" for hook in Hook)]
    job = {
        "packages": str(installed()),
        "fhir": base,
        "cds": url,
        "context": {"patientId": patient.id, "encounterId": last_admission(ehr, patient.id)["id"]},
        "tokens": {path: signer.token(url + path, utc_now()) for path in paths},
    }
    config = site_file(tmp_path, base, url, signer)
    script = Path(__file__).with_name("medplum_client.mjs")
    with started("serve", "--config", config, "--port", port) as service:
        assert until_answering(service, f"{url}/cds-services").status_code == 401
        command = [program("node"), "--experimental-websocket", script]
        ran = subprocess.run(command, input=json.dumps(job), capture_output=True, text=True)
        code, log = stopped(service)
    assert ran.returncode == 0, ran.stderr
    assert (code, patient.id in log) == (0, False)
    answers = json.loads(ran.stdout)
    assert list(answers) == list(Hook)
    for answer in answers.values():
        assert (answer["cards"][0]["indicator"], answer["issues"]) == ("warning", [])
        assert len(answer["drafts"]) >= 2
        assert [str(issue) for draft in answer["drafts"] for issue in fhirkit.validate(draft)] == []


def test_a_result_in_medplum_is_paged_and_its_bundle_completed(hospital):
    with medplum_server() as base, httpx.Client(trust_env=False) as http:
        h = hospital(well(), paging=True)
        source, route = h.ehr, h._route

        def chart_and_wait(minutes):
            """The simulated EHR only writes the resources. The service reads Medplum's."""
            found = (source.prefetch(f"{kind}?patient=well").get("entry", ()) for kind in CHARTED)
            resources = [entry["resource"] for entries in found for entry in entries]
            load(base, [source.prefetch("Patient/well"), *resources])
            return h.run(minutes)

        def ask_medplum(request):
            """Its Date header is by the real clock, and the test's clock has a day of its own."""
            reply = http.send(request)
            del reply.headers["Date"]
            return reply

        h._route = lambda request: (ask_medplum if request.url.port else route)(request)
        h.restart(ehr={"base_url": base, "zone": "UTC", "auth": {"kind": "none"}} | NO_CAP)
        assert (chart_and_wait(0).latest("well").result.status, h.pages) == ("low", [])

        source.add("well", "lactate", 6, h.clock())
        (page,) = chart_and_wait(5).pages
        assert h.answer_page(page, "suspected_sepsis").json()["applied"]
        assert list(states(h.run(), "well").values()) == ["done", "due", "due", "due", "due"]

        source.draw_cultures("well")
        h.skip(minutes=20)
        for drug in (ANTIBIOTIC, BOLUS):
            source.give("well", drug)
        source.add("well", "lactate", 1.8, h.clock())
        assert set(states(chart_and_wait(5), "well").values()) == {"done"}
        assert ([r for r in h.requests if r not in h.pages], verified(h).problems) == ([], [])
