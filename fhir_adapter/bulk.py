"""A Group's records by FHIR Bulk Data export: start the job, wait for it, download its files."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import IO, NamedTuple

import httpx

from fhir_adapter.client import checked_id, search_time
from fhir_adapter.datatypes import Resource, objects, text
from fhir_adapter.ehr import Ehr
from fhir_adapter.errors import EhrError
from fhir_adapter.http import Reply, retrying
from fhir_adapter.pacing import retry_after

_TYPES = (
    *("Patient", "Encounter", "Location", "Observation", "Condition", "Procedure"),
    *("MedicationRequest", "MedicationAdministration", "Medication", "ServiceRequest"),
)
_NOT_EXPORTED = {"oracle": ("ServiceRequest",)}
_PASSING = ("transient", "lock-error", "timeout", "throttled", "no-store")
_MOST_REDIRECTS = 3
_MOST_PAGES = 10_000


class ExportFile(NamedTuple):
    url: str
    needs_token: bool
    is_error: bool
    """It holds OperationOutcomes about what the others lack."""


@dataclass(frozen=True)
class BulkExport:
    ehr: Ehr

    def start(self, group: str, since: datetime | None) -> str:
        """Returns the job's address. It is asked once: Epic allows one export a day."""
        config = self.ehr.config
        types = [name for name in _TYPES if name not in _NOT_EXPORTED.get(config.vendor, ())]
        types += ["DiagnosticReport"] * config.contained_results
        query = [("_type", ",".join(types))]
        if since:
            query.append(("_typeFilter", f"Observation?date=ge{search_time(since)}"))
        url = httpx.URL(f"{config.base_url}/Group/{checked_id(group)}/$export", params=query)
        headers = {"Prefer": "respond-async, handling=lenient"}
        reply = self.ehr.client.send("GET", url, self.ehr.deadline(), headers)
        if reply.status != 202 or "Content-Location" not in reply.headers:
            raise reply.error()
        return str(url.join(reply.headers["Content-Location"]))

    def files(self, job: str) -> list[ExportFile] | float:
        """Or, while it runs, the seconds that the EHR asks us to wait: 0 if it does not say."""
        found: list[ExportFile] = []
        page: str | None = job
        for _ in range(_MOST_PAGES):
            if page is None:
                return found
            reply = self.ehr.client.send(
                "GET", self._allowed(page), self.ehr.deadline(), {"Accept": "application/json"}
            )
            if reply.status != 200:
                return self._wait(reply)
            if not isinstance((manifest := reply.body or {}).get("output"), list):
                raise EhrError("malformed", reply.status)
            found += _listed(manifest)
            links = (
                each for each in objects(manifest.get("link")) if each.get("relation") == "next"
            )
            page = next((text(link.get("url")) for link in links), None)
        raise EhrError("too_large")

    def download(self, file: ExportFile, into: IO[bytes]) -> None:
        """The token never follows a redirect."""
        url, deadline, token = self._allowed(file.url), self.ehr.deadline(), None
        for attempt in range(_MOST_REDIRECTS + 1):
            headers = {"Accept": "application/fhir+ndjson"}
            if file.needs_token and (token := self.ehr.credentials.token(deadline, refused=token)):
                headers["Authorization"] = f"Bearer {token.value}"
            reply = self.ehr.http.download(url, headers, into)
            if reply.status // 100 == 3 and "Location" in reply.headers:
                url = self._allowed(str(url.join(reply.headers["Location"])))
                file = file._replace(needs_token=False)
            elif reply.status != 401 or attempt:
                break
        if reply.status != 200:
            raise (
                EhrError("export_gone", reply.status)
                if reply.status in (404, 410)
                else reply.error()
            )

    def end(self, job: str) -> None:
        """Lets the EHR delete the files."""
        deadline = self.ehr.deadline()
        retrying(lambda: self.ehr.client.send("DELETE", self._allowed(job), deadline), deadline)

    def _wait(self, reply: Reply) -> float:
        issues = objects((reply.body or {}).get("issue"))
        passing = any(issue.get("code") in _PASSING for issue in issues)
        if reply.status in (202, 429) or passing or (reply.status >= 500 and not issues):
            return max(retry_after(reply.headers.get("Retry-After", ""), self.ehr.clock()), 0)
        if reply.status in (404, 410):
            raise EhrError("export_gone", reply.status)
        raise (
            reply.error() if reply.status in (401, 403) else EhrError("export_failed", reply.status)
        )

    def _allowed(self, address: str) -> httpx.URL:
        config = self.ehr.config
        try:
            url = httpx.URL(address)
        except httpx.InvalidURL:
            raise EhrError("malformed") from None
        known = map(httpx.URL, (config.base_url, *config.export_urls))
        if url.userinfo or (url.scheme, url.netloc) not in {(k.scheme, k.netloc) for k in known}:
            raise EhrError("export_elsewhere")
        return url


def _listed(manifest: Resource) -> Sequence[ExportFile]:
    needs_token = manifest.get("requiresAccessToken") is True
    return [
        ExportFile(text(each.get("url")) or "", needs_token, key != "output")
        for key in ("output", "error", "outcome")
        for each in objects(manifest.get(key))
    ]
