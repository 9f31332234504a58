import json

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from structlog.testing import capture_logs

from tests.issuer import ISS, Signer
from tests.sepsis_cds.harness import START, URL, Harness

PATH = "/cds-services"
NOW = int(START.timestamp())
CLAIMS = {"iss": ISS, "aud": URL + PATH, "iat": NOW, "exp": NOW + 60, "jti": "1"}


@pytest.fixture(scope="module")
def h(tmp_path_factory):
    harness = Harness(tmp_path_factory.mktemp("site"), [])
    yield harness
    harness.close()


def signed(signer=None, header=(), **claims):
    return lambda h: (signer or h.signer).token(URL + PATH, START, header, **claims)


def altered(h):
    head, _, signature = signed()(h).split(".")
    return f"{head}.{signed(sub='admin')(h).split('.')[1]}.{signature}"


def used(h):
    token = signed()(h)
    assert ask(h, token).status_code == 200
    h.restart()
    return token


def ask(h, token):
    return h.client.get(PATH, headers={"Authorization": f"Bearer {token}"})


WRONG = {
    "empty": ("no_token", lambda _: ""),
    "not a JWT": ("malformed", lambda _: "a.b.c"),
    "huge": ("malformed", signed(padding="x" * 9000)),
    "alg none": ("banned_algorithm", lambda _: jwt.encode(CLAIMS, None, "none", {"kid": "k1"})),
    "HMAC": ("banned_algorithm", lambda _: jwt.encode(CLAIMS, "k" * 64, "HS384", {"kid": "k1"})),
    "no issuer": ("unknown_issuer", signed(iss=None)),
    "other issuer": ("unknown_issuer", signed(iss="https://sandbox.cds-hooks.org")),
    "issuer as a list": ("unknown_issuer", signed(iss=[ISS])),
    "unknown key": ("unknown_key", signed(Signer("k2"))),
    "own jku": ("bad_signature", signed(Signer("k1"), {"jku": "https://other.example/keys"})),
    "other key type": (
        "bad_signature",
        signed(Signer("k1", rsa.generate_private_key(65537, 2048))),
    ),
    "altered": ("bad_signature", altered),
    "no audience": ("wrong_audience", signed(aud=None)),
    "other service": ("wrong_audience", signed(aud=f"{URL}{PATH}/order-sign")),
    "audience prefix": ("wrong_audience", signed(aud=URL)),
    "no expiry": ("no_lifetime", signed(exp=None)),
    "no issue time": ("no_lifetime", signed(iat=None)),
    "expiry as text": ("no_lifetime", signed(exp=str(NOW + 60))),
    "expired": ("expired", signed(exp=NOW - 61)),
    "expiry not a number": ("expired", signed(exp=float("nan"))),
    "issued later": ("not_yet_valid", signed(iat=NOW + 61)),
    "valid later": ("not_yet_valid", signed(nbf=NOW + 61)),
    "immortal": ("lives_too_long", signed(exp=10**30)),
    "no id": ("no_token_id", signed(jti=None)),
    "replayed": ("replayed", used),
}


@pytest.mark.parametrize("wrong", WRONG)
def test_a_wrong_token_gets_401_and_the_log_says_why(h, wrong):
    reason, make = WRONG[wrong]
    token = make(h)
    with capture_logs() as logs:
        assert ask(h, token).status_code == 401
    assert [entry["reason"] for entry in logs] == [reason]
    assert h.requests == []


@pytest.mark.parametrize(
    "claims",
    [{"aud": ["x", URL + PATH]}, {"exp": NOW - 30}, {"nbf": NOW - 300, "exp": NOW + 900}],
)
def test_an_audience_list_a_little_skew_and_epics_lifetime_are_accepted(h, claims):
    assert ask(h, signed(**claims)(h)).status_code == 200


def test_a_token_for_another_client_of_the_same_issuer_is_refused(hospital):
    h = hospital()
    h.restart(trust={"issuers": [h.table["trust"]["issuers"][0] | {"sub": "ours"}]})
    assert [ask(h, signed(sub=sub)(h)).status_code for sub in ("ours", "theirs")] == [200, 401]


def test_one_issuers_key_cannot_sign_for_another(hospital):
    h = hospital()
    second = {"iss": "second", "jwks_file": Signer("k1").write_keys(h.folder / "second.json")}
    h.restart(trust={"issuers": [*h.table["trust"]["issuers"], second]})
    assert ask(h, signed(iss="second")(h)).status_code == 401


@pytest.mark.parametrize("path", ["/patient-view", "/order-sign/feedback", "/nothing"])
def test_every_hook_route_needs_a_token_before_its_body_is_read(h, path):
    assert h.client.post(PATH + path, content=b"{" * 9_000_000).status_code == 401


def test_feedback_may_name_its_service_as_the_audience(h):
    reply = h.post(f"{PATH}/order-sign/feedback", {"feedback": []}, aud=f"{URL}{PATH}/order-sign")
    assert reply.status_code == 200


def test_refused_callers_are_audited_as_counts_by_the_minute(hospital):
    h = hospital()
    for _ in range(3):
        ask(h, "")
    h.restart()
    records = h.audit("refused_callers")
    assert (sum(r["count"] for r in records), records[0]["reason"]) == (3, "no_token")
    assert "Bearer" not in json.dumps(records)
