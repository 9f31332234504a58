"""Fetches a Group's records by FHIR Bulk Data export: starts the job, polls it, downloads files."""

from dataclasses import dataclass
from datetime import datetime
from itertools import product
from typing import IO, NamedTuple

import httpx

from fhir_adapter.client import checked_id, search_time
from fhir_adapter.datatypes import Resource, objects, text
from fhir_adapter.ehr import Ehr
from fhir_adapter.errors import EhrError
from fhir_adapter.http import Reply, retrying
from fhir_adapter.pacing import retry_after

ESSENTIAL_TYPES = ("Patient", "Encounter", "Observation")
# Every certified EHR in the United States exports these.
_COMMON_TYPES = (*ESSENTIAL_TYPES, "Condition", "Procedure", "MedicationRequest")
_VENDOR_TYPES = {
    "epic": ("ServiceRequest", "Location", "Medication"),
    "oracle": ("Location",),
    # HAPI refuses Location and Medication, because they belong to no patient.
    "generic": ("ServiceRequest", "MedicationAdministration"),
}
_REFUSALS = (400, 403, 404, 405, 422, 501)
_PASSING = ("transient", "lock-error", "timeout", "throttled", "no-store")
_MOST_REDIRECTS = 3
_MOST_PAGES = 10_000


class ExportFile(NamedTuple):
    url: str
    needs_token: bool
    is_error: bool
    """Whether the file holds OperationOutcomes that say what the other files lack."""


@dataclass(frozen=True)
class BulkExport:
    ehr: Ehr

    def start(self, group: str, since: datetime | None) -> str:
        """Start an export and return the job's address.

        After a refusal it asks for fewer types, and then without the filter on dates. It repeats
        no request that may have started a job, because Epic allows one export a day.
        """
        config = self.ehr.config
        address = f"{config.base_url}/Group/{checked_id(group)}/$export"
        headers = {"Prefer": "respond-async, handling=lenient"}
        common = _COMMON_TYPES + (("DiagnosticReport",) if config.contained_results else ())
        choices = (common + _VENDOR_TYPES[config.vendor], common, ESSENTIAL_TYPES)
        dated = [{"_typeFilter": f"Observation?date=ge{search_time(since)}"}] if since else []
        for dates, types in product([*dated, {}], choices):
            url = httpx.URL(address, params={"_type": ",".join(types), **dates})
            reply = self.ehr.client.send("GET", str(url), self.ehr.deadline(), headers)
            if reply.status == 202:
                return _resolved(url, reply.headers.get("Content-Location"))
            if reply.status not in _REFUSALS:
                raise reply.error()
        raise EhrError("export_refused", reply.status, reply.codes())

    def files(self, job: str) -> list[ExportFile] | float:
        """Returns an export's files or, while it is still running, how many seconds to wait.

        The wait is 0 if the EHR does not say.
        """
        found: list[ExportFile] = []
        page = job
        for _ in range(_MOST_PAGES):
            url = self._allowed(page)
            reply = self._send("GET", url)
            if reply.status != 200:
                return self._wait(reply, url)
            if not isinstance((manifest := reply.body or {}).get("output"), list):
                raise EhrError("malformed", reply.status)
            found += _listed(manifest, url)
            links = [
                each for each in objects(manifest.get("link")) if each.get("relation") == "next"
            ]
            if not links:
                return found
            page = _resolved(url, links[0].get("url"))
        raise EhrError("too_large")

    def download(self, file: ExportFile, into: IO[bytes]) -> None:
        """Downloads one file of an export.

        The token is sent only to the EHR's own host, and never after a redirect.
        """
        url, deadline, token = self._allowed(file.url), self.ehr.deadline(), None
        sends_token = file.needs_token and self._is_own(url)
        for attempt in range(_MOST_REDIRECTS + 1):
            headers = {"Accept": "application/fhir+ndjson"}
            if sends_token and (token := self.ehr.credentials.token(deadline, refused=token)):
                headers["Authorization"] = f"Bearer {token.value}"
            reply = self.ehr.http.download(url, headers, into)
            if reply.status // 100 == 3 and "Location" in reply.headers:
                url, sends_token = self._allowed(_resolved(url, reply.headers["Location"])), False
            elif reply.status != 401 or attempt or not sends_token:
                break
        if reply.status != 200:
            raise self._error(reply, url)

    def end(self, job: str) -> None:
        """Tells the EHR that an export is no longer needed, so that it can delete the files."""
        retrying(lambda: self._send("DELETE", self._allowed(job)), self.ehr.deadline())

    def _send(self, method: str, url: httpx.URL) -> Reply:
        """Ask about a job, with the token only if the job is on the EHR's own host."""
        sender = self.ehr.client if self._is_own(url) else self.ehr.http
        return sender.send(method, str(url), self.ehr.deadline(), {"Accept": "application/json"})

    def _wait(self, reply: Reply, url: httpx.URL) -> float:
        issues = objects((reply.body or {}).get("issue"))
        passing = any(issue.get("code") in _PASSING for issue in issues)
        if reply.status in (202, 429) or passing or (reply.status >= 500 and not issues):
            return max(retry_after(reply.headers.get("Retry-After", ""), self.ehr.clock()), 0)
        if reply.status in (401, 403, 404, 410):
            raise self._error(reply, url)
        raise EhrError("export_failed", reply.status)

    def _error(self, reply: Reply, url: httpx.URL) -> EhrError:
        if reply.status in (404, 410):
            return EhrError("export_gone", reply.status)
        if reply.status in (401, 403) and not self._is_own(url):
            return EhrError("export_locked", reply.status, host=_origin(url))
        return reply.error()

    def _is_own(self, url: httpx.URL) -> bool:
        return _origin(url) == _origin(httpx.URL(self.ehr.config.base_url))

    def _allowed(self, address: str) -> httpx.URL:
        url, config = httpx.URL(address), self.ehr.config
        if url.userinfo:
            raise EhrError("malformed")
        known = {_origin(httpx.URL(each)) for each in (config.base_url, *config.export_urls)}
        if _origin(url) not in known:
            raise EhrError("export_elsewhere", host=_origin(url))
        return url


def _origin(url: httpx.URL) -> str:
    """Return the scheme, host and port. The rest of a signed link is a secret."""
    return f"{url.scheme}://{url.netloc.decode()}"


def _resolved(source: httpx.URL, link: object) -> str:
    """Return the whole address of a link in the answer from `source`."""
    if not (written := text(link)):
        raise EhrError("malformed")
    try:
        return str(source.join(written))
    except (httpx.InvalidURL, ValueError):
        raise EhrError("malformed") from None


def _listed(manifest: Resource, source: httpx.URL) -> list[ExportFile]:
    needs_token = manifest.get("requiresAccessToken") is True
    return [
        ExportFile(_resolved(source, each.get("url")), needs_token, key != "output")
        for key in ("output", "error", "outcome")
        for each in objects(manifest.get(key))
    ]
