"""Prefetch: what each service asks the EHR to send along, and what came with a call."""

from dataclasses import dataclass
from typing import Any

from cds_hooks.requests import Call, Hook
from fhir_adapter.config import EhrConfig
from fhir_adapter.datatypes import child, objects, resources
from fhir_adapter.notices import read_notices
from fhir_adapter.patients import Encounter, Patient, read_encounter, read_patient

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
    """Each service's id is its hook's name."""
    return {
        "services": [
            {
                "id": hook.value,
                "hook": hook.value,
                "title": f"Sepsis risk {_WHEN[hook]}",
                "description": "Warns of a high sepsis risk or a red flag, and suggests the lab "
                "orders that would settle the most uncertainty. Silent otherwise.",
                "prefetch": PREFETCH,
                "usageRequirements": "For admitted adults. Prefetch is optional.",
            }
            for hook in Hook
        ]
    }


@dataclass(frozen=True)
class Prefetch:
    patient: Patient | None
    encounters: list[Encounter]
    observations: list[dict[str, Any]]
    complete: bool
    """Whether these are all the vital signs and lab results that the EHR has."""
    blank: bool
    """Whether it claims that there are none at all of one kind."""


def read_prefetch(call: Call, ehr: EhrConfig) -> Prefetch:
    """Resources count under any key, since analysts type the keys in by hand."""
    answers = {key: list(resources(answer)) for key, answer in call.prefetch.items()}
    sent = [resource for found in answers.values() for resource in found]
    observations = [r for r in sent if r.get("resourceType") == "Observation"]
    others = [r for r in sent if r.get("resourceType") != "Observation"]
    people = (read_patient(resource, ehr.mrn_system) for resource in others)
    encounters = (read_encounter(resource, ehr.zone) for resource in others)
    return Prefetch(
        patient=next((p for p in people if p and p.id == call.patient_id), None),
        encounters=[
            e for e in encounters if e and e.class_code and e.patient_id == call.patient_id
        ],
        observations=observations,
        complete=all(
            key in answers and _is_whole(call.prefetch[key], answers[key]) for key in _NEEDED
        ),
        blank=not all(
            any(r.get("resourceType") == "Observation" for r in answers.get(key, ()))
            for key in _NEEDED
        ),
    )


def _is_whole(answer: object, entries: list[dict[str, Any]]) -> bool:
    if answer is None:
        return True  # The protocol's way to say that the search found nothing.
    if child(answer, "resourceType") != "Bundle":
        return False
    total = child(answer, "total")
    outcomes = (entry for entry in entries if entry.get("resourceType") == "OperationOutcome")
    return not (
        any(link.get("relation") == "next" for link in objects(child(answer, "link")))
        or (isinstance(total, int) and total > len(entries))
        or any(notice.loses_data for outcome in outcomes for notice in read_notices(outcome))
    )
