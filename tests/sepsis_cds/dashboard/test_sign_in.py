import base64

import httpx
import jwt
import pytest
from pydantic import ValidationError
from sqlalchemy import select

from fhir_adapter.keys import SigningKey
from sepsis_cds.config.app import AppSettings
from sepsis_cds.config.secret_files import write_secret
from sepsis_cds.store.schema import audit_records, sessions
from tests.sepsis_cds.dashboard.visitors import Visitor, attribute, authorised, text_of
from tests.sepsis_cds.harness import EHR_URL, START, URL, patient, well

NOW = START.timestamp()


def refusal(site, sent):
    reply = site.client.post("/app/session", json=sent)
    assert reply.status_code == 403
    return text_of(reply.text)


def test_without_its_table_the_app_is_off(hospital):
    off = hospital()
    assert [off.client.get(path).status_code for path in ("/", "/app/ward")] == [404, 404]


def test_a_cards_link_launches_into_that_patients_page(site):
    made = site(patient("child", born=START.date().replace(year=2020)))
    ((link,),) = (card["links"] for card in made.cards("child"))
    assert (link["type"], link["url"]) == ("smart", f"{URL}/app/launch")
    nurse = Visitor(made, "nobody", "child", link["appContext"])
    assert "Name of child" in nurse.read(nurse.home)
    assert "not that of the patient" in refusal(
        made, authorised(made, "a", "b", link["appContext"])
    )


def test_an_identity_token_is_refused_for_each_thing_that_can_be_wrong_with_it(site):
    made = site()
    for claims, why in [
        ({"iss": "https://elsewhere.example"}, "configured issuer"),
        ({"iss": EHR_URL}, "configured issuer"),
        ({"aud": "another-app"}, "another app"),
        ({"azp": "another-app"}, "another app"),
        ({"exp": NOW - 61}, "out of date"),
        ({"iat": NOW + 120}, "out of date"),
        ({"exp": "tomorrow"}, "not valid"),
        ({"exp": None}, "not valid"),
        ({"nonce": "other"}, "another sign-in"),
        ({"nonce": None}, "another sign-in"),
        ({"fhirUser": "Patient/1"}, "staff only"),
        ({"fhirUser": None}, "staff only"),
    ]:
        assert why in refusal(made, authorised(made, **claims)), claims


def test_an_identity_token_needs_a_signature_by_a_published_key(site, monkeypatch):
    made = site()
    header = {"kid": made.ehr.sign_in.key.public_jwk["kid"]}
    other = SigningKey.generate("ES384").private
    for key, algorithm, headers in [
        (other, "ES384", header),
        (other, "ES384", {}),
        (None, "none", header),
        ("s" * 32, "HS256", header),
    ]:
        signing = (key, algorithm, headers)
        monkeypatch.setattr(SigningKey, "sign", lambda _, c, how=signing: jwt.encode(c, *how))
        assert "identity token is not" in refusal(made, authorised(made))


def test_a_sign_in_finishes_only_where_it_began_and_only_once(site):
    made = site()
    mine, theirs = authorised(made), authorised(made)
    assert "this window" in refusal(made, mine | {"verifier": theirs["verifier"]})
    assert "did not confirm" in refusal(made, mine | {"code": theirs["code"]})
    assert made.client.post("/app/session", json=mine).is_success
    assert "did not confirm" in refusal(made, mine)


def test_a_launch_names_the_ehr_or_an_alias_and_neither_chooses_whom_we_call(site):
    made = site(app={"launch_issuers": ["https://alias.example/fhir/"]})
    stranger, alias = (
        made.client.get("/app/launch", params={"iss": f"https://{host}/fhir", "launch": "x"})
        for host in ("stranger.example", "alias.example")
    )
    assert (stranger.status_code, "not set up for" in stranger.text) == (403, True)
    asked = httpx.URL(attribute("data-authorize", alias.text))
    assert asked.params["aud"] == "https://alias.example/fhir"
    assert {asked.host, *(r.url.host for r in made.requests)} == {httpx.URL(EHR_URL).host}


@pytest.mark.parametrize("field", ["authorization_endpoint", "token_endpoint", "jwks_uri"])
def test_the_smart_configuration_may_point_only_to_allowed_hosts(site, monkeypatch, field):
    made = site()
    usual = made.ehr.sign_in.answer(".well-known/smart-configuration", {}, EHR_URL).json()
    moved = usual | {field: "https://login.example/x"}
    monkeypatch.setattr(made.ehr.sign_in, "answer", lambda *_: httpx.Response(200, json=moved))
    assert "auth_origins" in made.client.get("/app/sign-in").text
    made.restart(app=made.table["app"] | {"auth_origins": ["https://login.example"]})
    assert made.client.get("/app/sign-in").is_success


def test_an_ehr_that_is_down_or_says_no_is_explained(site):
    made = site()
    made.client.get("/app/sign-in")
    made.skip(minutes=1).ehr.faults.outage = True
    page = made.client.get("/app/sign-in").text
    assert all(words in page for words in ("is not answering, so", "sepsis-cds check", "/metrics"))
    assert "did not allow" in made.client.get("/app/callback?error=access_denied").text


def test_a_confidential_client_sends_its_secret_to_the_token_endpoint(site, tmp_path):
    write_secret(tmp_path / "client.key")
    made = site(app={"client_secret_file": tmp_path / "client.key"})
    made.client.post("/app/session", json=authorised(made))
    (sent,) = (r.headers["Authorization"] for r in made.requests if r.method == "POST")
    secret = (tmp_path / "client.key").read_text().strip()
    assert base64.b64decode(sent.removeprefix("Basic ")).decode() == f"simulated-app:{secret}"


def test_a_sign_in_and_its_session_hold_across_replicas(site):
    made = site(well())
    returning, nurse = authorised(made), Visitor(made)
    made.restart()
    assert made.client.post("/app/session", json=returning).is_success
    assert list(nurse.ward()) == ["well"]


def test_a_session_ends_on_time_however_often_it_refreshes_or_on_signing_out(site):
    made = site(app={"session_minutes": 10})
    staying, leaving = Visitor(made), Visitor(made)
    leaving.post("/app/sign-out")
    made.skip(minutes=9)
    assert [v.get("/app/ward", refresh=True).status_code for v in (staying, leaving)] == [200, 401]
    made.skip(minutes=1)
    assert staying.get("/app/ward").status_code == 401
    Visitor(made)
    with made.service.database.reading() as db:
        assert len(db.execute(select(sessions)).all()) == 1


def test_a_sessions_secret_is_not_stored_logged_or_repeated(site, caplog):
    caplog.set_level("DEBUG")
    made = site(well())
    nurse = Visitor(made)
    pages = [nurse.get(path).text for path in ("/app/ward", nurse.page_of("well"), "/app/audit")]
    with made.service.database.reading() as db:
        stored = [db.execute(select(table)).all() for table in (sessions, audit_records)]
    assert nurse.secret not in repr((pages, stored, caplog.text))


def test_bad_requests_are_refused_with_a_page_that_says_why(site):
    made = site()
    nurse = Visitor(made)
    assert made.client.post("/app/session", content=b"x" * 40_000).status_code == 413
    assert made.client.post("/app/session", json={"code": 1}).status_code == 400
    assert "Check: iss, launch" in made.client.get("/app/launch").text
    for path in ("/app/ward?page=0", "/app/ward?level=x", f"/app/patients/{2**64}"):
        assert nurse.get(path).status_code == 400


@pytest.mark.parametrize(
    "wrong",
    [
        {"roles": {"wrad": ["*"]}},
        {"roles": {"ward": ["jsmith"]}},
        {"roles": {"ward": ["Patient/1"]}},
        {"frame_ancestors": ["*"]},
        {"issuer": "http://ehr.example"},
    ],
)
def test_settings_that_would_not_do_what_they_say_are_refused(wrong):
    with pytest.raises(ValidationError):
        AppSettings.model_validate({"client_id": "a", "issuer": "https://ehr.example"} | wrong)
