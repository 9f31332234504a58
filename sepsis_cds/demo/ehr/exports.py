"""The simulated EHR's Bulk Data export."""

import json
import secrets
from dataclasses import dataclass, field

from httpx import QueryParams, Request, Response

from fhir_adapter.datatypes import Resource, objects, reference_id
from sepsis_cds.demo.ehr.faults import Fault, Faults, RefusedRequestError, issue, outcome
from sepsis_cds.demo.ehr.queries import Queries

EXPORTS_PATH = "exports"
STORAGE_HOST = "storage.invalid"
"""The host to which Oracle mode redirects downloads. Only a client in this process can reach it."""

_MOST_JOBS = 4
_EVERYWHERE = {
    *("Patient", "Encounter", "Observation", "DiagnosticReport"),
    *("Condition", "Procedure", "MedicationRequest"),
}
_HAPI = _EVERYWHERE | {"ServiceRequest", "MedicationAdministration"}
_EPIC = _EVERYWHERE | {"ServiceRequest", "Location", "Medication"}
_ORACLE = _EVERYWHERE | {"Location"}


@dataclass
class _Job:
    files: dict[str, list[Resource]] = field(default_factory=dict)
    polls: int = 0


class Exports:
    def __init__(self, queries: Queries, faults: Faults) -> None:
        self._queries, self._faults = queries, faults
        self._dialect = dialect = queries.hospital.dialect
        self.jobs: dict[str, _Job] = {}
        self.types = set(_EPIC if dialect.epic else _ORACLE if dialect.oracle else _HAPI)
        """The resource types that can be exported. A request for any other is refused with 400."""
        self.takes_filters = True
        """Whether `_typeFilter` is supported. If not, a request that has it is refused with 400."""

    def start(self, group: str, request: Request, base: str) -> Response:
        if "respond-async" not in request.headers.get("Prefer", ""):
            raise RefusedRequestError(400, "required", "Prefer: respond-async is missing.")
        job, types = _Job(), request.url.params.get("_type", "Patient").split(",")
        filters = dict(
            each.partition("?")[::2] for each in request.url.params.get_list("_typeFilter")
        )
        if refused := sorted(set(types) - self.types):
            raise RefusedRequestError(400, "invalid", f"These cannot be exported: {refused}.")
        if filters and not self.takes_filters:
            raise RefusedRequestError(400, "not-supported", "_typeFilter is not supported.")
        for member in objects(self._queries.read("Group", group).get("member")):
            patient = reference_id(member.get("entity"), "Patient") or ""
            for kind in set(types) - {"Location", "Medication"} - self._faults.withheld:
                query = QueryParams(filters.get(kind, "")).add("patient", patient)
                found = self._queries.search(kind, query)[0]
                if (
                    found
                    and kind == "MedicationRequest"
                    and self._faults.strikes(Fault.PARTIAL_EXPORT)
                ):
                    why = issue("error", "exception", f"The {kind}s of Patient/{patient} failed.")
                    kind, found = "OperationOutcome", [outcome([why])]
                job.files.setdefault(kind, []).extend(found)
        self.jobs = dict(list(self.jobs.items())[1 - _MOST_JOBS :]) | {secrets.token_hex(8): job}
        status = f"{base}/{EXPORTS_PATH}/{list(self.jobs)[-1]}"
        return Response(202, headers={"Content-Location": status})

    def answer(self, path: str, method: str, base: str) -> Response:
        """Answers a request to poll or delete an export, or to download one of its files.

        `path` is the job's name, followed by a slash and the file's name for a download.
        """
        name, _, file = path.partition("/")
        job = self._job(name, file)
        if method == "DELETE":
            del self.jobs[name]
            return Response(202)
        if file and self._dialect.oracle:
            signed = f"https://{STORAGE_HOST}/{path}?signature={secrets.token_hex(8)}"
            return Response(307, headers={"Location": signed})
        if file:
            return _ndjson(job.files[file])
        job.polls += 1
        if job.polls == 1:
            return Response(202, headers={"X-Progress": "Searching"})
        folder = "" if self._faults.strikes(Fault.RELATIVE_LINK) else f"{base}/{EXPORTS_PATH}/"
        listed = [
            {"type": kind, "url": f"{folder}{name}/{kind}"}
            for kind in sorted(job.files)
            if job.files[kind]
        ]
        manifest = {
            "transactionTime": self._queries.hospital.clock().isoformat(),
            "requiresAccessToken": self._dialect.epic or self._dialect.oracle,
            "output": [each for each in listed if each["type"] != "OperationOutcome"],
            "error": [each for each in listed if each["type"] == "OperationOutcome"],
        }
        return Response(200, json=manifest)

    def stored(self, request: Request) -> Response | None:
        """Answer a request if it is for the storage host, which refuses any token."""
        if request.url.host != STORAGE_HOST:
            return None
        if "Authorization" in request.headers:
            return Response(400, text="Only one way of signing in is allowed.")
        name, _, file = request.url.path.removeprefix("/").partition("/")
        return _ndjson(self._job(name, file).files.get(file, []))

    def _job(self, name: str, file: str) -> _Job:
        if (job := self.jobs.get(name)) is None or (file and file not in job.files):
            raise RefusedRequestError(404, "not-found", "There is no such export.")
        return job


def _ndjson(resources: list[Resource]) -> Response:
    lines = "".join(json.dumps(resource) + "\n" for resource in resources)
    return Response(200, text=lines, headers={"Content-Type": "application/fhir+ndjson"})
