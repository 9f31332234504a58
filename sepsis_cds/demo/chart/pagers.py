"""The mock hospital's pagers. They take the service's pages, and answer as a real one would."""

import json
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import httpx

from sepsis_cds.demo.ehr.sign_in import STAFF_NAMES
from sepsis_cds.paging import Pager
from sepsis_engine import Clock

Page = dict[str, Any]


@dataclass(frozen=True)
class Pagers:
    signer: Pager
    http: httpx.Client
    clock: Clock
    pages: deque[Page] = field(default_factory=lambda: deque(maxlen=1000))

    def receive(self, headers: Mapping[str, str], body: bytes) -> bool:
        if genuine := self.signer.is_genuine(headers, body, self.clock()):
            self.pages.append(json.loads(body))
        return genuine

    def of(self, patient_id: str) -> list[Page]:
        """Returns the latest two pages about a patient, newest first."""
        return [page for page in list(self.pages) if page["patient"] == patient_id][:-3:-1]

    def acknowledge(self, page_id: str, user: str) -> str | None:
        """Acknowledges a page as this user, and returns the service's note on that, if any."""
        if not (page := next((each for each in list(self.pages) if each["id"] == page_id), None)):
            return "That page is no longer held."
        answer = {"answer": "acknowledged", "user": user, "name": STAFF_NAMES[user]}
        body = json.dumps(answer | {key: page[key] for key in ("episode", "assessment")}).encode()
        headers = self.signer.headers(body, self.clock())
        reply = self.http.post(page["answer_url"], content=body, headers=headers)
        note: str | None = reply.raise_for_status().json()["note"]
        return note
