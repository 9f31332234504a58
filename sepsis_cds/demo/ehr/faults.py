"""The simulated EHR's errors and warnings, and what it does wrong on demand or at random."""

import random
from collections import Counter
from collections.abc import Iterable
from enum import StrEnum

from fhir_adapter.datatypes import Resource
from sepsis_cds.demo.ehr.dialect import EPIC_OID


class Fault(StrEnum):
    THROTTLED = "throttled"
    SERVER_ERROR = "server_error"
    TIMEOUT = "timeout"
    CUT_OFF = "cut_off"
    """Only the first half of the response body arrives."""
    TOKEN_REVOKED = "token_revoked"
    EXPIRED_PAGE = "expired_page"
    LOOPING_PAGE = "looping_page"
    RELATIVE_LINK = "relative_link"
    FOREIGN_LINK = "foreign_link"
    OTHER_PATIENT = "other_patient"
    """A search also returns someone else's Observation."""
    PARTIAL_EXPORT = "partial_export"
    """A bulk export lacks one patient's medications, and its error file says so."""
    LOST_REPLY = "lost_reply"
    """A write is stored, but its answer never arrives."""


class Faults:
    def __init__(self) -> None:
        self.struck: Counter[Fault] = Counter()
        self.retry_after = 0
        """The Retry-After of a throttled response, in seconds of real time."""
        self.clear()

    def clear(self) -> None:
        self.outage = False
        self.forbidden: set[str] = set()
        """The ids of the patients whose charts answer 403."""
        self.withheld: set[str] = set()
        """Resource types and Observation categories that the client may not search."""
        self._queued: Counter[Fault] = Counter()
        self.at_random(0)

    def at_random(self, rate: float, seed: int = 0, kinds: Iterable[Fault] = Fault) -> None:
        """Makes each of these faults strike a random share of the requests that it applies to."""
        self._rates = dict.fromkeys(kinds, rate)
        self._random = random.Random(seed)

    def queue(self, fault: Fault, times: int = 1) -> None:
        """Makes a fault strike the next `times` requests that it applies to."""
        self._queued[fault] += times

    def strikes(self, fault: Fault) -> bool:
        if self._queued[fault]:
            self._queued[fault] -= 1
        elif self._random.random() >= self._rates.get(fault, 0):
            return False
        self.struck[fault] += 1
        return True


def issue(severity: str, kind: str, diagnostics: str, epic_code: str | None = None) -> Resource:
    coding = {"system": f"{EPIC_OID}.2.657369", "code": epic_code}
    details = {"details": {"coding": [coding]}} if epic_code else {}
    return {"severity": severity, "code": kind, "diagnostics": diagnostics} | details


def outcome(issues: list[Resource]) -> Resource:
    return {"resourceType": "OperationOutcome", "issue": issues}


class RefusedRequestError(Exception):
    def __init__(self, status: int, kind: str, why: str, epic_code: str | None = None) -> None:
        self.status = status
        self._issue = (kind, why)
        self._epic_code = epic_code

    def body(self, epic: bool) -> Resource:
        return outcome([issue("fatal", *self._issue, self._epic_code if epic else None)])
