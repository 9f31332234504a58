import json

import pytest
from fastapi.testclient import TestClient

from cds_hooks.config import SANDBOX
from cds_hooks.requests import MAX_BODY_BYTES
from sepsis_cds.config.settings import ServerSettings
from sepsis_cds.hooks import answering
from sepsis_cds.web.app import create_app
from sepsis_cds.web.server import web_server
from tests.sepsis_cds.harness import URL, septic
from tests.support import shared

HOOK = "/cds-services/patient-view"


def open_client(h):
    return TestClient(
        create_app(h.service, notice="Synthetic patient.", without_authentication=True)
    )


def test_discovery_lists_the_three_hooks_with_their_prefetch(hospital):
    services = open_client(hospital()).get("/cds-services").json()["services"]
    assert [s["hook"] for s in services] == ["patient-view", "order-select", "order-sign"]
    assert all(s["description"] and s["prefetch"]["patient"] for s in services)


@pytest.mark.parametrize(
    ("path", "content", "status"),
    [
        (HOOK, b" " * (MAX_BODY_BYTES + 1), 413),
        (HOOK, iter([b" " * MAX_BODY_BYTES, b" "]), 413),
        (HOOK, b'{"a":' * 5000, 400),
        (f"{HOOK}/feedback", b'{"feedback": [{}]}', 400),
        ("/cds-services/other", b"{}", 404),
    ],
    ids=["large", "large in chunks", "deep", "bad feedback", "no such service"],
)
def test_a_bad_request_gets_an_operation_outcome(hospital, path, content, status):
    reply = open_client(hospital()).post(path, content=content)
    assert (reply.status_code, reply.json()["resourceType"]) == (status, "OperationOutcome")


def test_only_listed_origins_may_read_replies_and_they_may_read_errors_too(hospital, monkeypatch):
    h = hospital(septic())
    monkeypatch.setattr(answering, "decide", None)
    h.client.headers["Origin"] = URL
    replies = [h.client.get("/cds-services"), h.client.get("/nothing"), h.call("septic")]
    assert [r.status_code for r in replies] == [401, 404, 500]
    assert {r.headers["Access-Control-Allow-Origin"] for r in replies} == {URL}
    assert {r.headers["Cache-Control"] for r in replies} == {"no-store"}
    stranger = h.client.get("/cds-services", headers={"Origin": "https://other.example"})
    assert "Access-Control-Allow-Origin" not in stranger.headers


def test_our_public_keys_need_no_token_and_hold_nothing_private(hospital):
    (key,) = hospital(epic=True).client.get("/.well-known/jwks.json").json()["keys"]
    assert (key["kty"], "d" in key) == ("EC", False)


def test_the_recorded_sandbox_traffic_replays(hospital):
    h = hospital(trust={"origins": [SANDBOX]})
    client, traffic = (
        open_client(h),
        json.loads(shared("cases/cds-sandbox-traffic.json").read_text()),
    )
    for sent in traffic:
        headers = sent["headers"] | {"origin": SANDBOX}
        reply = client.request(sent["method"], sent["path"], headers=headers, json=sent.get("body"))
        assert (reply.status_code, reply.headers["Access-Control-Allow-Origin"]) == (200, SANDBOX)
    assert len(h.audit("hook")) == sum("hook" in sent.get("body", {}) for sent in traffic)
    assert (len(h.audit("feedback")), h.requests) == (2, [])


def test_a_notice_does_not_turn_authentication_off(hospital):
    app = create_app(hospital().service, notice="Test environment.")
    assert TestClient(app).get("/cds-services").status_code == 401


def test_idle_connections_outlast_a_proxys():
    assert web_server(None, ServerSettings()).config.timeout_keep_alive > 60


def test_fastapi_hands_nothing_to_opentelemetry(hospital, monkeypatch):
    asked = []
    for getter in ("trace.get_tracer_provider", "metrics.get_meter_provider"):
        monkeypatch.setattr(f"opentelemetry.{getter}", lambda name=getter: asked.append(name))
    monkeypatch.setenv("FASTAPI_OTEL_AUTO_CONFIGURE", "true")
    assert (hospital().client.get("/healthz").status_code, asked) == (200, [])
