"""The demo's ward on a bad day, with every log line kept."""

import logging
import re

import structlog

from sepsis_cds import logs
from sepsis_cds.demo.ward import synthetic_ward
from sepsis_cds.hooks import answering
from tests.sepsis_cds.harness import START


def test_logs_and_metrics_hold_no_patient_id_name_or_token(hospital, capsys, monkeypatch, request):
    before, root = structlog.get_config(), logging.getLogger()
    monkeypatch.setattr(root, "handlers", [])
    request.addfinalizer(lambda level=root.level: root.setLevel(level))
    request.addfinalizer(lambda: structlog.configure(**before))
    logs.configure(logging.DEBUG)

    ward = synthetic_ward(START, future_hours=1)
    h = hospital(
        *ward, epic=True, paging=True, ehr={"write_back": True}, polling={"history_hours": 0}
    )
    h.pager_status = 500
    h.ehr.faults.at_random(0.05)
    h.ehr.faults.forbidden.add(ward[-1].id)
    h.run()
    for patient in ward:
        for card in h.call(patient.id).json().get("cards", []):
            h.respond(card, reason="not_sepsis")
    h.call(ward[0].id, fhirAuthorization={"access_token": "their-token"}, hookInstance=None)
    h.post("/cds-services/patient-view", {}, aud=ward[0].id)
    monkeypatch.setattr(answering, "decide", lambda situation, _: {}[situation.call.patient_id])
    assert h.call(ward[0].id).status_code == 500

    written = capsys.readouterr().err + h.client.get("/metrics").text
    for event in (
        "poll_failed",
        "delivery_failed",
        "caller_refused",
        "request_failed",
        "cards_total",
    ):
        assert event in written
    tokens = {
        r.headers["Authorization"].split()[1] for r in h.requests if "Authorization" in r.headers
    }
    secrets = [
        text for p in ward for text in (p.id, p.mrn, p.name.split(" (")[0], str(p.birth_date))
    ]
    assert [text for text in (*secrets, *tokens, "their-token") if text in written] == []
    assert not re.search(r"eyJ[\w-]+\.", written)
