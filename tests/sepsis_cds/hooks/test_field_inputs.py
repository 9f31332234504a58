"""Shapes that real EHRs and clients send. The expected results are model-labelled."""

import json
from datetime import UTC, datetime

import httpx
import pytest

from fhir_adapter.ehr import Ehr
from sepsis_cds.hooks import answering
from sepsis_engine import HOUR
from tests.fhir_adapter.samples import observation, report
from tests.sepsis_cds.harness import START, septic, well
from tests.support import shared

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
HALF_AN_EMOJI = "\ud83d"


def case(name):
    return json.loads(shared(f"cases/inputs/{name}.json").read_text().replace("PATIENT", "new"))


def lactate(**more):
    usual = {"effectiveDateTime": START.isoformat(), "subject": {"reference": "Patient/well"}}
    return observation("lactate", 6.2, "mmol/L", **usual | more)


def with_status(h, status, **more):
    def alter(reply):
        for entry in reply.get("entry", ()):
            if entry["resource"]["resourceType"] == "Encounter":
                entry["resource"] |= {"status": status} | more
        return reply

    h.alter = alter
    return h


@pytest.mark.parametrize(
    ("name", "critical"),
    [
        ("control", 1),
        ("included-specimen", 0),
        ("subject-by-identifier", 1),
        ("encounter-status-unknown", 1),
    ],
)
def test_each_shared_hook_gets_its_card(hospital, name, critical):
    h = hospital(epic=True, now=NOON)
    cards = (
        h.post("/cds-services/patient-view", case(f"hook-{name}"))
        .raise_for_status()
        .json()["cards"]
    )
    assert [card["indicator"] for card in cards].count("critical") == critical


def test_what_a_prefetched_specimen_refused_is_not_taken_back_by_a_poll_without_it(hospital):
    h = hospital(well())
    h.ehr.add_resource("well", lactate(specimen={"reference": "Specimen/s"}))
    fluid = {"resourceType": "Specimen", "id": "s", "type": {"text": "Spinal fluid"}}
    assert h.run().latest("well").result.flags == ("high_lactate",)
    assert (
        h.cards(
            "well",
            prefetch=h.prefetch("well")
            | {"all": h.ehr.prefetch("Observation?patient=well"), "s": fluid},
        )
        == []
    )
    assert h.run(65).latest("well").result.flags == ()


def test_a_poll_reads_results_by_identifier_and_inside_reports(hospital):
    h = hospital(well("a"), well("b"), well("c"), ehr={"contained_results": True})
    for name, mrn in (("a", "MRN-a"), ("b", "MRN-a")):
        h.ehr.records[name].verbatim.append(lactate(subject={"identifier": {"value": mrn}}))
    h.ehr.add_resource("c", report("r", lactate(subject=None), effectiveDateTime=START.isoformat()))
    assert [bool(h.run(65).latest(name).result.flags) for name in "abc"] == [True, False, True]


@pytest.mark.parametrize(
    "broken",
    [
        {"effectiveDateTime": "2026-03-01"},
        {"effectiveDateTime": None},
        {"status": "verified"},
        {"valueQuantity": [6.2]},
        {"modifierExtension": [{"url": "x"}]},
        {"valueQuantity": None, "dataAbsentReason": {"text": "Haemolysed"}},
    ],
)
def test_however_a_lactate_was_refused_a_card_says_so_and_it_is_stored_once(hospital, broken):
    h = hospital(well()).run()
    for _ in range(2):
        (card,) = h.skip(seconds=30).cards("well", prefetch={"labs": lactate(**broken)})
        assert "could not read a result: Lactate" in card["summary"]
    assert h.state("well").revision == 2


def test_an_old_result_without_a_time_of_day_is_not_news(hospital):
    h = hospital(well()).run()
    assert h.cards("well", prefetch={"labs": lactate(effectiveDateTime="2019-03-01")}) == []


def test_a_flat_override_reason_is_kept_and_snoozes(hospital):
    h = hospital(septic()).run()
    body = case("feedback-flat-reason")
    body["feedback"][0]["card"] = h.cards("septic")[0]["uuid"]
    h.post("/cds-services/patient-view/feedback", body).raise_for_status()
    assert (h.audit("feedback")[0]["reason_code"], h.cards("septic")) == ("already_treating", [])


@pytest.mark.parametrize(("times", "complete"), [(1, True), (9, False)])
def test_pages_that_overlap_are_searched_again_or_called_incomplete(hospital, times, complete):
    first, second, searches = case("poll-page-1"), case("poll-page-2"), []

    def answer(request):
        if "page" not in request.url.params:
            searches.append(request)
            return httpx.Response(200, json=first)
        shifted = len(searches) <= times
        return httpx.Response(200, json=second | {"entry": second["entry"][not shifted :]})

    with Ehr(hospital().service.settings.ehr, transport=httpx.MockTransport(answer)) as ehr:
        found = ehr.observations("p", None)
    assert (len(found.resources), found.complete, len(searches)) == (3, complete, 2)


@pytest.mark.parametrize("epic", [False, True])
def test_an_encounter_of_unknown_status_is_watched_only_while_vital_signs_are_charted(
    hospital, epic
):
    h = with_status(hospital(well("a"), well("gone", hours=60, until=-30), epic=epic), "unknown")
    h.run(5)
    assert h.latest("a").result.tier == "low"
    assert h.state("gone") is None or h.state("gone").encounter is None


@pytest.mark.parametrize("kind", ["OBSENC", "SS"])
def test_observation_and_short_stays_are_watched_by_default(hospital, kind):
    h = hospital(septic())
    prefetch = h.prefetch("septic")
    prefetch["encounter"]["class"] = {"code": kind}
    h.ehr.faults.outage = True
    assert h.cards("septic", prefetch=prefetch)[0]["indicator"] == "warning"


def notice(code, diagnostics=""):
    issue = {
        "severity": "warning",
        "diagnostics": diagnostics,
        "details": {"coding": [{"code": code}]},
    }
    return {"resource": {"resourceType": "OperationOutcome", "issue": [issue]}}


def test_break_the_glass_is_neither_an_empty_chart_nor_a_discharge(hospital):
    h = hospital(well(), epic=True).run()

    def restricted(reply):
        listed = [e for e in reply.get("entry", ()) if e["resource"]["resourceType"] == "List"]
        return reply | {"total": 0, "entry": [*listed, notice("4134")]}

    h.alter = restricted
    state = h.run(65).state("well")
    assert (state.reads.error, state.encounter is None) == ("forbidden", False)
    assert "could not be read from the EHR" in h.cards("well")[0]["summary"]
    assert 'duty_failing{duty="census"} 0' in h.client.get("/metrics").text


@pytest.mark.parametrize("api", ["Order Template Procedure", "Prior Auth"])
def test_a_withheld_api_that_holds_no_orders_does_not_make_them_unknown(hospital, api):
    h = hospital(septic(), epic=True)
    kinds = ("ServiceRequest", "MedicationRequest")
    withheld = [notice("59204", f"Client not authorized for {kind} - {api}.") for kind in kinds]
    h.alter = lambda reply: reply | {"entry": [*reply.get("entry", ()), *withheld]}
    care = h.run().state("septic").care
    assert (care.lab_orders, care.antimicrobials) == ((), ())


def test_half_an_emoji_spoils_no_card_prefetch_feedback_or_metric(hospital, database):
    h = hospital(septic(), database=database)
    h.ehr.start_medication("septic", "vancomycin HALF")
    h.ehr.transfer("septic", "ICU HALF")
    h.alter = lambda reply: json.loads(json.dumps(reply).replace("HALF", r"\ud83d"))

    def post(path, body):
        token = h.signer.token(h.table["public_url"] + path, h.clock())
        reply = h.client.post(
            path, content=json.dumps(body), headers={"Authorization": f"Bearer {token}"}
        )
        return reply.raise_for_status().json()

    call = case("hook-control") | {"context": {"userId": "Practitioner/a", "patientId": "septic"}}
    call["prefetch"] = {"labs": lactate(note=[{"text": HALF_AN_EMOJI}])}
    h.run()
    (card,) = post("/cds-services/patient-view", call)["cards"]
    assert "vancomycin \ufffd" in card["detail"]
    item = {"card": card["uuid"], "outcome": "overridden", "outcomeTimestamp": START.isoformat()}
    item["overrideReason"] = {"userComment": HALF_AN_EMOJI}
    assert post("/cds-services/patient-view/feedback", {"feedback": [item]}) == {"received": 1}
    assert 'unit="ICU \ufffd"' in h.client.get("/metrics").text


def test_a_card_whose_reply_cannot_be_built_is_not_on_record_as_shown(hospital, monkeypatch):
    h = hospital(septic()).run()
    monkeypatch.setattr(answering, "to_json", None)
    assert (h.call("septic").status_code, h.audit("hook")) == (500, [])


def test_an_enormous_patient_id_fails_that_patient_and_not_the_census(hospital, database):
    huge = "".join(f"{hash((n, n)):x}"[-8:] for n in range(512))
    h = hospital(well(huge), well(), database=database).run()
    assert h.latest("well").result.tier == "low"
    metrics = h.skip(seconds=HOUR.seconds / 60).client.get("/metrics").text
    assert "sepsis_cds_patients_failing 1" in metrics
