import csv
import html
import json
import re

from tests.hl7v2 import FEED, labs
from tests.sepsis_cds.dashboard.visitors import Visitor, text_of
from tests.sepsis_cds.harness import septic, well


def test_operations_shows_failing_polls_coverage_and_unmapped_codes_but_no_patient(site, database):
    made = site(well(), septic(), database=database)
    made.ehr.add_resource(
        "well",
        {
            "resourceType": "Observation",
            "id": "local",
            "status": "final",
            "category": [{"coding": [{"code": "laboratory"}]}],
            "code": {"coding": [{"system": "urn:lab", "code": "LAC"}], "text": "Lactic acid"},
            "effectiveDateTime": made.clock().isoformat(),
            "valueQuantity": {"value": 2, "unit": "mmol/L"},
        },
    )
    made.ehr.faults.forbidden.add("septic")
    page = Visitor(made.run(5), "operations").read("/app/operations")
    assert "1 of 2 Polls are current" in page
    assert "Polls of 1 patient: the EHR denied access. Grant the client" in page
    assert ("Heart rate 100%" in page, "Lactate 50%" in page) == (True, True)
    assert "Lactic acid urn:lab|LAC" in page
    assert ("Name of" in page, "MRN" in page) == (False, False)


def test_an_auditor_goes_from_an_mrn_to_one_recommendation_and_its_inputs(site, database):
    made = site(septic(), database=database)
    (card,) = made.cards("septic")
    made.respond(card, reason="not_sepsis")
    auditor = Visitor(made, "audit")
    assert card["summary"] in auditor.read("/app/audit")
    timeline = auditor.post("/app/audit", text=" mrn-septic ")
    assert "MRN" not in str(timeline.url).upper()
    assert f'href="/app/audit/cards/{card["uuid"]}"' in timeline.text
    page = text_of(auditor.post("/app/audit", text=card["uuid"]).text)
    for words in (
        card["summary"],
        "Not sepsis",
        "132/min",
        made.service.runner.scorer.active.model.hash,
    ):
        assert words in page
    assert made.audit("view")[-1]["uuid"] == card["uuid"]
    assert "Nothing was found" in auditor.post("/app/audit", text="nobody").text
    assert auditor.get("/app/audit/cards/none").status_code == 404
    assert auditor.get("/app/audit/patients/99").status_code == 404


def test_a_timeline_and_its_export_keep_to_the_patient_and_the_hospitals_days(site):
    made = site(septic(), well(), ehr={"zone": "Pacific/Auckland"})
    (card,) = made.cards("septic")
    auditor, path = Visitor(made, "audit"), f"/app/audit/patients/{made.state('septic').key}"
    day = {"since": "2026-03-02", "until": "2026-03-02"}
    assert card["summary"] in auditor.read(path, **day, show="decisions")
    assert card["summary"] not in auditor.read(path, until="2026-03-01")
    assert auditor.get(path, since="2026-03-02", until="2026-03-01").status_code == 400
    rows = list(csv.DictReader(auditor.get(f"{path}/export.csv", **day).text.splitlines()))
    assert {row["Patient"] for row in rows} == {"MRN MRN-septic"}
    assert card["uuid"] in {row["Card"] for row in rows}
    lines = auditor.get(f"{path}/export.ndjson", card=card["uuid"]).text.splitlines()
    assert "Provenance" in {json.loads(line)["resourceType"] for line in lines}
    assert [view["page"] for view in made.audit("view")[-2:]] == ["export", "export"]


def test_operations_tells_of_retractions_withheld_orders_an_outage_and_a_stopped_monitor(
    site, database
):
    made = site(septic(), database=database)
    made.ehr.faults.withheld.add("ServiceRequest")
    lactate, it = made.ehr.add("septic", "lactate", 3, made.clock()), Visitor(made, "operations")
    made.run(5).ehr.retract(lactate)
    made.run(5)
    page = it.read("/app/operations")
    assert ("Lactate 0%" in page, "Lab orders of 1 patient: the EHR withholds them" in page) == (
        True,
        True,
    )
    made.ehr.faults.outage = True
    made.run(5)
    assert "0 of 1 Assessed on time" in (page := it.read("/app/operations"))
    made.skip(minutes=4)
    assert ["The monitor: it has stopped" in p for p in (page, it.read("/app/operations"))] == [
        False,
        True,
    ]


def test_refused_attempts_are_among_those_who_looked(site):
    made = site(septic())
    (card,) = made.cards("septic")
    nurse, path = Visitor(made), f"/app/audit/patients/{made.state('septic').key}"
    for tried in (path, f"{path}/export.csv", f"/app/audit/cards/{card['uuid']}"):
        assert nurse.get(tried).status_code == 403
    assert (
        Visitor(made, "audit").read(path, show="views").count("Practitioner/ward was refused") == 3
    )


def test_search_takes_a_pasted_number_a_merged_one_and_a_clinician(site):
    made = site(septic(), well("old"))
    made.ehr.merge("old", "septic")
    made.run(5).cards("septic", user="Practitioner/nurse")
    auditor = Visitor(made.run(), "audit")
    page = text_of(auditor.post("/app/audit", text="\u200bMRN: MRN-\u00a0old\t\n").text)
    assert "The EHR merged Name of old, MRN MRN-old, into this one" in page
    for typed in ("linden, nurse", "Practitioner/nurse"):
        found = auditor.post("/app/audit", text=typed)
        assert "Name of septic : Nurse Linden (synthetic) (Practitioner/nurse) opened" in text_of(
            found.text
        )
    assert "nurse" not in str(found.url)
    assert "opened the chart" in auditor.get(f"{found.url.path}/export.csv").text


def test_an_export_keeps_the_filters_on_screen_and_has_a_name_of_its_own(site):
    made = site(septic(), well())
    for user in ("nurse", "demo", "demo"):
        made.run(5).cards("septic", user=f"Practitioner/{user}")
    auditor, path = Visitor(made, "audit"), f"/app/audit/patients/{made.state('septic').key}"
    who = re.search(r'value="(\w+)" ?>[^<]*Practitioner/demo', auditor.get(path).text)[1]
    page = auditor.get(path, until="2026-03-01", until_time="12:12", who=who, show="decisions").text
    reply = auditor.get(html.unescape(re.search(r'href="([^"]*export.csv[^"]*)"', page)[1]))
    assert [row["Date"] for row in csv.DictReader(reply.text[1:].splitlines())] == [
        "2026-03-01 12:12:00"
    ]
    assert "1 entries" in page
    other = auditor.get(f"/app/audit/patients/{made.state('well').key}/export.csv")
    assert reply.headers["Content-Disposition"] != other.headers["Content-Disposition"]


def test_the_latest_recommendations_are_in_order_of_time(site):
    made = site(septic("a"), septic("b"))
    for name in "bab":
        made.skip(minutes=1).cards(name)
    page = Visitor(made, "audit").read("/app/audit")
    assert re.findall(r"(12:0\d) Name of", page) == ["12:05", "12:04", "12:03"]


def test_a_mistyped_address_gets_a_page(site):
    reply = site().client.get("/app/wrad")
    assert (reply.status_code, "<h1>There is no such page</h1>" in reply.text) == (404, True)


def test_the_operations_page_shows_the_feeds_silence_and_faults_as_text(site):
    h = site(well(), feed=FEED)
    h.send(
        labs("MRN-well", h.clock(), {"wbc": 9}), labs("MRN-well", h.clock(), {}, f3="<b>", f11="T")
    )
    page = Visitor(h.skip(minutes=3), "operations").get("/app/operations").text
    for said in ("vital signs: none have come", "Lab results 3 min ago", "from <b>: set aside"):
        assert said in text_of(page)
    assert ("<b>" in page, "MRN-well" in page) == (False, False)
