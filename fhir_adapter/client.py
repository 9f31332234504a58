"""FHIR's read, search and create, which never leave the configured base."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache, partial
from itertools import starmap
from urllib.parse import unquote, urlencode

import httpx

from fhir_adapter.auth import Credentials
from fhir_adapter.config import EhrConfig
from fhir_adapter.datatypes import Resource, child, objects, reference_id, text
from fhir_adapter.errors import EhrError
from fhir_adapter.http import EhrHttp, Reply, retrying
from fhir_adapter.notices import RESTRICTED, Notice, read_notices
from fhir_adapter.pacing import Deadline
from fhir_adapter.patients import read_patient
from fhir_adapter.related import Related, identifier_of

__all__ = ["EhrError", "FhirClient", "Found", "Query", "search_time"]

Query = Sequence[tuple[str, str]]

MAX_PAGES = 500
_MAX_REDIRECTS = 3
_PAGE_SIZE = "200"
_JSON = "application/fhir+json"
# An id must use FHIR's alphabet, but may be longer than its 64 characters. A comma in a search
# would name a second patient.
_ID = re.compile(r"(?!\.+$)[A-Za-z0-9._-]{1,512}")
_FOREIGN_LINK = Notice(
    "A next-page link leaves base_url and was not followed. Set base_url to the address that the"
    " EHR calls itself, or have its proxy rewrite links.",
    loses_data=True,
)
_SHIFTED = Notice(
    "The pages of a search overlap, so results may be missing. Ask the EHR team to make the server"
    " page in a fixed order.",
    loses_data=True,
)
_OTHER_PATIENT = "A search returned records that do not name its patient. They were left out."


@dataclass(frozen=True)
class Found:
    resources: list[Resource]
    complete: bool = True
    notices: tuple[str, ...] = ()
    """Messages for the operator about how the search went. They hold no patient data."""
    only_in_extras: frozenset[str] = frozenset()
    """The ids of the resources that only a search of one of Epic's extra categories found."""

    def whole(self) -> list[Resource]:
        if not self.complete:
            raise EhrError("incomplete")
        return self.resources


@dataclass
class _Pages:
    """What the pages of one search have brought so far."""

    resource_type: str
    of_one_chart: bool
    matches: dict[str, Resource] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)
    others: int = 0
    shifted: bool = False
    """Whether a match came on two pages, which means that another may have fallen between pages."""

    def add(self, bundle: Resource) -> int:
        """Adds a page's matches and notices, and returns how many matches it held, new or not."""
        held, earlier = 0, set(self.matches)
        for entry in objects(bundle.get("entry")):
            resource = entry.get("resource")
            if isinstance(resource, dict) and resource.get("resourceType") == self.resource_type:
                name = text(resource.get("id")) or json.dumps(resource)
                self.shifted |= name in earlier and child(entry, "search", "mode") != "include"
                self.matches[name] = resource
                held += 1
            else:
                self.others += 1
                # One restricted chart is no reason to refuse a list of the whole hospital.
                notices = read_notices(resource)
                self.notices += (n for n in notices if self.of_one_chart or n.code != RESTRICTED)
        for notice in self.notices:
            if notice.failure:
                raise EhrError(notice.failure, codes=filter(None, [notice.code]))
        return held

    def found(self) -> Found:
        complete = not any(notice.loses_data for notice in self.notices)
        notices = tuple(dict.fromkeys(notice.text for notice in self.notices))
        return Found(list(self.matches.values()), complete, notices)


class FhirClient:
    def __init__(self, config: EhrConfig, http: EhrHttp, credentials: Credentials) -> None:
        self._base_url = httpx.URL(config.base_url)
        self._base = str(self._base_url)
        self._epic = config.vendor == "epic"
        # Epic's largest page size is undocumented, so Epic is left to choose its own.
        self._count = [] if self._epic else [("_count", _PAGE_SIZE)]
        self._http = http
        self._credentials = credentials

    def capabilities(self, deadline: Deadline) -> Resource:
        """Fetches the server's CapabilityStatement.

        It is asked for without a token, so that a wrong address can be told from wrong credentials.
        """
        url, headers = f"{self._base}/metadata", {"Accept": _JSON}
        return retrying(
            lambda: _expect(self._http.send("GET", url, deadline, headers), "CapabilityStatement"),
            deadline,
        )

    def read(self, resource_type: str, resource_id: str, deadline: Deadline) -> Resource:
        """Reads one resource by its id.

        Redirects inside the base are followed, since Epic sends one for a merged patient.
        """
        start = f"{self._base}/{resource_type}/{checked_id(resource_id)}"

        def follow() -> Resource:
            url = start
            for _ in range(_MAX_REDIRECTS + 1):
                reply = self.send("GET", url, deadline)
                moved = reply.headers.get("Location") if reply.status // 100 == 3 else None
                if not moved or not (target := self._inside_base(url, moved)):
                    break
                url = target
            resource = _expect(reply, resource_type)
            if url is start and not self._answers_for(resource, resource_id):
                raise EhrError("malformed", reply.status)
            return resource

        return retrying(follow, deadline)

    def search(self, resource_type: str, query: Query, deadline: Deadline) -> Found:
        """Runs a search, and returns the resources of all its pages.

        A search whose paging breaks or shifts is begun again.
        """
        written = "&".join(starmap(_parameter, [*query, *self._count]))
        url = f"{self._base}/{resource_type}?{written}".removesuffix("?")
        of_one_chart = any(name == "patient" for name, _ in query)
        attempt = partial(self._all_pages, resource_type, of_one_chart, url, deadline)
        for _ in range(2):
            pages = retrying(attempt, deadline, when=lambda error: error.kind == "paging")
            if not pages.shifted:
                return pages.found()
        pages.notices.append(_SHIFTED)
        return pages.found()

    def search_chart(
        self, resource_type: str, patient_id: str, query: Query, deadline: Deadline
    ) -> Found:
        """Searches one patient's records, and leaves out any that the EHR sent of someone else."""
        found = self.search(resource_type, [("patient", checked_id(patient_id)), *query], deadline)
        sent = found.resources
        if any(identifier_of(resource.get("subject")) for resource in sent):
            related = Related([self.read("Patient", patient_id, deadline)])
            sent = list(map(related.with_subject, sent))
        own = [r for r in sent if reference_id(r.get("subject"), "Patient") == patient_id]
        strays = (_OTHER_PATIENT,) if len(own) < len(found.resources) else ()
        return Found(own, found.complete, found.notices + strays)

    def create(self, resource: Resource, deadline: Deadline, unless: str | None = None) -> None:
        """Creates a resource in the EHR, unless the search in `unless` already finds one.

        A failed request is not retried, because only the caller knows how to tell whether a lost
        attempt arrived.
        """
        headers = {"Content-Type": _JSON} | ({"If-None-Exist": unless} if unless else {})
        url = f"{self._base}/{resource['resourceType']}"
        reply = self.send("POST", url, deadline, headers, json.dumps(resource).encode())
        # A bare 200 does not show that the resource exists, since a gateway's sign-in page has one
        # too.
        existed = reply.status == 200 and (reply.body is not None or "Location" in reply.headers)
        if reply.status != 201 and not existed:
            raise reply.error()

    def _answers_for(self, resource: Resource, asked: str) -> bool:
        """Returns whether this resource is an acceptable answer to a read of the id `asked`.

        A Patient with another id would be taken for a merge, so it must say that it replaces the
        one asked for. Epic is exempt, because it gives a patient several ids.
        """
        if resource.get("id") == asked:
            return True
        patient = read_patient(resource)
        return patient is not None and (self._epic or asked in patient.replaces)

    def _all_pages(
        self, resource_type: str, of_one_chart: bool, url: str, deadline: Deadline
    ) -> _Pages:
        pages = _Pages(resource_type, of_one_chart)
        visited: set[str] = set()
        promised = 0
        for number in range(MAX_PAGES):
            bundle = self._page(url, deadline, first=number == 0)
            before = len(pages.matches)
            held = pages.add(bundle)
            if len(pages.matches) == before and (held or url in visited):
                raise EhrError("paging")
            visited.add(url)
            if number == 0 and isinstance(bundle.get("total"), int):
                promised = bundle["total"]
            links = [link for link in objects(bundle.get("link")) if link.get("relation") == "next"]
            if not links:
                if len(pages.matches) + pages.others < promised:
                    raise EhrError("paging")
                return pages
            if not (following := self._inside_base(url, text(links[0].get("url")))):
                pages.notices.append(_FOREIGN_LINK)
                return pages
            url = following
        raise EhrError("too_large")

    def _page(self, url: str, deadline: Deadline, first: bool) -> Resource:
        try:
            return retrying(lambda: _expect(self.send("GET", url, deadline), "Bundle"), deadline)
        except EhrError as error:
            if not first and error.kind in ("not_found", "rejected"):
                raise EhrError("paging", error.status) from None
            raise

    def send(
        self,
        method: str,
        url: str,
        deadline: Deadline,
        headers: Mapping[str, str] | None = None,
        content: bytes | None = None,
    ) -> Reply:
        # Without these headers, Epic answers in XML and HAPI from a cache up to a minute old.
        sent = {"Accept": _JSON, "Cache-Control": "no-cache", **(headers or {})}
        token = None
        for _ in range(2):
            if token := self._credentials.token(deadline, refused=token):
                sent["Authorization"] = f"Bearer {token.value}"
            reply = self._http.send(method, url, deadline, sent, content)
            if reply.status != 401 or token is None:
                break
        return reply

    def _inside_base(self, current: str, link: str | None) -> str | None:
        if link is None:
            return None
        try:
            url = httpx.URL(current).join(link)
        except (httpx.InvalidURL, ValueError):
            return None
        base = self._base_url
        if (url.scheme, url.netloc, url.userinfo) != (base.scheme, base.netloc, b""):
            return None
        climbs = ".." in re.split(r"[/\\;]", unquote(url.path))
        is_inside = f"{url.path}/".startswith(f"{base.path.rstrip('/')}/") and not climbs
        return str(url) if is_inside else None


@lru_cache(maxsize=256)
def _parameter(name: str, value: str) -> str:
    """Encodes one search parameter. It is cached because most are the same in every poll."""
    return urlencode([(name, value)])


def search_time(moment: datetime) -> str:
    """Formats a time for a search parameter, in UTC and rounded down to the second."""
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def checked_id(resource_id: str) -> str:
    if not _ID.fullmatch(resource_id):
        raise EhrError("bad_id")
    return resource_id


def _expect(reply: Reply, resource_type: str) -> Resource:
    if reply.status != 200 or reply.body is None or reply.body.get("resourceType") != resource_type:
        raise reply.error()
    return reply.body
