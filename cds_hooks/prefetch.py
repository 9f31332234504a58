"""Declares the data that the EHR should send with a hook call, and reads the data that it sent."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from cds_hooks.requests import Call, Hook
from fhir_adapter.config import EhrConfig
from fhir_adapter.datatypes import child, objects, reference_id, resources
from fhir_adapter.notices import read_notices
from fhir_adapter.patients import Patient, read_patient
from fhir_adapter.related import Related, identifier_of

_RESULTS = ("Observation", "DiagnosticReport")
_NEEDED = ("vitals", "labs")


_OBSERVATIONS = "Observation?patient={{context.patientId}}&category=%s&_sort=-date&_count=200"

PREFETCH = {
    "patient": "Patient/{{context.patientId}}",
    "encounter": "Encounter/{{context.encounterId}}",
    "vitals": _OBSERVATIONS % "vital-signs",
    "labs": _OBSERVATIONS % "laboratory",
    "surveys": _OBSERVATIONS % "survey",
}

_WHEN = {
    Hook.PATIENT_VIEW: "on opening a chart",
    Hook.ORDER_SELECT: "while ordering",
    Hook.ORDER_SIGN: "on signing orders",
}


def discovery() -> dict[str, object]:
    """Returns the CDS Hooks discovery document, which lists one service named after each hook."""
    return {
        "services": [
            {
                "id": hook.value,
                "hook": hook.value,
                "title": f"Sepsis risk {_WHEN[hook]}",
                "description": "Warns of a red flag, a high sepsis risk or a positive screen, and "
                "suggests the lab orders that could change that. Silent otherwise.",
                "prefetch": PREFETCH,
                "usageRequirements": "For admitted adults. Prefetch is optional.",
            }
            for hook in Hook
        ]
    }


@dataclass(frozen=True)
class Prefetch:
    patient: Patient | None
    encounters: list[dict[str, Any]]
    locations: list[dict[str, Any]]
    observations: list[dict[str, Any]]
    """The prefetched Observations, together with any DiagnosticReports and Specimens."""
    complete: bool
    """Whether these are all the vital signs and lab results that the EHR has."""
    blank: bool
    """Whether the prefetch holds no vital signs at all, or no lab results at all."""


def read_prefetch(call: Call, ehr: EhrConfig) -> Prefetch:
    """Sorts the resources that came with a hook call by type, and judges whether they are complete.

    A resource is accepted under any prefetch key, since analysts type the keys in by hand.
    """
    answers = {key: list(resources(answer)) for key, answer in call.prefetch.items()}
    sent = [resource for found in answers.values() for resource in found]
    if by_identifier := any(identifier_of(resource.get("subject")) for resource in sent):
        sent = list(map(Related(sent).with_subject, sent))
    by_type = defaultdict(list)
    for resource in sent:
        by_type[str(resource.get("resourceType"))].append(resource)
    results = by_type["Observation"] + by_type["DiagnosticReport"]
    people = (read_patient(resource, ehr.mrn_system) for resource in by_type["Patient"])
    return Prefetch(
        patient=next((p for p in people if p and p.id == call.patient_id), None),
        encounters=[
            resource
            for resource in by_type["Encounter"]
            if child(resource, "class", "code")
            and reference_id(resource.get("subject"), "Patient") == call.patient_id
        ],
        locations=by_type["Location"],
        observations=results and results + by_type["Specimen"],
        complete=not (by_identifier and any(identifier_of(r.get("subject")) for r in results))
        and all(key in answers and _is_whole(call.prefetch[key], answers[key]) for key in _NEEDED),
        blank=not all(
            any(r.get("resourceType") in _RESULTS for r in answers.get(key, ())) for key in _NEEDED
        ),
    )


def _is_whole(answer: object, entries: list[dict[str, Any]]) -> bool:
    if answer is None:
        return True  # In CDS Hooks, null means that the search found nothing.
    if child(answer, "resourceType") != "Bundle":
        return False
    total = child(answer, "total")
    outcomes = (entry for entry in entries if entry.get("resourceType") == "OperationOutcome")
    return not (
        any(link.get("relation") == "next" for link in objects(child(answer, "link")))
        or (isinstance(total, int) and total > len(entries))
        or any(notice.loses_data for outcome in outcomes for notice in read_notices(outcome))
    )
