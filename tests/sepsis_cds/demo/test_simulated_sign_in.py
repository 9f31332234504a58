from datetime import timedelta

import httpx
import pytest

from sepsis_cds.demo.ehr.sign_in import APP_CLIENT_ID, SignIn
from tests.simulation import BASE, NOW
from tests.support import FakeClock

# The example of RFC 7636.
VERIFIER = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk"
CHALLENGE = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM"
CLIENT = {"client_id": APP_CLIENT_ID, "redirect_uri": "https://cds.example/back"}
ASKED = CLIENT | {"response_type": "code", "aud": BASE, "scope": "openid", "state": "s"}
ASKED |= {"code_challenge": CHALLENGE, "code_challenge_method": "S256"}


@pytest.fixture
def clock():
    return FakeClock(NOW)


@pytest.fixture
def server(clock):
    made = SignIn(clock)
    made.redirect_uri = CLIENT["redirect_uri"]
    return made


def authorize(server, **changes):
    reply = server.answer("oauth2/authorize", ASKED | changes, BASE)
    return httpx.URL(reply.headers.get("Location", "")).params.get("code")


def redeem(server, code, verifier=VERIFIER):
    return server.redeem(CLIENT | {"code": code, "code_verifier": verifier}, BASE).json()


def test_a_launch_and_its_code_each_work_once(server):
    launch = server.launch("p1")
    code = authorize(server, launch=launch)
    assert redeem(server, code)["patient"] == "p1"
    assert redeem(server, code) == {"error": "invalid_grant"}
    assert authorize(server, launch=launch) is None


def test_a_code_needs_its_verifier_and_soon_expires(server, clock):
    assert "error" in redeem(server, authorize(server), "another")
    code = authorize(server)
    clock.now += timedelta(minutes=1)
    assert "error" in redeem(server, code)


@pytest.mark.parametrize("field", ASKED)
def test_no_code_is_given_if_any_part_of_the_request_is_missing(server, field):
    assert authorize(server, **{field: ""}) is None
