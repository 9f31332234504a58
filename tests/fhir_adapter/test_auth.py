from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import httpx
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from fhir_adapter.ehr import Ehr, EhrError
from fhir_adapter.keys import SigningKey
from sepsis_cds.demo.ehr.tokens import CLIENT_ID
from sepsis_engine import HOUR, InputError
from tests.simulation import BASE, NOW, SHOCK, answered_by, readings_in

PATIENT = {"resourceType": "Patient", "id": "p"}


def smart(key_file, *others):
    addresses = {"client_id": CLIENT_ID, "token_url": f"{BASE}/oauth2/token"}
    return {"kind": "smart", "key_file": key_file, "other_key_files": others} | addresses


def key_file(path, key=None):
    path.write_bytes((key or SigningKey.generate("ES384")).pem())
    return path


@pytest.mark.parametrize(
    ("private", "algorithm"),
    [
        (lambda: rsa.generate_private_key(65537, 2048), "RS384"),
        (lambda: ec.generate_private_key(ec.SECP384R1()), "ES384"),
    ],
)
def test_either_kind_of_key_signs_in(epic, connect, tmp_path, private, algorithm):
    ehr = connect(epic, auth=smart(key_file(tmp_path / "key.pem", SigningKey(private()))))
    epic.tokens.trust(ehr.jwks())
    assert ehr.patient(SHOCK).id == SHOCK
    [published] = ehr.jwks()["keys"]
    assert published["alg"] == algorithm
    assert not {"d", "p", "q"} & set(published)


def test_threads_share_one_token_until_it_nears_its_end(epic, connect):
    ehr = connect(epic)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ehr.patient, [SHOCK] * 16))
    assert epic.tokens.issued == 1
    epic.clock.now += 0.95 * HOUR
    ehr.patient(SHOCK)
    assert epic.tokens.issued == 2


def test_a_token_revoked_between_pages_is_replaced_and_the_search_goes_on(epic, tmp_path):
    config, inner = epic.config(BASE, tmp_path), epic.transport()
    epic.server.page_size = 25

    def revoke_on_the_third(request):
        if len(epic.server.requests) == 3:
            assert "sessionID" in request.url.params
            epic.tokens.revoke_all()
        return inner.handle_request(request)

    ehr = Ehr(config, clock=epic.clock, transport=httpx.MockTransport(revoke_on_the_third))
    assert readings_in(ehr.observations(SHOCK, None).resources) == sorted(epic.truth(SHOCK))
    assert epic.tokens.issued == 2
    assert sum("vital-signs" in request for request in epic.server.requests) == 1


def test_a_key_can_be_rotated_without_a_refused_request(epic, connect, tmp_path):
    old, new = key_file(tmp_path / "old.pem"), key_file(tmp_path / "new.pem")
    announced, switched = connect(epic, auth=smart(old, new)), connect(epic, auth=smart(new, old))
    finished, left_behind = connect(epic, auth=smart(new)), connect(epic, auth=smart(old))
    epic.tokens.trust(announced.jwks())
    assert announced.patient(SHOCK) == switched.patient(SHOCK)
    epic.tokens.trust(finished.jwks())
    assert finished.patient(SHOCK).id == SHOCK
    with pytest.raises(EhrError, match="no access token"):
        left_behind.patient(SHOCK)


@pytest.mark.parametrize(("ahead", "accepted"), [(55, True), (-120, True), (90, False)])
def test_a_clock_that_is_under_a_minute_out_still_signs_in(epic, tmp_path, ahead, accepted):
    ours = NOW + timedelta(seconds=ahead)
    ehr = Ehr(epic.config(BASE, tmp_path), clock=lambda: ours, transport=epic.transport())
    assert (ehr.problems(SHOCK) is not None) == accepted
    assert ehr.http.skew.total_seconds() == -ahead


@pytest.mark.parametrize("vendor", ["generic", "epic"])
def test_scopes_follow_the_settings_but_epic_is_sent_none(tmp_path, vendor):
    forms = []

    def answer(request):
        if request.method == "GET":
            return PATIENT
        forms.append(httpx.QueryParams(request.content.decode()))
        return {"access_token": "t", "expires_in": "570"}

    settings = {
        "auth": smart(key_file(tmp_path / "key.pem")),
        "census": {"kind": "group", "groups": ["g"]},
        "write_back": {"kind": "flowsheet", "row": "r"},
    }
    answered_by(answer, vendor=vendor, **settings).patient("p")
    scopes = set(forms[0].get("scope", "").split())
    wanted = {"system/Group.read", "system/Observation.read", "system/Observation.write"}
    assert not scopes if vendor == "epic" else wanted < scopes


def test_a_bearer_token_is_read_again_when_it_is_refused(tmp_path):
    file = tmp_path / "token"
    file.write_text("\ufeffold\r\n", "utf-8")
    accepted = ["Bearer old"]
    ehr = answered_by(
        lambda r: PATIENT if r.headers["Authorization"] in accepted else httpx.Response(401),
        auth={"kind": "bearer", "token_file": file},
    )
    assert ehr.patient("p").id == "p"
    accepted[:] = ["Bearer new"]
    with pytest.raises(EhrError, match="refused the credentials"):
        ehr.patient("p")
    file.write_text("new")
    assert ehr.patient("p").id == "p"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read the key"),
        (lambda: b"hello", "PEM private key"),
        (lambda: SigningKey(ec.generate_private_key(ec.SECP256R1())).pem(), "P-384"),
        (lambda: SigningKey(rsa.generate_private_key(65537, 1024)).pem(), "2048 bits"),
    ],
)
def test_an_unusable_key_is_named_at_the_start(tmp_path, content, message):
    if content:
        (tmp_path / "key.pem").write_bytes(content())
    with pytest.raises(InputError, match=message):
        answered_by(None, auth=smart(tmp_path / "key.pem"))


def test_a_token_file_that_holds_more_than_the_token_is_named_at_the_start(tmp_path):
    (tmp_path / "token").write_text("Bearer abc")
    with pytest.raises(InputError, match="the token alone"):
        answered_by(None, auth={"kind": "bearer", "token_file": tmp_path / "token"})
