import csv
import json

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
    for words in (card["summary"], "Not sepsis", "132/min", made.service.scorer.active.model.hash):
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
