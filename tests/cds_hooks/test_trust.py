"""Key sets. Each way that a token can be wrong is tested over HTTP, in test_gate.py."""

from datetime import UTC, datetime, timedelta

import httpx
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from pydantic import ValidationError

from cds_hooks.config import SANDBOX, TrustConfig
from cds_hooks.trust import RefusedCallerError, Verifier
from tests.issuer import ISS, Signer
from tests.support import FakeClock

AUD = "https://cds.example/cds-services"


class Published:
    def __init__(self, *signers):
        self.signers, self.asked, self.answer = list(signers), [], None
        self.clock = FakeClock(datetime(2026, 3, 1, tzinfo=UTC))
        config = TrustConfig(issuers=[{"iss": ISS, "jwks_url": f"{ISS}/keys"}])
        http = httpx.Client(transport=httpx.MockTransport(self.serve))
        self.verifier = Verifier(config, http, lambda *_: True, self.clock)

    def serve(self, request):
        self.asked.append(str(request.url))
        return self.answer or httpx.Response(200, json={"keys": [s.jwk() for s in self.signers]})

    def verify(self, signer, **token):
        return self.verifier.verify(f"Bearer {signer.token(AUD, self.clock(), **token)}", [AUD])


def test_rs384_is_accepted_with_a_key_set_that_names_no_algorithm():
    signer = Signer(key=rsa.generate_private_key(65537, 2048))
    assert Published(signer).verify(signer) == ISS


def test_a_new_key_is_picked_up_and_a_withdrawn_one_is_dropped():
    old, new = Signer("old"), Signer("new")
    issuer = Published(old)
    issuer.verify(old)
    issuer.signers = [new]
    issuer.clock.now += timedelta(minutes=1)
    assert issuer.verify(new) == ISS
    with pytest.raises(RefusedCallerError, match="unknown_key"):
        issuer.verify(old)


@pytest.mark.parametrize(
    "answer",
    [
        httpx.Response(503),
        httpx.Response(200, text="<html>"),
        httpx.Response(200, json=[]),
        httpx.Response(200, json={"keys": []}),
        httpx.Response(200, json={"keys": ["x"]}),
    ],
)
def test_cached_keys_are_kept_when_a_refresh_fails(answer):
    signer = Signer()
    issuer = Published(signer)
    issuer.verify(signer)
    issuer.answer = answer
    issuer.clock.now += timedelta(hours=2)
    assert (issuer.verify(signer), len(issuer.asked)) == (ISS, 2)


def test_unknown_keys_cannot_make_us_hammer_the_issuer_or_follow_a_jku():
    issuer = Published(Signer())
    for kid in "abc":
        with pytest.raises(RefusedCallerError, match="unknown_key"):
            issuer.verify(Signer(kid), header={"jku": "https://other.example/keys"})
    assert issuer.asked == [f"{ISS}/keys"]


@pytest.mark.parametrize(
    "issuer",
    [{"iss": SANDBOX, "jwks_file": "k.json"}, {"iss": ISS, "jwks_url": f"{SANDBOX}/jwks.json"}],
)
def test_the_public_sandbox_cannot_be_trusted(issuer):
    with pytest.raises(ValidationError, match="signing key is public"):
        TrustConfig(issuers=[issuer])
