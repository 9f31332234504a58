"""The simulated EHR's HTTP: routes, pages, writes, and the faults that strike them."""

import json
import secrets
from collections import deque
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from typing import NamedTuple
from urllib.parse import quote

from httpx import URL, QueryParams, Request, Response

from fhir_adapter.config import EPIC_FLOWSHEET
from fhir_adapter.datatypes import Resource, codes, reference_id
from sepsis_cds.demo.ehr.exports import EXPORTS_PATH, Exports
from sepsis_cds.demo.ehr.faults import Fault, Faults, RefusedRequestError, issue, outcome
from sepsis_cds.demo.ehr.hospital import Hospital
from sepsis_cds.demo.ehr.queries import Queries
from sepsis_cds.demo.ehr.records import PatientRecord
from sepsis_cds.demo.ehr.sign_in import SignIn
from sepsis_cds.demo.ehr.tokens import Tokens

TOKEN_PATH = "oauth2/token"
OPEN_PATH = "open"
SCORE_ROW = "tSepsisRisk0"

_SESSION_LIFE = timedelta(minutes=10)
_LONGEST_QUERY = 2048
_AUTHORIZE = "oauth2/authorize"
_MAX_SESSIONS = 1000
_KEPT_BY_FLOWSHEETS = (
    *("resourceType", "id", "status", "category", "code", "subject", "encounter"),
    *("effectiveDateTime", "valueQuantity", "valueString", "note"),
)


class _Session(NamedTuple):
    matches: list[Resource]
    warnings: list[Resource]
    start: int
    size: int
    expires: datetime


class Server:
    def __init__(self, hospital: Hospital, faults: Faults, tokens: Tokens, sign_in: SignIn) -> None:
        self._hospital = hospital
        self._faults = faults
        self._tokens = tokens
        self._sign_in = sign_in
        self._epic = hospital.dialect.epic
        self._queries = Queries(hospital, faults, self._epic)
        self._open_queries = Queries(hospital, Faults(), epic=False)
        self.exports = Exports(self._open_queries, faults)
        self._sessions: dict[str, _Session] = {}
        self.page_size = 200
        self.requests: deque[str] = deque(maxlen=1000)
        """The latest requests, each as its method and URL."""

    def answer(self, request: Request, base: str) -> Response:
        """Answers one HTTP request. A status of 504 stands for an answer that never comes."""
        with self._hospital.lock:
            self.requests.append(f"{request.method} {request.url}")
            try:
                response = (
                    self._misbehave() or self.exports.stored(request) or self._route(request, base)
                )
            except RefusedRequestError as refusal:
                response = _json(refusal.status, refusal.body(self._epic))
            response.headers["Date"] = format_datetime(self._hospital.clock().astimezone(UTC), True)
            return response

    def unpaged(self, query: str) -> Resource:
        """Answers a read or search in one piece, with no token, faults or Epic's search rules."""
        url = URL(query)
        resource_type, _, resource_id = url.path.partition("/")
        if resource_type == "metadata":
            return self._capabilities()
        with self._hospital.lock:
            if resource_id:
                return self._open_queries.read(resource_type, resource_id)
            matches, warnings = self._open_queries.search(resource_type, url.params)
            return _bundle(matches, warnings, len(matches))

    def _misbehave(self) -> Response | None:
        faults = self._faults
        if faults.outage or faults.strikes(Fault.SERVER_ERROR):
            return Response(503, html="<h1>Service Unavailable</h1>")
        if faults.strikes(Fault.TIMEOUT):
            return Response(504)
        if faults.strikes(Fault.THROTTLED):
            return Response(429, headers={"Retry-After": str(faults.retry_after)})
        if self._epic and faults.strikes(Fault.TOKEN_REVOKED):
            self._tokens.revoke_all()
        return None

    def _route(self, request: Request, base: str) -> Response:
        prefix = f"{URL(base).path.rstrip('/')}/"
        if not request.url.path.startswith(prefix):
            return Response(404, html="<h1>Not Found</h1>")
        path = request.url.path.removeprefix(prefix)
        if (request.method, path) == ("POST", TOKEN_PATH):
            return self._grant(QueryParams(request.content.decode(errors="replace")), base)
        if self._epic and len(request.url.query) > _LONGEST_QUERY:
            return Response(414, html="<h1>Request-URI Too Long</h1>")
        form = QueryParams(request.content.decode(errors="replace")) if path == _AUTHORIZE else None
        if answer := self._sign_in.answer(path, form or request.url.params, base):
            return answer
        if path.startswith(f"{OPEN_PATH}/"):
            if request.method != "GET":
                raise RefusedRequestError(405, "not-supported", "The open address is read-only.")
            query = f"{quote(path.removeprefix(f'{OPEN_PATH}/'))}?{request.url.params}"
            return _json(200, self.unpaged(query))
        if self._epic and "json" not in request.headers.get("Accept", ""):
            xml = '<OperationOutcome xmlns="http://hl7.org/fhir"/>'
            return Response(200, text=xml, headers={"Content-Type": "application/fhir+xml"})
        if path == "metadata":
            return _json(200, self._capabilities())
        if self._epic and not self._tokens.accepts(request.headers.get("Authorization", "")):
            return Response(401, headers={"WWW-Authenticate": 'Bearer error="invalid_token"'})
        if request.method == "POST":
            return self._create(path, request, base)
        response = self._export(path, request, base) or self._get(path, request.url.params, base)
        if response.status_code == 200 and self._faults.strikes(Fault.CUT_OFF):
            return Response(200, content=response.content[: len(response.content) // 2])
        return response

    def _export(self, path: str, request: Request, base: str) -> Response | None:
        match path.split("/", 1):
            case ["Group", rest] if rest.endswith("/$export"):
                return self.exports.start(rest.removesuffix("/$export"), request, base)
            case [folder, rest] if folder == EXPORTS_PATH:
                return self.exports.answer(rest, request.method, base)
        return None

    def _grant(self, form: QueryParams, base: str) -> Response:
        if form.get("grant_type") == "authorization_code":
            return self._sign_in.redeem(form, base)
        grant = self._tokens.grant(form, f"{base}/{TOKEN_PATH}")
        return Response(200 if grant else 400, json=grant or {"error": "invalid_client"})

    def _get(self, path: str, query: QueryParams, base: str) -> Response:
        resource_type, _, resource_id = path.partition("/")
        if not resource_id:
            return _json(200, self._page(resource_type, query, base))
        record = self._hospital.records.get(resource_id) if resource_type == "Patient" else None
        if self._epic and record and record.replaced_by:
            moved = outcome([issue("fatal", "processing", "The patient has been merged.", "4107")])
            return _json(302, moved, Location=f"{base}/Patient/{record.replaced_by}")
        return _json(200, self._queries.read(resource_type, resource_id))

    def _page(self, resource_type: str, query: QueryParams, base: str) -> Resource:
        now, faults = self._hospital.clock(), self._faults
        if name := query.get("sessionID"):
            session = self._sessions.get(name)
            if not session or session.expires <= now or faults.strikes(Fault.EXPIRED_PAGE):
                raise RefusedRequestError(410, "expired", "The search has expired.", "4113")
        else:
            asked = query.get("_count", "")
            size = min(self.page_size, int(asked) or 1) if asked.isdecimal() else self.page_size
            session = _Session(*self._queries.search(resource_type, query), 0, size, now)

        end = session.start + session.size
        page = session.matches[session.start : end]
        bundle = _bundle(page, session.warnings, len(page if self._epic else session.matches))
        if end >= len(session.matches):
            return bundle
        if not (name and faults.strikes(Fault.LOOPING_PAGE)):
            name = secrets.token_hex(16)
            self._sessions[name] = session._replace(start=end, expires=now + _SESSION_LIFE)
            if len(self._sessions) > _MAX_SESSIONS:
                del self._sessions[next(iter(self._sessions))]
        link = f"{resource_type}?sessionID={name}"
        if faults.strikes(Fault.FOREIGN_LINK):
            link = f"https://elsewhere.invalid/fhir/{link}"
        elif not faults.strikes(Fault.RELATIVE_LINK):
            link = f"{base}/{link}"
        return bundle | {"link": [{"relation": "next", "url": link}]}

    def _create(self, resource_type: str, request: Request, base: str) -> Response:
        if resource_type not in self._creatable() or "create" in self._faults.withheld:
            raise RefusedRequestError(403, "forbidden", "The client may not create this.", "4118")
        try:
            resource = dict(json.loads(request.content))
        except (ValueError, TypeError):
            raise RefusedRequestError(400, "structure", "The body is not a JSON object.") from None
        record = self._queries.record(reference_id(resource.get("subject"), "Patient") or "")
        condition = None if self._epic else request.headers.get("If-None-Exist")
        if condition and (same := self._queries.search(resource_type, QueryParams(condition))[0]):
            return _json(200, same[0])

        written = self._hospital.written
        resource |= {"resourceType": resource_type, "id": f"filed-{len(written) + 1}"}
        if self._epic:
            resource = self._as_flowsheet_reading(resource, record)
        written.append(resource)
        record.verbatim.append(resource)
        if self._faults.strikes(Fault.LOST_REPLY):
            return Response(504)
        return Response(201, headers={"Location": f"{base}/{resource_type}/{resource['id']}"})

    def _as_flowsheet_reading(self, resource: Resource, record: PatientRecord) -> Resource:
        if f"{EPIC_FLOWSHEET}|{SCORE_ROW}" not in codes(resource.get("code")):
            raise RefusedRequestError(400, "value", "There is no such flowsheet row.", "59188")
        encounters = self._hospital.dialect.encounters(record, self._hospital.clock())
        if reference_id(resource.get("encounter"), "Encounter") not in [
            e["id"] for e in encounters
        ]:
            raise RefusedRequestError(400, "processing", "The reading could not be filed.", "59189")
        return {name: resource[name] for name in _KEPT_BY_FLOWSHEETS if name in resource}

    def _creatable(self) -> list[str]:
        return ["Observation"] if self._epic else ["Observation", "RiskAssessment"]

    def _capabilities(self) -> Resource:
        creatable = [{"type": t, "interaction": [{"code": "create"}]} for t in self._creatable()]
        return {
            "resourceType": "CapabilityStatement",
            "status": "active",
            "date": self._hospital.clock().date().isoformat(),
            "kind": "instance",
            "software": {"name": "Simulated Epic" if self._epic else "Simulated EHR"},
            "implementation": {"description": "Holds no real patients"},
            "fhirVersion": "4.0.1",
            "format": ["json"],
            "rest": [{"mode": "server", "resource": creatable}],
        }


def _bundle(matches: list[Resource], warnings: list[Resource], total: int) -> Resource:
    entries = [{"resource": match, "search": {"mode": "match"}} for match in matches]
    if warnings:
        entries.append({"resource": outcome(warnings), "search": {"mode": "outcome"}})
    bundle = {"resourceType": "Bundle", "type": "searchset", "total": total}
    return bundle | ({"entry": entries} if entries else {})


def _json(status: int, body: Resource, **headers: str) -> Response:
    return Response(status, json=body, headers={"Content-Type": "application/fhir+json", **headers})
