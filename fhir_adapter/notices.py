"""Interprets an EHR's OperationOutcomes, which Epic also puts inside successful Bundles."""

import re
from dataclasses import dataclass
from typing import Any

from fhir_adapter.datatypes import child, objects, text

_NO_RESULTS = "4101"
_WITHHELD = "59204"
RESTRICTED = "4134"
"""Epic's code for a chart that needs break-the-glass, sent as a warning in an empty Bundle."""
_MEANINGS = {
    "4119": "The EHR may hold more than this client's user can see.",
    "4122": "The EHR ignored a search parameter that it does not know.",
    "59100": "The EHR ignored part of the request as invalid.",
    "59109": "The EHR ignored a search parameter's value.",
}
_FAILURES = {
    "4107": "merged",
    "4113": "paging",
    "4118": "forbidden",
    "4130": "forbidden",
    "4131": "forbidden",
    RESTRICTED: "forbidden",
}

# Epic splits a resource into APIs, and warns of each one that the client lacks. These patterns
# match the APIs whose absence loses data that we need.
_NEEDED = {
    "Observation": r"\b(vitals?|labs?|laboratory|results?)\b",
    "ServiceRequest": r"^(?!.*(template|prior auth)).*\borders?\b",
    "MedicationRequest": r"^(?!.*(template|prior auth))",
    "Condition": r"\bproblems?\b",
    "List": r"\bpatient\b",
}
_SUB_TYPE = re.compile(r"not authorized for ([A-Za-z]+) - ([A-Za-z ,&/()-]{1,60})\.")
_CODE = re.compile(r"\d{1,6}", re.ASCII)
_CUT_SHORT = ("incomplete", "too-costly", "timeout")


@dataclass(frozen=True)
class Notice:
    text: str
    """Our own description of the issue.

    The EHR's free text is not used, as it can name a patient.
    """
    code: str | None = None
    loses_data: bool = False
    failure: str | None = None
    """The kind of `EhrError` that this notice amounts to, if any."""


def read_notices(outcome: object) -> list[Notice]:
    if child(outcome, "resourceType") != "OperationOutcome":
        return []
    notices = map(_notice, objects(child(outcome, "issue")))
    return [notice for notice in notices if notice.code != _NO_RESULTS]


def _notice(issue: dict[str, Any]) -> Notice:
    written = (text(c.get("code")) for c in objects(child(issue, "details", "coding")))
    code = next((code for code in written if code and _CODE.fullmatch(code)), None)
    if code == _WITHHELD:
        return _withheld(text(issue.get("diagnostics")) or "")
    if code in _FAILURES:
        return Notice(f"The EHR refused (code {code}).", code, True, _FAILURES[code])
    failed = issue.get("severity") in ("fatal", "error")
    if code in _MEANINGS and not failed:
        return Notice(_MEANINGS[code], code)
    suffix = f" (code {code})." if code else "."
    if failed or issue.get("code") in _CUT_SHORT:
        return Notice(f"The EHR could not finish a search{suffix}", code, loses_data=True)
    return Notice(f"The EHR added a remark to a search{suffix}", code)


def _withheld(diagnostics: str) -> Notice:
    named = _SUB_TYPE.search(diagnostics)
    if named is None:
        return Notice("The EHR withholds an API that it does not name.", _WITHHELD, loses_data=True)
    resource_type, api = named.groups()
    needed = not api.startswith("Outside Record") and bool(
        re.search(_NEEDED.get(resource_type, ""), api, re.IGNORECASE)
    )
    advice = ". Add that API to the client." if needed else ", which is optional."
    return Notice(f"The EHR withholds {resource_type} - {api}{advice}", _WITHHELD, needed)
