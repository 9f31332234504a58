"""The ways to reach the simulated EHR: in this process, or over HTTP."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import httpx
from starlette.middleware.cors import CORSMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp

from cds_hooks.config import SANDBOX
from fhir_adapter.config import EhrConfig
from fhir_adapter.datatypes import Resource
from fhir_adapter.keys import SigningKey, key_set
from sepsis_cds.demo.ehr.dialect import ADMITTED_CLASSES, MRN_SYSTEM, Dialect
from sepsis_cds.demo.ehr.faults import Faults
from sepsis_cds.demo.ehr.hospital import Hospital
from sepsis_cds.demo.ehr.queries import WARD_LIST
from sepsis_cds.demo.ehr.server import OPEN_PATH, SCORE_ROW, TOKEN_PATH, Server
from sepsis_cds.demo.ehr.sign_in import APP_CLIENT_ID, ISSUER_PATH, SignIn
from sepsis_cds.demo.ehr.tokens import CLIENT_ID, Tokens
from sepsis_cds.demo.ward import SimulatedPatient
from sepsis_engine import Clock


class SimulatedEhr(Hospital):
    """A simulated hospital with its FHIR server, which shows only what has been issued so far."""

    def __init__(
        self,
        patients: Iterable[SimulatedPatient],
        clock: Clock,
        epic: bool = False,
        oracle: bool = False,
    ) -> None:
        super().__init__(patients, clock, Dialect(epic, oracle))
        self.faults = Faults()
        self.tokens = Tokens(clock)
        self.sign_in = SignIn(clock)
        self.server = Server(self, self.faults, self.tokens, self.sign_in)
        self._base_url = "https://ehr.invalid/fhir"

    def config(
        self, base_url: str, folder: Path, write_back: bool = False, **settings: Any
    ) -> EhrConfig:
        """Returns `[ehr]` settings that connect to this EHR.

        In Epic mode this also keeps a signing key in `folder`, and makes the EHR trust that key.
        """
        self._base_url = base_url = base_url.rstrip("/")
        table: dict[str, Any] = {
            "base_url": base_url,
            "zone": "UTC",
            "mrn_system": MRN_SYSTEM,
            "requests_per_second": 100_000,
            "auth": {"kind": "none"},
            "write_back": {"kind": "risk-assessment"} if write_back else None,
        }
        if self.dialect.oracle:
            table |= {"vendor": "oracle", "write_back": None}
        if self.dialect.epic:
            table |= {
                "vendor": "epic",
                "auth": {
                    "kind": "smart",
                    "client_id": CLIENT_ID,
                    "token_url": f"{base_url}/{TOKEN_PATH}",
                    "key_file": self._trusted_key(folder / "simulated-ehr-key.pem"),
                },
                "census": {"kind": "list", "lists": [WARD_LIST]},
                "encounter_classes": ADMITTED_CLASSES,
                "write_back": {"kind": "flowsheet", "row": SCORE_ROW} if write_back else None,
            }
        return EhrConfig.model_validate(table | settings)

    def register_app(self, base_url: str, service_url: str) -> dict[str, Any]:
        """Registers the service at `service_url` as a SMART app, and returns its `[app]` table."""
        self.sign_in.redirect_uri = f"{service_url}/app/callback"
        return {"client_id": APP_CLIENT_ID, "issuer": f"{base_url}/{ISSUER_PATH}"}

    def transport(self) -> httpx.BaseTransport:
        """Returns an httpx transport that answers in process, at the URL last given to `config`."""

        def answer(request: httpx.Request) -> httpx.Response:
            response = self.server.answer(request, self._base_url)
            if response.status_code == 504:
                raise httpx.ReadTimeout("simulated", request=request)
            return response

        return httpx.MockTransport(answer)

    def app(self, base_url: str) -> ASGIApp:
        """Returns the EHR as an ASGI application, to be served or mounted at `base_url`."""

        async def answer(request: Request) -> Response:
            sent = httpx.Request(
                request.method,
                str(request.url),
                headers=request.headers.raw,
                content=await request.body(),
            )
            reply = self.server.answer(sent, base_url.rstrip("/"))
            return Response(reply.content, reply.status_code, reply.headers)

        for_browsers = CORSMiddleware(
            Router([Route("/{path:path}", answer, methods=["GET", "POST", "DELETE"])]),
            allow_origins=[SANDBOX],
            allow_origin_regex=r"https?://(localhost|127\.0\.0\.1)(:\d+)?",
            allow_headers=["Authorization"],
            allow_private_network=True,
        )
        # Replayed stays can be real, so the Host header is checked against DNS rebinding.
        return TrustedHostMiddleware(for_browsers, [httpx.URL(base_url).host, "localhost"])

    @staticmethod
    def open_url(base_url: str) -> str:
        """Returns the base URL that serves data read-only and without a token, for browsers."""
        return f"{base_url.rstrip('/')}/{OPEN_PATH}"

    def prefetch(self, query: str) -> Resource:
        """Returns what the EHR would put in prefetch for a query such as `Patient/1`."""
        return self.server.unpaged(query)

    def _trusted_key(self, path: Path) -> Path:
        if not path.exists():
            path.touch(mode=0o600)
            path.write_bytes(SigningKey.generate("ES384").pem())
        self.tokens.trust(key_set([SigningKey.load(path)]))
        return path
