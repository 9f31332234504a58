"""The simulated EHR's errors and warnings, with Epic's codes."""

from sepsis_cds.demo.ehr.dialect import EPIC_OID
from sepsis_cds.demo.ehr.records import Resource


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
